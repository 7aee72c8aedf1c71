mod history;
mod timeline;
mod views;

use serde_json::{Value, json};
use uuid::Uuid;

use super::Replay;
use crate::log::record::Record;

/// A log that is replayed as it is written.
#[derive(Default)]
struct Session {
    records: Vec<Record>,
    replay: Replay,
    turn: Option<Uuid>,
}

impl Session {
    /// Returns the record's id, as the others do.
    fn add(&mut self, kind: &str, fields: Value) -> Uuid {
        let record = Record { turn: self.turn, ..Record::sample(kind, fields) };
        let id = record.id;
        self.replay.apply(&record);
        self.records.push(record);
        id
    }

    /// Starts a turn.
    fn prompt(&mut self, text: &str) -> Uuid {
        self.turn = Some(Uuid::now_v7());
        self.add("user", json!({"text": text}))
    }

    fn rewind(&mut self, prompt: Uuid) {
        self.add("rewind", json!({"to": prompt}));
    }
}
