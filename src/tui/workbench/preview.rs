//! Shows the session that is selected in the browser.

use std::collections::VecDeque;
use std::path::Path;

use anyhow::Result;
use uuid::Uuid;

use super::Workbench;
use super::latest::Latest;
use crate::session::{self, Timeline, Totals};
use crate::tui::layout::Pane;
use crate::tui::panes::review::{DiffView, ReviewPane};
use crate::tui::panes::{Conversation, Trace};
use crate::workspace::Project;
use crate::workspace::checkpoints::NetChange;

/// The last so many, or as many each side of a search's hit.
const PREVIEWED_RECORDS: usize = 1_000;

/// Another session, in panes of its own, so that the open one goes on undisturbed.
#[derive(Default)]
pub struct Preview {
    pub conversation: Conversation,
    pub trace: Trace,
    pub review: ReviewPane,
}

impl Preview {
    fn load(project: &Project, log: &Path, hit: Option<Uuid>) -> Result<Self> {
        let (mut timeline, mut totals, mut shown, mut has_hit) =
            (Timeline::default(), Totals::default(), VecDeque::new(), false);
        session::visit(log, 0..u64::MAX, |record, _| {
            timeline.apply(&record);
            totals.add(&record.body);
            has_hit |= Some(record.id) == hit;
            if shown.len() < PREVIEWED_RECORDS * (1 + usize::from(has_hit)) {
                shown.push_back(record);
            }
            if !has_hit && shown.len() == PREVIEWED_RECORDS {
                shown.pop_front();
            }
        })?;
        let mut preview = Self {
            conversation: Conversation::new(shown.len() + 1 < PREVIEWED_RECORDS),
            ..Self::default()
        };
        for record in shown {
            preview.conversation.apply(&record);
            preview.trace.apply(&record);
        }
        preview.trace.totals = totals;
        hit.into_iter().for_each(|record| _ = preview.conversation.scroll_to(record));
        let changes =
            NetChange::of(project, timeline.all.iter().map(|changes| &changes.checkpoint))?
                .changes();
        preview.review.changes = timeline.has_changes().then(|| DiffView::new(changes, true));
        preview.review.shows_whole_session = true;
        Ok(preview)
    }
}

impl Workbench {
    pub(super) fn preview_selection(&mut self) {
        let selected = self.sessions.selected().filter(|(entry, _)| {
            self.focus == Pane::Sessions && entry.listing.id != self.session_id
        });
        let wanted = selected.map(|(entry, hit)| {
            (entry.listing.path.clone(), entry.listing.length, hit.as_ref().map(|hit| hit.record))
        });
        if std::mem::replace(&mut self.previewed, wanted.clone()) == wanted {
            return;
        }
        let Some((log, _, hit)) = wanted.clone() else { return self.preview = None };
        let project = self.project.clone();
        Latest::run(
            self,
            |it| &mut it.lanes.preview,
            move || Preview::load(&project, &log, hit),
            move |workbench, preview| {
                if workbench.previewed == wanted {
                    workbench.preview = preview
                        .inspect_err(|error| workbench.flash = Some(format!("{error:#}")))
                        .ok();
                }
            },
        );
    }
}
