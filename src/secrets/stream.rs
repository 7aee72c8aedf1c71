//! Masks text that arrives in pieces, by holding back whatever could be the start of a secret.

use bstr::ByteSlice;

use super::{Author, Secrets, with_masks};

/// What makes a word a password stands no further before it than this.
const CONTEXT_BYTES: usize = 120;

pub struct StreamMask {
    secrets: Secrets,
    author: Author,
    /// This is the end of what has been handed on, and then all that is held back.
    text: String,
    handed_on: usize,
}

impl StreamMask {
    pub(super) fn new(secrets: Secrets, author: Author) -> Self {
        Self { secrets, author, text: String::new(), handed_on: 0 }
    }

    /// Returns the text that can be shown by now.
    pub fn push(&mut self, piece: &str) -> String {
        self.text += piece;
        let finder = self.secrets.finder();
        let undecided = finder.undecided_from(self.text.as_bytes(), self.author == Author::Model);
        self.hand_on(self.text.floor_char_boundary(undecided))
    }

    pub fn finish(&mut self) -> String {
        let rest = self.hand_on(self.text.len());
        self.text.clear();
        self.handed_on = 0;
        rest
    }

    fn hand_on(&mut self, mut end: usize) -> String {
        if end <= self.handed_on {
            return String::new();
        }
        let mut places = self.secrets.places_before(self.text.as_bytes(), self.author, end);
        if let Some(cut) = places.pop_if(|place| place.end > end) {
            end = cut.start.max(self.handed_on);
        }
        places.retain(|place| place.end > self.handed_on);
        for place in &mut places {
            *place = place.start.saturating_sub(self.handed_on)..place.end - self.handed_on;
        }
        let masked = with_masks(&self.text.as_bytes()[self.handed_on..end], &places);
        let masked = masked.to_str_lossy().into_owned();
        let forgotten = self.text.floor_char_boundary(end.saturating_sub(CONTEXT_BYTES));
        self.text.drain(..forgotten);
        self.handed_on = end - forgotten;
        masked
    }
}
