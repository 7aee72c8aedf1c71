//! A task's base: its files as they were once it was ready, and the versions of them that have
//! landed.
//!
//! It is a file of its own, because the checkpoints may be pruned or deleted and leave large files
//! out.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use rusqlite::{Connection, OpenFlags, OptionalExtension, Row, params};
use rustix::fs::Stat;
use uuid::Uuid;

use super::listing::Listing;
use crate::change::{Text, Version};
use crate::project::git::{Git, Repository};
use crate::project::on_disk::read_version_here;
use crate::project::stamp::{self, TICK};
use crate::sys::reserve_private;
use crate::text::sha256;

const FORMAT: u32 = 1;
const SCHEMA: &str = "
    CREATE TABLE taken (nanoseconds INTEGER);
    CREATE TABLE entries (
        path BLOB, role TEXT, mode INTEGER, stamp INTEGER, kind TEXT, content BLOB
    );
    CREATE TABLE landed (landing TEXT, path BLOB, kind TEXT, content BLOB);
";

/// A base may have been taken without these.
const LATER_TABLES: &str = "
    CREATE TABLE IF NOT EXISTS set_up (path BLOB);
    CREATE TABLE IF NOT EXISTS facts (name TEXT PRIMARY KEY, value TEXT);
";

/// Something that has become true of a task since its start.
#[derive(Clone, Copy, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Fact {
    /// This is the id of the latest update.
    Update,
    /// Since an update, the base has what the history has up to this commit.
    Commit,
    /// This is the commit that has its whole change, and a hash of that change.
    Branch,
}

/// What an update makes of one file of the base.
pub struct MovedFile {
    pub path: PathBuf,
    pub kept: Kept,
    pub mode: u32,
    /// Whatever has landed of the file now counts as this.
    pub landed: Version,
}

pub struct Base {
    connection: Connection,
}

/// Writes a new base, which nobody sees before it is whole.
pub struct BaseWriter {
    connection: Connection,
    draft: PathBuf,
    path: PathBuf,
}

#[derive(Clone, Copy, Debug, PartialEq, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Role {
    File,
    IgnoredFile,
    IgnoredFolder,
    /// Its content is the id of the commit that it is at.
    Repository,
}

pub struct BaseFile {
    pub role: Role,
    pub mode: u32,
    pub stamp: i64,
    row: i64,
}

/// As much of a version as a merge can use.
#[derive(Clone, Debug, PartialEq)]
pub enum Kept {
    Whole(Version),
    /// A binary file is only ever taken whole, so its hash is enough.
    Hash(String),
    /// It was too large to read.
    Unknown,
}

impl Base {
    /// Saves the tree as it is now. `is_set_up` says whether a file is the setup command's work.
    pub fn take(root: &Path, path: &Path, is_set_up: impl Fn(&Path, &Stat) -> bool) -> Result<()> {
        // After this, any write gives a file another time than it has now.
        std::thread::sleep(TICK + Duration::from_millis(1));
        let writer = BaseWriter::new(path, SystemTime::now())?;
        let listing = Listing::of(root);
        for (role, files) in
            [(Role::File, &listing.files), (Role::IgnoredFile, &listing.ignored_files)]
        {
            for name in files {
                let file = root.join(name);
                let Ok(stat) = rustix::fs::lstat(&file) else { continue };
                let kept = read_version_here(&file).map_or(Kept::Unknown, Kept::of);
                writer.add(name, role, stamp::mode(&stat), stamp::digest(&stat), &kept)?;
                if role == Role::File && is_set_up(name, &stat) {
                    let name = name.as_os_str().as_bytes();
                    writer.connection.execute("INSERT INTO set_up VALUES (?)", [name])?;
                }
            }
        }
        for folder in &listing.ignored_folders {
            writer.add(folder, Role::IgnoredFolder, 0, 0, &Kept::Unknown)?;
        }
        for folder in &listing.repositories {
            writer.add(folder, Role::Repository, 0, 0, &Kept::commit_at(&root.join(folder)))?;
        }
        writer.finish()
    }

