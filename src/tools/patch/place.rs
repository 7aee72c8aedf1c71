//! Works out where in a file a part's `@@` lines say that it goes.

use anyhow::{Result, bail, ensure};
use bstr::ByteSlice;

use super::parser::Chunk;
use crate::text::excerpt;

const LONGEST_QUOTE: usize = 80;

pub struct Place {
    /// The search for the part starts at this line.
    pub from: usize,
    /// The last `@@` line heads this, such as a function.
    pub block: Option<IndentedBlock>,
}

pub struct IndentedBlock {
    pub heading: String,
    pub end: usize,
    indent: usize,
}

impl Place {
    /// The lines before `next` have been dealt with.
    pub fn of(chunk: &Chunk, lines: &[&[u8]], next: usize, name: &str) -> Result<Self> {
        let mut place = Self { from: next.min(lines.len()), block: None };
        let is_in_file = |remark: &&String| lines.iter().any(|line| line.contains_str(remark));
        for anchor in chunk.anchors.iter().chain(chunk.remark.iter().filter(is_in_file)) {
            let quote = excerpt(anchor, LONGEST_QUOTE);
            let Some(at) = line_of(anchor, lines, place.from) else {
                bail!("the line `{quote}` after @@ is not in {name}")
            };
            place.block = IndentedBlock::under(at, lines, &quote);
            // Several parts may lie in one function, and each name it.
            ensure!(
                place.block.as_ref().is_none_or(|block| place.from <= block.end),
                "`{quote}` is above an earlier part in {name}; give the parts in the file's order"
            );
            place.from = place.from.max(at);
        }
        Ok(place)
    }
}

impl IndentedBlock {
    fn under(at: usize, lines: &[&[u8]], heading: &str) -> Option<Self> {
        let indent = indent_of(lines[at])?;
        // What closes a signature or a block, or opens one on its own line, belongs to it.
        let is_outside = |line: &&[u8]| {
            let starts_with_word = line.trim_ascii().first().is_some_and(u8::is_ascii_alphabetic);
            starts_with_word && indent_of(line) <= Some(indent)
        };
        let below = &lines[at + 1..];
        let inside = &below[..below.iter().position(is_outside).unwrap_or(below.len())];
        let has_body = inside.iter().any(|line| indent_of(line) > Some(indent));
        has_body.then(|| Self { heading: heading.into(), end: at + 1 + inside.len(), indent })
    }

    /// Whether lines that come after it lie wholly in some other block, which nothing has named.
    pub fn is_alien_to(&self, lines: &[&[u8]]) -> bool {
        lines.iter().filter_map(|line| indent_of(line)).min() > Some(self.indent)
    }
}

/// A whole line is better than a part of one, and then a later line than an earlier.
fn line_of(anchor: &str, lines: &[&[u8]], from: usize) -> Option<usize> {
    let find = |fits: &dyn Fn(&&[u8]) -> bool| {
        let later = lines[from..].iter().position(fits).map(|offset| from + offset);
        later.or_else(|| lines[..from].iter().rposition(fits))
    };
    find(&|line| line.trim_ascii() == anchor.as_bytes())
        .or_else(|| find(&|line| line.contains_str(anchor)))
}

/// A blank line has none.
fn indent_of(line: &[u8]) -> Option<usize> {
    line.iter().position(|byte| !byte.is_ascii_whitespace())
}
