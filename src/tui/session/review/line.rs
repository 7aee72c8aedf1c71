//! One line of a diff as it is drawn: every byte that matters is visible.

use std::ops::Range;

use similar::DiffTag;
use unicode_segmentation::UnicodeSegmentation;

use crate::text::printable::code_point;
use crate::text::{compare, figures};
use crate::tui::look::Role;
use crate::tui::widgets::Paragraph;

const LONGEST_SHOWN: usize = 20_000;
const LONGEST_COMPARED: usize = 1_000;

pub struct Line<'a> {
    pub bytes: &'a [u8],
    pub role: Role,
    pub is_changed: bool,
    /// The line that it replaces, or that replaces it.
    pub partner: Option<&'a [u8]>,
    pub syntax: &'a [(Range<usize>, Role)],
    /// Both sides end every line in CRLF, so a CR says nothing.
    pub hides_crlf: bool,
}

impl Line<'_> {
    pub fn paragraph(&self) -> Paragraph {
        let ending: &[u8] = if self.hides_crlf { b"\r\n" } else { b"\n" };
        let content = self.bytes.strip_suffix(ending).unwrap_or(self.bytes);
        let shown = &content[..content.len().min(LONGEST_SHOWN)];
        let emphasis = self
            .partner
            .and_then(|partner| {
                changed_words(content, partner.strip_suffix(ending).unwrap_or(partner))
            })
            .unwrap_or_default();
        let is_emphasised = |at| emphasis.iter().any(|range| range.contains(&at));
        let trailing = shown.trim_ascii_end().len();
        // `places` maps each byte of the line to where it went, for the marks.
        let mut text = String::new();
        let mut places = Vec::new();
        for chunk in shown.utf8_chunks() {
            for character in chunk.valid().chars() {
                let at = places.len();
                places.resize(at + character.len_utf8(), text.len());
                let is_telling = self.is_changed
                    && (at >= trailing
                        || is_emphasised(at) && only_space_changed(shown, &emphasis, at));
                match character {
                    '\t' if self.is_changed => text += "→   ",
                    ' ' if is_telling => text.push('·'),
                    _ if character.is_whitespace() && !character.is_ascii() => {
                        text += &code_point(character)
                    }
                    _ => text.push(character),
                }
            }
            for byte in chunk.invalid() {
                places.push(text.len());
                text += &format!("<{byte:02X}>");
            }
        }
        let place = |at: usize| places.get(at).copied().unwrap_or(text.len());
        let emphasis_role = if self.role == Role::DiffRemoved {
            Role::DiffEmphasisRemoved
        } else {
            Role::DiffEmphasisAdded
        };
        let marks = self
            .syntax
            .iter()
            .cloned()
            .chain(emphasis.iter().map(|range| (range.clone(), emphasis_role)));
        let marks =
            marks.map(|(range, role)| (place(range.start)..place(range.end), role)).collect();
        let mut paragraph = Paragraph::new(self.role, text);
        paragraph.marks = marks;
        let rest = (content.len() - shown.len()) as u64;
        let rest = if rest > 0 {
            format!("  … {} more, which the editor shows", figures::size(rest))
        } else {
            String::new()
        };
        let unended = if self.is_changed && !self.bytes.ends_with(b"\n") {
            "  (no newline at the end)"
        } else {
            ""
        };
        paragraph.with_suffix(Role::Warning, &rest).with_suffix(Role::Muted, unended)
    }
}

fn only_space_changed(line: &[u8], emphasis: &[Range<usize>], at: usize) -> bool {
    emphasis.iter().any(|range| range.contains(&at) && line[range.clone()].trim_ascii().is_empty())
}

/// The parts of `own` that `other` lacks, unless the two have too little in common to say.
fn changed_words(own: &[u8], other: &[u8]) -> Option<Vec<Range<usize>>> {
    fn words(line: &[u8]) -> Option<Vec<&[u8]>> {
        let line = str::from_utf8(line).ok().filter(|line| line.len() <= LONGEST_COMPARED)?;
        // Unicode keeps `a.b` and `a:b` whole, which code does not.
        let parts = line.split_word_bounds().flat_map(|word| word.split_inclusive(['.', ':']));
        Some(parts.map(str::as_bytes).collect())
    }
    let own_words = words(own)?;
    let other_words = words(other)?;
    let mut changed = Vec::<Range<usize>>::new();
    let mut at = 0;
    for op in compare(&own_words, &other_words).ops() {
        let end = at + own_words[op.old_range()].iter().map(|word| word.len()).sum::<usize>();
        if op.tag() != DiffTag::Equal && end > at {
            changed.push(at..end);
        }
        at = end;
    }
    let common = own.len() - changed.iter().map(Range::len).sum::<usize>();
    (common * 3 >= own.len().min(other.len())).then_some(changed)
}
