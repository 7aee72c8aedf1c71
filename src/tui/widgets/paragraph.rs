//! Styled text that wraps itself when it is first shown.

use std::ops::Range;

use super::table::Table;
use crate::text::wrap;
use crate::tui::look::{Canvas, Role, Span};

/// A table has this width until it is first shown.
const USUAL_TABLE_WIDTH: usize = 120;

#[derive(Default)]
pub struct Paragraph {
    /// Before the first row. Later rows are indented to match, and repeat only its bars.
    pub gutter: Vec<Span>,
    pub role: Role,
    /// Styles for parts of the text, later ones over earlier ones.
    pub marks: Vec<(Range<usize>, Role)>,
    /// The language of code that has yet to be coloured.
    pub language: Option<String>,
    pub has_gap_above: bool,

    /// If it is set, the paragraph takes one row, and is cut just before this many last bytes.
    pub one_row_keeping: Option<usize>,
    /// The text of a table is made anew for each width.
    table: Option<Box<Table>>,
    text: String,
    rows: Vec<Range<usize>>,
    /// The width that `rows` were made for, and how much of the text they cover.
    wrapped: (usize, usize),
}

impl Paragraph {
    pub fn new(role: Role, text: impl Into<String>) -> Self {
        Self { role, text: text.into(), ..Self::default() }
    }

    pub fn led_by(mut self, role: Role, gutter: impl Into<String>) -> Self {
        self.gutter.push((role, gutter.into()));
        self
    }

    pub fn after_gap(self) -> Self {
        Self { has_gap_above: true, ..self }
    }

    pub fn with_suffix(mut self, role: Role, suffix: &str) -> Self {
        self.append([role], suffix);
        self
    }

    pub fn append(&mut self, roles: impl IntoIterator<Item = Role>, text: &str) {
        let range = self.text.len()..self.text.len() + text.len();
        self.marks.extend(roles.into_iter().map(|role| (range.clone(), role)));
        self.text.push_str(text);
    }

    /// Replaces the text from `offset` on. Text that only grows is not wrapped again.
    pub fn write_at(&mut self, offset: usize, text: &str) {
        if offset < self.text.len() {
            self.text.truncate(self.text.floor_char_boundary(offset));
            self.rows.clear();
            self.wrapped = (0, 0);
        }
        self.text.push_str(text);
    }

    pub fn show_table(&mut self, table: Table) {
        self.table = Some(table.into());
        self.lay_out_table(USUAL_TABLE_WIDTH);
    }

