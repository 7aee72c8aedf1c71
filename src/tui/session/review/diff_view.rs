//! Draws a review, with a cursor on one of its rows. Only rows near the view become text.

use std::collections::HashMap;
use std::sync::Arc;

use cursive::Vec2;

use super::colors::ReviewColors;
use super::rows::{self, Row, RowKind};
use super::writing::Writing;
use crate::change::{Finding, Hunks, Review};
use crate::protocol::Check;
use crate::text::figures::plural;
use crate::text::wrap;
use crate::tui::input::Action;
use crate::tui::look::{Area, Canvas, Role};
use crate::tui::widgets::{Editor, Paragraph};

pub const CONTEXT_LINES: usize = 3;
const SIDE_BY_SIDE_WIDTH: usize = 150;
const MOST_LISTED_FILES: usize = 6;
const ROOM_FOR_A_LIST: usize = 12;
const MOST_CACHED_ROWS: usize = 500;
/// For the cursor and the bar beside the current hunk.
const MARGIN: usize = 2;
const MOST_WRITING_ROWS: usize = 8;

/// A row, and one of the lines that it wraps to.
type RowPosition = (usize, usize);

#[derive(Clone)]
pub(super) struct BeforeDecision {
    /// For each file that it was about, by its place.
    pub hunks: Vec<(usize, Hunks)>,
    pub current: (usize, usize),
}

/// All that keys can change in a view without leaving it.
pub(super) struct Bookmark {
    pub hunks: Vec<Hunks>,
    pub earlier: Vec<BeforeDecision>,
    pub current: (usize, usize),
    pub context: usize,
    pub wants_side_by_side: Option<bool>,
}

pub struct DiffView {
    pub review: Review,
    /// The changes are on disk already, so a refusal reverts.
    pub(super) is_written: bool,
    pub(super) context: usize,
    /// `None` leaves it to the width.
    pub(super) wants_side_by_side: Option<bool>,
    pub(super) is_side_by_side: bool,
    pub(super) comment: Option<Editor>,
    pub writing: Writing,
    pub(super) findings: Vec<Finding>,
    pub(super) earlier: Vec<BeforeDecision>,
    pub(super) bookmark: Option<Bookmark>,
    pub(super) rows: Vec<Row>,
    pub(super) cursor: RowPosition,
    pub(super) colors: ReviewColors,
    pub(super) checks: Arc<[Check]>,
    top: RowPosition,
    /// The next layout should bring as much of the current hunk into view as fits.
    reveals_hunk: bool,
    /// A paragraph for each column of a row.
    cells: HashMap<usize, Vec<Paragraph>>,
    visible: Vec<RowPosition>,
    list_area: Area,
    area: Area,
    comment_area: Area,
}

impl DiffView {
    pub fn new(review: Review, is_written: bool) -> Self {
        let mut view = Self {
            review,
            is_written,
            context: CONTEXT_LINES,
            wants_side_by_side: None,
            is_side_by_side: false,
            comment: None,
            writing: Writing::Comment,
            findings: Vec::new(),
            earlier: Vec::new(),
            bookmark: None,
            rows: Vec::new(),
            cursor: (0, 0),
            colors: ReviewColors::default(),
            checks: Arc::default(),
            top: (0, 0),
            reveals_hunk: false,
            cells: HashMap::new(),
            visible: Vec::new(),
            list_area: Area::default(),
            area: Area::default(),
            comment_area: Area::default(),
        };
        view.rebuild();
        let first = view.open_places().find(|&place| !view.is_known(place));
        view.go_to(first.unwrap_or_default());
        if !view.review.remarks.is_empty() {
            view.top = (0, 0);
        }
        view
    }

    pub fn is_commenting(&self) -> bool {
        self.comment.is_some()
    }

    /// The file and hunk that the cursor is in.
    pub fn current(&self) -> (usize, usize) {
        self.rows.get(self.cursor.0).map_or((0, 0), |row| (row.file, row.hunk))
    }

    pub fn position(&self) -> String {
        let (file, hunk) = self.current();
        let Some(current) = self.review.files.get(file) else { return "no files".into() };
        let before: usize = self.review.files[..file].iter().map(|file| file.hunks.len()).sum();
        let total = self.review.hunks().count();
        format!("hunk {}/{total} · {}", (before + hunk + 1).min(total), current.location.shown)
    }

    pub fn show_checks(&mut self, checks: &Arc<[Check]>) {
        if self.checks != *checks {
            let top = self.rows.get(self.top.0).copied();
            self.checks = checks.clone();
            self.rebuild();
            // New rows push the cursor down, and not the file's heading out of view.
            self.top.0 = self.rows.iter().position(|row| Some(*row) == top).unwrap_or(self.top.0);
        }
    }

    pub fn show_findings(&mut self, findings: &[Finding]) {
        if self.findings != findings {
            self.findings = findings.into();
            self.rebuild();
        }
    }

    pub fn has_findings(&self) -> bool {
        !self.findings.is_empty()
    }

