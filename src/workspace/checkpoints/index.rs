//! Finds what has changed in the project. As in git, a file is read only if its metadata has
//! changed, and a folder is listed only if its own has.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::Result;
use rustix::fs::{AtFlags, FileType, Mode, OFlags, Stat};

use super::database::Database;
use super::listing::{MAX_FILE_BYTES, list, mode};
use super::stamp::{Stamp, TICK, digest, may_have_changed_since};
use super::{FileStep, Saved, Step};
use crate::workspace::files;

/// Past this many, one walk of the whole tree is quicker than one for each folder.
const MANY_FOLDERS: usize = 64;
const FOLDERS_PER_THREAD: usize = 100;

pub struct Index {
    root: PathBuf,
    folders: HashMap<PathBuf, Folder>,
    scanned_at: SystemTime,
}

#[derive(Default)]
struct Folder {
    stamp: Stamp,
    mode: u32,
    files: BTreeMap<OsString, File>,
    subfolders: HashSet<PathBuf>,
}

struct File {
    stamp: Stamp,
    inode: u64,
    /// `None` if it is not covered.
    saved: Option<Saved>,
}

/// One scan's working state.
struct Scan<'a> {
    database: &'a mut Database,
    started: SystemTime,
    /// What an earlier process knew, on the first scan.
    known: HashMap<String, (i64, String)>,
    step: Step,
    /// Files that are new to the index but older than the last scan, with their inodes and whether
    /// they have changed since.
    surfaced: Vec<(FileStep, u64, bool)>,
    vanished_inodes: HashSet<u64>,
    /// Something has gone that cannot be put back, so a new archive may be all that is left of it.
    has_lost_content: bool,
}

impl Index {
    pub fn new(root: PathBuf) -> Self {
        Self { root, folders: HashMap::new(), scanned_at: SystemTime::now() }
    }

