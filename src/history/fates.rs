//! What became of each turn's work, as a fold over all of a project's logs.

use std::collections::HashMap;
use std::sync::Arc;

use uuid::Uuid;

use crate::checkpoints::{FileChange, Saved};
use crate::log::{self, Body, ChangeCause, Changes, Commit, Record, parent_of};
use crate::project::{Part, Repository, Site, Store, Task, WorkTree};

/// A turn has the first of these that holds for any of its changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Fate {
    Committed,
    Kept,
    Undone,
    Dropped,
    Refused,
    NoChange,
}

const TYPES: [&str; 4] = ["changes", "review", "commit", "subagent"];

#[derive(Default)]
pub struct Fates {
    /// These go by the file's name, oldest first.
    work: HashMap<String, Vec<Work>>,
    /// Each session's reversals that a redo could take back, by the ids of their records.
    reversals: HashMap<String, Vec<Uuid>>,
    refused_turns: Vec<Uuid>,
    /// A subagent's calls go with the turn that started it.
    starters: HashMap<String, Uuid>,
    last_turns: HashMap<String, Uuid>,
    /// Each session's task, if it has one. A session whose log has gone is not among these.
    tasks: HashMap<String, Option<Uuid>>,
    repository: Option<Repository>,
}

/// What one turn has done to one file.
struct Work {
    turn: Uuid,
    /// It was made by this record, or last landed by it, in this session and work tree.
    record: Uuid,
    session: String,
    tree: Option<WorkTree>,
    task: Option<Uuid>,
    is_landed: bool,
    before: Option<Saved>,
    fate: Fate,
    undone_by: Option<Uuid>,
}

/// The fate of every call in a project.
pub struct CallFates {
    by_turn: HashMap<Uuid, Fate>,
    starters: HashMap<String, Uuid>,
    sessions: HashMap<String, Option<Uuid>>,
}

impl Fates {
    /// This blocks, and reads every log.
    pub fn of(store: &Store) -> CallFates {
        let sites = Site::all_of(store);
        let repository = sites.iter().find_map(|site| Repository::at(&site.root));
        let mut fates = Self { repository, ..Self::default() };
        let mut records = Vec::new();
        for stored in log::list(&store.path(Part::Sessions)) {
            if parent_of(&stored.id).is_none() {
                let session: Arc<str> = stored.id.as_str().into();
                let own: Vec<Record> = log::own_among(&stored.path, &TYPES).collect();
                records.extend(own.into_iter().rev().map(|record| (session.clone(), record)));
                fates.tasks.insert(stored.id, log::task_of(&stored.path).map(|task| task.id));
            }
        }
        records.sort_by_key(|(_, record)| record.ts);
        for (session, record) in &records {
            fates.apply(session, record);
        }
        let open = sites.iter().flat_map(|site| Task::all_at(site, store));
        fates.finish(&open.map(|task| task.id).collect::<Vec<_>>())
    }

    fn apply(&mut self, session: &str, record: &Record) {
        if let Some(turn) = record.turn {
            self.last_turns.insert(session.into(), turn);
        }
        match &record.body {
            Body::Changes(changes) => self.take_changes(session, record, changes),
            Body::Review(decisions) if decisions.hunks.iter().any(|hunk| !hunk.accepted) => {
                self.refused_turns.extend(record.turn);
            }
            Body::Commit(commit) => self.take_commit(session, commit),
            Body::Subagent { session_id, .. } => {
                self.starters.extend(record.turn.map(|turn| (session_id.clone(), turn)));
            }
            _ => {}
        }
    }

    fn take_changes(&mut self, session: &str, record: &Record, changes: &Changes) {
        let redone = match changes.cause {
            ChangeCause::Redo => self.reversals.get_mut(session).and_then(Vec::pop),
            _ => self.reversals.get(session).and_then(|it| it.last().copied()),
        };
        for file in &changes.checkpoint.files {
            match changes.cause {
                ChangeCause::Tool => self.add(session, record, changes, file),
                ChangeCause::Land => self.land(session, record, changes, file),
                ChangeCause::Redo | ChangeCause::PartialRedo => {
                    for work in self.work_on(file).filter(|it| it.undone_by == redone) {
                        if work.undone_by.take().is_some() {
                            work.fate = Fate::Kept;
                        }
                    }
                }
                _ => self.reverse(session, record, changes, file),
            }
        }
        let is_reversal = matches!(
            changes.cause,
            ChangeCause::Undo
                | ChangeCause::PartialUndo
                | ChangeCause::Revert
                | ChangeCause::Rewind(_)
        );
        if is_reversal {
            self.reversals.entry(session.into()).or_default().push(record.id);
        }
        self.take_models_commit(changes);
    }

