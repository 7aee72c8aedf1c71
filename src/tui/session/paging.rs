//! The panes hold only the end of a long session. This reads more of it from the log.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use uuid::Uuid;

use super::SessionView;
use super::message::ViewMessage;
use crate::log::{self, Record, TAIL_RECORDS};
use crate::project::Project;
use crate::protocol::{Notice, SessionId};
use crate::tui::effect::Effect;
use crate::tui::input::Action;
use crate::tui::look::Pane;
use crate::tui::terminal::external;

/// Beyond this many records, the oldest are let go while the user is not looking at them.
const MOST_RECORDS: usize = 20 * TAIL_RECORDS;
const GROWTH: usize = 5;

#[derive(Default)]
pub struct Paging {
    /// The panes hold this many records.
    held: usize,
    pub last: Option<Uuid>,
    loading: Option<Loading>,
    /// After a failure, the panes stay as they are.
    has_failed: bool,
}

struct Loading {
    /// This was the last record when the loading began.
    after: Uuid,
    /// These records have come since.
    records: Vec<Arc<Record>>,
    /// These wait for the whole session.
    waiting: Vec<WholeSessionStep>,
}

/// Something that can be done only once the panes hold the whole session.
pub enum WholeSessionStep {
    OpenPager,
    Search,
    /// Shows the record in which a search of the sessions has found its text.
    ShowHit(Uuid),
    TopOfConversation,
    TopOfTrace,
}

/// Panes that have been made afresh from the log.
pub struct LoadedPages {
    pages: Result<SessionView>,
    /// They end with this record, and have this many of the notices.
    last: Uuid,
    notices_had: usize,
}

impl Paging {
    pub fn note(&mut self, record: &Arc<Record>) {
        self.held += 1;
        self.last = Some(record.id);
        if let Some(loading) = &mut self.loading {
            loading.records.push(record.clone());
        }
    }

    fn holds_too_many(&self) -> bool {
        self.held > MOST_RECORDS
    }

    /// Returns the record to read up to, or `None` if nothing is to be read now.
    fn start_loading(&mut self) -> Option<Uuid> {
        let after = self.last.filter(|_| self.loading.is_none() && !self.has_failed)?;
        self.loading = Some(Loading { after, records: Vec::new(), waiting: Vec::new() });
        Some(after)
    }

    fn waiting(&mut self) -> Option<&mut Vec<WholeSessionStep>> {
        self.loading.as_mut().map(|loading| &mut loading.waiting)
    }

    fn finish_loading(&mut self, after: Uuid, has_succeeded: bool) -> Option<Loading> {
        self.has_failed = !has_succeeded;
        self.loading.take_if(|loading| loading.after == after)
    }
}

impl SessionView {
    /// Reads further back if the user has reached the top, and lets old records go if they are at
    /// the end. It is called after each frame, when it is known what is in view.
    pub fn page(&mut self, focus: Pane) -> Effect {
        let is_at_top =
            self.conversation.is_at_top() || (focus == Pane::Trace && self.trace.is_at_top());
        if is_at_top && !self.conversation.is_whole {
            self.load_pages(self.paging.held.max(TAIL_RECORDS) * GROWTH)
        } else if focus == Pane::Trace {
            Effect::None
        } else {
            self.let_old_records_go()
        }
    }

    pub fn let_old_records_go(&mut self) -> Effect {
        let is_looking_back = self.reading.is_some() || self.conversation.text.has_more_below();
        if self.paging.holds_too_many() && !is_looking_back {
            self.load_pages(TAIL_RECORDS)
        } else {
            Effect::None
        }
    }

    /// Makes the panes afresh from the last `count` records, in the background.
    fn load_pages(&mut self, count: usize) -> Effect {
        let Some(last) = self.paging.start_loading() else { return Effect::None };
        let id = self.id.clone();
        let project = self.project.clone();
        let notices = self.conversation.notices.clone();
        Effect::background(move || {
            let pages = Self::read_back(id, &project, count, last, &notices);
            let loaded = LoadedPages { pages, last, notices_had: notices.len() };
            Effect::ToView(ViewMessage::PagesLoaded(loaded.into()))
        })
    }

    /// This stops after the record `last`, since the log may be ahead of the workbench.
    fn read_back(
        id: SessionId,
        project: &Project,
        count: usize,
        last: Uuid,
        notices: &[(Option<Uuid>, Notice)],
    ) -> Result<Self> {
        let tail = log::read_tail_until(&project.log_of(&id), count, last)?;
        let mut pages = Self::new(id, project, &[], tail.start == 0);
        let by_record: HashMap<_, _> =
            notices.chunk_by(|a, b| a.0 == b.0).map(|run| (run[0].0, run)).collect();
        let before_first = (tail.start == 0).then_some(None);
        for record in before_first.into_iter().chain(tail.records.iter().map(Some)) {
            if let Some(record) = record {
                pages.apply(record);
            }
            let following =
                by_record.get(&record.map(|record| record.id)).copied().unwrap_or_default();
            for (_, notice) in following.iter() {
                pages.conversation.notice(notice);
            }
        }
        Ok(pages)
    }

    /// Takes the step at once if the panes hold the whole session, and else when they do.
    pub(super) fn with_whole_session(&mut self, step: WholeSessionStep) -> Effect {
        let loading =
            if self.conversation.is_whole { Effect::None } else { self.load_pages(usize::MAX) };
        match self.paging.waiting() {
            Some(waiting) => {
                waiting.push(step);
                loading
            }
            None => self.take_step(step),
        }
    }

    fn take_step(&mut self, step: WholeSessionStep) -> Effect {
        match step {
            WholeSessionStep::OpenPager => {
                let text = self.conversation.plain_text();
                Effect::lend_terminal(move || {
                    external::page(&text).err().map(Effect::flash_error).into()
                })
            }
            WholeSessionStep::Search => self.search_afresh(),
            WholeSessionStep::ShowHit(record) => {
                if self.conversation.scroll_to(record) {
                    Effect::Flash(None)
                } else {
                    Effect::flash("the match is in a title, or in a part that was rewound")
                }
            }
            WholeSessionStep::TopOfConversation => {
                self.conversation.travel(Action::Top);
                Effect::None
            }
            WholeSessionStep::TopOfTrace => {
                self.trace.act(Action::Top);
                Effect::None
            }
        }
    }

    pub(super) fn turn_to(
        &mut self,
        LoadedPages { pages, last, notices_had }: LoadedPages,
    ) -> Effect {
        let Some(loading) = self.paging.finish_loading(last, pages.is_ok()) else {
            return Effect::None;
        };
        let complaint = match pages {
            Ok(mut pages) => {
                for record in &loading.records {
                    pages.apply(record);
                }
                self.take_panes_of(pages, notices_had);
                Effect::None
            }
            Err(error) => Effect::complain(error),
        };
        let mut effect = Effect::None;
        for step in loading.waiting {
            effect = effect.and(self.with_whole_session(step));
        }
        effect.and(complaint)
    }

    fn take_panes_of(&mut self, mut pages: Self, notices_had: usize) {
        pages.conversation.take_over_from(&mut self.conversation, notices_had);
        for job in self.status.ended_jobs.iter() {
            pages.conversation.mark_job(job);
        }
        pages.trace.take_over_from(&self.trace);
        self.conversation = pages.conversation;
        self.transcript = pages.transcript;
        self.trace = pages.trace;
        self.paging = pages.paging;
    }
}
