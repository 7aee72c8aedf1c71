//! A paste is text wherever the focus is. One that is not bracketed must first be told from keys.

use std::time::Instant;

use super::Workbench;
use crate::agent::MAX_PROMPT_BYTES;
use crate::tui::actions::Action;
use crate::tui::keyboard::Intent;
use crate::tui::keymap::Meaning;
use crate::tui::layout::Pane;
use crate::workspace::as_command;

/// A shorter burst may be keys that a slow link has bunched up.
const SHORTEST_PASTE: usize = 4;
/// Only this much of a burst is looked at for each of its keys.
const TELLING_BYTES: usize = 200;

impl Workbench {
    pub fn on_paste(&mut self, text: &str) {
        (self.last_key, self.flash) = (Some(Instant::now()), None);
        self.cleared_draft = None;
        if self.prompt.editor.unfolded().len() + text.len() > MAX_PROMPT_BYTES {
            return self.refuse_as_too_long();
        }
        if !self.scope().takes_text() {
            self.overlay = None;
            self.set_focus(Pane::Conversation);
        }
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        if self.is_in_prompt() { self.prompt.editor.paste(text) } else { self.type_text(&text) }
    }

    /// For characters that came all at once: from a paste, a script or a slow link.
    pub fn intent_of(&self, burst: &str) -> Intent {
        let burst = &burst[..burst.floor_char_boundary(TELLING_BYTES)];
        let Some(first) = burst.chars().next() else { return Intent::Key };
        let is_paste = match self.meaning_of(first) {
            _ if !self.pending_keys.is_empty() => false,
            _ if !self.scope().takes_text() => self.has_stray_key(burst),
            Meaning::None if !first.is_control() => return Intent::Typing,
            _ if first == '\n' || !self.is_in_prompt() || self.has_command_typed() => false,
            _ => {
                let is_amid_text = first == '\r' || !self.prompt.is_empty();
                burst.trim().len() >= if is_amid_text { 1 } else { SHORTEST_PASTE }
            }
        };
        if is_paste { Intent::Paste } else { Intent::Key }
    }

    fn meaning_of(&self, character: char) -> Meaning {
        self.appearance.keymap.meaning(self.scope(), &[character.into()])
    }

    fn has_command_typed(&self) -> bool {
        let is_known =
            |(typed, _)| self.commands_by_name().any(|(name, _)| name.starts_with(typed));
        as_command(self.prompt.editor.text()).is_some_and(is_known)
    }

    /// Whether it has a character that means nothing here, before any after which keys mean something else.
    fn has_stray_key(&self, burst: &str) -> bool {
        let applies_here = |meaning: &Meaning| match meaning {
            Meaning::Actions(actions) => !actions.iter().any(|&action| leads_elsewhere(action)),
            Meaning::Unfinished => false,
            Meaning::None => true,
        };
        let meanings = burst.trim_end().chars().map(|key| self.meaning_of(key));
        burst.trim().len() >= SHORTEST_PASTE
            && meanings.take_while(applies_here).any(|meaning| matches!(meaning, Meaning::None))
    }
}

fn leads_elsewhere(action: Action) -> bool {
    use Action::*;
    matches!(
        action,
        Choose | Comment | Find | InsertMode | Palette | RefuseWithReason | Rename | Search
    )
}
