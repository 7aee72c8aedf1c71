//! The sessions that are open and do not show, and what they add up to with the one that does.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use crate::log::{Outcome, Totals, parent_of};
use crate::project::Project;
use crate::protocol::SessionId;
use crate::remote::{AgentRow, AgentState, Holder};
use crate::tui::browser::RosterRow;
use crate::tui::look::{Pane, Role};
use crate::tui::session::SessionView;

#[derive(Default)]
pub struct Roster {
    pub others: Vec<SessionView>,
    /// These are the agents of all projects as they were last listed. Some are among the sessions.
    pub listed: Vec<AgentRow>,
    /// This is the main work tree of the workbench's own project.
    root: PathBuf,
    /// The user has gone to these tasks since they last finished.
    pub attended: HashSet<SessionId>,
    /// The user was here before they went to the first waiting question.
    pub way_back: Option<(SessionId, Pane)>,
    /// A session that has closed still counts towards the total.
    closed: HashMap<SessionId, Totals>,
}

pub struct FinishedTask {
    pub id: SessionId,
    /// It has a change to land. Otherwise there are only its words to read.
    pub has_work: bool,
    pub is_open: bool,
}

impl Roster {
    pub fn new(project: &Project) -> Self {
        Self { root: project.main_root.clone(), ..Self::default() }
    }

    /// Returns the project's name, unless it is the workbench's own.
    pub fn foreign_name(&self, project: &Project) -> Option<String> {
        (project.main_root != self.root).then(|| project.name())
    }

    pub fn name_of(&self, row: &AgentRow) -> String {
        match self.foreign_name(&row.project) {
            Some(project) => format!("{project}/{}", row.name),
            None => row.name.clone(),
        }
    }

    /// Their cost counts towards the total from now on, as a closed session's does.
    pub fn set_listed(&mut self, rows: Vec<AgentRow>, shown: &SessionView) {
        for row in rows.iter().filter(|row| row.state == AgentState::Working) {
            self.attended.remove(&row.id);
        }
        self.listed = rows;
        let totals: Vec<_> = self.unjoined(shown).map(|row| (row.id.clone(), row.totals)).collect();
        self.closed.extend(totals);
    }

    /// Returns the agents that are listed, and that the workbench has not joined.
    pub fn unjoined<'a>(&'a self, shown: &'a SessionView) -> impl Iterator<Item = &'a AgentRow> {
        let is_joined = move |id: &str| self.others.iter().chain([shown]).any(|view| view.id == id);
        self.listed.iter().filter(move |row| !is_joined(&row.id))
    }

    /// Returns all the sessions, in the order in which they were opened.
    pub fn with<'a>(&'a self, shown: &'a SessionView) -> Vec<&'a SessionView> {
        let mut all: Vec<_> = self.others.iter().chain([shown]).collect();
        all.sort_by_key(|view| view.opened);
        all
    }

    /// With one plain session, the workbench shows nothing of the roster.
    pub fn is_in_use(&self, shown: &SessionView) -> bool {
        !self.others.is_empty()
            || shown.status.task.is_some()
            || self.unjoined(shown).next().is_some()
    }

    pub fn add(&mut self, view: SessionView) {
        self.closed.remove(&view.id);
        self.others.push(view);
    }

    pub fn take(&mut self, id: &str) -> Option<SessionView> {
        self.others.iter().position(|view| view.id == id).map(|at| self.others.remove(at))
    }

    pub fn count_closed(&mut self, view: &SessionView) {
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

    /// Returns the tasks that have finished, and wait for the user behind the questions.
    pub fn finished(&self, shown: &SessionView) -> Vec<FinishedTask> {
        let mut finished = Vec::new();
        for view in self.with(shown) {
            let status = &view.status;
            let is_task = status.task.is_some() && status.agent_name.is_none();
            if !is_task || view.is_busy() || status.question.is_some() || status.is_landed {
                continue;
            }
            let has_work = match view.progress.last_outcome {
                None | Some(Outcome::Aborted | Outcome::Interrupted) => continue,
                Some(Outcome::Ok) => view.timeline.has_changes(),
                Some(_) => false,
            };
            finished.push(FinishedTask { id: view.id.clone(), has_work, is_open: true });
        }
        for row in self.unjoined(shown).filter(|row| row.is_task && row.holder == Holder::Nobody) {
            if matches!(row.state, AgentState::Ready | AgentState::Failed) {
                let has_work = row.state == AgentState::Ready;
                finished.push(FinishedTask { id: row.id.clone(), has_work, is_open: false });
            }
        }
        finished.retain(|task| !self.attended.contains(&task.id));
        finished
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
            let foreign = view.foreign.as_ref().map(|_| view.project());
            RosterRow {
                id: view.id.clone(),
                name: view.name(),
                state,
                doing,
                figures,
                is_open: true,
                foreign,
            }
        };
        if !self.is_in_use(shown) {
            return Vec::new();
        }
        let mut rows: Vec<RosterRow> = self.with(shown).into_iter().map(row).collect();
        rows.extend(self.unjoined(shown).map(|row| self.row_of(row)));
        rows.sort_by_cached_key(|row| row.foreign.as_ref().map(|it| it.main_root.clone()));
        rows
    }

    fn row_of(&self, row: &AgentRow) -> RosterRow {
        let (role, state) = match row.state {
            AgentState::Working => (Role::Key, "working"),
            AgentState::NeedsYou => (Role::BorderWaiting, "needs you"),
            AgentState::Ready => (Role::Success, "done"),
            AgentState::Failed => (Role::Error, "failed"),
            AgentState::Interrupted => (Role::Warning, "interrupted"),
            AgentState::Idle => (Role::Warning, "stopped"),
        };
        let doing = match row.holder {
            Holder::OtherVersion => "another version",
            Holder::Other => "in another crab",
            _ => &row.checks.map(|verdict| format!("checks {verdict}")).unwrap_or_default(),
        };
        RosterRow {
            id: row.id.clone(),
            name: self.name_of(row),
            state: (role, state.into()),
            doing: doing.into(),
            figures: [String::new(), row.totals.hit_rate(), row.totals.cost_text()],
            is_open: false,
            foreign: self.foreign_name(&row.project).map(|_| row.project.clone()),
        }
    }
}
