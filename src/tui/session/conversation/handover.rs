//! A conversation that is made afresh from the log carries on from the one that was showing.

use super::Conversation;
use super::item::ItemContent;
use crate::message::Channel;

impl Conversation {
    /// Whether its first row was in view when it was last laid out.
    pub fn is_at_top(&self) -> bool {
        self.text.area().height > 0 && !self.text.has_more_above()
    }

    /// The two hold more or less of the same session, so their ends line up. Of the old one's
    /// notices, this has the first `notices_had`.
    pub fn take_over_from(&mut self, old: &mut Self, notices_had: usize) {
        for (_, notice) in old.notices.iter().skip(notices_had) {
            self.notice(notice);
        }
        self.notices = std::mem::take(&mut old.notices);
        if let Some(reply) = &old.streaming {
            self.stream(Channel::Reasoning, 0, old.text.paragraphs[reply.reasoning].text());
            self.stream(Channel::Text, 0, &reply.source);
        }
        if old.shows_details {
            self.toggle_all();
        }
        for (&new, &open) in self.open_calls.iter().rev().zip(old.open_calls.iter().rev()) {
            self.items[new].content =
                std::mem::replace(&mut old.items[open].content, ItemContent::Code);
        }
        for (new, old) in (0..self.items.len()).rev().zip(old.items.iter().rev()) {
            if self.items[new].is_open != old.is_open || self.open_calls.contains(&new) {
                self.set_open(new, old.is_open);
            }
        }
        self.render_reply();
        old.render_reply();
        let from_end = |paragraph: usize| {
            (self.text.paragraphs.len() + paragraph).saturating_sub(old.text.paragraphs.len())
        };
        self.text.anchor = old.text.anchor.map(|(paragraph, offset)| (from_end(paragraph), offset));
        self.select(
            old.selected.and_then(|item| (self.items.len() + item).checked_sub(old.items.len())),
        );
        self.text.layout(old.text.area());
    }
}
