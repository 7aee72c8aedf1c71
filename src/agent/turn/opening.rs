//! The start of a turn: its prompt, and the notes that the model needs beside it.

use anyhow::{Result, ensure};
use chrono::Local;

use super::Turn;
use super::attaching::Attacher;
use crate::agent::halt::{Flow, Halt};
use crate::agent::options::SessionRole;
use crate::config::{HookEvent, Mode};
use crate::hook::Details;
use crate::log::{Body, Outcome, Topic};
use crate::message::{Content, Image};
use crate::protocol::{Embedded, Prompt};
use crate::setup::Piece;

const SUBAGENT_NOTE: &str = "You are a subagent. Only your last reply goes back to the agent that \
    asked, so put all that it needs there.";
const TASK_NOTE: &str = "You work in a copy of the user's tree, and they review your whole change \
    at the end. Start your last reply with a line that would do as the commit's subject.";
const NOBODY_ANSWERS: &str = "Nobody can answer you: decide, finish, and say what you assumed.";
const USER_ANSWERS: &str = "The user is there now, and can answer.";
const PLAN_MODE: &str = "Plan mode: change nothing. Investigate, then propose a plan.";
const PLAN_MODE_IS_OVER: &str = "Plan mode is over: you may edit files.";
const MASKED_PROMPT: &str =
    "a secret in your prompt is masked; a command can take it from a variable or a file";

pub enum TurnCause {
    Prompt(TurnOpening),
    /// It goes on from where the last turn stopped.
    Retry,
    EndOfJob,
}

/// What a turn starts from: a prompt, or a command whose shell lines have yet to run.
#[derive(Default)]
pub struct TurnOpening {
    pub typed: String,
    pub pieces: Vec<Piece>,
    pub paths: Vec<String>,
    pub images: Vec<Image>,
    pub embedded: Vec<Embedded>,
}

/// An opening, with a prompt that has its attachments and no text yet.
pub struct Attached {
    opening: TurnOpening,
    content: Content,
}

impl From<Prompt> for TurnOpening {
    fn from(Prompt { text, paths, embedded }: Prompt) -> Self {
        let pieces = vec![Piece::Text(text.clone())];
        Self { typed: text, pieces, paths, images: Vec::new(), embedded }
    }
}