    /// Returns the place of the finding that the cursor is on.
    pub fn finding(&self) -> Option<usize> {
        if let RowKind::Finding(at) = self.rows.get(self.cursor.0)?.kind { Some(at) } else { None }
    }

    /// Returns whether there is one.
    pub(super) fn go_to_next_finding(&mut self) -> bool {
        let mut order = (self.cursor.0 + 1..self.rows.len()).chain(0..self.rows.len());
        let next = order.find(|&at| matches!(self.rows[at].kind, RowKind::Finding(_)));
        self.cursor = next.map_or(self.cursor, |at| (at, 0));
        next.is_some()
    }

    /// Returns the words for the pane's title, since a problem may be out of view.
    pub fn problem_count(&self) -> String {
        match self.checks.iter().flat_map(|check| check.problems.iter().flatten().flatten()).count()
        {
            0 => String::new(),
            count => format!("{} · ", plural(count as u64, "problem")),
        }
    }

    pub fn add_colors(&mut self, colors: ReviewColors) {
        self.colors.extend(colors);
        self.cells.clear();
    }

    /// After any change to the review. The cursor stays on its row if that is still there.
    pub(super) fn rebuild(&mut self) {
        let row = self.rows.get(self.cursor.0).copied();
        let current = self.current();
        // A review of many files has megabytes of rows, so the old ones go first.
        self.rows = Vec::new();
        self.rows = rows::rows(&self.review, self.context, self.is_side_by_side);
        rows::add_problems(&mut self.rows, &self.review, &self.checks, &self.findings);
        self.cells.clear();
        let from_top = self.cursor.0.saturating_sub(self.top.0);
        match self.rows.iter().position(|new| Some(*new) == row) {
            Some(at) => self.cursor = (at, 0),
            None => self.go_to(current),
        }
        self.top = (self.cursor.0.saturating_sub(from_top), 0);
    }

    pub(super) fn go_to(&mut self, hunk: (usize, usize)) {
        let headers = || (0..self.rows.len()).filter(|&at| self.rows[at].kind == RowKind::Hunk);
        let header = headers()
            .find(|&at| (self.rows[at].file, self.rows[at].hunk) >= hunk)
            .or(headers().next_back());
        self.cursor = (header.unwrap_or(0), 0);
        self.reveals_hunk = true;
    }

    pub(super) fn scroll(&mut self, action: Action) {
        let Some(distance) = action.distance(self.area.height).filter(|_| !self.rows.is_empty())
        else {
            return;
        };
        self.cursor = match action {
            Action::Top => (0, 0),
            Action::Bottom => (self.rows.len() - 1, self.height(self.rows.len() - 1) - 1),
            _ => self.walk(self.cursor, distance),
        };
        if distance.unsigned_abs() > 1 && !matches!(action, Action::Top | Action::Bottom) {
            self.top = self.walk(self.top, distance);
        }
    }

    pub fn layout(&mut self, area: Area) {
        let listed = if self.review.files.len() > 1 && area.height >= ROOM_FOR_A_LIST {
            self.review.files.len().min(MOST_LISTED_FILES).min(area.height / 4)
        } else {
            0
        };
        let (list_area, rest) = area.split_top(if listed > 0 { listed + 1 } else { 0 });
        let most_rows = MOST_WRITING_ROWS.min(area.height / 3).max(1);
        let comment_rows = self.comment.as_mut().map_or(0, |editor| {
            editor.layout(area.width.saturating_sub(wrap::width(self.writing.label())), most_rows)
        });
        self.list_area = list_area;
        (self.area, self.comment_area) = rest.split_bottom(comment_rows);
        let fits_two = self.wants_side_by_side.unwrap_or(area.width >= SIDE_BY_SIDE_WIDTH);
        if std::mem::replace(&mut self.is_side_by_side, fits_two) != fits_two {
            self.rebuild();
        }
        if self.cells.len() > MOST_CACHED_ROWS {
            self.cells.clear();
        }
        self.visible.clear();
        if self.rows.is_empty() || self.area.height == 0 {
            return;
        }
        let last_line = self.area.height as isize - 1;
        self.top = self.walk(self.top, 0);
        self.cursor = self.walk(self.cursor, 0);
        if std::mem::take(&mut self.reveals_hunk) {
            self.reveal_hunk(last_line);
        }
        self.top = self.top.clamp(self.walk(self.cursor, -last_line), self.cursor);
        let bottom = self.walk(self.top, last_line);
        self.top = self.walk(bottom, -last_line);
        self.visible = std::iter::successors(Some(self.top), |&place| self.step(place, true))
            .take(last_line as usize + 1)
            .collect();
    }

    pub fn comment_cursor(&self) -> Option<Vec2> {
        Some(
            self.comment.as_ref()?.cursor()
                + (self.comment_area.x + wrap::width(self.writing.label()), self.comment_area.y),
        )
    }

