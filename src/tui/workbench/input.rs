//! From keys to actions, and from actions to whatever has the focus.

use std::time::{Duration, Instant};

use super::{Borrower, Errand, Workbench};

use crate::tui::actions::Action;
use crate::tui::key::Key;
use crate::tui::keymap::{Meaning, Scope};
use crate::tui::layout::Pane;

const DOUBLE_PRESS: Duration = Duration::from_secs(3);

impl Workbench {
    pub fn on_key(&mut self, key: Key) {
        self.cleared_draft.take_if(|_| self.last_key.is_some_and(|at| at.elapsed() > DOUBLE_PRESS));
        (self.last_key, self.flash) = (Some(Instant::now()), None);
        self.end_drag();
        let mut keys = std::mem::take(&mut self.pending_keys);
        keys.push(key);
        let actions = match self.appearance.keymap.meaning(self.scope(), &keys) {
            Meaning::Unfinished => return self.pending_keys = keys,
            Meaning::Actions(actions) => actions,
            Meaning::None => Vec::new(),
        };
        self.cleared_draft.take_if(|_| !matches!(actions[..], [Action::Interrupt | Action::Quit]));
        match key.character().filter(|_| actions.is_empty() && keys.len() == 1) {
            Some(character) if self.scope().takes_text() => {
                self.type_text(character.encode_utf8(&mut [0; 4]))
            }
            _ => actions.into_iter().for_each(|action| self.act(action)),
        }
        if self.scope() == Scope::Normal {
            self.prompt.editor.rest_on_character();
        }
    }

    pub(super) fn is_in_prompt(&self) -> bool {
        self.overlay.is_none() && self.focus == Pane::Conversation && self.reading.is_none()
    }

    /// The innermost table of keys that applies now.
    pub(super) fn scope(&self) -> Scope {
        match (&self.overlay, self.focus, &self.reading) {
            (Some(overlay), ..) if overlay.takes_text() => Scope::Editor,
            (Some(_), ..) => Scope::Panes,
            (_, Pane::Conversation, Some(reading)) if reading.searching_from.is_some() => {
                Scope::Editor
            }
            (_, Pane::Conversation, Some(_)) => Scope::Transcript,
            (_, Pane::Conversation, _) if self.prompt.is_in_normal_mode => Scope::Normal,
            (_, Pane::Conversation, _) if self.prompt.is_empty() => Scope::EmptyPrompt,
            (_, Pane::Conversation, _) => Scope::Prompt,
            (_, Pane::Review, _) if self.review.is_commenting() => Scope::Prompt,
            (_, Pane::Review, _)
                if self.review.question.is_some() && self.review.diff().is_none() =>
            {
                Scope::Question
            }
            (_, Pane::Review, _) => Scope::Review,
            (_, Pane::Sessions, _) if self.sessions.field.is_some() => Scope::Editor,
            (_, Pane::Sessions, _) => Scope::Sessions,
            (_, Pane::Trace, _) => Scope::Trace,
        }
    }

    pub(super) fn type_text(&mut self, text: &str) {
        match &mut self.overlay {
            Some(overlay) => overlay.insert(text),
            None if self.focus == Pane::Sessions => self.type_in_sessions(text),
            None if self.focus == Pane::Review => {
                self.review.diff_mut().into_iter().for_each(|diff| diff.insert(text))
            }
            None if self.reading.is_some() => self.type_in_search(text),
            None => self.prompt.editor.insert(text),
        }
    }

    pub(super) fn act(&mut self, action: Action) {
        match action {
            Action::Redraw => self.errand = Some(Errand::Redraw),
            Action::Suspend => self.errand = Some(Errand::Lend(Borrower::Shell)),
            _ if self.focus == Pane::Review
                && self.overlay.is_none()
                && self.review.is_commenting() =>
            {
                self.act_in_review(if action == Action::NormalMode { Action::Back } else { action })
            }
            Action::Quit => self.errand = Some(Errand::Quit),
            _ if self.overlay.is_some() => self.act_in_overlay(action),
            _ if self.is_in_prompt() && self.act_in_completion(action) => {}
            _ if self.act_in_transcript(action) || self.act_on_layout(action) => {}
            Action::Back if self.sessions.field.is_some() => self.close_sessions_field(),
            Action::Back => self.back(),
            Action::Interrupt => self.interrupt(),
            Action::CycleMode => self.cycle_mode(),
            Action::Palette => self.open_palette(),
            Action::Send => self.send(),
            _ if action.is_command() => self.run_command(action, ""),
            _ => self.act_in_pane(action),
        }
    }

    fn act_in_pane(&mut self, action: Action) {
        match (self.focus, action) {
            (Pane::Conversation, _)
                if action.distance(9).is_some_and(|rows| rows.unsigned_abs() > 1) =>
            {
                self.conversation.text.act(action)
            }
            (Pane::Conversation, Action::History) => self.pick_from_history(),
            (Pane::Conversation, Action::EditPrompt) => {
                self.errand = Some(Errand::Lend(Borrower::PromptEditor(self.prompt.draft())))
            }
            (Pane::Conversation, _) if self.reading.is_some() => {}
            (Pane::Conversation, _) => self.prompt.act(action),
            (Pane::Trace, Action::Choose) => self.show_call(),
            (Pane::Trace, Action::ShowRequest) => {
                self.trace.selected().into_iter().for_each(|call| self.show_request(call.n))
            }
            (Pane::Trace, Action::ShowDifference) => {
                self.trace.selected().into_iter().for_each(|call| self.show_difference(call.n))
            }
            (Pane::Trace, _) => self.trace.act(action),
            (Pane::Sessions, _) => self.act_in_sessions(action),
            (Pane::Review, _) => self.act_in_review(action),
        }
    }

    pub(super) fn back_aborts(&self) -> bool {
        let is_at_work =
            self.is_in_prompt() || (self.focus == Pane::Review && self.review.question.is_some());
        self.turn.is_some() && is_at_work
    }

    fn back(&mut self) {
        match &self.turn {
            Some(turn) if self.back_aborts() => turn.cancel.cancel(),
            _ => {
                self.layout.is_zoomed &= self.reading.is_some();
                self.set_focus(Pane::Conversation);
            }
        }
    }

    fn interrupt(&mut self) {
        match &self.turn {
            Some(turn) if !turn.cancel.is_cancelled() => turn.cancel.cancel(),
            _ if self.cleared_draft.is_some() => self.errand = Some(Errand::Quit),
            _ => {
                self.cleared_draft = Some(self.prompt.take());
                self.flash = Some("pressing it twice quits".into());
            }
        }
    }
}
