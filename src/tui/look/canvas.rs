//! The one way in which text reaches the screen: measured, clipped and made safe.

use cursive::style::Style;
use cursive::{Printer, Vec2};

use super::layout::Area;
use super::theme::{Role, Theme};
use crate::text::wrap;

/// A piece of a line.
pub type Span = (Role, String);

#[derive(Clone, Copy)]
pub struct Canvas<'a> {
    printer: &'a Printer<'a, 'a>,
    pub theme: &'a Theme,
    pub area: Area,
}

impl<'a> Canvas<'a> {
    pub fn new(printer: &'a Printer<'a, 'a>, theme: &'a Theme) -> Self {
        Self { printer, theme, area: Area::of(printer.output_size) }
    }

    /// `area` is in the screen's coordinates.
    pub fn at(self, area: Area) -> Self {
        Self { area, ..self }
    }

    /// Returns the column after the text.
    pub fn print(&self, x: usize, y: usize, text: &str, role: Role) -> usize {
        self.print_styled(x, y, text, self.theme.style([role]))
    }

    pub fn print_styled(&self, mut x: usize, y: usize, text: &str, style: Style) -> usize {
        if y >= self.area.height {
            return x;
        }
        self.printer.with_style(style, |printer| {
            let put = |x, text: &str| printer.print((self.area.x + x, self.area.y + y), text);
            if text.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
                put(x, &text[..text.len().min(self.area.width.saturating_sub(x))]);
                x += text.len();
                return;
            }
            // One at a time, because cursive measures some strings otherwise than it draws them.
            for glyph in wrap::glyphs(text) {
                x += glyph.width;
                if x > self.area.width {
                    return;
                }
                put(x - glyph.width, &glyph.shown);
            }
        });
        x
    }

    pub fn print_spans(&self, x: usize, y: usize, spans: &[Span]) -> usize {
        spans.iter().fold(x, |x, (role, text)| self.print(x, y, text, *role))
    }

    pub fn fill_row(&self, y: usize, role: Role) {
        self.print(0, y, &" ".repeat(self.area.width), role);
    }

    pub fn clear(&self) {
        for y in 0..self.area.height {
            self.fill_row(y, Role::Text);
        }
    }

    pub fn clear_screen(&self) {
        if self.theme.has_background() { self.clear() } else { self.printer.clear() }
    }

    /// Marks what has been drawn from one cell to another, in reading order, and returns its text.
    pub fn mark(&self, from: Vec2, to: Vec2) -> String {
        let Area { x: left, y: top, width, .. } = self.area;
        let row = |y: usize| {
            let columns =
                if y == from.y { from.x } else { 0 }..if y == to.y { to.x + 1 } else { width };
            let text: String = self.printer.on_window(|window| {
                columns
                    .clone()
                    .filter_map(|x| {
                        Some(window.cell_at((left + x, top + y).into())?.text().to_string())
                    })
                    .collect()
            });
            self.print(columns.start, y, &text, Role::Selection);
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
        if right > 0 {
            self.printer.with_style(self.theme.style([role]), |printer| {
                for x in [0, right] {
                    printer.print_vline(
                        (self.area.x + x, self.area.y + 1),
                        bottom.saturating_sub(1),
                        down,
                    );
                }
            });
        }
        let title = format!(" {} ", wrap::clip(title, self.area.width.saturating_sub(4)));
        self.print(1, 0, &title, if role == Role::Border { Role::Heading } else { role });
        self.at(self.area.inner())
    }

    pub fn rule(&self, y: usize, [left, across, right]: [&str; 3], role: Role) {
        if y < self.area.height && self.area.width >= 2 {
            self.printer.with_style(self.theme.style([role]), |printer| {
                printer.print_hline((self.area.x, self.area.y + y), self.area.width, across);
            });
            self.print(0, y, left, role);
            self.print(self.area.width - 1, y, right, role);
        }
    }
}
