//! What the workbench does with keys and pastes.

use super::Workbench;
use super::key_run::{KeyHandling, Press};
use crate::protocol::MAX_PROMPT_BYTES;
use crate::tui::effect::Effect;
use crate::tui::input::{Action, Intent, Key, Meaning, Scope, clock};
use crate::tui::look::Pane;
use crate::tui::prompt::too_long;
use crate::tui::session::KeyReach;

impl Workbench {
    /// A key `is_bunched` if it came at once with others, as from a script.
    pub fn on_key(&mut self, key: Key, is_bunched: bool) {
        if self.is_at_review() {
            self.on_key_at_review(key, is_bunched);
            return;
        }
        if !self.run.is_empty() && self.is_in_prompt() && key.character().is_some() {
            // The question went away between two letters of a word.
            self.type_the_run();
        }
        self.run.take_keys();
        self.press(key);
    }

    /// A paste is text wherever the focus is.
    pub fn on_paste(&mut self, text: &str) {
        if !self.run.is_empty() {
            self.type_the_run();
        }
        self.keys.last_press = Some(clock::now());
        self.flash = None;
        self.panes.prompt.cleared = None;
        if self.panes.prompt.editor.unfolded().len() + text.len() > MAX_PROMPT_BYTES {
            self.carry_out(None, too_long());
            return;
        }
        if !self.scope().takes_text() {
            self.overlay = None;
            self.panes.set_focus(Pane::Conversation);
        }
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        if self.is_in_prompt() {
            self.panes.prompt.editor.paste(text)
        } else {
            self.type_text(&text)
        }
    }

    pub fn intent_of(&self, burst: &str) -> Intent {
        let prompt = self.is_in_prompt().then_some(&self.panes.prompt);
        self.keys.intent_of(burst, &self.appearance.keymap, self.scope(), prompt)
    }

    /// Call it only when no key is waiting to be read, since that may be the word's next letter.
    pub fn on_silence(&mut self) {
        if self.run.ends_at().is_some_and(|end| end <= clock::now()) {
            self.finish_the_run();
        }
    }

    /// The review pane is about to show something that the run's keys were not pressed for.
    pub(super) fn undo_the_run(&mut self) {
        if !self.run.is_empty() {
            self.run.let_go();
            let effect = self.panes.view.review.go_back_to_bookmark();
            self.carry_out(None, effect);
        }
    }

    fn is_at_review(&self) -> bool {
        self.overlay.is_none() && matches!(self.scope(), Scope::Review | Scope::Question)
    }

    fn on_key_at_review(&mut self, key: Key, is_bunched: bool) {
        if self.run.is_empty() && key.character().is_some() {
            self.panes.view.review.set_bookmark();
        }
        let sequence = [&self.keys.pending[..], &[key]].concat();
        let (actions, reach) = match self.appearance.keymap.meaning(self.scope(), &sequence) {
            Meaning::Actions(actions) => {
                let reach = self.panes.view.review.reach_of(&actions);
                (actions, reach)
            }
            Meaning::Unfinished => (Vec::new(), KeyReach::Undoable),
            Meaning::None => (Vec::new(), KeyReach::Unbound),
        };
        // What follows a key such as Ctrl+W is no text.
        let is_in_chord = sequence[0].character().is_none() && sequence.len() > 1;
        let is_aware = is_bunched || !self.panes.question_focus.is_unasked;
        let verdict = if is_in_chord {
            KeyHandling::Act
        } else {
            self.run.judge(&Press { key, actions: &actions, reach, is_aware })
        };
        match verdict {
            KeyHandling::Try => {}
            KeyHandling::Act => self.finish_the_run(),
            KeyHandling::Cancel => {
                self.run.take_held();
            }
            KeyHandling::Type => self.type_the_run(),
            KeyHandling::Confirm => {
                self.finish_the_run();
                return;
            }
            KeyHandling::Wait => {
                self.keys.pending.clear();
                self.keys.last_press = Some(clock::now());
                self.flash = None;
                return;
            }
        }
        self.press(key);
    }

    /// The keys were meant for the review pane.
    fn finish_the_run(&mut self) {
        let held = self.run.take_held();
        if self.is_at_review() {
            self.panes.question_focus.is_unasked = false;
            self.carry_out(None, held.into_iter().map(Effect::Act).collect());
        }
    }

    /// The keys were meant for the prompt.
    fn type_the_run(&mut self) {
        self.undo_the_run();
        self.keys.pending.clear();
        self.panes.put_question_off();
        for key in self.run.take_keys() {
            self.press(key);
        }
    }

    fn press(&mut self, key: Key) {
        let scope = self.scope();
        let prompt = &mut self.panes.prompt;
        prompt.cleared.take_if(|_| !self.keys.is_quick_repeat());
        self.flash = None;
        self.mouse.end_drag(&mut self.panes);
        let Some((actions, text)) = self.keys.press(key, &self.appearance.keymap, scope) else {
            return;
        };
        if !matches!(actions[..], [Action::Interrupt | Action::Quit]) {
            self.panes.prompt.cleared = None;
        }
        if let Some(character) = text {
            self.type_text(character.encode_utf8(&mut [0; 4]));
        }
        self.carry_out(None, actions.into_iter().map(Effect::Act).collect());
        if self.scope() == Scope::Normal {
            self.panes.prompt.editor.rest_on_character();
        }
    }

    fn type_text(&mut self, text: &str) {
        let effect = match &mut self.overlay {
            Some(overlay) => {
                overlay.insert(text);
                Effect::None
            }
            None => self.panes.insert(text),
        };
        self.carry_out(None, effect);
    }
}
