//! The panes hold only the end of a long session. More is read from the log when the user looks further back.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use uuid::Uuid;

use super::Workbench;
use crate::agent::Notice;
use crate::session::{self, Record, TAIL_RECORDS};
use crate::tui::layout::Pane;
use crate::tui::panes::{Conversation, Trace};

/// Beyond this many, the oldest are let go while the user is not looking at them.
const MOST_RECORDS: usize = 10 * TAIL_RECORDS;
const GROWTH: usize = 5;

#[derive(Default)]
pub struct Paging {
    /// How many records the panes hold.
    held: usize,
    last: Option<Uuid>,
    loading: Option<Loading>,
    /// After a failure, the panes stay as they are.
    has_failed: bool,
}

type Waiting = dyn FnOnce(&mut Workbench) + Send + Sync;

struct Loading {
    /// The last record before it began.
    after: Option<Uuid>,
    /// Those that have come since it began.
    records: Vec<Arc<Record>>,
    /// What is waiting for the whole session.
    waiting: Vec<Box<Waiting>>,
}

/// The panes, made afresh from the log.
#[derive(Default)]
struct Pages {
    conversation: Conversation,
    trace: Trace,
    records: usize,
    notices: usize,
}

impl Pages {
    /// It stops after the record `last`, since the log may be ahead of the workbench.
    fn load(
        log: &Path,
        count: usize,
        last: Option<Uuid>,
        notices: &[(Option<Uuid>, Notice)],
    ) -> Result<Self> {
        let tail = session::read_tail(log, count)?;
        let mut pages =
            Self { conversation: Conversation::new(tail.start == 0), ..Self::default() };
        let Some(end) = tail.records.iter().rposition(|record| Some(record.id) == last) else {
            ensure!(tail.start > 0, "{} has lost records that crab wrote to it", log.display());
            return Self::load(log, count.saturating_mul(GROWTH), last, notices);
        };
        let by_record: HashMap<_, _> =
            notices.chunk_by(|a, b| a.0 == b.0).map(|run| (run[0].0, run)).collect();
        for record in (tail.start == 0)
            .then_some(None)
            .into_iter()
            .chain(tail.records[..=end].iter().map(Some))
        {
            record.into_iter().for_each(|record| pages.apply(record));
            let following =
                by_record.get(&record.map(|record| record.id)).copied().unwrap_or_default();
            following.iter().for_each(|(_, notice)| pages.conversation.notice(notice));
        }
        pages.notices = notices.len();
        Ok(pages)
    }

    fn apply(&mut self, record: &Record) {
        self.conversation.apply(record);
        self.trace.apply(record);
        self.records += 1;
    }
}

impl Paging {
    pub fn holding(records: &[Arc<Record>]) -> Self {
        Self {
            held: records.len(),
            last: records.last().map(|record| record.id),
            ..Self::default()
        }
    }
}

impl Workbench {
    pub(super) fn page_after(&mut self, record: &Arc<Record>) {
        (self.paging.held, self.paging.last) = (self.paging.held + 1, Some(record.id));
        self.paging.loading.iter_mut().for_each(|loading| loading.records.push(record.clone()));
        let is_looking_back = self.reading.is_some()
            || self.focus == Pane::Trace
            || self.conversation.text.has_more_below();
        if self.paging.held > MOST_RECORDS && !is_looking_back {
            self.load_pages(TAIL_RECORDS);
        }
    }

    /// Called after each frame, when it is known what is in view.
    pub fn page_back_if_at_top(&mut self) {
        if self.conversation.is_at_top() || (self.focus == Pane::Trace && self.trace.is_at_top()) {
            self.page_back(self.paging.held.max(TAIL_RECORDS) * GROWTH);
        }
    }

    /// Does it at once if the panes hold the whole session, and else when they do.
    pub(super) fn with_whole_session(
        &mut self,
        then: impl FnOnce(&mut Self) + Send + Sync + 'static,
    ) {
        self.page_back(usize::MAX);
        match &mut self.paging.loading {
            Some(loading) => loading.waiting.push(Box::new(then)),
            None => then(self),
        }
    }

    fn page_back(&mut self, count: usize) {
        if !self.conversation.is_whole {
            self.load_pages(count);
        }
    }

    fn load_pages(&mut self, count: usize) {
        if self.paging.loading.is_some() || self.paging.has_failed {
            return;
        }
        self.paging.loading =
            Some(Loading { after: self.paging.last, records: Vec::new(), waiting: Vec::new() });
        let (session_id, log) = (
            self.session_id.clone(),
            self.project.sessions_folder().join(format!("{}.jsonl", self.session_id)),
        );
        let (last, notices) = (self.paging.last, self.conversation.notices.clone());
        self.in_background(
            move || Pages::load(&log, count, last, &notices),
            move |workbench, pages| {
                let Some(loading) = workbench
                    .paging
                    .loading
                    .take_if(|loading| workbench.session_id == session_id && loading.after == last)
                else {
                    return;
                };
                match pages {
                    Ok(pages) => workbench.turn_to(pages, &loading.records),
                    Err(error) => {
                        workbench.paging.has_failed = true;
                        workbench.complain(&error);
                    }
                }
                loading.waiting.into_iter().for_each(|then| workbench.with_whole_session(then));
            },
        );
    }

    fn turn_to(&mut self, mut pages: Pages, came_meanwhile: &[Arc<Record>]) {
        came_meanwhile.iter().for_each(|record| pages.apply(record));
        pages.conversation.take_over_from(&mut self.conversation, pages.notices);
        pages.trace.take_over_from(&self.trace);
        (self.conversation, self.trace, self.paging.held) =
            (pages.conversation, pages.trace, pages.records);
    }
}
