//! The keys of the transcript: moving through it, searching it and copying from it.

use super::SessionView;
use super::conversation::Conversation;
use super::paging::WholeSessionStep;
use super::review::ChangesScope;
use crate::protocol::{Restore, Work};
use crate::text::figures::plural;
use crate::tui::effect::{Effect, TerminalJob};
use crate::tui::input::Action;
use crate::tui::look::Pane;
use crate::tui::widgets::{Editor, Spot};

/// While there is one of these, the keys go to the transcript and not to the prompt.
#[derive(Default)]
pub struct Reading {
    pub query: Editor,
    is_searching: bool,
    searching_from: Spot,
}

impl SessionView {
    /// Returns `None` unless the action is one for the transcript.
    pub fn act_in_transcript(&mut self, action: Action, focus: Pane) -> Option<Effect> {
        Some(match action {
            Action::Transcript if self.reading.is_some() => {
                self.stop_reading();
                Effect::None
            }
            Action::Transcript => {
                self.start_reading(Reading::default());
                Effect::None
            }
            Action::Details => {
                self.conversation.toggle_all();
                Effect::None
            }
            Action::PreviousPrompt | Action::NextPrompt => {
                self.conversation.jump_to_prompt(action == Action::PreviousPrompt);
                Effect::None
            }
            Action::Find if !self.reading.as_ref().is_some_and(Reading::is_searching) => {
                self.find("")
            }
            Action::CallChanges | Action::UndoCall => match self.conversation.selected_call() {
                Some(call) if self.timeline.by_call.of(call).is_empty() => {
                    Effect::flash("that call changed no file that has a checkpoint")
                }
                Some(call) if action == Action::UndoCall => {
                    Effect::request(Work::Restore(Restore::Call(call)))
                        .and(Effect::Focus(Pane::Conversation))
                }
                Some(call) => self.show_changes(ChangesScope::Call(call)),
                None => Effect::flash("select a tool call that has ended"),
            },
            Action::Copy => copy(self.conversation.text_to_copy()),
            Action::Pager => self.with_whole_session(WholeSessionStep::OpenPager),
            Action::Top if !self.conversation.is_whole && focus == Pane::Trace => {
                self.with_whole_session(WholeSessionStep::TopOfTrace)
            }
            Action::Top if !self.conversation.is_whole && focus == Pane::Conversation => {
                self.with_whole_session(WholeSessionStep::TopOfConversation)
            }
            _ => self.reading.as_mut()?.act(action, &mut self.conversation)?,
        })
    }

    /// With no text to find, this opens the field for some.
    pub fn find(&mut self, text: &str) -> Effect {
        self.start_reading(Reading::search_for(text));
        let first_result = self.search_afresh();
        if self.conversation.is_whole {
            return first_result;
        }
        first_result.and(self.with_whole_session(WholeSessionStep::Search))
    }

    pub fn stop_reading(&mut self) {
        if self.reading.take().is_some() {
            self.conversation.select(None);
            self.conversation.text.marked = None;
        }
    }

    fn start_reading(&mut self, reading: Reading) {
        if self.reading.replace(reading).is_none() {
            self.conversation.select_last_in_view();
        }
    }

    /// Searches for the query again, among all that the conversation holds now.
    pub(super) fn search_afresh(&mut self) -> Effect {
        let Some(reading) = &mut self.reading else { return Effect::None };
        reading.search_afresh(&mut self.conversation)
    }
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
        let end = (conversation.text.visible_paragraphs().end, 0);
        let from = conversation.text.marked.as_ref().map_or(end, |marked| marked.start);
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
