//! The one road that every tool call takes: plan, hooks, gate, log the start, run, hooks, log the end.

mod admission;
mod call;
mod draft;
mod edits;

use std::pin::pin;
use std::sync::Arc;

use anyhow::{Result, anyhow, bail};
use futures::{FutureExt, StreamExt, stream};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::diagnostics::{self, Checker};
use super::files::{Recorder, name_changes};
use super::permissions::BY_USER;
use super::session::Session;
use super::subagents::Delegator;
use crate::checkpoints::Checkpoint;
use crate::gate::Access;
use crate::hook::Reaction;
use crate::log::{Body, ChangeCause, Changes, Outcome, ShellLine};
use crate::message::{IN_THE_BACKGROUND, NO_OUTPUT, ToolCall};
use crate::output::Output;
use crate::protocol::{Activity, Answer, Approval, Purpose, Subject};
use crate::sandbox::Sandbox;
use crate::shell::ShellCommand;
use crate::text::excerpt;
use crate::tools::{Action, Context, FileEdit, FurtherAccess, Inquiry, Plan};
use admission::admit;
use call::{Call, Planned};
pub use draft::Share;
use edits::ChangeSet;

/// No more than this many actions run side by side.
const MOST_AT_ONCE: usize = 4;

pub struct Pipeline<'a> {
    session: &'a mut Session,
    recorder: &'a mut Recorder,
    reports: (UnboundedSender<Report>, UnboundedReceiver<Report>),
    pub hook_ends_turn: bool,
}

/// What a running call needs the pipeline to do for it.
pub enum Report {
    /// A subagent's calls and changes are logged here too.
    Record(Body),
    Question(Inquiry),
    Access(FurtherAccess),
}

/// What became of one call.
pub struct Settled {
    pub output: Output,
    /// This is the mode, the rule or the answer that let the call run, or stopped it.
    pub decided_by: Option<String>,
}

impl From<anyhow::Error> for Settled {
    fn from(error: anyhow::Error) -> Self {
        Self { output: Output::error(&error), decided_by: None }
    }
}

impl<'a> Pipeline<'a> {
    pub fn new(session: &'a mut Session, recorder: &'a mut Recorder) -> Self {
        Self { session, recorder, reports: unbounded_channel(), hook_ends_turn: false }
    }

    /// Runs the last reply's calls in order. After an abort, the end of the turn closes those that are left.
    pub async fn run_calls(&mut self) -> Result<()> {
        self.session.publisher.show(Activity::RunningTool);
        while !self.session.journal.state.history.unanswered.is_empty()
            && !self.session.cancel.is_cancelled()
        {
            self.session.workplace.check()?;
            self.session.look_for_secrets();
            let (context, mut batch) = (self.context(), Vec::new());
            for planned in self.next_batch(&context) {
                batch.push(planned.pass_hooks(self.session, self.recorder, &context).await?);
            }
            self.hook_ends_turn = batch.iter().any(|planned| planned.call.of_hooks.end_turn);
            if self.hook_ends_turn || self.session.cancel.is_cancelled() {
                break;
            }
            let (calls, plans): (Vec<Call>, Vec<_>) =
                batch.into_iter().map(|Planned { call, plan }| (call, plan)).unzip();
            let settled = self.run_batch(&calls, plans, context.clone()).await?;
            for (call, mut settled) in calls.iter().zip(settled) {
                self.hook_ends_turn |= call
                    .follow_up(&mut settled.output, self.session, self.recorder, &context)
                    .await?
                    .end_turn;
                self.log_end(&call.as_run, settled)?;
            }
            if self.hook_ends_turn {
                break;
            }
        }
        if self.hook_ends_turn {
            self.fail_calls("a hook of the user's ended the turn before this ran")
        } else {
            Ok(())
        }
    }

    /// Answers each of the last reply's calls with an error, and runs none.
    pub fn fail_calls(&mut self, why: &'static str) -> Result<()> {
        let calls = self.session.journal.state.history.unanswered.clone();
        calls.iter().try_for_each(|call| self.log_end(call, anyhow!(why).into()))
    }

