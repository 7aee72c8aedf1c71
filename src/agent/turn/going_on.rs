//! Whether a turn goes on after a step: its limits, the stop hooks, and the reply's schema.

use super::Turn;
use super::repeats::{RepeatVerdict, Repeats};
use super::reply_schema::ReplySchema;
use crate::agent::halt::{Flow, Halt};
use crate::config::HookEvent;
use crate::hook::{Details, Reaction};
use crate::log::{self, CheckVerdict, Topic};
use crate::message::{Stop, visible_text};
use crate::protocol::{Answer, Ask, Form};

/// A model that never fits a call into its output would otherwise be billed for ever.
const MAX_CUT_OFF_REPLIES: u32 = 3;
const MOST_TIMES_SENT_BACK: u32 = 8;
const MOST_TRIES_AT_CHECKS: u32 = 3;

/// What has happened how often in one turn.
#[derive(Default)]
pub struct Counts {
    pub steps: u32,
    cut_offs_in_a_row: u32,
    sent_back_by_hooks: u32,
    sent_back_by_checks: u32,
    wrong_replies: u32,
    repeats: Repeats,
}

impl Counts {
    pub fn check_steps(&self, most: Option<u32>) -> Flow {
        if most == Some(self.steps) { Err(Halt::OutOfSteps) } else { Ok(()) }
    }

    pub fn check_cut_offs(&mut self, stop: Stop) -> Flow {
        self.cut_offs_in_a_row = if stop == Stop::Length { self.cut_offs_in_a_row + 1 } else { 0 };
        if self.cut_offs_in_a_row < MAX_CUT_OFF_REPLIES {
            return Ok(());
        }
        Err(Halt::failed(format!(
            "{MAX_CUT_OFF_REPLIES} replies in a row were cut off by the output limit; \
             raise max_output"
        )))
    }
}

impl Turn<'_> {
    /// The model has finished. Returns whether a hook, a check or the schema has it reply again.
    pub(super) async fn is_sent_back(&mut self, counts: &mut Counts) -> Flow<bool> {
        let of_hooks = self.ask_stop_hooks(counts.sent_back_by_hooks > 0).await?;
        self.live.check_abort()?;
        if of_hooks.blocks() && !of_hooks.end_turn {
            counts.check_steps(self.options.most_steps)?;
            if counts.sent_back_by_hooks < MOST_TIMES_SENT_BACK {
                counts.sent_back_by_hooks += 1;
                return Ok(true);
            }
            let account = format!("a hook has sent the model back {MOST_TIMES_SENT_BACK} times");
            // Nobody watches a task, so its state must say that the work is not done.
            if self.workplace.task.is_some() && self.options.is_main() {
                return Err(Halt::failed(format!("{account}, and still objects")));
            }
            self.live.warn(format!("{account}, so the turn ends anyway"));
        }
        if self.has_failed_checks(counts).await? {
            return Ok(true);
        }
        let Some(schema) = &self.options.reply_schema else { return Ok(false) };
        let Err(complaint) = schema.check(&self.last_reply()) else { return Ok(false) };
        counts.wrong_replies += 1;
        if counts.wrong_replies >= ReplySchema::MOST_ATTEMPTS {
            return Err(Halt::failed(format!(
                "none of {} replies has satisfied the schema; of the last, {complaint}",
                counts.wrong_replies
            )));
        }
        counts.check_steps(self.options.most_steps)?;
        let text = format!(
            "That reply does not satisfy the schema: {complaint}\nSend only the corrected JSON."
        );
        self.journal.tell_model(Topic::Schema, text)?;
        Ok(true)
    }

    /// A task's changes are checked before it calls for the user. Returns whether the model is to
    /// mend a failure.
    async fn has_failed_checks(&mut self, counts: &mut Counts) -> Flow<bool> {
        let is_task = self.workplace.task.is_some() && self.options.is_main();
        if !is_task || !self.journal.state.timeline.has_changes() {
            return Ok(false);
        }
        let checks = self.checks.configured();
        let log = self.workplace.project.log_of(self.live.session());
        let is_news = || log::last_checks(&log).is_none_or(|(_, has_changed)| has_changed);
        if checks.is_empty() || (counts.sent_back_by_checks == 0 && !is_news()) {
            return Ok(false);
        }
        let run = self.checks.run_here(&checks, self.journal).await?;
        if run.verdict() != CheckVerdict::Failed
            || counts.sent_back_by_checks == MOST_TRIES_AT_CHECKS
        {
            return Ok(false);
        }
        counts.check_steps(self.options.most_steps)?;
        counts.sent_back_by_checks += 1;
        let text = format!(
            "Mend the cause of this, or say why you cannot, and end with an account of your \
             whole change again. {}",
            run.report()
        );
        self.journal.tell_model(Topic::Checks, text)?;
        Ok(true)
    }

    /// Stops the turn if the model keeps failing and nobody wants it to go on.
    pub(super) async fn check_repeats(
        &mut self,
        counts: &mut Counts,
        earlier_checkpoints: usize,
    ) -> Flow {
        let state = &self.journal.state;
        let of_step = &state.timeline.all[earlier_checkpoints..];
        let has_changed_files = of_step.iter().any(|changes| changes.checkpoint.is_change());
        let reason = match counts.repeats.judge(&state.history.last_step(), has_changed_files) {
            RepeatVerdict::GoOn => return Ok(()),
            RepeatVerdict::Tell(text) => {
                return Ok(self.journal.tell_model(Topic::Repeat, text)?);
            }
            RepeatVerdict::Stop(reason) => reason,
        };
        if self.options.can_lift_limits {
            counts.repeats = Repeats::default();
            let heading = "Going round in circles".into();
            let ask = Ask { heading, text: format!("{reason}. Let it go on?"), form: Form::GoOn };
            if self.user.ask(ask, self.journal).await? == Answer::Yes {
                return Ok(());
            }
        }
        Err(Halt::failed(reason))
    }

    async fn ask_stop_hooks(&mut self, was_sent_back: bool) -> Flow<Reaction> {
        let event = if self.options.is_main() { HookEvent::Stop } else { HookEvent::SubagentStop };
        if !self.hooks.listen_for(event) {
            return Ok(Reaction::default());
        }
        let details = Details::Stop { reply: self.last_reply(), was_sent_back };
        self.hooks.fire(event, details, None, self.journal, self.files).await
    }

    fn last_reply(&self) -> String {
        let reply = self.journal.state.turn.as_ref().and_then(|turn| turn.last_reply.as_ref());
        reply.map(|reply| visible_text(&reply.content)).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_cut_offs_in_a_row_end_a_turn() {
        let mut counts = Counts::default();
        for stop in [Stop::Length, Stop::Length, Stop::ToolUse, Stop::Length, Stop::Length] {
            counts.check_cut_offs(stop).unwrap();
        }
        assert!(matches!(counts.check_cut_offs(Stop::Length), Err(Halt::Failed(_))));
    }
}
