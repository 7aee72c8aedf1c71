//! Carries what a task has changed over to the tree that it started from.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use super::{Git, Stage, Task, git_of};
use crate::config::private_scratch;
use crate::workspace::checkpoints::{Written, mode_of, version_once_cleared};
use crate::workspace::git::{path_list, write_copy};
use crate::workspace::{FileReview, Project, Review, Text, Version};

const SUBMODULE_MODE: &str = "160000";
const EXECUTABLE_MODE: &str = "100755";

pub struct Landing {
    /// This is the task's change, made to the receiving tree as it is now.
    pub review: Review,
    task: Task,
    base: String,
    files: Vec<TaskFile>,
    /// This git has the base as its index, and the changed files of the base as its work tree.
    in_base: Git,
    _scratch: TempDir,
}

/// What the log says of a landing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Landed {
    pub task: Task,
    pub session_id: String,
    /// The task's changes were counted from this tree, and are again once the landing is undone.
    pub base: String,
}

/// A file that the task has changed.
struct TaskFile {
    path: PathBuf,
    base: Version,
    wanted: Version,
    /// This says whether the file was executable in the base, and whether it is in the task.
    is_executable: [bool; 2],
}

impl Landing {
    pub fn of(task: &Task, receiver: &Project) -> Result<Self> {
        let own = task.project(receiver)?;
        ensure!(
            task.stage(receiver) >= Some(Stage::CheckedOut),
            "the task {} has not started yet",
            task.name
        );
        let (git, scratch) = (git_of(&own)?, private_scratch()?);
        let (base, (now, left_out)) = (git.run(&["rev-parse", &task.base_ref()])?, git.snapshot()?);
        let mut remarks =
            Vec::from_iter(left_out.map(|why| format!("some files are left out: {why}")));
        let listing = git.feed(
            &["diff-tree", "-r", "-z", "--no-renames", "--ignore-submodules=none", &base, &now],
            b"",
        )?;
        let fields: Vec<&[u8]> = listing.split(|&byte| byte == 0).collect();
        let changed = fields.chunks_exact(2).map(|entry| {
            let modes = [1..7, 8..14].map(|at| String::from_utf8_lossy(&entry[0][at]).into_owned());
            (PathBuf::from(OsStr::from_bytes(entry[1])), modes)
        });
        let (submodules, changed): (Vec<_>, Vec<_>) =
            changed.partition(|(_, modes)| modes.iter().any(|it| it == SUBMODULE_MODE));
        remarks.extend(submodules.iter().map(|(path, _)| {
            format!("{} is left out: it is a repository of its own", path.display())
        }));

        // The base is checked out, so that line endings and filters apply to it as they did in the task.
        let in_base = git.in_scratch(scratch.path())?;
        in_base.run(&["read-tree", &base])?;
        let old_files =
            changed.iter().filter(|(_, modes)| modes[0] != "000000").map(|(path, _)| path);
        in_base.feed(&["checkout-index", "-z", "--stdin"], &path_list(old_files))?;
        let mut files = Vec::new();
        for (path, modes) in changed {
            let read = |root: &Path, mode: &str| {
                if mode == "000000" { Ok(None) } else { Text::read(&root.join(&path)) }
            };
            match read(in_base.work_tree(), &modes[0])
                .and_then(|base| Ok((base, read(&own.root, &modes[1])?)))
            {
                Ok((base, wanted)) => files.push(TaskFile {
                    path,
                    base,
                    wanted,
                    is_executable: modes.map(|it| it == EXECUTABLE_MODE),
                }),
                Err(error) => remarks.push(format!("{} is left out: {error}", path.display())),
            }
        }
        let review = review_of(&mut files, remarks, &own, receiver);
        Ok(Self { review, task: task.clone(), base, files, in_base, _scratch: scratch })
    }

    pub fn landed(&self, session_id: String) -> Landed {
        Landed { task: self.task.clone(), session_id, base: self.base.clone() }
    }

