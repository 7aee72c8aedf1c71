//! Lands a task's changes in this session's work tree.

use std::path::Path;
use std::sync::Arc;

use super::applying::{Applied, Cause};
use super::committing::pending_commit;
use super::{Committer, Files, branching};
use crate::agent::calls::Toolbox;
use crate::agent::checks::Checks;
use crate::agent::halt::{Flow, Halt};
use crate::agent::journal::Journal;
use crate::agent::live::Live;
use crate::agent::model::ModelClient;
use crate::agent::shared::Shared;
use crate::agent::user::{User, comments_as_prompt};
use crate::change::{Destination, Marks, Review};
use crate::commit::PendingCommit;
use crate::history::AgentsWork;
use crate::log::{self, Body, CheckVerdict, Topic, Totals};
use crate::message::{ToolCall, tool_calls};
use crate::project::{Landing, Project};
use crate::protocol::{Control, HostOp, LandingOrder, Op, Prompt, Purpose, TaskReport, Work};
use crate::text::figures::{UNKNOWN, plural};
use crate::text::first_few;

const MOST_NAMED_FILES: usize = 20;
const GIT_TIDYING: [&str; 6] = ["checkout", "clean", "reset", "restore", "stash", "switch"];

pub struct Lander<'a> {
    pub shared: &'a Shared,
    pub live: &'a Live,
    pub checks: &'a Checks,
    pub model: &'a ModelClient,
    pub toolbox: &'a Toolbox,
    pub is_attended: bool,
    pub journal: &'a mut Journal,
    pub user: &'a mut User,
    pub files: &'a mut Files,
}