    pub fn refresh(&mut self, database: &mut Database) -> Result<Step> {
        let is_first = self.folders.is_empty();
        let known = if is_first { database.known_files()? } else { HashMap::new() };
        let mut scan = Scan {
            database,
            started: SystemTime::now(),
            known,
            step: Step::default(),
            surfaced: Vec::new(),
            vanished_inodes: HashSet::new(),
            has_lost_content: false,
        };
        let stale = self.stale_folders();
        let mut needs_whole_walk = is_first || stale.len() > MANY_FOLDERS;
        if !needs_whole_walk {
            for folder in stale {
                if self.folders.contains_key(&folder) {
                    self.relist(&folder, false, &mut scan)?;
                }
            }
            needs_whole_walk =
                scan.step.files.iter().any(|file| {
                    file.path.ends_with(".gitignore") || file.path.ends_with(".ignore")
                });
        }
        if needs_whole_walk {
            self.relist(&self.root.clone(), true, &mut scan)?;
        }
        scan.known.keys().try_for_each(|path| scan.database.forget(path))?;
        self.scanned_at = scan.started;
        if is_first {
            return Ok(Step::default());
        }
        // An old file surfaces when it is renamed, or when it stops being ignored. Unless its old
        // name can be restored, an undo must not delete it: it may be something such as `.env`.
        let Scan { mut step, surfaced, database, vanished_inodes, has_lost_content, .. } = scan;
        if has_lost_content {
            let is_binary = |path: &str| {
                files::read(&self.root.join(path))
                    .is_ok_and(|bytes| bytes.is_some_and(|bytes| files::is_binary(&bytes)))
            };
            step.not_covered.extend(
                step.files
                    .extract_if(.., |file| file.before.is_none() && is_binary(&file.path))
                    .map(|file| file.path),
            );
        }
        for (file, inode, has_changed) in surfaced {
            if vanished_inodes.contains(&inode) {
                step.files.push(file);
            } else if has_changed {
                step.not_covered.push(file.path);
            }
        }
        step.not_covered.sort();
        step.files.sort_by(|a, b| a.path.cmp(&b.path));
        step.files
            .iter()
            .flat_map(|file| &file.before)
            .try_for_each(|saved| database.touch(&saved.sha256).map(drop))?;
        Ok(step)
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

    fn relist(&mut self, top: &Path, is_deep: bool, scan: &mut Scan) -> Result<()> {
        let listings =
            list(&crate::workspace::walk::Folder::top(&self.root), top, is_deep, scan.started)?;
        if listings.is_empty() {
            return self.forget_folder(top, scan);
        }
        for (path, listing) in listings {
            let known = self.folders.remove(&path);
            scan.step.folders.extend(known.is_none().then(|| (self.name_of(&path), None)));
            let mut old = known.unwrap_or_default();
            let mut files = BTreeMap::new();
            for (name, stat) in listing.files {
                let file =
                    self.check_file(&path.join(&name), &stat, old.files.remove(&name), scan)?;
                files.insert(name, file);
            }
            old.subfolders.retain(|folder| !listing.subfolders.contains(folder));
            self.forget_contents(&path, old, scan)?;
            let unknown: Vec<_> = listing
                .subfolders
                .iter()
                .filter(|&folder| !is_deep && !self.folders.contains_key(folder))
                .cloned()
                .collect();
            self.folders.insert(
                path,
                Folder {
                    stamp: listing.stamp,
                    mode: listing.mode,
                    files,
                    subfolders: listing.subfolders,
                },
            );
            unknown.iter().try_for_each(|folder| self.relist(folder, true, scan))?;
        }
        Ok(())
    }

    fn check_file(
        &self,
        path: &Path,
        stat: &Stat,
        old: Option<File>,
        scan: &mut Scan,
    ) -> Result<File> {
        let old = match old {
            Some(file) if file.stamp.holds_for(stat) => return Ok(file),
            other => other,
        };
        let (name, stamp) = (self.name_of(path), Stamp::of(stat, scan.started));
        let is_coverable = FileType::from_raw_mode(stat.st_mode).is_file()
            && stat.st_size as u64 <= MAX_FILE_BYTES
            && path.to_str().is_some();
        let mut sha256 = scan
            .known
            .remove(&name)
            .filter(|(digest, _)| *digest == stamp.digest)
            .map(|(_, sha256)| sha256);
        if sha256.is_none()
            && let Some(Ok(Some(bytes))) = is_coverable.then(|| files::read(path))
        {
            let hash = sha256.insert(scan.database.put(&bytes)?);
            scan.database.remember(&name, if stamp.is_trusted { stamp.digest } else { 0 }, hash)?;
        }
        let saved = sha256.map(|sha256| Saved { sha256, mode: mode(stat) });
        let is_recent = may_have_changed_since(stat, self.scanned_at);
        match (old, &saved) {
            (Some(File { saved: before @ Some(_), .. }), Some(_)) if before == saved => {}
            (Some(File { saved: before @ Some(_), .. }), Some(_)) => {
                scan.step.files.push(FileStep { path: name, before, after: saved.clone() })
            }
            (None, Some(_)) => {
                let file = FileStep { path: name, before: None, after: saved.clone() };
                let born = path.symlink_metadata().and_then(|metadata| metadata.created());
                if is_recent && born.ok().is_none_or(|born| born + TICK >= self.scanned_at) {
                    scan.step.files.push(file);
                } else {
                    scan.surfaced.push((file, stat.st_ino, is_recent));
                }
            }
            (Some(old), _) if old.stamp.digest == stamp.digest => {}
            _ => scan.step.not_covered.extend(is_recent.then_some(name)),
        }
        Ok(File { stamp, inode: stat.st_ino, saved })
    }

    fn forget_folder(&mut self, path: &Path, scan: &mut Scan) -> Result<()> {
        let Some(folder) = self.folders.remove(path) else { return Ok(()) };
        scan.step.folders.extend((!path.is_dir()).then(|| (self.name_of(path), Some(folder.mode))));
        self.forget_contents(path, folder, scan)
    }

    /// A file that is still there has only become ignored.
    fn forget_contents(&mut self, path: &Path, folder: Folder, scan: &mut Scan) -> Result<()> {
        for (name, file) in folder.files {
            let found = rustix::fs::lstat(path.join(&name))
                .ok()
                .filter(|stat| !FileType::from_raw_mode(stat.st_mode).is_dir());
            let name = self.name_of(&path.join(name));
            scan.database.forget(&name)?;
            match (found, file.saved) {
                (Some(stat), _) => scan
                    .step
                    .not_covered
                    .extend((digest(&stat) != file.stamp.digest).then_some(name)),
                (None, None) => {
                    scan.has_lost_content = true;
                    scan.step.not_covered.push(name);
                }
                (None, before) => {
                    scan.vanished_inodes.insert(file.inode);
                    scan.step.files.push(FileStep { path: name, before, after: None });
                }
            }
        }
        folder.subfolders.iter().try_for_each(|folder| self.forget_folder(folder, scan))
    }

    fn name_of(&self, path: &Path) -> String {
        path.strip_prefix(&self.root).unwrap_or(path).to_string_lossy().into()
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
        rustix::fs::fstat(&folder).is_ok_and(|stat| self.stamp.holds_for(&stat))
            && self.files.iter().all(is_fresh)
    }
}
