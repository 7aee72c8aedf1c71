//! The call that a log ends in the middle of. The provider may well have billed it.

use crate::log::record::{Body, CallEnd, Record};

#[derive(Default)]
pub struct OpenCall(Option<Record>);

impl OpenCall {
    pub fn apply(&mut self, record: &Record) {
        match record.body {
            Body::CallStart(_) => self.0 = Some(record.clone()),
            Body::CallEnd(_) | Body::TurnEnd(_) => self.0 = None,
            _ => {}
        }
    }

    /// Returns the record with which resuming the session would end it.
    pub fn ending(self) -> Option<Record> {
        let Record { ts, turn, body: Body::CallStart(start), .. } = self.0? else { return None };
        Some(Record::new(turn, Body::CallEnd(CallEnd::interrupted(&start, ts).into())))
    }
}
