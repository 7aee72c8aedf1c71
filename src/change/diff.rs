//! Differences between texts, and merging one text's changes into another.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use similar::DiffTag;

use super::text::Text;
use crate::text::compare;

/// A run of changed lines: `old` gives way to `new`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Block {
    pub old: Range<usize>,
    pub new: Range<usize>,
    /// Taking it would overwrite someone else's change.
    pub is_conflict: bool,
}

pub fn blocks(before: &Text, after: &Text) -> Vec<Block> {
    // Most changes are small, and the lines around one need no diffing.
    let [old_count, new_count] = [before, after].map(Text::line_count);
    let shared = old_count.min(new_count);
    let head = (0..shared).take_while(|&at| before.line(at) == after.line(at)).count();
    let is_same_from_end =
        |&back: &usize| before.line(old_count - back) == after.line(new_count - back);
    let tail = (1..=shared - head).take_while(is_same_from_end).count();
    let [before, after]: [Vec<&[u8]>; 2] = [before, after]
        .map(|text| (head..text.line_count() - tail).map(|at| text.line(at)).collect());
    let mut blocks = Vec::<Block>::new();
    let mut old = head;
    let mut new = head;
    for op in compare(&before, &after).ops() {
        let old_end = old + op.old_range().len();
        let new_end = new + op.new_range().len();
        match blocks.last_mut() {
            _ if op.tag() == DiffTag::Equal => {}
            Some(last) if last.old.end == old => {
                last.old.end = old_end;
                last.new.end = new_end;
            }
            _ => blocks.push(Block { old: old..old_end, new: new..new_end, is_conflict: false }),
        }
        old = old_end;
        new = new_end;
    }
    blocks
}

/// `before`, with just these of the blocks that lead to `after`.
pub fn apply<'a>(
    before: &Text,
    after: &Text,
    blocks: impl IntoIterator<Item = &'a Block>,
) -> Arc<Text> {
    let mut bytes = Vec::new();
    let mut copied = 0;
    for block in blocks {
        bytes.extend_from_slice(before.span(copied..block.old.start));
        bytes.extend_from_slice(after.span(block.new.clone()));
        copied = block.old.end;
    }
    bytes.extend_from_slice(before.span(copied..before.line_count()));
    Text::new(bytes)
}

/// Where some lines of the old text are in the new one, widened to any block that they run into.
pub fn carry(lines: &Range<usize>, blocks: &[Block]) -> Range<usize> {
    let start =
        match blocks[..blocks.partition_point(|block| block.old.start <= lines.start)].last() {
            Some(block) if lines.start < block.old.end => block.new.start,
            Some(block) => block.new.end + lines.start - block.old.end,
            None => lines.start,
        };
    let end = match blocks[..blocks.partition_point(|block| block.old.start < lines.end)].last() {
        Some(block) => block.new.end + lines.end.saturating_sub(block.old.end),
        None => lines.end,
    };
    start..end.max(start)
}

/// The places of the blocks that overlap or adjoin these lines of the new text.
pub fn touching(lines: &Range<usize>, blocks: &[Block]) -> Range<usize> {
    blocks.partition_point(|block| block.new.end < lines.start)
        ..blocks.partition_point(|block| block.new.start <= lines.end)
}

/// Makes in `ours` the changes that lead from `base` to `theirs`. Returns the result, in which
/// theirs wins each conflict, and the blocks that lead to it from `ours`.
pub fn merge(base: &Text, ours: &Text, theirs: &Text) -> (Arc<Text>, Vec<Block>) {
    let sides = [(OURS, ours), (THEIRS, theirs)];
    let mut changes: Vec<(usize, Block)> = sides
        .into_iter()
        .flat_map(|(side, text)| blocks(base, text).into_iter().map(move |block| (side, block)))
        .collect();
    changes.sort_by_key(|(_, block)| (block.old.start, block.old.end));
    let mut bytes = Vec::new();
    let mut merged = Vec::new();
    let mut copied = 0;
    let mut merged_lines = 0;
    // How far each side's line numbers have drifted from the base's.
    let mut drift = [0_isize; 2];
    let mut changes = changes.into_iter().peekable();
    while let Some((_, first)) = changes.peek() {
        let mut region = first.old.clone();
        let drift_before = drift;
        let mut touched = [false; 2];
        let mut is_open_ended = false;
        while let Some((side, block)) = changes.next_if(|(_, next)| {
            // Two insertions at one place have no order, and nothing can follow an unended line.
            next.old.start < region.end || next.old == region || is_open_ended
        }) {
            region.end = region.end.max(block.old.end);
            drift[side] += block.new.len() as isize - block.old.len() as isize;
            touched[side] = true;
            is_open_ended |=
                sides[side].1.span(block.new).last().is_some_and(|&byte| byte != b'\n');
        }
        let [own, wanted] = [OURS, THEIRS].map(|side| {
            region.start.saturating_add_signed(drift_before[side])
                ..region.end.saturating_add_signed(drift[side])
        });
        if touched[THEIRS] && ours.span(own.clone()) != theirs.span(wanted.clone()) {
            bytes.extend_from_slice(ours.span(copied..own.start));
            bytes.extend_from_slice(theirs.span(wanted.clone()));
            let start = merged_lines + own.start - copied;
            copied = own.end;
            merged_lines = start + wanted.len();
            merged.push(Block { old: own, new: start..merged_lines, is_conflict: touched[OURS] });
        }
    }
    bytes.extend_from_slice(ours.span(copied..ours.line_count()));
    (Text::new(bytes), merged)
}

const OURS: usize = 0;
const THEIRS: usize = 1;
