//! A new session that starts as a copy of another, which is only read.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use uuid::Uuid;

use super::file::Log;
use super::reader::read;
use super::record::{Body, Record, Topic};
use crate::project::{Task, WorkTree};

const HANDOFF_NOTE: &str = "From here on you work in a copy of the tree, and any whole path above \
    is the original's. Read a file again before you edit it. Jobs have stayed behind.";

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
        None => end_of_last_turn(&records),
    };
    let mut log = Log::new(parent.parent().unwrap_or(parent));
    for record in &records[..end] {
        log.append(record)?;
    }
    log.append(&Record::new(None, Body::header(&log.id, work_tree, task)))?;
    Ok(log.id)
}

/// Forks into a task, which takes the conversation and nothing of what became of the parent's
/// files. Its title is its prompt, so that a start which is killed can go on.
pub fn hand_off(parent: &Path, work_tree: &WorkTree, task: &Task, title: String) -> Result<String> {
    let records = read(parent)?.records;
    let mut log = Log::new(parent.parent().unwrap_or(parent));
    for record in &records[..end_of_last_turn(&records)] {
        if !matches!(record.body, Body::Changes(_) | Body::Checks(_) | Body::Review(_)) {
            log.append(record)?;
        }
    }
    let header = Body::header(&log.id, work_tree, Some(task));
    let note = Body::Note { topic: Topic::Handoff, text: HANDOFF_NOTE.into() };
    for body in [header, Body::Title { text: title }, note] {
        log.append(&Record::new(None, body))?;
    }
    Ok(log.id)
}

fn end_of_last_turn(records: &[Arc<Record>]) -> usize {
    let is_end = |it: &Arc<Record>| matches!(it.body, Body::TurnEnd(_)) || it.turn.is_none();
    records.iter().rposition(is_end).map_or(0, |last| last + 1)
}
