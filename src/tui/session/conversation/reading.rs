//! Moving through the transcript: selecting, folding, searching and copying.

use std::ops::Range;

use regex::{Regex, RegexBuilder};

use super::Conversation;
use super::item::{ConversationItem, ItemContent};
use crate::tui::input::Action;
use crate::tui::widgets::{Paragraph, Spot};

impl Conversation {
    pub fn select(&mut self, item: Option<usize>) {
        self.selected = item.filter(|&at| at < self.items.len());
        self.text.flagged = self.selected.map_or(0..0, |at| self.items[at].paragraphs.clone());
    }

    pub fn select_last_in_view(&mut self) {
        let end = self.text.visible_paragraphs().end;
        self.select(self.items.partition_point(|item| item.paragraphs.start < end).checked_sub(1));
    }

    /// The innermost one.
    pub fn item_at(&self, paragraph: usize) -> Option<usize> {
        let before = self.items.partition_point(|item| item.paragraphs.start <= paragraph);
        self.items[..before].iter().rposition(|item| item.paragraphs.contains(&paragraph))
    }

    /// Up and down go from item to item, by way of any part of this one that is out of view.
    pub fn travel(&mut self, action: Action) {
        let Some(at) = self.selected.filter(|_| matches!(action, Action::Up | Action::Down)) else {
            self.text.act(action);
            self.text.layout(self.text.area());
            let is_lost = |&at: &usize| !self.text.shows_any_of(&self.items[at].paragraphs);
            if action == Action::Top {
                self.select(self.selected.and(Some(0)));
            } else if self.selected.is_some_and(|at| action == Action::Bottom || is_lost(&at)) {
                self.select_last_in_view();
            }
            return;
        };
        let next = at.checked_add_signed(if action == Action::Up { -1 } else { 1 });
        let next = next.filter(|&next| next < self.items.len());
        let is_near = |conversation: &Self, next: usize| {
            conversation.text.shows_any_of(&conversation.items[next].paragraphs)
        };
        if !next.is_some_and(|next| is_near(self, next)) {
            self.text.act(if action == Action::Up { Action::ScrollUp } else { Action::ScrollDown });
        }
        self.select(next.filter(|&next| is_near(self, next)).or(Some(at)));
    }

    pub fn jump_to_prompt(&mut self, earlier: bool) {
        let top = self.text.visible_paragraphs().start;
        let from = self.selected.map_or(top, |at| self.items[at].paragraphs.start);
        let mut prompts = self
            .items
            .iter()
            .enumerate()
            .filter(|(_, item)| matches!(item.content, ItemContent::Prompt(_)));
        let found = if earlier {
            prompts.rfind(|(_, item)| item.paragraphs.start < from)
        } else {
            prompts.find(|(_, item)| item.paragraphs.start > from)
        };
        match found.map(|(at, item)| (at, item.paragraphs.start)) {
            Some((at, paragraph)) => {
                self.text.scroll_to(paragraph);
                self.select(self.selected.and(Some(at)));
            }
            None => self.text.act(if earlier { Action::Top } else { Action::Bottom }),
        }
    }

    pub fn toggle(&mut self, item: Option<usize>) {
        let Some(at) = item.or(self.selected) else { return };
        self.text.hold();
        self.set_open(at, !self.items[at].is_open);
        if self.items[at].content.render(false).is_some() {
            self.text.reveal((self.items[at].paragraphs.start, 0));
        }
    }

    pub fn toggle_all(&mut self) {
        self.shows_details ^= true;
        for at in 0..self.items.len() {
            self.set_open(at, self.shows_details);
        }
    }

    /// Returns the record with which the selected tool call ended.
    pub fn selected_call(&self) -> Option<uuid::Uuid> {
        if let ItemContent::Call(call) = &self.items[self.selected?].content {
            call.end
        } else {
            None
        }
    }

    /// The selected item, or else the last reply.
    pub fn text_to_copy(&self) -> Option<String> {
        let last_reply =
            || self.items.iter().rfind(|item| matches!(item.content, ItemContent::Reply(_)));
        let item = self.selected.map(|at| &self.items[at]).or_else(last_reply)?;
        item.content
            .source()
            .or_else(|| Some(self.text.paragraphs.get(item.paragraphs.start)?.text().into()))
    }

    /// All of it, unfolded, as plain text.
    pub fn plain_text(&self) -> String {
        (0..self.text.paragraphs.len())
            .map(|at| self.with_unfolded(at, Paragraph::as_plain_text))
            .collect()
    }

    /// Marks the match nearest to `from`, going round the ends. It ignores case unless `query` has
    /// a capital.
    pub fn find(&mut self, query: &str, from: Spot, earlier: bool) -> bool {
        self.text.marked = None;
        if let Some(at) = self.opened_by_search.take() {
            self.set_open(at, false);
        }
        let pattern = RegexBuilder::new(&regex::escape(query))
            .case_insensitive(!query.contains(char::is_uppercase))
            .build();
        let found = pattern
            .ok()
            .filter(|_| !query.is_empty())
            .and_then(|pattern| self.nearest_match(&pattern, from, earlier));
        let Some((paragraph, bytes)) = found else { return false };
        let item = self.item_at(paragraph);
        let shown = self.text.paragraphs[paragraph].text().len();
        if let Some(at) = item.filter(|_| {
            self.with_unfolded(paragraph, |whole| {
                whole.text().len() != shown
                    || whole.one_row_keeping != self.text.paragraphs[paragraph].one_row_keeping
            })
        }) {
            self.set_open(at, true);
            self.opened_by_search = Some(at);
        }
        self.select(item.or(self.selected));
        self.text.marked = Some((paragraph, bytes.start)..(paragraph, bytes.end));
        self.text.reveal((paragraph, bytes.start));
        true
    }

    fn nearest_match(
        &self,
        pattern: &Regex,
        from: Spot,
        earlier: bool,
    ) -> Option<(usize, Range<usize>)> {
        let count = self.text.paragraphs.len();
        let from = from.min((count.checked_sub(1)?, usize::MAX));
        (0..=count).find_map(|steps| {
            let at = (from.0 + if earlier { count - steps } else { steps }) % count;
            let is_beyond =
                |start: usize| steps > 0 || if earlier { start < from.1 } else { start > from.1 };
            self.with_unfolded(at, |paragraph| {
                let mut matches =
                    pattern.find_iter(paragraph.text()).filter(|found| is_beyond(found.start()));
                Some((at, if earlier { matches.last() } else { matches.next() }?.range()))
            })
        })
    }

    fn with_unfolded<T>(&self, paragraph: usize, look: impl FnOnce(&Paragraph) -> T) -> T {
        let before = self.items.partition_point(|item| item.paragraphs.start <= paragraph);
        let folded = self.items[..before]
            .last()
            .filter(|item| !item.is_open && item.paragraphs.contains(&paragraph));
        let unfold = |ConversationItem { paragraphs, content, .. }: &ConversationItem| {
            Some(content.render(true)?.swap_remove(paragraph - paragraphs.start))
        };
        look(folded.and_then(unfold).as_ref().unwrap_or(&self.text.paragraphs[paragraph]))
    }
}
