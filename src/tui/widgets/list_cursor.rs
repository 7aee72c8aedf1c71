//! The selected row of a list, and the rows that show around it.

use std::ops::Range;

use crate::tui::input::Action;

#[derive(Default)]
pub struct ListCursor {
    pub index: usize,
    top: usize,
    height: usize,
    length: usize,
}

impl ListCursor {
    pub fn act(&mut self, action: Action, length: usize) {
        let moved = self.index.saturating_add_signed(action.distance(self.height).unwrap_or(0));
        self.index = moved.min(length.saturating_sub(1));
    }

    pub fn layout(&mut self, length: usize, height: usize) {
        self.length = length;
        self.height = height;
        self.index = self.index.min(length.saturating_sub(1));
        let lowest = (self.index + 1).saturating_sub(height.max(1));
        self.top = self.top.min(length.saturating_sub(height)).clamp(lowest, self.index);
    }

    /// Counts from the top row in view, and returns whether there is such a row.
    pub fn select_row(&mut self, row: usize) -> bool {
        let Some(index) = self.visible().nth(row) else { return false };
        self.index = index;
        true
    }

    pub fn visible(&self) -> Range<usize> {
        self.top..self.length.min(self.top + self.height)
    }
}