    /// Runs a custom command's shell line as it would a tool call's, and returns what takes the line's place
    /// in the prompt. Returns `None` if the turn is aborted.
    pub async fn run_inline(&mut self, line: &str) -> Result<Option<String>> {
        let (command, context) = (ShellCommand::usual(line), self.context());
        match admit(self.session, "bash", &command, &Reaction::default()).await? {
            Some(Ok(_)) => {}
            Some(Err(Settled { output, .. })) => bail!(
                "the command's line `{line}` did not run, so nothing was sent: {}",
                output.summary
            ),
            None => return Ok(None),
        }
        let Some(output) =
            self.run(Body::ShellStart { command: line.into() }, &command, &context).await?
        else {
            return Ok(None);
        };
        let Output { outcome, content, summary, .. } = output;
        let text = (outcome != Outcome::Aborted)
            .then(|| content.text.trim_end_matches(NO_OUTPUT).to_string());
        let ended = ShellLine {
            command: line.into(),
            outcome,
            result: content.into(),
            summary,
            is_inline: true,
        };
        self.session.journal.record(Body::Shell(ended.into())).map(|_| text)
    }

    pub fn context(&self) -> Context {
        let (context, reports) = (self.session.context(), self.reports.0.clone());
        let delegator = Delegator {
            shared: self.session.shared.clone(),
            project: context.project.clone(),
            parent: self.session.publisher.session.clone(),
            reports: reports.clone(),
            cancel: context.cancel.clone(),
        };
        let own = reports.clone();
        let ask_gate = Arc::new(move |access| drop(own.send(Report::Access(access))));
        let ask_user: Arc<dyn Fn(Inquiry) + Send + Sync> =
            Arc::new(move |inquiry| drop(reports.send(Report::Question(inquiry))));
        Context {
            subagents: Some(Arc::new(delegator)),
            ask_gate: Some(ask_gate),
            ask_user: self.session.shared.settings.attended.then_some(ask_user),
            ..context
        }
    }

    /// Consecutive edits go together, and so do consecutive actions that overlap. Any other call goes alone.
    fn next_batch(&self, context: &Context) -> Vec<Planned> {
        let mut planned = self
            .session
            .journal
            .state
            .history
            .unanswered
            .iter()
            .map(|call| Planned::new(call, self.session, context));
        let mut batch = Vec::from_iter(planned.next());
        if let Some(kind) = batch.first().and_then(Planned::batch_kind) {
            batch.extend(planned.take_while(|next| next.batch_kind() == Some(kind)));
        }
        batch
    }

    /// Returns what became of each call. After an abort there may be fewer.
    async fn run_batch(
        &mut self,
        calls: &[Call],
        plans: Vec<Result<Plan, Settled>>,
        context: Context,
    ) -> Result<Vec<Settled>> {
        let (mut edits, mut actions, mut stopped) = (Vec::new(), Vec::new(), Vec::new());
        for (at, (call, plan)) in calls.iter().zip(plans).enumerate() {
            match plan {
                Ok(Plan::Edit(edit)) => edits.push((call, edit)),
                Ok(Plan::Action(action)) => actions.push((call, action)),
                Err(settled) => stopped.push((at, settled)),
            }
        }
        let mut settled = match &actions[..] {
            [] if edits.is_empty() => Vec::new(),
            [] => self.edit(edits, &context).await?,
            [(call, action)] => Vec::from_iter(self.act(call, &**action, context).await?),
            _ => self.act_side_by_side(actions, &context).await?,
        };
        for (at, stopped) in stopped {
            if at <= settled.len() {
                settled.insert(at, stopped);
            }
        }
        Ok(settled)
    }

    fn log_end(
        &mut self,
        call: &ToolCall,
        Settled { mut output, decided_by }: Settled,
    ) -> Result<()> {
        if !output.content.images.is_empty()
            && !self.session.caller.model.get()?.profile().takes_images
        {
            output.summary += ", which this model cannot see";
        }
        output.footnotes.extend(self.session.shared.registry.unknown_arguments(call));
        self.session.journal.end_tool(call, output, decided_by)
    }

    /// Returns `None` if the turn is aborted before the action starts.
    async fn act(
        &mut self,
        call: &Call,
        action: &dyn Action,
        context: Context,
    ) -> Result<Option<Settled>> {
        let by = match admit(self.session, &call.as_run.name, action, &call.of_hooks).await? {
            Some(Ok(by)) => by,
            stopped => return Ok(stopped.and_then(Result::err)),
        };
        let Some(output) = self.run(call.start(), action, &context).await? else { return Ok(None) };
        let settled = Settled { output, decided_by: Some(by) };
        self.offer_to_run_unconfined(call, action, context, settled).await.map(Some)
    }

