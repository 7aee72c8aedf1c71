//! What a run of checkpoints comes to, leaving out whatever anyone else did between them.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use smallvec::SmallVec;

use super::Contents;
use super::checkpoint::{Checkpoint, Doubt, FileChange, Origin, not_covered};
use crate::change::{self, FileReview, Location, Review, Text, Version};
use crate::project::Project;

/// A smaller change is loaded again, which costs less than remembering it.
const SMALLEST_CACHED_BYTES: usize = 500;

pub struct NetChange {
    pub(super) files: Vec<NetFileChange>,
    pub(super) remarks: Vec<String>,
    /// Files that had a content which cannot be worked out any more.
    pub(super) incomplete: Vec<String>,
    /// As they were before the first checkpoint that made or removed them.
    pub(super) folders: BTreeMap<PathBuf, Option<u32>>,
}

pub(super) struct NetFileChange {
    pub location: Location,
    /// As it would be if the checkpoints had never been taken.
    pub without: Version,
    pub with: Version,
    pub modes: [Option<u32>; 2],
    /// The inode that it had at first, if other names had that too.
    pub shared_inode: Option<u64>,
    /// The inode that it had last, if it was moved.
    pub moved_inode: Option<u64>,
    pub authorship: Authorship,
}

/// Who had a part in the changes to one file.
pub(super) struct Authorship {
    /// No command had a part in it.
    pub is_reviewed: bool,
    pub disputed_with: Option<String>,
    pub doubt: Option<Doubt>,
}

/// What the checkpoints did to one file, in order, and whether each time was a review's.
#[derive(Default, Hash)]
struct History<'a>(SmallVec<[(&'a FileChange, bool); 1]>);

/// Shows a growing list of checkpoints again and again, and loads only the files whose history has
/// changed.
#[derive(Default)]
pub struct NetChangeCache {
    hasher: RandomState,
    /// Each has the hash of the history that it was made from.
    by_path: HashMap<String, (u64, Review)>,
}

impl NetChange {
    pub fn of<'a>(
        project: &Project,
        checkpoints: impl IntoIterator<Item = &'a Checkpoint>,
    ) -> Result<Self> {
        let (mut net, histories) = Self::outline(project, checkpoints);
        if !histories.is_empty() {
            let contents = Contents::open(project)?;
            net.files.reserve_exact(histories.len());
            for (path, history) in histories {
                net.add(project, path, &history, &contents);
            }
        }
        Ok(net)
    }

    /// What the checkpoints changed.
    pub fn changes(self) -> Review {
        let change = |NetFileChange { location, without, with, modes: [old, new], .. }| {
            FileReview::new(location, without, with)
                .with_mode(new.filter(|_| old.is_some() && old != new))
        };
        Review { remarks: self.remarks, ..Review::of(self.files.into_iter().map(change)) }
    }

    /// Returns whether each file was executable and whether it is, by its path.
    pub fn executables(&self) -> HashMap<PathBuf, [bool; 2]> {
        let is_executable = |mode: Option<u32>| mode.is_some_and(|mode| mode & 0o100 != 0);
        self.files
            .iter()
            .map(|file| (file.location.path.clone(), file.modes.map(is_executable)))
            .collect()
    }

    /// Leaves out the files that a job has open, since no reversal of those would hold still.
    pub fn without_those_in_use(mut self, in_use: &HashSet<PathBuf>) -> Self {
        for file in self.files.extract_if(.., |file| in_use.contains(&file.location.path)) {
            let name = &file.location.shown;
            self.remarks.push(format!("{name} is left out: a job is writing it; /jobs stops that"));
        }
        self
    }

    /// The part of the net that was refused in a review of [`Self::changes`].
    pub fn refused_in(mut self, reviewed: &Review) -> Self {
        let refused = reviewed.files.iter().filter(|file| !file.accepts_all());
        let refused: HashMap<_, _> = refused.map(|file| (&file.location.path, file)).collect();
        self.files.retain_mut(|net| {
            let Some(file) = refused.get(&net.location.path) else { return false };
            net.without = file.outcome();
            net.with = file.after.clone();
            net.modes = if file.accepts_any() { [None; 2] } else { net.modes };
            true
        });
        // A removed folder comes back only with a file that was in it.
        let paths = self.files.iter().map(|net| &net.location.path);
        let needed: HashSet<&Path> = paths.flat_map(|path| path.ancestors()).collect();
        self.folders.retain(|folder, mode| mode.is_none() || needed.contains(&**folder));
        Self { remarks: Vec::new(), ..self }
    }

    /// A net with no files in it yet, and their histories.
    fn outline<'a>(
        project: &Project,
        checkpoints: impl IntoIterator<Item = &'a Checkpoint>,
    ) -> (Self, BTreeMap<&'a str, History<'a>>) {
        let mut histories = BTreeMap::<&str, History>::new();
        let mut folders = BTreeMap::new();
        let mut uncovered = Vec::new();
        let mut gaps = Vec::new();
        for checkpoint in checkpoints {
            for (folder, mode) in &checkpoint.folders {
                folders.entry(project.path_of(folder)).or_insert(*mode);
            }
            uncovered.extend(checkpoint.not_covered.iter().cloned());
            gaps.extend(checkpoint.gap.iter().map(|why| {
                format!("part of this is not covered, because checkpoints were off: {why}")
            }));
            let is_reviewed = checkpoint.origin == Some(Origin::Review);
            for file in &checkpoint.files {
                histories.entry(&file.path).or_default().0.push((file, is_reviewed));
                if checkpoint.has_outgrown(file) && project.path_of(&file.path).exists() {
                    let path = &file.path;
                    gaps.push(format!("{path} gets its old content back once it is moved away"));
                }
            }
        }
        for texts in [&mut uncovered, &mut gaps] {
            texts.sort();
            texts.dedup();
        }
        let remarks = gaps.into_iter().chain(not_covered(&uncovered)).collect();
        (Self { files: Vec::new(), remarks, incomplete: Vec::new(), folders }, histories)
    }

    fn add(&mut self, project: &Project, path: &str, history: &History, contents: &Contents) {
        let location = project.place(project.path_of(path));
        let problem = match NetFileChange::load(location, history, contents) {
            Ok((file, is_whole)) => {
                self.files.push(file);
                if is_whole {
                    return;
                }
                format!("{path}: an earlier change is left out, because it was edited afterwards")
            }
            Err(error) => format!("{path} is left out: {error:#}"),
        };
        self.incomplete.push(path.into());
        self.remarks.push(problem);
    }
}

