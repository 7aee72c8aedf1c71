//! A cache of what each log amounts to, and of sieves for searching it. It can be deleted at will.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::fs;
use std::path::Path;

use anyhow::Result;
use chrono::{DateTime, Utc};
use rusqlite::{Connection, OptionalExtension, TransactionBehavior, params};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::search::searchable_text;
use super::trigrams::Trigrams;
use crate::config::{ModelName, Peer};
use crate::log::{self, Body, Record, StoredLog, Totals, list};
use crate::project::{Part, Project, Store, Task, WorkTree};
use crate::sys::{is_damage, reserve_private, wipe_deleted_rows};
use crate::text::excerpt;

const LAYOUT: u32 = 7;
/// An earlier layout's tables go, since this is only a cache.
const SCHEMA: &str = "
    DROP TABLE IF EXISTS trigrams;
    DROP TABLE IF EXISTS texts;
    DROP TABLE IF EXISTS blocks;
    DROP TABLE IF EXISTS logs;
    DROP TABLE IF EXISTS replays;
    CREATE TABLE replays (id TEXT PRIMARY KEY, state BLOB);
    CREATE TABLE logs (
        number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT UNIQUE,
        summary TEXT, summarized INTEGER, indexed INTEGER DEFAULT 0
    );
    -- Each is a stretch of a log, with a sieve for its text. The text itself stays in the log.
    CREATE TABLE blocks (log INTEGER, start INTEGER, end INTEGER, trigrams BLOB, \
        UNIQUE (log, start));
";
const BLOCK_BYTES: u64 = 64_000;
const BYTES_PER_COMMIT: u64 = 20_000_000;

/// What a list shows of a session.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Summary {
    pub title: String,
    pub model: Option<ModelName>,
    pub turns: u64,
    /// The time of its last record. A summary that was cached without one is made again.
    pub last_used: DateTime<Utc>,
    pub totals: Totals,
    pub totals_with_subagents: Totals,
    pub task: Option<Task>,
    pub work_tree: WorkTree,
    pub is_archived: bool,
    pub source: Option<Peer>,
    pub forked_from: Option<String>,
    /// The tasks with these ids have been landed in it, or kept as branches.
    pub landed_tasks: Vec<Uuid>,
    /// From the latest header. A fork has its parent's, and then its own.
    id: Option<String>,
    /// Why the log cannot be read, or not all of it.
    pub damage: Option<String>,
}

#[derive(Clone, Debug)]
pub struct StoredSession {
    pub listing: StoredLog,
    pub summary: Summary,
    pub(super) number: i64,
}

pub struct SessionIndex {
    pub(super) connection: Connection,
    /// Newest first.
    pub entries: Vec<StoredSession>,
}

impl StoredSession {
    /// A subagent's session does not count.
    pub fn is_of_task(&self, name: &str) -> bool {
        log::parent_of(&self.listing.id).is_none()
            && self.summary.task.as_ref().is_some_and(|task| task.name == name)
    }

    /// Returns an entry for a session that the index has yet to list.
    pub fn unlisted(id: String, title: String) -> Self {
        let listing = StoredLog { id, path: Default::default(), modified: Utc::now(), length: 0 };
        Self {
            listing,
            summary: Summary { title, last_used: Utc::now(), ..Summary::default() },
            number: 0,
        }
    }
}

impl Summary {
    pub fn heading(&self) -> String {
        let title = if self.title.is_empty() { "(untitled)" } else { &self.title };
        format!("{}{title}", if self.forked_from.is_some() { "↳ " } else { "" })
    }

    pub fn apply(&mut self, record: &Record) {
        self.totals.add(&record.body);
        self.totals_with_subagents.add_with_subagents(&record.body);
        if let Some(tree) = record.body.work_tree() {
            self.work_tree = tree.clone();
        }
        self.is_archived = record.body.archives().unwrap_or(self.is_archived);
        if record.body.is_use() {
            self.last_used = record.ts;
        }
        match &record.body {
            Body::Session { session_id, task, origin, .. } => {
                self.source = origin.as_ref().map(|origin| origin.source);
                self.task = task.as_deref().cloned();
                if let Some(parent) =
                    self.id.replace(session_id.clone()).filter(|id| id != session_id)
                {
                    self.forked_from = Some(parent);
                }
            }
            Body::User(prompt) => {
                self.turns += 1;
                if self.title.is_empty() {
                    self.title = excerpt(&prompt.text, 120);
                }
            }
            Body::Model(choice) => self.model = Some(choice.model.clone()),
            Body::TurnStart { model, .. } if record.is_imported() => {
                self.model = Some(model.clone())
            }
            Body::Changes(changes) if let Some(landed) = &changes.landed => {
                self.landed_tasks.push(landed.task.id);
            }
            Body::Commit(commit) => self.landed_tasks.extend(commit.branch_of),
            Body::Title { text } => self.title = excerpt(text, 120),
            _ => {}
        }
    }
}

