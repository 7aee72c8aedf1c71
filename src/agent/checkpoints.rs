//! Records what each command and each accepted review does to the files.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Result;
use chrono::{DateTime, Utc};
use tokio::task::JoinHandle;
use uuid::Uuid;

use super::attribution::Attribution;
use super::{Activity, Agent, Answer, Level, Purpose, Subject};
use crate::session::{self, Body, ChangeCause, Changes, Decisions};
use crate::text::first_few;
use crate::tools::Output;
use crate::workspace::checkpoints::{Checkpoint, CheckpointStore, FileChange, Writer, Written};
use crate::workspace::{FileReview, Project, Review};

const MOST_NAMED_FILES: usize = 5;
const FILES_PER_PROGRESS_REPORT: usize = 500;

pub struct Recorder {
    checkpoints: Arc<Mutex<CheckpointStore>>,
    has_scanned: bool,
    /// The other sessions in this work tree that the user has been told of.
    known_others: HashSet<String>,
    /// The turn in which those were last looked for.
    looked_in: Option<Uuid>,
}

/// The tree just before a command: when it was saved, or why it could not be.
pub type Baseline = Result<DateTime<Utc>, String>;

/// Whether a checkpoint can be undone, for its call's row to say.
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

    fn spawn<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut CheckpointStore) -> T + Send + 'static,
    ) -> JoinHandle<T> {
        let checkpoints = self.checkpoints.clone();
        tokio::task::spawn_blocking(move || {
            work(&mut checkpoints.lock().unwrap_or_else(PoisonError::into_inner))
        })
    }
}

impl Coverage {
    pub fn mark(self, output: &mut Output) {
        if !self.0 {
            output.summary += ", cannot be undone";
        }
    }
}

impl Agent {
    /// Every command tries afresh, so checkpoints come back as soon as they can. `None` if it is aborted.
    pub(super) async fn take_baseline(&mut self) -> Result<Option<Baseline>> {
        self.recorder.has_scanned = true;
        let started = Utc::now();
        let scan = self.recorder.spawn(|it| it.catch_up().map(|()| it.take_losses()));
        let scanned = self.cancel.run_until_cancelled(scan).await;
        let Some(scanned) = scanned.filter(|_| !self.cancel.is_cancelled()) else {
            return Ok(None);
        };
        Ok(Some(match scanned? {
            Ok(losses) if self.journal.state.timeline.has_changes() => {
                self.record_checkpoint(ChangeCause::Tool, losses).map(|_| Ok(started))?
            }
            Ok(_) => Ok(started),
            Err(error) => Err(format!("{error:#}")),
        }))
    }

    pub(super) async fn record_command(
        &mut self,
        baseline: Baseline,
        command: &str,
    ) -> Result<Coverage> {
        let scanned = match baseline {
            Ok(started) => {
                let checkpoint = self.recorder.spawn(CheckpointStore::after_command).await?;
                checkpoint
                    .map(|checkpoint| (checkpoint, started))
                    .map_err(|error| format!("{error:#}"))
            }
            Err(why) => Err(why),
        };
        // The command may have been `git clean`. If it has taken the store itself, the log says so next.
        self.project.store.prepare().ok();
        let (mut checkpoint, started) = match scanned {
            Ok(scanned) => scanned,
            Err(why) => return self.record_checkpoint(ChangeCause::Tool, Checkpoint::gap(why)),
        };
        let turn_started = self.journal.state.turn.as_ref().map_or(started, |turn| turn.started);
        checkpoint.unwatched.iter_mut().for_each(|unwatched| unwatched.since = turn_started);
        checkpoint.command = (!checkpoint.files.is_empty()).then(|| command.into());
        let others = if checkpoint.files.is_empty() {
            Vec::new()
        } else {
            self.others_since(started).await?
        };
        for other in others {
            let theirs = Attribution { root: &self.project.root, command, started }
                .separate(&mut checkpoint, &other);
            if !theirs.is_empty() {
                let (id, names) = (&other.session_id, first_few(&theirs, MOST_NAMED_FILES));
                self.bus.notice(
                    Level::Info,
                    format!(
                        "the session {id} changed {names} meanwhile; /undo here leaves that alone"
                    ),
                );
            }
        }
        self.record_checkpoint(ChangeCause::Tool, checkpoint)
    }