impl Turn<'_> {
    /// Records nothing unless the turn can start.
    pub(super) async fn start(&mut self, cause: TurnCause) -> Result<Option<Attached>> {
        let model = self.model.current.get()?;
        // A turn whose end could not be written, on a full disk say, is still open.
        self.journal.close_what_a_crash_left()?;
        let awaits_reply = self.journal.state.history.awaits_reply();
        ensure!(!matches!(cause, TurnCause::Retry) || awaits_reply, "there is nothing to retry");
        let mut attached = None;
        if let TurnCause::Prompt(mut opening) = cause {
            let attacher = Attacher {
                live: self.live,
                gate: self.permissions.gate(),
                servers: &self.shared.servers,
                context: self.toolbox.context(),
            };
            let content = attacher.attach(&mut opening, model.profile()).await?;
            attached = Some(Attached { opening, content });
        }
        self.journal.start_turn(model.choice())?;
        Ok(attached)
    }

    /// Logs the prompt, if there is one and the hooks let it through.
    pub(super) async fn log_prompt(&mut self, prompt: Option<Attached>) -> Flow {
        let Some(Attached { opening, mut content }) = prompt else { return Ok(()) };
        self.hooks.log_finished(self.journal)?;
        let event = HookEvent::Prompt;
        if self.options.is_main() {
            let details = Details::Prompt { prompt: opening.typed };
            let of_hooks = self.hooks.fire(event, details, None, self.journal, self.files).await?;
            if of_hooks.blocks() || of_hooks.end_turn {
                return Err(Halt::Denied);
            }
        }
        for piece in opening.pieces {
            match piece {
                Piece::Text(text) => content.text += &text,
                Piece::Shell(line) => {
                    self.note_sandbox().await?;
                    content.text += &self.pipeline().run_inline(&line).await?;
                }
            }
        }
        if self.hooks.listen_for(event) {
            // A hook that was cut short has not let the prompt through.
            self.live.check_abort()?;
        }
        self.note_environment()?;
        if self.options.is_main() {
            self.repository.ask(&self.workplace.project, &self.journal.state).await;
        }
        self.note_repository()?;
        self.note_sandbox().await?;
        self.note_role()?;
        self.note_presence()?;
        self.note_mode_and_jobs()?;
        for seen in content.files.iter().flat_map(|file| &file.seen) {
            self.guidance.give_for(seen.path.as_ref(), self.journal)?;
        }
        self.note_abort()?;
        if self.shared.secrets.count_in(content.text.as_bytes()) > 0 {
            self.live.warn(MASKED_PROMPT);
        }
        self.journal.record(Body::User(content.into()))?;
        Ok(())
    }

    /// Of the modes, only `plan` changes what the model should do.
    pub(super) fn note_mode_and_jobs(&mut self) -> Result<()> {
        if self.live.mode() == Mode::Plan {
            self.journal.keep_model_told(Topic::Mode, PLAN_MODE.into())?;
        } else if self.journal.state.notes.contains_key(&Topic::Mode) {
            self.journal.keep_model_told(Topic::Mode, PLAN_MODE_IS_OVER.into())?;
        }
        self.hooks.log_finished(self.journal)?;
        for report in self.workplace.jobs.take_reports(self.live.session()) {
            self.journal.tell_model(Topic::Job, report.text())?;
        }
        Ok(())
    }

    pub(super) fn note_repository(&mut self) -> Result<()> {
        let project = &self.workplace.project;
        match self.repository.take(project, &self.journal.state, self.permissions) {
            Some(text) => self.journal.keep_model_told(Topic::Repository, text),
            None => Ok(()),
        }
    }

    pub(super) fn note_environment(&mut self) -> Result<()> {
        let today = Local::now().date_naive();
        let system = std::env::consts::OS;
        let cwd = self.workplace.project.cwd.display();
        let mut text = format!("Date: {today}. Platform: {system}. Working directory: ");
        match self.workplace.start.moved_to() {
            Some(folder) => text += &format!("{}, since {cwd} has gone", folder.display()),
            None => text += &cwd.to_string(),
        }
        for folder in &self.options.config.extra_folders {
            text += &format!("\nYou may also work in {folder}");
        }
        self.journal.keep_model_told(Topic::Environment, text)
    }

    /// Says who reads the last reply, if it is not the user.
    fn note_role(&mut self) -> Result<()> {
        if let Some(schema) = &self.options.reply_schema {
            self.journal.tell_model(Topic::Schema, schema.instruction())?;
        }
        if let SessionRole::Subagent(agent) = &self.options.role {
            let own = agent.as_ref().map_or("", |agent| &agent.text);
            let text = format!("{SUBAGENT_NOTE}\n{own}");
            self.journal.keep_model_told(Topic::Role, text.trim_end().into())?;
        } else if self.workplace.task.is_some() {
            self.journal.keep_model_told(Topic::Role, TASK_NOTE.into())?;
        }
        Ok(())
    }

    fn note_presence(&mut self) -> Result<()> {
        if !self.options.is_attended && self.options.is_main() {
            self.journal.keep_model_told(Topic::Presence, NOBODY_ANSWERS.into())?;
        } else if self.journal.state.notes.contains_key(&Topic::Presence) {
            self.journal.keep_model_told(Topic::Presence, USER_ANSWERS.into())?;
        }
        Ok(())
    }

    fn note_abort(&mut self) -> Result<()> {
        let state = &self.journal.state;
        if state.last_outcome != Some(Outcome::Aborted) {
            return Ok(());
        }
        let mut text = "The user stopped your last turn before it finished.".to_string();
        if !state.aborted_text.trim().is_empty() {
            text += " They had seen this much of your reply:\n";
            text += &state.aborted_text;
        }
        self.journal.tell_model(Topic::Abort, text)
    }
}