    pub fn open(path: &Path) -> Result<Self> {
        let open = || {
            let connection = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
            let format: u32 =
                connection.pragma_query_value(None, "user_version", |it| it.get(0))?;
            ensure!(format <= FORMAT, "a newer crab wrote it; upgrade crab");
            connection.execute_batch(LATER_TABLES)?;
            Ok(Self { connection })
        };
        open()
            .with_context(|| format!("cannot read what the task started from, {}", path.display()))
    }

    pub fn taken_at(&self) -> Result<SystemTime> {
        let nanoseconds: i64 =
            self.connection.query_row("SELECT nanoseconds FROM taken", [], |row| row.get(0))?;
        Ok(SystemTime::UNIX_EPOCH + Duration::from_nanos(nanoseconds.unsigned_abs()))
    }

    pub fn entries(&self) -> Result<HashMap<PathBuf, BaseFile>> {
        let mut select =
            self.connection.prepare("SELECT path, role, mode, stamp, rowid FROM entries")?;
        let mut rows = select.query([])?;
        let mut entries = HashMap::new();
        while let Some(row) = rows.next()? {
            let role = row.get_ref(1)?.as_str()?.parse()?;
            let entry = BaseFile { role, mode: row.get(2)?, stamp: row.get(3)?, row: row.get(4)? };
            entries.insert(path_in(row)?, entry);
        }
        Ok(entries)
    }

    pub fn content_of(&self, entry: Option<&BaseFile>) -> Result<Kept> {
        let Some(entry) = entry else { return Ok(Kept::Whole(None)) };
        let mut select = self
            .connection
            .prepare_cached("SELECT path, kind, content FROM entries WHERE rowid = ?")?;
        Ok(select.query_row([entry.row], Kept::in_row)?)
    }

    /// Each file's versions come oldest first.
    pub fn landed(&self) -> Result<HashMap<PathBuf, Vec<Kept>>> {
        let mut select =
            self.connection.prepare("SELECT path, kind, content FROM landed ORDER BY rowid")?;
        let mut rows = select.query([])?;
        let mut landed = HashMap::<_, Vec<_>>::new();
        while let Some(row) = rows.next()? {
            landed.entry(path_in(row)?).or_default().push(Kept::in_row(row)?);
        }
        Ok(landed)
    }

    pub fn note_landed(&mut self, landing: &str, files: &[(PathBuf, Version)]) -> Result<()> {
        let transaction = self.connection.transaction()?;
        for (path, version) in files {
            let kept = Kept::of(version.clone());
            let (kind, content) = kept.as_cells();
            transaction
                .prepare_cached("INSERT INTO landed VALUES (?, ?, ?, ?)")?
                .execute(params![landing, path.as_os_str().as_bytes(), kind, content])?;
        }
        Ok(transaction.commit()?)
    }

    pub fn set_up_files(&self) -> Result<HashSet<PathBuf>> {
        let mut select = self.connection.prepare("SELECT path FROM set_up")?;
        select.query_and_then([], path_in)?.collect()
    }

    pub fn fact(&self, fact: Fact) -> Result<Option<String>> {
        let name: &str = fact.into();
        let select = "SELECT value FROM facts WHERE name = ?";
        Ok(self.connection.query_row(select, [name], |row| row.get(0)).optional()?)
    }

    pub fn set_fact(&self, fact: Fact, value: &str) -> Result<()> {
        self.connection.execute("REPLACE INTO facts VALUES (?, ?)", [fact.into(), value])?;
        Ok(())
    }

    /// Takes all of an update, or none.
    pub fn move_on(&self, files: &[MovedFile], commit: Option<&str>) -> Result<()> {
        let transaction = self.connection.unchecked_transaction()?;
        transaction.execute_batch(
            "CREATE INDEX IF NOT EXISTS entry_paths ON entries (path);
             CREATE INDEX IF NOT EXISTS landed_paths ON landed (path);",
        )?;
        for MovedFile { path, kept, mode, landed } in files {
            let name = path.as_os_str().as_bytes();
            transaction.execute("DELETE FROM entries WHERE path = ?", [name])?;
            transaction.execute("DELETE FROM set_up WHERE path = ?", [name])?;
            if *kept != Kept::Whole(None) {
                // With no stamp, the file is always compared by its content.
                add_entry(&transaction, path, Role::File, *mode, 0, kept)?;
            }
            let landed = Kept::of(landed.clone());
            let (kind, content) = landed.as_cells();
            let update = "UPDATE landed SET kind = ?, content = ? WHERE path = ?";
            transaction.execute(update, params![kind, content, name])?;
        }
        self.set_fact(Fact::Update, &Uuid::now_v7().to_string())?;
        if let Some(commit) = commit {
            self.set_fact(Fact::Commit, commit)?;
        }
        Ok(transaction.commit()?)
    }

