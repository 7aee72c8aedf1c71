//! Logs what watched commands have changed: a command's when it returns, and a job's whenever the
//! session next does something.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use chrono::Utc;
use tokio::task::spawn_blocking;

use super::{CommandChanges, Files, log_changes};
use crate::agent::journal::Journal;
use crate::checkpoints::{Checkpoint, Leftovers, Notes, Watched};
use crate::gate::Rights;
use crate::log::{ChangeCause, Changes, parent_of};
use crate::sandbox::Confinement;
use crate::sys::lock;

type SharedNotes = Arc<Mutex<Notes>>;

/// The notes of commands that have returned and whose processes go on. A session has those of its
/// subagents too, since they outlast them.
#[derive(Clone, Default)]
pub struct JobNotes(Arc<Mutex<Vec<SharedNotes>>>);

impl Files {
    pub fn start_notes(&self, command: &str, rights: &Rights) -> SharedNotes {
        let session = self.live.session();
        let session = parent_of(session).unwrap_or(session);
        let roots = Confinement::watched_roots(&self.project, rights);
        let notes = Notes::new(&self.project, self.checkpoints.clone(), session, command, roots);
        Arc::new(notes.into())
    }

    pub fn leave_to_job(&self, notes: SharedNotes) {
        lock(&self.job_notes.0).push(notes);
    }

    pub async fn record_watched(
        &mut self,
        notes: SharedNotes,
        writes_git: bool,
        journal: &mut Journal,
    ) -> Result<CommandChanges> {
        let mut watched = self.take_from(notes).await?;
        if writes_git {
            lock(&self.checkpoints).note_what_git_did(&mut watched.checkpoint);
        }
        if !watched.checkpoint.files.is_empty() {
            self.others_since(Utc::now()).await?;
        }
        self.log_watched(watched, journal)
    }

    /// Only a main session does this. The changes then wait for [`Self::take_unreviewed`].
    pub async fn record_jobs(&mut self, journal: &mut Journal) -> Result<()> {
        if parent_of(self.live.session()).is_some() {
            return Ok(());
        }
        let all = std::mem::take(&mut *lock(&self.job_notes.0));
        for notes in all {
            let mut watched = self.take_from(notes).await?;
            watched.checkpoint.is_of_job = true;
            let changes = self.log_watched(watched, journal)?;
            if changes.files().next().is_some() {
                self.unreviewed.push(changes);
            }
        }
        Ok(())
    }

    pub fn take_unreviewed(&mut self) -> Vec<CommandChanges> {
        std::mem::take(&mut self.unreviewed)
    }

    /// Logs what this session's commands had had saved when it was closed, or crab was killed.
    pub fn record_leftovers(&mut self, journal: &mut Journal) -> Result<()> {
        let leftovers = Leftovers::of(&self.project, self.live.session());
        let checkpoint = leftovers.checkpoint(&self.project, self.checkpoints.clone());
        if checkpoint.is_change() {
            self.live.tell("a command changed files that the log did not have yet; /undo has them");
        }
        log_changes(Changes::new(ChangeCause::Tool, checkpoint, &self.project), journal)?;
        leftovers.remove();
        Ok(())
    }

    /// Takes what the jobs have done meanwhile out of what a scan has found.
    pub(super) fn leave_out_jobs(&self, checkpoint: &mut Checkpoint) {
        let noted = self.paths_of_jobs();
        checkpoint.files.retain(|file| !noted.contains(&self.project.path_of(&file.path)));
    }

    /// Returns the files that jobs still have open, or have changed since that was last logged.
    pub(super) fn paths_of_jobs(&self) -> HashSet<PathBuf> {
        lock(&self.job_notes.0).iter().flat_map(|notes| lock(notes).paths()).collect()
    }

    /// If the command's processes go on, so do its notes.
    async fn take_from(&self, notes: SharedNotes) -> Result<Watched> {
        let own = notes.clone();
        let take = move || {
            let mut notes = lock(&own);
            (notes.take(), notes.is_running())
        };
        let (watched, is_running) = spawn_blocking(take).await?;
        if is_running {
            self.leave_to_job(notes);
        }
        Ok(watched)
    }

    fn log_watched(&mut self, watched: Watched, journal: &mut Journal) -> Result<CommandChanges> {
        let Watched { checkpoint, ignored } = watched;
        self.count_as_own(&checkpoint);
        let logged =
            log_changes(Changes::new(ChangeCause::Tool, checkpoint, &self.project), journal)?;
        Ok(CommandChanges { logged, ignored, can_be_undone: true })
    }
}
