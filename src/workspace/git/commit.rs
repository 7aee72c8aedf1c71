//! A commit of a session's changes alone. It is made from an index of its own, so that the work tree and
//! whatever the user has staged stay as they are.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use bstr::ByteSlice;

use super::own_part::FileHistory;
use super::revision::{Revision, is_executable};
use super::{Git, Repository, path_list, paths_in};
use crate::text::sha256;
use crate::workspace::checkpoints::{Checkpoint, Contents, FileChange, hash_of};
use crate::workspace::{FileReview, Project, Review, Text, diff};

const UNFINISHED: [(&str, &str); 3] =
    [("MERGE_HEAD", "merge"), ("CHERRY_PICK_HEAD", "cherry-pick"), ("REVERT_HEAD", "revert")];
const NO_FILE: &str = "000000";

pub struct PendingCommit {
    /// This is the session's uncommitted work, made to HEAD.
    pub review: Review,
    repository: Repository,
    head: Option<String>,
    revision: Revision,
}

/// A file as an index or a tree has it.
#[derive(Clone, PartialEq)]
struct Entry {
    mode: String,
    blob: String,
}

impl PendingCommit {
    pub fn of<'a>(
        project: &Project,
        checkpoints: impl Iterator<Item = &'a Checkpoint>,
    ) -> Result<Self> {
        let repository = project
            .repository
            .clone()
            .context("there is nothing to commit to, since this folder is in no git repository")?;
        check_is_free(&repository)?;
        let (mut changes, mut remarks) = (BTreeMap::<PathBuf, Vec<&FileChange>>::new(), Vec::new());
        for checkpoint in checkpoints {
            remarks.extend(checkpoint.gap.iter().map(|_| {
                "part of the session has no checkpoint, so what it did then is left out".to_string()
            }));
            remarks.extend(
                checkpoint
                    .not_covered
                    .iter()
                    .map(|path| format!("{path} is left out: it has no checkpoint")),
            );
            checkpoint
                .files
                .iter()
                .for_each(|file| changes.entry(file.path.clone().into()).or_default().push(file));
        }
        let is_elsewhere = |path: &Path| {
            path.is_absolute()
                || path.ancestors().skip(1).any(|it| {
                    it.file_name().is_some() && project.root.join(it).join(".git").exists()
                })
                || path.starts_with(".git")
        };
        remarks.extend(changes.extract_if(.., |path, _| is_elsewhere(path)).map(|(path, _)| {
            format!("{} is left out: it is not in this repository", path.display())
        }));

        let (git, paths) = (Git::of(&repository), changes.keys().cloned().collect::<Vec<_>>());
        let head = head_of(&git);
        let revision = Revision::of(&repository, head.as_deref(), &paths)?;
        let ignored: HashSet<PathBuf> =
            paths_in(&git.output(&["check-ignore", "-z", "--stdin"], &path_list(&paths))?.stdout)
                .into_iter()
                .collect();
        let with_users_edits = moved_with_users_edits(&changes, &revision);
        let (contents, mut files) = (Contents::open(project)?, Vec::new());
        for (path, changes) in &changes {
            match own_part(project, path, changes, &revision, &contents) {
                Ok(file) if ignored.contains(path) && !file.hunks.is_empty() => {
                    remarks.push(format!("{} is left out: git ignores it", path.display()))
                }
                Ok(file) => files.push(file.with_conflicts(|_| with_users_edits.contains(path))),
                Err(error) => remarks.push(format!("{} is left out: {error:#}", path.display())),
            }
        }
        remarks.sort();
        remarks.dedup();
        Ok(Self {
            review: Review { remarks, is_against_head: true, ..Review::of(files) },
            repository,
            head,
            revision,
        })
    }

    /// Returns the index to commit, which has HEAD and the accepted hunks, and a file with the message.
    pub fn prepare(&self, reviewed: &Review, message: &str) -> Result<[PathBuf; 2]> {
        check_is_free(&self.repository)?;
        ensure!(
            head_of(&Git::of(&self.repository)) == self.head,
            "HEAD has moved since the review began, so nothing is committed"
        );
        let entry = |file: &FileReview| {
            Ok((
                file.location.path.strip_prefix(&self.repository.work_tree)?.into(),
                file.outcome(),
                file.mode,
            ))
        };
        let accepted = reviewed
            .files
            .iter()
            .filter(|file| file.accepts_any())
            .map(entry)
            .collect::<Result<Vec<_>>>()?;
        let message_file = self.revision.scratch_file("message");
        fs::write(&message_file, message)?;
        Ok([self.revision.stage(&accepted)?, message_file])
    }

    /// If there is a new commit, this brings it into the user's index, and returns its id and its files.
    pub fn finish(&self) -> Result<Option<(String, Vec<String>)>> {
        let git = Git::of(&self.repository);
        let Some(commit) = head_of(&git).filter(|commit| Some(commit) != self.head.as_ref()) else {
            return Ok(None);
        };
        let old_tree = self
            .head
            .clone()
            .map_or_else(|| git.run(&["hash-object", "-t", "tree", "--stdin"]), Ok)?;
        let committed = raw_diff(&git, &["diff-tree", "-r", &old_tree, &commit])?;
        let staged =
            raw_diff(&git, &["diff-index", "--cached", "--ita-invisible-in-index", &old_tree])?;
        let mut lines = Vec::new();
        for (path, [old, new]) in &committed {
            let Entry { mode, blob } = match staged.get(path) {
                Some([_, own]) => keep_staged(&git, old, own, new)?,
                None => new.clone(),
            };
            lines.extend(
                [format!("{mode} {blob}\t").as_bytes(), path.as_os_str().as_bytes(), b"\0"]
                    .concat(),
            );
        }
        let updated = git.feed(&["update-index", "-z", "--index-info"], &lines);
        updated.with_context(|| format!("{commit} is committed, but the index still has its files as they were; `git reset -p` unstages that"))?;
        let mut files: Vec<String> =
            committed.keys().map(|path| path.display().to_string()).collect();
        files.sort();
        Ok(Some((commit, files)))
    }

    /// Returns the latest commits' messages, which show the repository's style.
    pub fn recent_messages(&self) -> String {
        Git::of(&self.repository)
            .run(&["log", "-8", "--no-merges", "--no-show-signature", "--format=%B%n---"])
            .unwrap_or_default()
    }
}

