//! Lists the agents of all projects: live sessions, tasks that are not landed, and sessions that
//! have ended with nobody there.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;

use super::sockets::{Greeted, RunFolder};
use super::wire::{Hello, PROTOCOL};
use crate::config::Home;
use crate::history::{SessionIndex, StoredSession};
use crate::log::{self, CheckVerdict, Log, Outcome, Totals, parent_of};
use crate::project::{Project, Site, Store, Task, Unseen};
use crate::protocol::SessionId;
use crate::text::excerpt;

const LONGEST_NAME: usize = 40;

pub struct Survey {
    /// These are in order of project, and then the oldest first.
    pub rows: Vec<AgentRow>,
    /// This many hosts are there, and have not answered.
    pub silent_hosts: usize,
}

#[derive(Clone)]
pub struct AgentRow {
    pub id: SessionId,
    pub name: String,
    pub project: Project,
    pub is_task: bool,
    pub state: AgentState,
    pub checks: Option<CheckVerdict>,
    pub holder: Holder,
    pub totals: Totals,
}

#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum AgentState {
    Working,
    NeedsYou,
    Ready,
    Failed,
    Interrupted,
    Idle,
}

/// Who has the session open.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Holder {
    Nobody,
    Workbench,
    Detached,
    OtherVersion,
    /// It is a script, an editor, or a crab that does not answer.
    Other,
}

/// The sessions of one project that may get a row.
#[derive(Default)]
struct Candidates<'a> {
    hosts: Vec<&'a Hello>,
    tasks: Vec<Task>,
    unseen: Vec<(SessionId, Unseen)>,
}

impl Survey {
    /// This blocks.
    pub fn take(home: &Home) -> Self {
        let (greeted, silent_hosts) = RunFolder::of(home).greet_all();
        let hellos: Vec<Hello> = greeted.into_iter().map(|Greeted { hello, .. }| hello).collect();
        let mut by_root = BTreeMap::<PathBuf, Candidates>::new();
        for hello in &hellos {
            by_root.entry(hello.root.clone()).or_default().hosts.push(hello);
        }
        for store in Store::all(home) {
            for site in Site::all_of(&store) {
                for task in Task::all_at(&site, &store) {
                    by_root.entry(site.root.clone()).or_default().tasks.push(task);
                }
            }
            for (id, unseen) in Unseen::all(&store) {
                by_root.entry(unseen.root.clone()).or_default().unseen.push((id, unseen));
            }
        }
        let mut rows = Vec::new();
        for (root, candidates) in by_root.iter().filter(|(root, _)| root.is_dir()) {
            rows.extend(candidates.rows(&Project::rooted_at(root, home)));
        }
        Self { rows, silent_hosts }
    }
}

impl Candidates<'_> {
    fn rows(&self, project: &Project) -> Vec<AgentRow> {
        let entries = SessionIndex::open(project).map(|index| index.entries).unwrap_or_default();
        let mut tasks_met = HashSet::new();
        let mut rows = Vec::new();
        for entry in entries.iter().filter(|entry| parent_of(&entry.listing.id).is_none()) {
            let id = &entry.listing.id;
            let host = self.hosts.iter().copied().find(|hello| hello.has(id));
            let task = entry.summary.task.as_ref().filter(|task| self.tasks.contains(task));
            let is_latest_of_task = task.is_some_and(|task| tasks_met.insert(task.id));
            let unseen = self.unseen.iter().find(|(unseen, _)| unseen == id);
            if host.is_none() && !is_latest_of_task && unseen.is_none() {
                continue;
            }
            let row = row_of(entry, task, host, project);
            let has_texts = unseen.is_some_and(|(_, unseen)| !unseen.texts.is_empty());
            let is_wanted = match task {
                _ if host.is_some() || has_texts => true,
                Some(task) => row.state == AgentState::Interrupted || !task.is_landed(project),
                // Its task has been dropped.
                None if entry.summary.task.is_some() => false,
                None => row.state != AgentState::Idle,
            };
            if is_wanted {
                // A session's id has its time only to the second, and a task's has it exactly.
                let second = id.rsplit_once('-').map(|(time, _)| time);
                rows.push(((second, task.map(|task| task.id)), row));
            } else if row.holder == Holder::Nobody {
                Unseen::take(&project.store, id);
            }
        }
        // A session that only waited for a landing's review may never get a log.
        for (id, unseen) in &self.unseen {
            let is_open = self.hosts.iter().any(|hello| hello.has(id));
            if !is_open && unseen.texts.is_empty() && !project.log_of(id).exists() {
                Unseen::take(&project.store, id);
            }
        }
        rows.sort_by_key(|(started, _)| *started);
        rows.into_iter().map(|(_, row)| row).collect()
    }
}

fn row_of(
    entry: &StoredSession,
    task: Option<&Task>,
    host: Option<&Hello>,
    project: &Project,
) -> AgentRow {
    let StoredSession { listing, summary, .. } = entry;
    let holder = match host {
        None if Log::is_held(&listing.path) => Holder::Other,
        None => Holder::Nobody,
        Some(hello) if hello.protocol != PROTOCOL => Holder::OtherVersion,
        Some(hello) if !hello.can_be_joined => Holder::Other,
        Some(hello) if hello.is_detached => Holder::Detached,
        Some(_) => Holder::Workbench,
    };
    let open = host.iter().flat_map(|hello| &hello.sessions);
    let family: Vec<_> =
        open.filter(|it| parent_of(&it.id).unwrap_or(&it.id) == listing.id).collect();
    // A task that was cut off as it started has its prompt for a title, and no turn.
    let unstarted = (task.is_some() && !summary.title.is_empty()).then_some(Outcome::Interrupted);
    let state = match log::last_outcome(&listing.path).or(unstarted) {
        _ if family.iter().any(|open| open.needs_user) => AgentState::NeedsYou,
        _ if family.iter().any(|open| open.has_turn) => AgentState::Working,
        Some(Outcome::Interrupted) if host.is_none() && holder == Holder::Other => {
            AgentState::Working
        }
        Some(Outcome::Interrupted) => AgentState::Interrupted,
        None | Some(Outcome::Aborted) => AgentState::Idle,
        Some(Outcome::Ok) if task.is_none() && host.is_some() => AgentState::Idle,
        Some(Outcome::Ok) if host.is_some() && task.is_some_and(|it| it.is_landed(project)) => {
            AgentState::Idle
        }
        Some(Outcome::Ok) => AgentState::Ready,
        Some(_) => AgentState::Failed,
    };
    // The log of a long session that has no checks would be read to its start.
    let checks = task.and_then(|_| log::last_verdict(&listing.path));
    AgentRow {
        id: listing.id.clone(),
        name: task
            .map_or_else(|| excerpt(&summary.heading(), LONGEST_NAME), |task| task.name.clone()),
        project: project.clone(),
        is_task: task.is_some(),
        state,
        checks,
        holder,
        totals: summary.totals_with_subagents,
    }
}
