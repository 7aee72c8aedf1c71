//! Applies a patch's parts to one file. Every byte that they do not change stays as it is.

use anyhow::{Context, Result, bail, ensure};
use bstr::ByteSlice;

use super::parser::{Chunk, Sign};
use super::place::Place;
use crate::change::{Location, Zone};
use crate::secrets::Secrets;
use crate::sys::BYTE_ORDER_MARK;
use crate::tools::edit::nearest;
use crate::tools::{FileEdit, FileFate};

pub struct Update {
    pub path: String,
    /// The file is moved here from there.
    pub origin: Option<Location>,
    pub chunks: Vec<Chunk>,
}

/// A file's lines, and the new text as far as it has got.
struct Patching<'a> {
    /// These have their endings.
    lines: Vec<&'a [u8]>,
    /// These are the same lines as the model sees them.
    shown: Vec<&'a [u8]>,
    /// The lines before this one have been dealt with.
    next: usize,
    text: Vec<u8>,
}

impl Update {
    /// Returns the old and the new text of all the parts, for a hook to look at.
    pub fn sides(&self) -> [String; 2] {
        [Sign::Added, Sign::Removed].map(|other_side| {
            let lines = self.chunks.iter().flat_map(|chunk| &chunk.lines);
            let own = lines.filter(|(sign, _)| *sign != other_side);
            own.map(|(_, line)| format!("{line}\n")).collect()
        })
    }
}

impl FileEdit for Update {
    fn path(&self) -> &str {
        &self.path
    }

    fn is_blind(&self) -> bool {
        false
    }

    fn fate(&self) -> FileFate<'_> {
        self.origin.as_ref().map_or(FileFate::Changed, FileFate::MovedFrom)
    }

    fn rewrite(&self, at: &Location, current: Option<&[u8]>, secrets: &Secrets) -> Result<Vec<u8>> {
        let at = self.origin.as_ref().unwrap_or(at);
        let name = &at.shown;
        let file = current.with_context(|| format!("there is no file {name} to update"))?;
        let content = file.strip_prefix(BYTE_ORDER_MARK).unwrap_or(file);
        let masked = secrets.mask_bytes(content);
        let mut patching = Patching {
            lines: content.lines_with_terminator().collect(),
            shown: masked.lines().collect(),
            next: 0,
            text: file[..file.len() - content.len()].into(),
        };
        ensure!(
            self.chunks.is_empty() || !content.contains(&0),
            "{name} is binary or UTF-16, so a patch cannot change its lines"
        );
        let is_utf8 = file.is_utf8();
        for (number, chunk) in (1..).zip(&self.chunks) {
            let adds_more_than_ascii =
                chunk.lines.iter().any(|(sign, line)| *sign == Sign::Added && !line.is_ascii());
            ensure!(
                is_utf8 || !adds_more_than_ascii,
                "{name} is not UTF-8, so new lines must be ASCII, or the file would have two \
                 encodings; ask the user before you convert it"
            );
            let place = Place::of(chunk, &patching.shown, patching.next, name)?;
            let from = place.from;
            let Some((start, lines)) = patching.find(chunk, &place) else {
                let old = chunk.lines.iter().filter(|(sign, _)| *sign != Sign::Added);
                let old: String = old.map(|(_, line)| format!("{line}\n")).collect();
                let place = if from == 0 { String::new() } else { format!(" after line {from}") };
                // Quoting a file outside the project would be a read that nobody approved.
                let mut hint = " Read the file.".to_string();
                if at.zone != Zone::Outside {
                    hint = nearest(&old, content, secrets);
                }
                bail!("the old lines of part {number} are not in {name}{place}.{hint}");
            };
            let end = start + lines.iter().filter(|(sign, _)| *sign != Sign::Added).count();
            if let Some(block) = place.block.filter(|block| start >= block.end) {
                ensure!(
                    !block.is_alien_to(&patching.lines[start..end]),
                    "the old lines of part {number} are not under `{}` in {name}, but at line {}",
                    block.heading,
                    start + 1
                );
            }
            patching.apply(start, lines);
        }
        Ok(patching.finish(self.chunks.last().and_then(|chunk| chunk.has_last_newline)))
    }
}

