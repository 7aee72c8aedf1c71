//! What a work tree holds, as the walker sees it.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use super::leftovers;
use crate::project::git::Repository;
use crate::project::walk::Folder;

/// Its paths start from the root. It has nothing of what lies in an ignored folder.
#[derive(Default)]
pub struct Listing {
    /// Links count as files.
    pub files: Vec<PathBuf>,
    pub ignored_files: Vec<PathBuf>,
    /// Parents come first.
    pub folders: Vec<PathBuf>,
    pub ignored_folders: Vec<PathBuf>,
    /// These folders are submodules, or other repositories within this one.
    pub repositories: Vec<PathBuf>,
    pub unreadable: Vec<(PathBuf, io::Error)>,
}

impl Listing {
    pub fn of(root: &Path) -> Self {
        let mut listing = Self::default();
        let inside = |path: &Path| path.strip_prefix(root).unwrap_or(path).to_path_buf();
        let mut waiting = vec![Folder::top(root)];
        while let Some(folder) = waiting.pop() {
            let entries = match folder.entries() {
                Ok(entries) => entries,
                Err(error) if error.kind() == ErrorKind::NotFound && folder.path != root => {
                    continue;
                }
                Err(error) => {
                    listing.unreadable.push((inside(&folder.path), error));
                    continue;
                }
            };
            for entry in entries {
                let path = inside(&entry.path);
                if entry.name == ".git" {
                    if folder.path != root && Repository::at(&folder.path).is_some() {
                        listing.repositories.push(inside(&folder.path));
                    }
                } else if entry.kind.is_dir() && entry.is_ignored {
                    listing.ignored_folders.push(path);
                } else if entry.kind.is_dir() {
                    waiting.push(folder.descend(&entry.path));
                    listing.folders.push(path);
                } else if !entry.kind.is_file() && !entry.kind.is_symlink() {
                    // A socket or a pipe has no content.
                } else if leftovers::maker_of(&entry.name).is_some() {
                    // crab's own temporary file is nobody's work.
                } else if entry.is_ignored {
                    listing.ignored_files.push(path);
                } else {
                    listing.files.push(path);
                }
            }
        }
        listing
    }
}
