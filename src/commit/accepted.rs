//! Finds the hunks of a commit that the user has accepted before.

use std::collections::{HashMap, HashSet};

use anyhow::Result;

use super::own_part::says_something;
use super::session_work::changed_lines;
use crate::change::{FileReview, Review, Text};
use crate::checkpoints::{Contents, FileChange};
use crate::project::Project;

/// Each change comes with whether the user has accepted it.
pub fn mark_accepted(
    review: &mut Review,
    project: &Project,
    changes: &[(&FileChange, bool)],
) -> Result<()> {
    let contents = Contents::open(project)?;
    let mut by_name = HashMap::<&str, Vec<_>>::new();
    for &(change, is_accepted) in changes {
        by_name.entry(&change.path).or_default().push((change, is_accepted));
    }
    for file in &mut review.files {
        let Some(changes) = by_name.get(&*project.name_of(&file.location.path)) else { continue };
        if changes.iter().all(|(_, is_accepted)| *is_accepted) {
            file.earlier_accepted = (0..file.blocks.len()).collect();
        } else {
            let accepted = changes.iter().filter(|(_, is_accepted)| *is_accepted);
            mark_by_line(file, accepted.map(|(change, _)| *change), &contents)?;
        }
    }
    Ok(())
}

fn mark_by_line<'a>(
    file: &mut FileReview,
    accepted: impl Iterator<Item = &'a FileChange>,
    contents: &Contents,
) -> Result<()> {
    // Each is whether the line was added, and the line without its ending.
    let mut known = HashSet::<(bool, Vec<u8>)>::new();
    let key = |is_added, line: &[u8]| (is_added, line.trim_ascii_end().to_vec());
    for change in accepted {
        let versions = [contents.of(&change.before)?, contents.of(&change.after)?];
        for [removed, added] in changed_lines(&versions) {
            known.extend(removed.into_iter().map(|line| key(false, line)));
            known.extend(added.into_iter().map(|line| key(true, line)));
        }
    }
    for (at, block) in file.blocks.iter().enumerate() {
        let removed = block.old.clone().map(|at| key(false, Text::of(&file.before).line(at)));
        let added = block.new.clone().map(|at| key(true, Text::of(&file.after).line(at)));
        let lines: Vec<_> = removed.chain(added).collect();
        let is_telling = lines.iter().any(|(_, line)| says_something(line));
        if is_telling && lines.iter().all(|line| known.contains(line)) {
            file.earlier_accepted.push(at);
        }
    }
    Ok(())
}
