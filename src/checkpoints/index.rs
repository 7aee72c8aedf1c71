//! The tree as it was last scanned. As in git, a file is read again only if its metadata has
//! changed, and a folder is listed again only if its own has.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::Result;
use rustix::fs::{AtFlags, Mode, OFlags};

use super::checkpoint::Checkpoint;
use super::database::Database;
use super::ignored::IgnoredFolders;
use super::listing::{Outline, Size, list};
use super::scan::{File, Scan};
use crate::project::{self, Project, is_folder};

/// Past this many, one walk of the whole tree is quicker than one for each folder.
const MANY_FOLDERS: usize = 64;
const FOLDERS_PER_THREAD: usize = 100;

pub struct Index {
    project: Project,
    folders: HashMap<PathBuf, Folder>,
    ignored: IgnoredFolders,
    /// Of the repository's excludes and tracked paths. `None` before the first scan.
    fingerprint: Option<u64>,
    scanned_at: Option<SystemTime>,
}

#[derive(Default)]
struct Folder {
    outline: Outline,
    files: BTreeMap<OsString, File>,
}

impl Index {
    pub fn new(project: Project) -> Self {
        Self {
            project,
            folders: HashMap::new(),
            ignored: IgnoredFolders::default(),
            fingerprint: None,
            scanned_at: None,
        }
    }

    /// Saves every file that has changed since the last scan, and says which those are. The first
    /// scan of a process can only tell what an earlier one had found that is no longer there.
    pub fn refresh(&mut self, database: &mut Database) -> Result<Checkpoint> {
        let root = project::Folder::top(&self.project.root);
        let project = self.project.clone();
        let mut scan = Scan::new(&project, database, self.scanned_at)?;
        self.ignored.check(&mut scan);
        let stale = self.stale_folders();
        let has_new_rules =
            self.fingerprint.replace(root.fingerprint()) != Some(root.fingerprint());
        let needs_whole_walk = has_new_rules || stale.len() > MANY_FOLDERS;
        for folder in stale.iter().filter(|_| !needs_whole_walk) {
            if self.folders.contains_key(folder) {
                self.relist(&root, folder, false, &mut scan)?;
            }
        }
        if needs_whole_walk || scan.has_met_new_rules {
            self.relist(&root, &root.path, true, &mut scan)?;
        }
        if needs_whole_walk || !stale.is_empty() {
            let outlines = self.folders.values().map(|it| &it.outline);
            let mut total = Size::default();
            for outline in outlines.clone() {
                total.add(outline.size)?;
            }
            let ignored = outlines.flat_map(|outline| &outline.ignored_folders);
            self.ignored.watch_only(ignored.collect(), scan.started);
        }
        self.scanned_at = Some(scan.started);
        scan.finish(self.ignored.unwatched())
    }

    /// Returns every file that git does not ignore.
    pub fn files(&self) -> impl Iterator<Item = (PathBuf, &File)> {
        let files = self.folders.iter().flat_map(|(path, folder)| {
            folder.files.iter().map(move |(name, file)| (path.join(name), file))
        });
        files.filter(|(_, file)| !file.is_ignored)
    }

    /// Parents first.
    fn stale_folders(&self) -> Vec<PathBuf> {
        let folders: Vec<_> = self.folders.iter().collect();
        let stale_among = |share: &[(&PathBuf, &Folder)]| -> Vec<PathBuf> {
            share
                .iter()
                .filter(|(path, folder)| !folder.is_fresh(path))
                .map(|(path, _)| path.to_path_buf())
                .collect()
        };
        let mut stale: Vec<PathBuf> = if folders.len() <= FOLDERS_PER_THREAD {
            stale_among(&folders)
        } else {
            let threads = std::thread::available_parallelism().map_or(1, usize::from);
            std::thread::scope(|scope| {
                let shares =
                    folders.chunks(folders.len().div_ceil(threads).max(FOLDERS_PER_THREAD));
                let workers: Vec<_> =
                    shares.map(|share| scope.spawn(move || stale_among(share))).collect();
                workers.into_iter().flat_map(|worker| worker.join().unwrap_or_default()).collect()
            })
        };
        stale.sort();
        stale
    }

    fn relist(
        &mut self,
        root: &project::Folder,
        top: &Path,
        is_deep: bool,
        scan: &mut Scan,
    ) -> Result<()> {
        let listings = list(root, top, is_deep, scan.started)?;
        if listings.is_empty() {
            return self.forget_folder(top, scan);
        }
        for (path, (outline, listed)) in listings {
            let known = self.folders.remove(&path);
            if known.is_none() {
                scan.note_folder(&path, None);
            }
            let mut old = known.unwrap_or_default();
            let mut files = BTreeMap::new();
            for file in listed {
                let checked =
                    scan.check(&path.join(&file.name), &file, old.files.remove(&file.name))?;
                files.insert(file.name, checked);
            }
            old.outline.subfolders.retain(|folder| !outline.subfolders.contains(folder));
            self.forget_contents(&path, old, scan)?;
            let is_unknown = |folder: &&PathBuf| !is_deep && !self.folders.contains_key(*folder);
            let unknown: Vec<_> = outline.subfolders.iter().filter(is_unknown).cloned().collect();
            self.folders.insert(path, Folder { outline, files });
            for folder in &unknown {
                self.relist(root, folder, true, scan)?;
            }
        }
        Ok(())
    }

    fn forget_folder(&mut self, path: &Path, scan: &mut Scan) -> Result<()> {
        let Some(folder) = self.folders.remove(path) else { return Ok(()) };
        if !path.ancestors().all(is_folder) {
            scan.note_folder(path, Some(folder.outline.mode));
        }
        self.forget_contents(path, folder, scan)
    }

    fn forget_contents(&mut self, path: &Path, folder: Folder, scan: &mut Scan) -> Result<()> {
        let is_behind_link = !folder.files.is_empty() && path.ancestors().any(Path::is_symlink);
        for (name, file) in folder.files {
            scan.note_unlisted(&path.join(name), file, is_behind_link)?;
        }
        for subfolder in &folder.outline.subfolders {
            self.forget_folder(subfolder, scan)?;
        }
        Ok(())
    }
}

impl Folder {
    fn is_fresh(&self, path: &Path) -> bool {
        let Ok(folder) = rustix::fs::open(
            path,
            OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC,
            Mode::empty(),
        ) else {
            return false;
        };
        let is_fresh = |(name, file): (&OsString, &File)| {
            rustix::fs::statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW)
                .is_ok_and(|stat| file.stamp.holds_for(&stat))
        };
        rustix::fs::fstat(&folder).is_ok_and(|stat| self.outline.stamp.holds_for(&stat))
            && self.files.iter().all(is_fresh)
    }
}
