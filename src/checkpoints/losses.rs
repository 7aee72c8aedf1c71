//! Keeps an undo from taking away the only copy of something.
//!
//! A reversal deletes new files and overwrites changed ones. That is safe while it also restores
//! all that has gone. Once something cannot come back, whatever could hold it is held: it stays
//! unless the user accepts it by itself.
//!
//! | What cannot come back | What is held |
//! |---|---|
//! | An uncovered file that was removed; a step with no checkpoint | New files, commands' changes |
//! | An uncovered file that was overwritten; a removal in an ignored folder | All commands' work |
//! | Anything changed in a large ignored folder | New files that commands made |
//! | Lines in conflict, or that the user has removed | Files with those lines, and binary ones |
//! | A removed file that the user refuses to restore | New files |
//!
//! In the first three rows, a text file is held only if it has gained a word that no command spells
//! out, so a formatter's work is not. What changes inside a cache or outside the project is no
//! loss, and nor is what happens to an ignored file while crab is not running.

use std::cell::LazyCell;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::checkpoint::{Checkpoint, MOST_NAMED, hash_of};
use super::database::Database;
use super::ignored::may_have_lost_since;
use crate::change::{FileReview, Text, Version};
use crate::project::{Project, read_version};
use crate::text::first_few;

const MOST_LOGGED: usize = 20;
/// A shorter line, such as a closing brace, is in too many files to say where a text went.
const SHORTEST_TELLING_LINE: usize = 4;

/// Content that has gone, and that no reversal brings back.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Loss {
    pub path: String,
    pub kind: LossKind,
    /// The content, if it is only out of the tree and a checkpoint does have it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sha256: Option<String>,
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
    /// It was removed or changed between the checkpoints.
    ByOthers,
}

/// How much a loss puts in doubt. Each takes in the one before.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    /// Files that have its lines, and binary ones, since its text is known.
    Likenesses,
    /// The new files that commands have made.
    CommandsNewFiles,
    /// The files that commands have changed.
    CommandsChanges,
    /// The new files that the model has written.
    AllNewFiles,
}

/// The losses that one reversal has to reckon with.
#[derive(Default)]
pub struct Losses {
    /// With the words for it.
    gravest: Option<(Reach, String)>,
    /// Lines that the reversal cannot restore.
    unrestored_lines: HashSet<Vec<u8>>,
    /// Lines that others have removed. Only a command's files are compared with these, because the
    /// model often writes a line that the user happens to delete elsewhere.
    removed_lines: HashSet<Vec<u8>>,
    /// The words of the checkpoints' shell lines, which are in the log whatever happens to the
    /// files.
    spelt_out: HashSet<Vec<u8>>,
}

/// A file of the reversal, and whether only reviews have written it.
pub type Candidate = (FileReview, bool);

impl Loss {
    pub fn new(path: String, kind: LossKind) -> Self {
        Self { path, kind, sha256: None }
    }

    pub fn by_others(path: &str, sha256: Option<&str>) -> Self {
        Self { path: path.into(), kind: LossKind::ByOthers, sha256: sha256.map(String::from) }
    }

    /// Whether it is what was at the path that has gone, and no cache.
    pub fn is_of_own_content(&self) -> bool {
        matches!(self.kind, LossKind::Removed | LossKind::Overwritten)
    }

    pub fn keep_gravest(losses: &mut Vec<Self>) {
        losses.sort_by_key(|loss| std::cmp::Reverse(loss.kind.meaning().0));
        // With no content, the last one stands for all that are cut off.
        if losses.len() > MOST_LOGGED {
            losses.truncate(MOST_LOGGED);
            losses[MOST_LOGGED - 1].sha256 = None;
        }
    }
}

impl LossKind {
    fn meaning(self) -> (Reach, &'static str) {
        match self {
            Self::Removed => (Reach::AllNewFiles, "was removed and cannot come back"),
            Self::Overwritten => {
                (Reach::CommandsChanges, "was changed or removed, and has no checkpoint")
            }
            Self::MovedIn => (Reach::CommandsChanges, "came from a place that has no checkpoint"),
            Self::CacheRemoved => (Reach::CommandsNewFiles, "was removed and cannot come back"),
            Self::ByOthers => (Reach::CommandsChanges, "has been removed or changed since"),
        }
    }
}

