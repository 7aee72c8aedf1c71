//! Runs a reply's tool calls in order, each through the gate.

use anyhow::{Result, anyhow};

use super::{Activity, Agent};
use crate::gate::{Access, Verdict};
use crate::message::ToolCall;
use crate::tools::{Invocation, Look, Output, Sight};

impl Agent {
    /// After an abort it leaves the remaining calls for the end of the turn to close.
    pub(super) async fn run_tool_calls(&mut self) -> Result<()> {
        self.show(Activity::RunningTool);
        while let Some(call) = self.journal.state.history.unanswered.front().cloned()
            && !self.cancel.is_cancelled()
        {
            self.take_waiting_commands();
            match Invocation::parse(&call) {
                Ok(Invocation::Look(tool)) => self.look(&call, tool).await?,
                Ok(Invocation::Command(bash)) => self.command(&call, bash).await?,
                Ok(Invocation::Change(_)) => self.change_files().await?,
                Ok(Invocation::Server(arguments)) => self.call_server(&call, arguments).await?,
                Err(error) => self.journal.end_tool(&call, Output::error(&error), None)?,
            }
        }
        Ok(())
    }

    async fn look(&mut self, call: &ToolCall, tool: Box<dyn Look>) -> Result<()> {
        let at = self.project.locate(tool.path());
        let (access, question) = (
            Access::Read { tool: &call.name, path: tool.path() },
            format!("Let `{}` look outside the project?", call.name),
        );
        let admitted = match self.gate.judge(access) {
            Verdict::Ask(_) if self.sources.is_skill(&at) => Some("a skill".into()),
            _ => self.admit(call, access, question, at.shown.clone()).await?,
        };
        let Some(decided_by) = admitted else { return Ok(()) };
        self.journal.start_tool(call)?;
        let sight = self.sight();
        let running = tokio::task::spawn_blocking(move || tool.run(&at, &sight));
        let output = self.cancel.run_until_cancelled(running).await;
        let Some(output) = output.filter(|_| !self.cancel.is_cancelled()) else { return Ok(()) };
        let mut output = output.unwrap_or_else(|error| Err(anyhow!(error)));
        if let Ok(output) = &mut output
            && !output.content.images.is_empty()
            && !self.selected()?.connection.profile.takes_images
        {
            output.summary += ", which this model cannot see";
        }
        self.journal.end_tool(
            call,
            output.unwrap_or_else(|error| Output::error(&error)),
            Some(decided_by),
        )
    }

    pub(super) fn sight(&self) -> Sight {
        Sight {
            project: self.project.clone(),
            unreadable: self.gate.unreadable(),
            secrets: self.journal.secrets.clone(),
            cancel: self.cancel.clone(),
        }
    }
}