    /// Runs consecutive actions that overlap. Their results still go in in order.
    async fn act_side_by_side(
        &mut self,
        actions: Vec<(&Call, Box<dyn Action>)>,
        context: &Context,
    ) -> Result<Vec<Settled>> {
        // A hook may have changed a call into one that must run alone.
        let at_once =
            if actions.iter().all(|(_, action)| action.overlaps()) { MOST_AT_ONCE } else { 1 };
        let mut admitted = Vec::new();
        for (call, action) in actions {
            let Some(admission) =
                admit(self.session, &call.as_run.name, &*action, &call.of_hooks).await?
            else {
                return Ok(Vec::new());
            };
            admitted.push((call, action, admission));
        }
        admitted
            .iter()
            .filter(|it| it.2.is_ok())
            .try_for_each(|it| self.session.journal.record(it.0.start()).map(drop))?;
        let run =
            async |(_, action, admission): (&Call, Box<dyn Action>, Result<String, Settled>)| {
                match admission {
                    Ok(by) => Settled {
                        output: action.run(context).await.unwrap_or_else(|it| Output::error(&it)),
                        decided_by: Some(by),
                    },
                    Err(stopped) => stopped,
                }
            };
        let running = admitted
            .into_iter()
            .enumerate()
            .map(|(at, it)| run(it).map(move |settled| (at, settled)));
        let mut settled: Vec<_> =
            self.attending(stream::iter(running).buffer_unordered(at_once).collect()).await?;
        settled.sort_by_key(|(at, _)| *at);
        Ok(settled.into_iter().map(|(_, settled)| settled).collect())
    }

    /// Waits for the work, and meanwhile logs its records and puts its questions to the user.
    pub async fn attending<T>(&mut self, work: impl Future<Output = T>) -> Result<T> {
        let (mut work, mut result) = (pin!(work), None);
        loop {
            tokio::select! {
                biased;
                Some(report) = self.reports.1.recv() => self.take(report).await?,
                done = &mut work, if result.is_none() => result = Some(done),
            }
            if let Some(done) = result.take_if(|_| self.reports.1.is_empty()) {
                return Ok(done);
            }
        }
    }

    async fn take(&mut self, report: Report) -> Result<()> {
        match report {
            Report::Record(body) => {
                if let Body::Changes(changes) = &body {
                    self.recorder.count_as_own(&changes.checkpoint);
                }
                self.session.journal.record(body)?;
            }
            Report::Access(FurtherAccess { tool, action, stopped }) => {
                if let Some(admission) =
                    admit(self.session, tool, &*action, &Reaction::default()).await?
                {
                    stopped.send(admission.err().map(|settled| settled.output)).ok();
                }
            }
            Report::Question(Inquiry { heading, text, choices, answer }) => {
                if let Some(Answer::Text(given)) =
                    self.session.ask(Subject::Input { heading, text, choices }).await?
                {
                    answer.send(given).ok();
                }
            }
        }
        Ok(())
    }

    /// An action that may change files runs between two scans of the tree, which give its checkpoint.
    async fn run(
        &mut self,
        start: Body,
        action: &dyn Action,
        context: &Context,
    ) -> Result<Option<Output>> {
        let mut watched = None;
        if let Some(program) = action.program() {
            let Some(baseline) = self.recorder.take_baseline(self.session).await? else {
                return Ok(None);
            };
            watched = Some((baseline, program));
        }
        self.session.journal.record(start)?;
        let mut output = self
            .attending(action.run(context))
            .await?
            .unwrap_or_else(|error| Output::error(&error));
        if let Some((baseline, program)) = watched {
            self.session.look_for_secrets();
            let earlier = self.session.journal.state.timeline.all.len();
            let coverage = self.recorder.record_command(self.session, baseline, program).await?;
            let logged = self.session.journal.state.timeline.all[earlier..].iter();
            // What a job has changed by now is a matter of chance.
            if output.summary != IN_THE_BACKGROUND {
                name_changes(logged.flat_map(|it| &it.checkpoint.files), context, &mut output);
            }
            coverage.mark(&mut output);
        }
        Ok(Some(output))
    }

