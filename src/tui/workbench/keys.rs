//! From keys to actions. A paste that the terminal did not bracket must first be told from keys.

use std::time::{Duration, Instant};

use crate::text::as_command;
use crate::tui::input::{Action, Intent, Key, Keymap, Meaning, Scope, clock};
use crate::tui::prompt::PromptBox;

const DOUBLE_PRESS: Duration = Duration::from_secs(3);
/// A shorter burst may be keys that a slow link has bunched up.
const SHORTEST_PASTE: usize = 4;
/// Only this much of a burst is looked at for each of its keys.
const TELLING_BYTES: usize = 200;

#[derive(Default)]
pub struct Keys {
    /// These keys are the start of a longer binding.
    pub pending: Vec<Key>,
    pub last_press: Option<Instant>,
}

impl Keys {
    pub fn is_quick_repeat(&self) -> bool {
        self.last_press.is_none_or(|at| clock::now() - at <= DOUBLE_PRESS)
    }

    /// Returns the key's actions or the character that it types, or `None` if more keys must
    /// follow.
    pub fn press(
        &mut self,
        key: Key,
        keymap: &Keymap,
        scope: Scope,
    ) -> Option<(Vec<Action>, Option<char>)> {
        self.last_press = Some(clock::now());
        self.pending.push(key);
        let pressed = match keymap.meaning(scope, &self.pending) {
            Meaning::Unfinished => return None,
            Meaning::Actions(actions) if !actions.is_empty() => (actions, None),
            _ => (
                Vec::new(),
                key.character().filter(|_| self.pending.len() == 1 && scope.takes_text()),
            ),
        };
        self.pending.clear();
        Some(pressed)
    }

    /// Judges characters that came all at once, from a paste, a script or a slow link. The prompt
    /// box is given if it has the focus.
    pub fn intent_of(
        &self,
        burst: &str,
        keymap: &Keymap,
        scope: Scope,
        prompt: Option<&PromptBox>,
    ) -> Intent {
        let burst = &burst[..burst.floor_char_boundary(TELLING_BYTES)];
        let Some(first) = burst.chars().next() else { return Intent::Key };
        let meaning_of = |character: char| keymap.meaning(scope, &[character.into()]);
        let is_paste = match (meaning_of(first), prompt) {
            _ if !self.pending.is_empty() => false,
            _ if !scope.takes_text() => has_stray_key(burst, meaning_of),
            (Meaning::None, _) if !first.is_control() => return Intent::Typing,
            (_, Some(prompt)) if first != '\n' && !has_command_typed(prompt) => {
                let is_amid_text = first == '\r' || !prompt.is_empty();
                burst.trim().len() >= if is_amid_text { 1 } else { SHORTEST_PASTE }
            }
            _ => false,
        };
        if is_paste { Intent::Paste } else { Intent::Key }
    }
}

fn has_command_typed(prompt: &PromptBox) -> bool {
    let is_known =
        |(typed, _)| prompt.completion.commands().any(|(name, _)| name.starts_with(typed));
    as_command(prompt.editor.text()).is_some_and(is_known)
}

/// Says whether a burst has a character that means nothing here, before any after which keys mean
/// something else.
fn has_stray_key(burst: &str, meaning_of: impl Fn(char) -> Meaning) -> bool {
    let applies_here = |meaning: &Meaning| match meaning {
        Meaning::Actions(actions) => !actions.iter().any(|&action| leads_elsewhere(action)),
        Meaning::Unfinished => false,
        Meaning::None => true,
    };
    let meanings = burst.trim_end().chars().map(meaning_of);
    burst.trim().len() >= SHORTEST_PASTE
        && meanings.take_while(applies_here).any(|meaning| matches!(meaning, Meaning::None))
}

fn leads_elsewhere(action: Action) -> bool {
    use Action::*;
    matches!(
        action,
        Choose | Comment | Find | InsertMode | Palette | RefuseWithReason | Rename | Search
    )
}