impl SessionIndex {
    /// Brings every summary up to date, reading only what has been appended.
    pub fn open(project: &Project) -> Result<Self> {
        Self::of(&project.store)
    }

    pub fn of(store: &Store) -> Result<Self> {
        let listings = list(&store.path(Part::Sessions));
        let path = store.path(Part::SearchIndex);
        if !listings.is_empty() || path.exists() {
            match Self::load(Some(&path), &listings) {
                Ok(index) => return Ok(index),
                Err(error) if is_damage(&error) => {
                    fs::remove_file(&path)?;
                    return Self::load(Some(&path), &listings);
                }
                // Locked, or not ours to write: it is only a cache.
                Err(_) => {}
            }
        }
        Self::load(None, &listings)
    }

    /// Takes out the text of logs that have gone. Unlike `open`, it fails if that cannot be done.
    pub fn purge(project: &Project) -> Result<()> {
        let path = project.store.path(Part::SearchIndex);
        match Self::load(Some(&path), &list(&project.sessions_folder())) {
            Err(error) if is_damage(&error) => Ok(fs::remove_file(path)?),
            loaded => loaded.map(drop),
        }
    }

    /// Forgets a log that has been written anew.
    pub fn outdate(project: &Project, id: &str) -> Result<()> {
        match connect(Some(&project.store.path(Part::SearchIndex))) {
            Err(error) if is_damage(&error) => Self::purge(project),
            connection => forget(&connection?, id),
        }
    }

    /// Makes the text that has been appended quick to search. The first time, this takes a while,
    /// and `progress` is told how many sessions are left.
    pub fn index_text(&mut self, mut progress: impl FnMut(usize)) -> Result<()> {
        let mut entries = self.entries.iter().rev().peekable();
        while entries.peek().is_some() {
            let transaction =
                self.connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let mut bytes = 0;
            while let Some(entry) = entries.next_if(|_| bytes < BYTES_PER_COMMIT) {
                bytes += add_blocks(&transaction, entry)?;
            }
            transaction.commit()?;
            progress(entries.len());
        }
        Ok(())
    }

    fn load(path: Option<&Path>, listings: &[StoredLog]) -> Result<Self> {
        let connection = connect(path)?;
        let mut known = cached_logs(&connection)?;
        let lengths: HashMap<&str, u64> =
            listings.iter().map(|log| (&*log.id, log.length)).collect();
        let outdated = known.extract_if(|id, log| {
            log.summary.is_none()
                || lengths.get(&**id).is_none_or(|&length| length < log.summarized)
        });
        let mut outdated: Vec<String> = outdated.map(|(id, _)| id).collect();
        for id in connection.prepare("SELECT id FROM replays")?.query_map([], |row| row.get(0))? {
            let id: String = id?;
            if !lengths.contains_key(&*id) {
                outdated.push(id);
            }
        }
        for id in &outdated {
            forget(&connection, id)?;
        }
        if !outdated.is_empty() {
            wipe_deleted_rows(&connection)?;
        }
        let mut entries = Vec::new();
        // Oldest first, so that a higher number is a newer session.
        for listing in listings {
            let (number, mut summary, from) = match known.remove(&listing.id) {
                Some(log) => (Some(log.number), log.summary.unwrap_or_default(), log.summarized),
                None => (None, Summary { last_used: listing.modified, ..Summary::default() }, 0),
            };
            let number = match number {
                Some(number) if from == listing.length => number,
                _ => {
                    let length = summarize(listing, from, &mut summary) as i64;
                    let values =
                        params![number, listing.id, serde_json::to_string(&summary)?, length];
                    let sql = match number {
                        Some(_) => {
                            "UPDATE logs SET summary = ?3, summarized = ?4 WHERE number = ?1 \
                             AND id = ?2"
                        }
                        None => {
                            "REPLACE INTO logs (number, id, summary, summarized) VALUES (?, ?, \
                             ?, ?)"
                        }
                    };
                    connection.prepare_cached(sql)?.execute(values)?;
                    number.unwrap_or(connection.last_insert_rowid())
                }
            };
            entries.push(StoredSession { listing: listing.clone(), summary, number });
        }
        entries.sort_by_key(|entry| Reverse((entry.summary.last_used, entry.number)));
        Ok(Self { connection, entries })
    }
}

