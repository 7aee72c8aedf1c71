//! A model that is ready to be called.

use std::time::Duration;

use anyhow::Result;
use futures::{StreamExt, stream};
use tokio::time::{Instant, sleep, timeout_at};

use super::accumulator::Accumulator;
use super::anthropic;
use super::discovery::Endpoint;
use super::failure::{Failure, FailureKind};
use super::profile::Profile;
use super::request::Shape;
use super::rhythm::Rhythm;
use super::transport::{self, Frame, Frames};
use crate::config::{Config, Home, ModelName, Wire};
use crate::message::Channel;
use crate::text::figures;

/// Reading a body to its end frees the connection for the next call, if the end comes soon.
const END_OF_BODY_WAIT: Duration = Duration::from_millis(250);
const SCRIPT_PACE: Duration = Duration::from_millis(12);

/// Stands in for a server: from a request's body to the events of its reply.
pub type Script = fn(&str) -> Vec<String>;

#[derive(Clone)]
pub struct Connection {
    pub profile: Profile,
    pub server: Endpoint,
    pub script: Option<Script>,
    stall_timeout: Duration,
}

impl Connection {
    /// May run the provider's key command, but sends nothing.
    pub fn open(name: &ModelName, config: &Config, home: &Home) -> Result<Self> {
        let profile = Profile::of(name, config)?;
        let server = Endpoint::with_key(&name.provider, &profile.provider, home)?;
        let stall_timeout = Duration::from_secs(config.stall_timeout_seconds.get().into());
        Ok(Self { profile, server, script: None, stall_timeout })
    }

    /// Runs the key command again, and returns a server for the new key. `None` if there is no
    /// other key to try.
    pub fn with_fresh_key(&self, home: &Home) -> Result<Option<Endpoint>> {
        let Profile { name, provider, .. } = &self.profile;
        let fresh = provider
            .api_key_command
            .as_ref()
            .map(|_| Endpoint::with_key(&name.provider, provider, home));
        let secret = |server: &Endpoint| server.key.as_ref().map(|key| key.secret.clone());
        Ok(fresh.transpose()?.filter(|fresh| secret(fresh) != secret(&self.server)))
    }

    /// Streams a reply into `reply`, which keeps what has come if this future is dropped.
    /// `on_pause` is called when output stops coming, for now or for good.
    pub async fn call(
        &self,
        shape: &Shape,
        body: String,
        reply: &mut Accumulator,
        mut on_delta: impl FnMut(Channel, String),
        on_pause: impl Fn(),
    ) {
        let mut rhythm = Rhythm::default();
        let mut frames = self.send(shape, body);
        let mut deadline = Instant::now() + self.stall_timeout;
        loop {
            let was_over = reply.is_over();
            let wake_at = rhythm.pause_at.map_or(deadline, |pause| pause.min(deadline));
            match timeout_at(wake_at, frames.next()).await {
                Ok(Some(Ok(Frame::Headers(headers)))) => {
                    for (name, value) in headers.iter() {
                        reply.usage.read_header(name, value);
                    }
                }
                Ok(Some(Ok(Frame::Data(data)))) => {
                    let deltas = reply.read(&data);
                    // Keep-alives are no sign of life, so only output moves the deadline.
                    if !was_over && reply.is_over() {
                        deadline = Instant::now() + END_OF_BODY_WAIT;
                    } else if !was_over && !deltas.is_empty() {
                        deadline = Instant::now() + self.stall_timeout;
                    }
                    if !deltas.is_empty() {
                        rhythm.note_output(Instant::now());
                    } else if rhythm.pause_at.take().is_some() {
                        on_pause();
                    }
                    for (channel, text) in deltas {
                        on_delta(channel, text);
                    }
                    if Instant::now() > deadline {
                        return reply.disconnect(self.stall());
                    }
                }
                Ok(Some(Err(failure))) => return reply.disconnect(failure),
                Ok(None) => return,
                Err(_) if rhythm.pause_at.take().is_some() => on_pause(),
                Err(_) => return reply.disconnect(self.stall()),
            }
        }
    }

    fn send(&self, shape: &Shape, body: String) -> Frames {
        if let Some(script) = self.script {
            let paced = |data| async {
                sleep(SCRIPT_PACE).await;
                Ok(Frame::Data(data))
            };
            return stream::iter(script(&body)).then(paced).boxed();
        }
        let mut headers = self.server.headers.clone();
        if shape.drop_stale_reasoning {
            headers.append("anthropic-beta", anthropic::THINKING_BINDING_BETA);
        }
        let path = match shape.wire {
            Wire::Chat => "chat/completions",
            Wire::Anthropic => "messages",
            Wire::Responses => "responses",
        };
        let own_path =
            shape.dialect.model_path.as_ref().map(|path| path.replace("{model}", &shape.model.id));
        transport::post(self.server.url(own_path.as_deref().unwrap_or(path)), headers, body)
    }

    fn stall(&self) -> Failure {
        let silence = figures::duration(self.stall_timeout.as_millis() as u64);
        let problem = format!("the model sent nothing for {silence} (stall_timeout_seconds)");
        Failure::new(FailureKind::Temporary, problem)
    }
}
