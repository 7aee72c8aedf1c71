//! When a question takes the focus, and where the focus goes afterwards.

use std::time::{Duration, Instant};

use crate::tui::look::Pane;

/// A question does not take the focus this soon after a key.
const TYPING_PAUSE: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct QuestionFocus {
    /// A question has taken the focus, and nothing has yet shown that the user has noticed.
    pub is_unasked: bool,
    /// The user has asked for a review, and has typed nothing since, so a draft is not in its way.
    pub is_expected: bool,
    /// A question has yet to be given the focus.
    is_waiting: bool,
    taken_from: Option<Pane>,
}

impl QuestionFocus {
    /// Another question shows, or none. Returns the pane that had the focus before the last one.
    pub(super) fn start_over(&mut self, has_question: bool) -> Option<Pane> {
        self.is_waiting = has_question;
        self.taken_from.take()
    }

    pub(super) fn wait_again(&mut self) {
        self.is_waiting = true;
    }

    pub(super) fn note_move_to(&mut self, pane: Pane) {
        self.is_unasked = false;
        if pane == Pane::Review {
            self.is_waiting = false;
        }
    }

    pub(super) fn note_taken_from(&mut self, pane: Pane) {
        self.taken_from.get_or_insert(pane);
        self.is_unasked = !self.is_expected;
        self.is_expected = false;
    }

    /// Returns when the waiting question may have the focus, if one waits.
    pub(super) fn due_at(&self, answerable: Instant, last_key: Option<Instant>) -> Option<Instant> {
        if !self.is_waiting {
            return None;
        }
        Some(last_key.map_or(answerable, |key| answerable.max(key + TYPING_PAUSE)))
    }
}
