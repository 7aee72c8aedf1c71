//! Turns a snapshot and the log into the events that a session's own host would have sent.

use std::path::Path;

use anyhow::Result;
use uuid::Uuid;

use crate::bus::Snapshot;
use crate::log::{self, LogContents, TAIL_RECORDS, Timeline, Totals};
use crate::protocol::{EventKind, Status};

/// Returns `Opened`, and all else that is needed for a first look. This blocks.
pub fn opening(log: &Path, snapshot: Snapshot) -> Result<Vec<EventKind>> {
    let tail = snapshot.last_record.map(|last| log::read_tail_until(log, TAIL_RECORDS, last));
    let LogContents { records, start, .. } = tail.transpose()?.unwrap_or_default();
    // These count as news only if they come in an event after the opening.
    let status = Status { question: None, output: "".into(), ..Status::clone(&snapshot.status) };
    let opened =
        EventKind::Opened { records: records.into(), is_whole: start == 0, status: status.into() };
    Ok([opened].into_iter().chain(snapshot.into_events()).collect())
}

/// Returns `Replayed`, as of the snapshot's last record. This blocks.
pub fn replayed(log: &Path, last: Option<Uuid>) -> Result<EventKind> {
    let mut timeline = Timeline::default();
    let mut totals = Totals::default();
    let mut wanted = last;
    if last.is_some() {
        log::visit(log, 0..u64::MAX, |record, _| {
            if wanted.is_some() {
                timeline.apply(&record);
                totals.add_with_subagents(&record.body);
                wanted.take_if(|last| *last == record.id);
            }
        })?;
    }
    Ok(EventKind::Replayed { totals, timeline: timeline.into() })
}
