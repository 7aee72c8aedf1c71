//! A text field of one line or many, with readline's keys.

use std::collections::VecDeque;
use std::ops::Range;

use cursive::Vec2;
use unicode_segmentation::UnicodeSegmentation;

use crate::text::{figures, wrap};
use crate::tui::input::Action;
use crate::tui::look::{Canvas, Role};

const MOST_UNDOS: usize = 50;
const LONGEST_UNFOLDED_PASTE: usize = 1_000;
const MOST_UNFOLDED_LINES: usize = 10;

#[derive(Default)]
pub struct Editor {
    text: String,
    cursor: usize,
    cut: String,
    /// The text and the cursor before each change, oldest first.
    earlier: VecDeque<(String, usize)>,
    run: Option<Run>,
    /// Each placeholder, and the paste that it stands for.
    folds: Vec<(String, String)>,
    width: usize,
    /// The rows that show, which include the cursor's.
    rows: Vec<Range<usize>>,
}

/// Keys in a row that are undone as one.
#[derive(Clone, Copy, PartialEq)]
enum Run {
    Typing,
    Deleting,
}

impl Editor {
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The text, with each folded paste in full.
    pub fn unfolded(&self) -> String {
        let mut whole = String::new();
        let mut copied = 0;
        for (range, paste) in self.placeholders() {
            whole.extend([&self.text[copied..range.start], paste]);
            copied = range.end;
        }
        whole + &self.text[copied..]
    }

    /// A large one is folded to a placeholder, which moves and is deleted as a whole.
    pub fn paste(&mut self, text: String) {
        let lines = text.lines().count();
        if text.len() <= LONGEST_UNFOLDED_PASTE && lines <= MOST_UNFOLDED_LINES {
            self.insert(&text);
            return;
        }
        let lines = figures::plural(lines as u64, "line");
        let size = figures::size(text.len() as u64);
        let placeholder = format!("[paste {}: {lines}, {size}]", self.folds.len() + 1);
        self.insert(&placeholder);
        self.folds.push((placeholder, text));
    }

    /// Replaces the `length` bytes before the cursor.
    pub fn complete(&mut self, length: usize, text: &str) {
        self.remove(self.cursor - length..self.cursor, None);
        self.text.insert_str(self.cursor, text);
        self.cursor += text.len();
    }

    /// In a modal editor's normal mode the cursor is on a character, not after the last.
    pub fn rest_on_character(&mut self) {
        if self.is_at_line_end() && !self.is_at_line_start() {
            self.act(Action::CursorLeft);
        }
    }

    pub fn is_at_end(&self) -> bool {
        self.cursor == self.text.len()
    }

    pub fn is_at_line_start(&self) -> bool {
        self.cursor == 0 || self.before_cursor().ends_with('\n')
    }

    fn is_at_line_end(&self) -> bool {
        self.cursor == self.text.len() || self.text[self.cursor..].starts_with('\n')
    }

    pub fn before_cursor(&self) -> &str {
        &self.text[..self.cursor]
    }

    pub fn replace(&mut self, text: String) {
        self.before_change(None);
        self.cursor = text.len();
        self.text = text;
    }

    pub fn insert(&mut self, text: &str) {
        self.before_change((text.chars().count() == 1).then_some(Run::Typing));
        self.text.insert_str(self.cursor, text);
        self.cursor += text.len();
    }

