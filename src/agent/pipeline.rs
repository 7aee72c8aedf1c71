//! The one road that every tool call takes: plan, gate, log the start, run, log the end.

use std::pin::pin;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use futures::{FutureExt, StreamExt, stream};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::edits::ChangeSet;
use super::permissions::{BY_USER, Clearance};
use super::subagents::Delegator;
use super::{Recorder, Session};
use crate::gate::Access;
use crate::message::ToolCall;
use crate::protocol::{Activity, Answer, Approval, Purpose, Subject};
use crate::session::{Body, ChangeCause, Changes, Outcome};
use crate::text::excerpt;
use crate::tools::{Action, Context, Output, Plan, Sandbox};
use crate::workspace::checkpoints::Checkpoint;

/// No more than this many actions run side by side.
const MOST_AT_ONCE: usize = 4;

pub struct Pipeline<'a> {
    session: &'a mut Session,
    recorder: &'a mut Recorder,
    /// A running subagent's calls and changes come through this, to be logged.
    reports: (UnboundedSender<Body>, UnboundedReceiver<Body>),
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
        Self { session, recorder, reports: unbounded_channel() }
    }

    /// Runs the last reply's calls in order. After an abort, the end of the turn closes those that are left.
    pub async fn run_calls(&mut self) -> Result<()> {
        self.session.publisher.show(Activity::RunningTool);
        while let Some(call) = self.session.journal.state.history.unanswered.front().cloned()
            && !self.session.cancel.is_cancelled()
        {
            self.session.workplace.check()?;
            let context = self.context();
            let settled = match self.plan(&call, &context) {
                Ok(Plan::Action(action)) if action.overlaps() => {
                    self.act_side_by_side(&context).await?
                }
                Ok(Plan::Action(action)) => {
                    Vec::from_iter(self.act(&call, &*action, context).await?)
                }
                Ok(Plan::Edit(_)) => self.edit(&context).await?,
                Err(error) => vec![error.into()],
            };
            self.log_ends(settled)?;
        }
        Ok(())
    }

    /// Answers each of the last reply's calls with an error, and runs none.
    pub fn fail_calls(&mut self, why: &'static str) -> Result<()> {
        let calls = self.session.journal.state.history.unanswered.iter();
        self.log_ends(calls.map(|_| anyhow!(why).into()).collect())
    }

    fn context(&self) -> Context {
        let context = self.session.context();
        let delegator = Delegator {
            shared: self.session.shared.clone(),
            project: context.project.clone(),
            parent: self.session.publisher.session.clone(),
            reports: self.reports.0.clone(),
            cancel: context.cancel.clone(),
        };
        Context { subagents: Some(Arc::new(delegator)), ..context }
    }

    fn plan(&self, call: &ToolCall, context: &Context) -> Result<Plan> {
        self.session.shared.registry.plan(
            call,
            &self.session.publisher.status().prefix.tools,
            context,
        )
    }

    /// The results are those of the first unanswered calls, in order.
    fn log_ends(&mut self, settled: Vec<Settled>) -> Result<()> {
        let (journal, model) = (&mut self.session.journal, self.session.caller.model.get()?);
        for Settled { mut output, decided_by } in settled {
            let Some(call) = journal.state.history.unanswered.front().cloned() else { break };
            if !output.content.images.is_empty() && !model.profile().takes_images {
                output.summary += ", which this model cannot see";
            }
            journal.end_tool(&call, output, decided_by)?;
        }
        Ok(())
    }

    /// Returns `None` if the turn is aborted before the action starts.
    async fn act(
        &mut self,
        call: &ToolCall,
        action: &dyn Action,
        context: Context,
    ) -> Result<Option<Settled>> {
        let by = match self.admit(call, action).await? {
            Some(Ok(by)) => by,
            stopped => return Ok(stopped.and_then(Result::err)),
        };
        let Some(output) = self.run(call, action, &context).await? else { return Ok(None) };
        let settled = Settled { output, decided_by: Some(by) };
        self.offer_to_run_unconfined(call, action, context, settled).await.map(Some)
    }

    /// Returns who has let the action through, or what has become of it instead. Returns `None` if the
    /// turn is aborted first.
    async fn admit(
        &mut self,
        call: &ToolCall,
        action: &dyn Action,
    ) -> Result<Option<Result<String, Settled>>> {
        let rules = match self.session.permissions.judge(&call.name, action.access()) {
            Clearance::Granted { by } => return Ok(Some(Ok(by))),
            Clearance::Denied { by, output } => {
                return Ok(Some(Err(Settled { output, decided_by: Some(by) })));
            }
            Clearance::NeedsApproval(rules) => rules,
        };
        let ((question, text), written) =
            (action.question(), rules.iter().map(ToString::to_string));
        let approval =
            Approval { question, text, rules: written.collect(), can_be_remembered: true };
        Ok(match self.session.ask(Subject::Call(approval)).await? {
            Some(Answer::Yes) => Some(Ok(BY_USER.into())),
            Some(Answer::Remember(source)) => {
                Some(Ok(self.session.permissions.remember(action.access(), rules, source)))
            }
            Some(Answer::No { reason }) => Some(Err(refusal(&reason))),
            _ => None,
        })
    }

    /// Runs consecutive actions that overlap. Their results still go in in order.
    async fn act_side_by_side(&mut self, context: &Context) -> Result<Vec<Settled>> {
        let mut admitted = Vec::new();
        for call in self.session.journal.state.history.unanswered.clone() {
            let Ok(Plan::Action(action)) = self.plan(&call, context) else { break };
            if !action.overlaps() {
                break;
            }
            let Some(admission) = self.admit(&call, &*action).await? else { return Ok(Vec::new()) };
            admitted.push((call, action, admission));
        }
        admitted
            .iter()
            .filter(|it| it.2.is_ok())
            .try_for_each(|it| self.session.journal.start_tool(&it.0))?;
        let run =
            async |(_, action, admission): (ToolCall, Box<dyn Action>, Result<String, Settled>)| {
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
        let mut settled: Vec<_> = self
            .logging_reports(stream::iter(running).buffer_unordered(MOST_AT_ONCE).collect())
            .await?;
        settled.sort_by_key(|(at, _)| *at);
        Ok(settled.into_iter().map(|(_, settled)| settled).collect())
    }

    async fn logging_reports<T>(&mut self, work: impl Future<Output = T>) -> Result<T> {
        let (mut work, mut result) = (pin!(work), None);
        loop {
            tokio::select! {
                biased;
                Some(report) = self.reports.1.recv() => {
                    if let Body::Changes(changes) = &report {
                        self.recorder.count_as_own(&changes.checkpoint);
                    }
                    self.session.journal.record(report)?;
                }
                done = &mut work, if result.is_none() => result = Some(done),
            }
            if let Some(done) = result.take_if(|_| self.reports.1.is_empty()) {
                return Ok(done);
            }
        }
    }

    /// An action that may change files runs between two scans of the tree, which give its checkpoint.
    async fn run(
        &mut self,
        call: &ToolCall,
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
        self.session.journal.start_tool(call)?;
        let mut output = self
            .logging_reports(action.run(context))
            .await?
            .unwrap_or_else(|error| Output::error(&error));
        if let Some((baseline, program)) = watched {
            self.recorder.record_command(self.session, baseline, program).await?.mark(&mut output);
        }
        Ok(Some(output))
    }

    /// If the sandbox seems to have blocked a command, the user may have it run again without one.
    async fn offer_to_run_unconfined(
        &mut self,
        call: &ToolCall,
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
        let approval =
            Approval { question, text: line.into(), rules: Vec::new(), can_be_remembered: false };
        let is_worth_asking =
            self.session.shared.settings.attended && settled.output.outcome.is_error();
        let answer =
            if is_worth_asking { self.session.ask(Subject::Call(approval)).await? } else { None };
        if answer == Some(Answer::Yes)
            && let Some(mut output) = self.run(call, action, &context).await?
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
    async fn edit(&mut self, context: &Context) -> Result<Vec<Settled>> {
        let (mut calls, mut edits) = (Vec::new(), Vec::new());
        for call in &self.session.journal.state.history.unanswered {
            let Ok(Plan::Edit(edit)) = self.plan(call, context) else { break };
            calls.push(call.clone());
            edits.push((
                self.session.permissions.judge(&call.name, Access::Edit(edit.path())),
                edit,
            ));
        }
        let Some((set, mut review)) =
            ChangeSet::draft(edits, &self.session.journal.state.views, context).await?
        else {
            return Ok(Vec::new());
        };
        let is_reviewed = set.needs_review() && !review.files.is_empty();
        if is_reviewed {
            let Some(reviewed) = self.session.review(Purpose::Proposal, review).await? else {
                return Ok(Vec::new());
            };
            review = reviewed;
        } else {
            review.decide_rest(true);
        }
        set.calls_to_write(&review)
            .try_for_each(|at| self.session.journal.start_tool(&calls[at]))?;
        let template = Changes::new(ChangeCause::Tool, Checkpoint::default(), &context.project);
        let (written, coverage) =
            self.recorder.write_accepted(self.session, &review, template).await?;
        Ok(set.settle(&review, is_reviewed, &written, coverage, context))
    }
}

fn refusal(reason: &str) -> Settled {
    let output = match reason.trim() {
        "" => Output::stopped(Outcome::Refused, "The user refused this call."),
        reason => Output {
            summary: format!("refused: {reason}"),
            ..Output::stopped(
                Outcome::Refused,
                format!("The user refused this call, and says: {reason}"),
            )
        },
    };
    Settled { output, decided_by: Some(BY_USER.into()) }
}