    pub fn draw(&self, canvas: Canvas, is_focused: bool) {
        self.draw_file_list(canvas.at(self.list_area));
        for (y, &(at, line)) in self.visible.iter().enumerate() {
            let row = self.rows[at];
            let cells = &self.cells[&at];
            let is_current = (row.file, row.hunk) == self.current()
                && !matches!(row.kind, RowKind::File | RowKind::Remark(_));
            let marker = if (at, line) == self.cursor {
                "▸"
            } else if is_current {
                "▏"
            } else {
                ""
            };
            canvas.at(self.area).print(0, y, if is_focused { marker } else { "" }, Role::Key);
            for (cell, area) in cells.iter().zip(self.columns(cells.len())) {
                if matches!(cell.role, Role::DiffAdded | Role::DiffRemoved) {
                    canvas.at(area).fill_row(y, cell.role);
                }
                cell.draw_line(&canvas.at(area), y, line);
            }
        }
        if let Some(editor) = &self.comment {
            let x = canvas.at(self.comment_area).print(0, 0, self.writing.label(), Role::User);
            editor.draw(canvas.at(self.comment_area.split_left(x).1));
        }
    }

    fn reveal_hunk(&mut self, last_line: isize) {
        let is_in_hunk = |row: &&Row| (row.file, row.hunk) == self.current();
        let end = self.cursor.0
            + self.rows[self.cursor.0..]
                .iter()
                .take(self.area.height + 1)
                .take_while(is_in_hunk)
                .count()
            - 1;
        if self.cursor < self.top || self.walk(self.top, last_line).0 < end {
            let leads_in = |row: &&Row| {
                matches!(
                    row.kind,
                    RowKind::File | RowKind::Remark(_) | RowKind::Problem(..) | RowKind::Finding(_)
                )
            };
            self.top = (
                self.cursor.0
                    - self.rows[..self.cursor.0].iter().rev().take_while(leads_in).count(),
                0,
            );
        }
        // However little room there is, nobody decides on a hunk of which only the context shows.
        let first_change = (self.cursor.0..self.rows.len())
            .take(self.context + 2)
            .find(|&row| matches!(self.rows[row].kind, RowKind::Change(_)));
        if let Some(row) =
            first_change.filter(|&row| self.walk(self.top, last_line).0 < end.min(row + 1).max(row))
        {
            self.top = (row, 0);
            self.cursor = (row, 0);
        }
    }

    fn draw_file_list(&self, canvas: Canvas) {
        let Some(rows) = canvas.area.height.checked_sub(1) else { return };
        let files = &self.review.files;
        let current = self.current().0;
        let first = current.saturating_sub(rows / 2).min(files.len().saturating_sub(rows));
        for (y, (at, file)) in files.iter().enumerate().skip(first).take(rows).enumerate() {
            let (role, glyph) =
                match (file.hunks.iter().all(|hunk| hunk.accepted.is_some()), file.accepts_any()) {
                    (false, _) => (Role::Muted, "○ "),
                    (_, false) => (Role::Error, "✗ "),
                    _ => (Role::Success, if file.accepts_all() { "✓ " } else { "◐ " }),
                };
            let name = (
                if at == current { Role::Heading } else { Role::Text },
                file.location.shown.clone(),
            );
            canvas.print_spans(
                0,
                y,
                &[
                    (role, glyph.into()),
                    name,
                    (Role::Muted, format!("  {}", file.tally(&*file.blocks))),
                    (
                        Role::Warning,
                        if file.has_conflict() { "  ! conflict".into() } else { String::new() },
                    ),
                ],
            );
        }
        canvas.rule(rows, ["─"; 3], Role::Border);
        canvas.print(1, rows, &format!(" {} ", plural(files.len() as u64, "file")), Role::Muted);
    }

    fn columns(&self, count: usize) -> [Area; 2] {
        let area = self.area.split_left(MARGIN).1;
        let (left, right) = area.split_left(area.width / count);
        [if count > 1 { left.split_left(left.width.saturating_sub(1)).0 } else { left }, right]
    }

    fn height(&mut self, row: usize) -> usize {
        let mut cells = self.cells.remove(&row).unwrap_or_else(|| self.cells_of(self.rows[row]));
        let columns = self.columns(cells.len());
        let height =
            cells.iter_mut().zip(columns).map(|(cell, area)| cell.height(area.width)).max();
        self.cells.insert(row, cells);
        height.unwrap_or(0).max(1)
    }

    fn step(&mut self, (row, line): RowPosition, downwards: bool) -> Option<RowPosition> {
        let next = if downwards && line + 1 < self.height(row) {
            (row, line + 1)
        } else if downwards {
            (Some(row + 1).filter(|&next| next < self.rows.len())?, 0)
        } else if line > 0 {
            (row, line - 1)
        } else {
            (row.checked_sub(1)?, usize::MAX)
        };
        Some((next.0, next.1.min(self.height(next.0) - 1)))
    }

    /// Goes as far as it can, having first brought `from` within its row.
    fn walk(&mut self, (row, line): RowPosition, distance: isize) -> RowPosition {
        let from = (row, line.min(self.height(row) - 1));
        std::iter::successors(Some(from), |&place| self.step(place, distance > 0))
            .take(distance.unsigned_abs() + 1)
            .last()
            .unwrap_or(from)
    }
}
