//! One request to a server, with any questions that the server asks before it answers.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use rmcp::model::{
    ClientRequest, ElicitRequestParams, ElicitResult, InputRequest, InputRequiredResult,
    InputResponses, ServerResult,
};
use rmcp::service::{PeerRequestOptions, ServiceError};
use serde_json::json;
use tokio::sync::{mpsc, oneshot};

use super::connection;
use super::form::Elicitation;
use super::server::McpServer;
use crate::sys::lock;
use crate::text::excerpt;
use crate::tools::Context;

const DEFAULT_TIMEOUT_SECONDS: u32 = 120;
const MOST_ROUNDS: usize = 20;
/// A server that asks nothing, and wants to be asked again, is given this long.
const ROUND_GAP: Duration = Duration::from_millis(250);

type Question = (ElicitRequestParams, oneshot::Sender<ElicitResult>);

/// The exchanges under way with one server. An older server's question does not say which of them
/// it is about, so it goes to the latest.
#[derive(Clone, Default)]
pub struct Callers(Arc<Mutex<Vec<mpsc::UnboundedSender<Question>>>>);

pub struct Exchange<'a> {
    server: &'a McpServer,
    context: &'a Context,
    questions: mpsc::UnboundedReceiver<Question>,
    /// The server has asked something with nobody there to answer.
    pub went_unanswered: bool,
}

/// A newer server is sent its request again, with the answers and the state that it gave.
#[derive(Default)]
pub struct Round {
    pub answers: Option<InputResponses>,
    pub state: Option<String>,
}

impl Callers {
    /// Returns `None` if no request is under way.
    pub async fn ask(&self, request: ElicitRequestParams) -> Option<ElicitResult> {
        let (answer, answered) = oneshot::channel();
        lock(&self.0).iter().rfind(|caller| !caller.is_closed())?.send((request, answer)).ok()?;
        answered.await.ok()
    }
}

impl<'a> Exchange<'a> {
    pub fn new(server: &'a McpServer, context: &'a Context) -> Self {
        let (caller, questions) = mpsc::unbounded_channel();
        let mut callers = lock(&server.callers.0);
        callers.retain(|caller| !caller.is_closed());
        callers.push(caller);
        Self { server, context, questions, went_unanswered: false }
    }

    /// Returns `None` if the user aborts.
    pub async fn run(
        &mut self,
        request: impl Fn(Round) -> ClientRequest,
    ) -> Result<Option<ServerResult>> {
        let mut round = Round::default();
        for _ in 0..MOST_ROUNDS {
            match self.send(request(round)).await? {
                Some(ServerResult::InputRequiredResult(wanted)) => {
                    round = self.answer(wanted).await?
                }
                other => return Ok(other),
            }
        }
        bail!("the server {} still wants more after {MOST_ROUNDS} rounds", self.server.name)
    }

    async fn answer(
        &mut self,
        InputRequiredResult { input_requests, request_state, .. }: InputRequiredResult,
    ) -> Result<Round> {
        let mut answers = InputResponses::new();
        for (key, request) in input_requests.unwrap_or_default() {
            let InputRequest::Elicitation(request) = request else {
                bail!(
                    "the server {} asks for sampling or roots, which crab does not give",
                    self.server.name
                )
            };
            answers.insert(key, json!(self.fill(request.params).await));
        }
        if answers.is_empty() {
            tokio::time::sleep(ROUND_GAP).await;
        }
        Ok(Round { answers: Some(answers).filter(|it| !it.is_empty()), state: request_state })
    }

    async fn fill(&mut self, request: ElicitRequestParams) -> ElicitResult {
        self.went_unanswered |= self.context.ask_user.is_none();
        Elicitation { server: &self.server.name, context: self.context }.fill(request).await
    }

    /// The time that the user takes over a question does not count against the server.
    async fn send(&mut self, request: ClientRequest) -> Result<Option<ServerResult>> {
        let server = self.server;
        let cancel = &self.context.cancel;
        let Some(peer) = server.peer(cancel).await?.filter(|_| !cancel.is_cancelled()) else {
            return Ok(None);
        };
        let Ok(mut pending) =
            peer.send_cancellable_request(request, PeerRequestOptions::no_options()).await
        else {
            return Err(server.stopped().await);
        };
        let seconds = server.settings.timeout_seconds.map_or(DEFAULT_TIMEOUT_SECONDS, u32::from);
        let limit = Duration::from_secs(seconds.into());
        let answer = loop {
            let answered = cancel.run_until_cancelled(&mut pending.rx);
            tokio::select! {
                answer = tokio::time::timeout(limit, answered) => break answer,
                Some((request, answer)) = self.questions.recv() => {
                    answer.send(self.fill(request).await).ok();
                }
                never = server.watch_during_call() => match never {},
            }
        };
        let Ok(Some(answer)) = answer else {
            // A server that has stopped reading must not hold up the turn.
            tokio::spawn(pending.cancel(None));
            return answer.ok().map(|_| None).with_context(|| {
                format!("the server {} did not answer in {seconds} s", server.name)
            });
        };
        match answer {
            Ok(Ok(result)) => Ok(Some(result)),
            Err(_) | Ok(Err(ServiceError::TransportClosed)) => Err(server.stopped().await),
            Ok(Err(error)) => bail!(
                "the server {} failed: {}",
                server.name,
                excerpt(&self.context.secrets.mask(&connection::plainly(&error)), 300)
            ),
        }
    }
}
