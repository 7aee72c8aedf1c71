//! What a run of checkpoints comes to, leaving out whatever anyone else did between them.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

use anyhow::{Context, Result};

use super::checkpoint::not_covered;
use super::{Checkpoint, Contents, Doubt, FileChange, Origin};
use crate::workspace::{FileReview, Location, Project, Review, Version, diff};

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
    pub history: History,
}

/// What the checkpoints did to one file.
#[derive(Clone, Default, PartialEq)]
pub(super) struct History {
    /// Each is unbroken by anyone else's change.
    pub runs: Vec<FileChange>,
    /// No command had a part in it.
    pub is_reviewed: bool,
    pub disputed_with: Option<String>,
    pub doubt: Option<Doubt>,
}

/// Shows a growing list of checkpoints again and again, and loads only the files whose history has changed.
#[derive(Default)]
pub struct NetChangeCache(HashMap<String, (History, Review)>);

impl NetChange {
    pub fn of<'a>(
        project: &Project,
        checkpoints: impl IntoIterator<Item = &'a Checkpoint>,
    ) -> Result<Self> {
        let (mut net, histories) = Self::outline(project, checkpoints);
        if !histories.is_empty() {
            let contents = Contents::open(project)?;
            histories
                .into_iter()
                .for_each(|(path, history)| net.add(project, path, history, &contents));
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

    /// The part of the net that was refused in a review of [`Self::changes`].
    pub fn refused_in(mut self, reviewed: &Review) -> Self {
        let refused = reviewed.files.iter().filter(|file| !file.accepts_all());
        let refused: HashMap<_, _> = refused.map(|file| (&file.location.path, file)).collect();
        self.files.retain_mut(|net| {
            let Some(file) = refused.get(&net.location.path) else { return false };
            (net.without, net.with) = (file.outcome(), file.after.clone());
            net.modes = if file.accepts_any() { [None; 2] } else { net.modes };
            true
        });
        Self { remarks: Vec::new(), ..self }
    }

    /// A net with no files in it yet, and their histories.
    fn outline<'a>(
        project: &Project,
        checkpoints: impl IntoIterator<Item = &'a Checkpoint>,
    ) -> (Self, BTreeMap<&'a str, History>) {
        let (mut histories, mut folders) = (BTreeMap::<&str, History>::new(), BTreeMap::new());
        let mut changes = HashMap::<&str, Vec<&FileChange>>::new();
        let (mut uncovered, mut gaps) = (Vec::new(), Vec::new());
        for checkpoint in checkpoints {
            for (folder, mode) in &checkpoint.folders {
                folders.entry(project.path_of(folder)).or_insert(*mode);
            }
            uncovered.extend(checkpoint.not_covered.iter().cloned());
            gaps.extend(checkpoint.gap.iter().map(|why| {
                format!("part of this is not covered, because checkpoints were off: {why}")
            }));
            for file in &checkpoint.files {
                changes.entry(&file.path).or_default().push(file);
                let history = histories.entry(&file.path).or_default();
                history.is_reviewed = (history.is_reviewed || history.runs.is_empty())
                    && checkpoint.origin == Some(Origin::Review);
                history.disputed_with = history.disputed_with.take().or(file.disputed_with.clone());
                match history.runs.last_mut().filter(|run| run.after == file.before) {
                    Some(run) => run.after = file.after.clone(),
                    None => history.runs.push(file.clone()),
                }
            }
        }
        for (path, history) in &mut histories {
            history.doubt = FileChange::doubt_among(changes[path].iter().copied());
        }
        for texts in [&mut uncovered, &mut gaps] {
            texts.sort();
            texts.dedup();
        }
        let remarks = gaps.into_iter().chain(not_covered(&uncovered)).collect();
        (Self { files: Vec::new(), remarks, incomplete: Vec::new(), folders }, histories)
    }

    fn add(&mut self, project: &Project, path: &str, history: History, contents: &Contents) {
        let problem =
            match NetFileChange::load(project.place(project.path_of(path)), history, contents) {
                Ok((file, is_whole)) => {
                    self.files.push(file);
                    (!is_whole).then(|| {
                    format!(
                        "{path}: an earlier change is left out, because it was edited afterwards"
                    )
                })
                }
                Err(error) => Some(format!("{path} is left out: {error:#}")),
            };
        self.incomplete.extend(problem.is_some().then(|| path.into()));
        self.remarks.extend(problem);
    }
}

impl NetFileChange {
    /// Also says whether every run could be taken out.
    fn load(location: Location, history: History, contents: &Contents) -> Result<(Self, bool)> {
        let load = |saved| contents.of(saved);
        let (last, earlier) = history.runs.split_last().context("it has no history")?;
        let (with, mut without, mut is_whole) = (load(&last.after)?, load(&last.before)?, true);
        if let (Some(lines), Some(before), Some(after)) = (&last.only_lines, &without, &with) {
            let blocks = diff::blocks(before, after);
            let meant: Vec<usize> =
                lines.iter().flat_map(|lines| diff::touching(lines, &blocks)).collect();
            let others = blocks.iter().enumerate().filter(|(at, _)| !meant.contains(at));
            without = Some(diff::apply(before, after, others.map(|(_, block)| block)));
        }
        for run in earlier.iter().rev() {
            let mut reversal =
                FileReview::onto(location.clone(), &load(&run.after)?, load(&run.before)?, without);
            reversal.decide_rest(true);
            is_whole &= reversal.accepts_all();
            without = reversal.outcome();
        }
        let modes = [&history.runs[0].before, &last.after]
            .map(|saved| saved.as_ref().map(|saved| saved.mode));
        Ok((Self { location, without, with, modes, history }, is_whole))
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
        self.0.retain(|path, (history, _)| histories.get(&**path) == Some(history));
        let contents =
            (histories.len() > self.0.len()).then(|| Contents::open(project)).transpose()?;
        let mut all = outline.changes();
        for (path, history) in histories {
            let (_, own) = self.0.entry(path.into()).or_insert_with(|| {
                let (mut net, _) = NetChange::outline(project, []);
                contents
                    .iter()
                    .for_each(|contents| net.add(project, path, history.clone(), contents));
                (history, net.changes())
            });
            all.files.extend_from_slice(&own.files);
            all.remarks.extend_from_slice(&own.remarks);
        }
        Ok(all)
    }
}
