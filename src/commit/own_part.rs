//! Parts what a session has done to one file from what the user has, and puts the session's onto
//! HEAD.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use crate::change::{self, Block, FileReview, Location, Text, Version};

pub struct FileHistory {
    /// Each is the file before and after a stretch in which only the session changed it.
    pub runs: Vec<[Version; 2]>,
    /// These are the lines that the session has ever added, and those that it has removed.
    pub added: HashSet<Vec<u8>>,
    pub removed: HashSet<Vec<u8>>,
    /// HEAD has a version that the session once wrote.
    pub is_head_own: bool,
}

impl FileHistory {
    /// Returns the session's changes that are still in the file and not yet in HEAD. Where they
    /// cannot be parted from the user's, the hunk is a conflict.
    pub fn onto_head(&self, location: Location, head: Version, now: Version) -> FileReview {
        let versions = self.runs.iter().flatten().chain([&head, &now]).flatten();
        let goes_by_line = versions.into_iter().all(|text| text.goes_by_line());
        let Some(text) = now.as_ref().filter(|_| goes_by_line) else {
            return self.as_a_whole(location, head, now);
        };

        let (without, tangled) = self.take_out_of(text.clone());
        let Some(committed) = &head else {
            let nothing = Text::new("");
            let (own, _) = change::merge(&without, &nothing, text);
            let is_mixed = !tangled.is_empty() || !self.foreign_lines(&nothing, &own).is_empty();
            // The session's lines in a file of the user's that git does not have would be no file
            // by themselves.
            if self.runs[0][0].is_some() || is_mixed {
                return FileReview::new(location, None, now).with_conflicts(|_| true);
            }
            let is_left = !own.bytes.is_empty() || text.bytes.is_empty();
            return FileReview::new(location, None, is_left.then_some(own));
        };
        let base = self.with_committed_work(&without, committed, text);
        let review = FileReview::onto(location, &Some(base), now.clone(), head.clone());
        let to_review = change::blocks(text, Text::of(&review.after));
        let tangled: Vec<Range<usize>> =
            tangled.iter().map(|lines| change::carry(lines, &to_review)).collect();
        let foreign = self.foreign_lines(committed, Text::of(&review.after));
        let review = review.with_conflicts(|block| {
            let overlaps = |lines: &Range<usize>| {
                block.new == *lines || (block.new.start < lines.end && lines.start < block.new.end)
            };
            tangled.iter().any(overlaps) || foreign.iter().any(|at| block.new.contains(at))
        });
        let mislaid = mislaid_lines(committed, text, Text::of(&review.unrefused()));
        review.with_conflicts(|block| mislaid.iter().any(|at| block.old.contains(at)))
    }

    /// Returns the lines of the commit that neither HEAD has nor the session wrote.
    fn foreign_lines(&self, head: &Text, commit: &Text) -> Vec<usize> {
        let in_head: HashSet<_> = head.lines().collect();
        let is_known = |line: &[u8]| in_head.contains(line) || self.added.contains(line);
        (0..commit.line_count())
            .filter(|&at| says_something(commit.line(at)) && !is_known(commit.line(at)))
            .collect()
    }

    fn as_a_whole(&self, location: Location, head: Version, now: Version) -> FileReview {
        let first = &self.runs[0][0];
        let last = &self.runs[self.runs.len() - 1][1];
        let is_untouched =
            self.runs.len() == 1 && *last == now && (*first == head || self.is_head_own);
        // The user has put the file back, or has deleted it, and nothing of the session's is left.
        let now =
            if *first == now || (now.is_none() && last.is_some()) { head.clone() } else { now };
        FileReview::new(location, head, now).with_conflicts(|_| !is_untouched)
    }

    /// Returns the text without the session's changes, and the lines of it in which the user has
    /// changed those.
    fn take_out_of(&self, now: Arc<Text>) -> (Arc<Text>, Vec<Range<usize>>) {
        let mut text = now.clone();
        let mut tangled = Vec::new();
        for [before, after] in self.runs.iter().rev() {
            let (earlier, blocks) = change::merge(Text::of(after), &text, Text::of(before));
            if blocks.iter().any(|block| block.is_conflict) {
                let to_now = change::blocks(&text, &now);
                tangled.extend(
                    blocks
                        .iter()
                        .filter(|block| block.is_conflict)
                        .map(|block| change::carry(&block.old, &to_now)),
                );
            }
            text = earlier;
        }
        (text, tangled)
    }

    /// HEAD may have some of the session's earlier work, which it has changed again since. That is
    /// no change of the user's, so it must not count as a conflict.
    fn with_committed_work(&self, without: &Text, head: &Text, now: &Text) -> Arc<Text> {
        let since_head = change::blocks(head, now);
        let since_without = change::blocks(without, now);
        // The user may have removed a line that the session happens to have added elsewhere.
        let is_own_line = |at: usize| {
            let is_kept = !since_head.iter().any(|block| block.old.contains(&at));
            self.added.contains(head.line(at)) && (is_kept || self.removed.contains(head.line(at)))
        };
        let mut bytes = Vec::new();
        let mut copied = 0;
        for Block { old, new, .. } in change::blocks(without, head) {
            let lost: Vec<&[u8]> =
                old.clone().map(|at| without.line(at)).filter(|it| says_something(it)).collect();
            let gained: Vec<usize> =
                new.clone().filter(|&at| says_something(head.line(at))).collect();
            let is_lost_own = lost.iter().all(|it| self.removed.contains(*it));
            let users = without.span(old.clone());
            let committed = head.span(new.clone());
            // Lines that HEAD merely lacks may be the user's, even if the session has since changed
            // them.
            let parts = if gained.is_empty() || !gained.iter().all(|&at| is_own_line(at)) {
                [users, b""]
            } else if is_lost_own {
                [committed, b""]
            } else if change::carry(&new, &since_head).start
                < change::carry(&old, &since_without).start
            {
                // The committed lines stand right beside uncommitted ones of the user's.
                [committed, users]
            } else {
                [users, committed]
            };
            bytes.extend([without.span(copied..old.start), parts[0], parts[1]].concat());
            copied = old.end;
        }
        bytes.extend(without.span(copied..without.line_count()));
        Text::new(bytes)
    }
}

/// Returns the lines of HEAD that nobody has removed from the file, and that the commit would lack.
/// That happens when committed lines were taken to stand on the wrong side of the user's.
fn mislaid_lines(head: &Text, now: &Text, commit: &Text) -> Vec<usize> {
    let since_head = change::blocks(head, now);
    let in_commit: HashSet<_> = commit.lines().collect();
    (0..head.line_count())
        .filter(|&at| says_something(head.line(at)) && !in_commit.contains(head.line(at)))
        .filter(|at| !since_head.iter().any(|block| block.old.contains(at)))
        .collect()
}

/// A blank line or a closing bracket says nothing of who wrote it.
pub fn says_something(line: &[u8]) -> bool {
    line.iter().any(|&byte| is_letter(byte))
}

/// Digits count, and so does any part of a character beyond ASCII.
pub fn is_letter(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || !byte.is_ascii()
}
