//! A checkpoint is what files held before and after a command or a review, so that it can be shown
//! or reversed. It needs no git, and never touches the user's index, stash or history.

mod checkpoint;
mod database;
mod ignored;
mod index;
#[cfg(test)]
mod invariant_tests;
mod listing;
mod losses;
mod net_change;
mod notes;
mod reversal;
mod saving;
mod scan;
#[cfg(test)]
mod tests;
mod unlogged;

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};
use std::os::unix::ffi::OsStrExt;

use crate::change::{LaidFile, Review, Text, Version};
use crate::project::{Project, Repository, mode_of};
use crate::text::sha256;
pub use checkpoint::{Checkpoint, Doubt, FileChange, Origin, SURE_FOR, Saved, hash_of};
use database::Database;
pub use database::MAX_PAST_BYTES;
use index::Index;
use losses::Loss;
pub use net_change::{NetChange, NetChangeCache};
pub use notes::{Notes, Watched};
pub use reversal::Reversal;
pub use saving::Unsaved;
pub use unlogged::Leftovers;

/// Does nothing on disk until it is first used.
pub struct CheckpointStore {
    project: Project,
    database: Option<Database>,
    index: Option<Index>,
    /// git's HEAD at the last scan.
    head: Option<String>,
    /// The entries of git's stash at the last scan.
    stashes: Vec<String>,
    /// The files that crab has written since the last scan.
    written: HashSet<String>,
    /// What others have removed between the checkpoints, until it is logged.
    losses: Vec<Loss>,
}

impl CheckpointStore {
    pub fn new(project: Project) -> Self {
        Self {
            project,
            database: None,
            index: None,
            head: None,
            stashes: Vec::new(),
            written: HashSet::new(),
            losses: Vec::new(),
        }
    }

    /// Saves the tree as it is now. What has changed up to here is no command's doing.
    pub fn catch_up(&mut self) -> Result<()> {
        self.drop_if_outdated();
        let checkpoint = self.scan()?;
        self.look_at_git();
        let written = std::mem::take(&mut self.written);
        let by_others = checkpoint.files.iter().filter(|file| !written.contains(&file.path));
        // A copy or an archive that a turn has made may be all that is left of these.
        let covered = by_others.filter(|file| file.before.is_some());
        self.losses.extend(covered.map(|file| Loss::by_others(&file.path, hash_of(&file.before))));
        let uncovered = checkpoint
            .losses
            .iter()
            .filter(|loss| loss.is_of_own_content() && !written.contains(&loss.path));
        self.losses.extend(uncovered.map(|loss| Loss::by_others(&loss.path, None)));
        Loss::keep_gravest(&mut self.losses);
        Ok(())
    }

    /// Returns a hash of the files that git does not ignore, as they would be with these laid over
    /// them. It is the same in any work tree with the same files.
    pub fn content_with(&mut self, laid: &[LaidFile]) -> Result<String> {
        self.catch_up()?;
        let mut content = ContentHash::default();
        let covered: HashSet<&Path> = laid.iter().map(|file| &*file.path).collect();
        for (path, file) in self.index.iter().flat_map(Index::files) {
            match &file.saved {
                _ if covered.contains(&*self.project.root.join(&path)) => {}
                Some(saved) => {
                    content.add(self.name(&path), &saved.sha256, saved.mode, saved.is_link)
                }
                // A file that is too large to save is known by its metadata.
                None => content.add(self.name(&path), &file.stamp.digest.to_string(), 0, false),
            }
        }
        for LaidFile { path, version, mode } in laid {
            if let Some(text) = version {
                let mode = mode.or_else(|| mode_of(path)).unwrap_or_default();
                content.add(self.name(path), &sha256(&text.bytes), mode, text.is_link);
            }
        }
        Ok(hex::encode(content.0))
    }

