//! Walks the folders that checkpoints cover, within the limits on a project's size.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Result, ensure};
use rustix::fs::{FileType, Mode, Stat};

use super::stamp::Stamp;
use crate::text::figures;
use crate::workspace::files;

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
pub fn list(top: &Path, is_deep: bool, now: SystemTime) -> Result<BTreeMap<PathBuf, Listing>> {
    let mut listings = BTreeMap::<PathBuf, Listing>::new();
    let (mut count, mut bytes) = (0, 0);
    for entry in files::walker(top).max_depth((!is_deep).then_some(1)).build().flatten() {
        let Ok(stat) = rustix::fs::lstat(entry.path()) else { continue };
        let parent = entry.path().parent().and_then(|parent| listings.get_mut(parent));
        match (FileType::from_raw_mode(stat.st_mode), parent) {
            (FileType::Directory, parent) => {
                parent.map(|parent| parent.subfolders.insert(entry.path().into()));
                if is_deep || entry.depth() == 0 {
                    listings.insert(
                        entry.into_path(),
                        Listing {
                            stamp: Stamp::of(&stat, now),
                            mode: mode(&stat),
                            ..Listing::default()
                        },
                    );
                }
            }
            (FileType::RegularFile | FileType::Symlink, Some(parent)) => {
                bytes +=
                    Some(stat.st_size as u64).filter(|&size| size <= MAX_FILE_BYTES).unwrap_or(0);
                parent.files.push((entry.file_name().into(), stat));
            }
            (_, None) if entry.depth() == 0 => break,
            _ => {}
        }
        count += 1;
        ensure!(
            count <= MAX_FILES && bytes <= MAX_PROJECT_BYTES,
            "this project has over {} files or {} that are not ignored",
            figures::count(Some(MAX_FILES as u64)),
            figures::size(MAX_PROJECT_BYTES)
        );
    }
    Ok(listings)
}

pub fn mode(stat: &Stat) -> u32 {
    Mode::from_raw_mode(stat.st_mode).bits() as _
}
