//! A folder in which an earlier format kept a project's data, and the move out of it.
//!
//! Each thing is whole in the store before it is removed from its old place, and moving it twice
//! changes nothing, so a kill at any point loses nothing.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use chrono::Utc;
use rusqlite::{Connection, ErrorCode, OpenFlags};
use strum::IntoEnumIterator;
use walkdir::WalkDir;

use super::logs;
use crate::checkpoints;
use crate::ledger::{self, Ledger};
use crate::log::{self, Log};
use crate::project::{Part, Project, SavedPrompts, Task, WorkTree};
use crate::sys::{self, create_private_folder, is_damage};

pub enum OldPlace {
    /// This is a store in git's folder, which goes with all that is in it.
    InGit {
        folder: PathBuf,
        parts: Vec<Part>,
    },
    /// This is a `.crab/`, of which only these parts go.
    InWorkTree {
        folder: PathBuf,
        parts: Vec<Part>,
        tracked: HashSet<PathBuf>,
        work_tree: WorkTree,
    },
    Tasks(PathBuf),
}

/// The move out of one place.
struct Move<'a> {
    project: &'a Project,
    /// Files that someone has committed are copied, since moving them would change the tree.
    tracked: HashSet<PathBuf>,
    /// A log that does not say where it was used was used here.
    work_tree: WorkTree,
}

impl OldPlace {
    pub fn whole_store(folder: PathBuf) -> Self {
        let parts = Part::iter().filter(|part| folder.join(part.name()).exists()).collect();
        Self::InGit { folder, parts }
    }

    pub fn check_unused(&self) -> Result<()> {
        let (Self::InGit { folder, parts } | Self::InWorkTree { folder, parts, .. }) = self else {
            return Ok(());
        };
        for &part in parts {
            let path = folder.join(part.name());
            if part == Part::Sessions {
                ensure!(
                    !log::list(&path).iter().any(|log| Log::is_held(&log.path)),
                    "a session in {} is open, so it cannot move to the store; \
                     quit the older crab first",
                    path.display()
                );
            } else if Part::DATABASES.contains(&part) {
                ensure!(
                    !is_open_elsewhere(&path),
                    "{} is open, so it cannot move to the store; quit the older crab first, \
                     or whatever else has it open",
                    path.display()
                );
            }
        }
        Ok(())
    }

    /// What cannot be moved now stays where it is, and is tried again at the next start.
    pub fn move_into(self, project: &Project, warn: &mut dyn FnMut(String)) {
        let mut attempt = |old: &Path, moved: Result<()>| {
            if let Err(error) = &moved {
                warn(format!("{} is not moved to the store yet: {error:#}", old.display()));
            }
            moved.is_ok()
        };
        let plain = Move { project, tracked: HashSet::new(), work_tree: WorkTree::default() };
        match self {
            Self::Tasks(folder) => {
                let tasks = Task::folder_of(&project.site, &project.store);
                attempt(&folder, plain.move_folder(&folder, &tasks, |_| true));
            }
            Self::InWorkTree { folder, parts, tracked, work_tree } => {
                let mover = Move { project, tracked, work_tree };
                for part in parts {
                    let old = folder.join(part.name());
                    attempt(&old, mover.move_part(part, &old));
                }
            }
            Self::InGit { folder, parts } => {
                let mut has_moved_all = true;
                for part in parts {
                    let old = folder.join(part.name());
                    has_moved_all &= attempt(&old, plain.move_part(part, &old));
                }
                // The rest is such as a damaged ledger that was set aside.
                if has_moved_all {
                    let aside = project.store.folder().join("set-aside");
                    attempt(&folder, plain.move_folder(&folder, &aside, |_| true));
                }
            }
        }
    }
}

