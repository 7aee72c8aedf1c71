//! One scan: saves each file that has changed, and sorts the changes by whether they can be
//! reversed.

use std::collections::{HashMap, HashSet};
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::time::SystemTime;

use anyhow::Result;
use rustix::fs::FileType;
use rustix::io::Errno;

use super::checkpoint::{Checkpoint, FileChange, Saved, Unwatched};
use super::database::Database;
use super::listing::{Listed, MAX_FILE_BYTES};
use super::losses::{Loss, LossKind};
use crate::project::{
    Project, Stamp, digest, is_output_file, may_have_changed_since, mode, was_born_before,
};
use crate::sys;

/// An ignored file up to this size is likely to be settings or notes, of which there is no other
/// copy.
pub const MAX_IGNORED_BYTES: u64 = 256_000;

/// A file or a link, as a scan found it.
pub struct File {
    pub stamp: Stamp,
    /// `None` if it is not covered.
    pub saved: Option<Saved>,
    inode: u64,
    has_other_names: bool,
    pub is_ignored: bool,
}

pub struct Scan<'a> {
    pub started: SystemTime,
    /// An ignore file has changed, and with it perhaps what is ignored in folders that have not.
    pub has_met_new_rules: bool,
    project: &'a Project,
    database: &'a mut Database,
    /// When the last scan started. `None` on the first.
    since: Option<SystemTime>,
    /// What an earlier process knew, on the first scan.
    known: HashMap<String, (i64, String)>,
    checkpoint: Checkpoint,
    /// Changes that brought a file which is older than the last scan to a new name, with its inode
    /// and whether it has changed since.
    surfaced: Vec<(FileChange, u64, bool)>,
    /// The inodes of covered files that have left their names.
    departed: HashSet<u64>,
    /// The inodes of covered files that are new, or have changed, under their names.
    arrived: HashSet<u64>,
}

impl<'a> Scan<'a> {
    pub fn new(
        project: &'a Project,
        database: &'a mut Database,
        since: Option<SystemTime>,
    ) -> Result<Self> {
        let known = if since.is_none() { database.known_files()? } else { HashMap::new() };
        let started = SystemTime::now();
        Ok(Self {
            started,
            has_met_new_rules: false,
            project,
            database,
            since,
            known,
            checkpoint: Checkpoint::default(),
            surfaced: Vec::new(),
            departed: HashSet::new(),
            arrived: HashSet::new(),
        })
    }

    pub fn check(&mut self, path: &Path, listed: &Listed, old: Option<File>) -> Result<File> {
        let Listed { stat, is_ignored, .. } = listed;
        let old = match old {
            Some(file) if file.stamp.holds_for(stat) && file.is_ignored == *is_ignored => {
                return Ok(file);
            }
            other => other,
        };
        let name = self.project.name_of(path);
        let stamp = Stamp::of(stat, self.started);
        let saved = self.save(path, &name, listed, stamp)?;
        let new = File {
            stamp,
            saved,
            inode: stat.st_ino,
            has_other_names: stat.st_nlink > 1,
            is_ignored: *is_ignored,
        };
        let Some(since) = self.since else { return Ok(new) };
        let is_recent = may_have_changed_since(stat, since);
        let is_untouched = old.as_ref().is_some_and(|old| old.stamp.digest == stamp.digest);
        self.has_met_new_rules |= !is_untouched && is_ignore_file(path);
        match (old, &new.saved) {
            (Some(old @ File { saved: Some(_), .. }), Some(_)) if old.saved != new.saved => {
                let is_replaced = old.inode != new.inode;
                if is_replaced {
                    self.departed.insert(old.inode);
                }
                let change = old.into_checkpoint(name, new.saved.clone());
                self.add(change, &new, is_replaced && was_born_before(path, since), true);
            }
            (Some(File { saved: Some(_), .. }), Some(_)) => {}
            (Some(_), _) if is_untouched => {}
            (Some(old), _) => {
                // A build rewrites ignored files all the time, and nobody expects to undo that.
                if !old.is_ignored || !is_ignored {
                    self.checkpoint.not_covered.push(name.clone());
                }
                self.note_loss(path, LossKind::Overwritten);
            }
            (None, Some(_)) => {
                let is_old = !is_recent || was_born_before(path, since);
                self.add(FileChange::new(name, None, new.saved.clone()), &new, is_old, is_recent);
            }
            (None, None) => {
                if is_recent && !is_ignored {
                    self.checkpoint.not_covered.push(name);
                }
            }
        }
        Ok(new)
    }

    /// For a file that its folder no longer lists. It has gone, or the folder is now ignored or
    /// unreadable.
    pub fn note_unlisted(&mut self, path: &Path, file: File, is_behind_link: bool) -> Result<()> {
        let name = self.project.name_of(path);
        self.has_met_new_rules |= is_ignore_file(path);
        self.database.forget(&name)?;
        let is_gone = match rustix::fs::lstat(path) {
            _ if is_behind_link => true,
            Ok(stat) if digest(&stat) == file.stamp.digest => return Ok(()),
            Ok(stat) => FileType::from_raw_mode(stat.st_mode).is_dir(),
            Err(error) => matches!(error, Errno::NOENT | Errno::NOTDIR),
        };
        if is_gone && file.saved.is_some() {
            self.departed.insert(file.inode);
            // `finish` takes this back unless the inode has turned up elsewhere.
            let moved_inode = Some(file.inode);
            let change = FileChange { moved_inode, ..file.into_checkpoint(name, None) };
            self.checkpoint.files.push(change);
        } else if is_gone {
            self.note_loss(path, LossKind::Removed);
        } else {
            self.checkpoint.not_covered.push(name);
            self.note_loss(path, LossKind::Overwritten);
        }
        Ok(())
    }

