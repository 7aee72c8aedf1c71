//! Undo, redo, rewind and revert. Each is a review of a reversal, and the model is told of it.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::{Context, Result};
use uuid::Uuid;

use super::Files;
use super::applying::{Applied, Cause};
use crate::agent::calls::Toolbox;
use crate::agent::halt::{Flow, Halt};
use crate::agent::journal::Journal;
use crate::agent::live::Live;
use crate::agent::shared::Shared;
use crate::agent::user::{FileReport, User};
use crate::change::{FileReview, Marks, Review};
use crate::checkpoints::{Checkpoint, NetChange, Reversal};
use crate::log::{Body, ChangeSelection, Changes, Decisions, Group, Topic};
use crate::protocol::Control;
use crate::protocol::{Purpose, Restore};
use crate::text::figures::plural;
use crate::text::{excerpt, first_few};

const MOST_NAMED_FILES: usize = 20;
const NOTHING_TO_UNDO: &str =
    "there is nothing to undo; ignored folders and build output are not covered";

pub struct Restorer<'a> {
    pub shared: &'a Shared,
    pub live: &'a Live,
    pub toolbox: &'a Toolbox,
    pub journal: &'a mut Journal,
    pub user: &'a mut User,
    pub files: &'a mut Files,
}

impl Restorer<'_> {
    pub async fn restore(&mut self, what: Restore) -> Flow {
        match what {
            Restore::Undo => self.undo().await,
            Restore::Redo => self.redo().await,
            Restore::Call(tool_end) => self.undo_call(tool_end).await,
            Restore::Rewind { prompt, files, conversation } => {
                self.rewind(prompt, files, conversation).await
            }
        }
    }

    /// Takes back the hunks that were refused in a review of what has already been written.
    pub async fn revert(&mut self, marks: Marks, changes: ChangeSelection) -> Flow {
        let checkpoints = self.journal.state.timeline.select(changes);
        // A comparison with git has no checkpoints, and only its comments are sent.
        if checkpoints.is_empty() && changes == ChangeSelection::Nothing {
            return Ok(());
        }
        let net = NetChange::of(&self.files.project, checkpoints.iter().map(|it| &it.checkpoint))?;
        let reviewed = marks.put_on(net.changes()).context("nothing was reverted")?;
        let decisions = Decisions::of(&reviewed, &self.files.project);
        self.journal.record(Body::Review(decisions.into()))?;
        let mut review = self.reversal(&checkpoints, Some(reviewed)).await?.review;
        if review.files.iter().any(|file| file.is_held) {
            review = self.user.review(Purpose::Revert, review, self.journal).await?;
        } else {
            review.decide_rest(true);
            self.give_remarks(&review);
        }
        self.warn_of_conflicts(&review);
        let reverted = self.quote_accepted(&review);
        let applied = self.apply(review, Cause::Revert, &checkpoints).await?;
        let lead = format!(
            "The user took back some of your changes, like this:{reverted}\nThat was done in"
        );
        self.announce(&applied, &lead)
    }

    async fn undo(&mut self) -> Flow {
        let (group, Reversal { review, absent }) = self.latest_turn_to_undo().await?;
        if review.files.is_empty() {
            self.give_remarks(&review);
            self.live.tell("nothing of that turn is left to undo; /undo again goes further back");
            return Ok(());
        }
        let review = self.user.review(Purpose::Undo, review, self.journal).await?;
        let cause =
            Cause::Undo { turn: group.id, covers_turn: was_undone_earlier(&absent, &group) };
        let applied = self.apply(review, cause, &group.checkpoints).await?;
        self.announce(&applied, "The user undid your latest changes to")
    }

    /// A turn is passed over only while it has nothing to offer, and the user has been told so. Its
    /// changes may come back, as they do with `git stash pop`.
    async fn latest_turn_to_undo(&mut self) -> Flow<(Group, Reversal)> {
        for group in self.journal.state.timeline.undoable().to_vec().into_iter().rev() {
            let reversal = self.reversal(&group.checkpoints, None).await?;
            // What is held is offered a second time, for the user to pick from.
            let has_held = reversal.review.files.iter().any(|file| file.is_held);
            let offers = self.files.undo_offers.entry(group.id).or_default();
            if reversal.review.offers_any() || *offers <= usize::from(has_held) {
                *offers += 1;
                return Ok((group, reversal));
            }
        }
        Err(Halt::failed(NOTHING_TO_UNDO))
    }

    async fn undo_call(&mut self, tool_end: Uuid) -> Flow {
        let checkpoints = self.journal.state.timeline.by_call.of(tool_end);
        let first =
            checkpoints.first().context("that call changed no file that has a checkpoint")?;
        let review = self.reversal(&checkpoints, None).await?.review;
        if review.files.is_empty() {
            self.give_remarks(&review);
            self.live.tell("nothing of that call is left to undo");
            return Ok(());
        }
        let review = self.user.review(Purpose::Undo, review, self.journal).await?;
        let applied = self.apply(review, Cause::Revert, &checkpoints).await?;
        let what = match &first.checkpoint.command {
            Some(line) => format!("your command `{}`", excerpt(line, 200)),
            None => "one of your edits".into(),
        };
        self.announce(
            &applied,
            &format!("The user undid {what}, and none of your other changes, in"),
        )
    }

    async fn redo(&mut self) -> Flow {
        let checkpoints = self.journal.state.timeline.to_redo().to_vec();
        let review = self.reversal(&checkpoints, None).await?.review;
        if review.files.is_empty() {
            return Err(Halt::failed("there is nothing to redo"));
        }
        let review = self.user.review(Purpose::Redo, review, self.journal).await?;
        let applied = self.apply(review, Cause::Redo, &checkpoints).await?;
        self.announce(&applied, "The user put back changes that they had undone, in")
    }

    async fn rewind(&mut self, prompt: Uuid, files: bool, conversation: bool) -> Flow {
        let since = self.journal.state.timeline.since(prompt);
        let checkpoints = since.context("that prompt is not in the history")?.to_vec();
        let mut review = self.reversal(&checkpoints, None).await?.review;
        if files && !review.files.is_empty() {
            review = self.user.review(Purpose::Rewind, review, self.journal).await?;
        } else if files {
            self.give_remarks(&review);
            self.live.tell("no files have changed since that prompt");
        }
        let applied = self.apply(review, Cause::Rewind { prompt }, &checkpoints).await?;
        if !conversation {
            return self.announce(&applied, "The user took your work back to an earlier point in");
        }
        self.journal.record(Body::Rewind { to: prompt })?;
        let unfinished = applied.unfinished(&self.files.project);
        let mut kept: Vec<&str> = unfinished.map(|file| &*file.location.shown).collect();
        for changes in &checkpoints {
            kept.extend(changes.checkpoint.not_covered.iter().map(String::as_str));
        }
        if !kept.is_empty() {
            let text = format!(
                "These files hold changes from later turns, which the user has discarded from \
                 this conversation: {}.",
                first_few(&kept, MOST_NAMED_FILES)
            );
            self.journal.tell_model(Topic::Files, text)?;
        }
        Ok(())
    }

    /// Returns the reversal of all that the checkpoints did, or of what a review of that refused.
    pub(super) async fn reversal(
        &mut self,
        checkpoints: &[Arc<Changes>],
        reviewed: Option<Review>,
    ) -> Flow<Reversal> {
        // The user may have removed the original of a copy since.
        let mut changed = checkpoints.iter().flat_map(|changes| &changes.checkpoint.files);
        if changed.any(|file| file.before.is_none()) {
            self.files.take_baseline(self.journal).await?;
        }
        let project = self.files.project.clone();
        let since = self.journal.state.timeline.starting_with(checkpoints).to_vec();
        let mut here = checkpoints.to_vec();
        here.retain(|it| it.work_tree.as_ref().is_none_or(|tree| *tree == project.work_tree));
        let is_partly_elsewhere = here.len() < checkpoints.len();
        let in_use = self.files.paths_of_jobs();
        let work_out = move || -> Result<Reversal> {
            let mut net = NetChange::of(&project, here.iter().map(|changes| &changes.checkpoint))?;
            net = match &reviewed {
                Some(reviewed) => net.refused_in(reviewed),
                None => net.without_those_in_use(&in_use),
            };
            let since: Vec<&Checkpoint> = since.iter().map(|changes| &changes.checkpoint).collect();
            Ok(Reversal::of(&project, net, &since))
        };
        let mut reversal = self.live.off_thread(work_out).await??;
        if is_partly_elsewhere {
            let remark =
                "changes that were made in another work tree are left out; undo them there";
            reversal.review.remarks.push(remark.into());
        }
        Ok(reversal)
    }

    /// `reversed` are the checkpoints that the review takes back.
    pub(super) async fn apply(
        &mut self,
        review: Review,
        cause: Cause,
        reversed: &[Arc<Changes>],
    ) -> Flow<Applied> {
        let applied = self.files.apply(review, cause, self.journal).await?;
        let mut advice = "; nothing was changed, so refuse that file to go on without it";
        if !applied.written.files.is_empty() {
            advice = "";
            // What is taken back of a landing is the task's to land again.
            for landed in reversed.iter().rev().flat_map(|changes| &changes.landed) {
                if let Err(error) = landed.take_back(&self.files.project) {
                    self.live.warn(format!("{error:#}"));
                }
                self.shared.host.send(&landed.session_id, Control::SetLanded(false));
            }
        }
        for (_, error) in &applied.written.failures {
            self.live.warn(format!("{error:#}{advice}"));
        }
        let mut held = Vec::new();
        for file in &applied.review.files {
            if file.is_held && file.hunks.iter().all(|hunk| hunk.accepted == Some(false)) {
                held.push(&*file.location.shown);
            }
        }
        if !held.is_empty() {
            let names = first_few(&held, MOST_NAMED_FILES);
            self.live.warn(format!("kept, in case they are the only copy of something: {names}"));
        }
        if self.live.is_aborted() {
            self.live.warn("stopped part of the way; run it again for the rest");
        }
        Ok(applied)
    }

    /// `lead` leads up to the names of the files.
    fn announce(&mut self, applied: &Applied, lead: &str) -> Flow {
        let files = applied.review.files.iter();
        let written = files.filter(|file| applied.has_written(file, &self.files.project));
        let restored: Vec<String> = written.map(describe_restored).collect();
        if !restored.is_empty() {
            let names = first_few(&restored, MOST_NAMED_FILES);
            self.live.tell(format!("restored {}: {names}", plural(restored.len() as u64, "file")));
            let text = format!("{lead} {names}. Read them before you rely on them.");
            self.journal.tell_model(Topic::Files, text)?;
        }
        Ok(())
    }

    pub(super) fn quote_accepted(&self, review: &Review) -> String {
        let context = self.toolbox.context();
        let is_quoted = |file: &&FileReview| {
            file.accepts_any() && context.unreadable.covering(&file.location.path).is_none()
        };
        let mut quoted = String::new();
        for file in review.files.iter().filter(is_quoted).take(MOST_NAMED_FILES) {
            let hunks = FileReport { file, secrets: &context.secrets }.accepted();
            quoted += &format!("\n{}{hunks}", file.location.shown);
        }
        quoted
    }

    pub(super) fn warn_of_conflicts(&self, review: &Review) {
        for file in review.files.iter().filter(|it| it.has_conflict()).take(MOST_NAMED_FILES) {
            let name = &file.location.shown;
            self.live.warn(format!(
                "{name}: a hunk is not reverted, because its lines have changed since"
            ));
        }
    }

    /// A review that the user is not shown still has its remarks heard.
    fn give_remarks(&self, review: &Review) {
        for remark in &review.remarks {
            self.live.warn(remark);
        }
    }
}

fn describe_restored(file: &FileReview) -> String {
    let state = if file.after.is_none() {
        "deleted"
    } else if file.before.is_none() {
        "brought back"
    } else if !file.accepts_all() || file.before_editing.is_some() {
        "restored in part"
    } else {
        "restored"
    };
    format!("{} ({state})", file.location.shown)
}

fn was_undone_earlier(paths: &[String], group: &Group) -> bool {
    let undone = group.partial_undos.iter().flat_map(|changes| &changes.checkpoint.files);
    let undone: HashSet<&String> = undone.map(|file| &file.path).collect();
    paths.iter().all(|path| undone.contains(path))
}
