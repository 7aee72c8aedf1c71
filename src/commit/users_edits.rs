//! Copies of the user's uncommitted files, taken before a commit's hooks run.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::Result;
use tempfile::TempDir;

use crate::change::{Text, Version};
use crate::project::{Git, mode_of, paths_in, read_version_here};
use crate::sys::{self, private_scratch};

/// Untracked files can be without end. Past this, they are only kept out of the commit.
const MOST_UNTRACKED_BYTES: u64 = 100_000_000;

pub struct UsersEdits {
    root: PathBuf,
    files: BTreeMap<PathBuf, Saved>,
    scratch: TempDir,
}

#[derive(Clone, Copy)]
enum Saved {
    Deleted,
    /// Its copy has this number for a name.
    Copy(usize),
    TooLarge,
}

impl UsersEdits {
    /// Saves every file that differs from this git's index, or is not in it and not ignored.
    pub fn save(git: &Git) -> Result<Self> {
        let mut edits = Self {
            root: git.work_tree().into(),
            files: BTreeMap::new(),
            scratch: private_scratch()?,
        };
        git.output(&["update-index", "-q", "--refresh"], b"")?;
        let changed = git.feed(&["diff-files", "--name-only", "-z", "--ignore-submodules"], b"")?;
        let mut changed: BTreeSet<PathBuf> = paths_in(&changed).into_iter().collect();
        // git does not look at these, whatever is in them.
        let flagged = git.flagged()?.into_keys();
        changed.extend(flagged.filter(|path| edits.root.join(path).symlink_metadata().is_ok()));
        for path in changed {
            edits.add(path, sys::MAX_FILE_BYTES)?;
        }
        let mut room = MOST_UNTRACKED_BYTES;
        for path in paths_in(&git.feed(&["ls-files", "-z", "--others", "--exclude-standard"], b"")?)
        {
            room -= edits.add(path, room.min(sys::MAX_FILE_BYTES))?;
        }
        Ok(edits)
    }

    pub fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.files.keys()
    }

    /// Returns `None` if the user had no edits in the file.
    pub fn version_of(&self, path: &Path) -> Option<io::Result<Version>> {
        Some(match self.files.get(path)? {
            Saved::Deleted => Ok(None),
            Saved::Copy(number) => read_version_here(&self.copy(*number)),
            Saved::TooLarge => Err(io::ErrorKind::FileTooLarge.into()),
        })
    }

    pub fn put_back(&self, path: &Path) -> io::Result<()> {
        let file = self.root.join(path);
        match self.files.get(path) {
            Some(Saved::Deleted) => fs::remove_file(file),
            Some(Saved::Copy(number)) => {
                let copy = self.copy(*number);
                let version = read_version_here(&self.copy(*number))?;
                let Text { bytes, is_link, .. } = Text::of(&version);
                sys::replace_with_mode(&file, bytes, *is_link, mode_of(&copy).unwrap_or(0o600))
            }
            _ => Ok(()),
        }
    }

    /// Returns the size of the copy.
    fn add(&mut self, path: PathBuf, most_bytes: u64) -> Result<u64> {
        let file = self.root.join(&path);
        let number = self.files.len();
        let found = file.symlink_metadata().ok().filter(|it| !it.is_dir());
        let (saved, bytes) = match found {
            None if file.is_dir() => return Ok(0),
            None => (Saved::Deleted, 0),
            Some(found) if found.len() > most_bytes => (Saved::TooLarge, 0),
            Some(found) => {
                let copied = match file.read_link() {
                    Ok(target) => std::os::unix::fs::symlink(target, self.copy(number)),
                    Err(_) if found.is_file() => fs::copy(&file, self.copy(number)).map(drop),
                    Err(error) => Err(error),
                };
                copied.map_or((Saved::TooLarge, 0), |()| (Saved::Copy(number), found.len()))
            }
        };
        self.files.insert(path, saved);
        Ok(bytes)
    }

    fn copy(&self, number: usize) -> PathBuf {
        self.scratch.path().join(number.to_string())
    }
}