struct CachedLog {
    number: i64,
    /// `None` if another version of crab cached it.
    summary: Option<Summary>,
    summarized: u64,
}

fn cached_logs(connection: &Connection) -> Result<HashMap<String, CachedLog>> {
    let mut logs = connection.prepare("SELECT id, number, summary, summarized FROM logs")?;
    let logs = logs.query_map([], |row| {
        let summary = serde_json::from_str(&row.get::<_, String>(2)?).ok();
        let summarized = row.get::<_, i64>(3)? as u64;
        Ok((row.get(0)?, CachedLog { number: row.get(1)?, summary, summarized }))
    })?;
    Ok(logs.collect::<Result<_, _>>()?)
}

/// Returns how many bytes it has read.
fn add_blocks(
    connection: &Connection,
    StoredSession { listing, number, .. }: &StoredSession,
) -> Result<u64> {
    // The last block may be a short one, so it is made again.
    let mut unread = connection.prepare_cached(
        "SELECT (SELECT coalesce(max(start), 0) FROM blocks WHERE log = ?1) FROM logs WHERE \
         number = ?1 AND indexed < ?2",
    )?;
    let from = unread
        .query_row([*number, listing.length as i64], |row| row.get::<_, i64>(0))
        .optional()?;
    let Some(from) = from.map(|from| from as u64) else { return Ok(0) };
    let mut insert = connection.prepare_cached("REPLACE INTO blocks VALUES (?, ?, ?, ?)")?;
    let mut store = |start: u64, end: u64, Trigrams(bits)| {
        insert.execute(params![number, start as i64, end as i64, bits])
    };
    let mut start = from;
    let mut trigrams = Trigrams::default();
    let mut stored = Ok(0);
    let read = log::skim(&listing.path, from..u64::MAX, |record, offset| {
        if offset - start > BLOCK_BYTES && stored.is_ok() {
            stored =
                store(std::mem::replace(&mut start, offset), offset, std::mem::take(&mut trigrams));
        }
        if let Some(text) = &searchable_text(&record) {
            trigrams.add(text);
        }
    });
    // The session's summary already says why its log cannot be read.
    let Ok(contents) = read else { return Ok(0) };
    let end = contents.end - contents.fragment;
    stored.and_then(|_| store(start, end, trigrams))?;
    connection
        .prepare_cached("UPDATE logs SET indexed = ? WHERE number = ?")?
        .execute([end as i64, *number])?;
    Ok(end - from)
}

fn forget(connection: &Connection, id: &str) -> Result<()> {
    connection
        .execute("DELETE FROM blocks WHERE log IN (SELECT number FROM logs WHERE id = ?)", [id])?;
    connection.execute("DELETE FROM replays WHERE id = ?", [id])?;
    Ok(connection.execute("DELETE FROM logs WHERE id = ?", [id]).map(drop)?)
}

pub(super) fn connect(path: Option<&Path>) -> Result<Connection> {
    if let Some(path) = path {
        reserve_private(path);
    }
    let connection = path.map_or_else(Connection::open_in_memory, Connection::open)?;
    connection.pragma_update(None, "synchronous", "OFF")?;
    let is_current = || {
        connection
            .pragma_query_value(None, "user_version", |row| row.get(0))
            .map(|it: u32| it == LAYOUT)
    };
    if !is_current()? {
        connection.execute_batch("PRAGMA journal_mode = WAL; BEGIN IMMEDIATE")?;
        // Another process may have just done it.
        if !is_current()? {
            connection.execute_batch(SCHEMA)?;
        }
        connection.execute_batch(&format!("PRAGMA user_version = {LAYOUT}; COMMIT"))?;
        wipe_deleted_rows(&connection)?;
    }
    Ok(connection)
}

/// Returns how much of the log the summary now covers.
fn summarize(listing: &StoredLog, from: u64, summary: &mut Summary) -> u64 {
    let mut grown = summary.clone();
    match log::visit(&listing.path, from..u64::MAX, |record, _| grown.apply(&record)) {
        Ok(contents) => {
            *summary = grown;
            // A last line that is cut short may be one that is still being written.
            if contents.damaged_lines.len() > usize::from(contents.fragment > 0) {
                summary.damage = Some("a line of its log is damaged".into());
            }
            contents.end - contents.fragment
        }
        Err(error) => {
            summary.damage = Some(error.root_cause().to_string());
            from
        }
    }
}
