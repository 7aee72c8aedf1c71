//! What agents have done to a work tree's files that may not be committed yet, by their logs.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use chrono::{DateTime, TimeDelta, Utc};
use uuid::Uuid;

use crate::checkpoints::{Checkpoint, Contents, FileChange};
use crate::log::{self, Body, Changes, Log, Outcome, StoredLog};
use crate::project::{Git, Project, Task, uncommitted_paths};

const OLDEST: TimeDelta = TimeDelta::days(30);

#[derive(Default)]
pub struct AgentsWork {
    /// Each goes by its record's time and id.
    steps: BTreeMap<(DateTime<Utc>, Uuid), Step>,
    /// This many other sessions have a part in it.
    pub other_sessions: usize,
}

struct Step {
    changes: Arc<Changes>,
    /// The user has accepted the changes to these files in a review.
    accepted: HashSet<String>,
}

impl AgentsWork {
    /// Takes all of one session's work, and what others have done to files that are uncommitted
    /// now. A session that is still open commits for itself, unless this one has nothing.
    pub fn of(project: &Project, session: &str) -> Result<Self> {
        let mut work =
            Self { steps: steps_in(&project.log_of(session), project), ..Self::default() };
        let has_own = work.checkpoints().any(Checkpoint::is_change);
        let is_free = |log: &StoredLog| {
            let is_at_work = || log::last_outcome(&log.path) == Some(Outcome::Interrupted);
            !Log::is_held(&log.path) || !(has_own || is_at_work())
        };
        work.add_others(project, |log| log.id != session && is_free(log))?;
        Ok(work)
    }

    /// Takes only the landings of one task.
    pub fn of_task(project: &Project, task: &Task) -> Result<Self> {
        let mut work = Self::default();
        work.add_others(project, |_| true)?;
        let is_its = |step: &Step| step.changes.landed.as_ref().is_some_and(|it| it.task == *task);
        work.steps.retain(|_, step| is_its(step));
        work.other_sessions = 0;
        Ok(work)
    }

    pub fn checkpoints(&self) -> impl Iterator<Item = &Checkpoint> {
        self.steps.values().map(|step| &step.changes.checkpoint)
    }

    /// Returns each change to a file, with whether the user has accepted it.
    pub fn file_changes(&self) -> Vec<(&FileChange, bool)> {
        let mut all = Vec::new();
        for Step { changes, accepted } in self.steps.values() {
            for file in &changes.checkpoint.files {
                all.push((file, changes.is_accepted || accepted.contains(&file.path)));
            }
        }
        all
    }

    fn add_others(
        &mut self,
        project: &Project,
        is_wanted: impl Fn(&StoredLog) -> bool,
    ) -> Result<()> {
        let mut logs = log::list(&project.sessions_folder());
        logs.retain(|log| log::parent_of(&log.id).is_none() && log.modified > Utc::now() - OLDEST);
        logs.retain(is_wanted);
        let Some(repository) = project.repository.as_ref().filter(|_| !logs.is_empty()) else {
            return Ok(());
        };
        let paths = uncommitted_paths(&Git::of(repository))?;
        let uncommitted: HashSet<String> =
            paths.iter().map(|path| project.name_of(&project.root.join(path))).collect();
        let contents = Contents::open(project)?;
        let is_of_use = |file: &&FileChange| {
            uncommitted.contains(&file.path)
                && [&file.before, &file.after].iter().all(|saved| contents.of(saved).is_ok())
        };
        // A fork repeats its parent's records.
        let mut known: HashSet<Uuid> = self.steps.keys().map(|(_, id)| *id).collect();
        for log in logs {
            let earlier_steps = self.steps.len();
            for (key, Step { changes, accepted }) in steps_in(&log.path, project) {
                let files: Vec<_> =
                    changes.checkpoint.files.iter().filter(is_of_use).cloned().collect();
                if !files.is_empty() && known.insert(key.1) {
                    let checkpoint = Checkpoint { files, ..Checkpoint::default() };
                    let changes = Changes { checkpoint, ..Arc::unwrap_or_clone(changes) }.into();
                    self.steps.insert(key, Step { changes, accepted });
                }
            }
            self.other_sessions += usize::from(self.steps.len() > earlier_steps);
        }
        Ok(())
    }
}

fn steps_in(log: &Path, project: &Project) -> BTreeMap<(DateTime<Utc>, Uuid), Step> {
    let mut steps = BTreeMap::new();
    // A command's changes are reviewed after they are logged.
    let mut reviewed = HashSet::new();
    let mut later = DateTime::<Utc>::MAX_UTC;
    for record in log::backwards_among(log, &["changes", "review"]) {
        match record.body {
            Body::Review(decisions) => reviewed.extend(decisions.written.iter().cloned()),
            Body::Changes(changes)
                if changes.work_tree.as_ref().is_none_or(|it| *it == project.work_tree) =>
            {
                let files = changes.checkpoint.files.iter();
                let accepted = files.filter_map(|file| reviewed.take(&file.path)).collect();
                // The log's own order holds, even if the clock has been put back.
                later = record.ts.min(later - TimeDelta::nanoseconds(1));
                steps.insert((later, record.id), Step { changes, accepted });
            }
            _ => {}
        }
    }
    steps
}