    fn lay_out_table(&mut self, width: usize) {
        if let Some((text, rule)) = self.table.as_ref().map(|table| table.lay_out(width)) {
            self.text = text;
            self.marks = vec![(0..rule.start, Role::MarkupBold), (rule, Role::Muted)];
        }
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// With its gap and the first line's gutter. Bars are left out, so that code can be copied.
    pub fn as_plain_text(&self) -> String {
        if !self.shows() {
            return String::new();
        }
        let gutter: String = self.gutter.iter().map(|(_, text)| text.replace('│', " ")).collect();
        let text = self.text.replace('\n', &format!("\n{}", " ".repeat(self.indent())));
        format!("{}{gutter}{text}\n", if self.has_gap_above { "\n" } else { "" })
    }

    fn indent(&self) -> usize {
        self.gutter.iter().map(|(_, text)| wrap::width(text)).sum()
    }

    /// One with neither text nor gutter takes no room.
    pub fn shows(&self) -> bool {
        !(self.text.is_empty() && self.gutter.is_empty())
    }

    /// The row, as [`Self::height`] counts them, that has the byte at `offset`.
    pub fn row_of(&self, offset: usize) -> usize {
        self.rows.partition_point(|row| row.start <= offset).saturating_sub(1)
            + usize::from(self.has_gap_above)
    }

    /// The grapheme that is drawn at a column of a row, or else the row's nearer end.
    pub fn bytes_at(&self, row: usize, column: usize) -> Range<usize> {
        let Some(row) = self.row(row) else { return 0..0 };
        let Some(mut left) = column.checked_sub(self.indent()) else { return row.start..row.start };
        let under = wrap::glyphs(&self.text[row.clone()])
            .find(|glyph| left.checked_sub(glyph.width).map(|rest| left = rest).is_none());
        under.map_or(row.end..row.end, |glyph| {
            row.start + glyph.offset..row.start + glyph.offset + glyph.source.len()
        })
    }

    pub fn height(&mut self, width: usize) -> usize {
        if !self.shows() {
            return 0;
        }
        let width = width.saturating_sub(self.indent()).max(1);
        if self.wrapped.0 != width {
            self.lay_out_table(width);
        }
        if self.one_row_keeping.is_some() {
            self.rows = Vec::from_iter(Some(0..self.text.len()));
        } else if self.wrapped != (width, self.text.len()) {
            let settled =
                if self.wrapped.0 == width { self.rows.len().saturating_sub(2) } else { 0 };
            let from = self.rows.get(settled).map_or(0, |row| row.start);
            self.rows.truncate(settled);
            self.rows.extend(wrap::rows(&self.text, from, width));
            self.wrapped = (width, self.text.len());
        }
        self.rows.len() + usize::from(self.has_gap_above)
    }

    /// `None` for the gap.
    pub fn row(&self, row: usize) -> Option<&Range<usize>> {
        self.rows.get(row.checked_sub(self.has_gap_above.into())?)
    }

    /// Draws one of the rows that [`Self::height`] counted.
    pub fn draw_line(&self, canvas: &Canvas, y: usize, row: usize) {
        self.draw_marked_line(canvas, y, row, 0..0);
    }

    pub fn draw_marked_line(&self, canvas: &Canvas, y: usize, row: usize, marked: Range<usize>) {
        let Some(row) = self.row(row) else { return };
        if row.start == 0 {
            canvas.print_spans(0, y, &self.gutter);
        } else {
            self.gutter.iter().fold(0, |x, (role, text)| {
                if text.starts_with('│') {
                    canvas.print(x, y, text, *role)
                } else {
                    x + wrap::width(text)
                }
            });
        }
        let mut x = self.indent();
        let marked = (marked, Role::Selection);
        let room = canvas.area.width.saturating_sub(x);
        let Some(kept) = self.one_row_keeping.filter(|_| wrap::width(&self.text) > room) else {
            self.draw_text(canvas, (x, y), row.clone(), &marked);
            return;
        };
        let (head, tail) = self.text.split_at(self.text.len() - kept);
        let head_room = room.saturating_sub(wrap::width(tail)).max(room / 2);
        for (start, text, room) in
            [(0, head, head_room), (head.len(), tail, room - head_room.min(wrap::width(head)))]
        {
            let length = wrap::fitting(text, room);
            x = self.draw_text(canvas, (x, y), start..start + length, &marked);
            x = canvas.print(x, y, if length < text.len() { "…" } else { "" }, Role::Muted);
        }
    }

    /// Returns the column after it.
    fn draw_text(
        &self,
        canvas: &Canvas,
        (mut x, y): (usize, usize),
        part: Range<usize>,
        marked: &(Range<usize>, Role),
    ) -> usize {
        let shows_syntax = canvas.theme.shows_syntax_on(self.role);
        let mut marks: Vec<_> = self.marks.iter().chain([marked]).collect();
        marks.retain(|(marked, role)| {
            marked.start < part.end
                && part.start < marked.end
                && (shows_syntax || !role.is_syntax())
        });
        let roles = |at| {
            marks.iter().filter(move |(marked, _)| marked.contains(&at)).map(|(_, role)| *role)
        };
        let mut draw = |piece: Range<usize>| {
            let style = canvas.theme.style([self.role].into_iter().chain(roles(piece.start)));
            x = canvas.print_styled(x, y, &self.text[piece], style);
        };
        let edge_after = |at: usize| {
            let edges = marks.iter().flat_map(|(marked, _)| [marked.start, marked.end]);
            edges.filter(|&edge| edge > at).min().unwrap_or(usize::MAX)
        };
        // Styles change only between graphemes, so that the row is as wide as it was measured.
        let mut start = part.start;
        let mut edge = edge_after(start);
        for glyph in wrap::glyphs(&self.text[part.clone()]).take_while(|_| !marks.is_empty()) {
            let at = part.start + glyph.offset;
            if at >= edge {
                draw(std::mem::replace(&mut start, at)..at);
                edge = edge_after(at);
            }
        }
        draw(start..part.end);
        x
    }
}