impl Move<'_> {
    fn move_part(&self, part: Part, old: &Path) -> Result<()> {
        let new = self.project.store.path(part);
        match part {
            Part::Ledger => {
                self.move_database(old, &new, || ledger::absorb(&Ledger::open(&new)?, old))?;
                // The link to it comes back at once, so it must have lost its wording by then.
                Ledger::read(&new).ok();
                Ok(())
            }
            Part::Checkpoints => {
                self.move_database(old, &new, || checkpoints::absorb(self.project, old))
            }
            // It is only a cache.
            Part::SearchIndex => self.remove_database(old),
            Part::Prompts => {
                SavedPrompts::absorb(self.project, old)?;
                self.remove(old)
            }
            Part::Attachments | Part::Output | Part::Edits | Part::Tasks => {
                self.move_folder(old, &new, |_| true)
            }
            Part::Sessions => self.move_logs(old, &new),
        }
    }

    fn move_logs(&self, old: &Path, new: &Path) -> Result<()> {
        for log in log::list(old) {
            // The lock keeps an older crab from opening the log while it moves.
            let held = File::open(&log.path)?;
            ensure!(
                !matches!(held.try_lock(), Err(fs::TryLockError::WouldBlock)),
                "quit the older crab first"
            );
            logs::merge(&log, new, &self.work_tree)?;
            self.remove(&log.path)?;
        }
        self.move_folder(old, new, |path| path.extension().is_none_or(|ending| ending != "jsonl"))
    }

    fn move_folder(&self, old: &Path, new: &Path, takes: impl Fn(&Path) -> bool) -> Result<()> {
        for entry in WalkDir::new(old).min_depth(1).contents_first(true) {
            let entry = entry?;
            if entry.file_type().is_file() && takes(entry.path()) {
                self.move_file(entry.path(), new.join(entry.path().strip_prefix(old)?))?;
            } else if entry.file_type().is_dir() && self.may_remove(entry.path()) {
                fs::remove_dir(entry.path()).ok();
            }
        }
        // What has had to stay keeps its folder.
        if old.is_symlink() { self.remove(old) } else { fs::remove_dir(old).or(Ok(())) }
    }

    fn move_file(&self, old: &Path, mut new: PathBuf) -> Result<()> {
        while new.exists() && fs::read(&new)? != fs::read(old)? {
            new.as_mut_os_string().push("~");
        }
        if !new.exists() {
            self.put(old, &new)?;
        }
        if old.exists() { self.remove(old) } else { Ok(()) }
    }

    fn move_database(&self, old: &Path, new: &Path, merge: impl Fn() -> Result<()>) -> Result<()> {
        let is_whole = !with_ending(old, "-wal").metadata().is_ok_and(|log| log.len() > 0);
        let is_first = !new.metadata().is_ok_and(|file| file.len() > 0);
        if is_whole && is_first && !old.is_symlink() {
            // Taking the file as it is keeps any view or table that the user has added.
            self.put(old, new)?;
        } else {
            match merge() {
                Err(error) if is_damage(&error) && !old.is_symlink() && self.may_remove(old) => {
                    let ending = format!("damaged-{}", Utc::now().format("%Y%m%d-%H%M%S%.3f"));
                    self.move_file(old, new.with_extension(ending))?;
                }
                merged => merged?,
            }
            crate::sys::sync(&File::open(self.project.store.folder())?)?;
        }
        self.remove_database(old)
    }

    /// Gives a file its new name in one step: by renaming it, or else a whole copy of it.
    fn put(&self, old: &Path, new: &Path) -> Result<()> {
        let folder = new.parent().unwrap_or(new);
        create_private_folder(folder)?;
        if self.may_remove(old) && fs::rename(old, new).is_ok() {
            return Ok(());
        }
        let mut source = File::open(old)?;
        let mut copy = tempfile::NamedTempFile::new_in(folder)?;
        io::copy(&mut source, &mut copy)?;
        copy.as_file().set_modified(source.metadata()?.modified()?)?;
        crate::sys::sync(copy.as_file())?;
        copy.persist(new)?;
        Ok(crate::sys::sync(&File::open(folder)?)?)
    }

    fn remove_database(&self, old: &Path) -> Result<()> {
        let files = ["-shm", "-wal", ""].map(|ending| with_ending(old, ending));
        for file in files.iter().filter(|file| file.exists()) {
            self.remove(file)?;
        }
        Ok(())
    }

    fn remove(&self, old: &Path) -> Result<()> {
        Ok(if self.may_remove(old) { fs::remove_file(old) } else { Ok(()) }?)
    }

    /// What a link leads to is only copied, because a clone could have brought that link along.
    fn may_remove(&self, old: &Path) -> bool {
        !self.tracked.contains(old) && !sys::is_behind_link(old)
    }
}

/// If nobody has the database open, asking also folds its write-ahead log into it.
fn is_open_elsewhere(path: &Path) -> bool {
    let lock = || {
        let database = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        database.busy_timeout(Duration::ZERO)?;
        database.execute_batch("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT")
    };
    lock().is_err_and(|error| error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy))
}

fn with_ending(path: &Path, ending: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(ending);
    name.into()
}
