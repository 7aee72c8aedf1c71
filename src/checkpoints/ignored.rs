//! Watches ignored folders. Their contents are never saved, but an undo must know when one has lost
//! something.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use walkdir::WalkDir;

use super::losses::LossKind;
use super::scan::Scan;
use crate::project::{Stamp, digest, is_cache, is_folder, may_have_changed_since, was_born_before};

/// Each watched entry costs every command two looks at its metadata.
const MOST_ENTRIES_EACH: usize = 1_000;
const MOST_ENTRIES: usize = 5_000;

#[derive(Default)]
pub struct IgnoredFolders(BTreeMap<PathBuf, Watch>);

enum Watch {
    /// Programs remake what is in it, so only its removal counts.
    Cache,
    TooLarge,
    Entries(Vec<SeenItem>),
}

struct SeenItem {
    path: PathBuf,
    stamp: Stamp,
    is_folder: bool,
}

impl IgnoredFolders {
    /// Tells the scan what the folders have lost since the last one.
    pub fn check(&mut self, scan: &mut Scan) {
        let mut stale = Vec::new();
        self.0.retain(|folder, watch| {
            if !is_folder(folder) {
                let is_cache = matches!(watch, Watch::Cache);
                scan.note_loss(
                    folder,
                    if is_cache { LossKind::CacheRemoved } else { LossKind::Removed },
                );
                return false;
            }
            let Watch::Entries(entries) = watch else { return true };
            let mut is_fresh = true;
            for entry in entries {
                let stat = rustix::fs::lstat(&entry.path).ok();
                is_fresh &= stat.is_some_and(|stat| entry.stamp.holds_for(&stat));
                if !entry.is_folder && stat.as_ref().map(digest) != Some(entry.stamp.digest) {
                    scan.note_loss(&entry.path, LossKind::Overwritten);
                }
            }
            if !is_fresh {
                stale.push(folder.clone());
            }
            is_fresh
        });
        self.add(stale.iter(), scan.started);
    }

    pub fn watch_only(&mut self, folders: BTreeSet<&PathBuf>, now: SystemTime) {
        self.0.retain(|folder, _| folders.contains(folder));
        self.add(folders.into_iter(), now);
    }

    pub fn unwatched(&self) -> impl Iterator<Item = &Path> {
        self.0.iter().filter(|(_, watch)| matches!(watch, Watch::TooLarge)).map(|(path, _)| &**path)
    }

    fn add<'a>(&mut self, folders: impl Iterator<Item = &'a PathBuf>, now: SystemTime) {
        let mut room = MOST_ENTRIES - self.0.values().map(Watch::len).sum::<usize>();
        for folder in folders {
            self.0.entry(folder.clone()).or_insert_with(|| {
                let watch = Watch::of(folder, room.min(MOST_ENTRIES_EACH), now);
                room -= watch.len();
                watch
            });
        }
    }
}

impl Watch {
    fn of(folder: &Path, room: usize, now: SystemTime) -> Self {
        if is_cache(folder) {
            return Self::Cache;
        }
        let entry = |found: walkdir::DirEntry| {
            let stamp = Stamp::of(&rustix::fs::lstat(found.path()).ok()?, now);
            Some(SeenItem { stamp, is_folder: found.file_type().is_dir(), path: found.into_path() })
        };
        let entries: Vec<SeenItem> =
            outside_caches(folder).filter_map(entry).take(room + 1).collect();
        if entries.len() > room { Self::TooLarge } else { Self::Entries(entries) }
    }

    fn len(&self) -> usize {
        if let Self::Entries(entries) = self { entries.len() } else { 0 }
    }
}

/// Whether anything that was in the folder at that moment may have changed or gone since.
pub fn may_have_lost_since(folder: &Path, moment: SystemTime) -> bool {
    outside_caches(folder).any(|entry| {
        rustix::fs::lstat(entry.path()).is_ok_and(|stat| may_have_changed_since(&stat, moment))
            && (entry.metadata().is_ok_and(|it| it.created().is_err())
                || was_born_before(entry.path(), moment))
    })
}

fn outside_caches(folder: &Path) -> impl Iterator<Item = walkdir::DirEntry> {
    let entries = WalkDir::new(folder).into_iter();
    entries.filter_entry(|entry| !(entry.file_type().is_dir() && is_cache(entry.path()))).flatten()
}
