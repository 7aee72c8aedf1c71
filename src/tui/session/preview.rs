//! A stored session, read for a look at it and not opened.

use std::collections::VecDeque;
use std::sync::Arc;

use anyhow::Result;
use uuid::Uuid;

use super::SessionView;
use super::review::ChangesScope;
use crate::checkpoints::NetChange;
use crate::log::{self, ChangeSelection, Timeline, Totals};
use crate::project::Project;
use crate::protocol::SessionId;

/// A preview shows the last so many records, or as many on each side of a search's hit.
const PREVIEWED_RECORDS: usize = 1_000;

impl SessionView {
    /// Reads a stored session, around the record `hit` if there is one. This blocks.
    pub fn preview(id: SessionId, project: &Project, hit: Option<Uuid>) -> Result<Self> {
        let mut timeline = Timeline::default();
        let mut totals = Totals::default();
        let mut shown = VecDeque::new();
        let mut has_hit = false;
        let log = project.log_of(&id);
        // A new session has none yet.
        if !log.exists() {
            return Ok(Self::new(id, project, &[], true));
        }
        log::visit(&log, 0..u64::MAX, |record, _| {
            timeline.apply(&record);
            totals.add_with_subagents(&record.body);
            has_hit |= Some(record.id) == hit;
            if shown.len() < PREVIEWED_RECORDS * (1 + usize::from(has_hit)) {
                shown.push_back(Arc::new(record));
            }
            if !has_hit && shown.len() == PREVIEWED_RECORDS {
                shown.pop_front();
            }
        })?;
        let is_whole = shown.len() + 1 < PREVIEWED_RECORDS;
        let mut view = Self::new(id, project, shown.make_contiguous(), is_whole);
        view.trace.totals = totals;
        view.is_replayed = true;
        view.review.scope = ChangesScope::Session;
        if let Some(record) = hit {
            view.conversation.scroll_to(record);
        }
        let changes =
            NetChange::of(project, timeline.all.iter().map(|it| &it.checkpoint))?.changes();
        // A preview does without the colours that this would load.
        view.review
            .show_changes(timeline.has_changes().then_some(changes), ChangeSelection::Nothing);
        Ok(view)
    }
}