fn head_of(git: &Git) -> Option<String> {
    git.run(&["rev-parse", "--verify", "HEAD^{commit}"]).ok()
}

fn check_is_free(repository: &Repository) -> Result<()> {
    if let Some((_, what)) = UNFINISHED.iter().find(|(file, _)| repository.own.join(file).exists())
    {
        bail!("git is in the middle of a {what}; finish that with git first");
    }
    let lock = repository.own.join("index.lock");
    ensure!(!lock.exists(), "another git is at work here, or has left {}", lock.display());
    ensure!(
        Git::of(repository).run(&["ls-files", "--unmerged"])?.is_empty(),
        "some files have unresolved conflicts; resolve them with git first"
    );
    Ok(())
}

fn own_part(
    project: &Project,
    path: &Path,
    changes: &[&FileChange],
    revision: &Revision,
    contents: &Contents,
) -> Result<FileReview> {
    let (file, head) = (project.root.join(path), revision.read(path)?);
    let (now, location) = (
        if file.is_dir() && !file.is_symlink() { None } else { Text::read(&file)? },
        project.place(file.clone()),
    );
    let was_executable =
        |change: &&&FileChange| change.before.as_ref().is_some_and(|saved| saved.mode & 0o100 != 0);
    let is_now = is_executable(&file);
    let has_new_mode = is_now != revision.is_executable(path)
        && changes.first().filter(was_executable).is_some() != is_now;
    let mode =
        (has_new_mode || (head.is_none() && is_now)).then_some(if is_now { 0o755 } else { 0o644 });
    if now == head {
        return Ok(FileReview::new(location, head, now).with_mode(mode));
    }
    let head_hash = head.as_ref().map(|text| sha256(&text.bytes));
    let is_head_own = changes.iter().any(|change| hash_of(&change.after) == head_hash.as_deref());
    let mut history = FileHistory {
        runs: Vec::new(),
        added: HashSet::new(),
        removed: HashSet::new(),
        is_head_own,
    };
    for change in changes {
        let (before, after) = (contents.of(&change.before)?, contents.of(&change.after)?);
        let (old, new) = (Text::of(&before), Text::of(&after));
        for block in
            if old.is_binary || new.is_binary { Vec::new() } else { diff::blocks(old, new) }
        {
            history.removed.extend(block.old.map(|at| old.line(at).to_vec()));
            history.added.extend(block.new.map(|at| new.line(at).to_vec()));
        }
        match history.runs.last_mut().filter(|run| run[1] == before) {
            Some(run) => run[1] = after,
            None => history.runs.push([before, after]),
        }
    }
    Ok(history.onto_head(location, head, now).with_mode(mode))
}

