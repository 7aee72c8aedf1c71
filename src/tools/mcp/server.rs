//! One MCP server: its tools under names that never vary, and calling them.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, bail};
use rmcp::model::{
    CallToolRequest, CallToolRequestParams, JsonObject, PingRequest, ServerResult, Tool,
};
use rmcp::service::{PeerRequestOptions, ServiceError};
use rmcp::{Peer, RoleClient};
use serde_json::json;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::{State, connection, results};
use crate::config::{SERVER_TOOL_PREFIX, ServerSettings};
use crate::message::{ToolSpec, is_name_character};
use crate::session::Outcome;
use crate::text::excerpt;
use crate::text::sha256;
use crate::tools::{Context, Output};

const DEFAULT_TIMEOUT_SECONDS: u32 = 120;
const PING_TIME_LIMIT: Duration = Duration::from_secs(3);
/// The tightest limit among the providers.
const LONGEST_NAME: usize = 64;
const LONGEST_SERVER_NAME: usize = 32;

#[derive(Clone)]
pub struct Server {
    pub name: String,
    pub state: watch::Sender<State>,
    pub(super) settings: ServerSettings,
}

impl Server {
    pub fn owns(&self, tool: &str) -> bool {
        tool.starts_with(&self.prefix())
    }

    /// In order of name. `None` unless it is ready.
    pub fn specs(&self) -> Option<Vec<ToolSpec>> {
        let State::Ready { tools, .. } = &*self.state.borrow() else { return None };
        let by_name: BTreeMap<String, &Tool> =
            tools.iter().map(|tool| (self.name_of(tool), tool)).collect();
        let spec = |(name, tool): (String, &Tool)| {
            let mut parameters = json!({"type": "object", "properties": {}});
            for (key, value) in
                tool.input_schema.iter().filter(|(key, _)| !matches!(&***key, "$schema" | "type"))
            {
                parameters[key] = value.clone();
            }
            parameters.sort_all_objects();
            ToolSpec {
                name,
                description: tool.description.as_deref().unwrap_or(&tool.name).into(),
                parameters,
            }
        };
        Some(by_name.into_iter().map(spec).collect())
    }

    pub fn is_starting(&self) -> bool {
        matches!(*self.state.borrow(), State::Starting)
    }

    pub async fn started(&self) {
        self.state.subscribe().wait_for(|state| !matches!(state, State::Starting)).await.ok();
    }

    /// Nothing says when a server over HTTP has gone, or has started again and forgotten crab.
    pub async fn check(&self) {
        let Some((peer, is_lost)) = self.over_http() else { return };
        if !tokio::time::timeout(PING_TIME_LIMIT, answers_ping(&peer)).await.unwrap_or(false) {
            is_lost.cancel();
            self.stopped().await;
        }
    }

    /// During a call only a refused ping counts, since a busy server may be slow to answer one.
    async fn watch_during_call(&self) -> Infallible {
        if let Some((peer, is_lost)) = self.over_http() {
            tokio::time::sleep(PING_TIME_LIMIT).await;
            while answers_ping(&peer).await {
                tokio::time::sleep(PING_TIME_LIMIT).await;
            }
            is_lost.cancel();
        }
        std::future::pending().await
    }

    fn over_http(&self) -> Option<(Peer<RoleClient>, CancellationToken)> {
        let State::Ready { peer, is_lost, .. } = &*self.state.borrow() else { return None };
        self.settings.url.as_ref().map(|_| (peer.clone(), is_lost.clone()))
    }

    pub async fn call(
        &self,
        name: &str,
        arguments: JsonObject,
        context: &Context,
    ) -> Result<Output> {
        let (project, files, cancel) =
            (&context.project, &context.shell.output_files, &context.cancel);
        cancel.run_until_cancelled(self.started()).await;
        let (peer, tool) = match &*self.state.borrow() {
            State::Ready { peer, tools, .. } => (
                peer.clone(),
                tools.iter().find(|tool| self.name_of(tool) == name).map(|tool| tool.name.clone()),
            ),
            State::Failed(why) => bail!("the server {} is not running: {why}", self.name),
            State::Starting => {
                return Ok(Output::stopped(
                    Outcome::Aborted,
                    "The user aborted the call before it ran.",
                ));
            }
        };
        let tool =
            tool.with_context(|| format!("the server {} no longer has that tool", self.name))?;
        let request =
            CallToolRequest::new(CallToolRequestParams::new(tool).with_arguments(arguments));
        let Ok(mut pending) =
            peer.send_cancellable_request(request.into(), PeerRequestOptions::no_options()).await
        else {
            return Err(self.stopped().await);
        };
        let seconds = self.settings.timeout_seconds.map_or(DEFAULT_TIMEOUT_SECONDS, u32::from);
        let answer = tokio::select! {
            answer = tokio::time::timeout(Duration::from_secs(seconds.into()), cancel.run_until_cancelled(&mut pending.rx)) => answer,
            never = self.watch_during_call() => match never {},
        };
        let Ok(Some(answer)) = answer else {
            // A server that has stopped reading must not hold up the turn.
            tokio::spawn(pending.cancel(None));
            answer.ok().with_context(|| {
                format!("the server {} did not answer in {seconds} s", self.name)
            })?;
            return Ok(Output::stopped(
                Outcome::Aborted,
                "The user aborted the call. It may have taken effect.",
            ));
        };
        match answer {
            Ok(Ok(ServerResult::CallToolResult(result))) => {
                Ok(results::output(result, name, project, files))
            }
            Err(_) | Ok(Err(ServiceError::TransportClosed)) => Err(self.stopped().await),
            Ok(Err(error)) => {
                let why = excerpt(&files.secrets.mask(&connection::plainly(&error)), 300);
                bail!("the server {} failed: {why}", self.name)
            }
            _ => bail!("the server {} answered with something other than a result", self.name),
        }
    }

    fn failure(&self) -> Option<String> {
        if let State::Failed(why) = &*self.state.borrow() { Some(why.clone()) } else { None }
    }

    /// Waits to learn why, which also lets the next call start it again.
    async fn stopped(&self) -> anyhow::Error {
        let mut state = self.state.subscribe();
        tokio::time::timeout(
            Duration::from_secs(1),
            state.wait_for(|state| matches!(state, State::Failed(_))),
        )
        .await
        .map(drop)
        .ok();
        anyhow!(
            "the server {} has stopped: {}",
            self.name,
            self.failure().unwrap_or("it does not answer".into())
        )
    }

    fn prefix(&self) -> String {
        // Two underscores end the server's part, so that no server can pass for another.
        let name = safe_name(&self.name.replace("__", "\0"), LONGEST_SERVER_NAME);
        format!("{SERVER_TOOL_PREFIX}{name}__")
    }

    fn name_of(&self, tool: &Tool) -> String {
        self.prefix() + &safe_name(&tool.name, LONGEST_NAME - self.prefix().len())
    }
}

async fn answers_ping(peer: &Peer<RoleClient>) -> bool {
    matches!(
        peer.send_request(PingRequest::default().into()).await,
        Ok(_) | Err(ServiceError::McpError(_))
    )
}

/// One that had to be changed ends in a hash of what it was, so that two never become one.
fn safe_name(name: &str, longest: usize) -> String {
    if name.len() <= longest && name.chars().all(is_name_character) {
        return name.into();
    }
    let kept: String = name
        .chars()
        .map(|c| if is_name_character(c) { c } else { '-' })
        .take(longest - 7)
        .collect();
    format!("{kept}-{}", &sha256(name)[..6])
}