impl History<'_> {
    /// Joins the changes between which nobody else has changed the file.
    fn runs(&self) -> Vec<FileChange> {
        let mut runs: Vec<FileChange> = Vec::new();
        for &(change, _) in &self.0 {
            match runs.last_mut().filter(|run| run.after == change.before) {
                Some(run) => run.after = change.after.clone(),
                None => runs.push(change.clone()),
            }
        }
        runs
    }

    fn authorship(&self) -> Authorship {
        let changes = || self.0.iter().map(|&(change, _)| change);
        Authorship {
            is_reviewed: self.0.iter().all(|&(_, is_reviewed)| is_reviewed),
            disputed_with: changes().find_map(|change| change.disputed_with.clone()),
            doubt: FileChange::doubt_among(changes()),
        }
    }
}

impl NetFileChange {
    /// Also says whether every run could be taken out.
    fn load(location: Location, history: &History, contents: &Contents) -> Result<(Self, bool)> {
        let load = |saved| contents.of(saved);
        let runs = history.runs();
        let (last, earlier) = runs.split_last().context("it has no history")?;
        let with = load(&last.after)?;
        let mut without = load(&last.before)?;
        let mut is_whole = true;
        if let Some(lines) = &last.only_lines
            && let Some(before) = &without
            && let Some(after) = &with
        {
            let blocks = change::blocks(before, after);
            let meant: Vec<usize> =
                lines.iter().flat_map(|lines| change::touching(lines, &blocks)).collect();
            let others = blocks.iter().enumerate().filter(|(at, _)| !meant.contains(at));
            without = Some(change::apply(before, after, others.map(|(_, block)| block)));
        }
        for run in earlier.iter().rev() {
            let mut reversal =
                FileReview::onto(location.clone(), &load(&run.after)?, load(&run.before)?, without);
            reversal.decide_rest(true);
            is_whole &= reversal.accepts_all();
            without = reversal.outcome();
        }
        let modes =
            [&runs[0].before, &last.after].map(|saved| saved.as_ref().map(|saved| saved.mode));
        let shared_inode = runs[0].shared_inode;
        let authorship = history.authorship();
        let moved_inode = history.0.last().and_then(|(change, _)| change.moved_inode);
        let file = Self { location, without, with, modes, shared_inode, moved_inode, authorship };
        Ok((file, is_whole))
    }
}

impl NetChangeCache {
    /// As [`NetChange::changes`] would give them.
    pub fn changes<'a>(
        &mut self,
        project: &Project,
        checkpoints: impl IntoIterator<Item = &'a Checkpoint>,
    ) -> Result<Review> {
        let (outline, histories) = NetChange::outline(project, checkpoints);
        self.by_path.retain(|path, (hash, _)| {
            histories.get(&**path).is_some_and(|history| self.hasher.hash_one(history) == *hash)
        });
        let mut all = outline.changes();
        all.files.reserve_exact(histories.len());
        let mut contents = None;
        for (path, history) in histories {
            if let Some((_, own)) = self.by_path.get(path) {
                all.files.extend_from_slice(&own.files);
                all.remarks.extend_from_slice(&own.remarks);
                continue;
            }
            let contents = match &contents {
                Some(contents) => contents,
                None => contents.insert(Contents::open(project)?),
            };
            let (mut net, _) = NetChange::outline(project, []);
            net.add(project, path, &history, contents);
            let own = net.changes();
            let versions = own.files.iter().flat_map(|file| [&file.before, &file.after]);
            let bytes: usize = versions.map(|version| Text::of(version).bytes.len()).sum();
            if bytes >= SMALLEST_CACHED_BYTES {
                self.by_path.insert(path.into(), (self.hasher.hash_one(&history), own.clone()));
            }
            all.files.extend(own.files);
            all.remarks.extend(own.remarks);
        }
        Ok(all)
    }
}
