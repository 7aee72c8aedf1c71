//! Shell commands: the model's, in the sandbox if there is one, and the user's own.

use anyhow::{Result, anyhow};

use super::approval::BY_USER;
use super::{Activity, Agent, Answer, Approval, Subject};
use crate::config::Secrets;
use crate::gate::Access;
use crate::message::ToolCall;
use crate::session::{Body, Outcome, ShellLine};
use crate::text::excerpt;
use crate::tools::{Bash, Output, Sandbox};

impl Agent {
    pub(super) async fn command(&mut self, call: &ToolCall, bash: Bash) -> Result<()> {
        if let Some(job) = self.shell.jobs.stopped_by(&bash.command) {
            self.journal.start_tool(call)?;
            self.shell.jobs.stop(&job).await;
            return self.journal.end_tool(
                call,
                Output::ok("Stopped.", "stopped"),
                Some("its own job".into()),
            );
        }
        if bash.would_write(Secrets::MASK) {
            let error = anyhow!(
                "{} stands for a key that you cannot see, so this did not run; have the command take the key from where it is",
                Secrets::MASK
            );
            return self.journal.end_tool(call, Output::error(&error), None);
        }
        let question =
            format!("Run this command{}?", if bash.background { " in the background" } else { "" });
        let Some(mut by) = self
            .admit(call, Access::Command(&bash.command), question, bash.command.clone())
            .await?
        else {
            return Ok(());
        };
        let Some(mut output) = self.run_with_checkpoints(call, &bash, true).await? else {
            return Ok(());
        };
        let sign = self
            .sandbox
            .as_ref()
            .and_then(|_| Sandbox::sign_of_a_block(&bash.command, &output.content.text));
        let Some(sign) = sign else { return self.journal.end_tool(call, output, Some(by)) };
        let question = format!(
            "The sandbox may have blocked this command ({}). Run all of it again, unconfined?",
            excerpt(sign, 160)
        );
        let approval = Approval {
            question,
            text: bash.command.clone(),
            rules: Vec::new(),
            can_be_remembered: false,
        };
        match if self.attended && output.outcome.is_error() {
            self.ask(Subject::Call(approval)).await?
        } else {
            None
        } {
            Some(Answer::Yes)
                if let Some(again) = self.run_with_checkpoints(call, &bash, false).await? =>
            {
                (output, by) = (again, format!("{by}; {BY_USER}, unconfined"));
                output.content.text.insert_str(
                    0,
                    "[The sandbox blocked it, so the user had it run again unconfined.]\n",
                );
            }
            answer => {
                output.content.text += "\n[It ran in a sandbox, which limits writes outside the project, and the network.]";
                if let Some(Answer::No { reason }) = answer {
                    output.content.text +=
                        format!("\nThe user refused to run it unconfined. {reason}").trim_end();
                }
            }
        }
        self.journal.end_tool(call, output, Some(by))
    }

    /// The user's own command needs no approval, and is no change of the model's to undo.
    pub(super) async fn run_users_line(&mut self, command: String) -> Result<()> {
        self.project.store.prepare()?;
        self.journal.record(Body::ShellStart { command: command.clone() })?;
        self.show(Activity::RunningTool);
        let Output { outcome, content, summary, .. } =
            self.run_in_view(&Bash::unhurried(&command), false).await;
        self.bus.status(|status| status.has_yielded &= outcome != Outcome::Aborted);
        self.journal
            .record(Body::Shell(
                ShellLine { command, outcome, result: content.into(), summary }.into(),
            ))
            .map(drop)
    }

    pub(super) fn note_ended_jobs(&mut self) -> Result<()> {
        let mut endings = self.shell.jobs.take_endings().into_iter();
        endings.try_for_each(|text| {
            self.journal.record(Body::Note { topic: "job".into(), text }).map(drop)
        })
    }

    /// Keeps the status's list of jobs up to date for as long as there is a shell.
    pub(super) fn publish_jobs(&self) {
        let (mut jobs, bus) = (self.shell.jobs.running.subscribe(), self.bus.clone());
        tokio::spawn(async move {
            while jobs.changed().await.is_ok() {
                let running = jobs.borrow_and_update().as_slice().into();
                bus.status(|status| status.jobs = running);
            }
        });
    }

    /// `None` if the turn is aborted before it starts.
    async fn run_with_checkpoints(
        &mut self,
        call: &ToolCall,
        bash: &Bash,
        is_confined: bool,
    ) -> Result<Option<Output>> {
        let Some(baseline) = self.take_baseline().await? else { return Ok(None) };
        self.journal.start_tool(call)?;
        let mut output = self.run_in_view(bash, is_confined).await;
        self.record_command(baseline, &bash.command).await?.mark(&mut output);
        Ok(Some(output))
    }

    async fn run_in_view(&mut self, bash: &Bash, is_confined: bool) -> Output {
        let show = |output: String| self.bus.status(|status| status.output = output.into());
        let output = self
            .shell
            .run(bash, self.sandbox.as_ref().filter(|_| is_confined), &self.cancel, show)
            .await;
        show(String::new());
        output.unwrap_or_else(|error| Output::error(&error))
    }
}
