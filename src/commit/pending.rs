//! A commit of a session's changes alone. It is made from a tree of its own, so that the work tree
//! and whatever the user has staged stay as they are.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::attempt::Order;
use super::session_work::{SessionWork, WorkOnFile};
use super::staged::OwnWork;
use crate::change::{Review, Text};
use crate::checkpoints::{Checkpoint, FileChange};
use crate::project::{
    Conversion, Git, GitEntry, Project, Repository, path_list, paths_in, store_blobs,
};
use crate::sys::private_scratch;

const UNFINISHED: [(&str, &str); 3] =
    [("MERGE_HEAD", "merge"), ("CHERRY_PICK_HEAD", "cherry-pick"), ("REVERT_HEAD", "revert")];

pub struct PendingCommit {
    /// This is the session's uncommitted work, made to HEAD.
    pub review: Review,
    repository: Repository,
    head: Option<String>,
    in_head: HashMap<PathBuf, GitEntry>,
    /// These files are reviewed as they are in the tree, since git's form of them says nothing.
    opaque: HashSet<PathBuf>,
    own_work: Vec<OwnWork>,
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
        let mut changes = BTreeMap::<PathBuf, Vec<(usize, &FileChange)>>::new();
        let mut remarks = Vec::new();
        for (step, checkpoint) in checkpoints.enumerate() {
            if checkpoint.gap.is_some() {
                remarks.push(
                    "part of the session has no checkpoint, so what it did then is left out".into(),
                );
            }
            for path in &checkpoint.not_covered {
                remarks.push(format!("{path} is left out: it has no checkpoint"));
            }
            for file in &checkpoint.files {
                changes.entry(Project::path_named(&file.path)).or_default().push((step, file));
            }
        }
        for (path, _) in changes.extract_if(.., |path, _| is_elsewhere(project, path)) {
            remarks.push(format!("{} is left out: it is not in this repository", path.display()));
        }

        let git = Git::of(&repository);
        let head = git.head();
        let tree = git.tree_of(head.as_deref())?;
        let mut in_head = git.entries_of(&tree)?;
        in_head.retain(|path, _| changes.contains_key(path));
        let listed = git.output(&["check-ignore", "-z", "--stdin"], &path_list(changes.keys()))?;
        let ignored: HashSet<PathBuf> = paths_in(&listed.stdout).into_iter().collect();
        let work = SessionWork::of(project, &git, &changes, &in_head)?;
        remarks.extend(work.remarks.iter().cloned());

        let staged = git.changes(&["diff-index", "--cached", &tree], b"")?;
        let staged: HashSet<PathBuf> = staged.into_iter().map(|(path, _)| path).collect();
        let mut files = Vec::new();
        let mut opaque = HashSet::new();
        let mut own_work = Vec::new();
        for WorkOnFile { path, review, is_opaque, own } in work.files {
            if ignored.contains(&path) && !in_head.contains_key(&path) && !review.hunks.is_empty() {
                remarks.push(format!("{} is left out: git ignores it", path.display()));
                continue;
            }
            files.push(review);
            if staged.contains(&path) {
                own_work.push(own);
            }
            if is_opaque {
                opaque.insert(path);
            }
        }
        remarks.sort();
        remarks.dedup();
        let review = Review { remarks, is_against_head: true, ..Review::of(files) };
        Ok(Self { review, repository, head, in_head, opaque, own_work })
    }

    /// Stores a tree that has HEAD and the accepted hunks.
    pub fn order(&self, reviewed: &Review, message: &str) -> Result<Order> {
        check_is_free(&self.repository)?;
        let git = Git::of(&self.repository);
        let scratch = private_scratch()?;
        let conversion = Conversion::of(&git, &Vec::from_iter(self.opaque.clone()), [].iter())?;
        let mut accepted = Vec::new();
        for file in reviewed.files.iter().filter(|file| file.accepts_any()) {
            let path = file.location.path.strip_prefix(&self.repository.work_tree)?;
            let mut version = file.outcome();
            if self.opaque.contains(path) {
                version = conversion.to_stored(path, &version, &None)?;
            }
            let was_executable = self.in_head.get(path).is_some_and(GitEntry::is_executable);
            accepted.push((path, version, file.mode.map_or(was_executable, |it| it & 0o100 != 0)));
        }
        let contents: Vec<&[u8]> = accepted.iter().map(|(_, it, _)| &*Text::of(it).bytes).collect();
        let mut entries = Vec::new();
        for ((path, version, is_executable), blob) in
            accepted.iter().zip(store_blobs(&git, &contents)?)
        {
            let entry = match version {
                Some(text) => GitEntry {
                    mode: GitEntry::file_mode(text.is_link, *is_executable).into(),
                    blob,
                },
                None => GitEntry::absent(&blob),
            };
            entries.push((path.to_path_buf(), entry));
        }
        let own = git.with_index(scratch.path().join("index"));
        own.run(&["read-tree", &git.tree_of(self.head.as_deref())?])?;
        own.set_entries(&entries)?;
        Ok(Order {
            head: self.head.clone(),
            tree: own.run(&["write-tree"])?,
            message: message.into(),
            own_work: self.own_work.clone(),
        })
    }

    /// Returns the latest commits' messages, which show the repository's style.
    pub fn recent_messages(&self) -> String {
        Git::of(&self.repository)
            .run(&["log", "-8", "--no-merges", "--no-show-signature", "--format=%B%n---"])
            .unwrap_or_default()
    }
}

fn is_elsewhere(project: &Project, path: &Path) -> bool {
    let is_repository = |folder: &Path| {
        folder.file_name().is_some() && project.root.join(folder).join(".git").exists()
    };
    path.is_absolute() || path.starts_with(".git") || path.ancestors().skip(1).any(is_repository)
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