/// A file that the session has only moved here holds whatever the user had changed in it.
fn moved_with_users_edits(
    changes: &BTreeMap<PathBuf, Vec<&FileChange>>,
    revision: &Revision,
) -> HashSet<PathBuf> {
    let is_users = |(path, changes): &(&PathBuf, &Vec<&FileChange>)| {
        let head = revision.read(path).ok().flatten().map(|text| sha256(&text.bytes));
        changes[0].before.is_some() && hash_of(&changes[0].before) != head.as_deref()
    };
    let sources = changes
        .iter()
        .filter(is_users)
        .flat_map(|(_, changes)| changes.iter().filter(|it| it.after.is_none()));
    let moved: HashSet<_> = sources.map(|change| hash_of(&change.before)).collect();
    let targets = changes.iter().filter(|(_, changes)| {
        changes[0].before.is_none() && moved.contains(&hash_of(&changes[0].after))
    });
    targets.map(|(path, _)| path.clone()).collect()
}

/// Returns each changed path's entries before and after.
fn raw_diff(git: &Git, command: &[&str]) -> Result<HashMap<PathBuf, [Entry; 2]>> {
    let listing =
        git.feed(&[&command[..1], &["-z", "--no-renames"], &command[1..]].concat(), b"")?;
    let fields: Vec<&[u8]> = listing.split(|&byte| byte == 0).collect();
    let entry = |pair: &[&[u8]]| {
        let words: Vec<&str> = pair[0].to_str().ok()?.trim_start_matches(':').split(' ').collect();
        let side = |at: usize| {
            Some(Entry { mode: words.get(at)?.to_string(), blob: words.get(at + 2)?.to_string() })
        };
        Some((OsStr::from_bytes(pair[1]).into(), [side(0)?, side(1)?]))
    };
    fields
        .chunks_exact(2)
        .map(entry)
        .collect::<Option<_>>()
        .context("git's list of changes cannot be read")
}

/// Adds the commit's change to a staged file. Wherever the two meet, what is staged wins.
fn keep_staged(git: &Git, old: &Entry, staged: &Entry, new: &Entry) -> Result<Entry> {
    let mode =
        if staged.mode == old.mode && new.mode != NO_FILE { &new.mode } else { &staged.mode }
            .clone();
    if [old, staged, new].iter().any(|entry| !entry.mode.starts_with("100")) {
        return Ok(staged.clone());
    }
    let read = |entry: &Entry| git.feed(&["cat-file", "blob", &entry.blob], b"").map(Text::new);
    let (old, own, new) = (read(old)?, read(staged)?, read(new)?);
    let (merged, blocks) = diff::merge(&old, &own, &new);
    let is_whole = [&old, &own, &new].iter().any(|text| text.is_binary) && old != own;
    let kept =
        diff::apply(&own, &merged, blocks.iter().filter(|block| !block.is_conflict && !is_whole));
    let blob = git.feed(&["hash-object", "-w", "--no-filters", "--stdin"], &kept.bytes)?;
    Ok(Entry { mode, blob: blob.trim().to_str_lossy().into() })
}
