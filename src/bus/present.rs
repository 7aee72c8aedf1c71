//! What the bus keeps of the present, from which a subscriber that has lagged catches up.

use std::collections::HashMap;
use std::path::PathBuf;

use indexmap::IndexMap;

use super::snapshot::Snapshot;
use crate::log;
use crate::protocol::{Event, EventKind, Level, Notice, SessionId};

/// An event, with its place among all events and the length of its session's log at the time.
#[derive(Clone)]
pub struct Sent {
    pub number: u64,
    pub log_length: u64,
    pub event: Event,
}

/// Together with the logs, this is enough to make up for any events that were missed.
#[derive(Clone, Default)]
pub struct Present {
    pub last_number: u64,
    pub sessions: IndexMap<SessionId, SessionPresent>,
    /// These events are in no log, and no later event stands in for them.
    pub kept: Vec<Sent>,
}

#[derive(Clone, Default)]
pub struct SessionPresent {
    /// These are the events `Opened` and `Replayed`.
    pub opening: Vec<Sent>,
    pub opened_as: u64,
    pub is_closed: bool,
    pub log_path: PathBuf,
    pub log_length: u64,
    pub snapshot: Snapshot,
}

impl Present {
    pub fn log_lengths(&self) -> HashMap<SessionId, u64> {
        self.sessions.iter().map(|(id, own)| (id.clone(), own.log_length)).collect()
    }

    pub fn events_since(mut self, after: u64, log_lengths: &HashMap<SessionId, u64>) -> Vec<Event> {
        // A session that has been opened again since must not be closed by its earlier end.
        self.kept.retain(|Sent { number, event, .. }| {
            let own = event.session.as_ref().and_then(|session| self.sessions.get(session));
            let is_outdated = own.is_some_and(|own| own.opened_as > *number);
            *number > after && !(is_outdated && matches!(event.kind, EventKind::Closed { .. }))
        });
        let of_sessions = self.sessions.into_iter().flat_map(|(id, own)| {
            let kinds = own.events_since(after, log_lengths.get(&id).copied());
            kinds.into_iter().map(move |kind| Event { session: Some(id.clone()), kind })
        });
        of_sessions.chain(self.kept.into_iter().map(|sent| sent.event)).collect()
    }
}

impl SessionPresent {
    fn events_since(self, after: u64, seen_length: Option<u64>) -> Vec<EventKind> {
        let opened_at = self.opening.first().map(|opened| opened.log_length);
        let Some(from) = (if self.opened_as > after { opened_at } else { seen_length }) else {
            return Vec::new();
        };
        let opening = self.opening.into_iter().filter(|sent| sent.number > after);
        let mut events: Vec<_> = opening.map(|sent| sent.event.kind).collect();
        match (from < self.log_length)
            .then(|| log::read_range(&self.log_path, from..self.log_length))
        {
            Some(Ok(missed)) => events.extend(missed.records.into_iter().map(EventKind::Record)),
            Some(Err(error)) => events.push(EventKind::Notice(Notice {
                level: Level::Error,
                text: format!("{error:#}"),
            })),
            None => {}
        }
        if opened_at.is_some() {
            events.extend(self.snapshot.into_events());
        }
        events
    }
}