    /// If the sandbox seems to have blocked a command, the user may have it run again without one.
    async fn offer_to_run_unconfined(
        &mut self,
        call: &Call,
        action: &dyn Action,
        mut context: Context,
        mut settled: Settled,
    ) -> Result<Settled> {
        let (Access::Command(line), Some(_)) = (action.access(), context.shell.sandbox.take())
        else {
            return Ok(settled);
        };
        let Some(sign) = Sandbox::sign_of_a_block(line, &settled.output.content.text) else {
            return Ok(settled);
        };
        let question = format!(
            "The sandbox may have blocked this command ({}). Run all of it again, unconfined?",
            excerpt(sign, 160)
        );
        let approval = Approval {
            question,
            text: line.into(),
            rules: Vec::new(),
            can_be_remembered: false,
            rule_to_edit: None,
        };
        let is_worth_asking =
            self.session.shared.settings.attended && settled.output.outcome.is_error();
        let answer =
            if is_worth_asking { self.session.ask(Subject::Call(approval)).await? } else { None };
        if answer == Some(Answer::Yes)
            && let Some(mut output) = self.run(call.start(), action, &context).await?
        {
            output.content.text.insert_str(
                0,
                "[The sandbox blocked it, so the user had it run again unconfined.]\n",
            );
            let decided_by = settled.decided_by.map(|by| format!("{by}; {BY_USER}, unconfined"));
            return Ok(Settled { output, decided_by });
        }
        let text = &mut settled.output.content.text;
        *text +=
            "\n[It ran in a sandbox, which limits writes outside the project, and the network.]";
        if let Some(Answer::No { reason }) = answer {
            *text += format!("\nThe user refused to run it unconfined. {reason}").trim_end();
        }
        Ok(settled)
    }

    /// Consecutive edits are planned together, reviewed as one set, and written once. After an abort
    /// none of them is settled.
    async fn edit(
        &mut self,
        edits: Vec<(&Call, Box<dyn FileEdit>)>,
        context: &Context,
    ) -> Result<Vec<Settled>> {
        let judge = |(call, edit): (&Call, Box<dyn FileEdit>)| {
            (
                self.session.permissions.judge(
                    &call.as_run.name,
                    Access::Edit(edit.path()),
                    call.of_hooks.decision,
                ),
                edit,
            )
        };
        let calls: Vec<&Call> = edits.iter().map(|(call, _)| *call).collect();
        let edits = edits.into_iter().map(judge).collect();
        let Some((set, mut review)) =
            ChangeSet::draft(edits, &self.session.journal.state.views, context).await?
        else {
            return Ok(Vec::new());
        };
        if self.session.shared.settings.attended
            && self.session.shared.settings.home.user_folder().is_some()
        {
            diagnostics::offer_servers(&review, &self.session.shared, &self.session.publisher);
        }
        let is_reviewed = set.needs_review() && !review.files.is_empty();
        if is_reviewed {
            let Some(reviewed) = self.session.review(Purpose::Proposal, review).await? else {
                return Ok(Vec::new());
            };
            review = reviewed;
        } else {
            review.decide_rest(true);
        }
        let Some(unsaved) = self.session.unsaved(&review).await? else { return Ok(Vec::new()) };
        let mut to_write = review.clone();
        to_write.files.retain(|file| !unsaved.contains(&file.location));
        set.calls_to_write(&to_write)
            .try_for_each(|at| self.session.journal.record(calls[at].start()).map(drop))?;
        let template = Changes::new(ChangeCause::Tool, Checkpoint::default(), &context.project);
        let (mut written, coverage) =
            self.recorder.write_accepted(self.session, &to_write, template).await?;
        written.failures.extend(unsaved.into_iter().map(|file| {
            let error = anyhow!("{} has unsaved changes in the user's editor, so nothing was written; ask them to save it", file.shown);
            (file, error)
        }));
        let checker = Checker::new(&review, &self.session.shared, &context.project);
        let checks = context.cancel.run_until_cancelled(checker.finish()).await.unwrap_or_default();
        Ok(set.settle(&review, is_reviewed, &written, (coverage, &checks), context))
    }
}