impl Lander<'_> {
    pub async fn land(&mut self, order: LandingOrder) -> Flow {
        let project = self.files.project.clone();
        let task = order.task.clone();
        let name = &order.task.name;
        let log = project.log_of(&order.task_session);
        let compare = move || {
            let mut landing = Landing::of(&task, &project)?;
            if has_tidied_with_git(&log) {
                landing.hold_what_is_taken_back(&project)?;
            }
            anyhow::Ok(landing)
        };
        let mut landing = self.live.off_thread(compare).await??;
        let mut review = std::mem::take(&mut landing.review);
        if review.files.is_empty() {
            self.give_remarks(&review);
            self.live.tell(format!("the task {name} has nothing to land"));
            self.tell_task(&order, Control::SetLanded(order.task.is_landed(&self.files.project)));
            return match order.message.clone() {
                Some(message) => self.commit(&order, message).await,
                None => Ok(()),
            };
        }
        let review = if self.is_attended {
            review.remarks.extend(remark_on_held(&review));
            let report = report_of(&order, &self.files.project);
            self.user.review(Purpose::Land(report.into()), review, self.journal).await?
        } else {
            self.settle_alone(review, &order).await?
        };

        let comments = comments_as_prompt(&Marks::of(&review), &self.shared.secrets);
        match review.destination.clone() {
            Destination::Update => {
                self.tell_task(&order, Work::Update { comments });
                self.live.tell(format!("the task {name} is taking in your newer changes"));
                Ok(())
            }
            Destination::Branch(message) => {
                if let Some(comments) = comments {
                    self.live.give_back(vec![comments]);
                }
                if branching::keep(&order.task, message, self.shared, self.live, self.journal)
                    .await?
                {
                    self.tell_task(&order, HostOp::Drop { is_forced: false });
                }
                Ok(())
            }
            Destination::Tree => self.write(review, &landing, &order, comments).await,
            Destination::Commit(message) => {
                self.write(review, &landing, &order, comments).await?;
                self.commit(&order, message).await
            }
        }
    }

    /// The comments go to the task whatever becomes of the files.
    async fn write(
        &mut self,
        review: Review,
        landing: &Landing,
        order: &LandingOrder,
        comments: Option<String>,
    ) -> Flow {
        let has_conflict = !review.conflicted_names().is_empty();
        let cause = Cause::Land(landing.landed(order.task_session.clone()).into());
        let applied = self.files.apply(review, cause, self.journal).await.and_then(|applied| {
            landing.note(&applied.review, &applied.written, &self.files.project)?;
            Ok(applied)
        });
        if applied.as_ref().is_ok_and(|it| it.unfinished(&self.files.project).next().is_none()) {
            self.tell_task(order, Control::SetLanded(true));
        }
        if let Some(text) = comments {
            // Only an update shows the agent the user's side of a conflict.
            if has_conflict {
                self.tell_task(order, Work::Update { comments: Some(text) });
            } else {
                self.tell_task(order, Work::Prompt(Prompt::typed(text)));
            }
            self.live.tell(format!("your comments have gone to the task {}", order.task.name));
        }
        self.report(&applied?, &order.task.name)
    }

    /// Commits all that has landed of the task, now or before, or else nothing.
    async fn commit(&mut self, order: &LandingOrder, message: String) -> Flow {
        let project = self.files.project.clone();
        let task = order.task.clone();
        let compare = move || pending_commit(&project, &AgentsWork::of_task(&project, &task)?);
        let pending = self.live.off_thread(compare).await??;
        let mut review = pending.review.clone();
        self.give_remarks(&review);
        if review.files.is_empty() {
            self.live.tell(format!("nothing of {} is left to commit", order.task.name));
            return Ok(());
        }
        let tangled = review.conflicted_names();
        if !tangled.is_empty() {
            return Err(Halt::failed(format!(
                "it has landed, but is not committed: it cannot be parted from your own edits \
                 in {}. /commit lets you decide by hunk",
                first_few(&tangled, MOST_NAMED_FILES)
            )));
        }
        review.decide_rest(true);
        if !self.is_attended && !order.is_forced {
            self.check(&review, "it has landed, but is not committed").await?;
        }
        let mut committer = Committer {
            shared: self.shared,
            live: self.live,
            model: self.model,
            toolbox: self.toolbox,
            journal: self.journal,
            user: self.user,
            files: self.files,
        };
        if !committer.make(pending, review, message.clone()).await? {
            self.live.give_back(vec![format!("/commit {message}")]);
        }
        Ok(())
    }

    async fn settle_alone(&mut self, review: Review, order: &LandingOrder) -> Flow<Review> {
        let name = &order.task.name;
        let mut review = self.accept_all(review, order)?;
        if let Some(message) = &order.message {
            // Where git could make no commit, nothing is written.
            PendingCommit::of(&self.files.project, [].iter())?;
            review.destination = Destination::Commit(message.clone());
        }
        // A landing from the shell has a session to itself, with no prompt to be named after.
        self.journal.record(Body::Title { text: format!("Landing {name}") })?;
        if !order.is_forced {
            self.check(&review, "nothing is landed").await?;
        }
        self.journal.record(Body::Title { text: format!("Landed {name}") })?;
        Ok(review)
    }

    fn tell_task(&self, order: &LandingOrder, op: impl Into<Op>) {
        self.shared.host.send(&order.task_session, op);
    }

    /// With nobody there to decide by hunk, all of it lands or none.
    fn accept_all(&self, mut review: Review, order: &LandingOrder) -> Flow<Review> {
        let task = &order.task.name;
        let mut conflicts = Vec::new();
        for name in review.conflicted_names() {
            conflicts.push(format!("{name} has changed here too"));
        }
        if !conflicts.is_empty() {
            return Err(Halt::failed(format!(
                "nothing is landed, because of a conflict: {}. \
                 `crab update {task}` has its agent resolve that, and /land in the workbench \
                 lands the rest",
                first_few(&conflicts, MOST_NAMED_FILES)
            )));
        }
        if let Some(remark) = remark_on_held(&review).filter(|_| !order.is_forced) {
            return Err(Halt::failed(format!(
                "nothing is landed. {remark} /land lets you decide by hunk, and --force lands it"
            )));
        }
        for file in &mut review.files {
            file.is_held = false;
        }
        self.give_remarks(&review);
        review.decide_rest(true);
        Ok(review)
    }

    /// Fails if a check does, with the words `otherwise`. Where none can be run, it goes ahead.
    async fn check(&mut self, review: &Review, otherwise: &str) -> Flow {
        let checks = self.checks.configured();
        if checks.is_empty() {
            return Ok(());
        }
        let run = match self.checks.run_on(&checks, review).await {
            Ok(run) => Arc::new(run),
            Err(error) => {
                self.live.warn(format!("this is not checked: {error:#}"));
                return Ok(());
            }
        };
        self.journal.record(Body::Checks(run.clone()))?;
        if run.verdict() != CheckVerdict::Passed {
            let account = run.describe();
            return Err(Halt::failed(format!(
                "{otherwise}, and --force overrules that; {account}"
            )));
        }
        self.live.tell(run.headline());
        Ok(())
    }

    fn give_remarks(&self, review: &Review) {
        if !review.remarks.is_empty() {
            self.live.warn(first_few(&review.remarks, MOST_NAMED_FILES));
        }
    }

    fn report(&mut self, Applied { review, written, .. }: &Applied, name: &str) -> Flow {
        let mut files = Vec::new();
        for file in &review.files {
            let name = self.files.project.name_of(&file.location.path);
            if written.files.contains(&name) {
                files.push(if file.after.is_none() { name + " (deleted)" } else { name });
            }
        }
        files.sort();
        if files.is_empty() {
            self.live.tell(format!("nothing of {name} is landed"));
        } else {
            let count = plural(files.len() as u64, "file");
            // The user is shown only the note's first line.
            let names = first_few(&files, MOST_NAMED_FILES).replace('\n', "\\n");
            let state = if review.destination == Destination::Tree { ", uncommitted" } else { "" };
            let text = format!(
                "landed {count} from {name}{state}: {names}\n\
                 The user brought these in from another agent. Read them before you rely on them."
            );
            self.journal.tell_model(Topic::Landing, text)?;
        }
        let conflicts = review.conflicted_names();
        if !conflicts.is_empty() {
            self.live.warn(format!(
                "not landed, because of a conflict: hunks of {}. \
                 /update {name} has its agent resolve that",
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

fn remark_on_held(review: &Review) -> Option<String> {
    let held = review.files.iter().filter(|file| file.is_held);
    let names: Vec<&str> = held.map(|file| &*file.location.shown).collect();
    (!names.is_empty()).then(|| {
        let names = first_few(&names, MOST_NAMED_FILES);
        format!("Its agent tidied up with git, which took back your uncommitted work in {names}.")
    })
}

fn has_tidied_with_git(log: &Path) -> bool {
    let is_tidying = |call: &ToolCall| {
        let line = call.arguments.replace("\\n", " ");
        let mut words = line.split(|c: char| !c.is_alphanumeric()).skip_while(|it| *it != "git");
        call.runs_a_program() && words.any(|word| GIT_TIDYING.contains(&word))
    };
    let mut has_tidied = false;
    let read = log::visit(log, 0..u64::MAX, |record, _| {
        if let Body::CallEnd(end) = record.body {
            has_tidied |= tool_calls(&end.content).any(is_tidying);
        }
    });
    has_tidied || read.is_err()
}

fn report_of(order: &LandingOrder, project: &Project) -> TaskReport {
    let log = project.log_of(&order.task_session);
    let mut totals = Totals::default();
    let mut last_words = String::new();
    // A log that cannot be read only leaves the report short.
    let read = log::visit(&log, 0..u64::MAX, |record, _| {
        totals.add_with_subagents(&record.body);
        match record.body {
            Body::TurnEnd(end) => last_words = end.text.unwrap_or_default(),
            Body::Session { .. } => last_words.clear(),
            _ => {}
        }
    });
    TaskReport {
        name: order.task.name.clone(),
        session: order.task_session.clone(),
        last_words,
        cost: if read.is_ok() { totals.cost_text() } else { UNKNOWN.into() },
        checks: log::last_verdict(&log),
        wants_reader: order.wants_reader,
    }
}