    /// Moves the task's base on by what has been written, so that only the rest is offered next time.
    pub fn advance(&self, reviewed: &Review, written: &Written, receiver: &Project) -> Result<()> {
        let by_path: HashMap<_, _> =
            reviewed.files.iter().map(|file| (&file.location.path, file)).collect();
        let mut moved = Vec::new();
        for file in &self.files {
            let target = receiver.root.join(&file.path);
            let version = match by_path.get(&target) {
                Some(_) if !written.files.contains(&receiver.name_of(&target)) => continue,
                Some(part) if !part.accepts_all() => {
                    let mut onto_base = FileReview::onto(
                        part.location.clone(),
                        &part.before,
                        part.outcome(),
                        file.base.clone(),
                    );
                    onto_base.decide_rest(true);
                    onto_base.outcome()
                }
                _ => file.wanted.clone(),
            };
            moved.push((file, version));
        }
        // Deletions go first, since a file may be taking the place of a folder.
        moved.sort_by_key(|(_, version)| version.is_some());
        for (file, version) in &moved {
            let path = self.in_base.work_tree().join(&file.path);
            match version {
                Some(text) => write_copy(&path, text, file.is_executable[1])?,
                None => drop(fs::remove_file(&path)),
            }
        }
        let (removed, kept): (Vec<_>, Vec<_>) =
            moved.iter().partition(|(_, version)| version.is_none());
        for (option, files) in [("--force-remove", removed), ("--add", kept)] {
            let paths = path_list(files.iter().map(|(file, _)| &file.path));
            self.in_base.feed(&["update-index", option, "--replace", "-z", "--stdin"], &paths)?;
        }
        let tree = self.in_base.run(&["write-tree"])?;
        self.in_base.run(&["update-ref", &self.task.base_ref(), &tree]).map(drop)
    }
}

impl Landed {
    /// Makes the landed changes count as unlanded again, unless the task has been dropped.
    pub fn take_back(&self, project: &Project) -> Result<()> {
        if self.task.stage(project).is_some() {
            git_of(project)?.run(&["update-ref", &self.task.base_ref(), &self.base])?;
        }
        Ok(())
    }
}

/// A file that cannot be landed is taken out of `files`, and gets a remark.
fn review_of(
    files: &mut Vec<TaskFile>,
    mut remarks: Vec<String>,
    own: &Project,
    receiver: &Project,
) -> Review {
    let deleted = || files.iter().filter(|file| file.wanted.is_none()).map(|file| &file.path);
    let cleared: HashSet<PathBuf> = deleted().map(|path| receiver.root.join(path)).collect();
    let above = deleted().flat_map(|path| path.ancestors().skip(1));
    let emptied = above
        .filter(|folder| !own.root.join(folder).is_dir())
        .map(|folder| receiver.root.join(folder));
    let folders =
        emptied.collect::<BTreeSet<_>>().into_iter().map(|folder| (folder, None)).collect();
    let mut reviews = Vec::new();
    files.retain(|TaskFile { path, base, wanted, is_executable: [was, is] }| {
        let location = receiver.place(receiver.root.join(path));
        let current = version_once_cleared(&location.path, &cleared);
        let current = current
            .inspect_err(|error| remarks.push(format!("{} is left out: {error}", location.shown)));
        let Ok(current) = current else { return false };
        let now =
            current.as_ref().filter(|text| !text.is_link).and_then(|_| mode_of(&location.path));
        let mode = match now {
            None => mode_of(&own.root.join(path))
                .filter(|_| wanted != base || was != is)
                .map(|mode| mode & 0o777),
            Some(mode) if was == is || (mode & 0o100 != 0) == *is => None,
            Some(mode) => Some(if *is { mode | (mode & 0o444) >> 2 } else { mode & !0o111 }),
        };
        reviews.push(FileReview::onto(location, base, wanted.clone(), current).with_mode(mode));
        true
    });
    Review { remarks, folders, ..Review::of(reviews) }
}
