//! Makes sure that dropping a task takes no only copy with it.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::base::Role;
use super::earlier::{Past, remembered_at};
use super::landing::Landing;
use super::{Stage, Task, git_of};
use crate::change::Text;
use crate::project::Project;
use crate::project::git::Repository;
use crate::project::on_disk::{is_folder, mode_of, read_version};
use crate::project::store::Part;
use crate::sys::{self, create_private_folder};
use crate::text::figures::plural;
use crate::text::first_few;

const MOST_NAMED: usize = 3;
/// Among the copies, this has a folder for each version that only commits or the index had.
const EARLIER_FOLDER: &str = "earlier-versions";
const SHORT_ID: usize = 12;

pub enum DropCheck {
    /// All of the task's work exists elsewhere.
    Safe(Dropped),
    /// The task has this to lose.
    Loses(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Dropped {
    name: String,
    /// This folder has the task's versions of the files that the user has written over since they
    /// landed.
    copies: Option<String>,
    /// This folder has the versions that only the task's commits or its index had.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    earlier: Option<String>,
}

impl Dropped {
    pub fn without_copies(name: &str) -> Self {
        Self { name: name.into(), copies: None, earlier: None }
    }

    /// Returns the last task of this name of which anything is kept.
    pub fn last_with_copies(name: &str, project: &Project) -> Option<Self> {
        let mut ids = Vec::new();
        for entry in fs::read_dir(project.store.path(Part::Edits)).ok()?.flatten() {
            if let Some((start, id)) = entry.file_name().to_string_lossy().rsplit_once('.')
                && start == name
            {
                ids.extend(Uuid::parse_str(id).ok());
            }
        }
        Some(Self::as_stored(name, ids.into_iter().max()?, project)).filter(Self::has_copies)
    }

    /// This goes by what is in the store, so that it holds after a kill too.
    fn as_stored(name: &str, id: Uuid, project: &Project) -> Self {
        let mut dropped = Self::without_copies(name);
        let folder = copies_folder(name, id, project);
        for entry in fs::read_dir(&folder).into_iter().flatten().flatten() {
            if entry.file_name() == EARLIER_FOLDER {
                dropped.earlier = Some(entry.path().display().to_string());
            } else {
                dropped.copies = Some(folder.display().to_string());
            }
        }
        dropped
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn has_copies(&self) -> bool {
        self.copies.is_some() || self.earlier.is_some()
    }

    pub fn describe(&self) -> String {
        let Self { name, .. } = self;
        format!("dropped the work tree and branch of {name}; its log stays{}", self.places())
    }

    /// Returns the end of a sentence, which says where any copies are.
    pub fn places(&self) -> String {
        let mut text = String::new();
        if let Some(folder) = &self.earlier {
            text += &format!(", and what only its commits or its index had is in {folder}");
        }
        if let Some(folder) = &self.copies {
            text += ", and the task's version of the files that you have changed since is in ";
            text += folder;
        }
        text
    }
}

impl Task {
    /// Says what dropping the task would lose. If that is only what the user has written over, and
    /// what the task itself has left behind in git, it is copied out.
    pub fn prepare_drop(&self, project: &Project) -> Result<DropCheck> {
        let stage = self.stage(project);
        let stage = stage.with_context(|| format!("the task {} has been dropped", self.name))?;
        if stage < Stage::Ready {
            return Ok(DropCheck::Safe(self.dropped(project)));
        }
        let Ok(own) = self.project(project) else {
            if self.root.exists() || self.has_commits_beyond(&self.commit, project)? {
                return loses("files or commits that crab can no longer compare");
            }
            return self.keep_copies(&[], project);
        };
        let Ok(receiver) = self.receiver(project) else {
            return loses("nowhere left to land");
        };
        let Landing { review, written_over, .. } = match Landing::of(self, &receiver) {
            Ok(landing) => landing,
            Err(error) => return loses(format!("files that crab cannot compare ({error:#})")),
        };
        if !review.files.is_empty() && !self.is_kept_as_branch(project)? {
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
        self.keep_copies(&written_over, project)
    }

    /// Keeps what an unforced drop would, as far as it can. Nothing holds a forced drop up.
    pub fn prepare_forced_drop(&self, project: &Project) -> Dropped {
        if self.stage(project) == Some(Stage::Ready) {
            if let Ok(landing) = self.receiver(project).and_then(|it| Landing::of(self, &it)) {
                self.keep_written_over(&landing.written_over, project).ok();
            }
            self.keep_earlier(project).ok();
        }
        self.dropped(project)
    }

    pub(super) fn dropped(&self, project: &Project) -> Dropped {
        Dropped::as_stored(&self.name, self.id, project)
    }

    fn has_commits_beyond(&self, commit: &str, project: &Project) -> Result<bool> {
        let command = ["rev-list", "-1", &self.branch_ref(), &format!("^{commit}")];
        Ok(git_of(project)?.run(&command).is_ok_and(|found| !found.is_empty()))
    }

    fn keep_copies(&self, written_over: &[PathBuf], project: &Project) -> Result<DropCheck> {
        self.keep_written_over(written_over, project)?;
        match self.keep_earlier(project) {
            Ok(()) => Ok(DropCheck::Safe(self.dropped(project))),
            Err(error) => loses(format!("commits or an index that crab cannot copy ({error:#})")),
        }
    }

    fn keep_written_over(&self, files: &[PathBuf], project: &Project) -> Result<()> {
        let folder = copies_folder(&self.name, self.id, project);
        for file in files {
            let source = self.root.join(file);
            if let Some(text) = read_version(&source)? {
                let mode = mode_of(&source).unwrap_or(0o600) & 0o777;
                write_copy(&folder, file, &text.bytes, text.is_link, mode)?;
            }
        }
        Ok(())
    }

    fn keep_earlier(&self, project: &Project) -> Result<()> {
        let folder = copies_folder(&self.name, self.id, project);
        for (inner, past) in self.pasts(project)? {
            past.find_only_copies(|path, entry, text| {
                let id = entry.blob.get(..SHORT_ID).unwrap_or(&entry.blob);
                let name = Path::new(EARLIER_FOLDER).join(id).join(&inner).join(path);
                let mode = if entry.is_executable() { 0o755 } else { 0o644 };
                write_copy(&folder, &name, &text.bytes, entry.is_link(), mode)
            })?;
        }
        Ok(())
    }

    /// Returns the task's repository and those that it started with inside, each with its folder.
    fn pasts(&self, project: &Project) -> Result<Vec<(PathBuf, Past)>> {
        let main = project.repository.as_ref().context("git's folder has gone")?;
        let Some(repository) = Repository::at(&self.root).or(remembered_at(&self.root, main))
        else {
            return Ok(Vec::new());
        };
        let receiver = self.receiver(project).map_or(project.root.clone(), |it| it.root);
        // Another task's branch is no place to keep anything, since that will be dropped too.
        let staying = ["--exclude=crab[/-]*", "--branches", "--tags", "--remotes", &self.commit];
        let own = Past {
            repository,
            refs: vec!["HEAD".into(), self.branch_ref()],
            staying: staying.map(String::from).into(),
            trees: [self.root.clone(), receiver.clone()],
        };
        let mut pasts = vec![(PathBuf::new(), own)];
        if !self.is_there(project) {
            return Ok(pasts);
        }
        let base = self.base(&self.project(project)?)?;
        for (folder, entry) in base.entries()? {
            if entry.role == Role::Repository
                && let Some(repository) = Repository::at(&self.root.join(&folder))
            {
                let start = base.content_of(Some(&entry))?.among(&[]);
                let mut staying = vec!["--remotes".to_string()];
                if start.is_some() {
                    staying.push(String::from_utf8_lossy(&Text::of(&start).bytes).into());
                }
                let trees = [self.root.join(&folder), receiver.join(&folder)];
                let refs = vec!["HEAD".into()];
                pasts.push((folder, Past { repository, refs, staying, trees }));
            }
        }
        Ok(pasts)
    }
}

/// It is named by the task's id, so it goes when the last session that names the task is deleted.
fn copies_folder(name: &str, id: Uuid, project: &Project) -> PathBuf {
    project.store.path(Part::Edits).join(format!("{name}.{id}"))
}

fn write_copy(folder: &Path, name: &Path, bytes: &[u8], is_link: bool, mode: u32) -> Result<()> {
    let copy = folder.join(name);
    let write = || -> std::io::Result<()> {
        // A drop that did not go ahead may have left a link where there is a folder now.
        let mut above = folder.to_path_buf();
        for part in name.parent().into_iter().flatten() {
            above.push(part);
            if !is_folder(&above) {
                sys::remove_all(&above)?;
            }
        }
        if is_folder(&copy) {
            sys::remove_all(&copy)?;
        }
        create_private_folder(&above)?;
        sys::replace_with_mode(&copy, bytes, is_link, mode)?;
        if !is_link {
            fs::set_permissions(&copy, Permissions::from_mode(mode))?;
        }
        Ok(())
    };
    write().with_context(|| format!("cannot write {}", copy.display()))
}

fn loses(what: impl Into<String>) -> Result<DropCheck> {
    Ok(DropCheck::Loses(what.into()))
}
