//! Records what each command and each accepted review does to the files.

mod attribution;
pub mod commit_process;
mod committing;
mod landing;
mod restore;

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use anyhow::Result;
use chrono::{DateTime, Utc};
use tokio::task::JoinHandle;
use uuid::Uuid;

use super::session::Session;
use crate::change::{FileReview, Review};
use crate::checkpoints::{Checkpoint, CheckpointStore, FileChange};
use crate::log::{Body, ChangeCause, Changes, OtherSession, others_since};
use crate::output::Output;
use crate::project::{Project, Writer, Written};
use crate::protocol::Activity;
use crate::sys::lock;
use crate::text::first_few;
use crate::tools::Context;
use attribution::Attribution;
pub use committing::Committer;
pub use landing::land;
pub use restore::{Restorer, UndoOffers};

const MOST_NAMED_FILES: usize = 5;
const MOST_FILES_IN_A_ROW: usize = 3;
const MOST_FILES_FOR_THE_MODEL: usize = 20;
const FILES_PER_PROGRESS_REPORT: usize = 500;

pub struct Recorder {
    checkpoints: Arc<Mutex<CheckpointStore>>,
    has_scanned: bool,
    /// The user has been told of these other sessions in this work tree.
    known_others: HashSet<String>,
    /// Other sessions were last looked for in this turn.
    looked_in: Option<Uuid>,
}

/// This says when the tree was saved just before a command, or why it could not be.
pub type Baseline = Result<Saved, String>;

#[derive(Clone, Copy)]
pub struct Saved {
    started: DateTime<Utc>,
    ended: Instant,
}

/// This says whether a checkpoint can be undone, for its call's row to show.
#[derive(Clone, Copy)]
pub struct Coverage(bool);

impl Recorder {
    pub fn new(project: Project) -> Self {
        let checkpoints = Arc::new(CheckpointStore::new(project).into());
        Self { checkpoints, has_scanned: false, known_others: HashSet::new(), looked_in: None }
    }

    /// Starts the first scan, which reads the whole project while the model is thinking. If it
    /// fails, the first command meets the same failure and reports it.
    pub fn warm_up(&mut self) {
        if !std::mem::replace(&mut self.has_scanned, true) {
            self.spawn(CheckpointStore::catch_up);
        }
    }

    pub fn count_as_own(&self, checkpoint: &Checkpoint) {
        lock(&self.checkpoints).count_as_own(checkpoint);
    }

    fn spawn<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut CheckpointStore) -> T + Send + 'static,
    ) -> JoinHandle<T> {
        let checkpoints = self.checkpoints.clone();
        tokio::task::spawn_blocking(move || work(&mut lock(&checkpoints)))
    }

    /// Every command tries afresh, so checkpoints come back as soon as they can. Returns `None` if it is aborted.
    pub async fn take_baseline(&mut self, session: &mut Session) -> Result<Option<Baseline>> {
        self.has_scanned = true;
        let started = Utc::now();
        let scan = self.spawn(|it| it.catch_up().map(|()| it.take_losses()));
        let scanned = session.cancel.run_until_cancelled(scan).await;
        let Some(scanned) = scanned.filter(|_| !session.cancel.is_cancelled()) else {
            return Ok(None);
        };
        let saved = Saved { started, ended: Instant::now() };
        Ok(Some(match scanned? {
            Ok(losses) if session.journal.state.timeline.has_changes() => {
                log_checkpoint(session, ChangeCause::Tool, losses).map(|_| Ok(saved))?
            }
            Ok(_) => Ok(saved),
            Err(error) => Err(format!("{error:#}")),
        }))
    }

    pub async fn record_command(
        &mut self,
        session: &mut Session,
        baseline: Baseline,
        command: &str,
    ) -> Result<Coverage> {
        let scanned = match baseline {
            Ok(Saved { started, ended }) => {
                let duration = ended.elapsed();
                let checkpoint = self.spawn(move |it| it.after_command(duration)).await?;
                checkpoint
                    .map(|checkpoint| (checkpoint, started))
                    .map_err(|error| format!("{error:#}"))
            }
            Err(why) => Err(why),
        };
        // The command may have been `git clean`, which takes the link to the ledger.
        session.workplace.project.prepare_store().ok();
        let (mut checkpoint, started) = match scanned {
            Ok(scanned) => scanned,
            Err(why) => return log_checkpoint(session, ChangeCause::Tool, Checkpoint::gap(why)),
        };
        let turn_started = session.journal.state.turn.as_ref().map_or(started, |turn| turn.started);
        checkpoint.unwatched.iter_mut().for_each(|unwatched| unwatched.since = turn_started);
        checkpoint.command = (!checkpoint.files.is_empty()).then(|| command.into());
        let others = if checkpoint.files.is_empty() {
            Vec::new()
        } else {
            self.others_since(session, started).await?
        };
        for other in others {
            let theirs = Attribution { root: &session.workplace.project.root, command, started }
                .separate(&mut checkpoint, &other);
            if !theirs.is_empty() {
                let (id, names) = (&other.session_id, first_few(&theirs, MOST_NAMED_FILES));
                session.publisher.tell(format!(
                    "the session {id} changed {names} meanwhile; /undo here leaves that alone"
                ));
            }
        }
        log_checkpoint(session, ChangeCause::Tool, checkpoint)
    }

    /// The checkpoint is saved and logged first, so that a kill in mid-write leaves it to be undone.
    /// Its record is `template` with the checkpoint in it.
    pub async fn write_accepted(
        &mut self,
        session: &mut Session,
        review: &Review,
        template: Changes,
    ) -> Result<(Written, Coverage)> {
        if !review.files.iter().any(FileReview::accepts_any) {
            return Ok((Written::default(), Coverage(true)));
        }
        let review = &Arc::new(review.clone());
        let turn = session.journal.state.turn.as_ref().map(|turn| turn.id);
        if std::mem::replace(&mut self.looked_in, turn) != turn {
            self.others_since(session, Utc::now()).await?;
        }
        let mut checkpoint =
            self.save(review).await?.unwrap_or_else(|error| Checkpoint::gap(format!("{error:#}")));
        let coverage =
            log_changes(session, Changes { checkpoint: checkpoint.clone(), ..template.clone() })?;
        let written = write(session, review).await?;
        let unwritten =
            checkpoint.files.drain(..).filter(|file| !written.files.contains(&file.path));
        let files =
            unwritten.map(|file| FileChange::new(file.path, file.after, file.before)).collect();
        let checkpoint = Checkpoint { files, origin: checkpoint.origin, ..Checkpoint::default() };
        log_changes(session, Changes { checkpoint, ..template })?;
        Ok((written, coverage))
    }

    /// Writes nothing unless what it replaces is saved. Also returns the checkpoint, for the caller to log.
    pub async fn write_reversal(
        &mut self,
        session: &mut Session,
        review: &Arc<Review>,
    ) -> Result<(Written, Checkpoint)> {
        if !review.files.iter().any(FileReview::accepts_any) {
            return Ok(Default::default());
        }
        session.publisher.show(Activity::Writing { done: 0, total: review.files.len() });
        let saved = self.save(review).await?;
        let mut checkpoint = saved.map_err(|error| {
            error.context("nothing was changed, because the files could not be saved first")
        })?;
        let written = write(session, review).await?;
        checkpoint.files.retain(|file| written.files.contains(&file.path));
        checkpoint.folders.clone_from(&written.folders);
        Ok((written, checkpoint))
    }

    async fn save(&self, review: &Arc<Review>) -> Result<Result<Checkpoint>> {
        let review = review.clone();
        Ok(self.spawn(move |checkpoints| checkpoints.save(&review)).await?)
    }

    /// Returns the other sessions that have worked here since then, and tells the user of each once.
    async fn others_since(
        &mut self,
        session: &Session,
        since: DateTime<Utc>,
    ) -> Result<Vec<OtherSession>> {
        let (project, id) = (session.workplace.project.clone(), session.publisher.session.clone());
        let others =
            tokio::task::spawn_blocking(move || others_since(&project, &id, since)).await?;
        for other in &others {
            if self.known_others.insert(other.session_id.clone()) {
                session.publisher.warn(format!(
                    "another session, {}, is also working in this folder",
                    other.session_id
                ));
            }
        }
        Ok(others)
    }
}

