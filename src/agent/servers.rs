//! The MCP servers' tools: when they join the prefix, and calling them.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use futures::future::join_all;
use serde_json::{Map, Value};

use super::{Activity, Agent, Level};
use crate::gate::Access;
use crate::message::{ToolCall, ToolSpec};
use crate::tools::{Complain, Output, Server};

/// How long the first prompt waits, since tools that join later cost the whole cache.
const FIRST_PROMPT_WAIT: Duration = Duration::from_secs(10);

impl Agent {
    pub(super) fn start_servers(&mut self, is_wanted: impl Fn(&Server) -> bool) {
        let bus = self.bus.clone();
        let complain: Complain = Arc::new(move |text| bus.notice(Level::Warning, text));
        self.servers.start(&self.shell.launcher, &self.journal.secrets, &complain, is_wanted);
    }

    pub(super) async fn wait_for_servers(&mut self) {
        self.show(Activity::AwaitingServers);
        let started = join_all(self.servers.all.iter().map(Server::started));
        tokio::time::timeout(FIRST_PROMPT_WAIT, self.cancel.run_until_cancelled(started))
            .await
            .ok();
    }

    /// The first turn takes their tools up. After that the prefix is frozen, and the user is only told.
    pub(super) async fn take_up_server_tools(&mut self) {
        if self.servers.all.is_empty() {
            return;
        }
        if self.sources.server_tools.is_none() || self.journal.state.last_call.is_none() {
            self.wait_for_servers().await;
            self.load_prefix();
            self.announce_changed_prefix();
            for server in self.servers.all.iter().filter(|server| server.is_starting()) {
                self.warn([format!(
                    "the MCP server {} is still starting, so this turn goes on without it",
                    server.name
                )]);
            }
        }
        let tools = self.server_tools();
        if self
            .sources
            .server_tools
            .replace(tools.clone())
            .is_some_and(|announced| announced != tools)
            && !self.prefix.tools.ends_with(&tools)
        {
            self.bus.notice(
                Level::Info,
                format!(
                    "the MCP servers' tools have changed. /reload takes that up{}",
                    self.cost_of_a_miss()
                ),
            );
        }
    }

    /// A server that is not ready keeps the tools that the session last had from it, so the cache holds.
    pub(super) fn server_tools(&self) -> Vec<ToolSpec> {
        let logged = self.journal.state.prefix.as_ref().unwrap_or(&self.prefix);
        let kept = |server: &Server| {
            logged.tools.iter().filter(|tool| server.owns(&tool.name)).cloned().collect()
        };
        let specs = self
            .servers
            .all
            .iter()
            .flat_map(|server| server.specs().unwrap_or_else(|| kept(server)));
        specs.filter_map(|spec| self.journal.secrets.mask_fields(spec).ok()).collect()
    }

    pub(super) async fn call_server(
        &mut self,
        call: &ToolCall,
        arguments: Map<String, Value>,
    ) -> Result<()> {
        let is_offered = self.prefix.tools.iter().any(|tool| tool.name == call.name);
        let Some(server) =
            self.servers.all.iter().find(|server| is_offered && server.owns(&call.name)).cloned()
        else {
            return self.journal.end_tool(
                call,
                Output::error(&anyhow!("there is no tool `{}`", call.name)),
                None,
            );
        };
        let (question, text) = (
            format!("Call this tool of the server {}?", server.name),
            format!("{} {:#}", call.name, Value::from(arguments.clone())),
        );
        let Some(by) = self.admit(call, Access::ServerTool(&call.name), question, text).await?
        else {
            return Ok(());
        };
        // One that has crashed gets another chance with each call.
        self.cancel.run_until_cancelled(server.check()).await;
        self.start_servers(|other| other.name == server.name);
        // A server can change files as a command can.
        let Some(baseline) = self.take_baseline().await? else { return Ok(()) };
        self.journal.start_tool(call)?;
        let output = server
            .call(&call.name, arguments, &self.project, &self.shell.output_files, &self.cancel)
            .await;
        let mut output = output.unwrap_or_else(|error| Output::error(&error));
        self.record_command(baseline, &call.arguments).await?.mark(&mut output);
        self.journal.end_tool(call, output, Some(by))
    }
}