    pub fn note_loss(&mut self, path: &Path, kind: LossKind) {
        let path = self.project.name_of(path);
        if kind == LossKind::Removed {
            self.checkpoint.not_covered.push(path.clone());
        }
        self.checkpoint.losses.push(Loss::new(path, kind));
    }

    /// `mode` is that of a folder which has gone, and `None` for a new one.
    pub fn note_folder(&mut self, path: &Path, mode: Option<u32>) {
        self.checkpoint.folders.insert(self.project.name_of(path), mode);
    }

    pub fn finish<'b>(mut self, unwatched: impl Iterator<Item = &'b Path>) -> Result<Checkpoint> {
        for (path, (_, sha256)) in std::mem::take(&mut self.known) {
            self.database.forget(&path)?;
            self.note_earlier_content(path, sha256, None);
        }
        // An old file surfaces when it is renamed, or when it stops being ignored. Unless its old
        // name can be restored, an undo must not take it away: it may be something such as `.env`.
        for (file, inode, has_changed) in std::mem::take(&mut self.surfaced) {
            if self.departed.contains(&inode) {
                self.checkpoint.files.push(file);
            } else if file.before.is_some() {
                self.checkpoint.losses.push(Loss::new(file.path.clone(), LossKind::MovedIn));
                self.checkpoint.files.push(file);
            } else if has_changed {
                self.checkpoint.not_covered.push(file.path);
            }
        }
        for file in &mut self.checkpoint.files {
            file.moved_inode = file.moved_inode.filter(|inode| self.arrived.contains(inode));
        }
        let Self { mut checkpoint, database, project, since, .. } = self;
        for saved in checkpoint.files.iter().flat_map(|file| &file.before) {
            database.touch(&saved.sha256)?;
        }
        checkpoint.files.sort_by(|a, b| a.path.cmp(&b.path));
        checkpoint.not_covered.sort();
        Loss::keep_gravest(&mut checkpoint.losses);
        let folders: Vec<String> = unwatched.map(|path| project.name_of(path)).collect();
        checkpoint.unwatched = since
            .filter(|_| !folders.is_empty())
            .map(|since| Unwatched { folders, since: since.into() });
        Ok(checkpoint)
    }

    fn add(&mut self, change: FileChange, file: &File, is_old: bool, has_changed: bool) {
        self.arrived.insert(file.inode);
        if is_old {
            self.surfaced.push((change, file.inode, has_changed))
        } else {
            self.checkpoint.files.push(change)
        }
    }

    /// `None` for what checkpoints do not cover.
    fn save(
        &mut self,
        path: &Path,
        name: &str,
        listed: &Listed,
        stamp: Stamp,
    ) -> Result<Option<Saved>> {
        let is_link = FileType::from_raw_mode(listed.stat.st_mode).is_symlink();
        let saved = |sha256| Some(Saved { sha256, mode: mode(&listed.stat), is_link });
        let most_bytes = if listed.is_ignored { MAX_IGNORED_BYTES } else { MAX_FILE_BYTES };
        if listed.stat.st_size as u64 > most_bytes
            || (listed.is_ignored && (is_output_file(path) || is_live_data(path)))
        {
            return Ok(None);
        }
        let earlier = match self.known.remove(name) {
            Some((digest, sha256)) if digest == stamp.digest => return Ok(saved(sha256)),
            known => known.map(|(_, sha256)| sha256),
        };
        let target = || path.read_link().ok().map(|target| target.into_os_string().into_vec());
        let Some(bytes) = (if is_link { target() } else { sys::read(path).ok().flatten() }) else {
            return Ok(None);
        };
        let sha256 = self.database.put(&bytes)?;
        self.database.remember(name, if stamp.is_trusted { stamp.digest } else { 0 }, &sha256)?;
        if let Some(earlier) = earlier.filter(|earlier| *earlier != sha256) {
            self.note_earlier_content(name.into(), earlier, saved(sha256.clone()));
        }
        Ok(saved(sha256))
    }

    fn note_earlier_content(&mut self, path: String, sha256: String, now: Option<Saved>) {
        self.checkpoint.files.push(FileChange::new(
            path,
            Some(Saved { sha256, mode: 0, is_link: false }),
            now,
        ));
    }
}

impl File {
    fn into_checkpoint(self, path: String, after: Option<Saved>) -> FileChange {
        let shared_inode = self.has_other_names.then_some(self.inode);
        FileChange { shared_inode, ..FileChange::new(path, self.saved, after) }
    }
}

/// A server of the user's may write to it at any moment, so taking a change back could lose their
/// data.
fn is_live_data(path: &Path) -> bool {
    let ending = path.extension().unwrap_or_default().to_string_lossy();
    let kind = ending.split('-').next().unwrap_or_default();
    ["db", "sqlite", "sqlite3", "rdb", "pid", "lock"].contains(&kind)
}

fn is_ignore_file(path: &Path) -> bool {
    path.ends_with(".gitignore") || path.ends_with(".ignore")
}
