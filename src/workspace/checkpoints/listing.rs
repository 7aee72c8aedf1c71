//! Walks the folders that checkpoints cover, within the limits on a project's size.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Result, ensure};
use rustix::fs::{Mode, Stat};

use super::stamp::Stamp;
use crate::text::figures;
use crate::workspace::walk::Folder;

pub const MAX_FILE_BYTES: u64 = 2_000_000;
const MAX_FILES: usize = 100_000;
const MAX_PROJECT_BYTES: u64 = 500_000_000;

/// A folder as the walker found it.
#[derive(Default)]
pub struct Listing {
    pub stamp: Stamp,
    pub mode: u32,
    pub files: Vec<(OsString, Stat)>,
    pub subfolders: HashSet<PathBuf>,
}

/// `top`, and if `is_deep` every folder under it. Empty if `top` is no folder.
pub fn list(
    root: &Folder,
    top: &Path,
    is_deep: bool,
    now: SystemTime,
) -> Result<BTreeMap<PathBuf, Listing>> {
    let mut listings = BTreeMap::<PathBuf, Listing>::new();
    let (mut count, mut bytes) = (0, 0);
    let mut folders =
        Vec::from_iter(top.is_dir().then(|| root.descend(top)).filter(|_| !top.is_symlink()));
    while let Some(folder) = folders.pop() {
        let Ok(stat) = rustix::fs::lstat(&folder.path) else { continue };
        let mut listing =
            Listing { stamp: Stamp::of(&stat, now), mode: mode(&stat), ..Listing::default() };
        for entry in folder.entries().into_iter().flatten().filter(|entry| !entry.is_ignored) {
            let Ok(stat) = rustix::fs::lstat(&entry.path) else { continue };
            if entry.kind.is_dir() {
                folders.extend(is_deep.then(|| folder.descend(&entry.path)));
                listing.subfolders.insert(entry.path);
            } else if entry.kind.is_file() || entry.kind.is_symlink() {
                bytes +=
                    Some(stat.st_size as u64).filter(|&size| size <= MAX_FILE_BYTES).unwrap_or(0);
                listing.files.push((entry.name, stat));
            }
            count += 1;
            ensure!(
                count <= MAX_FILES && bytes <= MAX_PROJECT_BYTES,
                "this project has over {} files or {} that are not ignored",
                figures::count(Some(MAX_FILES as u64)),
                figures::size(MAX_PROJECT_BYTES)
            );
        }
        listings.insert(folder.path, listing);
    }
    Ok(listings)
}

pub fn mode(stat: &Stat) -> u32 {
    Mode::from_raw_mode(stat.st_mode).bits() as _
}
