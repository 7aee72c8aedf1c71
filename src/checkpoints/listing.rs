//! Walks the folders that checkpoints cover, within the limits on a project's size.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Result, ensure};
use rustix::fs::Stat;

use crate::project::{Folder, Stamp, is_folder, mode};
use crate::text::figures;

pub const MAX_FILE_BYTES: u64 = 2_000_000;
const MAX_FILES: usize = 100_000;
const MAX_PROJECT_BYTES: u64 = 500_000_000;

/// A folder as the walker found it, apart from its files.
#[derive(Default)]
pub struct Outline {
    pub stamp: Stamp,
    pub mode: u32,
    pub size: Size,
    pub subfolders: HashSet<PathBuf>,
    pub ignored_folders: Vec<PathBuf>,
}

/// A file or a link.
pub struct Listed {
    pub name: OsString,
    pub stat: Stat,
    pub is_ignored: bool,
}

/// Of what is not ignored.
#[derive(Clone, Copy, Default)]
pub struct Size {
    entries: usize,
    bytes: u64,
}

impl Size {
    /// Fails once the sum is past the limits.
    pub fn add(&mut self, more: Self) -> Result<()> {
        self.entries += more.entries;
        self.bytes += more.bytes;
        ensure!(
            self.entries <= MAX_FILES && self.bytes <= MAX_PROJECT_BYTES,
            "this project has over {} files or {} that are not ignored",
            figures::count(Some(MAX_FILES as u64)),
            figures::size(MAX_PROJECT_BYTES)
        );
        Ok(())
    }
}

/// `top`, and if `is_deep` every folder under it. Empty if `top` is no folder.
pub fn list(
    root: &Folder,
    top: &Path,
    is_deep: bool,
    now: SystemTime,
) -> Result<BTreeMap<PathBuf, (Outline, Vec<Listed>)>> {
    let mut listings = BTreeMap::new();
    let mut total = Size::default();
    let mut folders = Vec::from_iter(is_folder(top).then(|| root.descend(top)));
    while let Some(folder) = folders.pop() {
        let Ok(stat) = rustix::fs::lstat(&folder.path) else { continue };
        let mut outline =
            Outline { stamp: Stamp::of(&stat, now), mode: mode(&stat), ..Outline::default() };
        let mut files = Vec::new();
        for entry in folder.entries().unwrap_or_default() {
            let is_ignored = entry.is_ignored;
            let mut bytes = 0;
            if entry.kind.is_dir() && is_ignored {
                outline.ignored_folders.push(entry.path);
            } else if entry.kind.is_dir() {
                if is_deep {
                    folders.push(folder.descend(&entry.path));
                }
                outline.subfolders.insert(entry.path);
            } else if (entry.kind.is_file() || entry.kind.is_symlink())
                && let Ok(stat) = rustix::fs::lstat(&entry.path)
            {
                bytes =
                    Some(stat.st_size as u64).filter(|&size| size <= MAX_FILE_BYTES).unwrap_or(0);
                files.push(Listed { name: entry.name, stat, is_ignored });
            }
            if !is_ignored {
                outline.size.add(Size { entries: 1, bytes })?;
            }
        }
        total.add(outline.size)?;
        listings.insert(folder.path, (outline, files));
    }
    Ok(listings)
}
