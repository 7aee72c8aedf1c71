//! One MCP server: its state, and what it offers under names that never vary.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, bail};
use rmcp::model::{PingRequest, Prompt, Tool};
use rmcp::service::ServiceError;
use rmcp::{Peer, RoleClient};
use serde_json::json;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::connection::ConnectionState;
use super::exchange::Callers;
use super::offer::Offer;
use crate::config::{SERVER_TOOL_PREFIX, ServerSettings};
use crate::message::{ToolSpec, is_name_character};
use crate::text::sha256;
use crate::tools::arguments;

const RESOURCE_TOOL: &str = "read_resource";
const LISTING_TIME_LIMIT: Duration = Duration::from_secs(10);
const PING_TIME_LIMIT: Duration = Duration::from_secs(3);
/// The tightest limit among the providers.
const LONGEST_NAME: usize = 64;
const LONGEST_SERVER_NAME: usize = 32;

#[derive(Clone)]
pub struct McpServer {
    pub name: String,
    pub state: watch::Sender<ConnectionState>,
    pub(super) settings: ServerSettings,
    pub(super) callers: Callers,
    /// All the servers share this, and each signals it when its state changes.
    pub(super) changes: watch::Sender<()>,
}

impl McpServer {
    pub fn owns(&self, tool: &str) -> bool {
        tool.starts_with(&self.prefix())
    }

    /// In order of name. `None` unless it is ready.
    pub fn specs(&self) -> Option<Vec<ToolSpec>> {
        let offer = self.offer()?;
        let by_name: BTreeMap<String, &Tool> =
            offer.tools.iter().map(|tool| (self.name_of(&tool.name), tool)).collect();
        let has_reader =
            !offer.resources.is_empty() && !by_name.contains_key(&self.resource_tool());
        let reads =
            format!("Read a resource of the server {}. With no `uri`, list them.", self.name);
        let reader = has_reader
            .then(|| arguments::spec(&self.resource_tool(), reads, &[("uri?", "string")]));
        let spec = |(name, tool): (String, &Tool)| {
            let mut parameters = json!({"type": "object", "properties": {}});
            for (key, value) in
                tool.input_schema.iter().filter(|(key, _)| !matches!(&***key, "$schema" | "type"))
            {
                parameters[key] = value.clone();
            }
            parameters.sort_all_objects();
            ToolSpec {
                is_free_text: false,
                name,
                description: tool.description.as_deref().unwrap_or(&tool.name).into(),
                parameters,
            }
        };
        Some(by_name.into_iter().map(spec).chain(reader).collect())
    }

    pub fn resource_tool(&self) -> String {
        self.name_of(RESOURCE_TOOL)
    }

    pub fn instructions(&self) -> Option<String> {
        self.offer()?.instructions.clone()
    }

    pub(super) fn offer(&self) -> Option<Arc<Offer>> {
        if let ConnectionState::Ready { offer, .. } = &*self.state.borrow() {
            Some(offer.clone())
        } else {
            None
        }
    }

    pub(super) fn command_for(&self, prompt: &Prompt) -> String {
        self.prefix() + &prompt.name.replace(|c: char| c.is_whitespace() || c == '/', "_")
    }

    pub(super) fn set_state(&self, state: ConnectionState) {
        self.state.send_replace(state);
        self.changes.send_replace(());
    }

    /// Asks a server that is running what it offers now.
    pub async fn refresh(&self) -> Result<()> {
        let ConnectionState::Ready { peer, .. } = self.state.borrow().clone() else {
            return Ok(());
        };
        let listing =
            tokio::time::timeout(LISTING_TIME_LIMIT, Offer::of(&peer, &self.settings)).await;
        let latest = listing
            .map_err(anyhow::Error::from)
            .flatten()
            .with_context(|| format!("the MCP server {} keeps its old lists", self.name))?;
        self.state.send_modify(|state| {
            if let ConnectionState::Ready { offer, .. } = state {
                *offer = latest.into();
            }
        });
        self.changes.send_replace(());
        Ok(())
    }

    pub fn is_starting(&self) -> bool {
        matches!(*self.state.borrow(), ConnectionState::Starting)
    }

    pub async fn started(&self) {
        self.state
            .subscribe()
            .wait_for(|state| !matches!(state, ConnectionState::Starting))
            .await
            .ok();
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
    pub(super) async fn watch_during_call(&self) -> Infallible {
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
        let ConnectionState::Ready { peer, is_lost, .. } = &*self.state.borrow() else {
            return None;
        };
        self.settings.url.as_ref().map(|_| (peer.clone(), is_lost.clone()))
    }

    /// Waits for the server's start. Returns `None` if it is cancelled first.
    pub(super) async fn peer(
        &self,
        cancel: &CancellationToken,
    ) -> Result<Option<Peer<RoleClient>>> {
        cancel.run_until_cancelled(self.started()).await;
        match &*self.state.borrow() {
            ConnectionState::Ready { peer, .. } => Ok(Some(peer.clone())),
            ConnectionState::Failed(why) => bail!("the server {} is not running: {why}", self.name),
            ConnectionState::Starting => Ok(None),
        }
    }

    fn failure(&self) -> Option<String> {
        if let ConnectionState::Failed(why) = &*self.state.borrow() {
            Some(why.clone())
        } else {
            None
        }
    }

    /// Waits to learn why, which also lets the next call start it again.
    pub(super) async fn stopped(&self) -> anyhow::Error {
        let mut state = self.state.subscribe();
        tokio::time::timeout(
            Duration::from_secs(1),
            state.wait_for(|state| matches!(state, ConnectionState::Failed(_))),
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

    pub(super) fn name_of(&self, tool: &str) -> String {
        self.prefix() + &safe_name(tool, LONGEST_NAME - self.prefix().len())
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