    fn name<'a>(&self, path: &'a Path) -> &'a Path {
        path.strip_prefix(&self.project.root).unwrap_or(path)
    }

    /// Notes changes that no scan has found, which the next must not take for someone else's.
    pub fn count_as_own(&mut self, checkpoint: &Checkpoint) {
        self.written.extend(checkpoint.files.iter().map(|file| file.path.clone()));
    }

    /// Returns a checkpoint with nothing but the losses that catching up has found.
    pub fn take_losses(&mut self) -> Checkpoint {
        Checkpoint { losses: std::mem::take(&mut self.losses), ..Checkpoint::default() }
    }

    /// What has changed since [`Self::catch_up`], while a command ran for this long.
    pub fn after_command(&mut self, duration: Duration) -> Result<Checkpoint> {
        let is_deleted = self.database.as_ref().is_none_or(Database::is_deleted);
        ensure!(!is_deleted, "the checkpoints were deleted while it ran");
        let mut checkpoint = self.scan()?;
        for file in &mut checkpoint.files {
            if duration > SURE_FOR && file.before.is_some() {
                file.doubt = Some(Doubt::Slow);
            }
        }
        self.note_what_git_did(&mut checkpoint);
        Ok(Checkpoint { origin: Some(Origin::Command), ..checkpoint })
    }

    /// Adds what has become of git's HEAD and its stash since [`Self::catch_up`].
    pub fn note_what_git_did(&mut self, checkpoint: &mut Checkpoint) {
        let before = self.head.take();
        let stashes = std::mem::take(&mut self.stashes);
        self.look_at_git();
        if stashes.iter().any(|entry| !self.stashes.contains(entry)) {
            for file in &mut checkpoint.files {
                file.doubt = Some(Doubt::Stash);
            }
        }
        let head = before.zip(self.head.clone()).filter(|(before, after)| before != after);
        checkpoint.head = head.map(Into::into);
    }

    /// Saves both sides of each file that has an accepted hunk, before any of them is written.
    pub fn save(&mut self, review: &Review) -> Result<Checkpoint> {
        self.drop_if_outdated();
        let project = self.project.clone();
        let mut checkpoint = Checkpoint { origin: Some(Origin::Review), ..Checkpoint::default() };
        checkpoint.files.reserve_exact(review.files.len());
        let moved: HashSet<u64> = review.files.iter().filter_map(|file| file.moved_inode).collect();
        self.with_database(|database| {
            for file in review.files.iter().filter(|file| file.accepts_any()) {
                let mut saved = |version: &Version, mode: Option<u32>| {
                    let save = |text: &Text| -> Result<Saved> {
                        let sha256 = database.put(&text.bytes)?;
                        let is_link = text.is_link;
                        Ok(Saved { sha256, mode: mode.unwrap_or(0o644), is_link })
                    };
                    version.as_deref().map(save).transpose()
                };
                let path = &file.location.path;
                let found = path.symlink_metadata().ok();
                let mode = found.as_ref().map(|found| found.mode() & 0o7777);
                let before = saved(&file.before, mode)?;
                let after = saved(&file.outcome(), file.mode.or(mode))?;
                database.forget(&project.name_of(path))?;
                let mut change = FileChange::new(project.name_of(path), before, after);
                // Moving a file back is a move too, which a redo reverses.
                if change.after.is_none() {
                    change.moved_inode = found.map(|it| it.ino()).filter(|it| moved.contains(it));
                }
                checkpoint.files.push(change);
                let missing = path.ancestors().skip(1).take_while(|folder| !folder.is_dir());
                checkpoint.folders.extend(missing.map(|folder| (project.name_of(folder), None)));
            }
            Ok(())
        })?;
        self.count_as_own(&checkpoint);
        Ok(checkpoint)
    }

    fn scan(&mut self) -> Result<Checkpoint> {
        let is_home = std::env::home_dir()
            .and_then(|home| home.canonicalize().ok())
            .is_some_and(|home| home.starts_with(&self.project.root));
        ensure!(!is_home, "this project is a whole home folder");
        let mut index = self.index.take().unwrap_or_else(|| Index::new(self.project.clone()));
        let checkpoint = self.with_database(|database| index.refresh(database))?;
        self.index = Some(index);
        Ok(checkpoint)
    }

    fn look_at_git(&mut self) {
        self.head = self.project.repository.as_ref().and_then(Repository::head);
        self.stashes = self.project.repository.iter().flat_map(Repository::stashes).collect();
    }

    /// Adds a content to the transaction that is open, and returns its hash. The `is_first` of a
    /// transaction checks that the database is still the one on disk.
    fn put(&mut self, bytes: &[u8], is_first: bool) -> Result<String> {
        if is_first {
            self.drop_if_outdated();
        }
        let mut database =
            self.database.take().map_or_else(|| Database::open(&self.project), Ok)?;
        let sha256 = database.put(bytes)?;
        self.database = Some(database);
        Ok(sha256)
    }

    /// The index takes it that the database has every content that it names.
    fn drop_if_outdated(&mut self) {
        if self.database.as_ref().is_none_or(Database::is_outdated) {
            self.database = None;
            self.index = None;
        }
    }

    /// On a failure the database is dropped, which rolls it back and frees its lock.
    fn with_database<T>(&mut self, work: impl FnOnce(&mut Database) -> Result<T>) -> Result<T> {
        let mut database =
            self.database.take().map_or_else(|| Database::open(&self.project), Ok)?;
        let result = work(&mut database)?;
        database.commit()?;
        self.database = Some(database);
        Ok(result)
    }
}

/// Reads what the checkpoints have saved.
pub struct Contents(Database);

impl Contents {
    pub fn open(project: &Project) -> Result<Self> {
        Database::open(project).map(Self)
    }

    /// Fails if the content has been pruned.
    pub fn of(&self, saved: &Option<Saved>) -> Result<Version> {
        let Some(saved) = saved else { return Ok(None) };
        let bytes = self.0.get(&saved.sha256)?.context("its checkpoint is no longer stored")?;
        Ok(Some(if saved.is_link { Text::link(bytes) } else { Text::new(bytes) }))
    }
}

/// A hash of a set of files, whatever the order in which they are added.
#[derive(Default)]
struct ContentHash([u8; 32]);

impl ContentHash {
    fn add(&mut self, name: &Path, hash: &str, mode: u32, is_link: bool) {
        let kind = [u8::from(is_link), u8::from(!is_link && mode & 0o100 != 0)];
        let hasher = Sha256::new().chain_update(name.as_os_str().as_bytes());
        let digest = hasher.chain_update(kind).chain_update(hash).finalize();
        for (sum, byte) in self.0.iter_mut().zip(digest) {
            *sum = sum.wrapping_add(byte);
        }
    }
}

/// Adds the contents of another checkpoint database to the project's.
pub fn absorb(project: &Project, other: &Path) -> Result<()> {
    Database::open(project)?.absorb(other)
}

/// Wipes the contents with these hashes.
pub fn forget(project: &Project, hashes: &HashSet<String>) -> Result<()> {
    Database::open(project)?.wipe(hashes)
}
