//! Runs a reply's tool calls in order, each through the gate.

use anyhow::{Result, anyhow};

use super::{Activity, Agent, Answer, Subject};
use crate::gate::{self, Access, Verdict};
use crate::message::ToolCall;
use crate::session::{Body, Outcome, ShellLine};
use crate::tools::{Bash, Invocation, Look, Output};
use crate::workspace::Zone;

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
                Err(error) => self.journal.end_tool(&call, Output::error(&error), None)?,
            }
        }
        Ok(())
    }

    async fn look(&mut self, call: &ToolCall, tool: Box<dyn Look>) -> Result<()> {
        let at = self.project.locate(tool.path());
        let zone = if self.sources.is_skill(&at) { Zone::Project } else { at.zone };
        let subject = Subject::ReadOutside { tool: call.name.clone(), path: at.shown.clone() };
        let Some(decided_by) = self.admit(call, Access::Read(zone), subject).await? else {
            return Ok(());
        };
        self.journal.start_tool(call)?;
        let (project, cancel) = (self.project.clone(), self.cancel.clone());
        let running = tokio::task::spawn_blocking(move || tool.run(&at, &project, &cancel));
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

    async fn command(&mut self, call: &ToolCall, bash: Bash) -> Result<()> {
        let subject = Subject::Command { line: bash.command.clone(), background: bash.background };
        let Some(decided_by) = self.admit(call, Access::Command, subject).await? else {
            return Ok(());
        };
        self.checkpoint_before_command().await;
        if self.cancel.is_cancelled() {
            return Ok(());
        }
        self.journal.start_tool(call)?;
        let output = self.run_in_view(&bash).await;
        self.checkpoint_after_command().await?;
        self.journal.end_tool(call, output, Some(decided_by))
    }

    /// The user's own command needs no approval, and is no change of the model's to undo.
    pub(super) async fn run_users_line(&mut self, command: String) -> Result<()> {
        self.project.prepare_state()?;
        self.show(Activity::RunningTool);
        let Output { outcome, content, summary, .. } =
            self.run_in_view(&Bash::unhurried(&command)).await;
        self.bus.status(|status| status.has_yielded &= outcome != Outcome::Aborted);
        self.journal
            .record(Body::Shell(
                ShellLine { command, outcome, result: content.into(), summary }.into(),
            ))
            .map(drop)
    }

    async fn run_in_view(&mut self, bash: &Bash) -> Output {
        let show = |mut output: String| {
            self.journal.secrets.redact(&mut output);
            self.bus.status(|status| status.output = output.into());
        };
        let output = self.shell.run(bash, &self.cancel, show).await;
        show(String::new());
        output.unwrap_or_else(|error| Output::error(&error))
    }

    /// Says who allowed the call, or else logs why it does not run.
    async fn admit(
        &mut self,
        call: &ToolCall,
        access: Access,
        subject: Subject,
    ) -> Result<Option<String>> {
        let (decided_by, stopped) = match self.judge(access) {
            Ok(Verdict::Allow) => (self.by_mode(), None),
            Err(denial) => (self.by_mode(), Some(denial)),
            Ok(_) => match self.ask(subject).await {
                Some(Answer::Yes) => (BY_USER.into(), None),
                Some(_) => (
                    BY_USER.into(),
                    Some(Output::stopped(Outcome::Refused, "The user refused this call.")),
                ),
                None => return Ok(None),
            },
        };
        match stopped {
            Some(output) => self.journal.end_tool(call, output, Some(decided_by)).map(|()| None),
            None => Ok(Some(decided_by)),
        }
    }

    /// The gate's verdict, or the denial to give the model. With nobody to ask, a question is one.
    pub(super) fn judge(&self, access: Access) -> Result<Verdict, Output> {
        let denial = |why: String| Output {
            summary: format!("denied: {why}"),
            ..Output::stopped(Outcome::Denied, format!("Denied: {why}."))
        };
        match gate::decide(self.mode, access) {
            Verdict::Deny => Err(denial(format!("edits are not allowed in {} mode", self.mode))),
            Verdict::Ask if !self.attended => Err(denial(format!(
                "this needs approval in {} mode, and nobody is there to give it",
                self.mode
            ))),
            verdict => Ok(verdict),
        }
    }

    pub(super) fn by_mode(&self) -> String {
        format!("mode {}", self.mode)
    }
}

pub(super) const BY_USER: &str = "user";
