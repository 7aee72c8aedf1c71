//! Saves files one at a time for a watched command, within caps.

use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, ensure};
use rustix::fs::{FileType, Stat};

use super::CheckpointStore;
use super::checkpoint::Saved;
use super::scan::MAX_IGNORED_BYTES;
use crate::project::{Worth, mode};
use crate::sys::{self, lock};
use crate::text::figures;

/// A file that was there before the command is saved up to this size.
const MAX_ORIGINAL_BYTES: u64 = 20_000_000;
/// This much is saved of what a command replaces, and as much again of what it writes. Both must
/// fit in the store's room for past contents.
const MAX_TOTAL_BYTES: u64 = 100_000_000;
/// New contents wait in memory up to this size, so that many small ones are one transaction.
const BYTES_PER_COMMIT: usize = 4_000_000;

#[derive(Clone, Debug, PartialEq)]
pub enum Content {
    Absent,
    Saved(Saved),
    /// With the reason.
    Unsaved(String),
}

/// A file that a command is about to destroy, and that cannot be saved.
#[derive(Clone, Debug, PartialEq)]
pub struct Unsaved {
    pub path: PathBuf,
    pub why: String,
}

pub struct Saver {
    store: Arc<Mutex<CheckpointStore>>,
    original_bytes: u64,
    result_bytes: u64,
    uncommitted_bytes: Option<usize>,
}

impl Content {
    pub fn saved(self) -> Option<Saved> {
        if let Self::Saved(saved) = self { Some(saved) } else { None }
    }
}

impl Saver {
    pub fn new(store: Arc<Mutex<CheckpointStore>>) -> Self {
        Self { store, original_bytes: 0, result_bytes: 0, uncommitted_bytes: None }
    }

    /// The content is in the database by the time that this returns.
    pub fn save_original(&mut self, path: &Path, found: Option<&Stat>) -> Content {
        let Some(found) = found.filter(|found| has_content(found)) else { return Content::Absent };
        let mut keep = || {
            check_size(found, MAX_ORIGINAL_BYTES, &mut self.original_bytes)?;
            let saved = self.put(path, found)?;
            self.try_commit()?;
            anyhow::Ok(saved)
        };
        keep().map_or_else(|error| Content::Unsaved(format!("{error:#}")), Content::Saved)
    }

    /// The caller commits once it has kept all that it has.
    pub fn save_result(
        &mut self,
        path: &Path,
        found: Option<&Stat>,
        before: &Content,
        worth: Worth,
    ) -> Content {
        let Some(found) = found.filter(|found| has_content(found)) else { return Content::Absent };
        let most_bytes = match (before, worth) {
            (Content::Unsaved(_), _) => return before.clone(),
            (Content::Saved(_), _) => sys::MAX_FILE_BYTES,
            (Content::Absent, Worth::Ordinary) => MAX_ORIGINAL_BYTES,
            (Content::Absent, _) => MAX_IGNORED_BYTES,
        };
        let checked = check_size(found, most_bytes, &mut self.result_bytes);
        let kept = checked.and_then(|()| self.put(path, found));
        if self.uncommitted_bytes > Some(BYTES_PER_COMMIT) {
            self.commit();
        }
        kept.map_or_else(|error| Content::Unsaved(format!("{error:#}")), Content::Saved)
    }

    /// A content that fails to be stored is named as missing when an undo wants it.
    pub fn commit(&mut self) {
        self.try_commit().ok();
    }

    /// The caps are on one checkpoint, and a job has many.
    pub fn renew_allowance(&mut self) {
        self.original_bytes = 0;
        self.result_bytes = 0;
    }

    fn try_commit(&mut self) -> Result<()> {
        if self.uncommitted_bytes.take().is_none() {
            return Ok(());
        }
        lock(&self.store).with_database(|_| Ok(()))
    }

    fn put(&mut self, path: &Path, found: &Stat) -> Result<Saved> {
        let is_link = FileType::from_raw_mode(found.st_mode).is_symlink();
        let bytes = if is_link {
            path.read_link()?.into_os_string().into_vec()
        } else {
            sys::read(path).context("it cannot be read")?.context("it has just gone")?
        };
        let is_first = self.uncommitted_bytes.is_none();
        let sha256 = lock(&self.store).put(&bytes, is_first)?;
        *self.uncommitted_bytes.get_or_insert(0) += bytes.len();
        Ok(Saved { sha256, mode: mode(found), is_link })
    }
}

fn has_content(found: &Stat) -> bool {
    matches!(FileType::from_raw_mode(found.st_mode), FileType::RegularFile | FileType::Symlink)
}

/// Adds the file's size to the total, if both are within their caps.
fn check_size(found: &Stat, most_bytes: u64, total: &mut u64) -> Result<()> {
    let size = found.st_size as u64;
    ensure!(
        size <= most_bytes,
        "it has {}, and crab saves up to {}",
        figures::size(size),
        figures::size(most_bytes)
    );
    ensure!(
        *total + size <= MAX_TOTAL_BYTES,
        "crab has saved {} for this command, which is the most",
        figures::size(MAX_TOTAL_BYTES)
    );
    *total += size;
    Ok(())
}
