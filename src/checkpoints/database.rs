//! Files' contents by their hash, in one SQLite file of bounded size.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rusqlite::{Connection, OptionalExtension, params};

use crate::project::{Part, Project, WorkTree};
use crate::sys::{reserve_private, wipe_deleted_rows};
use crate::text::sha256;

const FORMAT: u32 = 1;
const SCHEMA: &str = "
    PRAGMA auto_vacuum = FULL;
    PRAGMA journal_mode = WAL;
    -- Apart from the bytes, so that marking a content as used does not rewrite it.
    CREATE TABLE IF NOT EXISTS contents (
        id INTEGER PRIMARY KEY, sha256 TEXT UNIQUE, size INTEGER, used INTEGER
    );
    CREATE TABLE IF NOT EXISTS bytes (id INTEGER PRIMARY KEY, bytes BLOB);
    -- The project as last scanned, so that the next process need not read it all again.
    CREATE TABLE IF NOT EXISTS files (
        path TEXT PRIMARY KEY, stamp INTEGER, sha256 TEXT
    ) WITHOUT ROWID;
";
const COPY_CONTENTS: &str = "
    BEGIN IMMEDIATE;
    INSERT OR IGNORE INTO main.contents (sha256, size, used)
      SELECT sha256, size, used FROM other.contents;
    INSERT INTO main.bytes SELECT new.id, bytes
      FROM main.contents AS new JOIN other.contents AS old USING (sha256)
      JOIN other.bytes ON bytes.id = old.id
      WHERE new.id NOT IN (SELECT id FROM main.bytes);
    COMMIT;
";
/// The part of a row's key that [`key_prefix`] made.
const KEY_PREFIX: &str =
    "iif(path LIKE '/%', substr(path, 1, instr(substr(path, 2), '/') + 1), '')";
const SETTINGS: &str = "PRAGMA journal_size_limit = 4000000; PRAGMA synchronous = NORMAL";
/// Besides the project's present files. The contents used longest ago go first.
pub const MAX_PAST_BYTES: i64 = 250_000_000;
/// A commit lets other processes in, and keeps the work of a scan that is abandoned.
const BYTES_PER_COMMIT: usize = 8_000_000;

pub struct Database {
    connection: Connection,
    project: Project,
    /// Starts the key of each of this work tree's rows in `files`.
    key_prefix: String,
    identity: Option<(u64, i64)>,
    uncommitted_bytes: usize,
    bytes_since_pruning: usize,
    pub(super) max_past_bytes: i64,
}

impl Database {
    pub fn open(project: &Project) -> Result<Self> {
        let path = project.store.path(Part::Checkpoints);
        let open = || -> Result<Connection> {
            project.store.create()?;
            reserve_private(&path);
            // SQLite does not wait for the lock that setting a new file up takes.
            let folder = File::open(project.sessions_folder())?;
            folder.lock().ok();
            let connection = Connection::open(&path)?;
            let format: u32 =
                connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
            ensure!(format <= FORMAT, "a newer crab wrote it; upgrade crab");
            if format == 0 {
                connection.execute_batch(SCHEMA)?;
                connection.pragma_update(None, "user_version", FORMAT)?;
            }
            connection.execute_batch(SETTINGS)?;
            Ok(connection)
        };
        let connection = open().with_context(|| format!("cannot open {}", path.display()))?;
        Ok(Self {
            identity: identity(&path, &connection),
            connection,
            project: project.clone(),
            key_prefix: key_prefix(project),
            uncommitted_bytes: 0,
            bytes_since_pruning: usize::MAX,
            max_past_bytes: MAX_PAST_BYTES,
        })
    }

    pub fn is_deleted(&self) -> bool {
        let inode = self.project.store.path(Part::Checkpoints).metadata().map(|file| file.ino());
        inode.ok() != self.identity.map(|(inode, _)| inode)
    }

    /// Whether the file has been deleted, or had a session wiped from it, since it was opened.
    pub fn is_outdated(&self) -> bool {
        identity(&self.project.store.path(Part::Checkpoints), &self.connection) != self.identity
    }

    /// Adds the contents of another such file.
    pub fn absorb(&self, other: &Path) -> Result<()> {
        self.connection.pragma_update(None, "synchronous", "FULL")?;
        self.connection.execute("ATTACH ? AS other", [other.to_string_lossy()])?;
        let format: u32 =
            self.connection.query_row("PRAGMA other.user_version", [], |row| row.get(0))?;
        ensure!(format <= FORMAT, "a newer crab wrote it; upgrade crab");
        Ok(self.connection.execute_batch(if format == 0 { "" } else { COPY_CONTENTS })?)
    }

    /// Wipes the contents with these hashes, whatever else might have needed them.
    pub fn wipe(mut self, hashes: &HashSet<String>) -> Result<()> {
        let mut removed = 0;
        for sha256 in hashes {
            removed += self.run("DELETE FROM contents WHERE sha256 = ?", params![sha256])?;
        }
        self.run("DELETE FROM bytes WHERE id NOT IN (SELECT id FROM contents)", params![])?;
        self.run("DELETE FROM files WHERE sha256 NOT IN (SELECT sha256 FROM contents)", params![])?;
        self.end_transaction()?;
        if removed > 0 { wipe_deleted_rows(&self.connection) } else { Ok(()) }
    }

