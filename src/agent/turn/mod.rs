//! A turn: one prompt, and all the model calls and tool calls that it leads to.

mod attaching;
mod going_on;
mod invocation;
mod opening;
mod repeats;
mod reply_schema;
mod sandboxing;
mod updating;

use std::sync::Arc;
use std::time::Duration;

use super::calls::{Errands, Permissions, Pipeline, Toolbox, WaysOut};
use super::checks::Checks;
use super::context::{Compacted, Guidance, PrefixSources, RepositoryNote, Trigger, Window};
use super::files::Files;
use super::halt::{Flow, Halt};
use super::hooks::Hooks;
use super::inbox::WorkEnding;
use super::journal::Journal;
use super::live::Live;
use super::model::ModelClient;
use super::options::SessionOptions;
use super::shared::Shared;
use super::user::User;
use super::workplace::Workplace;
use crate::config::Mode;
use crate::log::{CallPurpose, Outcome};
use crate::message::Stop;
use crate::provider::FailureKind;
use going_on::Counts;
pub use opening::TurnCause;
pub use reply_schema::ReplySchema;

const LOADED_WINDOW_WAIT: Duration = Duration::from_secs(1);
const CUT_OFF: &str = "the reply was cut off by the output limit, so this call did not run; \
    send it again, in smaller parts if it is large";
const FILTERED: &str = "the provider's filter stopped the reply, so this call did not run";

pub struct Turn<'a> {
    pub options: &'a SessionOptions,
    pub shared: &'a Arc<Shared>,
    pub workplace: &'a Workplace,
    pub live: &'a Live,
    pub model: &'a ModelClient,
    pub permissions: &'a Permissions,
    pub toolbox: &'a Toolbox,
    pub hooks: &'a Hooks,
    pub checks: &'a Checks,
    pub journal: &'a mut Journal,
    pub user: &'a mut User,
    pub files: &'a mut Files,
    pub prefix: &'a mut PrefixSources,
    pub guidance: &'a mut Guidance,
    pub repository: &'a mut RepositoryNote,
    pub window: &'a mut Window,
    pub ways_out: &'a mut WaysOut,
}

impl Turn<'_> {
    /// Once it has started, whatever stops it is logged as its outcome.
    pub async fn run(&mut self, cause: TurnCause) -> Flow<WorkEnding> {
        if self.options.is_main() {
            self.prefix.take_up_server_tools(&self.journal.state, self.guidance).await;
            self.prefix.fit_to_model();
        }
        self.start_probe();
        self.live.change(|status| status.is_landed = false);
        let prompt = self.start(cause).await?;
        let may_run_commands = self.options.is_attended || self.live.mode() == Mode::Auto;
        if may_run_commands && self.options.is_main() {
            self.files.warm_up();
        }
        let ending = match self.log_prompt(prompt).await {
            Ok(()) => self.steps().await.unwrap_or_else(|halt| halt.outcome().into()),
            Err(halt) => WorkEnding::unsent(halt.outcome()),
        };
        self.hooks.log_finished(self.journal)?;
        self.files.record_jobs(self.journal).await?;
        let mut outcome = ending.outcome.clone();
        // A task that a reboot has ended is one to go on with.
        if outcome == Outcome::Aborted
            && self.live.is_interrupted()
            && self.workplace.task.is_some()
        {
            outcome = Outcome::Interrupted;
        }
        self.journal.end_turn(outcome)?;
        Ok(ending)
    }

    /// A step is one reply, and the tool calls in it.
    async fn steps(&mut self) -> Flow<WorkEnding> {
        let mut counts = Counts::default();
        loop {
            let stop = self.get_reply().await?;
            counts.steps += 1;
            if counts.steps == 1 {
                self.learn_loaded_window().await?;
            }
            if self.journal.state.history.unanswered.is_empty() {
                if self.is_sent_back(&mut counts).await? {
                    continue;
                }
                let has_answered = stop == Stop::EndTurn;
                return Ok(WorkEnding { has_answered, ..Outcome::Ok.into() });
            }

            let earlier_checkpoints = self.journal.state.timeline.all.len();
            match stop {
                Stop::EndTurn | Stop::ToolUse | Stop::Paused => self.pipeline().run_calls().await?,
                Stop::Length => self.pipeline().fail_calls(CUT_OFF)?,
                Stop::Refusal => {
                    self.pipeline().fail_calls(FILTERED)?;
                    return Ok(Outcome::Ok.into());
                }
            }

            // The results are in the history now, so go round again, unless something forbids it.
            counts.check_cut_offs(stop)?;
            self.live.check_abort()?;
            counts.check_steps(self.options.most_steps)?;
            if self.live.has_queue() {
                return Ok(WorkEnding { has_yielded: true, ..Outcome::Ok.into() });
            }
            self.check_repeats(&mut counts, earlier_checkpoints).await?;
        }
    }

    /// Returns why the model stopped.
    async fn get_reply(&mut self) -> Flow<Stop> {
        self.pipeline().catch_up_with_jobs().await?;
        if self.workplace.start.moved_to().is_some() {
            self.note_environment()?;
        }
        self.note_sandbox().await?;
        self.note_repository()?;
        self.note_mode_and_jobs()?;
        self.window.make_room(self.journal, self.user, self.files).await?;
        let mut called = self.model.call(CallPurpose::Reply, None, self.journal, self.user).await;
        if let Err(Halt::NoReply { kind: FailureKind::Overflow, .. }) = called {
            let trigger = Trigger::Overflow;
            match self.window.compact(trigger, self.journal, self.user, self.files).await? {
                Compacted::Done => {
                    called =
                        self.model.call(CallPurpose::Reply, None, self.journal, self.user).await;
                }
                Compacted::Skipped(why) => self.live.warn(why),
            }
        }
        Ok(called?.stop.unwrap_or(Stop::EndTurn))
    }

    /// Some local servers know their window only once a call has made them load the model.
    async fn learn_loaded_window(&self) -> Flow {
        let model = &self.model.current;
        if model.get()?.profile().provider.window_path.is_some()
            && let Some(asking) = model.ask_window()
        {
            tokio::time::timeout(LOADED_WINDOW_WAIT, self.live.until_abort(asking)).await.ok();
        }
        Ok(())
    }

    fn pipeline(&mut self) -> Pipeline<'_> {
        Pipeline {
            options: self.options,
            shared: self.shared,
            live: self.live,
            model: self.model,
            permissions: self.permissions,
            toolbox: self.toolbox,
            hooks: self.hooks,
            journal: self.journal,
            user: self.user,
            files: self.files,
            guidance: self.guidance,
            ways_out: self.ways_out,
            errands: Errands::default(),
        }
    }
}
