//! A table as text of a given width, with each cell wrapped in its column.

use std::ops::Range;

use crate::text::wrap;

const GAP: &str = "  ";
const NARROWEST_COLUMN: usize = 4;

pub struct Table {
    pub is_right_aligned: Vec<bool>,
    /// The first is the heading.
    pub rows: Vec<Vec<String>>,
}

impl Table {
    /// Returns the text, and where in it the rule below the heading is.
    pub fn lay_out(&self, width: usize) -> (String, Range<usize>) {
        let widths = self.widths(width);
        let mut text = String::new();
        let mut rule = 0..0;
        for (at, row) in self.rows.iter().enumerate() {
            let wrapped = |(cell, &width): (&String, &usize)| {
                wrap::rows(cell, 0, width).map(|it| cell[it].trim_end().to_string()).collect()
            };
            let cells: Vec<Vec<String>> = row.iter().zip(&widths).map(wrapped).collect();
            for line in 0..cells.iter().map(Vec::len).max().unwrap_or(0) {
                let padded = cells.iter().zip(&widths).zip(&self.is_right_aligned).map(
                    |((cell, width), &is_right)| {
                        let part = cell.get(line).map_or("", String::as_str);
                        let padding = " ".repeat(width.saturating_sub(wrap::width(part)));
                        if is_right { padding + part } else { format!("{part}{padding}") }
                    },
                );
                text.extend([padded.collect::<Vec<_>>().join(GAP).trim_end(), "\n"]);
            }
            if at == 0 {
                let line =
                    widths.iter().map(|&width| "─".repeat(width)).collect::<Vec<_>>().join(GAP);
                rule = text.len()..text.len() + line.len();
                text.extend([&line, "\n"]);
            }
        }
        text.pop();
        (text, rule)
    }

    /// Narrow columns get all that they need, and the others share the rest.
    fn widths(&self, width: usize) -> Vec<usize> {
        let count = self.is_right_aligned.len();
        let widest = |column| {
            self.rows
                .iter()
                .filter_map(|row| row.get(column))
                .map(|it: &String| wrap::width(it))
                .max()
        };
        let mut widths: Vec<usize> =
            (0..count).map(|column| widest(column).unwrap_or(0).max(1)).collect();
        let mut order = Vec::from_iter(0..count);
        let mut room = (width + GAP.len()).saturating_sub(count * GAP.len());
        order.sort_by_key(|&column| widths[column]);
        for (done, column) in order.into_iter().enumerate() {
            widths[column] = widths[column].min((room / (count - done)).max(NARROWEST_COLUMN));
            room = room.saturating_sub(widths[column]);
        }
        widths
    }
}
