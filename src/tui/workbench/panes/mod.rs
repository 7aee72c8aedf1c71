//! The four panes side by side: which session they show, which one has the focus, and where they
//! are.

mod acting;
mod arrangement;
mod drawing;
mod question_focus;
mod switching;

use std::time::{Duration, Instant};

use chrono::Utc;

use super::roster::Roster;
use crate::protocol::Activity;
use crate::tui::Place;
use crate::tui::browser::Browser;
use crate::tui::effect::{Effect, EffectSender};
use crate::tui::input::{Scope, clock};
use crate::tui::look::Pane;
use crate::tui::prompt::PromptBox;
use crate::tui::session::SessionView;
use arrangement::Arrangement;
use question_focus::QuestionFocus;

pub struct Panes {
    pub view: SessionView,
    pub prompt: PromptBox,
    pub browser: Browser,
    pub focus: Pane,
    pub question_focus: QuestionFocus,
    pub arrangement: Arrangement,
    pub roster: Roster,
    /// The last frame has dim keys, so another must follow it.
    was_drawn_deaf: bool,
}

impl Panes {
    pub fn new(view: SessionView, place: &Place, effects_out: EffectSender) -> Self {
        Self {
            view,
            prompt: PromptBox::new(place),
            browser: Browser::new(place.project.clone(), effects_out),
            focus: Pane::Conversation,
            question_focus: QuestionFocus::default(),
            arrangement: Arrangement::load(&place.home),
            roster: Roster::new(&place.project),
            was_drawn_deaf: false,
        }
    }

    /// Returns the preview if there is one, since that covers the session's own panes.
    pub fn on_screen(&mut self) -> &mut SessionView {
        self.browser.preview.as_mut().unwrap_or(&mut self.view)
    }

    pub fn set_focus(&mut self, pane: Pane) {
        self.focus = pane;
        self.question_focus.note_move_to(pane);
        self.view.stop_reading();
    }

    /// The user is typing, so the question waits until they have done.
    pub fn put_question_off(&mut self) {
        self.set_focus(Pane::Conversation);
        if self.view.review.question.is_some() {
            self.question_focus.wait_again();
        }
    }

    pub fn is_in_prompt(&self) -> bool {
        self.focus == Pane::Conversation && self.view.reading.is_none()
    }

    /// The review pane ignores keys for a moment after it has changed.
    pub fn is_deaf(&self) -> bool {
        self.focus == Pane::Review
            && self.view.review.is_deaf()
            && !self.view.review.is_commenting()
    }

    pub fn back_aborts(&self) -> bool {
        let is_at_question = self.focus == Pane::Review && self.view.review.question.is_some();
        is_at_question || (self.view.is_busy() && self.is_in_prompt())
    }

    pub fn scope(&self) -> Scope {
        let review = &self.view.review;
        match (self.focus, &self.view.reading) {
            (_, Some(reading)) if reading.is_searching() => Scope::Editor,
            (_, Some(_)) => Scope::Transcript,
            (Pane::Conversation, _) if self.prompt.is_in_normal_mode => Scope::Normal,
            (Pane::Conversation, _) if self.prompt.is_empty() => Scope::EmptyPrompt,
            (Pane::Conversation, _) => Scope::Prompt,
            (Pane::Review, _) if review.is_commenting() => Scope::Prompt,
            (Pane::Review, _) if review.question.is_some() && review.diff().is_none() => {
                Scope::Question
            }
            (Pane::Review, _) => Scope::Review,
            (Pane::Sessions, _) if self.browser.list.field.is_some() => Scope::Editor,
            (Pane::Sessions, _) => Scope::Sessions,
            (Pane::Trace, _) => Scope::Trace,
        }
    }

    /// `is_covered` says whether an overlay has the keys.
    pub fn settle(&mut self, is_covered: bool, last_key: Option<Instant>) -> Effect {
        if self.view.reading.is_some() {
            self.focus = Pane::Conversation;
        }
        if self.question_focus_time(is_covered, last_key).is_some_and(|time| time <= clock::now()) {
            let earlier = self.focus;
            self.set_focus(Pane::Review);
            self.question_focus.note_taken_from(earlier);
        }
        let is_typing = !is_covered
            && self.is_in_prompt()
            && self.scope() == Scope::Prompt
            && !self.prompt.is_recalling();
        self.prompt.completion.take_up(&self.view.status.server_offers);
        let offers = self.prompt.completion.follow(is_typing.then_some(&self.prompt.editor));
        if self.view.status.task.is_some() {
            let finished = self.roster.finished(&self.view);
            if finished.iter().any(|task| task.id == self.view.id && !task.has_work) {
                self.roster.attended.insert(self.view.id.clone());
            }
        }
        self.browser.list.set_live(self.roster.rows(&self.view));
        let preview = self.browser.follow_selection(self.focus == Pane::Sessions, &self.view.id);
        offers
            .and(preview)
            .and(self.view.look_at_branch())
            .and(self.view.changes.is_stale.then(|| self.view.load_changes()))
    }

    /// At rest, only the cache's countdown changes the screen.
    pub fn next_tick(&self, is_covered: bool, last_key: Option<Instant>) -> Option<Instant> {
        let status = &self.view.status;
        let shows_trace = self.arrangement.shows(Pane::Trace);
        let countdown = status
            .model
            .as_ref()
            .filter(|_| shows_trace)
            .and_then(|model| self.view.trace.next_tick(model));
        let of_work = match (status.busy_since, status.activity) {
            _ if status.question.is_some() => {
                self.question_focus_time(is_covered, last_key).and_then(clock::when_it_shows)
            }
            (Some(_), Activity::Retrying { .. }) => {
                Some(Instant::now() + Duration::from_millis(250))
            }
            (since, _) => since.map(|since| {
                let into_second = (Utc::now() - since).subsec_millis().unsigned_abs();
                Instant::now() + Duration::from_millis((1_000 - into_second).into())
            }),
        };
        let answerable = self.view.review.answerable_from().filter(|_| self.was_drawn_deaf);
        countdown.into_iter().chain(of_work).chain(answerable.and_then(clock::when_it_shows)).min()
    }

    /// A key that was meant for the last question must not answer the next, so the focus goes back
    /// first.
    fn on_other_question(&mut self) {
        let earlier = self.question_focus.start_over(self.view.review.question.is_some());
        if self.focus == Pane::Review && !self.view.review.is_commenting() {
            self.focus = earlier.unwrap_or(Pane::Conversation);
        }
    }

    /// A question never takes keys that were meant for something else.
    fn question_focus_time(&self, is_covered: bool, last_key: Option<Instant>) -> Option<Instant> {
        let are_keys_in_use = is_covered
            || !(self.prompt.is_empty() || self.question_focus.is_expected)
            || self.view.review.is_commenting()
            || self.browser.list.field.is_some()
            || self.view.reading.is_some();
        if are_keys_in_use {
            return None;
        }
        self.question_focus.due_at(self.view.review.answerable_from()?, last_key)
    }
}
