//! What the receiving tree's commits have of a task's change.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use bstr::ByteSlice;

use super::base::{Base, Fact};
use crate::change::{Text, Version};
use crate::project::Project;
use crate::project::git::{Conversion, Git, GitEntry};

const MOST_COMMITS: &str = "--max-count=1000";
const MOST_COMMITS_OF_A_FILE: usize = 20;

pub struct History {
    git: Git,
    /// These changes have come into the task with commits that the receiving tree has too.
    merged: HashMap<PathBuf, [GitEntry; 2]>,
    /// These have been committed in the receiving tree since the task started, the newest first.
    committed: HashMap<PathBuf, Vec<[GitEntry; 2]>>,
}

impl History {
    /// `start` is the commit that the task started from. Without it, the history tells nothing.
    pub fn of(own: &Project, receiver: &Project, start: &str, base: &Base) -> Result<Self> {
        let repositories = own.repository.as_ref().zip(receiver.repository.as_ref());
        let (own, receiver) = repositories.context("git's folder has gone")?;
        let git = Git::of(receiver);
        let mut history =
            Self { git: git.clone(), merged: HashMap::new(), committed: HashMap::new() };
        let Some(head) = git.head() else { return Ok(history) };
        let Some(own_head) = Git::of(own).head() else { return Ok(history) };
        if head == start || git.run(&["cat-file", "-e", start]).is_err() {
            return Ok(history);
        }
        let in_base = base.fact(Fact::Commit)?.unwrap_or(start.into());
        if let Ok(shared) = git.run(&["merge-base", &head, &own_head])
            && git.run(&["merge-base", "--is-ancestor", &in_base, &shared]).is_ok()
        {
            history.merged =
                git.changes(&["diff-tree", "-r", &in_base, &shared], b"")?.into_iter().collect();
        }
        let commits = git.feed(&["rev-list", MOST_COMMITS, &head, &format!("^{start}")], b"")?;
        let command = ["diff-tree", "-r", "--stdin", "--no-commit-id"];
        for (path, change) in git.changes(&command, &commits)? {
            let changes = history.committed.entry(path).or_default();
            if changes.len() < MOST_COMMITS_OF_A_FILE {
                changes.push(change);
            }
        }
        history.merged.retain(|_, change| !change.iter().any(GitEntry::is_submodule));
        Ok(history)
    }

    pub fn merged_paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.merged.keys()
    }

    /// Returns a reader of these files' past.
    pub fn of_files<'a>(&self, paths: impl Iterator<Item = &'a PathBuf>) -> Result<Versions<'_>> {
        let is_known =
            |path: &&PathBuf| self.merged.contains_key(*path) || self.committed.contains_key(*path);
        let paths: Vec<PathBuf> = paths.filter(is_known).cloned().collect();
        let changes = paths.iter().flat_map(|path| {
            self.merged.get(path).into_iter().chain(self.committed.get(path).into_iter().flatten())
        });
        let conversion = Conversion::of(&self.git, &paths, changes.flatten())?;
        Ok(Versions { history: self, conversion })
    }
}

pub struct Versions<'a> {
    history: &'a History,
    conversion: Conversion,
}

impl Versions<'_> {
    /// Returns the file before and after what the task has merged. `like` has the line endings that
    /// they get.
    pub fn merged(&self, path: &Path, like: &Version) -> Option<[Version; 2]> {
        self.read(path, self.history.merged.get(path)?, like)
    }

    /// The same for each commit that has changed the file, the oldest first.
    pub fn committed(&self, path: &Path, like: &Version) -> Vec<[Version; 2]> {
        let changes = self.history.committed.get(path).into_iter().flatten().rev();
        changes.filter_map(|change| self.read(path, change, like)).collect()
    }

    /// A version that cannot be read only leaves its change to be offered.
    fn read(&self, path: &Path, change: &[GitEntry; 2], like: &Version) -> Option<[Version; 2]> {
        let read = |entry: &GitEntry| {
            let version = self.conversion.checked_out(path, entry).ok()?;
            Some(version.map(|text| match Text::of(like).is_all_crlf {
                _ if text.is_binary || text.is_link || like.is_none() => text,
                true if !text.bytes.contains(&b'\r') => Text::new(text.bytes.replace("\n", "\r\n")),
                false if text.is_all_crlf => Text::new(text.bytes.replace("\r\n", "\n")),
                _ => text,
            }))
        };
        Some([read(&change[0])?, read(&change[1])?])
    }
}
