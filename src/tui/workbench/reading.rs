//! The keys of the transcript: moving through it, searching it and copying from it.

use super::{Borrower, Errand, Workbench};
use crate::text::figures::plural;
use crate::tui::actions::Action;
use crate::tui::layout::Pane;
use crate::tui::widgets::{Editor, Spot};

/// While there is one, the keys go to the transcript and not to the prompt.
#[derive(Default)]
pub struct Reading {
    pub query: Editor,
    /// While the query is being typed: where the search started.
    pub searching_from: Option<Spot>,
}

impl Workbench {
    /// Returns whether the action was one for the transcript.
    pub(super) fn act_in_transcript(&mut self, action: Action) -> bool {
        let searching_from = self.reading.as_ref().and_then(|reading| reading.searching_from);
        match action {
            Action::Transcript if self.reading.is_some() => self.set_focus(Pane::Conversation),
            Action::Transcript => _ = self.start_reading(),
            Action::Details => self.conversation.toggle_all(),
            Action::PreviousPrompt | Action::NextPrompt => {
                self.conversation.jump_to_prompt(action == Action::PreviousPrompt)
            }
            Action::Find if searching_from.is_some() => self.find_again(true),
            Action::Find => self.find(""),
            Action::Copy => self.copy(self.conversation.text_to_copy()),
            Action::Pager => self.with_whole_session(|workbench| {
                workbench.errand =
                    Some(Errand::Lend(Borrower::Pager(workbench.conversation.transcript())))
            }),
            Action::Top
                if !self.conversation.is_whole
                    && matches!(self.focus, Pane::Conversation | Pane::Trace) =>
            {
                self.with_whole_session(|workbench| match workbench.focus {
                    Pane::Trace => workbench.trace.act(Action::Top),
                    _ => workbench.conversation.travel(Action::Top),
                })
            }
            _ if self.reading.is_none() => return false,
            Action::Up | Action::Down if searching_from.is_some() => {
                self.find_again(action == Action::Up)
            }
            Action::FindEarlier | Action::FindLater => {
                self.find_again(action == Action::FindEarlier)
            }
            Action::Choose | Action::Back if searching_from.is_some() => {
                self.start_reading().searching_from = None
            }
            Action::Fold => self.conversation.toggle(None),
            _ if action.distance(1).is_some() => self.conversation.travel(action),
            _ if searching_from.is_some() && self.start_reading().query.act(action) => {
                self.type_in_search("")
            }
            _ => return false,
        }
        true
    }

    /// With no text to find, it opens the field for some.
    pub(super) fn find(&mut self, text: &str) {
        let from = (self.conversation.text.visible_paragraphs().end, 0);
        *self.start_reading() = Reading { query: Editor::default(), searching_from: Some(from) };
        self.type_in_search(text);
        self.start_reading().searching_from.take_if(|_| !text.is_empty());
        if !self.conversation.is_whole {
            self.with_whole_session(|workbench| {
                if let Some(reading) = &mut workbench.reading {
                    let from = (workbench.conversation.text.visible_paragraphs().end, 0);
                    reading.searching_from = reading.searching_from.and(Some(from));
                    workbench.flash = None;
                    workbench.find_from(from, true);
                }
            });
        }
    }

    pub(super) fn type_in_search(&mut self, text: &str) {
        let reading = self.start_reading();
        reading.query.insert(&text.replace('\n', " "));
        let from = reading.searching_from.unwrap_or_default();
        self.find_from(from, true);
    }

    pub(super) fn copy(&mut self, text: Option<String>) {
        self.report_copy(text.as_deref().unwrap_or_default());
        self.errand = text.filter(|text| !text.is_empty()).map(Errand::Copy);
    }

    pub(super) fn report_copy(&mut self, text: &str) {
        self.flash = Some(match text.lines().count() {
            0 => "there is nothing to copy".into(),
            lines => format!("sent {} to the terminal's clipboard", plural(lines as u64, "line")),
        });
    }

    pub(super) fn stop_reading(&mut self) {
        if self.reading.take().is_some() {
            self.conversation.select(None);
            self.conversation.text.marked = None;
        }
    }

    fn start_reading(&mut self) -> &mut Reading {
        if self.reading.is_none() {
            self.focus = Pane::Conversation;
            self.conversation.select_last_in_view();
        }
        self.reading.get_or_insert_default()
    }

    fn find_again(&mut self, earlier: bool) {
        let text = &self.conversation.text;
        let from =
            text.marked.as_ref().map_or((text.visible_paragraphs().end, 0), |marked| marked.start);
        self.find_from(from, earlier);
    }

    fn find_from(&mut self, from: Spot, earlier: bool) {
        let query = self.start_reading().query.text().to_string();
        if !self.conversation.find(&query, from, earlier) && !query.is_empty() {
            self.flash = Some("nothing in the transcript matches".into());
        }
    }
}