    fn work_on(&mut self, file: &FileChange) -> std::slice::IterMut<'_, Work> {
        self.work.entry(file.path.clone()).or_default().iter_mut()
    }

    fn add(&mut self, session: &str, record: &Record, changes: &Changes, file: &FileChange) {
        let of_job = self.last_turns.get(session).filter(|_| changes.checkpoint.is_of_job);
        let Some(turn) = record.turn.or(of_job.copied()) else { return };
        let all = self.work.entry(file.path.clone()).or_default();
        // A scratch file, or a change that the turn has itself taken back, is no work.
        if let Some(last) = all.last().filter(|it| it.turn == turn && it.fate == Fate::Kept) {
            if last.before == file.after {
                all.pop();
            }
            return;
        }
        all.push(Work {
            turn,
            record: record.id,
            session: session.into(),
            tree: changes.work_tree.clone(),
            task: self.tasks.get(session).copied().flatten(),
            is_landed: false,
            before: file.before.clone(),
            fate: Fate::Kept,
            undone_by: None,
        });
    }

    /// A task's work goes on in the tree that takes it in, where it may be undone or committed.
    fn land(&mut self, session: &str, record: &Record, changes: &Changes, file: &FileChange) {
        let Some(landed) = &changes.landed else { return };
        let receiver = self.tasks.get(session).copied().flatten();
        for work in self.work_on(file).filter(|it| it.task == Some(landed.task.id)) {
            let is_to_land = if work.is_landed { Fate::Undone } else { Fate::Kept };
            if work.fate == is_to_land || (!work.is_landed && work.fate == Fate::Committed) {
                work.record = record.id;
                work.session = session.into();
                work.tree.clone_from(&changes.work_tree);
                work.before.clone_from(&file.before);
                work.fate = Fate::Kept;
                work.undone_by = None;
                work.is_landed = receiver.is_none();
                work.task = receiver.or(work.task);
            }
        }
    }

    /// Work of which a part is left in the file is still kept.
    fn reverse(&mut self, session: &str, record: &Record, changes: &Changes, file: &FileChange) {
        let is_in_force =
            |work: &&mut Work| work.fate == Fate::Kept && work.tree == changes.work_tree;
        let mut all: Vec<&mut Work> = self.work_on(file).filter(is_in_force).collect();
        let restored = all.iter().position(|work| work.before == file.after);
        // Around the user's own edits, the file is not as it was before.
        let named = all.iter().position(|work| match changes.cause {
            ChangeCause::Undo => work.session == session && Some(work.record) >= changes.undoes,
            ChangeCause::Rewind(prompt) => work.session == session && work.record > prompt,
            _ => false,
        });
        let Some(first) = named.or(restored) else { return };
        for work in all.iter_mut().skip(first).filter(|it| named.is_none() || it.session == session)
        {
            work.fate = if record.turn == Some(work.turn) { Fate::Refused } else { Fate::Undone };
            work.undone_by = Some(record.id);
        }
    }

    fn take_commit(&mut self, session: &str, commit: &Commit) {
        if let Some(task) = commit.branch_of {
            let all = self.work.values_mut().flatten();
            for work in all.filter(|it| it.task == Some(task) && it.fate == Fate::Kept) {
                work.fate = Fate::Committed;
                work.is_landed = true;
            }
            return;
        }
        let task = self.tasks.get(session).copied().flatten();
        for name in &commit.files {
            self.commit(name, |work| work.task.filter(|_| !work.is_landed) == task);
        }
    }

    /// The log has only the two ends of a commit that a command has made.
    fn take_models_commit(&mut self, changes: &Changes) {
        let checkpoint = &changes.checkpoint;
        let Some([old, new]) = &checkpoint.head else { return };
        let line = checkpoint.command.as_deref().unwrap_or_default();
        let are_ids = [old, new].iter().all(|id| id.bytes().all(|it| it.is_ascii_hexdigit()));
        if are_ids && line.split_whitespace().any(|word| word == "commit") {
            let arguments = ["diff-tree", "-r", "--name-only", "-z", old, new];
            let names = self.repository.as_ref().and_then(|it| it.ask(&arguments));
            for name in String::from_utf8_lossy(&names.unwrap_or_default()).split('\0') {
                self.commit(name, |work| work.tree == changes.work_tree);
            }
        }
    }

    fn commit(&mut self, name: &str, is_here: impl Fn(&Work) -> bool) {
        for work in self.work.get_mut(name).into_iter().flatten() {
            if work.fate == Fate::Kept && is_here(work) {
                work.fate = Fate::Committed;
            }
        }
    }

    fn finish(self, open_tasks: &[Uuid]) -> CallFates {
        let mut by_turn: HashMap<Uuid, Fate> =
            self.refused_turns.iter().map(|&turn| (turn, Fate::Refused)).collect();
        for work in self.work.values().flatten() {
            let is_gone = !work.is_landed && work.task.is_some_and(|it| !open_tasks.contains(&it));
            let fate = if is_gone && work.fate <= Fate::Kept { Fate::Dropped } else { work.fate };
            let of_turn = by_turn.entry(work.turn).or_insert(fate);
            *of_turn = fate.min(*of_turn);
        }
        CallFates { by_turn, starters: self.starters, sessions: self.tasks }
    }
}

impl CallFates {
    /// Returns `None` if the session's log is not in this project.
    pub fn of(&self, session: &str, turn: &str) -> Option<Fate> {
        self.sessions.get(parent_of(session).unwrap_or(session))?;
        let turn = self.starters.get(session).copied().or_else(|| turn.parse().ok());
        Some(turn.and_then(|turn| self.by_turn.get(&turn)).copied().unwrap_or(Fate::NoChange))
    }
}
