//! Keeps an undo from taking away the only copy of something.
//!
//! A reversal deletes new files and overwrites changed ones. That is safe while it also restores all
//! that has gone. Once something cannot come back, whatever could hold it is held: it stays unless
//! the user accepts it by itself.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::ignored::may_have_lost_since;
use super::step::MOST_NAMED;
use super::{Step, hash_of};
use crate::text::first_few;
use crate::workspace::{FileReview, Project, Text};

const MOST_LOGGED: usize = 20;
/// A shorter line, such as a closing brace, is in too many files to say where a text went.
const SHORTEST_TELLING_LINE: usize = 4;

/// Content that has gone, and that no checkpoint has.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Loss {
    pub path: String,
    pub kind: LossKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LossKind {
    Removed,
    /// Also a removal within an ignored folder, which is what a build does.
    Overwritten,
    /// The file was replaced by one from a place that checkpoints do not cover.
    MovedIn,
    CacheRemoved,
    /// It was removed or changed between the steps.
    ByOthers,
}

/// How much a loss puts in doubt. Each takes in the one before.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    /// The new files that commands have made.
    CommandsNewFiles,
    /// The files that commands have changed.
    CommandsChanges,
    /// The new files that the model has written.
    AllNewFiles,
}

/// The gravest of the losses that one reversal has to reckon with, and the words for it.
#[derive(Default)]
pub struct Losses(Option<(Reach, String)>);

/// A file of the reversal, and whether only reviews have written it.
pub type Candidate = (FileReview, bool);

impl Loss {
    pub fn by_others(path: impl Into<String>) -> Self {
        Self { path: path.into(), kind: LossKind::ByOthers }
    }

    pub fn is_removal(&self) -> bool {
        self.kind == LossKind::Removed
    }

    pub fn keep_gravest(losses: &mut Vec<Self>) {
        losses.sort_by_key(|loss| std::cmp::Reverse(loss.kind.meaning().0));
        losses.truncate(MOST_LOGGED);
    }
}

impl LossKind {
    fn meaning(self) -> (Reach, &'static str) {
        match self {
            Self::Removed => (Reach::AllNewFiles, "was removed and cannot come back"),
            Self::Overwritten => {
                (Reach::CommandsChanges, "was changed or removed and cannot come back")
            }
            Self::MovedIn => (Reach::CommandsChanges, "came from a place that has no checkpoint"),
            Self::CacheRemoved => (Reach::CommandsNewFiles, "was removed and cannot come back"),
            Self::ByOthers => (Reach::CommandsNewFiles, "has been removed or changed since"),
        }
    }
}

impl Losses {
    /// `steps` are all since the first that is being reversed, since a copy and the loss of its
    /// original need not be in one turn. The reversal itself answers for the paths in `own`.
    pub fn in_steps(project: &Project, steps: &[&Step], own: &HashSet<String>) -> Self {
        let (mut losses, mut others) = (Self::default(), BTreeMap::new());
        let mut unwatched = BTreeMap::<&str, SystemTime>::new();
        for step in steps {
            let is_answered =
                |loss: &&Loss| loss.kind == LossKind::ByOthers && own.contains(&loss.path);
            step.losses
                .iter()
                .filter(|loss| !is_answered(loss))
                .for_each(|loss| losses.add(&loss.path, loss.kind));
            // Format 1 did not say which of these were lost.
            let unknown = step.not_covered.iter().filter(|_| step.origin.is_none());
            unknown.for_each(|path| losses.add(path, LossKind::Overwritten));
            if step.gap.is_some() {
                losses.raise(Reach::AllNewFiles, || {
                    "a step has no checkpoint, and may have removed something".into()
                });
            }
            for file in step.files.iter().filter(|file| !own.contains(&file.path)) {
                others.entry(&file.path).or_insert([hash_of(&file.before); 2])[1] =
                    hash_of(&file.after);
            }
            if let Some(it) = &step.unwatched {
                it.folders
                    .iter()
                    .for_each(|folder| _ = unwatched.entry(folder).or_insert(it.since.into()));
            }
        }
        let changed =
            others.iter().filter(|(_, [before, after])| before.is_some() && before != after);
        changed.for_each(|(path, _)| losses.add(path, LossKind::ByOthers));
        for (folder, since) in unwatched {
            if losses.0.is_none() && may_have_lost_since(&project.root.join(folder), since) {
                losses.raise(Reach::CommandsNewFiles, || {
                    format!("{folder} has changed, and has no checkpoint")
                });
            }
        }
        losses
    }

    pub fn add(&mut self, path: &str, kind: LossKind) {
        let (reach, words) = kind.meaning();
        self.raise(reach, || format!("{path} {words}"));
    }

