//! Brings a new commit into the user's index, as if they had committed its hunks themselves.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::change::{self, Block, Text};
use crate::project::{Conversion, Git, GitEntry, store_blobs};
use crate::text::sha256;

/// What the session has done to a file that is staged. Its own earlier work there gives way to the
/// commit.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct OwnWork {
    pub path: OsString,
    /// These are the hashes of the lines that it has added, or of a binary file's versions.
    pub hashes: HashSet<String>,
    /// It has moved the file here from this one of HEAD's.
    pub origin: Option<GitEntry>,
}

/// `committed` has each changed file's entries before and after, and `old_tree` is the one before.
pub fn follow(
    git: &Git,
    old_tree: &str,
    committed: &[(PathBuf, [GitEntry; 2])],
    own: &[OwnWork],
) -> Result<()> {
    let command = ["diff-index", "--cached", "--ita-invisible-in-index", old_tree];
    let staged: HashMap<PathBuf, [GitEntry; 2]> = git.changes(&command, b"")?.into_iter().collect();
    let own: HashMap<PathBuf, &OwnWork> = own.iter().map(|it| ((&it.path).into(), it)).collect();
    let mut entries = Vec::new();
    let mut to_merge = Vec::new();
    for (path, [old, new]) in committed {
        match staged.get(path) {
            Some([_, entry]) if entry != new => {
                let origin = own.get(path).and_then(|work| work.origin.as_ref());
                to_merge.push((path, [origin.unwrap_or(old), entry, new]));
            }
            _ => entries.push((path.clone(), new.clone())),
        }
    }
    let blobs = Conversion::of(git, &[], to_merge.iter().flat_map(|(_, entries)| *entries))?;
    for (path, versions) in to_merge {
        let hashes = own.get(path).map(|work| work.hashes.clone()).unwrap_or_default();
        entries.push((path.clone(), merge(git, &blobs, versions, &hashes)?));
    }
    git.set_entries(&entries)
}

/// Wherever the commit meets something of the user's, what is staged wins.
fn merge(
    git: &Git,
    blobs: &Conversion,
    entries: [&GitEntry; 3],
    own: &HashSet<String>,
) -> Result<GitEntry> {
    let [old, staged, new] = entries;
    let [Ok(base), Ok(Some(text)), Ok(committed)] = entries.map(|entry| blobs.stored(entry)) else {
        return Ok(staged.clone());
    };
    let base = Text::of(&base);
    let in_base: HashSet<&[u8]> = base.lines().collect();
    let is_own = |bytes: &[u8]| own.contains(&sha256(bytes));
    let is_known = |line: &[u8]| in_base.contains(line) || is_own(line);
    let by_line = committed
        .as_deref()
        .filter(|committed| [base, &text, committed].iter().all(|text| text.goes_by_line()));
    let Some(committed) = by_line else {
        let gives_way = is_own(&text.bytes) || text.lines().all(is_known);
        return Ok(if gives_way { new } else { staged }.clone());
    };

    let (merged, blocks) = change::merge(base, &text, committed);
    let mut removed = HashSet::new();
    for block in change::blocks(base, &text) {
        removed.extend(block.old.map(|at| base.line(at)));
    }
    let mut new_lines = Vec::new();
    let mut taken = Vec::new();
    for block in blocks {
        let in_index: HashSet<&[u8]> = block.old.clone().map(|at| text.line(at)).collect();
        let gives_way =
            in_index.iter().any(|line| is_own(line)) && in_index.iter().all(|line| is_known(line));
        if block.is_conflict && !gives_way {
            continue;
        }
        let start = new_lines.len();
        for line in block.new.map(|at| merged.line(at)) {
            // A removal that is staged beside the session's lines stays staged.
            let is_removed = removed.contains(line) && !in_index.contains(line) && !is_own(line);
            if !(block.is_conflict && is_removed) {
                new_lines.push(line);
            }
        }
        taken.push(Block { new: start..new_lines.len(), ..block });
    }
    let kept = change::apply(&text, &Text::new(new_lines.concat()), &taken);
    let mode = if staged.mode == old.mode || old.is_absent() { &new.mode } else { &staged.mode };
    Ok(GitEntry { mode: mode.clone(), blob: store_blobs(git, &[&kept.bytes])?.concat() })
}
