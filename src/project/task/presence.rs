//! Which parts of a change another version of the file has. A base moves on by those, so that they
//! do not land again.

use bstr::ByteSlice;

use crate::change::{self, Block, Text, Version};

/// Returns `base` with the parts of a landed version that the file has `now`, or that the user has
/// written over since. A part that has gone back to what it was is left to land again.
pub fn with_landed(base: &Version, landed: &Version, now: &Version) -> Version {
    let [Some(old), Some(new), Some(current)] = [base, landed, now].map(as_lines) else {
        return if now == base { base.clone() } else { landed.clone() };
    };
    let theirs = change::blocks(old, current);
    let mut parts = change::blocks(old, new);
    parts.retain(|part| {
        near(part, &theirs).iter().any(|block| {
            let overlaps = block.old.start < part.old.end && part.old.start < block.old.end;
            let inserts_there = part.old.is_empty() && block.new.len() > block.old.len();
            overlaps || inserts_there || has(block, current, part, new)
        })
    });
    Some(change::apply(old, new, &parts))
}

/// Returns `base` with the parts of `wanted` that one commit has brought in.
pub fn with_committed(
    base: &Version,
    wanted: &Version,
    [parent, commit]: &[Version; 2],
) -> Version {
    let [Some(old), Some(new), Some(after)] = [base, wanted, commit].map(as_lines) else {
        return if commit == wanted && parent != wanted { wanted.clone() } else { base.clone() };
    };
    let before = Text::of(parent);
    let in_parent = change::blocks(old, before);
    let in_commit = change::blocks(old, after);
    let mut parts = change::blocks(old, new);
    parts.retain(|part| {
        let is_in = |blocks, text| near(part, blocks).iter().any(|it| has(it, text, part, new));
        is_in(&in_commit, after) && !is_in(&in_parent, before)
    });
    Some(change::apply(old, new, &parts))
}

/// Says whether `wanted` has gone back to `committed` anywhere that `base` differs from it.
pub fn takes_back(base: &Version, wanted: &Version, committed: &Version) -> bool {
    let [Some(old), Some(new), Some(tracked)] = [base, wanted, committed].map(as_lines) else {
        return base != committed && wanted == committed;
    };
    let by_task = change::blocks(old, new);
    let is_made = |part: &Block| near(part, &by_task).iter().any(|it| has(it, new, part, tracked));
    change::blocks(old, tracked).iter().any(is_made)
}

fn as_lines(version: &Version) -> Option<&Text> {
    version.as_deref().filter(|text| text.goes_by_line())
}

/// Returns the blocks that overlap or adjoin the part, in the text that both start from.
fn near<'a>(part: &Block, blocks: &'a [Block]) -> &'a [Block] {
    let start = blocks.partition_point(|block| block.old.end < part.old.start);
    let end = blocks.partition_point(|block| block.old.start <= part.old.end);
    &blocks[start..end.max(start)]
}

/// Whether a block that leads to `text` does all that a part does which leads to `wanted`.
fn has(block: &Block, text: &Text, part: &Block, wanted: &Text) -> bool {
    let covers = block.old.start <= part.old.start && part.old.end <= block.old.end;
    let lines = text.span(block.new.clone());
    let own = wanted.span(part.new.clone());
    let starts_line = |at: usize| at == 0 || lines[at - 1] == b'\n';
    covers && if own.is_empty() { lines.is_empty() } else { lines.find_iter(own).any(starts_line) }
}
