//! The sessions that are open and do not show, and what they add up to with the one that does.

use std::collections::HashMap;

use crate::log::{Totals, parent_of};
use crate::protocol::SessionId;
use crate::tui::browser::RosterRow;
use crate::tui::look::Pane;
use crate::tui::session::SessionView;

#[derive(Default)]
pub struct Roster {
    pub others: Vec<SessionView>,
    /// These are the sessions of the latest race.
    pub race: Vec<SessionId>,
    /// The user was here before they went to the first waiting question.
    pub way_back: Option<(SessionId, Pane)>,
    /// A session that has closed still counts towards the total.
    closed: HashMap<SessionId, Totals>,
}

impl Roster {
    /// Returns all the sessions, in the order in which they were opened.
    pub fn with<'a>(&'a self, shown: &'a SessionView) -> Vec<&'a SessionView> {
        let mut all: Vec<_> = self.others.iter().chain([shown]).collect();
        all.sort_by_key(|view| view.opened);
        all
    }

    /// With one plain session, the workbench shows nothing of the roster.
    pub fn is_in_use(&self, shown: &SessionView) -> bool {
        !self.others.is_empty() || shown.status.task.is_some()
    }

    pub fn add(&mut self, view: SessionView) {
        self.closed.remove(&view.id);
        self.others.push(view);
    }

    pub fn take(&mut self, id: &str) -> Option<SessionView> {
        self.others.iter().position(|view| view.id == id).map(|at| self.others.remove(at))
    }

    pub fn count_closed(&mut self, view: &SessionView) {
        self.race.retain(|id| *id != view.id);
        self.closed.insert(view.id.clone(), view.trace.totals);
    }

    /// Returns the others that the user has been in, the latest first.
    pub fn latest_first(&self) -> Vec<SessionId> {
        let mut visited: Vec<_> =
            self.others.iter().filter(|view| view.last_shown.is_some()).collect();
        visited.sort_by_key(|view| std::cmp::Reverse(view.last_shown));
        visited.into_iter().map(|view| view.id.clone()).collect()
    }

    /// Returns the sessions that have a question, the oldest question first.
    pub fn waiting<'a>(&'a self, shown: &'a SessionView) -> Vec<&'a SessionView> {
        let mut waiting = self.with(shown);
        waiting.retain(|view| view.status.question.is_some());
        waiting.sort_by_key(|view| view.status.question);
        waiting
    }

    /// A subagent's cost is in its parent's.
    pub fn total(&self, shown: &SessionView) -> Totals {
        let open = self.others.iter().chain([shown]).map(|view| (&view.id, &view.trace.totals));
        let all = open.chain(self.closed.iter().filter(|(id, _)| **id != shown.id));
        all.filter(|(id, _)| parent_of(id).is_none())
            .fold(Totals::default(), |sum, (_, it)| sum.plus(*it))
    }

    pub fn rows(&self, shown: &SessionView) -> Vec<RosterRow> {
        let row = |view: &SessionView| {
            let (state, doing) =
                view.progress.state(&view.status, view.review.subject(), view.is_busy());
            let figures = [view.progress.tally(), view.trace.totals.hit_rate(), view.cost()];
            RosterRow { id: view.id.clone(), name: view.name(), state, doing, figures }
        };
        self.with(shown).into_iter().filter(|_| self.is_in_use(shown)).map(row).collect()
    }

    /// Returns the race's sessions, each with whether an open session has landed it.
    pub fn racers<'a>(
        &'a self,
        shown: &'a SessionView,
    ) -> impl Iterator<Item = (&'a SessionView, bool)> {
        let all = self.with(shown);
        let is_landed = |id: &SessionId| {
            let undoable = all.iter().flat_map(|view| view.timeline.undoable());
            undoable
                .filter_map(|group| group.checkpoints[0].landed.as_ref())
                .any(|it| it.session_id == *id)
        };
        let racers = all.iter().filter(|view| self.race.contains(&view.id));
        racers.map(|view| (*view, is_landed(&view.id))).collect::<Vec<_>>().into_iter()
    }
}
