//! What a row of a review says, as a paragraph for each of its columns.

use super::diff_view::DiffView;
use super::line::Line;
use super::rows::{self, Change, Row, RowKind, Side};
use crate::change::{FileReview, Finding, Problem, Text, Zone};
use crate::protocol::Check;
use crate::text::{excerpt, figures};
use crate::tui::look::Role;
use crate::tui::widgets::Paragraph;

const LONGEST_DEFINITION: usize = 60;
/// A hunk's definition is looked for within this many lines.
const FURTHEST_DEFINITION: usize = 2_000;

impl DiffView {
    pub(super) fn cells_of(&self, row: Row) -> Vec<Paragraph> {
        if let RowKind::Remark(at) = row.kind {
            return vec![
                Paragraph::new(Role::Warning, &self.review.remarks[at]).led_by(Role::Warning, "! "),
            ];
        }
        let file = &self.review.files[row.file];
        let size = |version: &Option<_>| {
            version
                .as_ref()
                .map_or("nothing".into(), |_| figures::size(Text::of(version).bytes.len() as u64))
        };
        let old = |index, partner| self.line(row, Side::Old, index, partner);
        let new = |index, partner| self.line(row, Side::New, index, partner);
        match row.kind {
            RowKind::File | RowKind::Remark(_) => {
                let checks = self.checks.iter().filter(|check| check.file == row.file).map(verdict);
                vec![
                    checks.fold(heading(file), |heading, (role, text)| {
                        heading.with_suffix(role, &text)
                    }),
                ]
            }
            RowKind::Problem(check, at) => {
                let Check { server, problems, .. } = &self.checks[check];
                let row = |Problem { line, is_error, text }: &Problem| {
                    let (role, glyph) =
                        if *is_error { (Role::Error, "✗ ") } else { (Role::Warning, "! ") };
                    Paragraph::new(role, text)
                        .with_suffix(Role::Muted, &format!("  {server}, line {}", line + 1))
                        .led_by(role, glyph)
                };
                problems.iter().flatten().flatten().nth(at).map(row).into_iter().collect()
            }
            RowKind::Finding(at) => {
                let Finding { path, line, severity, text } = &self.findings[at];
                let role = if severity == "error" { Role::Error } else { Role::Warning };
                let place = format!("  second reader, {severity}, {path}:{line}");
                vec![Paragraph::new(role, text).with_suffix(Role::Muted, &place).led_by(role, "? ")]
            }
            RowKind::Hunk => vec![self.hunk_header(file, row)],
            RowKind::Summary => vec![Paragraph::new(
                Role::Text,
                format!("A binary file: {} → {}", size(&file.before), size(&file.after)),
            )],
            RowKind::Comment(at) => vec![
                Paragraph::new(Role::User, &self.review.comments[at].text).led_by(Role::User, "» "),
            ],
            RowKind::Same { old: left, new: right }
                if self.is_side_by_side && rows::has_two_sides(file) =>
            {
                vec![old(Some(left), Some(right)), new(Some(right), Some(left))]
            }
            RowKind::Same { old: left, new: right } => vec![new(Some(right), Some(left))],
            RowKind::Change(Change { old: left, new: right, shows, .. }) => match shows {
                Side::Old => vec![old(left, right)],
                Side::New => vec![new(right, left)],
                Side::Both => vec![old(left, right), new(right, left)],
            },
        }
    }

    fn line(
        &self,
        row: Row,
        side: Side,
        index: Option<usize>,
        partner: Option<usize>,
    ) -> Paragraph {
        let Some(index) = index else { return Paragraph::default() };
        let file = &self.review.files[row.file];
        let [before, after] = [&file.before, &file.after].map(Text::of);
        let (own, other) = if side == Side::Old { (before, after) } else { (after, before) };
        let is_changed = matches!(row.kind, RowKind::Change(_));
        let is_refused = file.hunks[row.hunk].accepted == Some(false);
        let (sign, role, colored_line) = match side {
            Side::Old if !is_changed => ("  ", Role::DiffContext, partner),
            _ if !is_changed => ("  ", Role::DiffContext, Some(index)),
            Side::Old => {
                ("- ", if is_refused { Role::Text } else { Role::DiffRemoved }, Some(index))
            }
            _ if is_refused => ("+ ", Role::Muted, None),
            _ => ("+ ", Role::DiffAdded, Some(index)),
        };
        let colored = if side == Side::Old && is_changed { &file.before } else { &file.after };
        let line = Line {
            bytes: own.line(index),
            role,
            is_changed,
            partner: partner
                .filter(|_| is_changed && !is_refused)
                .map(|partner| other.line(partner)),
            syntax: colored_line.map_or(&[], |line| self.colors.of(colored, line)),
            hides_crlf: before.is_all_crlf && after.is_all_crlf,
        };
        let digits = before.line_count().max(after.line_count()).to_string().len();
        let number = if is_changed { role } else { Role::Muted };
        line.paragraph().led_by(number, format!("{:>digits$} ", index + 1)).led_by(role, sign)
    }

