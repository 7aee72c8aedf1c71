//! Runs calls that do their own work, one alone or several side by side.

use futures::{StreamExt, stream};

use super::admission::Admission;
use super::call::PendingCall;
use super::permissions::BY_USER;
use super::{Pipeline, Settled};
use crate::agent::halt::{Flow, Halt, unless_aborted};
use crate::checkpoints::FileChange;
use crate::config::ToolKind;
use crate::gate::Access;
use crate::hook::Reaction;
use crate::log::{Body, Outcome, ShellLine};
use crate::message::NO_OUTPUT;
use crate::output::{Detail, Output};
use crate::protocol::{Answer, Ask, Form, Remembering};
use crate::sandbox::Sandbox;
use crate::shell::ShellCommand;
use crate::text::{excerpt, first_few};
use crate::tools::{Action, Context};

/// No more than this many actions run side by side.
const MOST_AT_ONCE: usize = 4;
const MOST_FILES_FOR_THE_MODEL: usize = 20;
const RAN_AGAIN: &str = "[The sandbox blocked it, so the user had it run again unconfined.]\n";
const RAN_CONFINED: &str =
    "\n[It ran in a sandbox, which limits writes outside the project, and the network.]";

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
        let mut outputs = self.run(admitted, context).await?.into_iter();
        let mut all = Vec::new();
        for ((call, action), admission) in actions.iter().zip(admissions) {
            match admission {
                Admission::Stopped(settled) => all.push(settled),
                Admission::Granted { by } => {
                    let Some(output) = outputs.next() else { break };
                    let settled = Settled { output, decided_by: Some(by) };
                    all.push(
                        self.offer_to_run_unconfined(call, &**action, context, settled).await?,
                    );
                }
            }
        }
        Ok(all)
    }

    /// Runs a custom command's shell line as it would a tool call's, and returns what takes the
    /// line's place in the prompt.
    pub async fn run_inline(&mut self, line: &str) -> Flow<String> {
        let command = ShellCommand::usual(line);
        let admission = self.admit(ToolKind::Shell.tool(), &command, &Reaction::default()).await?;
        if let Admission::Stopped(settled) = admission {
            let why = settled.output.summary();
            return Err(Halt::failed(format!(
                "the command's line `{line}` did not run, so nothing was sent: {why}"
            )));
        }
        let start = Body::ShellStart { command: line.into() };
        let output = self.run_alone(start, &command, &self.context()).await?;
        let text = output.content.text.trim_end_matches(NO_OUTPUT).to_string();
        let is_aborted = output.outcome == Outcome::Aborted;
        let ended = ShellLine { is_inline: true, ..output.into_shell_line(line.into()) };
        self.journal.record(Body::Shell(ended.into()))?;
        if is_aborted { Err(Halt::Aborted) } else { Ok(text) }
    }

    async fn run_alone(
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

    /// If the sandbox seems to have blocked a command, the user may have it run again without one.
    async fn offer_to_run_unconfined(
        &mut self,
        call: &PendingCall,
        action: &dyn Action,
        context: &Context,
        mut settled: Settled,
    ) -> Flow<Settled> {
        let Access::Command(line) = action.access() else { return Ok(settled) };
        if context.shell.sandbox.is_none() {
            return Ok(settled);
        }
        let Some(sign) = Sandbox::sign_of_a_block(line, &settled.output.content.text) else {
            return Ok(settled);
        };
        let mut answer = None;
        if self.options.is_attended && settled.output.outcome.is_error() {
            let heading = format!(
                "The sandbox may have blocked this command ({}). Run all of it again, unconfined?",
                excerpt(sign, 160)
            );
            let form = Form::Permission(Remembering::default());
            let ask = Ask { heading, text: line.into(), form };
            answer = unless_aborted(self.user.ask(ask, self.journal).await)?;
        }
        if answer == Some(Answer::Yes) {
            let mut unconfined = context.clone();
            unconfined.shell.sandbox = None;
            let ran = self.run_alone(call.start(), action, &unconfined).await;
            if let Some(mut output) = unless_aborted(ran)? {
                output.content.text.insert_str(0, RAN_AGAIN);
                let decided_by =
                    settled.decided_by.map(|by| format!("{by}; {BY_USER}, unconfined"));
                return Ok(Settled { output, decided_by });
            }
        }
        let text = &mut settled.output.content.text;
        *text += RAN_CONFINED;
        if let Some(Answer::No { reason }) = answer {
            *text += format!("\nThe user refused to run it unconfined. {reason}").trim_end();
        }
        Ok(settled)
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
fn name_changes<'a>(
    files: impl Iterator<Item = &'a FileChange>,
    context: &Context,
    output: &mut Output,
) {
    let mut files: Vec<&FileChange> = files.collect();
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
