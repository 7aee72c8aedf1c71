//! The keys of the transcript: moving through it, searching it and copying from it.

use super::conversation::Conversation;
use crate::text::figures::plural;
use crate::tui::effect::{Effect, TerminalJob};
use crate::tui::input::Action;
use crate::tui::widgets::{Editor, Spot};

/// While there is one of these, the keys go to the transcript and not to the prompt.
#[derive(Default)]
pub struct Reading {
    pub query: Editor,
    is_searching: bool,
    searching_from: Spot,
}

impl Reading {
    pub fn search_for(text: &str) -> Self {
        let mut reading = Self { is_searching: text.is_empty(), ..Self::default() };
        reading.query.insert(&text.replace('\n', " "));
        reading
    }

    /// Says whether the query is being typed.
    pub fn is_searching(&self) -> bool {
        self.is_searching
    }

    /// Searches upwards from the end of what is in view.
    pub fn search_afresh(&mut self, conversation: &mut Conversation) -> Effect {
        self.searching_from = (conversation.text.visible_paragraphs().end, 0);
        self.insert("", conversation)
    }

    pub fn insert(&mut self, text: &str, conversation: &mut Conversation) -> Effect {
        self.query.insert(&text.replace('\n', " "));
        self.find(conversation, self.searching_from, true)
    }

    /// Returns `None` unless the action is one for the transcript.
    pub fn act(&mut self, action: Action, conversation: &mut Conversation) -> Option<Effect> {
        Some(match action {
            Action::Find | Action::Up | Action::Down if self.is_searching => {
                self.find_again(conversation, action != Action::Down)
            }
            Action::FindEarlier | Action::FindLater => {
                self.find_again(conversation, action == Action::FindEarlier)
            }
            Action::Choose | Action::Back if std::mem::take(&mut self.is_searching) => Effect::None,
            Action::Fold => {
                conversation.toggle(None);
                Effect::None
            }
            _ if action.distance(1).is_some() => {
                conversation.travel(action);
                Effect::None
            }
            _ if self.is_searching && self.query.act(action) => self.insert("", conversation),
            _ => return None,
        })
    }

    fn find_again(&self, conversation: &mut Conversation, earlier: bool) -> Effect {
        let text = &conversation.text;
        let from =
            text.marked.as_ref().map_or((text.visible_paragraphs().end, 0), |marked| marked.start);
        self.find(conversation, from, earlier)
    }

    fn find(&self, conversation: &mut Conversation, from: Spot, earlier: bool) -> Effect {
        let query = self.query.text();
        let has_failed = !conversation.find(query, from, earlier) && !query.is_empty();
        Effect::Flash(has_failed.then(|| "nothing in the transcript matches".into()))
    }
}

pub fn copy(text: Option<String>) -> Effect {
    let text = text.unwrap_or_default();
    report_copy(&text).and((!text.is_empty()).then(|| Effect::Terminal(TerminalJob::Copy(text))))
}

pub fn report_copy(text: &str) -> Effect {
    Effect::flash(match text.lines().count() {
        0 => "there is nothing to copy".into(),
        lines => format!("sent {} to the terminal's clipboard", plural(lines as u64, "line")),
    })
}
