//! One server's life: started or reached, asked for its tools, and watched until it ends.

use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use rmcp::model::{ClientCapabilities, ClientConfig, Implementation, Tool};
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::transport::{IntoTransport, StreamableHttpClientTransport};
use rmcp::{Peer, RoleClient, ServiceExt};
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::config::{Secrets, ServerSettings};
use crate::provider::http_client;
use crate::tools::Launcher;
use crate::tools::group::Group;
use crate::tools::shell::{TextStream, read_for_ever};

/// `npx` may have to download the server first.
const START_TIME_LIMIT: Duration = Duration::from_secs(120);
const PARTING_TIME: Duration = Duration::from_millis(300);
const LAST_WORDS_BYTES: usize = 400;

#[derive(Clone)]
pub enum State {
    Starting,
    Ready {
        peer: Peer<RoleClient>,
        tools: Arc<[Tool]>,
        /// Cancelled by a caller who finds that it no longer answers.
        is_lost: CancellationToken,
    },
    Failed(String),
}

/// It is `Ok` only if it ends because of `stop`.
pub async fn serve(
    settings: ServerSettings,
    launcher: &Launcher,
    secrets: &Secrets,
    state: &watch::Sender<State>,
    stop: &CancellationToken,
) -> Result<()> {
    let settings = settings.expanded()?;
    match (&settings.command, &settings.url) {
        (Some(program), None) => {
            let mut command = launcher.command(program);
            command
                .args(&settings.args)
                .envs(&settings.env)
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .stderr(Stdio::piped());
            over_stdio(
                Group::spawn(&mut command).with_context(|| format!("cannot run {program}"))?,
                secrets,
                state,
                stop,
            )
            .await
        }
        (None, Some(url)) => {
            let header =
                |(name, value): (&String, &String)| Some((name.parse().ok()?, value.parse().ok()?));
            let headers = settings
                .headers
                .iter()
                .map(header)
                .collect::<Option<_>>()
                .context("a header is not valid")?;
            let client = http_client(&url.parse().context("its `url` is not valid")?)?;
            let config =
                StreamableHttpClientTransportConfig::with_uri(&**url).custom_headers(headers);
            talk(StreamableHttpClientTransport::with_client(client.clone(), config), state, stop)
                .await
        }
        _ => bail!("it needs either a `command` or a `url`"),
    }
}

async fn over_stdio(
    mut group: Group,
    secrets: &Secrets,
    state: &watch::Sender<State>,
    stop: &CancellationToken,
) -> Result<()> {
    let child = &mut group.child;
    let ((output, input), mut errors) = child
        .stdout
        .take()
        .zip(child.stdin.take())
        .zip(child.stderr.take())
        .context("it has no pipes")?;
    let (mut last_words, mut stream) = (Vec::new(), TextStream::new(secrets));
    let mut keep = |bytes: &[u8]| {
        last_words.extend(stream.push(bytes).bytes());
        last_words.drain(..last_words.len().saturating_sub(LAST_WORDS_BYTES));
    };
    let ended = tokio::select! {
        ended = talk((output, input), state, stop) => ended,
        _ = child.wait() => Err(anyhow!("it has exited")),
        never = read_for_ever(&mut errors, &mut keep) => match never {},
    };
    group.stop().await;
    let Err(error) = ended else { return Ok(()) };
    timeout(PARTING_TIME / 10, read_for_ever(&mut errors, &mut keep)).await.ok();
    match (String::from_utf8_lossy(&last_words).into_owned() + &stream.finish()).trim() {
        "" => Err(error),
        words => bail!("{error:#}; it last said: {words}"),
    }
}

async fn talk<E: std::error::Error + Send + Sync + 'static, A>(
    transport: impl IntoTransport<RoleClient, E, A>,
    state: &watch::Sender<State>,
    stop: &CancellationToken,
) -> Result<()> {
    let start = async {
        let client = ClientConfig::new(
            ClientCapabilities::default(),
            Implementation::new("crab", env!("CARGO_PKG_VERSION")),
        );
        let service = client
            .serve(transport)
            .await
            .map_err(|error| anyhow!("it did not start: {}", plainly(&error)))?;
        let has_tools =
            service.peer_info().is_none_or(|server| server.capabilities.tools.is_some());
        let tools = if has_tools {
            service.list_all_tools().await.context("it did not list its tools")?
        } else {
            Vec::new()
        };
        anyhow::Ok((service, tools))
    };
    let Some(started) = stop.run_until_cancelled(timeout(START_TIME_LIMIT, start)).await else {
        return Ok(());
    };
    let (service, tools) = started
        .ok()
        .with_context(|| format!("it did not start in {} s", START_TIME_LIMIT.as_secs()))??;
    let is_lost = stop.child_token();
    state.send_replace(State::Ready {
        peer: service.peer().clone(),
        tools: tools.into(),
        is_lost: is_lost.clone(),
    });
    let close = service.cancellation_token();
    let mut closed = std::pin::pin!(service.waiting());
    if is_lost.run_until_cancelled(&mut closed).await.is_some() {
        bail!("it closed the connection");
    }
    close.cancel();
    timeout(PARTING_TIME, closed).await.ok();
    ensure!(stop.is_cancelled(), "it no longer answers");
    Ok(())
}

/// Without the names of the SDK's types, which its errors start with.
pub fn plainly(error: &impl std::error::Error) -> String {
    let text = error.to_string();
    text.rsplit_once("] error: ").map_or(&*text, |(_, cause)| cause).into()
}
