//! Undo, redo, rewind and revert. Each is a review of a reversal, and the model is told what came of it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use uuid::Uuid;

use super::{Recorder, log_checkpoint};
use crate::agent::session::Session;
use crate::agent::user::Report;
use crate::change::{FileReview, Marks, Review};
use crate::checkpoints::{Checkpoint, NetChange, Reversal};
use crate::log::{Body, ChangeCause, Changes, Decisions, Group};
use crate::protocol::{Purpose, Restore};
use crate::text::figures::plural;
use crate::text::{excerpt, first_few};

const MOST_NAMED_FILES: usize = 20;

/// A reversal that has been written, as far as it was accepted and could be.
struct Applied {
    checkpoint: Checkpoint,
    /// These are the files that were written, each with what became of it.
    restored: Vec<String>,
    /// These files still hold some of the change.
    kept: Vec<String>,
}

pub struct Restorer<'a> {
    pub session: &'a mut Session,
    pub recorder: &'a mut Recorder,
}

/// This counts how often each turn has been put up for an undo.
pub type UndoOffers = HashMap<Uuid, usize>;

impl Restorer<'_> {
    pub async fn restore(&mut self, what: Restore, offered: &mut UndoOffers) -> Result<()> {
        match what {
            Restore::Undo => self.undo(offered).await,
            Restore::Redo => self.redo().await,
            Restore::Call(tool_end) => self.undo_call(tool_end).await,
            Restore::Rewind { prompt, files, conversation } => {
                self.rewind(prompt, files, conversation).await
            }
        }
    }

    /// Takes back the hunks that were refused in a review of what has already been written.
    pub async fn revert(&mut self, marks: Marks, checkpoints: &[Arc<Changes>]) -> Result<()> {
        // A comparison with git has no checkpoints, and only its comments are sent.
        if checkpoints.is_empty() {
            return Ok(());
        }
        let net = NetChange::of(
            &self.session.workplace.project,
            checkpoints.iter().map(|it| &it.checkpoint),
        )?;
        let reviewed = marks.put_on(net.changes()).context("nothing was reverted")?;
        self.session.journal.record(Body::Review(Decisions::of(&reviewed).into()))?;
        let Some(Reversal { mut review, .. }) = self.reversal(checkpoints, Some(reviewed)).await?
        else {
            return Ok(());
        };
        if review.files.iter().any(|file| file.is_held) {
            let Some(confirmed) = self.session.review(Purpose::Revert, review).await? else {
                return Ok(());
            };
            review = confirmed;
        } else {
            review.decide_rest(true);
            self.warn(review.remarks.clone());
        }
        let conflicts = review.files.iter().filter(|file| file.has_conflict());
        self.warn(conflicts.take(MOST_NAMED_FILES).map(|file| {
            format!(
                "{}: a hunk is not reverted, because its lines have changed since",
                file.location.shown
            )
        }));
        let unreadable = self.session.permissions.gate().unreadable();
        let is_quoted = |file: &&FileReview| {
            file.accepts_any() && unreadable.covering(&file.location.path).is_none()
        };
        let quoted = |file: &FileReview| {
            format!(
                "\n{}{}",
                file.location.shown,
                Report { file, secrets: &self.session.shared.secrets }.accepted()
            )
        };
        let reverted: String =
            review.files.iter().filter(is_quoted).take(MOST_NAMED_FILES).map(quoted).collect();
        let Applied { checkpoint, restored, .. } = self.apply(review, checkpoints).await?;
        log_checkpoint(self.session, ChangeCause::Revert, checkpoint)?;
        self.announce(
            &restored,
            &format!(
                "The user took back some of your changes, like this:{reverted}\nThat was done in"
            ),
        )
    }

    /// A turn is passed over only while it has nothing to offer, and the user has been told so. Its
    /// changes may come back, as they do with `git stash pop`.
    async fn undo(&mut self, offered: &mut UndoOffers) -> Result<()> {
        let mut groups = self.session.journal.state.timeline.undoable().to_vec();
        let (group, Reversal { review, absent }) = loop {
            let group = groups.pop().context(
                "there is nothing to undo; ignored folders and build output are not covered",
            )?;
            let Some(reversal) = self.reversal(&group.checkpoints, None).await? else {
                return Ok(());
            };
            // What is held is offered a second time, for the user to pick from.
            let has_held = reversal.review.files.iter().any(|file| file.is_held);
            let offers = offered.entry(group.id).or_default();
            if reversal.review.offers_any() || *offers <= usize::from(has_held) {
                *offers += 1;
                break (group, reversal);
            }
        };
        if review.files.is_empty() {
            self.warn(review.remarks);
            self.session
                .publisher
                .tell("nothing of that turn is left to undo; /undo again goes further back");
            return Ok(());
        }
        let Some(review) = self.session.review(Purpose::Undo, review).await? else { return Ok(()) };
        let Applied { checkpoint, restored, kept } = self.apply(review, &group.checkpoints).await?;
        let cause = if kept.is_empty() && was_undone_earlier(&absent, &group) {
            ChangeCause::Undo
        } else {
            ChangeCause::PartialUndo
        };
        if !checkpoint.is_empty() {
            let changes = Changes {
                undoes: Some(group.id),
                ..Changes::new(cause, checkpoint, &self.session.workplace.project)
            };
            self.session.journal.record(Body::Changes(changes.into()))?;
        }
        self.announce(&restored, "The user undid your latest changes to")
    }

    async fn undo_call(&mut self, tool_end: Uuid) -> Result<()> {
        let checkpoints = self.session.journal.state.timeline.by_call.of(tool_end);
        ensure!(!checkpoints.is_empty(), "that call changed no file that has a checkpoint");
        let Some(Reversal { review, .. }) = self.reversal(&checkpoints, None).await? else {
            return Ok(());
        };
        if review.files.is_empty() {
            self.warn(review.remarks);
            self.session.publisher.tell("nothing of that call is left to undo");
            return Ok(());
        }
        let Some(review) = self.session.review(Purpose::Undo, review).await? else { return Ok(()) };
        let Applied { checkpoint, restored, .. } = self.apply(review, &checkpoints).await?;
        log_checkpoint(self.session, ChangeCause::Revert, checkpoint)?;
        let command = checkpoints[0]
            .checkpoint
            .command
            .as_ref()
            .map(|line| format!("your command `{}`", excerpt(line, 200)));
        self.announce(
            &restored,
            &format!(
                "The user undid {}, and none of your other changes, in",
                command.unwrap_or("one of your edits".into())
            ),
        )
    }

    async fn redo(&mut self) -> Result<()> {
        let checkpoints = self.session.journal.state.timeline.to_redo().to_vec();
        let Some(Reversal { review, .. }) = self.reversal(&checkpoints, None).await? else {
            return Ok(());
        };
        ensure!(!review.files.is_empty(), "there is nothing to redo");
        let Some(review) = self.session.review(Purpose::Redo, review).await? else { return Ok(()) };
        let takes_all = review.takes_all_it_can();
        let Applied { checkpoint, restored, .. } = self.apply(review, &checkpoints).await?;
        let is_whole = takes_all && !self.session.cancel.is_cancelled();
        log_checkpoint(
            self.session,
            if is_whole { ChangeCause::Redo } else { ChangeCause::PartialRedo },
            checkpoint,
        )?;
        self.announce(&restored, "The user put back changes that they had undone, in")
    }

    async fn rewind(&mut self, prompt: Uuid, files: bool, conversation: bool) -> Result<()> {
        let checkpoints = self
            .session
            .journal
            .state
            .timeline
            .since(prompt)
            .context("that prompt is not in the history")?
            .to_vec();
        let Some(Reversal { mut review, .. }) = self.reversal(&checkpoints, None).await? else {
            return Ok(());
        };
        if files && !review.files.is_empty() {
            let Some(reviewed) = self.session.review(Purpose::Rewind, review).await? else {
                return Ok(());
            };
            review = reviewed;
        } else if files {
            self.warn(std::mem::take(&mut review.remarks));
            self.session.publisher.tell("no files have changed since that prompt");
        }
        let Applied { checkpoint, restored, mut kept } = self.apply(review, &checkpoints).await?;
        log_checkpoint(self.session, ChangeCause::Rewind(prompt), checkpoint)?;
        if !conversation {
            return self.announce(&restored, "The user took your work back to an earlier point in");
        }
        self.session.journal.record(Body::Rewind { to: prompt })?;
        kept.extend(checkpoints.iter().flat_map(|changes| changes.checkpoint.not_covered.clone()));
        if kept.is_empty() {
            return Ok(());
        }
        self.tell_model(format!("These files hold changes from later turns, which the user has discarded from this conversation: {}.", first_few(&kept, MOST_NAMED_FILES)))
    }

    /// `reversed` are the checkpoints that the review takes back.
    async fn apply(&mut self, review: Review, reversed: &[Arc<Changes>]) -> Result<Applied> {
        let review = &Arc::new(review);
        let (written, checkpoint) = self.recorder.write_reversal(self.session, review).await?;
        // What is taken back of a landing is the task's to land again, and the earliest base wins.
        for landed in
            reversed.iter().rev().flat_map(|it| &it.landed).filter(|_| !written.files.is_empty())
        {
            self.warn(
                landed
                    .take_back(&self.session.workplace.project)
                    .err()
                    .map(|error| format!("{error:#}")),
            );
        }
        let advice = if written.files.is_empty() {
            "; nothing was changed, so refuse that file to go on without it"
        } else {
            ""
        };
        self.warn(written.failures.iter().map(|(_, error)| format!("{error:#}{advice}")));
        let (mut restored, mut kept, mut held) = (Vec::new(), Vec::new(), Vec::new());
        for file in &review.files {
            let (name, is_written) = (
                &file.location.shown,
                written
                    .files
                    .contains(&self.session.workplace.project.name_of(&file.location.path)),
            );
            let state = match file.after {
                None => " (deleted)",
                _ if file.before.is_none() => " (brought back)",
                _ if !file.accepts_all() || file.before_editing.is_some() => " (restored in part)",
                _ => " (restored)",
            };
            restored.extend(is_written.then(|| format!("{name}{state}")));
            kept.extend((!is_written || !file.accepts_all()).then(|| name.clone()));
            held.extend(
                (file.is_held && file.hunks.iter().all(|hunk| hunk.accepted == Some(false)))
                    .then_some(&**name),
            );
        }
        self.warn((!held.is_empty()).then(|| {
            format!(
                "kept, in case they are the only copy of something: {}",
                first_few(&held, MOST_NAMED_FILES)
            )
        }));
        self.warn(
            self.session
                .cancel
                .is_cancelled()
                .then(|| "stopped part of the way; run it again for the rest".into()),
        );
        Ok(Applied { checkpoint, restored, kept })
    }

    /// `what_happened` leads up to the names of the files.
    fn announce(&mut self, restored: &[String], what_happened: &str) -> Result<()> {
        if restored.is_empty() {
            return Ok(());
        }
        let (count, names) =
            (plural(restored.len() as u64, "file"), first_few(restored, MOST_NAMED_FILES));
        self.session.publisher.tell(format!("restored {count}: {names}"));
        self.tell_model(format!("{what_happened} {names}. Read them before you rely on them."))
    }

    fn warn(&self, warnings: impl IntoIterator<Item = String>) {
        warnings.into_iter().for_each(|warning| self.session.publisher.warn(warning));
    }

    fn tell_model(&mut self, text: String) -> Result<()> {
        self.session.journal.record(Body::Note { topic: "files".into(), text }).map(drop)
    }

    /// Returns the reversal of all that the checkpoints did, or of what was refused in a review of that.
    /// Returns `None` if it is aborted.
    async fn reversal(
        &mut self,
        checkpoints: &[Arc<Changes>],
        reviewed: Option<Review>,
    ) -> Result<Option<Reversal>> {
        // The user may have removed the original of a copy since.
        let has_new_files = checkpoints
            .iter()
            .flat_map(|it| &it.checkpoint.files)
            .any(|file| file.before.is_none());
        if has_new_files && self.recorder.take_baseline(self.session).await?.is_none() {
            return Ok(None);
        }
        let (project, since) = (
            self.session.workplace.project.clone(),
            self.session.journal.state.timeline.starting_with(checkpoints).to_vec(),
        );
        let is_here = |it: &&Arc<Changes>| {
            it.work_tree.as_ref().is_none_or(|tree| *tree == project.work_tree)
        };
        let here: Vec<_> = checkpoints.iter().filter(is_here).cloned().collect();
        let elsewhere = (here.len() < checkpoints.len()).then(|| {
            "changes that were made in another work tree are left out; undo them there".into()
        });
        let work = tokio::task::spawn_blocking(move || {
            let net = NetChange::of(&project, here.iter().map(|changes| &changes.checkpoint))?;
            let net = if let Some(reviewed) = &reviewed { net.refused_in(reviewed) } else { net };
            let since: Vec<&Checkpoint> = since.iter().map(|changes| &changes.checkpoint).collect();
            let mut reversal = Reversal::of(&project, net, &since);
            reversal.review.remarks.extend(elsewhere);
            Ok(reversal)
        });
        self.session.cancel.run_until_cancelled(work).await.transpose()?.transpose()
    }
}

fn was_undone_earlier(paths: &[String], group: &Group) -> bool {
    let undone = group.partial_undos.iter().flat_map(|changes| &changes.checkpoint.files);
    let undone: HashSet<&String> = undone.map(|file| &file.path).collect();
    paths.iter().all(|path| undone.contains(path))
}
