//! `/commit`: a review of the session's uncommitted changes, a message, and the user's own git.

use anyhow::Result;
use tokio::task::spawn_blocking;

use super::{Files, commit_process};
use crate::agent::calls::Toolbox;
use crate::agent::halt::{Flow, Halt, unless_aborted};
use crate::agent::journal::Journal;
use crate::agent::live::Live;
use crate::agent::model::ModelClient;
use crate::agent::shared::Shared;
use crate::agent::user::{FileReport, User};
use crate::change::{FileReview, Review};
use crate::commit::{Order, PendingCommit, mark_accepted};
use crate::history::AgentsWork;
use crate::log::{Body, CallPurpose, Commit, Excerpt, Outcome, Topic};
use crate::message::visible_text;
use crate::project::Project;
use crate::protocol::{Activity, Answer, Ask, Form, Prompt, Purpose, Work};
use crate::text::figures::plural;
use crate::text::first_few;
use crate::text::printable::printable;

const MESSAGE_REQUEST: &str = "The user is committing the changes below, and no others. Write the \
    commit message, in the style of the repository's latest ones. Reply with the message alone, \
    and call no tool.";
const MOST_QUOTED_BYTES: usize = 12_000;
const MOST_SHOWN_BYTES: usize = 8_000;
const MOST_NAMED_FILES: usize = 20;
const TRY_AGAIN: &str = "Try again";
const TELL_MODEL: &str = "Give the output to the model";
const ABORTED: &str = "the commit was aborted";

pub struct Committer<'a> {
    pub shared: &'a Shared,
    pub live: &'a Live,
    pub model: &'a ModelClient,
    pub toolbox: &'a Toolbox,
    pub journal: &'a mut Journal,
    pub user: &'a mut User,
    pub files: &'a mut Files,
}

