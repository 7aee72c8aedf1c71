//! What is at a path just now.

use std::collections::HashSet;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use walkdir::WalkDir;

use crate::change::{Text, Version};
use crate::sys;

/// It follows no link. Whatever lies behind one is not at this path.
pub fn read_version(path: &Path) -> io::Result<Version> {
    if sys::is_behind_link(path) {
        return Ok(None);
    }
    read_version_here(path)
}

/// The same, for a path that is known to lie behind no link.
pub fn read_version_here(path: &Path) -> io::Result<Version> {
    match path.read_link() {
        Ok(target) => Ok(Some(Text::link(target.into_os_string().into_vec()))),
        Err(_) => Ok(sys::read(path)?.map(Text::new)),
    }
}

/// Returns what is at `path` once the `new_files` that are in its way have gone.
pub fn version_once_cleared(path: &Path, new_files: &HashSet<PathBuf>) -> Result<Version> {
    let is_in_the_way = |above: &&Path| above.symlink_metadata().is_ok_and(|found| !found.is_dir());
    let is_clear = path.parent().is_some_and(Path::is_dir) && !sys::is_behind_link(path);
    let above = path.ancestors().skip(1).filter(|_| !is_clear);
    if let Some(blocker) = above.filter(is_in_the_way).last() {
        let kind = if blocker.is_symlink() { "link" } else { "file" };
        ensure!(new_files.contains(blocker), "it is behind a {kind} now");
        return Ok(None);
    }
    if is_folder(path) {
        let mut inside = WalkDir::new(path).into_iter().flatten();
        let will_empty =
            inside.all(|entry| entry.file_type().is_dir() || new_files.contains(entry.path()));
        ensure!(will_empty, "it is a folder now");
        return Ok(None);
    }
    Ok(read_version_here(path)?)
}

pub fn mode_of(path: &Path) -> Option<u32> {
    path.symlink_metadata().ok().map(|metadata| metadata.mode() & 0o7777)
}

/// A link to a folder is none.
pub fn is_folder(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|found| found.is_dir())
}
