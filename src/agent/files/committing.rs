//! `/commit`: a review of the session's uncommitted changes, a message, and the user's own `git commit`.

use anyhow::{Result, bail, ensure};
use tokio::task::spawn_blocking;

use super::{Recorder, commit_process};
use crate::agent::session::Session;
use crate::agent::user::Report;
use crate::change::Review;
use crate::commit::{Order, PendingCommit};
use crate::log::{Body, CallPurpose, Commit, Excerpt, Outcome};
use crate::message::visible_text;
use crate::protocol::{Activity, Answer, EventKind, Prompt, Purpose, Subject, Work};
use crate::text::first_few;
use crate::text::printable::printable;

const MESSAGE_REQUEST: &str = "The user is committing the changes below, and no others. Write the commit message, in the \
style of the repository's latest ones. Reply with the message alone, and call no tool.";
const MOST_QUOTED_BYTES: usize = 12_000;
const MOST_SHOWN_BYTES: usize = 8_000;
const MOST_NAMED_FILES: usize = 20;
const TRY_AGAIN: &str = "Try again";
const TELL_MODEL: &str = "Give the output to the model";

pub struct Committer<'a> {
    pub session: &'a mut Session,
    pub recorder: &'a mut Recorder,
}

impl Committer<'_> {
    /// If nothing is committed, the message goes back to the user.
    pub async fn commit(&mut self, mut message: Option<String>) -> Result<()> {
        let committed = self.try_commit(&mut message).await;
        if let Some(message) = message.filter(|it| !it.is_empty() && !matches!(committed, Ok(true)))
        {
            self.session.publisher.publish(EventKind::Returned(vec![format!("/commit {message}")]));
        }
        committed.map(drop)
    }

    async fn try_commit(&mut self, message: &mut Option<String>) -> Result<bool> {
        let project = self.session.workplace.project.clone();
        let changes: Vec<_> =
            self.session.journal.state.timeline.made_in(&project.work_tree).cloned().collect();
        let comparing = spawn_blocking(move || {
            PendingCommit::of(&project, changes.iter().map(|it| &it.checkpoint))
        });
        let Some(pending) = self.session.cancel.run_until_cancelled(comparing).await else {
            return Ok(false);
        };
        let pending = pending??;
        if pending.review.files.is_empty() {
            pending.review.remarks.iter().for_each(|remark| self.session.publisher.warn(remark));
            self.session.publisher.tell("this session has no changes that are not committed");
            return Ok(false);
        }
        let Some(review) = self.session.review(Purpose::Commit, pending.review.clone()).await?
        else {
            return Ok(false);
        };
        let tangled: Vec<&str> = review
            .files
            .iter()
            .filter(|file| file.has_conflict())
            .map(|file| &*file.location.shown)
            .collect();
        if !tangled.is_empty() {
            self.session.publisher.warn(format!(
                "left out, since they hold edits of yours too: hunks of {}",
                first_few(&tangled, MOST_NAMED_FILES)
            ));
        }
        if !review.files.iter().any(|file| file.accepts_any()) {
            self.session.publisher.tell("nothing is committed");
            return Ok(false);
        }
        if message.is_none() {
            let drafted = message.insert(self.draft(&pending, &review).await?);
            if !self.settle(drafted).await? {
                return Ok(false);
            }
        }
        let message = message.clone().unwrap_or_default();
        let mut order = spawn_blocking(move || pending.order(&review, &message)).await??;
        while let Some(output) = self.run_git(&mut order).await? {
            if !self.wants_retry(output).await? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The request extends the last one, so nearly all of it is read from the cache. It has a turn of its
    /// own, so that its cost has a row.
    async fn draft(&mut self, pending: &PendingCommit, review: &Review) -> Result<String> {
        let session = &mut *self.session;
        if session.caller.model.get().is_err() {
            return Ok(String::new());
        }
        let (unreadable, secrets) =
            (session.permissions.gate().unreadable(), &session.shared.secrets);
        let mut changes = String::new();
        for file in review.files.iter().filter(|file| file.accepts_any()) {
            changes += &format!("\n{} {}", file.location.shown, file.tally(file.accepted_blocks()));
            if changes.len() < MOST_QUOTED_BYTES
                && unreadable.covering(&file.location.path).is_none()
            {
                changes += &Report { file, secrets }.accepted();
            }
        }
        let [changes, style] = [changes, pending.recent_messages()].map(|text| secrets.mask(&text));
        let [changes, style] = [(&changes, 2 * MOST_QUOTED_BYTES), (&style, MOST_QUOTED_BYTES / 4)]
            .map(|(text, most)| &text[..text.floor_char_boundary(most)]);
        let after = Some(format!(
            "<note>{MESSAGE_REQUEST}\n\nThe latest messages:\n{style}\n\nThe changes:{changes}</note>"
        ));
        session.start_turn()?;
        let excerpt = Excerpt {
            messages: 0..session.journal.state.history.len(),
            after,
            ..Excerpt::default()
        };
        let called = session.call(CallPurpose::CommitMessage, Some(excerpt)).await;
        // A failure is only told of, since the user can write the message, and there is nothing to retry.
        session.journal.end_turn(Outcome::Ok)?;
        Ok(match called? {
            Ok(call) => visible_text(&call.content)
                .lines()
                .filter(|line| !line.starts_with("```"))
                .collect::<Vec<_>>()
                .join("\n")
                .trim()
                .into(),
            Err((Outcome::Aborted, _)) => String::new(),
            Err((outcome, _)) => {
                session.publisher.warn(format!("the model has written no message ({outcome})"));
                String::new()
            }
        })
    }

    /// Lets the user edit the message, and returns whether they want to commit with it.
    async fn settle(&mut self, message: &mut String) -> Result<bool> {
        while !self.session.cancel.is_cancelled() {
            let heading = if message.is_empty() {
                "The commit needs a message"
            } else {
                "Commit with this message?"
            };
            match self
                .session
                .ask(Subject::Draft { heading: heading.into(), text: message.clone() })
                .await?
            {
                Some(Answer::Text(edited)) => *message = edited.trim().into(),
                Some(Answer::Yes) if message.is_empty() => {}
                answer => return Ok(answer == Some(Answer::Yes)),
            }
        }
        Ok(false)
    }

    /// Returns what git printed, if it has made no commit. The order then has what the hooks have fixed.
    async fn run_git(&mut self, order: &mut Order) -> Result<Option<String>> {
        let (session, aborted) = (&mut *self.session, "the commit was aborted");
        session.publisher.show(Activity::Committing);
        let Some(baseline) = self.recorder.take_baseline(session).await? else { bail!(aborted) };
        let launcher = session.shared.launcher(&session.workplace.project);
        let report = commit_process::run(order, &launcher, &session.cancel).await;
        self.recorder.record_command(session, baseline, "git commit").await?;
        let report = report?;
        report.warnings.iter().for_each(|warning| session.publisher.warn(warning));
        let Some(commit) = report.commit else {
            ensure!(!session.cancel.is_cancelled(), aborted);
            let Some(tree) = report.next_tree else {
                bail!("nothing is committed; /commit starts afresh")
            };
            order.tree = tree;
            let output = session.shared.secrets.mask(&printable(&report.output));
            let start = output.ceil_char_boundary(output.len().saturating_sub(MOST_SHOWN_BYTES));
            return Ok(Some(output[start..].trim().into()));
        };
        let (files, message) = (report.files, order.message.clone());
        let text =
            format!("The user committed your changes to {}.", first_few(&files, MOST_NAMED_FILES));
        session.journal.record(Body::Commit(Commit { commit, message, files }.into()))?;
        session.journal.record(Body::Note { topic: "commit".into(), text }).map(|_| None)
    }

    async fn wants_retry(&mut self, output: String) -> Result<bool> {
        let choices = [TELL_MODEL, TRY_AGAIN].map(String::from).into();
        let subject = Subject::Input {
            heading: "The commit has failed".into(),
            text: output.clone(),
            choices,
        };
        let Some(Answer::Text(choice)) = self.session.ask(subject).await? else { return Ok(false) };
        if choice == TELL_MODEL {
            let text = format!(
                "Committing your changes failed. Fix the cause, and leave the commit to me.\n\n{output}"
            );
            self.session.shared.host.send(
                &self.session.publisher.session,
                Work::Prompt(Prompt { text, ..Prompt::default() }),
            );
        }
        Ok(choice == TRY_AGAIN)
    }
}
