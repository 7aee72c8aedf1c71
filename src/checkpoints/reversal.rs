//! What would take a net change back out of the files as they are now.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use super::checkpoint::{Checkpoint, Doubt, MOST_NAMED};
use super::losses::{LossKind, Losses};
use super::net_change::{NetChange, NetFileChange};
use crate::change::{FileReview, Review, Version};
use crate::project::{Project, mode_of, version_once_cleared};
use crate::text::first_few;

pub struct Reversal {
    pub review: Review,
    /// Files whose change is not in the tree just now, as after `git stash`.
    pub absent: Vec<String>,
}

impl Reversal {
    /// `since` is every checkpoint from the net change's first up to now.
    pub fn of(project: &Project, net: NetChange, since: &[&Checkpoint]) -> Self {
        let NetChange { files, mut remarks, incomplete, folders } = net;
        let own = files
            .iter()
            .map(|file| (project.name_of(&file.location.path), file.without.is_none()))
            .collect();
        let mut losses = Losses::in_steps(project, since, &own);
        for path in incomplete.iter() {
            losses.add(path, LossKind::Overwritten);
        }
        let new_files = files.iter().filter(|file| file.without.is_none() && file.with.is_some());
        let new_files: HashSet<PathBuf> =
            new_files.map(|file| file.location.path.clone()).collect();
        drop(own);
        let users_modes = modes_given_after_moves(&files);
        let mut candidates = Vec::with_capacity(files.len());
        let mut absent = Vec::new();
        let mut disputed = Vec::new();
        let mut doubted = BTreeMap::<Doubt, Vec<String>>::new();
        for file in files {
            let name = project.name_of(&file.location.path);
            let is_change = file.without != file.with;
            match version_once_cleared(&file.location.path, &new_files) {
                Ok(current) => match reverse(&file, current, &users_modes) {
                    review if review.hunks.is_empty() => {
                        if is_change {
                            absent.push(name);
                        }
                    }
                    mut review => {
                        // Bringing a file back takes nothing from anyone.
                        if let Some(doubt) =
                            file.authorship.doubt.filter(|_| review.before.is_some())
                        {
                            review.is_held = true;
                            doubted.entry(doubt).or_default().push(review.location.shown.clone());
                        }
                        disputed.extend(
                            file.authorship.disputed_with.map(|other| (candidates.len(), other)),
                        );
                        candidates.push((review, file.authorship.is_reviewed));
                    }
                },
                Err(error) => {
                    remarks.push(format!("{} is left out: {error}", file.location.shown));
                    if file.without.is_some() {
                        losses.add(&name, LossKind::Removed);
                    }
                }
            }
        }
        for &(at, _) in disputed.iter() {
            candidates[at].0.is_held = true;
        }
        let holding = losses.hold(&mut candidates);
        let names: Vec<&str> =
            disputed.iter().map(|&(at, _)| &*candidates[at].0.location.shown).collect();
        let dispute = disputed.first().map(|(_, other)| {
            let named = first_few(&names, MOST_NAMED);
            format!(
                "the session {other} was running a command too. These may be its work, \
                 so they stay unless you accept them one by one: {named}"
            )
        });
        let review = Review {
            remarks: moved_head(since)
                .into_iter()
                .chain(doubted.iter().map(|(doubt, names)| doubt.explain(names)))
                .chain(holding)
                .chain(dispute)
                .chain(remarks)
                .collect(),
            folders: folders.into_iter().collect(),
            is_reversal: true,
            ..Review::of(candidates.into_iter().map(|(file, _)| file))
        };
        Self { review, absent }
    }
}

/// Returns the modes that moved files have got since the net change, by their inodes.
fn modes_given_after_moves(files: &[NetFileChange]) -> HashMap<u64, u32> {
    let moved: HashSet<u64> = files.iter().filter_map(|file| file.moved_inode).collect();
    let mut modes = HashMap::new();
    if moved.is_empty() {
        return modes;
    }
    for file in files {
        if let Some(left) = file.modes[1]
            && let Ok(found) = file.location.path.symlink_metadata()
            && found.is_file()
            && moved.contains(&found.ino())
            && found.mode() & 0o7777 != left
        {
            modes.insert(found.ino(), found.mode() & 0o7777);
        }
    }
    modes
}

fn reverse(file: &NetFileChange, current: Version, users_modes: &HashMap<u64, u32>) -> FileReview {
    let NetFileChange {
        location, without, with, modes: [old, new], shared_inode, authorship, ..
    } = file;
    let mode_now = current.as_ref().and_then(|_| mode_of(&location.path));
    let inode = location.path.symlink_metadata().ok().map(|found| found.ino());
    let mut review = FileReview::onto(location.clone(), with, without.clone(), current)
        .with_mode(old.filter(|_| old != new && mode_now == *new));
    // A command may have made it another name for a file that the reversal knows nothing of.
    review.keeps_hard_links = authorship.is_reviewed || *shared_inode == inode;
    if review.before.is_none()
        && let Some(moved) = file.moved_inode
    {
        review.moved_inode = Some(moved);
        if review.mode.is_some()
            && let Some(&mode) = users_modes.get(&moved)
        {
            review.mode = Some(mode);
        }
    }
    review
}

fn moved_head(checkpoints: &[&Checkpoint]) -> Option<String> {
    let mut moves = checkpoints.iter().filter_map(|checkpoint| checkpoint.head.as_ref());
    let first = moves.next()?;
    let from = &first[0];
    let to = &moves.next_back().unwrap_or(first)[1];
    (from != to).then(|| {
        format!(
            "git's HEAD moved from {from} to {to}. This changes files only: the commits stay, \
             and what they brought in is reversed in the tree. \
             To take a merge or a checkout back, use git"
        )
    })
}
