//! A frame as the pieces of text in each row. It is cheap to make and to compare, so only a row
//! that is new need be turned into cells.

use std::ops::Range;

use cursive::style::Style;
use cursive::{Printer, Vec2};

use crate::text::wrap;

#[derive(Default)]
pub struct Sketch {
    pub rows: Vec<SketchRow>,
    width: usize,
}

/// Later strokes lie over earlier ones.
#[derive(Clone, Default, PartialEq)]
pub struct SketchRow {
    text: String,
    strokes: Vec<Stroke>,
}

#[derive(Clone, PartialEq)]
struct Stroke {
    columns: Range<usize>,
    bytes: Range<usize>,
    style: Style,
    /// Its text is one narrow character, which is in each of its columns.
    is_repeated: bool,
}

impl Sketch {
    pub fn size(&self) -> Vec2 {
        Vec2::new(self.width, self.rows.len())
    }

    /// Blanks it, and keeps its memory for the next frame.
    pub fn start(&mut self, size: Vec2) {
        self.width = size.x;
        self.rows.resize_with(size.y, SketchRow::default);
        for row in &mut self.rows {
            row.text.clear();
            row.strokes.clear();
        }
    }

    /// What does not fit the columns is left off.
    pub fn write(&mut self, y: usize, columns: Range<usize>, text: &str, style: Style) {
        self.add(y, columns, text, style, false);
    }

    pub fn repeat(&mut self, y: usize, columns: Range<usize>, character: &str, style: Style) {
        self.add(y, columns, character, style, true);
    }

    fn add(&mut self, y: usize, columns: Range<usize>, text: &str, style: Style, repeats: bool) {
        let columns = columns.start..columns.end.min(self.width);
        let Some(row) = self.rows.get_mut(y).filter(|_| !columns.is_empty()) else { return };
        let bytes = row.text.len()..row.text.len() + text.len();
        row.text += text;
        row.strokes.push(Stroke { columns, bytes, style, is_repeated: repeats });
    }

    /// Returns what shows in those columns of a row.
    pub fn text_at(&self, y: usize, columns: Range<usize>) -> String {
        let Some(row) = self.rows.get(y) else { return String::new() };
        let mut cells = vec![" ".to_string(); self.width];
        for stroke in &row.strokes {
            let text = &row.text[stroke.bytes.clone()];
            if stroke.is_repeated {
                cells[stroke.columns.clone()].fill(text.into());
                continue;
            }
            for (x, glyph) in placed(text, stroke.columns.clone()) {
                cells[x..x + glyph.width].fill(String::new());
                cells[x] = glyph.shown.into();
            }
        }
        cells.get(columns).unwrap_or_default().concat()
    }
}

impl SketchRow {
    /// Draws it on the printer's first row.
    pub fn print(&self, printer: &Printer) {
        for Stroke { columns, bytes, style, is_repeated } in &self.strokes {
            let text = &self.text[bytes.clone()];
            printer.with_style(*style, |printer| {
                if *is_repeated {
                    printer.print_hline((columns.start, 0), columns.len(), text);
                } else if is_printable_ascii(text) {
                    printer.print((columns.start, 0), &text[..text.len().min(columns.len())]);
                } else {
                    // cursive measures some strings otherwise than it draws them.
                    for (x, glyph) in placed(text, columns.clone()) {
                        printer.print((x, 0), &glyph.shown);
                    }
                }
            });
        }
    }
}

pub fn is_printable_ascii(text: &str) -> bool {
    text.bytes().all(|byte| matches!(byte, b' '..=b'~'))
}

/// Returns the glyphs that fit the columns, each with its first.
fn placed(text: &str, columns: Range<usize>) -> impl Iterator<Item = (usize, wrap::Glyph<'_>)> {
    let mut next = columns.start;
    wrap::glyphs(text).map_while(move |glyph| {
        let x = next;
        next += glyph.width;
        (next <= columns.end).then_some((x, glyph))
    })
}
