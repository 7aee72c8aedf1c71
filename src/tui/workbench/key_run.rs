//! Tells keys that are meant for the review pane from a sentence that is being typed at it.
//!
//! A letter alone does not say which it is: `A` allows a command for good, and starts "Also". What
//! follows it does. So a key that can be undone acts at once, and any other is held for a moment.

use std::time::{Duration, Instant};

use crate::tui::input::{Action, Key, clock};
use crate::tui::session::KeyReach;

/// The next letter of a word comes sooner than this.
const PAUSE: Duration = Duration::from_millis(400);
/// A mistake that covers more than one hunk or command is worth a longer wait, for slower typists.
const LONG_PAUSE: Duration = Duration::from_millis(650);

/// So is one that lasts, and more so: its key is a capital, after which people hesitate.
const LONGEST_PAUSE: Duration = Duration::from_millis(1_000);

/// The characters that were pressed at the review pane with no pause between them.
#[derive(Default)]
pub struct KeyRun {
    keys: Vec<Key>,
    held: Vec<Action>,
    /// Some key of the run decides more than one hunk or command.
    is_broad: bool,
    /// Some key of the run is neither a yes nor a no.
    is_mixed: bool,
    last_press: Option<Instant>,
}

/// A key, and what it would do at the review pane.
pub struct Press<'a> {
    pub key: Key,
    pub actions: &'a [Action],
    pub reach: KeyReach,
    /// The user has shown that they know where the focus is.
    pub is_aware: bool,
}

pub enum KeyHandling {
    /// The key acts now, and is undone if the run turns out to be text.
    Try,
    /// The key does nothing for now.
    Wait,
    /// The run is over: what it holds is carried out, and then the key.
    Act,
    /// The run is over: what it holds is carried out, and the key has no other effect.
    Confirm,
    /// The run is over: what it holds is dropped, and the key acts.
    Cancel,
    /// The run and the key are text.
    Type,
}

impl KeyRun {
    pub fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    pub fn held(&self) -> &[Action] {
        &self.held
    }

    pub fn judge(&mut self, press: &Press) -> KeyHandling {
        if press.key.character().is_none() {
            return self.judge_other_key(press);
        }
        let is_repeat = self.keys.last() == Some(&press.key);
        let verdict = match press.reach {
            // A key that is kept down answers once.
            _ if !self.held.is_empty() && is_repeat => KeyHandling::Wait,
            _ if !self.held.is_empty() => return KeyHandling::Type,
            KeyReach::Unbound => return KeyHandling::Type,
            KeyReach::Ignored => KeyHandling::Wait,
            KeyReach::Undoable => KeyHandling::Try,
            KeyReach::Elsewhere if press.is_aware => return KeyHandling::Act,
            KeyReach::Elsewhere | KeyReach::Final => {
                self.held = press.actions.into();
                KeyHandling::Wait
            }
        };
        self.keys.push(press.key);
        self.is_broad |= press.actions.iter().any(|&action| is_broad(action));
        self.is_mixed |= !matches!(press.actions, [Action::Accept | Action::Reject]);
        self.last_press = Some(clock::now());
        verdict
    }

    fn judge_other_key(&self, press: &Press) -> KeyHandling {
        let first = self.keys.first().and_then(|key| key.character());
        let starts_as_word = first.is_some_and(char::is_alphabetic) && self.keys.len() > 1;
        let is_a_word = starts_as_word && self.is_mixed && !press.is_aware;
        match press.actions {
            _ if self.is_empty() => KeyHandling::Act,
            // Such as Backspace, after a slip.
            _ if press.reach == KeyReach::Unbound => KeyHandling::Type,
            [Action::Choose] if is_a_word => KeyHandling::Type,
            [Action::Choose] if !self.held.is_empty() => KeyHandling::Confirm,
            [Action::Back | Action::Interrupt] => KeyHandling::Cancel,
            _ => KeyHandling::Act,
        }
    }

    /// Returns when the run ends, unless another key comes first.
    pub fn ends_at(&self) -> Option<Instant> {
        let lasts = |action: &Action| matches!(action, Action::AllowAlways | Action::AcceptAlways);
        let pause = if self.held.iter().any(lasts) {
            LONGEST_PAUSE
        } else if self.held.is_empty() || self.is_broad {
            LONG_PAUSE
        } else {
            PAUSE
        };
        Some(self.last_press? + pause)
    }

    /// What was held no longer applies, but the keys may yet turn out to be text.
    pub fn let_go(&mut self) {
        self.held.clear();
    }

    /// Ends a run of keys, and returns what it held.
    pub fn take_held(&mut self) -> Vec<Action> {
        std::mem::take(self).held
    }

    /// Ends a run that was text, and returns it.
    pub fn take_keys(&mut self) -> Vec<Key> {
        std::mem::take(self).keys
    }
}

fn is_broad(action: Action) -> bool {
    use Action::*;
    matches!(
        action,
        AcceptFile
            | RejectFile
            | AcceptAll
            | RejectAll
            | AcceptAlways
            | AllowForSession
            | AllowAlways
    )
}