impl Committer<'_> {
    /// If nothing is committed, the message goes back to the user.
    pub async fn commit(&mut self, mut message: Option<String>) -> Flow {
        let committed = self.try_commit(&mut message).await;
        if !matches!(committed, Ok(true))
            && let Some(message) = message.filter(|message| !message.is_empty())
        {
            self.live.give_back(vec![format!("/commit {message}")]);
        }
        committed?;
        Ok(())
    }

    /// Returns whether there is a commit.
    async fn try_commit(&mut self, message: &mut Option<String>) -> Flow<bool> {
        let project = self.files.project.clone();
        let session = self.live.session().clone();
        let compare = move || pending_commit(&project, &AgentsWork::of(&project, &session)?);
        let pending = self.live.off_thread(compare).await??;
        if pending.review.files.is_empty() {
            for remark in &pending.review.remarks {
                self.live.warn(remark);
            }
            self.live.tell("this session has no changes that are not committed");
            return Ok(false);
        }
        let review =
            self.user.review(Purpose::Commit, pending.review.clone(), self.journal).await?;
        let tangled = review.conflicted_names();
        if !tangled.is_empty() {
            let names = first_few(&tangled, MOST_NAMED_FILES);
            self.live
                .warn(format!("left out, since they hold edits of yours too: hunks of {names}"));
        }
        if !review.files.iter().any(FileReview::accepts_any) {
            self.live.tell("nothing is committed");
            return Ok(false);
        }
        if message.is_none() {
            let drafted = message.insert(self.draft(&pending, &review).await?);
            if !self.settle(drafted).await? {
                return Ok(false);
            }
        }
        self.make(pending, review, message.clone().unwrap_or_default()).await
    }

    /// Returns whether there is a commit. With nobody there, it fails if git does.
    pub(super) async fn make(
        &mut self,
        pending: PendingCommit,
        review: Review,
        message: String,
    ) -> Flow<bool> {
        let mut order = spawn_blocking(move || pending.order(&review, &message)).await??;
        while let Some(output) = self.run_git(&mut order).await? {
            if !self.shared.settings.attended {
                return Err(Halt::failed(format!("the commit has failed:\n{output}")));
            }
            if !self.wants_retry(output).await? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The request extends the last one, so nearly all of it is read from the cache. It has a turn
    /// of its own, so that its cost has a row.
    async fn draft(&mut self, pending: &PendingCommit, review: &Review) -> Flow<String> {
        let Ok(model) = self.model.current.get() else { return Ok(String::new()) };
        let after = Some(self.request_for_message(pending, review));
        self.journal.start_turn(model.choice())?;
        let messages = 0..self.journal.state.history.len();
        let excerpt = Some(Excerpt { messages, after, ..Excerpt::default() });
        let purpose = CallPurpose::CommitMessage;
        let called = self.model.call(purpose, excerpt, self.journal, self.user).await;
        // A failure is only told of, since the user can write the message.
        self.journal.end_turn(Outcome::Ok)?;
        match called {
            Ok(call) => {
                let text = visible_text(&call.content);
                let lines: Vec<&str> = text.lines().filter(|it| !it.starts_with("```")).collect();
                Ok(lines.join("\n").trim().into())
            }
            Err(halt @ (Halt::Aborted | Halt::Failed(_))) => Err(halt),
            Err(halt) => {
                self.live.warn(format!("the model has written no message ({})", halt.outcome()));
                Ok(String::new())
            }
        }
    }

    fn request_for_message(&self, pending: &PendingCommit, review: &Review) -> String {
        let unreadable = self.toolbox.context().unreadable;
        let secrets = &self.shared.secrets;
        let mut changes = String::new();
        for file in review.files.iter().filter(|file| file.accepts_any()) {
            changes += &format!("\n{} {}", file.location.shown, file.tally(file.accepted_blocks()));
            let is_readable = unreadable.covering(&file.location.path).is_none();
            if changes.len() < MOST_QUOTED_BYTES && is_readable {
                changes += &FileReport { file, secrets }.accepted();
            }
        }
        let mut changes = secrets.mask(&changes);
        changes.truncate(changes.floor_char_boundary(2 * MOST_QUOTED_BYTES));
        let mut style = secrets.mask(&pending.recent_messages());
        style.truncate(style.floor_char_boundary(MOST_QUOTED_BYTES / 4));
        format!(
            "<note>{MESSAGE_REQUEST}\n\nThe latest messages:\n{style}\n\n\
             The changes:{changes}</note>"
        )
    }

    /// Lets the user edit the message, and returns whether they want to commit with it.
    async fn settle(&mut self, message: &mut String) -> Flow<bool> {
        loop {
            self.live.check_abort()?;
            let heading = if message.is_empty() {
                "The commit needs a message"
            } else {
                "Commit with this message?"
            };
            let ask = Ask { heading: heading.into(), text: message.clone(), form: Form::Draft };
            match self.user.ask(ask, self.journal).await? {
                Answer::Text(edited) => *message = edited.trim().into(),
                Answer::Yes if message.is_empty() => {}
                answer => return Ok(answer == Answer::Yes),
            }
        }
    }

    /// Returns what git printed, if it has made no commit. The order then has the hooks' fixes.
    async fn run_git(&mut self, order: &mut Order) -> Flow<Option<String>> {
        self.live.show(Activity::Committing);
        let baseline = unless_aborted(self.files.take_baseline(self.journal).await)?;
        let baseline = baseline.ok_or_else(|| Halt::failed(ABORTED))?;
        let launcher = self.shared.launcher(&self.files.project);
        let report = commit_process::run(order, &launcher, &self.live.cancel_token()).await;
        self.files.record_command(baseline, "git commit", self.journal).await?;
        let report = report?;
        for warning in &report.warnings {
            self.live.warn(warning);
        }
        if let Some(commit) = report.commit {
            let names = first_few(&report.files, MOST_NAMED_FILES);
            let commit = Commit {
                commit,
                message: order.message.clone(),
                files: report.files,
                branch_of: None,
            };
            self.journal.record(Body::Commit(commit.into()))?;
            let text = format!("The user committed your changes to {names}.");
            self.journal.tell_model(Topic::Commit, text)?;
            return Ok(None);
        }
        if self.live.is_aborted() {
            return Err(Halt::failed(ABORTED));
        }
        let Some(tree) = report.next_tree else {
            return Err(Halt::failed("nothing is committed; /commit starts afresh"));
        };
        order.tree = tree;
        let output = self.shared.secrets.mask(&printable(&report.output));
        let start = output.ceil_char_boundary(output.len().saturating_sub(MOST_SHOWN_BYTES));
        Ok(Some(output[start..].trim().into()))
    }

    async fn wants_retry(&mut self, output: String) -> Flow<bool> {
        let ask = Ask {
            heading: "The commit has failed".into(),
            text: output.clone(),
            form: Form::Input { choices: vec![TELL_MODEL.into(), TRY_AGAIN.into()] },
        };
        let Answer::Text(choice) = self.user.ask(ask, self.journal).await? else {
            return Ok(false);
        };
        if choice == TELL_MODEL {
            let text = format!(
                "Committing your changes failed. Fix the cause, and leave the commit to me.\n\n\
                 {output}"
            );
            let prompt = Work::Prompt(Prompt { text, ..Prompt::default() });
            self.shared.host.send(self.live.session(), prompt);
        }
        Ok(choice == TRY_AGAIN)
    }
}

pub(super) fn pending_commit(project: &Project, work: &AgentsWork) -> Result<PendingCommit> {
    let mut pending = PendingCommit::of(project, work.checkpoints())?;
    mark_accepted(&mut pending.review, project, &work.file_changes())?;
    if work.other_sessions > 0 && !pending.review.files.is_empty() {
        let sessions = plural(work.other_sessions as u64, "earlier session");
        pending.review.remarks.push(format!("this takes in what is uncommitted of {sessions}"));
    }
    Ok(pending)
}
