//! A commit's files as a checkout would give them, and an index that starts from that commit.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use tempfile::TempDir;

use super::{Git, Repository, path_list, paths_in};
use crate::config::private_scratch;
use crate::workspace::checkpoints::mode_of;
use crate::workspace::{Text, Version, files};

/// git does the reading and the writing, so that line endings and filters apply as they do in the work tree.
pub struct Revision {
    git: Git,
    tracked: HashSet<PathBuf>,
    scratch: TempDir,
}

impl Revision {
    /// Checks out those of the paths that the commit has. With no commit, there are none.
    pub fn of(repository: &Repository, commit: Option<&str>, paths: &[PathBuf]) -> Result<Self> {
        let scratch = private_scratch()?;
        let git = Git::of(repository)
            .in_scratch(scratch.path())?
            .with_copied_index(scratch.path().join("index"))?;
        git.run(&commit.map_or(vec!["read-tree", "--empty"], |commit| {
            vec!["read-tree", "--reset", "-i", commit]
        }))?;
        let tracked: HashSet<PathBuf> =
            paths_in(&git.feed(&["ls-files", "-z"], b"")?).into_iter().collect();
        let listed = path_list(paths.iter().filter(|path| tracked.contains(*path)));
        git.feed(&["checkout-index", "--ignore-skip-worktree-bits", "-z", "--stdin"], &listed)
            .or_else(|_| git.feed(&["checkout-index", "-f", "-z", "--stdin"], &listed))?;
        Ok(Self { git, tracked, scratch })
    }

    pub fn has(&self, path: &Path) -> bool {
        self.tracked.contains(path)
    }

    pub fn read(&self, path: &Path) -> Result<Version> {
        Ok(if self.has(path) { Text::read(&self.git.work_tree().join(path))? } else { None })
    }

    pub fn is_executable(&self, path: &Path) -> bool {
        is_executable(&self.git.work_tree().join(path))
    }

    /// Puts these files into the index, each with any new permissions. Returns the index's path.
    pub fn stage(&self, changed: &[(PathBuf, Version, Option<u32>)]) -> Result<PathBuf> {
        let (kept, removed): (Vec<_>, Vec<_>) =
            changed.iter().partition(|(_, version, _)| version.is_some());
        removed
            .iter()
            .for_each(|(path, ..)| drop(fs::remove_file(self.git.work_tree().join(path))));
        for (path, version, mode) in &kept {
            let (file, text) = (self.git.work_tree().join(path), Text::of(version));
            write_copy(
                &file,
                text,
                mode.map_or_else(|| is_executable(&file), |mode| mode & 0o100 != 0),
            )?;
        }
        for (option, files) in [("--force-remove", removed), ("--add", kept)] {
            self.git.feed(
                &["update-index", option, "--replace", "-z", "--stdin"],
                &path_list(files.iter().map(|(path, ..)| path)),
            )?;
        }
        Ok(self.scratch.path().join("index"))
    }

    pub fn scratch_file(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }
}

pub fn is_executable(file: &Path) -> bool {
    !file.is_symlink() && mode_of(file).is_some_and(|mode| mode & 0o100 != 0)
}

/// Writes a file in a scratch folder, in place of whatever is there.
pub fn write_copy(file: &Path, text: &Text, is_executable: bool) -> Result<()> {
    fs::remove_file(file).or_else(|_| fs::remove_dir_all(file)).ok();
    fs::create_dir_all(file.parent().unwrap_or(file))?;
    files::replace(file, &text.bytes, text.is_link)?;
    if !text.is_link {
        fs::set_permissions(
            file,
            std::os::unix::fs::PermissionsExt::from_mode(if is_executable { 0o755 } else { 0o644 }),
        )?;
    }
    Ok(())
}