impl Patching<'_> {
    /// Returns where a chunk goes, and those of its lines that count.
    fn find<'c>(&self, chunk: &'c Chunk, place: &Place) -> Option<(usize, &'c [(Sign, String)])> {
        let mut lines = &chunk.lines[..];
        if lines.iter().all(|(sign, _)| *sign == Sign::Added) {
            let start = match chunk.line {
                _ if chunk.is_at_end => self.lines.len(),
                Some(line) => line,
                None if chunk.anchors.is_empty() => self.lines.len(),
                None => self.lines.len().min(place.from + 1),
            };
            return (self.next..=self.lines.len()).contains(&start).then_some((start, lines));
        }
        loop {
            let old: Vec<_> = lines.iter().filter(|(sign, _)| *sign != Sign::Added).collect();
            if old.is_empty() {
                return None;
            }
            if let Some(start) = self.best_start(&old, chunk, place) {
                return Some((start, lines));
            }
            // A blank line at a part's end may only part it from the next.
            let (last, rest) = lines.split_last()?;
            if last.0 != Sign::Kept || !last.1.is_empty() {
                return None;
            }
            lines = rest;
        }
    }

    /// The block that the part names comes first, then an exact match, and then its number.
    fn best_start(&self, old: &[&(Sign, String)], chunk: &Chunk, place: &Place) -> Option<usize> {
        let last = self.lines.len().checked_sub(old.len())?;
        let first = if chunk.is_at_end { last.max(place.from) } else { place.from };
        let end_of_block = place.block.as_ref().map_or(0, |block| block.end).min(last + 1);
        for starts in [first..end_of_block, first..last + 1] {
            for is_exact in [true, false] {
                let fits = |start: &usize| {
                    (*start..).zip(old).all(|(at, line)| self.is_line(at, line, is_exact))
                };
                let mut found = starts.clone().filter(fits);
                let best = match chunk.line {
                    Some(line) => found.min_by_key(|start| line.abs_diff(start + 1)),
                    None => found.next(),
                };
                if best.is_some() {
                    return best;
                }
            }
        }
        None
    }

    /// Nobody sees spaces at a line's end. A masked line may be kept, but not removed.
    fn is_line(&self, at: usize, (sign, text): &(Sign, String), is_exact: bool) -> bool {
        let is_same = |line: &[u8]| {
            let text = text.as_bytes();
            line == text || (!is_exact && line.trim_ascii_end() == text.trim_ascii_end())
        };
        let is_shown = || self.shown.get(at).is_some_and(|line| is_same(line));
        is_same(self.lines[at].lines().next().unwrap_or_default())
            || (*sign == Sign::Kept && is_shown())
    }

    fn apply(&mut self, start: usize, lines: &[(Sign, String)]) {
        self.copy_up_to(start);
        for (sign, line) in lines {
            match sign {
                Sign::Kept => self.copy_up_to(self.next + 1),
                Sign::Removed => self.next += 1,
                Sign::Added => self.text.extend([line.as_bytes(), self.ending()].concat()),
            }
        }
    }

    fn copy_up_to(&mut self, end: usize) {
        while self.next < end {
            let line = self.lines[self.next];
            self.text.extend(line);
            self.next += 1;
            if !line.ends_with(b"\n") {
                self.text.extend(self.ending());
            }
        }
    }

    /// A new line ends as its neighbour does.
    fn ending(&self) -> &'static [u8] {
        let mut near = self.lines.iter().take(self.next.max(1)).rev();
        let neighbour = near.find(|line| line.ends_with(b"\n"));
        if neighbour.is_some_and(|line| line.ends_with(b"\r\n")) { b"\r\n" } else { b"\n" }
    }

    /// A file with no newline at its end stays without one, unless the patch says otherwise.
    fn finish(mut self, has_last_newline: Option<bool>) -> Vec<u8> {
        self.copy_up_to(self.lines.len());
        let had_last_newline = self.lines.last().is_none_or(|line| line.ends_with(b"\n"));
        if !has_last_newline.unwrap_or(had_last_newline) {
            let text = self.text.strip_suffix(self.ending()).or(self.text.strip_suffix(b"\n"));
            self.text.truncate(text.map_or(self.text.len(), <[u8]>::len));
        }
        self.text
    }
}
