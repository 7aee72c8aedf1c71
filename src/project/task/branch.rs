//! Keeps a task's change on a branch that outlasts the task.

use std::collections::HashSet;
use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, Result};

use super::base::{Base, Fact};
use super::change::Change;
use super::{Task, git_of};
use crate::change::{FileReview, Review};
use crate::project::Project;
use crate::project::on_disk::read_version;
use crate::text::sha256;

const MOST_NAMES_TRIED: usize = 100;

/// All that a task has changed, landed or not.
pub struct WholeChange {
    /// This is the task's own work tree.
    pub own: Project,
    /// It leads from the base to that tree, and is all accepted.
    pub review: Review,
    hash: String,
}

impl Task {
    pub fn whole_change(&self, project: &Project) -> Result<WholeChange> {
        let own = self.project(project)?;
        let receiver = self.receiver(project)?;
        let change = Change::of(&own.root, &self.base(&own)?, &receiver.root, &HashSet::new())?;
        let mut files = Vec::new();
        let mut described = Vec::new();
        for file in change.files {
            let content = file.wanted.as_ref().map(|text| sha256(&text.bytes));
            described.push((file.path.as_os_str().as_bytes().to_vec(), content, file.mode));
            let users = read_version(&receiver.root.join(&file.path)).unwrap_or_default();
            let base = file.base.among(&[&users, &file.wanted]);
            let mode = file.mode.filter(|_| file.mode != file.base_mode);
            let location = own.place(own.root.join(&file.path));
            files.push(FileReview::new(location, base, file.wanted).with_mode(mode));
        }
        let mut review = Review { remarks: change.left_out, ..Review::of(files) };
        review.decide_rest(true);
        Ok(WholeChange { own, review, hash: sha256(serde_json::to_vec(&described)?) })
    }

    /// Starts a branch at the task's latest commit, and returns its name. `is_whole` says that the
    /// commit has all of the change, so that a drop loses nothing.
    pub fn start_branch(&self, change: &WholeChange, is_whole: bool) -> Result<String> {
        let git = git_of(&change.own)?;
        let commit = git.head().context("the task has no commit")?;
        let numbered = (2..MOST_NAMES_TRIED).map(|number| format!("{}-{number}", self.name));
        let mut names = [self.name.clone()].into_iter().chain(numbered);
        let name = names.find(|name| git.run(&["branch", "--no-track", name, &commit]).is_ok());
        let name = name.with_context(|| format!("git makes no branch named {}", self.name))?;
        if is_whole {
            self.base(&change.own)?.set_fact(Fact::Branch, &format!("{commit} {}", change.hash))?;
        }
        Ok(name)
    }

    /// Says whether a branch that stays has the task's change as it is now.
    pub(super) fn is_kept_as_branch(&self, project: &Project) -> Result<bool> {
        let fact = Base::open(&self.base_file(project))?.fact(Fact::Branch)?.unwrap_or_default();
        let Some((commit, hash)) = fact.split_once(' ') else { return Ok(false) };
        let elsewhere = ["rev-list", "-1", commit, "--not", "--exclude=crab[/-]*", "--branches"];
        let is_held = git_of(project)?.run(&elsewhere).is_ok_and(|only_here| only_here.is_empty());
        Ok(is_held && self.whole_change(project)?.hash == hash)
    }
}
