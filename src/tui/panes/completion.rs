//! The list above the prompt that offers to finish a command or a file's name.

use crate::text::wrap;
use crate::tui::canvas::Canvas;
use crate::tui::layout::Area;
use crate::tui::theme::Role;
use crate::tui::widgets::ListCursor;

const MOST_ROWS: usize = 8;

#[derive(Default)]
pub struct Completion {
    /// The word before the cursor that the offers are for.
    pub word: String,
    /// What would replace it, each with a description.
    pub offers: Vec<(String, String)>,
    pub list_cursor: ListCursor,
    area: Area,
}

impl Completion {
    pub fn selected(&self) -> Option<&str> {
        self.offers.get(self.list_cursor.index).map(|(text, _)| &**text)
    }

    /// Takes the bottom of `area`, and returns the rest.
    pub fn layout(&mut self, area: Area) -> Area {
        let rest;
        (rest, self.area) =
            area.split_bottom(self.offers.len().min(MOST_ROWS).min(area.height.saturating_sub(1)));
        self.list_cursor.layout(self.offers.len(), self.area.height);
        rest
    }

    pub fn draw(&self, canvas: Canvas) {
        let canvas = canvas.at(self.area);
        let column = self.offers.iter().map(|(text, _)| wrap::width(text) + 4).max().unwrap_or(0);
        for (y, at) in self.list_cursor.visible().enumerate() {
            let (text, description) = &self.offers[at];
            let (marker, [role, muted]) = match at == self.list_cursor.index {
                true => ("▸", [Role::Selection; 2]),
                false => (" ", [Role::Text, Role::Muted]),
            };
            canvas.fill_row(y, role);
            canvas.print(0, y, &wrap::clip(&format!("{marker} {text}"), self.area.width), role);
            canvas.print(
                column,
                y,
                &wrap::clip(description, self.area.width.saturating_sub(column)),
                muted,
            );
        }
    }
}
