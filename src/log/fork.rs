//! A new session that starts as a copy of another, which is only read.

use std::path::Path;

use anyhow::{Context, Result};
use uuid::Uuid;

use super::file::Log;
use super::reader::read;
use super::record::{Body, Record};
use crate::project::{Task, WorkTree};

/// Forks just before the prompt with the id `before`, or else after the last finished turn. The
/// records keep their ids, so the ledger counts none of them twice. Returns the new session's id.
pub fn fork(
    parent: &Path,
    before: Option<Uuid>,
    work_tree: &WorkTree,
    task: Option<&Task>,
) -> Result<String> {
    let records = read(parent)?.records;
    let end = match before {
        Some(prompt) => {
            let turn =
                records.iter().find(|record| record.id == prompt).and_then(|record| record.turn);
            records
                .iter()
                .position(|record| turn.is_some() && record.turn == turn)
                .context("that prompt is not in the log")?
        }
        None => {
            let is_end =
                |record: &Record| matches!(record.body, Body::TurnEnd(_)) || record.turn.is_none();
            records.iter().rposition(|record| is_end(record)).map_or(0, |last| last + 1)
        }
    };
    let mut log = Log::new(parent.parent().unwrap_or(parent));
    for record in &records[..end] {
        log.append(record)?;
    }
    log.append(&Record::new(None, Body::header(&log.id, work_tree, task)))?;
    Ok(log.id)
}
