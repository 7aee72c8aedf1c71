//! What files held before and after each step, so that any step can be shown or reversed.
//! It needs no git, and never touches the user's index, stash or history.

mod database;
mod index;
mod listing;
mod net;
mod stamp;
#[cfg(test)]
mod tests;
mod writing;

use std::collections::{BTreeMap, HashSet};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Result, ensure};
use database::Database;
pub use database::MAX_PAST_BYTES;
use index::Index;
pub use net::Net;
use serde::{Deserialize, Serialize};

use super::Project;

/// What one command, one accepted review or one reversal did.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub files: Vec<FileStep>,
    /// Files that changed in a way that cannot be reversed safely.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub not_covered: Vec<String>,
    /// Folders that it removed, with the mode that they had, and those that it made, with none.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub folders: BTreeMap<String, Option<u32>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileStep {
    /// Relative to the project's root, if it lies inside.
    pub path: String,
    pub before: Option<Saved>,
    pub after: Option<Saved>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Saved {
    pub sha256: String,
    pub mode: u32,
}

/// Does nothing on disk until it is first used.
pub struct Checkpoints {
    project: Project,
    database: Option<Database>,
    index: Option<Index>,
}

impl Step {
    pub fn is_empty(&self) -> bool {
        self.files.is_empty() && self.not_covered.is_empty()
    }
}

impl Checkpoints {
    pub fn new(project: Project) -> Self {
        Self { project, database: None, index: None }
    }

    /// Saves every file that has changed since the last scan, and says which those are.
    pub fn scan(&mut self) -> Result<Step> {
        let is_home = std::env::home_dir()
            .and_then(|home| home.canonicalize().ok())
            .is_some_and(|home| home.starts_with(&self.project.root));
        ensure!(!is_home, "this project is a whole home folder");
        if self.database.take_if(|database| database.is_outdated()).is_some() {
            self.index = None;
        }
        let mut index = self.index.take().unwrap_or_else(|| Index::new(self.project.root.clone()));
        let step = self.with_database(|database| index.refresh(database))?;
        self.index = Some(index);
        Ok(step)
    }

    /// On a failure the store is dropped, which rolls it back and frees its lock.
    fn with_database<T>(&mut self, work: impl FnOnce(&mut Database) -> Result<T>) -> Result<T> {
        let mut database =
            self.database.take().map_or_else(|| Database::open(&self.project), Ok)?;
        let result = work(&mut database)?;
        database.commit()?;
        self.database = Some(database);
        Ok(result)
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

fn mode_of(path: &Path) -> Option<u32> {
    path.metadata().ok().map(|metadata| metadata.mode() & 0o7777)
}
