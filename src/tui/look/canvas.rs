//! The one way in which text reaches the screen: measured, clipped and made safe.

use std::cell::RefCell;
use std::ops::Range;

use cursive::Vec2;
use cursive::style::Style;

use super::layout::Area;
use super::sketch::{Sketch, is_printable_ascii};
use super::theme::{Role, Theme};
use crate::text::wrap;

/// A piece of a line.
pub type Span = (Role, String);

#[derive(Clone, Copy)]
pub struct Canvas<'a> {
    sketch: &'a RefCell<Sketch>,
    pub theme: &'a Theme,
    pub area: Area,
}

impl<'a> Canvas<'a> {
    pub fn new(sketch: &'a RefCell<Sketch>, theme: &'a Theme) -> Self {
        Self { sketch, theme, area: Area::of(sketch.borrow().size()) }
    }

    /// `area` is in the screen's coordinates.
    pub fn at(self, area: Area) -> Self {
        Self { area, ..self }
    }

    /// Returns the column after the text.
    pub fn print(&self, x: usize, y: usize, text: &str, role: Role) -> usize {
        self.print_styled(x, y, text, self.theme.style([role]))
    }

    pub fn print_styled(&self, x: usize, y: usize, text: &str, style: Style) -> usize {
        if y >= self.area.height {
            return x;
        }
        let mut end = x;
        let mut bytes = 0;
        if is_printable_ascii(text) {
            end += text.len();
            bytes = text.len().min(self.area.width.saturating_sub(x));
        } else {
            for glyph in wrap::glyphs(text) {
                end += glyph.width;
                if end > self.area.width {
                    break;
                }
                bytes += glyph.source.len();
            }
        }
        let columns = self.on_screen(x..end);
        self.sketch.borrow_mut().write(self.area.y + y, columns, &text[..bytes], style);
        end
    }

    fn repeat(&self, columns: Range<usize>, y: usize, character: &str, style: Style) {
        if y < self.area.height {
            let columns = self.on_screen(columns);
            self.sketch.borrow_mut().repeat(self.area.y + y, columns, character, style);
        }
    }

    fn on_screen(&self, columns: Range<usize>) -> Range<usize> {
        self.area.x + columns.start..self.area.x + columns.end.min(self.area.width)
    }

    pub fn print_spans(&self, x: usize, y: usize, spans: &[Span]) -> usize {
        spans.iter().fold(x, |x, (role, text)| self.print(x, y, text, *role))
    }

    pub fn fill_row(&self, y: usize, role: Role) {
        self.repeat(0..self.area.width, y, " ", self.theme.style([role]));
    }

    pub fn clear(&self) {
        for y in 0..self.area.height {
            self.fill_row(y, Role::Text);
        }
    }

    /// Marks what has been drawn from one cell to another, in reading order, and returns its text.
    pub fn mark(&self, from: Vec2, to: Vec2) -> String {
        let row = |y: usize| {
            let start = if y == from.y { from.x } else { 0 };
            let end = if y == to.y { to.x + 1 } else { self.area.width };
            let text = self.sketch.borrow().text_at(self.area.y + y, self.on_screen(start..end));
            self.print(start, y, &text, Role::Selection);
            text.trim_end().to_string()
        };
        (from.y..=to.y).map(row).collect::<Vec<_>>().join("\n")
    }

    /// For a pane that has nothing else to show.
    pub fn placeholder(&self, text: &str) {
        self.wrapped(text, Role::Muted);
    }

    pub fn wrapped(&self, text: &str, role: Role) {
        for (y, row) in wrap::rows(text, 0, self.area.width).take(self.area.height).enumerate() {
            self.print(0, y, &text[row], role);
        }
    }

    /// Draws a border, heavy if it has the focus, and returns the canvas inside it.
    pub fn frame(self, title: &str, role: Role, is_focused: bool) -> Self {
        let [top_left, top_right, bottom_left, bottom_right, across, down] = if is_focused {
            ["┏", "┓", "┗", "┛", "━", "┃"]
        } else {
            ["┌", "┐", "└", "┘", "─", "│"]
        };
        let right = self.area.width.saturating_sub(1);
        let bottom = self.area.height.saturating_sub(1);
        self.rule(0, [top_left, across, top_right], role);
        self.rule(bottom, [bottom_left, across, bottom_right], role);
        let style = self.theme.style([role]);
        for y in (1..bottom).filter(|_| right > 0) {
            self.repeat(0..1, y, down, style);
            self.repeat(right..right + 1, y, down, style);
        }
        let title = format!(" {} ", wrap::clip(title, self.area.width.saturating_sub(4)));
        self.print(1, 0, &title, if role == Role::Border { Role::Heading } else { role });
        self.at(self.area.inner())
    }

    pub fn rule(&self, y: usize, [left, across, right]: [&str; 3], role: Role) {
        if y < self.area.height && self.area.width >= 2 {
            self.repeat(0..self.area.width, y, across, self.theme.style([role]));
            self.print(0, y, left, role);
            self.print(self.area.width - 1, y, right, role);
        }
    }
}
