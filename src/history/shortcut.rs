//! Spares a long session the replay of its whole log, by keeping the replay's state as of a
//! compaction. That is only a cache: whenever it is in doubt, the log is replayed from its start.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use rusqlite::params;
use serde::{Deserialize, Serialize};

use super::index;
use crate::log::{Replay, id_of, visit};
use crate::project::{Part, Project};
use crate::text::sha256;

/// Less of a log than this is replayed about as soon as a state is read.
const WORTH_SKIPPING: u64 = 1_000_000;
const CHECKED_BYTES: u64 = 4_096;

pub struct Shortcut {
    log: PathBuf,
    index: PathBuf,
    /// The stored state is that of this much of the log.
    length: u64,
    /// This names the log's damaged lines.
    pub warning: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Stored<R> {
    seal: String,
    length: u64,
    warning: Option<String>,
    replay: R,
}

impl Shortcut {
    pub fn new(project: &Project, log: &Path) -> Self {
        Self {
            log: log.into(),
            index: project.store.path(Part::SearchIndex),
            length: 0,
            warning: None,
        }
    }

    /// Returns the replay of the whole log, and the log's length.
    pub fn replay(&mut self) -> Result<(Replay, u64)> {
        let (replay, length, is_whole) = match self.go_on_from_stored() {
            Some((replay, length)) => (replay, length, true),
            None => {
                let (replay, contents) = Replay::load(&self.log)?;
                self.length = 0;
                self.warning = contents.warning(&self.log);
                (replay, contents.end, contents.fragment == 0)
            }
        };
        if is_whole {
            self.keep(&replay, length);
        }
        Ok((replay, length))
    }

    /// A state that cannot be stored at once is not waited for.
    pub fn keep(&mut self, replay: &Replay, length: u64) {
        let store = || -> Option<usize> {
            let stored = Stored {
                seal: seal(&self.log, length)?,
                length,
                warning: self.warning.clone(),
                replay,
            };
            let index = index::connect(Some(&self.index)).ok()?;
            let state = serde_json::to_vec(&stored).ok()?;
            index.busy_timeout(Duration::ZERO).ok()?;
            index
                .execute("REPLACE INTO replays VALUES (?, ?)", params![id_of(&self.log), state])
                .ok()
        };
        if replay.has_forgotten && length >= self.length + WORTH_SKIPPING && store().is_some() {
            self.length = length;
        }
    }

    fn go_on_from_stored(&mut self) -> Option<(Replay, u64)> {
        self.log
            .metadata()
            .ok()
            .filter(|log| log.len() >= WORTH_SKIPPING && self.index.exists())?;
        let index = index::connect(Some(&self.index)).ok()?;
        let sql = "SELECT state FROM replays WHERE id = ?";
        let state: Vec<u8> = index.query_row(sql, [id_of(&self.log)], |row| row.get(0)).ok()?;
        let Stored::<Replay> { seal: sealed, length, warning, mut replay } =
            serde_json::from_slice(&state).ok()?;
        seal(&self.log, length).filter(|seal| *seal == sealed)?;
        let mut goes_back = false;
        let rest = visit(&self.log, length..u64::MAX, |record, _| {
            goes_back |= replay.has_forgotten_for(&record.body);
            if !goes_back {
                replay.apply_and_forget(&record);
            }
        });
        let rest = rest.ok().filter(|rest| !goes_back && rest.damaged_lines.is_empty())?;
        self.length = length;
        self.warning = warning;
        Some((replay, rest.end))
    }
}

/// Another version of crab may fold in another way, and a log that has been edited seldom ends as
/// it did.
fn seal(log: &Path, length: u64) -> Option<String> {
    let mut end = vec![0; length.min(CHECKED_BYTES) as usize];
    File::open(log).ok()?.read_exact_at(&mut end, length.saturating_sub(CHECKED_BYTES)).ok()?;
    Some(format!("{} {}", env!("CARGO_PKG_VERSION"), sha256(end)))
}