    /// `None` if it has been pruned.
    pub fn get(&self, sha256: &str) -> Result<Option<Vec<u8>>> {
        let mut statement = self
            .connection
            .prepare_cached("SELECT bytes FROM contents JOIN bytes USING (id) WHERE sha256 = ?")?;
        Ok(statement.query_row([sha256], |row| row.get(0)).optional()?)
    }

    /// Returns the hash.
    pub fn put(&mut self, bytes: &[u8]) -> Result<String> {
        let sha256 = sha256(bytes);
        if self.touch(&sha256)? == 0 {
            self.run(
                "INSERT INTO contents (sha256, size, used) VALUES (?, ?, unixepoch())",
                params![sha256, bytes.len() as i64],
            )?;
            self.run("INSERT INTO bytes VALUES (last_insert_rowid(), ?)", params![bytes])?;
            self.uncommitted_bytes += bytes.len();
        }
        Ok(sha256)
    }

    /// Marks a content as one that an undo may want. Returns whether it is there, as 1 or 0.
    pub fn touch(&self, sha256: &str) -> Result<usize> {
        self.run("UPDATE contents SET used = unixepoch() WHERE sha256 = ?", params![sha256])
    }

    pub fn known_files(&self) -> Result<HashMap<String, (i64, String)>> {
        let mut statement = self.connection.prepare(&format!(
            "SELECT substr(path, length(?1) + 1), stamp, sha256 FROM files WHERE {KEY_PREFIX} = ?1"
        ))?;
        let rows = statement
            .query_map([&self.key_prefix], |row| Ok((row.get(0)?, (row.get(1)?, row.get(2)?))))?;
        Ok(rows.collect::<Result<_, _>>()?)
    }

    pub fn remember(&mut self, path: &str, stamp: i64, sha256: &str) -> Result<()> {
        self.run(
            "REPLACE INTO files VALUES (? || ?, ?, ?)",
            params![self.key_prefix, path, stamp, sha256],
        )?;
        if self.uncommitted_bytes > BYTES_PER_COMMIT { self.end_transaction() } else { Ok(()) }
    }

    pub fn forget(&self, path: &str) -> Result<()> {
        self.run("DELETE FROM files WHERE path = ? || ?", params![self.key_prefix, path]).map(drop)
    }

    pub fn commit(&mut self) -> Result<()> {
        let added = self.bytes_since_pruning.saturating_add(self.uncommitted_bytes);
        if !self.connection.is_autocommit() && added > self.max_past_bytes as usize / 10 {
            self.prune()?;
        }
        self.end_transaction()
    }

    fn prune(&mut self) -> Result<()> {
        let living: Vec<String> =
            self.project.work_trees_of_all_sites().iter().map(key_prefix).collect();
        self.run(
            &format!(
                "DELETE FROM files WHERE {KEY_PREFIX} NOT IN (SELECT value FROM json_each(?))"
            ),
            params![serde_json::to_string(&living)?],
        )?;
        let oldest = "SELECT id FROM (
            SELECT id, sum(size) OVER (ORDER BY used DESC, id DESC) AS newer FROM contents
            WHERE sha256 NOT IN (SELECT sha256 FROM files)
        ) WHERE newer > ?";
        if self.run(
            &format!("DELETE FROM contents WHERE id IN ({oldest})"),
            params![self.max_past_bytes],
        )? > 0
        {
            self.run("DELETE FROM bytes WHERE id NOT IN (SELECT id FROM contents)", params![])?;
        }
        self.bytes_since_pruning = 0;
        self.uncommitted_bytes = 0;
        Ok(())
    }

    fn end_transaction(&mut self) -> Result<()> {
        self.bytes_since_pruning =
            self.bytes_since_pruning.saturating_add(std::mem::take(&mut self.uncommitted_bytes));
        Ok(if self.connection.is_autocommit() {
            Ok(())
        } else {
            self.connection.execute_batch("COMMIT")
        }?)
    }

    /// A write. The first opens a transaction, which lasts until the next commit.
    fn run(&self, sql: &str, values: &[&dyn rusqlite::ToSql]) -> Result<usize> {
        if self.connection.is_autocommit() {
            self.connection.execute_batch("BEGIN IMMEDIATE")?;
        }
        Ok(self.connection.prepare_cached(sql)?.execute(values)?)
    }
}

/// Empty for the original's main work tree, and `/NAME/` for any other.
fn key_prefix(project: &Project) -> String {
    if project.work_tree == WorkTree::default() {
        return String::new();
    }
    format!("/{}/", project.work_tree.as_str())
}

/// A wipe writes the file anew, which raises its schema's version.
fn identity(path: &Path, connection: &Connection) -> Option<(u64, i64)> {
    let version = connection.pragma_query_value(None, "schema_version", |row| row.get(0));
    Some((path.metadata().ok()?.ino(), version.ok()?))
}