    /// Returns whether the action was one for the editor, and could be carried out.
    pub fn act(&mut self, action: Action) -> bool {
        let (before, after) = self.text.split_at(self.cursor);
        let target = match action {
            Action::CursorLeft | Action::DeleteLeft => {
                before.grapheme_indices(true).next_back().map_or(0, |(at, _)| at)
            }
            Action::CursorRight | Action::DeleteRight => {
                self.cursor + after.graphemes(true).next().map_or(0, str::len)
            }
            Action::WordLeft => before.unicode_word_indices().next_back().map_or(0, |(at, _)| at),
            Action::CutWordLeft => {
                before.trim_end().trim_end_matches(|c: char| !c.is_whitespace()).len()
            }
            Action::WordRight | Action::CutWordRight => {
                self.cursor
                    + after
                        .unicode_word_indices()
                        .next()
                        .map_or(after.len(), |(at, word)| at + word.len())
            }
            Action::LineStart | Action::CutToLineStart => before.rfind('\n').map_or(0, |at| at + 1),
            Action::CutToLineEnd if after.starts_with('\n') => self.cursor + 1,
            Action::LineEnd | Action::CutToLineEnd => {
                self.cursor + after.find('\n').unwrap_or(after.len())
            }
            Action::NextWord | Action::CutToNextWord => {
                let next = after.unicode_word_indices().map(|(at, _)| at).find(|&at| at > 0);
                self.cursor + next.unwrap_or(after.len())
            }
            Action::TextStart => 0,
            Action::TextEnd => self.text.len(),
            Action::CutLine => {
                self.cut_line();
                return true;
            }
            Action::PasteAfter => {
                self.paste_after();
                return true;
            }
            Action::Up | Action::Down => {
                self.run = None;
                return self.change_row(action == Action::Down);
            }
            Action::UndoTyping => return self.undo(),
            Action::PasteCut | Action::Newline => {
                self.insert(&if action == Action::Newline {
                    "\n".into()
                } else {
                    self.cut.clone()
                });
                return true;
            }
            _ => return false,
        };
        let target = self.outside_placeholders(target);
        let between = self.cursor.min(target)..self.cursor.max(target);
        match action {
            _ if between.is_empty() => {}
            Action::DeleteLeft | Action::DeleteRight => {
                self.remove(between, Some(Run::Deleting));
            }
            Action::CutWordLeft
            | Action::CutWordRight
            | Action::CutToNextWord
            | Action::CutToLineStart
            | Action::CutToLineEnd => self.cut = self.remove(between, None),
            _ => {
                self.cursor = target;
                self.run = None;
            }
        }
        true
    }

    /// Returns how many rows it takes.
    pub fn layout(&mut self, width: usize, most_rows: usize) -> usize {
        // The last column is for the cursor.
        self.width = width.saturating_sub(1).max(1);
        let (rows, current) = self.rows_around_cursor(most_rows);
        let top = current.saturating_sub(most_rows / 2).min(rows.len().saturating_sub(most_rows));
        self.rows = rows.into_iter().skip(top).take(most_rows).collect();
        self.rows.len()
    }

    pub fn draw(&self, canvas: Canvas) {
        let placeholders = self.placeholders();
        for (y, row) in self.rows.iter().enumerate() {
            canvas.print(0, y, &self.text[row.clone()], Role::Text);
            for (folded, _) in &placeholders {
                let shown = folded.start.max(row.start)..folded.end.min(row.end);
                if !shown.is_empty() {
                    canvas.print(
                        wrap::width(&self.text[row.start..shown.start]),
                        y,
                        &self.text[shown],
                        Role::Key,
                    );
                }
            }
        }
    }

    /// Relative to the editor's top left corner.
    pub fn cursor(&self) -> Vec2 {
        let y = self.rows.iter().rposition(|row| row.start <= self.cursor).unwrap_or(0);
        let start = self.rows.get(y).map_or(self.cursor, |row| row.start);
        Vec2::new(wrap::width(self.text.get(start..self.cursor).unwrap_or_default()), y)
    }

    fn placeholders(&self) -> Vec<(Range<usize>, &str)> {
        let mut found = Vec::new();
        for (placeholder, paste) in &self.folds {
            let places = self.text.match_indices(placeholder);
            found.extend(places.map(|(at, _)| (at..at + placeholder.len(), &**paste)));
        }
        found.sort_by_key(|(range, _)| range.start);
        found
    }

    fn outside_placeholders(&self, target: usize) -> usize {
        match self
            .placeholders()
            .iter()
            .find(|(range, _)| range.start < target && target < range.end)
        {
            Some((range, _)) if target < self.cursor => range.start,
            Some((range, _)) => range.end,
            None => target,
        }
    }

    fn cut_line(&mut self) {
        let start = self.before_cursor().rfind('\n').map_or(0, |at| at + 1);
        let line = match self.text[start..].find('\n') {
            Some(length) => start..start + length + 1,
            None => start.saturating_sub(1)..self.text.len(),
        };
        self.cut = format!("{}\n", self.remove(line, None).trim_matches('\n'));
        self.act(Action::LineStart);
    }

