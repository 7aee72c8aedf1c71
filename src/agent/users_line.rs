//! A command of the user's own. It needs no approval and no sandbox, and is not the model's to
//! undo.

use anyhow::Result;

use super::calls::Toolbox;
use super::journal::Journal;
use super::live::Live;
use crate::log::{Body, Outcome};
use crate::output::Output;
use crate::protocol::Activity;
use crate::shell::ShellCommand;
use crate::tools::Action;

pub struct UsersLine {
    line: String,
    is_setup: bool,
}

impl UsersLine {
    pub fn typed(line: String) -> Self {
        Self { line, is_setup: false }
    }

    /// The output of a task's setup is not worth the model's tokens unless it fails.
    pub fn setup(line: String) -> Self {
        Self { line, is_setup: true }
    }

    pub async fn run(
        self,
        toolbox: &Toolbox,
        live: &Live,
        journal: &mut Journal,
    ) -> Result<Outcome> {
        let context = toolbox.context();
        context.project.prepare_store()?;
        journal.record(Body::ShellStart { command: self.line.clone() })?;
        live.show(if self.is_setup { Activity::SettingUp } else { Activity::RunningTool });
        let ran = ShellCommand::unhurried(&self.line).run(&context).await;
        toolbox.look_for_secrets();
        let mut output = ran.unwrap_or_else(|error| Output::error(&error));
        if self.is_setup && output.outcome == Outcome::Ok {
            output.content.text = "[exit status 0]".into();
        }
        let ended = output.into_shell_line(self.line);
        let outcome = ended.outcome.clone();
        journal.record(Body::Shell(ended.into()))?;
        Ok(outcome)
    }
}
