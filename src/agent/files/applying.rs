//! Writes what was accepted of a review, whatever the review was for, and logs its checkpoint.

use std::sync::Arc;

use anyhow::{Context, Result};
use chrono::Utc;
use uuid::Uuid;

use super::{Files, log_changes};
use crate::agent::journal::Journal;
use crate::change::{FileReview, Review};
use crate::checkpoints::{Checkpoint, FileChange};
use crate::log::{ChangeCause, Changes};
use crate::project::{Landed, Project, Writer, Written};
use crate::protocol::Activity;

const FILES_PER_PROGRESS_REPORT: usize = 500;

/// What a review is written for.
pub enum Cause {
    Edit,
    Land(Box<Landed>),
    /// `covers_turn` says that nothing of the turn is missing from the review.
    Undo {
        turn: Uuid,
        covers_turn: bool,
    },
    Redo,
    Revert,
    Rewind {
        prompt: Uuid,
    },
}

pub struct Applied {
    pub review: Arc<Review>,
    pub written: Written,
    pub can_be_undone: bool,
}

impl Applied {
    pub fn has_written(&self, file: &FileReview, project: &Project) -> bool {
        self.written.files.contains(&project.name_of(&file.location.path))
    }

    /// Returns the files that lack some of the review's change.
    pub fn unfinished(&self, project: &Project) -> impl Iterator<Item = &FileReview> {
        let files = self.review.files.iter();
        files.filter(|file| !file.accepts_all() || !self.has_written(file, project))
    }
}

impl Files {
    pub async fn apply(
        &mut self,
        review: Review,
        cause: Cause,
        journal: &mut Journal,
    ) -> Result<Applied> {
        let mut applied =
            Applied { review: review.into(), written: Written::default(), can_be_undone: true };
        if !applied.review.files.iter().any(FileReview::accepts_any) {
            return Ok(applied);
        }
        match cause {
            Cause::Edit | Cause::Land(_) => {
                self.log_and_write(&mut applied, &cause, journal).await?
            }
            _ => self.write_and_log(&mut applied, &cause, journal).await?,
        }
        Ok(applied)
    }

    /// New work is logged first, so that a kill in mid-write leaves it to be undone. A second
    /// record takes back what could not be written.
    async fn log_and_write(
        &mut self,
        applied: &mut Applied,
        cause: &Cause,
        journal: &mut Journal,
    ) -> Result<()> {
        let turn = journal.state.turn.as_ref().map(|turn| turn.id);
        if self.looked_in != turn {
            self.looked_in = turn;
            self.others_since(Utc::now()).await?;
        }
        let saved = self.save(&applied.review).await?;
        let checkpoint = saved.unwrap_or_else(|error| Checkpoint::gap(format!("{error:#}")));
        applied.can_be_undone = checkpoint.gap.is_none();
        log_changes(self.record_of(checkpoint.clone(), cause, applied), journal)?;
        applied.written = self.write(&applied.review).await?;

        let mut taken_back = Checkpoint { origin: checkpoint.origin, ..Checkpoint::default() };
        for file in checkpoint.files {
            if !applied.written.files.contains(&file.path) {
                taken_back.files.push(FileChange::new(file.path, file.after, file.before));
            }
        }
        log_changes(self.record_of(taken_back, cause, applied), journal)?;
        Ok(())
    }

    /// A reversal writes nothing unless what it replaces is saved, and may be stopped halfway.
    async fn write_and_log(
        &mut self,
        applied: &mut Applied,
        cause: &Cause,
        journal: &mut Journal,
    ) -> Result<()> {
        self.live.show(Activity::Writing { done: 0, total: applied.review.files.len() });
        let saved = self.save(&applied.review).await?;
        let mut checkpoint =
            saved.context("nothing was changed, because the files could not be saved first")?;
        applied.written = self.write(&applied.review).await?;
        checkpoint.files.retain(|file| applied.written.files.contains(&file.path));
        checkpoint.folders.clone_from(&applied.written.folders);
        log_changes(self.record_of(checkpoint, cause, applied), journal)?;
        Ok(())
    }

    fn record_of(&self, checkpoint: Checkpoint, cause: &Cause, applied: &Applied) -> Changes {
        let mut changes = Changes::new(ChangeCause::Tool, checkpoint, &self.project);
        changes.is_accepted = applied.review.is_users_decision;
        match cause {
            Cause::Edit => {}
            Cause::Land(landed) => {
                changes.cause = ChangeCause::Land;
                changes.landed = Some(landed.clone());
            }
            Cause::Undo { turn, covers_turn } => {
                let is_whole = *covers_turn && applied.unfinished(&self.project).next().is_none();
                changes.cause = if is_whole { ChangeCause::Undo } else { ChangeCause::PartialUndo };
                changes.undoes = Some(*turn);
            }
            Cause::Redo => {
                let is_whole = applied.review.takes_all_it_can() && !self.live.is_aborted();
                changes.cause = if is_whole { ChangeCause::Redo } else { ChangeCause::PartialRedo };
            }
            Cause::Revert => changes.cause = ChangeCause::Revert,
            Cause::Rewind { prompt } => changes.cause = ChangeCause::Rewind(*prompt),
        }
        changes
    }

    /// The inner error is the store's, which some callers can do without.
    async fn save(&self, review: &Arc<Review>) -> Result<Result<Checkpoint>> {
        let review = review.clone();
        Ok(self.with_store(move |store| store.save(&review)).await?)
    }

    /// Only a reversal shows its progress and can be stopped, since only that can be so large.
    async fn write(&self, review: &Arc<Review>) -> Result<Written> {
        let project = self.project.clone();
        let review = review.clone();
        let live = self.live.clone();
        let write = move || {
            Writer::new(&project, &review).write(|done, total| {
                if !review.is_reversal {
                    return true;
                }
                if done.is_multiple_of(FILES_PER_PROGRESS_REPORT) {
                    live.show(Activity::Writing { done, total });
                }
                !live.is_aborted()
            })
        };
        Ok(tokio::task::spawn_blocking(write).await?)
    }
}
