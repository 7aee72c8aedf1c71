//! Lands a task's changes in this session's work tree.

use super::Files;
use super::applying::{Applied, Cause};
use crate::agent::checks::Checks;
use crate::agent::halt::{Flow, Halt};
use crate::agent::journal::Journal;
use crate::agent::live::Live;
use crate::agent::shared::Shared;
use crate::agent::user::{User, comments_as_prompt};
use crate::change::{Marks, Review};
use crate::log::{Body, CheckVerdict, ChecksRun, Topic};
use crate::project::{Landing, Task};
use crate::protocol::{Prompt, Purpose, SessionId, Work};
use crate::text::figures::plural;
use crate::text::first_few;

const MOST_NAMED_FILES: usize = 20;

pub struct Lander<'a> {
    pub shared: &'a Shared,
    pub live: &'a Live,
    pub checks: &'a Checks,
    pub is_attended: bool,
    pub journal: &'a mut Journal,
    pub user: &'a mut User,
    pub files: &'a mut Files,
}

impl Lander<'_> {
    pub async fn land(&mut self, task: Task, task_session: SessionId, is_forced: bool) -> Flow {
        let name = task.name.clone();
        let project = self.files.project.clone();
        let mut landing = self.live.off_thread(move || Landing::of(&task, &project)).await??;
        let review = std::mem::take(&mut landing.review);
        if review.files.is_empty() {
            self.give_remarks(&review);
            self.live.tell(format!("the task {name} has nothing to land"));
            return Ok(());
        }
        let review = if self.is_attended {
            self.user.review(Purpose::Land(name.clone()), review, self.journal).await?
        } else {
            let review = self.accept_all(review)?;
            let run = if is_forced { None } else { self.check(&review).await? };
            // A landing from the shell has a session to itself, with no prompt to be named after.
            self.journal.record(Body::Title { text: format!("Landed {name}") })?;
            if let Some(run) = run {
                self.journal.record(Body::Checks(run.into()))?;
            }
            review
        };
        if let Some(comments) = comments_as_prompt(&Marks::of(&review), &self.shared.secrets) {
            self.shared.host.send(&task_session, Work::Prompt(Prompt::typed(comments)));
            self.live.tell(format!("your comments have gone to the task {name}"));
        }
        let cause = Cause::Land(landing.landed(task_session).into());
        let applied = self.files.apply(review, cause, self.journal).await?;
        landing.note(&applied.review, &applied.written, &self.files.project)?;
        self.report(&applied, &name)
    }

    /// With nobody there to decide by hunk, all of it lands or none.
    fn accept_all(&self, mut review: Review) -> Flow<Review> {
        let mut conflicts = Vec::new();
        for name in review.conflicted_names() {
            conflicts.push(format!("{name} has changed here too"));
        }
        if !conflicts.is_empty() {
            return Err(Halt::failed(format!(
                "nothing is landed, because of a conflict: {}. \
                 /land in the workbench lets you decide by hunk",
                first_few(&conflicts, MOST_NAMED_FILES)
            )));
        }
        self.give_remarks(&review);
        review.decide_rest(true);
        Ok(review)
    }

    /// Fails if a check does. Where none can be run beforehand, the landing goes ahead.
    async fn check(&mut self, review: &Review) -> Flow<Option<ChecksRun>> {
        let checks = self.checks.configured();
        if checks.is_empty() {
            return Ok(None);
        }
        match self.checks.run(&checks, Some(review.unrefused_files().into())).await {
            Ok(run) if run.verdict() == CheckVerdict::Passed => {
                self.live.tell(run.headline());
                Ok(Some(run))
            }
            Ok(run) => {
                let text = format!("nothing is landed, and --force would; {}", run.describe());
                self.journal
                    .record(Body::Title { text: "A landing that failed its checks".into() })?;
                self.journal.record(Body::Checks(run.into()))?;
                Err(Halt::failed(text))
            }
            Err(error) => {
                self.live.warn(format!("the landing is not checked: {error:#}"));
                Ok(None)
            }
        }
    }

    fn give_remarks(&self, review: &Review) {
        if !review.remarks.is_empty() {
            self.live.warn(first_few(&review.remarks, MOST_NAMED_FILES));
        }
    }

    fn report(&mut self, Applied { review, written, .. }: &Applied, name: &str) -> Flow {
        let mut files: Vec<&str> = written.files.iter().map(String::as_str).collect();
        files.sort();
        if files.is_empty() {
            self.live.tell(format!("nothing of {name} is landed"));
        } else {
            let count = plural(files.len() as u64, "file");
            // The user is shown only the note's first line.
            let names = first_few(&files, MOST_NAMED_FILES).replace('\n', "\\n");
            let text = format!(
                "landed {count} from {name}, uncommitted: {names}\n\
                 The user brought these in from another agent. Read them before you rely on them."
            );
            self.journal.tell_model(Topic::Landing, text)?;
        }
        let conflicts = review.conflicted_names();
        if !conflicts.is_empty() {
            self.live.warn(format!(
                "not landed, because of a conflict: hunks of {}. \
                 Land again, and edit those to merge them",
                first_few(&conflicts, MOST_NAMED_FILES)
            ));
        }
        let failures: Vec<String> =
            written.failures.iter().map(|(_, error)| format!("{error:#}")).collect();
        if failures.is_empty() {
            return Ok(());
        }
        let failures = first_few(&failures, MOST_NAMED_FILES);
        Err(Halt::failed(format!("{failures}; landing again brings the rest")))
    }
}
