//! A question of the workbench's own. It looks like an agent's, and takes the same keys.

use crate::tui::effect::Effect;
use crate::tui::input::{Action, Keymap, Scope};
use crate::tui::look::{Canvas, Role};

pub struct Confirmation {
    answers: Vec<Answer>,
}

struct Answer {
    action: Action,
    key: String,
    label: &'static str,
    effect: Effect,
}

impl Confirmation {
    /// Each is the action that gives an answer, its words, and what it does.
    pub fn new(answers: Vec<(Action, &'static str, Effect)>) -> Self {
        let answer = |(action, label, effect)| Answer { action, key: String::new(), label, effect };
        Self { answers: answers.into_iter().map(answer).collect() }
    }

    /// Returns `None` if the action is no answer.
    pub fn act(&mut self, action: Action) -> Option<Effect> {
        let answer = self.answers.iter_mut().find(|answer| answer.action == action)?;
        Some(std::mem::take(&mut answer.effect))
    }

    /// Returns the rows that it needs.
    pub fn layout(&mut self, keymap: &Keymap) -> usize {
        for answer in &mut self.answers {
            answer.key = keymap.key(Scope::Question, answer.action).unwrap_or_default();
        }
        self.answers.len()
    }

    pub fn draw(&self, canvas: Canvas) {
        let widest = self.answers.iter().map(|answer| answer.key.len()).max().unwrap_or(0);
        for (y, answer) in self.answers.iter().enumerate() {
            canvas.print(0, y, &answer.key, Role::Key);
            canvas.print(widest + 2, y, answer.label, Role::Text);
        }
    }
}
