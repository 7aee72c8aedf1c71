//! The one road that every tool call takes: plan, admit, start, run, end. Hooks come before and
//! after. Actions side by side, and a batch of edits, are only other ways to run.

mod actions;
mod admission;
mod call;
mod change_set;
mod confining;
mod draft;
mod edits;
mod errands;
mod parts;
mod permissions;
mod toolbox;
mod ways_out;

use std::sync::Arc;

use anyhow::{Result, anyhow};

use super::context::Guidance;
use super::files::Files;
use super::halt::{Flow, Halt};
use super::hooks::Hooks;
use super::journal::Journal;
use super::live::Live;
use super::model::ModelClient;
use super::options::SessionOptions;
use super::shared::Shared;
use super::user::User;
use crate::message::ToolCall;
use crate::output::{Detail, Output};
use crate::protocol::Activity;
use crate::tools::{Context, Plan};
use call::{PendingCall, Planned};
pub use draft::Share;
pub use errands::{Errand, Errands};
pub use permissions::Permissions;
pub use toolbox::Toolbox;
pub use ways_out::{CommandApprover, WayOutSender, WaysOut};

pub struct Pipeline<'a> {
    pub options: &'a SessionOptions,
    pub shared: &'a Arc<Shared>,
    pub live: &'a Live,
    pub model: &'a ModelClient,
    pub permissions: &'a Permissions,
    pub toolbox: &'a Toolbox,
    pub hooks: &'a Hooks,
    pub journal: &'a mut Journal,
    pub user: &'a mut User,
    pub files: &'a mut Files,
    pub guidance: &'a mut Guidance,
    pub ways_out: &'a mut WaysOut,
    pub errands: Errands,
}

/// What became of one call.
#[derive(Clone)]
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

impl Pipeline<'_> {
    /// Runs the last reply's calls in order. After an abort, the turn's end closes the rest.
    pub async fn run_calls(&mut self) -> Flow {
        self.live.show(Activity::RunningTool);
        while !self.journal.state.history.unanswered.is_empty() {
            self.live.check_abort()?;
            let ran = self.run_next_batch().await;
            if matches!(ran, Err(Halt::Denied)) {
                self.fail_calls("a hook of the user's ended the turn before this ran")?;
                self.live.check_abort()?;
            }
            ran?;
        }
        self.live.check_abort()
    }

    /// Answers each of the last reply's calls with an error, and runs none.
    pub fn fail_calls(&mut self, why: &'static str) -> Result<()> {
        for call in self.journal.state.history.unanswered.clone() {
            self.end(&call, anyhow!(why).into())?;
        }
        Ok(())
    }

    async fn run_next_batch(&mut self) -> Flow {
        self.toolbox.check_work_tree()?;
        self.toolbox.look_for_secrets();
        let context = self.context();
        let mut calls = Vec::new();
        let mut plans = Vec::new();
        for planned in self.plan_batch(&context) {
            let Planned { call, plan } = self.pass_hooks(planned, &context).await?;
            calls.push(call);
            plans.push(plan);
        }
        if calls.iter().any(|call| call.of_hooks.end_turn) {
            return Err(Halt::Denied);
        }
        self.live.check_abort()?;
        parts::stop_together(&calls, &mut plans);
        let mut settled = self.run_batch(&calls, plans, &context).await?.into_iter();
        let mut ends_turn = false;
        for parts in calls.chunk_by(|a, b| a.as_run.id == b.as_run.id) {
            let mut results = Vec::new();
            for (call, mut result) in parts.iter().zip(&mut settled) {
                ends_turn |= self.follow_up(call, &mut result.output, &context).await?.end_turn;
                results.push(result);
            }
            if let Some(whole) = &parts[0].whole {
                self.end(whole, parts::join(results))?;
            } else if let Some(result) = results.pop() {
                self.end(&parts[0].as_run, result)?;
            }
        }
        if ends_turn { Err(Halt::Denied) } else { Ok(()) }
    }

    /// Consecutive edits go together, and so do actions that overlap. Any other call goes alone.
    fn plan_batch(&self, context: &Context) -> Vec<Planned> {
        let calls = self.journal.state.history.unanswered.iter();
        let mut planned = calls.map(|call| Planned::all(call, self.toolbox, context));
        let mut batch = planned.next().unwrap_or_default();
        if let Some(kind) = batch.first().and_then(Planned::batch_kind) {
            batch.extend(planned.flatten().take_while(|next| next.batch_kind() == Some(kind)));
        }
        batch
    }

    /// Returns what became of each call, in order.
    async fn run_batch(
        &mut self,
        calls: &[PendingCall],
        plans: Vec<Result<Plan, Settled>>,
        context: &Context,
    ) -> Flow<Vec<Settled>> {
        let mut edits = Vec::new();
        let mut actions = Vec::new();
        let mut stopped = Vec::new();
        for (at, (call, plan)) in calls.iter().zip(plans).enumerate() {
            match plan {
                Ok(Plan::Edit(edit)) => edits.push((call, edit)),
                Ok(Plan::Action(action)) => actions.push((call, action)),
                Ok(Plan::Parts(_)) => {
                    let error = anyhow!("a hook of the user's made several edits of this one call");
                    stopped.push((at, error.into()));
                }
                Err(settled) => stopped.push((at, settled)),
            }
        }
        let mut settled = if edits.is_empty() {
            self.act(actions, context).await?
        } else {
            self.edit(edits, context).await?
        };
        for (at, stopped) in stopped {
            settled.insert(at.min(settled.len()), stopped);
        }
        Ok(settled)
    }

    fn end(&mut self, call: &ToolCall, settled: Settled) -> Result<()> {
        let Settled { mut output, decided_by } = settled;
        if !output.content.images.is_empty() && !self.model.current.get()?.profile().takes_images {
            output.details.push(Detail::UnseenImages);
        }
        self.journal.end_tool(call, output, decided_by)
    }
}
