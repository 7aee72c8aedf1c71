//! Runs calls that do their own work, one alone or several side by side.

use futures::{StreamExt, stream};

use super::admission::Admission;
use super::call::PendingCall;
use super::{Pipeline, Settled};
use crate::agent::halt::{Flow, Halt};
use crate::checkpoints::FileChange;
use crate::config::ToolKind;
use crate::hook::Reaction;
use crate::log::{Body, Outcome, ShellLine};
use crate::message::NO_OUTPUT;
use crate::output::{Detail, Output};
use crate::shell::ShellCommand;
use crate::text::first_few;
use crate::tools::{Action, Context};

/// No more than this many actions run side by side.
const MOST_AT_ONCE: usize = 4;
pub(super) const MOST_FILES_FOR_THE_MODEL: usize = 20;

impl Pipeline<'_> {
    /// All are admitted before any starts. Their results are in their order.
    pub(super) async fn act(
        &mut self,
        actions: Vec<(&PendingCall, Box<dyn Action>)>,
        context: &Context,
    ) -> Flow<Vec<Settled>> {
        let mut admissions = Vec::new();
        let mut admitted = Vec::new();
        for (call, action) in &actions {
            let admission = self.admit(&call.as_run.name, &**action, &call.of_hooks).await?;
            if matches!(admission, Admission::Granted { .. }) {
                admitted.push((call.start(), &**action));
            }
            admissions.push(admission);
        }
        let mut ran = self.run_each_in_its_place(admitted, context).await?.into_iter();
        let mut all = Vec::new();
        for admission in admissions {
            match admission {
                Admission::Stopped(settled) => all.push(settled),
                Admission::Granted { by } => {
                    let Some(Settled { output, decided_by }) = ran.next() else { break };
                    let by = decided_by.map_or(by.clone(), |further| format!("{by}; {further}"));
                    all.push(Settled { output, decided_by: Some(by) });
                }
            }
        }
        Ok(all)
    }

    /// A hook may have changed a call among several into a command, which must still be confined.
    async fn run_each_in_its_place(
        &mut self,
        actions: Vec<(Body, &dyn Action)>,
        context: &Context,
    ) -> Flow<Vec<Settled>> {
        let unconfined = |output| Settled { output, decided_by: None };
        if actions.iter().all(|(_, action)| action.access().line().is_none()) {
            return Ok(self.run(actions, context).await?.into_iter().map(unconfined).collect());
        }
        let mut all = Vec::new();
        for (start, action) in actions {
            all.push(match self.permissions.gate().rights_of(action.access()) {
                Some(rights) => self.run_confined(start, action, rights, context).await?,
                None => unconfined(self.run_alone(start, action, context).await?),
            });
        }
        Ok(all)
    }

    /// Runs a custom command's shell line as it would a tool call's, and returns what takes the
    /// line's place in the prompt.
    pub async fn run_inline(&mut self, line: &str) -> Flow<String> {
        // The user has written it, so it is confined only where everything is.
        let mut command = ShellCommand::usual(line);
        command.unconfined = !self.permissions.gate().is_forced();
        let admission = self.admit(ToolKind::Shell.tool(), &command, &Reaction::default()).await?;
        if let Admission::Stopped(settled) = admission {
            let why = settled.output.summary();
            return Err(Halt::failed(format!(
                "the command's line `{line}` did not run, so nothing was sent: {why}"
            )));
        }
        let start = Body::ShellStart { command: line.into() };
        let ran = self.run_each_in_its_place(vec![(start, &command)], &self.context()).await?.pop();
        let output = ran.ok_or_else(|| Halt::failed("the line has no output"))?.output;
        let text = output.content.text.trim_end_matches(NO_OUTPUT).to_string();
        let is_aborted = output.outcome == Outcome::Aborted;
        let ended = ShellLine { is_inline: true, ..output.into_shell_line(line.into()) };
        self.journal.record(Body::Shell(ended.into()))?;
        if is_aborted { Err(Halt::Aborted) } else { Ok(text) }
    }

    pub(super) async fn run_alone(
        &mut self,
        start: Body,
        action: &dyn Action,
        context: &Context,
    ) -> Flow<Output> {
        let output = self.run(vec![(start, action)], context).await?.pop();
        output.ok_or_else(|| Halt::failed("the action has no output"))
    }

    /// Logs each start and runs each action. One that may change files runs alone, between two
    /// scans of the tree, which give its checkpoint.
    async fn run(
        &mut self,
        actions: Vec<(Body, &dyn Action)>,
        context: &Context,
    ) -> Flow<Vec<Output>> {
        let (starts, actions): (Vec<Body>, Vec<&dyn Action>) = actions.into_iter().unzip();
        let mut watched = None;
        if let Some(program) = actions.iter().find_map(|action| action.program()) {
            watched = Some((program, self.files.take_baseline(self.journal).await?));
        }
        for start in starts {
            self.journal.record(start)?;
        }
        let mut outputs = self.attending(run_side_by_side(&actions, context)).await?;
        if let Some((program, baseline)) = watched {
            self.toolbox.look_for_secrets();
            let recorded = self.files.record_command(baseline, program, self.journal).await?;
            for output in &mut outputs {
                // What a job has changed by now is a matter of chance.
                if output.job().is_none() {
                    name_changes(recorded.files(), context, output);
                }
                if !recorded.can_be_undone {
                    output.details.push(Detail::CannotBeUndone);
                }
            }
        }
        Ok(outputs)
    }
}

async fn run_side_by_side(actions: &[&dyn Action], context: &Context) -> Vec<Output> {
    // A hook may have changed a call into one that must run alone.
    let at_once = if actions.iter().all(|action| action.overlaps()) { MOST_AT_ONCE } else { 1 };
    let run = async |at: usize| {
        let ran = actions[at].run(context).await;
        (at, ran.unwrap_or_else(|error| Output::error(&error)))
    };
    let running = stream::iter(0..actions.len()).map(run).buffer_unordered(at_once);
    let mut outputs: Vec<(usize, Output)> = running.collect().await;
    outputs.sort_by_key(|(at, _)| *at);
    outputs.into_iter().map(|(_, output)| output).collect()
}

/// Tells the model and the user which files a command has changed, the deleted ones first.
pub(super) fn name_changes<'a>(
    files: impl Iterator<Item = &'a FileChange>,
    context: &Context,
    output: &mut Output,
) {
    let mut files: Vec<&FileChange> = files.collect();
    files.dedup_by_key(|file| (&file.path, file.after.is_some()));
    files.sort_by_key(|file| file.after.is_some());
    let mut changes = Vec::new();
    for file in files {
        let at = context.project.place(context.project.path_of(&file.path));
        let verb = match (&file.before, &file.after) {
            (_, None) => "deleted",
            (None, _) => "created",
            _ => "changed",
        };
        let is_denied = context.unreadable.covering(&at.path).is_some();
        let name = if is_denied { "a file that a rule hides" } else { &at.shown };
        changes.push(format!("{verb} {name}"));
    }
    if !changes.is_empty() {
        output.footnotes.push(format!("It {}", first_few(&changes, MOST_FILES_FOR_THE_MODEL)));
        output.details.push(Detail::ChangedFiles(changes));
    }
}