impl Coverage {
    pub fn mark(self, output: &mut Output) {
        if !self.0 {
            output.summary += ", cannot be undone";
        }
    }
}

/// Tells the model and the user which files a command has changed.
pub fn name_changes<'a>(
    files: impl Iterator<Item = &'a FileChange>,
    context: &Context,
    output: &mut Output,
) {
    let describe = |file: &FileChange| {
        let at = context.project.place(context.project.path_of(&file.path));
        let verb = match (&file.before, &file.after) {
            (_, None) => "deleted",
            (None, _) => "created",
            _ => "changed",
        };
        let is_denied = context.unreadable.covering(&at.path).is_some();
        format!("{verb} {}", if is_denied { "a file that a rule hides" } else { &at.shown })
    };
    let mut changes: Vec<String> = files.map(describe).collect();
    changes.sort_by_key(|change| !change.starts_with("deleted"));
    if !changes.is_empty() {
        let count =
            if changes.len() > 1 { format!("{} files: ", changes.len()) } else { String::new() };
        output.summary += &format!(", {count}{}", first_few(&changes, MOST_FILES_IN_A_ROW));
        output.footnotes.push(format!("It {}", first_few(&changes, MOST_FILES_FOR_THE_MODEL)));
    }
}

pub fn log_checkpoint(
    session: &mut Session,
    cause: ChangeCause,
    checkpoint: Checkpoint,
) -> Result<Coverage> {
    log_changes(session, Changes::new(cause, checkpoint, &session.workplace.project))
}

fn log_changes(session: &mut Session, changes: Changes) -> Result<Coverage> {
    let coverage = Coverage(changes.checkpoint.gap.is_none());
    if !changes.checkpoint.is_empty() {
        session.journal.record(Body::Changes(changes.into()))?;
    }
    Ok(coverage)
}

/// Only a reversal shows its progress and can be stopped, since only that can be so large.
async fn write(session: &Session, review: &Arc<Review>) -> Result<Written> {
    let (project, review) = (session.workplace.project.clone(), review.clone());
    let (publisher, cancel) = (session.publisher.clone(), session.cancel.clone());
    let write = move || {
        Writer::new(&project, &review).write(|done, total| {
            if review.is_reversal && done.is_multiple_of(FILES_PER_PROGRESS_REPORT) {
                publisher.show(Activity::Writing { done, total });
            }
            !(review.is_reversal && cancel.is_cancelled())
        })
    };
    Ok(tokio::task::spawn_blocking(write).await?)
}
