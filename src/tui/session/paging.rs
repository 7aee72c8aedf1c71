//! The panes hold only the end of a long session. This keeps count while more is read from the log.

use std::sync::Arc;

use uuid::Uuid;

use super::SessionView;
use crate::log::{Record, TAIL_RECORDS};
use crate::tui::effect::Delivery;

/// Beyond this many records, the oldest are let go while the user is not looking at them.
const MOST_RECORDS: usize = 10 * TAIL_RECORDS;
pub const GROWTH: usize = 5;

#[derive(Default)]
pub struct Paging {
    /// The panes hold this many records.
    pub held: usize,
    pub last: Option<Uuid>,
    loading: Option<Loading>,
    /// After a failure, the panes stay as they are.
    has_failed: bool,
}

pub struct Loading {
    /// This was the last record when the loading began.
    after: Uuid,
    /// These records have come since.
    pub records: Vec<Arc<Record>>,
    /// These wait for the whole session.
    pub waiting: Vec<Delivery<SessionView>>,
}

impl Paging {
    pub fn note(&mut self, record: &Arc<Record>) {
        self.held = self.held + 1;
        self.last = Some(record.id);
        if let Some(loading) = &mut self.loading {
            loading.records.push(record.clone());
        }
    }

    pub fn holds_too_many(&self) -> bool {
        self.held > MOST_RECORDS
    }

    /// Returns the record to read up to, or `None` if nothing is to be read now.
    pub fn start_loading(&mut self) -> Option<Uuid> {
        let after = self.last.filter(|_| self.loading.is_none() && !self.has_failed)?;
        self.loading = Some(Loading { after, records: Vec::new(), waiting: Vec::new() });
        Some(after)
    }

    pub fn waiting(&mut self) -> Option<&mut Vec<Delivery<SessionView>>> {
        self.loading.as_mut().map(|loading| &mut loading.waiting)
    }

    pub fn finish_loading(&mut self, after: Uuid, has_succeeded: bool) -> Option<Loading> {
        self.has_failed = !has_succeeded;
        self.loading.take_if(|loading| loading.after == after)
    }
}
