//! A turn: one prompt, and all the model calls and tool calls that it leads to.

mod attaching;
mod invocation;
mod repeats;
mod reply_schema;

use std::time::Duration;

use anyhow::{Result, ensure};
use chrono::Local;

use super::calls::Pipeline;
use super::context::{self, PrefixSources, Trigger, Window};
use super::files::Recorder;
use super::hooks;
use super::inbox::Ending;
use super::session::Session;
use crate::config::{HookEvent, Mode};
use crate::hook::{Details, Reaction};
use crate::log::{Body, CallPurpose, Outcome};
use crate::message::{Content, Image, Stop, visible_text};
use crate::protocol::{Answer, Embedded, Prompt, Subject};
use crate::provider::FailureKind;
use crate::setup::Piece;
use crate::text::first_few;
use attaching::{attach, take_embedded};
pub use invocation::begin;
use repeats::{Repeats, Verdict};
pub use reply_schema::ReplySchema;

/// A model that never fits a call into its output would otherwise be billed for ever.
const MAX_CUT_OFF_REPLIES: u32 = 3;
const SUBAGENT_NOTE: &str = "You are a subagent. Only your last reply goes back to the agent that asked, so put all that it needs there.";
const MOST_TIMES_SENT_BACK: u32 = 8;
const GIT_STATUS_WAIT: Duration = Duration::from_secs(2);
const MOST_NAMED_FILES: usize = 20;
const LOADED_WINDOW_WAIT: Duration = Duration::from_secs(1);

pub struct Turn<'a> {
    pub session: &'a mut Session,
    pub sources: &'a mut PrefixSources,
    pub window: &'a mut Window,
    pub recorder: &'a mut Recorder,
}

/// What a turn starts from: a prompt, or a command whose shell lines have yet to run.
pub struct Opening {
    pub typed: String,
    pub pieces: Vec<Piece>,
    pub paths: Vec<String>,
    pub images: Vec<Image>,
    pub embedded: Vec<Embedded>,
}

impl From<Prompt> for Opening {
    fn from(Prompt { text, paths, embedded }: Prompt) -> Self {
        Self {
            pieces: vec![Piece::Text(text.clone())],
            typed: text,
            paths,
            images: Vec::new(),
            embedded,
        }
    }
}

