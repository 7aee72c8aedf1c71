//! Tells what a hook has fixed in a file from what it has swept in of the user's.

use std::collections::HashMap;

use super::own_part::is_letter;
use crate::change::{self, Block, Text, Version};

/// One file around a commit's hooks, in the form that git stores.
#[derive(Clone)]
pub struct HookedFile {
    pub reviewed: Version,
    /// This is the file in the work tree before the hooks ran, with the user's edits in it.
    pub before: Version,
    /// The hooks took so long that the user may have changed the file meanwhile.
    pub is_unsure: bool,
}

impl HookedFile {
    /// Returns the reviewed version, with those changes in `after` that can only be a hook's own.
    pub fn with_fixes(&self, after: &Version) -> Version {
        let lines = [&self.reviewed, &self.before, after]
            .map(|version| version.as_deref().filter(|text| text.goes_by_line()));
        let [Some(reviewed), Some(before), Some(text)] = lines else {
            let is_hooks =
                self.before == self.reviewed && (!self.is_unsure || self.before.is_none());
            return if is_hooks { after.clone() } else { self.reviewed.clone() };
        };
        // A hook that puts the user's edits aside fixes the reviewed text itself.
        let start = if has_any_of(reviewed, before, text) { before } else { reviewed };
        let users = change::blocks(start, reviewed);
        let mut fixes = by_line(change::blocks(start, text));
        fixes.retain(|fix| {
            let keeps_words =
                || letters(start.span(fix.old.clone())).eq(letters(text.span(fix.new.clone())));
            (!self.is_unsure || keeps_words()) && !users.iter().any(|edit| meet(fix, edit))
        });
        let fixed = change::apply(start, text, &fixes);
        let (merged, blocks) = change::merge(start, reviewed, &fixed);
        Some(change::apply(reviewed, &merged, blocks.iter().filter(|block| !block.is_conflict)))
    }

    /// Whether the user had edits in the file, and `now` has none of them.
    pub fn has_lost_edits(&self, now: &Version) -> bool {
        let is_by_line = |version: &Version| version.as_ref().is_some_and(|it| it.goes_by_line());
        if self.before == self.reviewed || self.before == *now {
            return false;
        }
        // A checkout that is interrupted leaves a file missing or cut short.
        let is_checked_out = Text::of(&self.reviewed).bytes.starts_with(&Text::of(now).bytes);
        if is_checked_out || ![&self.reviewed, &self.before, now].into_iter().all(is_by_line) {
            return is_checked_out;
        }
        !has_any_of(Text::of(&self.reviewed), Text::of(&self.before), Text::of(now))
    }

    /// Whether the user's edits are such as a formatter may rightly undo.
    pub fn has_only_edits_of_form(&self) -> bool {
        let versions = self.reviewed.as_ref().zip(self.before.as_ref());
        versions
            .is_some_and(|(reviewed, before)| letters(&reviewed.bytes).eq(letters(&before.bytes)))
    }
}

/// Whether `text` has gained or lost any line or word that `edited` has gained or lost.
fn has_any_of(base: &Text, edited: &Text, text: &Text) -> bool {
    let by_user = gains(base, edited);
    let by_hook = gains(base, text);
    by_user.iter().any(|(piece, count)| by_hook.get(piece).is_some_and(|other| count * other > 0))
}

/// Returns how many more times the new text has each line and each word.
fn gains<'a>(old: &'a Text, new: &'a Text) -> HashMap<&'a [u8], isize> {
    let mut gains = HashMap::new();
    for (text, step) in [(old, -1), (new, 1)] {
        let words = text.bytes.split(|&byte| !is_letter(byte)).filter(|word| !word.is_empty());
        for piece in text.lines().chain(words) {
            *gains.entry(piece).or_default() += step;
        }
    }
    gains
}

/// A fix of the session's line is often in one block with that of the user's line beside it.
fn by_line(blocks: Vec<Block>) -> Vec<Block> {
    let mut lines = Vec::new();
    for block in blocks {
        if block.old.len() != block.new.len() {
            lines.push(block);
            continue;
        }
        for (old, new) in block.old.zip(block.new) {
            lines.push(Block { old: old..old + 1, new: new..new + 1, is_conflict: false });
        }
    }
    lines
}

fn meet(one: &Block, other: &Block) -> bool {
    one.old == other.old || (one.old.start < other.old.end && other.old.start < one.old.end)
}

fn letters(bytes: &[u8]) -> impl Iterator<Item = u8> {
    bytes.iter().copied().filter(|&byte| is_letter(byte))
}