    fn paste_after(&mut self) {
        let line = self.cut.strip_suffix('\n').map(|line| format!("\n{line}"));
        if !self.is_at_line_end() {
            self.act(if line.is_some() { Action::LineEnd } else { Action::CursorRight });
        }
        self.insert(&line.unwrap_or_else(|| self.cut.clone()));
    }

    fn remove(&mut self, range: Range<usize>, run: Option<Run>) -> String {
        self.before_change(run);
        self.cursor = range.start;
        self.text.drain(range).collect()
    }

    fn before_change(&mut self, run: Option<Run>) {
        if std::mem::replace(&mut self.run, run) != run || run.is_none() {
            self.earlier.push_back((self.text.clone(), self.cursor));
            self.earlier.drain(..self.earlier.len().saturating_sub(MOST_UNDOS));
        }
    }

    fn undo(&mut self) -> bool {
        let Some(earlier) = self.earlier.pop_back() else { return false };
        (self.text, self.cursor) = earlier;
        self.run = None;
        true
    }

    /// At least `reach` rows each way, and which of them is the cursor's. The rest of a long
    /// paste is never wrapped.
    fn rows_around_cursor(&self, reach: usize) -> (Vec<Range<usize>>, usize) {
        let from = self.before_cursor().rmatch_indices('\n').nth(reach).map_or(0, |(at, _)| at + 1);
        let mut below = 0;
        let is_near = |row: &Range<usize>| {
            below += usize::from(row.start > self.cursor);
            below <= reach
        };
        let rows: Vec<_> =
            wrap::rows(&self.text, from, self.width.max(1)).take_while(is_near).collect();
        let current = rows.partition_point(|row| row.start <= self.cursor) - 1;
        (rows, current)
    }

    fn change_row(&mut self, downwards: bool) -> bool {
        let (rows, current) = self.rows_around_cursor(1);
        let Some(row) =
            current.checked_add_signed(if downwards { 1 } else { -1 }).and_then(|at| rows.get(at))
        else {
            return false;
        };
        let mut column = wrap::width(&self.text[rows[current].start..self.cursor]);
        let passed = wrap::glyphs(&self.text[row.clone()]).map_while(|glyph| {
            column = column.checked_sub(glyph.width)?;
            Some(glyph.source.len())
        });
        self.cursor = self.outside_placeholders(row.start + passed.sum::<usize>());
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tui::input::Action::*;

    #[test]
    fn a_large_paste_is_one_thing_until_it_is_taken() {
        let mut editor = Editor::default();
        let paste = "line\n".repeat(50);
        editor.insert("see ");
        editor.paste(paste.clone());
        editor.act(CursorLeft);
        editor.insert("this: ");
        assert_eq!(editor.text(), "see this: [paste 1: 50 lines, 250 bytes]");
        editor.act(DeleteRight);
        assert_eq!(editor.unfolded(), "see this: ");
        editor.act(UndoTyping);
        assert_eq!(editor.unfolded(), format!("see this: {paste}"));
    }

    #[test]
    fn editing_goes_by_grapheme_word_and_line() {
        let cases: [(&str, &[Action], &str); _] = [
            ("ae\u{301}👩‍💻", &[DeleteLeft, CursorLeft], "a|e\u{301}"),
            ("one src/two.rs ", &[CutWordLeft, LineStart, PasteCut], "src/two.rs |one "),
            ("one two\nthree", &[Up, CutToLineEnd, CutToLineEnd], "one t|three"),
            ("one two", &[WordLeft, WordLeft, CutWordRight], "| two"),
            ("one two three", &[TextStart, NextWord, CutToNextWord], "one |three"),
            ("one\ntwo", &[TextStart, CutLine, PasteAfter], "two\none|"),
            ("one two", &[DeleteLeft, DeleteLeft, CutWordLeft, UndoTyping], "one t|"),
            ("one two", &[WordLeft, DeleteLeft, DeleteLeft, UndoTyping], "one |two"),
            ("one", &[Newline, Newline, CursorLeft, Newline, UndoTyping, UndoTyping], "one|"),
        ];
        for (text, actions, expected) in cases {
            let mut editor = Editor::default();
            editor.insert(text);
            editor.layout(40, 5);
            assert!(actions.iter().all(|&action| editor.act(action)));
            editor.insert("|");
            assert_eq!(editor.text(), expected);
        }
    }
}