    /// `None` if it is aborted first.
    pub(super) async fn ask_review(
        &mut self,
        purpose: Purpose,
        review: Review,
    ) -> Result<Option<Review>> {
        let Some(Answer::Reviewed(review)) = self.ask(Subject::Review(purpose, review)).await?
        else {
            return Ok(None);
        };
        self.journal.record(Body::Review(Decisions::of(&review).into()))?;
        Ok(Some(review))
    }

    /// The checkpoint is saved and logged first, so that a kill in mid-write leaves it to be undone.
    pub(super) async fn write_proposal(&mut self, review: &Review) -> Result<(Written, Coverage)> {
        if !review.files.iter().any(FileReview::accepts_any) {
            return Ok((Written::default(), Coverage(true)));
        }
        let turn = self.journal.state.turn.as_ref().map(|turn| turn.id);
        if std::mem::replace(&mut self.recorder.looked_in, turn) != turn {
            self.others_since(Utc::now()).await?;
        }
        let mut checkpoint =
            self.save(review).await?.unwrap_or_else(|error| Checkpoint::gap(format!("{error:#}")));
        let coverage = self.record_checkpoint(ChangeCause::Tool, checkpoint.clone())?;
        let written = self.write(review).await?;
        let unwritten =
            checkpoint.files.drain(..).filter(|file| !written.files.contains(&file.path));
        let files =
            unwritten.map(|file| FileChange::new(file.path, file.after, file.before)).collect();
        self.record_checkpoint(
            ChangeCause::Tool,
            Checkpoint { files, origin: checkpoint.origin, ..Checkpoint::default() },
        )?;
        Ok((written, coverage))
    }

    /// Writes nothing unless what it replaces is saved. Also returns the checkpoint, for the caller to log.
    pub(super) async fn write_reversal(
        &mut self,
        review: &Review,
    ) -> Result<(Written, Checkpoint)> {
        if !review.files.iter().any(FileReview::accepts_any) {
            return Ok(Default::default());
        }
        self.show(Activity::Writing { done: 0, total: review.files.len() });
        let saved = self.save(review).await?;
        let mut checkpoint = saved.map_err(|error| {
            error.context("nothing was changed, because the files could not be saved first")
        })?;
        let written = self.write(review).await?;
        checkpoint.files.retain(|file| written.files.contains(&file.path));
        checkpoint.folders.clone_from(&written.folders);
        Ok((written, checkpoint))
    }

    pub(super) fn record_checkpoint(
        &mut self,
        cause: ChangeCause,
        checkpoint: Checkpoint,
    ) -> Result<Coverage> {
        let coverage = Coverage(checkpoint.gap.is_none());
        if !checkpoint.is_empty() {
            self.journal
                .record(Body::Changes(Changes::new(cause, checkpoint, &self.project).into()))?;
        }
        Ok(coverage)
    }

    async fn save(&self, review: &Review) -> Result<Result<Checkpoint>> {
        let review = review.clone();
        Ok(self.recorder.spawn(move |checkpoints| checkpoints.save(&review)).await?)
    }

    /// Only a reversal shows its progress and can be stopped, since only that can be so large.
    async fn write(&self, review: &Review) -> Result<Written> {
        let (project, review) = (self.project.clone(), review.clone());
        let (bus, cancel) = (self.bus.clone(), self.cancel.clone());
        let write = move || {
            Writer::new(&project, &review).write(|done, total| {
                if review.is_reversal && done.is_multiple_of(FILES_PER_PROGRESS_REPORT) {
                    bus.status(|status| status.activity = Activity::Writing { done, total });
                }
                !(review.is_reversal && cancel.is_cancelled())
            })
        };
        Ok(tokio::task::spawn_blocking(write).await?)
    }

    /// Tells the user of each such session once.
    async fn others_since(&mut self, since: DateTime<Utc>) -> Result<Vec<session::Activity>> {
        let (project, id) = (self.project.clone(), self.journal.log.id.clone());
        let others =
            tokio::task::spawn_blocking(move || session::others_since(&project, &id, since))
                .await?;
        for other in &others {
            if self.recorder.known_others.insert(other.session_id.clone()) {
                self.warn([format!(
                    "another session, {}, is also working in this folder",
                    other.session_id
                )]);
            }
        }
        Ok(others)
    }
}
