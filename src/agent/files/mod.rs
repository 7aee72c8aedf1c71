//! The files of a session's work tree. Each accepted review is written here, and each review or
//! command gets its checkpoint.

mod applying;
mod attribution;
mod branching;
mod commit_process;
mod committing;
mod landing;
mod putting_back;
mod restore;
mod watching;

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use anyhow::Result;
use chrono::{DateTime, Utc};
use tokio::task::{JoinHandle, spawn_blocking};
use uuid::Uuid;

use super::halt::Flow;
use super::journal::Journal;
use super::live::Live;
use crate::checkpoints::{Checkpoint, CheckpointStore, FileChange};
use crate::log::{Body, ChangeCause, Changes, OtherSession, others_since};
use crate::project::Project;
use crate::sys::lock;
use crate::text::first_few;
pub use applying::{Applied, Cause};
use attribution::Attribution;
pub use commit_process::{COMMIT_ARGUMENT, serve_commit};
pub use committing::Committer;
pub use landing::Lander;
pub use restore::Restorer;
pub use watching::JobNotes;

const MOST_NAMED_FILES: usize = 5;

pub struct Files {
    live: Live,
    project: Project,
    pub checkpoints: Arc<Mutex<CheckpointStore>>,
    has_scanned: bool,
    /// The user has been told of these other sessions in this work tree.
    known_others: HashSet<String>,
    /// Other sessions were last looked for in this turn.
    looked_in: Option<Uuid>,
    /// This counts how often each turn has been put up for an undo.
    undo_offers: HashMap<Uuid, usize>,
    job_notes: JobNotes,
    /// Jobs have made these changes, which are logged and have yet to be judged.
    unreviewed: Vec<CommandChanges>,
}

/// The tree as it was just before a command.
pub enum Baseline {
    Saved {
        started: DateTime<Utc>,
        ended: Instant,
    },
    /// It could not be saved, for this reason.
    Missing(String),
}

/// What a command has changed.
pub struct CommandChanges {
    logged: Option<Arc<Changes>>,
    /// git ignores these of its files. That is known only of a watched command.
    ignored: HashSet<String>,
    pub can_be_undone: bool,
}

impl CommandChanges {
    pub fn files(&self) -> impl Iterator<Item = &FileChange> {
        let checkpoints = self.logged.iter().map(|changes| &changes.checkpoint);
        checkpoints.flat_map(|it| it.files.iter().filter(|file| !it.has_outgrown(file)))
    }

    pub fn not_covered(&self) -> &[String] {
        self.logged.as_ref().map_or(&[], |changes| &changes.checkpoint.not_covered)
    }
}

impl Files {
    pub fn new(live: &Live, project: &Project, job_notes: JobNotes) -> Self {
        Self {
            live: live.clone(),
            project: project.clone(),
            checkpoints: Arc::new(Mutex::new(CheckpointStore::new(project.clone()))),
            has_scanned: false,
            known_others: HashSet::new(),
            looked_in: None,
            undo_offers: HashMap::new(),
            job_notes,
            unreviewed: Vec::new(),
        }
    }

    /// Starts the first scan, which reads the whole project while the model is thinking. If it
    /// fails, the first command meets the same failure and reports it.
    pub fn warm_up(&mut self) {
        if !self.has_scanned {
            self.has_scanned = true;
            self.with_store(CheckpointStore::catch_up);
        }
    }

    pub fn count_as_own(&self, checkpoint: &Checkpoint) {
        lock(&self.checkpoints).count_as_own(checkpoint);
    }

