//! Turns a snapshot and the log into the events that a session's own host would have sent.

use std::collections::VecDeque;
use std::sync::Arc;

use anyhow::Result;

use crate::bus::Snapshot;
use crate::log::{self, TAIL_RECORDS, Timeline, Totals};
use crate::project::Project;
use crate::protocol::{EventKind, Status};

/// The first of them is `Opened`. This blocks.
pub fn events_of(session: &str, snapshot: Snapshot, project: &Project) -> Result<Vec<EventKind>> {
    let mut timeline = Timeline::default();
    let mut totals = Totals::default();
    let mut tail = VecDeque::new();
    let mut is_whole = true;
    if let Some(last) = snapshot.last_record {
        let mut has_reached_last = false;
        log::visit(&project.log_of(session), 0..u64::MAX, |record, _| {
            if has_reached_last {
                return;
            }
            has_reached_last = record.id == last;
            timeline.apply(&record);
            totals.add_with_subagents(&record.body);
            tail.push_back(record);
            if tail.len() > 2 * TAIL_RECORDS {
                tail.pop_front();
                is_whole = false;
            }
        })?;
    }
    // A status names a question only once that has come.
    let status =
        Arc::new(Status { question: None, output: "".into(), ..Status::clone(&snapshot.status) });
    let records = tail.into_iter().map(Arc::new).collect();
    let mut events = vec![
        EventKind::Opened { records, is_whole, status },
        EventKind::Replayed { totals, timeline: timeline.into() },
    ];
    events.extend(snapshot.into_events());
    Ok(events)
}
