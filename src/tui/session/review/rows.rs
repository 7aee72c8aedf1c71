//! A review as rows. They are only numbers, so that even a huge diff is laid out at once.

use crate::change::{Block, FileReview, Finding, Review, Text};
use crate::protocol::Check;

/// Only this many of one server's problems in one file get a row. The file's heading counts all.
const MOST_PROBLEMS: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Row {
    pub file: usize,
    pub hunk: usize,
    pub kind: RowKind,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RowKind {
    Remark(usize),
    File,
    Hunk,
    /// Stands for the content of a binary file.
    Summary,
    Same {
        old: usize,
        new: usize,
    },
    Change(Change),
    Comment(usize),
    /// This is the place of a check, and of a problem in that.
    Problem(usize, usize),
    Finding(usize),
}

/// A removed line, an added one, or one of each that stand for each other.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Change {
    pub old: Option<usize>,
    pub new: Option<usize>,
    pub shows: Side,
    /// The line of the new text that it is at, even if it adds none.
    pub at: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Side {
    Old,
    New,
    Both,
}

/// A new or deleted file has only one side.
pub fn has_two_sides(file: &FileReview) -> bool {
    file.before.is_some() && file.after.is_some()
}

pub fn rows(review: &Review, context: usize, side_by_side: bool) -> Vec<Row> {
    let mut rows: Vec<Row> = (0..review.remarks.len())
        .map(|at| Row { file: 0, hunk: 0, kind: RowKind::Remark(at) })
        .collect();
    for (place, file) in review.files.iter().enumerate() {
        let first = rows.len();
        rows.push(Row { file: place, hunk: 0, kind: RowKind::File });
        add_hunks(file, context, side_by_side && has_two_sides(file), |hunk, kind| {
            rows.push(Row { file: place, hunk, kind })
        });
        for (at, comment) in review
            .comments
            .iter()
            .enumerate()
            .filter(|(_, comment)| comment.path == file.location.shown)
        {
            let is_on_it =
                |row: &Row| anchor(file, row) == Some((comment.line, comment.quote.clone()));
            let is_near = |row: &Row| line_of(file, row) + 1 == comment.line;
            let above = (first..rows.len())
                .filter(|&row| row > first && is_near(&rows[row]))
                .min_by_key(|&row| (!is_on_it(&rows[row]), rows[row].kind == RowKind::Hunk))
                .unwrap_or(first);
            let below = (above + 1..rows.len())
                .find(|&row| !matches!(rows[row].kind, RowKind::Comment(_)))
                .unwrap_or(rows.len());
            rows.insert(below, Row { kind: RowKind::Comment(at), ..rows[above] });
        }
    }
    rows
}

/// Puts each problem and finding below its line or, if that does not show, below its file's name.
/// A finding about a file outside the review goes with the first file.
pub fn add_problems(rows: &mut Vec<Row>, review: &Review, checks: &[Check], findings: &[Finding]) {
    let mut found = Vec::new();
    for (at, check) in checks.iter().enumerate() {
        let problems = check.problems.iter().flatten().flatten().take(MOST_PROBLEMS);
        for (place, problem) in problems.enumerate() {
            found.push((check.file, problem.line, RowKind::Problem(at, place)));
        }
    }
    for (at, finding) in findings.iter().enumerate() {
        let file = review.files.iter().position(|file| file.location.shown == finding.path);
        let line = file.map_or(usize::MAX, |_| finding.line.saturating_sub(1));
        found.push((file.unwrap_or(0), line, RowKind::Finding(at)));
    }
    for (file, line, kind) in found.into_iter().rev() {
        let shows_line = |row: &Row| match row.kind {
            RowKind::Same { new, .. }
            | RowKind::Change(Change { new: Some(new), shows: Side::New | Side::Both, .. }) => {
                (row.file, new) == (file, line)
            }
            _ => false,
        };
        let heading = || rows.iter().position(|row| (row.file, row.kind) == (file, RowKind::File));
        if let Some(above) = rows.iter().position(shows_line).or_else(heading) {
            rows.insert(above + 1, Row { kind, ..rows[above] });
        }
    }
}

/// The line and quote of a comment made on this row.
pub fn anchor(file: &FileReview, row: &Row) -> Option<(usize, Option<String>)> {
    let quote = |sign: char, version, line| {
        Some(format!("{sign}{}", String::from_utf8_lossy(Text::of(version).line(line)).trim_end()))
    };
    let quote = match row.kind {
        RowKind::Hunk => None,
        RowKind::Same { new, .. } => quote(' ', &file.after, new),
        RowKind::Change(Change { new: Some(new), shows: Side::New | Side::Both, .. }) => {
            quote('+', &file.after, new)
        }
        RowKind::Change(Change { old: Some(old), .. }) => quote('-', &file.before, old),
        _ => return None,
    };
    Some((line_of(file, row) + 1, quote))
}

/// In the new text, from 0.
pub fn line_of(file: &FileReview, row: &Row) -> usize {
    match row.kind {
        RowKind::Same { new: line, .. } | RowKind::Change(Change { at: line, .. }) => line,
        _ => file
            .hunks
            .get(row.hunk)
            .and_then(|hunk| file.blocks_of(hunk).first())
            .map_or(0, |block| block.new.start),
    }
}

fn add_hunks(
    file: &FileReview,
    context: usize,
    side_by_side: bool,
    mut add: impl FnMut(usize, RowKind),
) {
    // The next line of the old text that has not been shown.
    let mut shown: usize = 0;
    for (place, hunk) in file.hunks.iter().enumerate() {
        let mut add = |kind| add(place, kind);
        add(RowKind::Hunk);
        if file.is_binary() && !hunk.blocks.is_empty() {
            add(RowKind::Summary);
            continue;
        }
        let blocks = file.blocks_of(hunk);
        let Some((first, last)) = blocks.first().zip(blocks.last()) else { continue };
        shown = shown.max(first.old.start.saturating_sub(context));
        for block in blocks {
            for old in shown..block.old.start {
                add(RowKind::Same { old, new: block.new.start - (block.old.start - old) });
            }
            for change in changes(block, side_by_side) {
                add(RowKind::Change(change));
            }
            shown = block.old.end;
        }
        let next = file
            .blocks
            .get(hunk.blocks.end)
            .map_or(Text::of(&file.before).line_count(), |next| next.old.start);
        shown = next.min(last.old.end.saturating_add(context));
        for old in last.old.end..shown {
            add(RowKind::Same { old, new: last.new.end + (old - last.old.end) });
        }
    }
}

fn changes(block: &Block, side_by_side: bool) -> impl Iterator<Item = Change> {
    let removed = block.old.len();
    let added = block.new.len();
    let counts = if side_by_side {
        [(Side::Both, removed.max(added)), (Side::New, 0)]
    } else {
        [(Side::Old, removed), (Side::New, added)]
    };
    counts.into_iter().flat_map(move |(shows, count)| {
        (0..count).map(move |n| {
            let new = block.new.clone().nth(n);
            Change { old: block.old.clone().nth(n), new, shows, at: new.unwrap_or(block.new.start) }
        })
    })
}