    /// Every command tries afresh, so checkpoints come back as soon as they can.
    pub async fn take_baseline(&mut self, journal: &mut Journal) -> Flow<Baseline> {
        self.has_scanned = true;
        self.record_jobs(journal).await?;
        let started = Utc::now();
        let scan = self.with_store(|store| store.catch_up().map(|()| store.take_losses()));
        let scanned = self.live.until_abort(scan).await?;
        self.live.check_abort()?;
        let ended = Instant::now();
        let losses = match scanned? {
            Ok(losses) => losses,
            Err(error) => return Ok(Baseline::Missing(format!("{error:#}"))),
        };
        if journal.state.timeline.has_changes() {
            log_changes(Changes::new(ChangeCause::Tool, losses, &self.project), journal)?;
        }
        Ok(Baseline::Saved { started, ended })
    }

    pub async fn record_command(
        &mut self,
        baseline: Baseline,
        command: &str,
        journal: &mut Journal,
    ) -> Result<CommandChanges> {
        let checkpoint = match baseline {
            Baseline::Missing(why) => Checkpoint::gap(why),
            Baseline::Saved { started, ended } => {
                let duration = ended.elapsed();
                // Nothing may abort this scan, so it needs no other thread.
                let scanned = lock(&self.checkpoints).after_command(duration);
                match scanned {
                    Ok(checkpoint) => self.attribute(checkpoint, command, started, journal).await?,
                    Err(error) => Checkpoint::gap(format!("{error:#}")),
                }
            }
        };
        // The command may have been `git clean`, which takes the link to the ledger.
        self.project.prepare_store().ok();
        let can_be_undone = checkpoint.gap.is_none();
        let logged =
            log_changes(Changes::new(ChangeCause::Tool, checkpoint, &self.project), journal)?;
        Ok(CommandChanges { logged, ignored: HashSet::new(), can_be_undone })
    }

    /// Names the command in its checkpoint, and takes out what other sessions did meanwhile.
    async fn attribute(
        &mut self,
        mut checkpoint: Checkpoint,
        command: &str,
        started: DateTime<Utc>,
        journal: &Journal,
    ) -> Result<Checkpoint> {
        if let Some(unwatched) = &mut checkpoint.unwatched {
            unwatched.since = journal.state.turn.as_ref().map_or(started, |turn| turn.started);
        }
        self.leave_out_jobs(&mut checkpoint);
        if !checkpoint.files.is_empty() || checkpoint.head.is_some() {
            checkpoint.command = Some(command.into());
        }
        if checkpoint.files.is_empty() {
            return Ok(checkpoint);
        }
        for other in self.others_since(started).await? {
            let attribution = Attribution { root: &self.project.root, command, started };
            let theirs = attribution.separate(&mut checkpoint, &other);
            if !theirs.is_empty() {
                let id = &other.session_id;
                let names = first_few(&theirs, MOST_NAMED_FILES);
                self.live.tell(format!(
                    "the session {id} changed {names} meanwhile; /undo here leaves that alone"
                ));
            }
        }
        Ok(checkpoint)
    }

    /// Returns the other sessions that have worked here since then, and tells the user of each
    /// once.
    async fn others_since(&mut self, since: DateTime<Utc>) -> Result<Vec<OtherSession>> {
        let project = self.project.clone();
        let own = self.live.session().clone();
        let others = spawn_blocking(move || others_since(&project, &own, since)).await?;
        for OtherSession { session_id: id, .. } in &others {
            if self.known_others.insert(id.clone()) {
                self.live.warn(format!("another session, {id}, is also working in this folder"));
            }
        }
        Ok(others)
    }

    fn with_store<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut CheckpointStore) -> T + Send + 'static,
    ) -> JoinHandle<T> {
        let checkpoints = self.checkpoints.clone();
        spawn_blocking(move || work(&mut lock(&checkpoints)))
    }
}

/// Returns the changes as they were logged, unless there was nothing to log.
fn log_changes(changes: Changes, journal: &mut Journal) -> Result<Option<Arc<Changes>>> {
    if changes.checkpoint.is_empty() {
        return Ok(None);
    }
    match &journal.record(Body::Changes(changes.into()))?.body {
        Body::Changes(logged) => Ok(Some(logged.clone())),
        _ => Ok(None),
    }
}