    /// Holds each file that could hold what is lost, and says why.
    pub fn hold(mut self, files: &mut [Candidate]) -> Option<String> {
        let (mut lost_lines, mut counted) = (HashSet::new(), vec![false; files.len()]);
        // What a held file had before does not come back either, so it goes round until nothing is added.
        loop {
            let mut is_settled = true;
            for ((file, _), is_counted) in files.iter().zip(&mut counted) {
                if !*is_counted && (file.is_held || file.has_conflict()) {
                    (*is_counted, is_settled) = (true, false);
                    self.count_unrestored(file, &mut lost_lines);
                }
            }
            let has_held_more =
                self.0.as_ref().is_some_and(|(reach, _)| hold_within(*reach, &lost_lines, files));
            if !hold_blocked(files) && !has_held_more && is_settled {
                break;
            }
        }
        let held =
            files.iter().filter(|(file, _)| file.is_held).map(|(file, _)| &*file.location.shown);
        let (held, (_, reason)) = (held.collect::<Vec<_>>(), self.0?);
        let named = first_few(&held, MOST_NAMED);
        (!held.is_empty()).then(|| format!("{reason}. These may be its only copy, so they stay unless you accept them one by one: {named}"))
    }

    fn raise(&mut self, reach: Reach, reason: impl FnOnce() -> String) {
        if self.0.as_ref().is_none_or(|(so_far, _)| reach > *so_far) {
            self.0 = Some((reach, reason()));
        }
    }

    fn count_unrestored(&mut self, file: &FileReview, lost_lines: &mut HashSet<Vec<u8>>) {
        let mut best = file.clone();
        best.decide_rest(!file.is_held);
        let (outcome, [changed, original]) = (best.outcome(), &file.asked);
        let [outcome_lines, changed_lines] = [&outcome, changed].map(|it| lines_of(Text::of(it)));
        let mut lines = lines_of(Text::of(original));
        // If the user has since removed or rewritten the file, its unchanged lines have gone too.
        lines.retain(|line| !outcome_lines.contains(line));
        if lines.is_empty() {
            return;
        }
        let is_whole = changed.is_none() || file.is_binary();
        let reach = if is_whole { Reach::CommandsChanges } else { Reach::CommandsNewFiles };
        self.raise(reach, || format!("what {} held cannot all come back", file.location.shown));
        lines.retain(|line| line.len() >= SHORTEST_TELLING_LINE && !changed_lines.contains(line));
        lost_lines.extend(lines.into_iter().map(Vec::from));
    }
}

/// Returns whether it held any.
fn hold_within(reach: Reach, lost_lines: &HashSet<Vec<u8>>, files: &mut [Candidate]) -> bool {
    let restored = files
        .iter()
        .filter(|(file, _)| file.before.is_none() && !file.is_held && !file.has_conflict());
    let restored: Vec<_> = restored.filter_map(|(file, _)| file.after.clone()).collect();
    let restored: HashSet<&[u8]> = restored.iter().map(|text| &*text.bytes).collect();
    let mut has_held = false;
    for (file, is_reviewed) in files.iter_mut().filter(|(file, _)| !file.is_held) {
        // A file that was only renamed is about to be there under its old name.
        let Some(text) =
            file.before.as_ref().filter(|text| !text.is_link && !restored.contains(&*text.bytes))
        else {
            continue;
        };
        let removed = file
            .blocks
            .iter()
            .filter(|block| !block.is_conflict)
            .flat_map(|block| block.old.clone());
        let mut removed = removed.map(|line| text.line(line).trim_ascii()).peekable();
        let is_in_reach = match (*is_reviewed, file.after.is_none()) {
            (false, true) => true,
            (false, false) => reach >= Reach::CommandsChanges,
            (true, is_new) => is_new && reach >= Reach::AllNewFiles,
        };
        file.is_held = removed.peek().is_some()
            && (is_in_reach || removed.any(|line| lost_lines.contains(line)));
        has_held |= file.is_held;
    }
    has_held
}

/// A file cannot come back while something that stays is in its way. Returns whether it held any.
fn hold_blocked(files: &mut [Candidate]) -> bool {
    let staying = files
        .iter()
        .filter(|(file, _)| file.after.is_none() && (file.is_held || file.has_conflict()));
    let staying: HashSet<PathBuf> = staying.map(|(file, _)| file.location.path.clone()).collect();
    let their_folders: HashSet<&Path> = staying.iter().flat_map(|path| path.ancestors()).collect();
    let mut has_held = false;
    for (file, _) in files.iter_mut().filter(|(file, _)| file.before.is_none() && !file.is_held) {
        let path = &*file.location.path;
        file.is_held =
            their_folders.contains(path) || path.ancestors().any(|above| staying.contains(above));
        has_held |= file.is_held;
    }
    has_held
}

fn lines_of(text: &Text) -> HashSet<&[u8]> {
    text.lines().map(<[u8]>::trim_ascii).filter(|line| !line.is_empty()).collect()
}
