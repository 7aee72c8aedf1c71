//! The store: the folder with all that crab keeps for a project. It lies in crab's home folder, out
//! of reach of whatever searches, rewrites or packs the project.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use super::locating::resolve;
use crate::config::Home;
use crate::sys::{create_private_folder, reserve_private};

/// With more than this of a project's name, a path in its store would be long for no gain.
const LONGEST_NAME: usize = 24;

pub const MAX_STORED_OUTPUT_BYTES: u64 = 200_000_000;

#[derive(Clone, Debug, PartialEq)]
pub struct Store {
    /// Its name is `NAME-ID`, and its links have been followed.
    folder: PathBuf,
}

/// A file or a folder in the store.
#[derive(Clone, Copy, Debug, PartialEq, strum::EnumIter)]
pub enum Part {
    Ledger,
    Checkpoints,
    Attachments,
    Output,
    Edits,
    Prompts,
    SearchIndex,
    Tasks,
    Sessions,
}

impl Part {
    pub const DATABASES: [Self; 3] = [Self::Ledger, Self::Checkpoints, Self::SearchIndex];

    pub fn name(self) -> &'static str {
        match self {
            Self::Ledger => "metrics.sqlite",
            Self::Checkpoints => "checkpoints.sqlite",
            Self::Attachments => "attachments",
            Self::Output => "output",
            Self::Edits => "edits",
            Self::Prompts => "prompts.json",
            Self::SearchIndex => "search-1.sqlite",
            Self::Tasks => "tasks",
            Self::Sessions => "sessions",
        }
    }
}

impl Store {
    /// Returns the store that a new project would have. Nothing is made yet.
    pub(super) fn named_after(root: &Path, id: &str, home: &Home) -> Self {
        let name = root.file_name().unwrap_or_default().to_string_lossy();
        // The model puts this name into shell lines, so it must need no quotes.
        let plain = name.chars().filter(|c| c.is_ascii_alphanumeric() || "-_".contains(*c));
        let plain: String = plain.take(LONGEST_NAME).collect();
        let name = match plain.trim_matches('-') {
            "" => "project",
            name => name,
        };
        Self { folder: resolve(&home.stores_folder()).join(format!("{name}-{id}")) }
    }

    /// Returns every project's store, in order of name.
    pub fn all(home: &Home) -> Vec<Self> {
        let mut stores = Vec::new();
        for entry in fs::read_dir(resolve(&home.stores_folder())).into_iter().flatten().flatten() {
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                stores.push(Self { folder: entry.path() });
            }
        }
        stores.sort_by(|a, b| a.folder.cmp(&b.folder));
        stores
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn name(&self) -> &str {
        self.folder.file_name().and_then(|name| name.to_str()).unwrap_or_default()
    }

    pub(super) fn id(&self) -> &str {
        self.name().rsplit('-').next().unwrap_or_default()
    }

    pub fn path(&self, part: Part) -> PathBuf {
        self.folder.join(part.name())
    }

    /// Returns the folder of one session's command output, which its subagents share.
    pub fn output_of(&self, session_id: &str) -> PathBuf {
        let last_part = session_id.rsplit('-').next().unwrap_or_default();
        let random_part: String =
            last_part.chars().take_while(char::is_ascii_alphanumeric).collect();
        // An id from a log may be anything, and must never stand for the whole folder.
        self.path(Part::Output).join(if random_part.is_empty() { "_" } else { &random_part })
    }

    /// Returns the folder that holds this store and every other project's.
    pub fn parent(&self) -> &Path {
        self.folder.parent().unwrap_or(&self.folder)
    }

    pub fn create(&self) -> io::Result<()> {
        create_private_folder(&self.path(Part::Sessions))?;
        // From here on, a ledger that is missing has been deleted, and no link to it dangles.
        reserve_private(&self.path(Part::Ledger));
        // crab's home folder may itself lie in a repository.
        let ignore_file = self.folder.join(".gitignore");
        if ignore_file.exists() { Ok(()) } else { fs::write(ignore_file, "*\n") }
    }

    /// Keeps other processes from setting up or rearranging the store until the file is dropped.
    pub fn lock(&self) -> io::Result<File> {
        let folder = File::open(&self.folder)?;
        // A file system without locks is no reason to refuse the store.
        folder.lock().ok();
        Ok(folder)
    }
}
