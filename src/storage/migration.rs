//! Moves whatever lies in a work tree's `.crab/` into the repository's store.
//!
//! Each thing is whole in the store before it is removed from `.crab/`, and moving it twice changes
//! nothing, so a kill at any point loses nothing.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use chrono::Utc;
use rusqlite::{Connection, ErrorCode, OpenFlags};
use strum::IntoEnumIterator;
use walkdir::WalkDir;

use super::logs;
use crate::config::{Grants, Home, create_private_folder, is_damage};
use crate::ledger::{self, Ledger};
use crate::session::{self, Log, SavedPrompts};
use crate::workspace::{Part, Project, checkpoints, files};

/// Migrates every work tree of the project, and remakes this one's links. Returns warnings.
pub fn migrate(project: &Project, home: Option<&Home>) -> Vec<String> {
    let (store, mut warnings) = (&project.store, Vec::new());
    for tree in project.work_trees() {
        let moved = home
            .map_or(Ok(()), |home| Grants::share(home, &tree.root, &project.main_root))
            .and_then(|()| Migration::run(project, &tree, &mut warnings));
        warnings.extend(moved.err().map(|error| format!("{error:#}")));
    }
    if store.folder().exists() && !store.missing_links().is_empty() {
        let would_block_stash = store.links_are_stashed();
        if store.create().and_then(|()| store.link()).is_ok() && would_block_stash {
            warnings.push(
                "the links in .crab/ are in your stash and have been made again; run `git clean -fX .crab` before `git stash pop`".into(),
            );
        }
    }
    warnings
}

/// The move of one work tree's data.
struct Migration<'a> {
    project: &'a Project,
    tree: &'a Project,
    /// An older crab has a session open there, and needs the databases where they are.
    is_in_use: bool,
    /// Files that someone has committed are copied, since moving them would change the tree.
    tracked: HashSet<PathBuf>,
    warnings: &'a mut Vec<String>,
}

impl<'a> Migration<'a> {
    fn run(project: &'a Project, tree: &'a Project, warnings: &'a mut Vec<String>) -> Result<()> {
        let (store, old) = (&project.store, &tree.store.crab_folder);
        let is_old =
            |&part: &Part| old.join(part.name()).exists() && !tree.store.has_own_link(part);
        if !store.is_in_git() || old.is_symlink() || !Part::iter().any(|part| is_old(&part)) {
            return Ok(());
        }
        let failure = || format!("cannot write to {}", store.folder().display());
        store.create().with_context(failure)?;
        let _lock = store.lock().with_context(failure)?;
        let tracked =
            tree.repository.as_ref().and_then(|git| git.ask(&["ls-files", "-z", ".crab"]));
        let tracked = String::from_utf8_lossy(&tracked.unwrap_or_default()).into_owned();
        let mut migration = Self {
            project,
            tree,
            is_in_use: is_old(&Part::Sessions)
                && session::list(&old.join(Part::Sessions.name()))
                    .iter()
                    .any(|log| Log::is_held(&log.path)),
            tracked: tracked.split_terminator('\0').map(|name| tree.root.join(name)).collect(),
            warnings,
        };
        for part in Part::iter().filter(is_old) {
            let path = old.join(part.name());
            if let Err(error) = migration.move_part(part, &path) {
                let warning =
                    format!("{} is not moved to the store yet: {error:#}", path.display());
                migration.warnings.push(warning);
            }
            // An older crab that is still running finds its files again through the link.
            tree.store.link().ok();
        }
        Ok(())
    }

    fn move_part(&mut self, part: Part, old: &Path) -> Result<()> {
        let new = self.project.store.path(part);
        match part {
            Part::Ledger => {
                self.move_database(old, &new, || ledger::absorb(&Ledger::open(&new)?, old))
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
            Part::Attachments | Part::Output | Part::Edits => self.move_folder(old, &new, |_| true),
            Part::Sessions => self.move_logs(old, &new),
        }
    }

    fn move_logs(&mut self, old: &Path, new: &Path) -> Result<()> {
        for log in session::list(old) {
            // The lock keeps an older crab from opening the log while it moves.
            let held = File::open(&log.path)?;
            if let Err(fs::TryLockError::WouldBlock) = held.try_lock() {
                self.warnings.push(format!(
                    "the session {} is open in an older crab, and is left out until that has quit",
                    log.id
                ));
            } else {
                logs::merge(&log, new, &self.tree.work_tree)?;
                if self.may_remove(&log.path) {
                    fs::remove_file(&log.path)?;
                }
            }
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
        let folder = new.parent().unwrap_or(&new);
        create_private_folder(folder)?;
        if !new.exists() && (!self.may_remove(old) || fs::rename(old, &new).is_err()) {
            let mut copy = tempfile::NamedTempFile::new_in(folder)?;
            io::copy(&mut File::open(old)?, &mut copy)?;
            copy.as_file().sync_all()?;
            copy.persist(&new)?;
        }
        if old.exists() { self.remove(old) } else { Ok(()) }
    }

    fn move_database(&self, old: &Path, new: &Path, merge: impl Fn() -> Result<()>) -> Result<()> {
        let is_free = !self.is_in_use && close_for_good(old);
        // A rename is instant, and keeps any view or table that the user has added.
        let can_rename = is_free && !old.is_symlink() && self.may_remove(old);
        if !(can_rename && new.metadata()?.len() == 0 && fs::rename(old, new).is_ok()) {
            match merge() {
                Err(error) if can_rename && is_damage(&error) => {
                    let ending = format!("damaged-{}", Utc::now().format("%Y%m%d-%H%M%S%.3f"));
                    self.move_file(old, new.with_extension(ending))?;
                }
                merged => merged?,
            }
            File::open(self.project.store.folder())?.sync_all()?;
        }
        if is_free { self.remove_database(old) } else { Ok(()) }
    }

    fn remove_database(&self, old: &Path) -> Result<()> {
        let files = ["-shm", "-wal", ""].map(|ending| with_ending(old, ending));
        files.iter().filter(|file| file.exists()).try_for_each(|file| self.remove(file))
    }

    fn remove(&self, old: &Path) -> Result<()> {
        Ok(if self.may_remove(old) { fs::remove_file(old) } else { Ok(()) }?)
    }

    /// What a link leads to is only copied, because a clone could have brought that link along.
    fn may_remove(&self, old: &Path) -> bool {
        !self.tracked.contains(old) && !files::is_behind_link(old)
    }
}

/// Folds a database's write-ahead log into it. False if another process has it open.
fn close_for_good(path: &Path) -> bool {
    let lock = || {
        let database = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        database.busy_timeout(Duration::ZERO)?;
        database.execute_batch("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT")
    };
    let is_busy =
        lock().is_err_and(|error| error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy));
    let has_log = with_ending(path, "-wal").metadata().is_ok_and(|log| log.len() > 0);
    !is_busy && !has_log
}

fn with_ending(path: &Path, ending: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(ending);
    name.into()
}
