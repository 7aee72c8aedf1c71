//! A turn: one prompt, and all the model calls and tool calls that it leads to.

use anyhow::{Result, ensure};
use chrono::Local;

use super::repeats::{Repeats, Verdict};
use super::{Agent, Answer, Prompt, Subject};
use crate::config::{KeyHashes, Mode};
use crate::message::Stop;
use crate::session::{Body, Outcome};
use crate::tools::Output;

/// A model that never fits a call into its output would otherwise be billed for ever.
const MAX_CUT_OFF_REPLIES: u32 = 3;

impl Agent {
    pub(super) async fn turn(&mut self, prompt: Option<Prompt>) -> Result<()> {
        self.bus.status(|status| status.has_yielded = false);
        self.take_up_server_tools().await;
        self.open_turn(prompt)?;
        if self.attended || self.gate.mode == Mode::Auto {
            self.recorder.warm_up();
        }
        let outcome =
            self.steps().await.unwrap_or_else(|error| Outcome::Error(format!("{error:#}")));
        self.take_window().await;
        // 6. Close the turn, and any call that it leaves open.
        self.journal.end_turn(outcome)
    }

    async fn steps(&mut self) -> Result<Outcome> {
        let (mut cut_off_replies, mut repeats, mut is_first_reply) = (0, Repeats::default(), true);
        loop {
            // 1 to 3. Build a request, stream the reply, and record it.
            let stop = match self.reply().await? {
                Ok(stop) => stop,
                Err(outcome) => return Ok(outcome),
            };
            if std::mem::take(&mut is_first_reply) {
                self.learn_loaded_window().await;
            }
            if self.journal.state.history.unanswered.is_empty() {
                return Ok(Outcome::Ok);
            }
            let earlier_changes = self.journal.state.timeline.all.len();
            // 4. Run its calls in order, through the gate, with one observation each.
            match stop {
                Stop::Length => self.fail_calls(
                    "the reply was cut off by the output limit, so this call did not run; send it again, in smaller parts if it is large",
                )?,
                Stop::Refusal => {
                    self.fail_calls("the provider's filter stopped the reply, so this call did not run")?;
                    return Ok(Outcome::Ok);
                }
                Stop::EndTurn | Stop::ToolUse => self.run_tool_calls().await?,
            }
            cut_off_replies = if stop == Stop::Length { cut_off_replies + 1 } else { 0 };
            ensure!(
                cut_off_replies < MAX_CUT_OFF_REPLIES,
                "{MAX_CUT_OFF_REPLIES} replies in a row were cut off by the output limit; raise max_output"
            );
            // 5. Their results are in the history now, so go round again, unless the user has more to say.
            self.take_waiting_commands();
            if self.should_yield && !self.cancel.is_cancelled() {
                self.bus.status(|status| status.has_yielded = true);
                return Ok(Outcome::Ok);
            }
            if let Some(outcome) = self.stop_for_repeats(&mut repeats, earlier_changes).await? {
                return Ok(outcome);
            }
        }
    }

    /// The outcome with which the turn must end, if the model keeps failing and nobody wants it to go on.
    async fn stop_for_repeats(
        &mut self,
        repeats: &mut Repeats,
        earlier_changes: usize,
    ) -> Result<Option<Outcome>> {
        let state = &self.journal.state;
        let has_changed_files =
            state.timeline.all[earlier_changes..].iter().any(|it| it.checkpoint.is_change());
        let reason = match repeats.judge(&state.history.last_step(), has_changed_files) {
            _ if self.cancel.is_cancelled() => return Ok(None),
            Verdict::GoOn => return Ok(None),
            Verdict::Tell(text) => {
                return self
                    .journal
                    .record(Body::Note { topic: "repeat".into(), text })
                    .map(|_| None);
            }
            Verdict::Stop(reason) if !self.attended => return Ok(Some(Outcome::Error(reason))),
            Verdict::Stop(reason) => reason,
        };
        *repeats = Repeats::default();
        let question = Subject::GoOn {
            heading: "Going round in circles",
            text: format!("{reason}. Let it go on?"),
        };
        Ok(match self.ask(question).await? {
            Some(Answer::Yes) => None,
            Some(_) => Some(Outcome::Error(reason)),
            None => Some(Outcome::Aborted),
        })
    }

    /// Records nothing unless the turn can start.
    fn open_turn(&mut self, prompt: Option<Prompt>) -> Result<()> {
        self.selected()?;
        // A turn whose end could not be written, on a full disk say, is still open.
        self.journal.end_turn(Outcome::Interrupted)?;
        ensure!(
            prompt.is_some() || self.journal.state.history.awaits_reply(),
            "there is nothing to retry"
        );
        let content = prompt.map(|prompt| self.attach(prompt)).transpose()?;
        self.start_turn()?;
        let Some(content) = content else { return Ok(()) };
        let (today, system, cwd) =
            (Local::now().date_naive(), std::env::consts::OS, self.project.cwd.display());
        self.journal.note(
            "environment",
            format!("Date: {today}. Platform: {system}. Working directory: {cwd}"),
        )?;
        self.note_mode()?;
        self.note_ended_jobs()?;
        if self.journal.state.last_outcome == Some(Outcome::Aborted) {
            let text = "The user stopped your last turn before it finished.".into();
            self.journal.record(Body::Note { topic: "abort".into(), text })?;
        }
        self.journal.record(Body::User(content.into())).map(drop)
    }

    pub(super) fn start_turn(&mut self) -> Result<()> {
        let model = self.selected()?.choice().model;
        if self.journal.state.prefix.as_ref() != Some(&self.prefix) {
            self.journal.record(Body::Prefix(self.prefix.clone()))?;
        }
        self.log_choice()?;
        // A read-only home folder only costs `crab metrics --all` this project, and an export its old keys.
        self.home.register_project(&self.project.main_root).ok();
        KeyHashes::remember(&self.home, &self.journal.secrets).ok();
        // An open log outlives a move of git's folder, and speaks for itself if it cannot be written.
        self.project.store.prepare().ok();
        let work_tree = self.project.work_tree.clone();
        self.journal.record(Body::TurnStart { model, work_tree }).map(drop)
    }

    /// Of the modes, only `plan` changes what the model should do.
    pub(super) fn note_mode(&mut self) -> Result<()> {
        let text = match self.gate.mode {
            Mode::Plan => "Plan mode: change nothing. Investigate, then propose a plan.",
            _ if self.journal.state.notes.contains_key("mode") => {
                "Plan mode is over: you may edit files."
            }
            _ => return Ok(()),
        };
        self.journal.note("mode", text.into())
    }

    fn fail_calls(&mut self, why: &'static str) -> Result<()> {
        while let Some(call) = self.journal.state.history.unanswered.front().cloned() {
            self.journal.end_tool(&call, Output::error(&anyhow::anyhow!(why)), None)?;
        }
        Ok(())
    }
}