    fn hunk_header(&self, file: &FileReview, row: Row) -> Paragraph {
        let hunk = &file.hunks[row.hunk];
        let (role, state) = match (hunk.accepted, self.is_written) {
            _ if hunk.is_conflict && self.review.is_against_head => (
                Role::Warning,
                "  ! this cannot be parted from edits of your own, \
                 so it is left out unless you edit it",
            ),
            _ if hunk.is_conflict => (
                Role::Warning,
                "  ! conflict: these lines have been changed since, and stay as they are",
            ),
            (None, _) if file.was_accepted_earlier(hunk) => (Role::Success, "  ✓ accepted earlier"),
            (None, _) => (Role::Text, ""),
            (Some(true), false) => (Role::Success, "  ✓ accepted"),
            (Some(true), true) => (Role::Success, "  ✓ kept"),
            (Some(false), false) => (Role::Error, "  ✗ refused"),
            (Some(false), true) => (Role::Error, "  ✗ to be reverted"),
        };
        let place = if hunk.blocks.is_empty() {
            "permissions".into()
        } else {
            format!("line {}", rows::line_of(file, &row) + 1)
        };
        let definition = (file.blocks_of(hunk).first().filter(|_| !file.is_binary()))
            .and_then(|block| {
                hidden_definition(Text::of(&file.after), block.new.start, self.context)
            })
            .map(|line| {
                format!("  {}", excerpt(&String::from_utf8_lossy(line), LONGEST_DEFINITION))
            });
        Paragraph::new(Role::DiffHunk, format!("@@ {place}"))
            .with_suffix(role, state)
            .with_suffix(Role::Muted, &definition.unwrap_or_default())
    }
}

/// The definition that an indented line is part of, unless the context shows it. As for git, a
/// definition is a line that starts with a letter.
fn hidden_definition(text: &Text, line: usize, context: usize) -> Option<&[u8]> {
    let first_byte = |at: usize| text.line(at).first().copied().unwrap_or_default();
    let starts_or_ends_one =
        |&at: &usize| first_byte(at).is_ascii_alphabetic() || b"_$}".contains(&first_byte(at));
    let mut above = (0..text.line_count().min(line + 1)).rev().take(FURTHEST_DEFINITION);
    let found = above.find(starts_or_ends_one)?;
    (line - found > context
        && b" \t".contains(&first_byte(line.min(text.line_count() - 1)))
        && first_byte(found) != b'}')
        .then(|| text.line(found).trim_ascii_end())
}

fn verdict(Check { server, problems, .. }: &Check) -> (Role, String) {
    match problems {
        None => (Role::Muted, format!("  {server}: checking")),
        Some(Err(why)) => (Role::Warning, format!("  {server}: unknown, {why}")),
        Some(Ok(found)) if found.is_empty() => (Role::Success, format!("  {server}: nothing new")),
        Some(Ok(found)) => (Role::Error, format!("  {server}: {} new", found.len())),
    }
}

fn heading(file: &FileReview) -> Paragraph {
    let state = match (&file.before, &file.after) {
        (None, Some(after)) if after.is_link => "  new link",
        (Some(before), None) if before.is_link => "  link, deleted",
        (Some(before), Some(after)) if before.is_link && after.is_link => "  link",
        (Some(_), Some(after)) if after.is_link => "  becomes a link",
        (Some(before), Some(_)) if before.is_link => "  a link, becomes a file",
        (None, _) => "  new file",
        (_, None) => "  deleted",
        (Some(before), Some(after)) if before.is_all_crlf && after.is_all_crlf => "  CRLF",
        _ => "",
    };
    let mode = file
        .mode
        .filter(|_| file.before.is_some())
        .map(|mode| format!("  mode {mode:o}"))
        .unwrap_or_default();
    let cautions = [
        (file.location.zone == Zone::Control, "  can change what git or an agent runs"),
        (file.location.zone == Zone::Outside, "  outside the project"),
        (file.is_held, "  stays unless you accept it by itself"),
        (file.before_editing.is_some(), "  your version"),
        (file.is_rebased, "  changed on disk: this is against its new text"),
    ];
    let cautions: String =
        cautions.into_iter().filter(|(applies, _)| *applies).map(|(_, text)| text).collect();
    Paragraph::new(Role::DiffFile, &file.location.shown)
        .with_suffix(Role::Muted, &format!("{state}{mode}  {}", file.tally(&*file.blocks)))
        .with_suffix(Role::Warning, &cautions)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hunk_names_its_definition_only_if_that_is_out_of_view() {
        let text =
            Text::new("fn a() {\r\n  1\n\n  3\n  4\n}\n  6\n  7\n  8\n  9\nb:\n  11\n  12\n");
        let found = |line, context| hidden_definition(&text, line, context);
        assert_eq!(found(4, 3), Some(&b"fn a() {"[..]));
        assert_eq!(found(13, 1), Some(&b"b:"[..]));
        assert_eq!([found(3, 3), found(9, 1), found(10, 0)], [None; 3]);
        assert_eq!(hidden_definition(&Text::new(""), 0, 0), None);
    }
}
