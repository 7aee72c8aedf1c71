//! Makes sure that dropping a task takes no only copy with it.

use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::landing::Landing;
use super::{Stage, Task, git_of};
use crate::change::Text;
use crate::project::Project;
use crate::project::on_disk::read_version;
use crate::project::store::Part;
use crate::sys::write_private;
use crate::text::figures::plural;
use crate::text::first_few;

const MOST_NAMED: usize = 3;

pub enum DropCheck {
    /// All of the task's work exists elsewhere.
    Safe(Dropped),
    /// The task has this to lose.
    Loses(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Dropped {
    name: String,
    /// This folder has the task's versions of the files that the user has written over since they landed.
    copies: Option<String>,
}

impl Dropped {
    pub fn without_copies(name: &str) -> Self {
        Self { name: name.into(), copies: None }
    }

    pub fn describe(&self) -> String {
        let mut text = format!("dropped the work tree and branch of {}; its log stays", self.name);
        if let Some(folder) = &self.copies {
            text += &format!(", and what you have written over since it landed is in {folder}");
        }
        text
    }
}

impl Task {
    /// Says what dropping the task would lose. If that is only what the user has written over, it is copied out.
    pub fn prepare_drop(&self, project: &Project) -> Result<DropCheck> {
        let stage = self.stage(project);
        let stage = stage.with_context(|| format!("the task {} has been dropped", self.name))?;
        let nothing_to_lose = DropCheck::Safe(Dropped::without_copies(&self.name));
        if stage < Stage::Ready {
            return Ok(nothing_to_lose);
        }
        let Ok(own) = self.project(project) else {
            if self.root.exists() || self.has_commits_beyond(&self.commit, project)? {
                return loses("files or commits that crab can no longer compare");
            }
            return Ok(nothing_to_lose);
        };
        let Ok(receiver) = self.receiver(project) else {
            return loses("nowhere left to land");
        };
        let Landing { review, written_over, .. } = match Landing::of(self, &receiver) {
            Ok(landing) => landing,
            Err(error) => return loses(format!("files that crab cannot compare ({error:#})")),
        };
        if !review.files.is_empty() {
            let count = plural(review.files.len() as u64, "file");
            return loses(format!("unlanded changes in {count}"));
        }
        if !review.remarks.is_empty() {
            let named = first_few(&review.remarks, MOST_NAMED);
            return loses(format!("work that cannot be landed ({named})"));
        }
        if self.has_commits_beyond("HEAD", &own)? {
            return loses("commits that are not checked out");
        }
        if written_over.is_empty() {
            return Ok(nothing_to_lose);
        }
        let folder = self.copy_out(&written_over, project)?;
        let copies = Some(folder.display().to_string());
        Ok(DropCheck::Safe(Dropped { name: self.name.clone(), copies }))
    }

    fn has_commits_beyond(&self, commit: &str, project: &Project) -> Result<bool> {
        let command = ["rev-list", "-1", &self.branch_ref(), &format!("^{commit}")];
        Ok(git_of(project)?.run(&command).is_ok_and(|found| !found.is_empty()))
    }

    /// The folder is named by the task's id, so it goes when the last session that names the task is deleted.
    fn copy_out(&self, files: &[PathBuf], project: &Project) -> Result<PathBuf> {
        let folder = project.store.path(Part::Edits).join(format!("{}.{}", self.name, self.id));
        for file in files {
            let version = read_version(&self.root.join(file))?;
            write_private(&folder.join(file), &Text::of(&version).bytes)?;
        }
        Ok(folder)
    }
}

fn loses(what: impl Into<String>) -> Result<DropCheck> {
    Ok(DropCheck::Loses(what.into()))
}