impl Losses {
    /// `checkpoints` are all since the first that is being reversed, since a copy and the loss of
    /// its original need not be in one turn. The reversal is of the paths in `own`, each with
    /// whether the checkpoints made it.
    pub fn in_steps(
        project: &Project,
        checkpoints: &[&Checkpoint],
        own: &HashMap<String, bool>,
    ) -> Self {
        let mut losses = Self::default();
        let mut others = BTreeMap::new();
        let mut known = Vec::new();
        let mut unwatched = BTreeMap::<&str, SystemTime>::new();
        for checkpoint in checkpoints {
            for Loss { path, kind, sha256 } in &checkpoint.losses {
                match sha256 {
                    _ if *kind == LossKind::ByOthers && own.get(path) == Some(&true) => {}
                    Some(sha256) => known.push((path, &**sha256)),
                    None => losses.add(path, *kind),
                }
            }
            losses.spelt_out.extend(
                checkpoint.command.iter().flat_map(|line| words(line.as_bytes())).map(Vec::from),
            );
            // Format 1 did not say which of these were lost.
            let unknown = checkpoint.not_covered.iter().filter(|_| checkpoint.origin.is_none());
            for path in unknown {
                losses.add(path, LossKind::Overwritten);
            }
            if checkpoint.gap.is_some() {
                losses.raise(Reach::AllNewFiles, || {
                    "a step has no checkpoint, and may have removed something".into()
                });
            }
            for file in checkpoint.files.iter().filter(|file| !own.contains_key(&file.path)) {
                others.entry(&file.path).or_insert([hash_of(&file.before); 2])[1] =
                    hash_of(&file.after);
            }
            if let Some(it) = &checkpoint.unwatched {
                for folder in &it.folders {
                    unwatched.entry(folder).or_insert(it.since.into());
                }
            }
        }
        let changed = others.into_iter().filter(|(_, [before, after])| before != after);
        known.extend(changed.filter_map(|(path, [before, _])| Some((path, before?))));
        let database = LazyCell::new(|| Database::open(project).ok());
        for (path, sha256) in known {
            let old = database.as_ref().and_then(|database| database.get(sha256).ok()?);
            losses.count_removed(
                path,
                old,
                read_version(&project.path_of(path)).unwrap_or_default(),
            );
        }
        for (folder, since) in unwatched {
            if losses.reach() < Some(Reach::CommandsNewFiles)
                && may_have_lost_since(&project.path_of(folder), since)
            {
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
        let mut counted = vec![false; files.len()];
        // What a held file had before does not come back either, so it goes round until nothing is
        // added.
        loop {
            let mut is_settled = true;
            for ((file, _), is_counted) in files.iter().zip(&mut counted) {
                if !*is_counted && (file.is_held || file.has_conflict()) {
                    *is_counted = true;
                    is_settled = false;
                    self.count_unrestored(file);
                }
            }
            let has_held_more = self.hold_within_reach(files);
            if !hold_blocked(files) && !has_held_more && is_settled {
                break;
            }
        }
        let held =
            files.iter().filter(|(file, _)| file.is_held).map(|(file, _)| &*file.location.shown);
        let held = held.collect::<Vec<_>>();
        let (_, reason) = self.gravest?;
        let named = first_few(&held, MOST_NAMED);
        (!held.is_empty()).then(|| {
            format!(
                "{reason}. These may be its only copy, \
             so they stay unless you accept them one by one: {named}"
            )
        })
    }

    fn raise(&mut self, reach: Reach, reason: impl FnOnce() -> String) {
        if Some(reach) > self.reach() {
            self.gravest = Some((reach, reason()));
        }
    }

    fn reach(&self) -> Option<Reach> {
        self.gravest.as_ref().map(|(reach, _)| *reach)
    }

    fn count_removed(&mut self, path: &str, old: Option<Vec<u8>>, now: Version) {
        let Some(old) = old.map(Text::new) else { return self.add(path, LossKind::ByOthers) };
        let lines = lines_lost(&old, Text::of(&now));
        if !lines.is_empty() {
            self.raise(Reach::Likenesses, || format!("{path} {}", LossKind::ByOthers.meaning().1));
            self.removed_lines.extend(lines);
        }
    }

    fn count_unrestored(&mut self, file: &FileReview) {
        let mut best = file.clone();
        best.decide_rest(!file.is_held);
        let [changed, original] = &file.asked;
        let lines = lines_lost(Text::of(original), Text::of(&best.outcome()));
        if !lines.is_empty() {
            let reach = if changed.is_none() { Reach::CommandsChanges } else { Reach::Likenesses };
            self.raise(reach, || format!("what {} held cannot all come back", file.location.shown));
            self.unrestored_lines.extend(lines);
        }
    }

    /// Returns whether it held any.
    fn hold_within_reach(&self, files: &mut [Candidate]) -> bool {
        let Some(reach) = self.reach() else { return false };
        let restored = files
            .iter()
            .filter(|(file, _)| file.before.is_none() && !file.is_held && !file.has_conflict());
        let restored: Vec<_> = restored.filter_map(|(file, _)| file.after.clone()).collect();
        let restored: HashSet<&[u8]> = restored.iter().map(|text| &*text.bytes).collect();
        let mut has_held = false;
        for (file, is_reviewed) in files.iter_mut().filter(|(file, _)| !file.is_held) {
            // A file that was only renamed is about to be there under its old name.
            let Some(text) = file
                .before
                .as_ref()
                .filter(|text| !text.is_link && !restored.contains(&*text.bytes))
            else {
                continue;
            };
            let doomed = file
                .blocks
                .iter()
                .filter(|block| !block.is_conflict)
                .flat_map(|block| block.old.clone());
            let mut doomed = doomed.map(|line| text.line(line).trim_ascii()).peekable();
            let least_reach = match (*is_reviewed, file.after.is_none()) {
                (false, _) if text.is_binary => Some(Reach::Likenesses),
                (false, true) => Some(Reach::CommandsNewFiles),
                (false, false) => Some(Reach::CommandsChanges),
                (true, is_new) => is_new.then_some(Reach::AllNewFiles),
            };
            let is_lost = |line| {
                self.unrestored_lines.contains(line)
                    || (!*is_reviewed && self.removed_lines.contains(line))
            };
            let is_in_reach = least_reach.is_some_and(|least| reach >= least)
                && self.has_unexplained_words(text, Text::of(&file.after));
            file.is_held = doomed.peek().is_some() && (is_in_reach || doomed.any(is_lost));
            has_held |= file.is_held;
        }
        has_held
    }

    /// A formatter's work, or a replacement that its command spells out, has come from no other
    /// file.
    fn has_unexplained_words(&self, now: &Text, restored: &Text) -> bool {
        let mut spare = HashMap::<&[u8], isize>::new();
        for word in words(&restored.bytes) {
            *spare.entry(word).or_default() += 1;
        }
        now.is_binary
            || words(&now.bytes).filter(|word| !self.spelt_out.contains(*word)).any(|word| {
                let left = spare.entry(word).or_default();
                *left -= 1;
                *left < 0
            })
    }
}

fn words(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    bytes
        .split(|byte| byte.is_ascii() && !byte.is_ascii_alphanumeric())
        .filter(|word| !word.is_empty())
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

/// The lines of `old` that `new` lacks. Short ones count only where there are no others.
fn lines_lost(old: &Text, new: &Text) -> Vec<Vec<u8>> {
    let kept: HashSet<&[u8]> = new.lines().map(<[u8]>::trim_ascii).chain([&b""[..]]).collect();
    let lost = old.lines().map(<[u8]>::trim_ascii).filter(|line| !kept.contains(line));
    let (telling, short): (Vec<_>, Vec<_>) =
        lost.map(Vec::from).partition(|line| line.len() >= SHORTEST_TELLING_LINE);
    if telling.is_empty() { short } else { telling }
}
