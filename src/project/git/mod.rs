//! What crab knows of a git repository: its folders, its work trees, its hooks and its HEAD.

mod comparison;
mod conversion;
mod plumbing;

use std::fs;
use std::path::{Path, PathBuf};

use super::locating::with_home;
pub use comparison::{changes_since, main_branch, patch, uncommitted_paths};
pub use conversion::{Conversion, Pair, store_blobs};
pub use plumbing::{Git, GitEntry, path_list, paths_in};

#[derive(Clone, Debug, PartialEq)]
pub struct Repository {
    pub work_tree: PathBuf,
    /// The folder with this work tree's HEAD and index.
    pub own: PathBuf,
    /// The folder that all the work trees share. For the main one, it is `own`.
    pub common: PathBuf,
}

impl Repository {
    /// The repository that has a work tree at exactly this folder.
    pub fn at(work_tree: &Path) -> Option<Self> {
        let link = work_tree.join(".git");
        let own = path_in(&link, "gitdir:").or_else(|| link.canonicalize().ok())?;
        let common = path_in(&own.join("commondir"), "").unwrap_or(own.clone());
        own.join("HEAD").exists().then(|| Self { work_tree: work_tree.into(), own, common })
    }

    pub fn bare(folder: &Path) -> Option<Self> {
        let is_bare = folder.join("HEAD").is_file() && folder.join("objects").is_dir();
        is_bare.then(|| Self {
            work_tree: folder.into(),
            own: folder.into(),
            common: folder.into(),
        })
    }

    /// git's name for this work tree, if it is a linked one. Any folder can claim to be that, so
    /// the repository must not know the name as another folder's.
    pub fn linked_name(&self) -> Option<String> {
        let name = self.own.strip_prefix(self.common.join("worktrees")).ok()?;
        let registered = path_in(&self.own.join("gitdir"), "");
        registered
            .is_none_or(|link| link.parent() == Some(&self.work_tree))
            .then(|| name.to_string_lossy().into())
    }

    /// The main work tree, or the repository itself if it is bare.
    pub fn main_root(&self) -> &Path {
        match self.linked_name() {
            None => &self.work_tree,
            Some(_) if self.common.ends_with(".git") => {
                self.common.parent().unwrap_or(&self.common)
            }
            Some(_) => &self.common,
        }
    }

    /// A copy of a repository still lists the original's work trees, and those are left out.
    pub fn linked_work_trees(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.common.join("worktrees")).into_iter().flatten().flatten();
        entries
            .filter_map(|entry| Self::at(path_in(&entry.path().join("gitdir"), "")?.parent()?))
            .filter(|linked| linked.common == self.common)
            .map(|linked| linked.work_tree)
            .collect()
    }

    /// The folders that git writes to when it stages and commits.
    pub fn written_folders(&self) -> Vec<PathBuf> {
        let shared =
            ["objects", "refs", "reftable", "logs", "lfs"].map(|name| self.common.join(name));
        let shared = shared.into_iter().filter(|folder| self.own != self.common && folder.is_dir());
        shared.chain([self.own.clone()]).collect()
    }

    /// Where git keeps its settings and looks for hooks, wherever those have been moved to.
    pub fn control_paths(&self) -> Vec<PathBuf> {
        let folders = [&self.own, &self.common];
        let settings: String = folders
            .iter()
            .filter_map(|folder| fs::read_to_string(folder.join("config")).ok())
            .collect();
        let entries = settings.lines().filter_map(|line| line.split_once('='));
        let hooks = entries
            .filter(|(key, _)| key.trim().eq_ignore_ascii_case("hookspath"))
            .map(|(_, path)| with_home(path.trim().trim_matches('"')));
        let inside = folders
            .iter()
            .flat_map(|&folder| [folder.clone(), folder.join("hooks"), folder.join("config")]);
        let installed = folders
            .iter()
            .filter_map(|folder| folder.join("hooks").read_dir().ok())
            .flatten()
            .flatten()
            .map(|hook| hook.path());
        hooks.chain(inside).chain(installed).collect()
    }

    /// The commit that is checked out, with any that is being merged into it.
    pub fn head(&self) -> Option<String> {
        let read = |folder: &Path, name: &str| fs::read_to_string(folder.join(name)).ok();
        let short = |id: &str| id.trim().chars().take(8).collect::<String>();
        let head = read(&self.own, "HEAD")?;
        let commit = match head.trim().strip_prefix("ref: ") {
            None => Some(head.clone()),
            Some(_) if self.common.join("reftable").exists() => {
                String::from_utf8(self.ask(&["rev-parse", "HEAD"])?).ok()
            }
            Some(name) => read(&self.common, name).or_else(|| {
                let packed = read(&self.common, "packed-refs")?;
                packed
                    .lines()
                    .find_map(|line| Some(line.strip_suffix(name)?.strip_suffix(' ')?.into()))
            }),
        };
        let merging =
            read(&self.own, "MERGE_HEAD").map(|other| format!(" (merging {})", short(&other)));
        Some(commit.map_or("no commit".into(), |id| short(&id)) + &merging.unwrap_or_default())
    }

    /// Returns the branch that is checked out, without asking git.
    pub fn branch(&self) -> Option<String> {
        let head = String::from_utf8(crate::sys::read(&self.own.join("HEAD")).ok()??).ok()?;
        let name = head.trim().strip_prefix("ref: refs/heads/")?;
        // A repository with reftables has only this in the file.
        (name != ".invalid").then(|| name.into())
    }

    /// Returns the ids of the stash's entries.
    pub fn stashes(&self) -> Vec<String> {
        if self.common.join("reftable").exists() {
            let listed = self.ask(&["stash", "list", "--format=%H"]).unwrap_or_default();
            return String::from_utf8_lossy(&listed).lines().map(String::from).collect();
        }
        let log = fs::read(self.common.join("logs/refs/stash")).unwrap_or_default();
        let log = String::from_utf8_lossy(&log);
        log.lines().filter_map(|line| Some(line.split(' ').nth(1)?.into())).collect()
    }

    /// Returns the branch, or `None` if HEAD is detached, and the paths that differ from HEAD or
    /// are untracked.
    pub fn status(&self) -> Option<(Option<String>, Vec<String>)> {
        let listing = self.ask(&[
            "status",
            "--porcelain=v1",
            "-z",
            "--branch",
            "--no-renames",
            "--no-ahead-behind",
            "--ignore-submodules=dirty",
        ])?;
        let mut entries = listing
            .split(|&byte| byte == 0)
            .filter_map(|entry| Some(String::from_utf8_lossy(entry.get(3..)?).into_owned()));
        let heading = entries.next()?;
        let branch = heading
            .trim_start_matches("No commits yet on ")
            .split("...")
            .next()
            .filter(|name| !name.contains(' '));
        Some((branch.map(String::from), entries.collect()))
    }

    /// Runs a git command that only reads, and returns what it printed if it succeeded. The
    /// repository's own settings cannot make it start another program.
    pub fn ask(&self, arguments: &[&str]) -> Option<Vec<u8>> {
        let mut command = Git::of(self).command();
        let output = command.args(arguments).env("GIT_ALLOW_PROTOCOL", "").output().ok()?;
        output.status.success().then_some(output.stdout)
    }
}

/// The path that one of git's pointer files names.
fn path_in(file: &Path, label: &str) -> Option<PathBuf> {
    let text = file.is_file().then(|| fs::read_to_string(file))?.ok()?;
    file.parent()?.join(text.strip_prefix(label)?.trim()).canonicalize().ok()
}