impl Turn<'_> {
    /// With no prompt, the turn goes on from where the last one stopped.
    pub async fn run(mut self, opening: Option<Opening>) -> Result<Ending> {
        let is_subagent = self.session.role.is_some();
        if !is_subagent {
            self.sources.take_up_server_tools(self.session).await;
        }
        let prompt = self.open(opening).await?;
        let may_run_commands = self.session.shared.settings.attended
            || self.session.publisher.status().mode == Mode::Auto;
        if may_run_commands && !is_subagent {
            self.recorder.warm_up();
        }
        let failed = |error| Outcome::Error(format!("{error:#}"));
        let ending = match self.send(prompt).await.unwrap_or_else(|error| Some(failed(error))) {
            Some(outcome) => Ending { is_unsent: true, ..outcome.into() },
            None => self.steps().await.unwrap_or_else(|error| failed(error).into()),
        };
        self.session.hooks.log_finished(&mut self.session.journal)?;
        self.session.journal.end_turn(ending.outcome.clone()).map(|()| ending)
    }

    /// A step is one reply, and the tool calls in it.
    async fn steps(&mut self) -> Result<Ending> {
        let (mut steps, mut cut_off_replies, mut repeats) = (0, 0, Repeats::default());
        let (mut sent_back, mut attempts) = (0, 0);
        loop {
            let stop = match self.get_reply().await? {
                Ok(stop) => stop,
                Err(outcome) => return Ok(outcome.into()),
            };
            steps += 1;
            let has_steps_left = self.session.shared.settings.terms.most_steps != Some(steps);
            if steps == 1 {
                self.learn_loaded_window().await?;
            }
            if self.session.journal.state.history.unanswered.is_empty() {
                let of_hooks = self.ask_stop_hooks(sent_back).await?;
                match () {
                    () if self.session.cancel.is_cancelled() => return Ok(Outcome::Aborted.into()),
                    () if !of_hooks.blocks() || of_hooks.end_turn => {}
() if !has_steps_left => return Ok(Outcome::OutOfSteps.into()),
                    () if sent_back == MOST_TIMES_SENT_BACK => {
                        self.session.publisher.warn(format!("a hook has sent the model back {sent_back} times, so the turn ends anyway"))
                    }
                    () => {
                        sent_back += 1;
                        continue;
                    }
                }
                if let Some(complaint) = self.check_reply() {
                    attempts += 1;
                    ensure!(
                        attempts < ReplySchema::MOST_ATTEMPTS,
                        "none of {attempts} replies has satisfied the schema; of the last, {complaint}"
                    );
                    if !has_steps_left {
                        return Ok(Outcome::OutOfSteps.into());
                    }
                    let text = format!(
                        "That reply does not satisfy the schema: {complaint}\nSend only the corrected JSON."
                    );
                    self.session.journal.record(Body::Note { topic: "schema".into(), text })?;
                    continue;
                }
                return Ok(Ending { has_answered: stop == Stop::EndTurn, ..Outcome::Ok.into() });
            }
            let earlier_checkpoints = self.session.journal.state.timeline.all.len();
            let mut pipeline = Pipeline::new(self.session, self.recorder);
            match stop {
                Stop::EndTurn | Stop::ToolUse => pipeline.run_calls().await?,
                Stop::Length => pipeline.fail_calls(
                    "the reply was cut off by the output limit, so this call did not run; send it again, in smaller parts if it is large",
                )?,
                Stop::Refusal => {
                    pipeline.fail_calls("the provider's filter stopped the reply, so this call did not run")?;
                    return Ok(Outcome::Ok.into());
                }
            }
            let hook_ends_turn = pipeline.hook_ends_turn;
            cut_off_replies = if stop == Stop::Length { cut_off_replies + 1 } else { 0 };
            ensure!(
                cut_off_replies < MAX_CUT_OFF_REPLIES,
                "{MAX_CUT_OFF_REPLIES} replies in a row were cut off by the output limit; raise max_output"
            );
            if self.session.cancel.is_cancelled() {
                return Ok(Outcome::Aborted.into());
            }
            if hook_ends_turn {
                return Ok(Outcome::Denied.into());
            }
            // The results are in the history now, so go round again, unless the user has more to say.
            if !has_steps_left {
                return Ok(Outcome::OutOfSteps.into());
            }
            if !self.session.publisher.status().queue.is_empty() {
                return Ok(Ending { has_yielded: true, ..Outcome::Ok.into() });
            }
            if let Some(outcome) = self.stop_for_repeats(&mut repeats, earlier_checkpoints).await? {
                return Ok(outcome.into());
            }
        }
    }

    /// Records nothing unless the turn can start. Returns the opening with its attachments.
    async fn open(&mut self, mut opening: Option<Opening>) -> Result<Option<(Opening, Content)>> {
        self.session.caller.model.get()?;
        // A turn whose end could not be written, on a full disk say, is still open.
        self.session.journal.close_what_a_crash_left()?;
        ensure!(
            opening.is_some() || self.session.journal.state.history.awaits_reply(),
            "there is nothing to retry"
        );
        let attachments = match &mut opening {
            Some(opening) => {
                take_embedded(opening, self.session);
                Some(attach(&opening.paths, opening.images.clone(), self.session).await?)
            }
            None => None,
        };
        self.session.start_turn()?;
        Ok(opening.zip(attachments))
    }

    /// Logs the prompt, or returns the outcome with which the turn ends without it.
    async fn send(&mut self, prompt: Option<(Opening, Content)>) -> Result<Option<Outcome>> {
        let Some((Opening { typed, pieces, .. }, mut content)) = prompt else { return Ok(None) };
        self.session.hooks.log_finished(&mut self.session.journal)?;
        if self.session.role.is_none() {
            let of_hooks = hooks::fire(
                self.session,
                self.recorder,
                HookEvent::Prompt,
                Details::Prompt { prompt: typed },
                None,
            )
            .await?;
            if of_hooks.blocks() || of_hooks.end_turn {
                return Ok(Some(Outcome::Denied));
            }
        }
        for piece in pieces {
            match piece {
                Piece::Text(text) => content.text += &text,
                Piece::Shell(line) => {
                    match Pipeline::new(self.session, self.recorder).run_inline(&line).await? {
                        Some(output) => content.text += &output,
                        None => return Ok(Some(Outcome::Aborted)),
                    }
                }
            }
        }
        if self.session.cancel.is_cancelled() && self.session.hooks.listen_for(HookEvent::Prompt) {
            // A hook that was cut short has not let the prompt through.
            return Ok(Some(Outcome::Aborted));
        }
        let (today, system) = (Local::now().date_naive(), std::env::consts::OS);
        let cwd = self.session.workplace.project.cwd.display();
        let mut environment =
            format!("Date: {today}. Platform: {system}. Working directory: {cwd}");
        let extra_folders = &self.session.shared.settings.config.extra_folders;
        environment
            .extend(extra_folders.iter().map(|folder| format!("\nYou may also work in {folder}")));
        self.session.journal.note("environment", environment)?;
        self.note_repository().await?;
        if let Some(text) = self.reply_schema().map(ReplySchema::instruction) {
            self.session.journal.record(Body::Note { topic: "schema".into(), text })?;
        }
        if let Some(role) = &self.session.role {
            self.session
                .journal
                .note("role", format!("{SUBAGENT_NOTE}\n{role}").trim_end().into())?;
        }
        self.note_mode_and_jobs()?;
        for seen in content.files.iter().flat_map(|file| &file.seen) {
            context::give_for(seen.path.as_ref(), self.session)?;
        }
        let journal = &mut self.session.journal;
        if journal.state.last_outcome == Some(Outcome::Aborted) {
            let mut text = "The user stopped your last turn before it finished.".to_string();
            if !journal.state.aborted_text.trim().is_empty() {
                text += &format!(
                    " They had seen this much of your reply:\n{}",
                    journal.state.aborted_text
                );
            }
            journal.record(Body::Note { topic: "abort".into(), text })?;
        }
        if self.session.shared.secrets.count_in(content.text.as_bytes()) > 0 {
            self.session.publisher.warn(
                "a secret in your prompt is masked; a command can take it from a variable or a file",
            );
        }
        journal.record(Body::User(content.into())).map(|_| None)
    }

    /// The note that opens a session says which changes are not the model's. A slow git is not waited for.
    async fn note_repository(&mut self) -> Result<()> {
        let Session { journal, workplace, role, permissions, cancel, .. } = &mut *self.session;
        let is_first = role.is_none()
            && journal.state.timeline.prompts.is_empty()
            && journal.state.timeline.all.is_empty();
        let Some(repository) = workplace.project.repository.clone().filter(|_| is_first) else {
            return Ok(());
        };
        let asking =
            cancel.run_until_cancelled(tokio::task::spawn_blocking(move || repository.status()));
        let Ok(Some(Ok(Some((branch, mut changed))))) =
            tokio::time::timeout(GIT_STATUS_WAIT, asking).await
        else {
            return Ok(());
        };
        let unreadable = permissions.gate().unreadable();
        changed.retain(|path| unreadable.covering(&workplace.project.root.join(path)).is_none());
        let changed = (!changed.is_empty()).then(|| {
            format!(" Uncommitted before this session: {}", first_few(&changed, MOST_NAMED_FILES))
        });
        journal.note(
            "repository",
            format!(
                "Git branch: {}.{}",
                branch.as_deref().unwrap_or("none"),
                changed.unwrap_or_default()
            ),
        )
    }

    /// A subagent answers to its parent, and not to the script.
    fn reply_schema(&self) -> Option<&ReplySchema> {
        self.session
            .shared
            .settings
            .terms
            .reply_schema
            .as_deref()
            .filter(|_| self.session.role.is_none())
    }

    /// Returns what is wrong with the last reply, if it has to satisfy a schema.
    fn check_reply(&self) -> Option<String> {
        self.reply_schema()?.check(&self.last_reply()).err()
    }

    fn last_reply(&self) -> String {
        let turn = self.session.journal.state.turn.as_ref();
        turn.and_then(|turn| turn.last_reply.as_ref())
            .map(|it| visible_text(&it.content))
            .unwrap_or_default()
    }

    async fn ask_stop_hooks(&mut self, sent_back: u32) -> Result<Reaction> {
        let event =
            if self.session.role.is_some() { HookEvent::SubagentStop } else { HookEvent::Stop };
        if !self.session.hooks.listen_for(event) {
            return Ok(Reaction::default());
        }
        let reply = self.last_reply();
        hooks::fire(
            self.session,
            self.recorder,
            event,
            Details::Stop { reply, was_sent_back: sent_back > 0 },
            None,
        )
        .await
    }

    /// Returns why the model stopped, or else the outcome with which the turn must end.
    async fn get_reply(&mut self) -> Result<Result<Stop, Outcome>> {
        self.note_mode_and_jobs()?;
        if let Some(outcome) = self.window.make_room(self.session, self.recorder).await? {
            return Ok(Err(outcome));
        }
        let mut called = self.session.call(CallPurpose::Reply, None).await?;
        if let Err((_, Some(FailureKind::Overflow))) = called {
            match self.window.compact(self.session, self.recorder, Trigger::Overflow).await? {
                Ok(()) => called = self.session.call(CallPurpose::Reply, None).await?,
                Err(Outcome::Error(error)) => self.session.publisher.warn(error),
                Err(outcome) => return Ok(Err(outcome)),
            }
        }
        Ok(called.map(|call| call.stop.unwrap_or(Stop::EndTurn)).map_err(|(outcome, _)| outcome))
    }

    /// Some local servers know their window only once a call has made them load the model.
    async fn learn_loaded_window(&self) -> Result<()> {
        let model = &self.session.caller.model;
        if model.get()?.profile().provider.window_path.is_some()
            && let Some(asking) = model.ask_window()
        {
            tokio::time::timeout(
                LOADED_WINDOW_WAIT,
                self.session.cancel.run_until_cancelled(asking),
            )
            .await
            .ok();
        }
        Ok(())
    }

    /// Of the modes, only `plan` changes what the model should do.
    fn note_mode_and_jobs(&mut self) -> Result<()> {
        let Session { journal, publisher, workplace, hooks, .. } = &mut *self.session;
        if publisher.status().mode == Mode::Plan {
            journal.note(
                "mode",
                "Plan mode: change nothing. Investigate, then propose a plan.".into(),
            )?;
        } else if journal.state.notes.contains_key("mode") {
            journal.note("mode", "Plan mode is over: you may edit files.".into())?;
        }
        hooks.log_finished(journal)?;
        let mut endings = workplace.jobs.take_endings(&publisher.session).into_iter();
        endings
            .try_for_each(|text| journal.record(Body::Note { topic: "job".into(), text }).map(drop))
    }

    /// Returns the outcome with which the turn must end, if the model keeps failing and nobody wants it to go on.
    async fn stop_for_repeats(
        &mut self,
        repeats: &mut Repeats,
        earlier_checkpoints: usize,
    ) -> Result<Option<Outcome>> {
        let state = &self.session.journal.state;
        let has_changed_files =
            state.timeline.all[earlier_checkpoints..].iter().any(|it| it.checkpoint.is_change());
        let reason = match repeats.judge(&state.history.last_step(), has_changed_files) {
            Verdict::GoOn => return Ok(None),
            Verdict::Tell(text) => {
                return self
                    .session
                    .journal
                    .record(Body::Note { topic: "repeat".into(), text })
                    .map(|_| None);
            }
            Verdict::Stop(reason) if self.session.shared.settings.can_lift_limits() => reason,
            Verdict::Stop(reason) => return Ok(Some(Outcome::Error(reason))),
        };
        *repeats = Repeats::default();
        let (heading, text) = ("Going round in circles".into(), format!("{reason}. Let it go on?"));
        Ok(match self.session.ask(Subject::GoOn { heading, text }).await? {
            Some(Answer::Yes) => None,
            Some(_) => Some(Outcome::Error(reason)),
            None => Some(Outcome::Aborted),
        })
    }
}