    pub fn forget_landing(&self, landing: &str) -> Result<()> {
        self.connection.execute("DELETE FROM landed WHERE landing = ?", [landing])?;
        Ok(())
    }
}

impl BaseWriter {
    pub fn new(path: &Path, taken_at: SystemTime) -> Result<Self> {
        let draft = path.with_extension("draft");
        fs::remove_file(&draft).ok();
        reserve_private(&draft);
        let connection = Connection::open(&draft)?;
        connection.execute_batch(&format!(
            "PRAGMA journal_mode = OFF; PRAGMA user_version = {FORMAT}; BEGIN; \
             {SCHEMA} {LATER_TABLES}"
        ))?;
        let since_epoch = taken_at.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        connection.execute("INSERT INTO taken VALUES (?)", [since_epoch.as_nanos() as i64])?;
        Ok(Self { connection, draft, path: path.into() })
    }

    pub fn add(&self, path: &Path, role: Role, mode: u32, stamp: i64, kept: &Kept) -> Result<()> {
        add_entry(&self.connection, path, role, mode, stamp, kept)
    }

    pub fn finish(self) -> Result<()> {
        self.connection.execute_batch("COMMIT")?;
        drop(self.connection);
        Ok(fs::rename(self.draft, self.path)?)
    }
}

impl Kept {
    pub fn of(version: Version) -> Self {
        match &version {
            Some(text) if text.is_binary => Self::Hash(sha256(&text.bytes)),
            _ => Self::Whole(version),
        }
    }

    pub fn commit_at(folder: &Path) -> Self {
        let commit = Repository::at(folder).and_then(|repository| Git::of(&repository).head());
        Self::Whole(commit.map(Text::new))
    }

    /// Returns the version. For one that is not kept whole, that is whichever of `known` is the
    /// same, or else a stand-in that no file is equal to.
    pub fn among(&self, known: &[&Version]) -> Version {
        match self {
            Self::Whole(version) => version.clone(),
            Self::Unknown => Some(Text::new("\0unknown")),
            Self::Hash(hash) => {
                let mut texts = known.iter().copied().flatten();
                let same = texts.find(|text| text.is_binary && sha256(&text.bytes) == *hash);
                Some(same.cloned().unwrap_or_else(|| Text::new(format!("\0{hash}"))))
            }
        }
    }

    fn as_cells(&self) -> (&str, &[u8]) {
        match self {
            Self::Whole(None) => ("absent", b""),
            Self::Whole(Some(text)) => (if text.is_link { "link" } else { "text" }, &text.bytes),
            Self::Hash(hash) => ("hash", hash.as_bytes()),
            Self::Unknown => ("unknown", b""),
        }
    }

    fn in_row(row: &Row) -> rusqlite::Result<Self> {
        let content: Vec<u8> = row.get(2)?;
        Ok(match row.get_ref(1)?.as_str()? {
            "absent" => Self::Whole(None),
            "text" => Self::Whole(Some(Text::new(content))),
            "link" => Self::Whole(Some(Text::link(content))),
            "hash" => Self::Hash(String::from_utf8_lossy(&content).into()),
            _ => Self::Unknown,
        })
    }
}

fn add_entry(
    connection: &Connection,
    path: &Path,
    role: Role,
    mode: u32,
    stamp: i64,
    kept: &Kept,
) -> Result<()> {
    let (kind, content) = kept.as_cells();
    let role: &str = role.into();
    connection
        .prepare_cached("INSERT INTO entries VALUES (?, ?, ?, ?, ?, ?)")?
        .execute(params![path.as_os_str().as_bytes(), role, mode, stamp, kind, content])?;
    Ok(())
}

fn path_in(row: &Row) -> Result<PathBuf> {
    Ok(OsStr::from_bytes(row.get_ref(0)?.as_bytes()?).into())
}
