//! Undo, redo and rewind. Each is a review of a reversal, and the model is told what came of it.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use uuid::Uuid;

use super::{Agent, Level, Purpose, Restore, review_report};
use crate::session::{Body, Cause, Changes, Decisions};
use crate::text::figures::plural;
use crate::text::first_few;
use crate::workspace::checkpoints::{Net, Step};
use crate::workspace::{FileReview, Review};

const MOST_NAMED_FILES: usize = 20;

impl Agent {
    pub(super) async fn restore(&mut self, what: Restore) -> Result<()> {
        match what {
            Restore::Undo => self.undo().await,
            Restore::Redo => {
                let reversal = self.reversal(self.journal.state.timeline.to_redo()).await?;
                ensure!(!reversal.files.is_empty(), "there is nothing to redo");
                let Some(review) = self.ask_review(Purpose::Redo, reversal).await? else {
                    return Ok(());
                };
                self.apply_reversal(
                    &review,
                    if review.takes_all_it_can() { Cause::Redo } else { Cause::PartialRedo },
                    "The user put back changes that they had undone, in",
                )
                .await
            }
            Restore::Rewind { prompt, files, conversation } => {
                self.rewind(prompt, files, conversation).await
            }
        }
    }

    /// Takes back the hunks that were refused in a review of what has already been written.
    pub(super) async fn revert(&mut self, reviewed: Review, steps: &[Arc<Changes>]) -> Result<()> {
        self.journal.record(Body::Review(Decisions::of(&reviewed).into()))?;
        let mut reversal = self.net(steps).await?.refused_in(&reviewed).reversal();
        reversal.decide_rest(true);
        self.warn(reversal.remarks.clone());
        let conflicts = reversal.files.iter().filter(|file| !file.accepts_all());
        self.warn(conflicts.map(|file| {
            format!(
                "{}: a hunk is not reverted, because its lines have changed since",
                file.location.shown
            )
        }));
        let quoted = |file: &FileReview| {
            format!("\n{}{}", file.location.shown, review_report::accepted(file))
        };
        let reverted: String =
            reversal.files.iter().filter(|file| file.accepts_any()).map(quoted).collect();
        self.apply_reversal(
            &reversal,
            Cause::Revert,
            &format!(
                "The user took back some of your changes, like this:{reverted}\nThat was done in"
            ),
        )
        .await
    }

    async fn undo(&mut self) -> Result<()> {
        let steps = self.journal.state.timeline.to_undo();
        ensure!(!steps.is_empty(), "there is nothing to undo; ignored files are not covered");
        let reversal = self.reversal(steps).await?;
        if reversal.files.is_empty() {
            self.warn(reversal.remarks);
            self.bus.notice(
                Level::Info,
                "nothing of that turn is left to undo; /undo again goes further back",
            );
            return self.record_step(Cause::Undo, Step::default());
        }
        let Some(review) = self.ask_review(Purpose::Undo, reversal).await? else { return Ok(()) };
        let is_whole = review.takes_all_it_can();
        if is_whole && !review.files.iter().any(FileReview::accepts_any) {
            // All of it conflicts, and would stand in the way of undoing earlier turns for ever.
            self.record_step(Cause::Undo, Step::default())?;
        }
        self.apply_reversal(
            &review,
            if is_whole { Cause::Undo } else { Cause::PartialUndo },
            "The user undid your latest changes to",
        )
        .await
    }

    async fn rewind(&mut self, prompt: Uuid, files: bool, conversation: bool) -> Result<()> {
        let steps = self
            .journal
            .state
            .timeline
            .since(prompt)
            .context("that prompt is not in the history")?;
        let mut review = self.reversal(steps).await?;
        let left_out = review.remarks.clone();
        if files && !review.files.is_empty() {
            let Some(reviewed) = self.ask_review(Purpose::Rewind, review).await? else {
                return Ok(());
            };
            review = reviewed;
        } else if files {
            self.warn(std::mem::take(&mut review.remarks));
            self.bus.notice(Level::Info, "no files have changed since that prompt");
        }
        if !conversation {
            return self
                .apply_reversal(
                    &review,
                    Cause::Rewind(prompt),
                    "The user took your work back to an earlier point in",
                )
                .await;
        }
        let failures = self.write_files(&review, Cause::Rewind(prompt)).await?;
        self.warn(failures.iter().map(|(_, error)| format!("{error:#}")));
        self.journal.record(Body::Rewind { to: prompt })?;
        let is_kept = |file: &&FileReview| {
            !file.accepts_all() || failures.iter().any(|(location, _)| *location == file.location)
        };
        let kept: Vec<String> = review
            .files
            .iter()
            .filter(is_kept)
            .map(|file| file.location.shown.clone())
            .chain(left_out)
            .collect();
        if kept.is_empty() {
            return Ok(());
        }
        self.tell_model(format!("These files hold changes from later turns, which the user has discarded from this conversation: {}.", first_few(&kept, MOST_NAMED_FILES)))
    }

    /// `what_happened` leads up to the names of the files.
    async fn apply_reversal(
        &mut self,
        review: &Review,
        cause: Cause,
        what_happened: &str,
    ) -> Result<()> {
        let failures = self.write_files(review, cause).await?;
        self.warn(failures.iter().map(|(_, error)| format!("{error:#}")));
        let written = review.files.iter().filter(|file| {
            file.accepts_any() && failures.iter().all(|(location, _)| *location != file.location)
        });
        let described = |file: &FileReview| {
            let state = match file.outcome() {
                None => " (now deleted)",
                _ if !file.accepts_all() || file.before_editing.is_some() => " (in part)",
                _ => "",
            };
            format!("{}{state}", file.location.shown)
        };
        let names: Vec<String> = written.map(described).collect();
        if names.is_empty() {
            return Ok(());
        }
        self.bus.notice(
            Level::Info,
            format!(
                "restored {}: {}",
                plural(names.len() as u64, "file"),
                first_few(&names, MOST_NAMED_FILES)
            ),
        );
        self.tell_model(format!(
            "{what_happened} {}. Read them before you rely on them.",
            first_few(&names, MOST_NAMED_FILES)
        ))
    }

    fn tell_model(&mut self, text: String) -> Result<()> {
        self.journal.record(Body::Note { topic: "files".into(), text }).map(drop)
    }

    async fn reversal(&self, steps: &[Arc<Changes>]) -> Result<Review> {
        Ok(self.net(steps).await?.reversal())
    }

    async fn net(&self, steps: &[Arc<Changes>]) -> Result<Net> {
        let (project, steps) = (self.project.clone(), steps.to_vec());
        tokio::task::spawn_blocking(move || {
            Net::of(&project, steps.iter().map(|changes| &changes.step))
        })
        .await?
    }
}
