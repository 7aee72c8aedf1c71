//! A table that fits the terminal.

use std::io::{self, Write};

use crossterm::style::Stylize;
use unicode_width::UnicodeWidthStr;

use super::output::{line, terminal_width};
use crate::text::printable::printable;
use crate::text::wrap;

/// Columns of figures after a column of names.
pub struct Grid {
    /// Each title, and how soon its column is dropped on a narrow terminal; 0 is never.
    columns: Vec<(String, u8)>,
    rows: Vec<Vec<String>>,
}

impl Grid {
    const GAP: usize = 2;
    const NARROWEST_NAME: usize = 24;

    pub fn new(columns: &[(&str, u8)]) -> Self {
        Self {
            columns: columns.iter().map(|&(title, rank)| (title.into(), rank)).collect(),
            rows: Vec::new(),
        }
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = String>) {
        self.rows.push(
            cells.into_iter().map(|cell| printable(&cell).replace(['\n', '\t'], " ")).collect(),
        );
    }

    pub fn print(&self) -> io::Result<()> {
        let mut lines = self.lines(terminal_width()).into_iter();
        let heading = lines.next().unwrap_or_default();
        let is_plain = terminal_width().is_none()
            || std::env::var_os("NO_COLOR").is_some_and(|v| !v.is_empty());
        writeln!(io::stdout(), "{}", if is_plain { heading } else { heading.bold().to_string() })?;
        for text in lines {
            line(&text)?;
        }
        Ok(())
    }

    fn lines(&self, room: Option<usize>) -> Vec<String> {
        let titles: Vec<String> = self.columns.iter().map(|(title, _)| title.clone()).collect();
        let rows = || [&titles].into_iter().chain(&self.rows);
        let widest = |column: usize| rows().map(|row| row[column].width()).max().unwrap_or(0);
        let mut figures: Vec<(usize, usize)> =
            (1..titles.len()).map(|column| (column, widest(column))).collect();
        let room_for_names = |figures: &[(usize, usize)]| {
            room.unwrap_or(usize::MAX)
                .saturating_sub(figures.iter().map(|(_, width)| width + Self::GAP).sum())
        };
        while room_for_names(&figures) < widest(0).min(Self::NARROWEST_NAME)
            && let Some(at) = (0..figures.len()).max_by_key(|&at| self.columns[figures[at].0].1)
            && self.columns[figures[at].0].1 > 0
        {
            figures.remove(at);
        }
        let name_width = widest(0).min(room_for_names(&figures));
        let line = |row: &Vec<String>| {
            let name = wrap::clip(&row[0], name_width);
            let mut line = format!("{name}{}", " ".repeat(name_width.saturating_sub(name.width())));
            for &(column, width) in &figures {
                line += &format!(
                    "{}{}",
                    " ".repeat(width + Self::GAP - row[column].width()),
                    row[column]
                );
            }
            line.trim_end().to_string()
        };
        rows().map(line).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_narrow_terminal_loses_the_least_needed_columns_first() {
        let mut grid = Grid::new(&[("model", 0), ("calls", 2), ("hit", 1), ("cost", 0)]);
        grid.row(["a-long-name", "12", "7%", "−"].map(String::from));
        assert_eq!(
            grid.lines(None),
            ["model        calls  hit  cost", "a-long-name     12   7%     −"]
        );
        assert_eq!(grid.lines(Some(24))[1], "a-long-name   7%     −");
        assert_eq!(grid.lines(Some(12))[1], "a-lon…     −");
    }
}
