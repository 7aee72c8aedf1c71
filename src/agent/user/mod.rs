//! The person at the front end. One question at a time is put to them, and waits for its answer.

mod review_report;
mod waiting_review;

use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use chrono::Utc;
use futures::FutureExt;
use futures::future::LocalBoxFuture;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio_util::sync::CancellationToken;

use super::checks::{Checks, ReviewChecking};
use super::diagnostics::Checker;
use super::halt::{Flow, Halt};
use super::hooks::Hooks;
use super::journal::Journal;
use super::live::Live;
use super::model::ModelClient;
use super::second_reader::{ReviewReading, SecondReader};
use super::shared::Shared;
use crate::bus::Responder;
use crate::change::{Location, Marks, Review};
use crate::log::{Body, Decisions};
use crate::project::Project;
use crate::protocol::{Answer, Ask, Control, Form, Purpose, Question, Reply, Subject};
use crate::sys::{FileWatch, lock};
pub use review_report::{FileReport, comments_as_prompt};
use waiting_review::WaitingReview;

const WRONG_KIND: &str = "that is no answer to this kind of question";
const NO_CHECKS: &str = "no checks are set; /check offers some";

pub struct User {
    shared: Arc<Shared>,
    live: Live,
    hooks: Hooks,
    /// It keeps the cache warm while a question waits.
    model: ModelClient,
    project: Project,
    checks: Checks,
    reader: SecondReader,
    /// These are of the checks and readings during the review that waits.
    unlogged: Vec<Body>,
    answers: UnboundedReceiver<(Control, Responder)>,
    question_id: u64,
}

impl User {
    pub fn new(
        shared: &Arc<Shared>,
        live: &Live,
        hooks: &Hooks,
        model: &ModelClient,
        checks: &Checks,
        reader: &SecondReader,
        answers: UnboundedReceiver<(Control, Responder)>,
    ) -> Self {
        Self {
            shared: shared.clone(),
            live: live.clone(),
            hooks: hooks.clone(),
            model: model.clone(),
            project: checks.project.clone(),
            checks: checks.clone(),
            reader: reader.clone(),
            unlogged: Vec::new(),
            answers,
            question_id: 0,
        }
    }

    pub async fn ask(&mut self, ask: Ask, journal: &mut Journal) -> Flow<Answer> {
        self.call_for(&ask);
        let wait = async |user: &mut Self, stop: &CancellationToken| {
            user.wait_for_answer(Subject::Ask(ask), stop).await
        };
        self.keeping_warm(wait, journal).await
    }

    /// Returns `None` if the question has become `needless` before it is answered.
    pub async fn ask_until(
        &mut self,
        ask: Ask,
        needless: &CancellationToken,
        journal: &mut Journal,
    ) -> Flow<Option<Answer>> {
        if needless.is_cancelled() {
            return Ok(None);
        }
        self.call_for(&ask);
        let wait = async |user: &mut Self, stop: &CancellationToken| {
            let waiting = user.wait_for_answer(Subject::Ask(ask), stop);
            let answered = needless.run_until_cancelled(waiting).await;
            if answered.is_none() {
                user.withdraw();
            }
            answered.map_or(Some(None), |answer| answer.map(Some))
        };
        self.keeping_warm(wait, journal).await
    }

    /// Spends nothing on the cache meanwhile, as befits a question about a budget.
    pub async fn ask_for_free(&mut self, ask: Ask) -> Flow<Answer> {
        self.call_for(&ask);
        let stop = self.live.cancel_token();
        self.wait_for_answer(Subject::Ask(ask), &stop).await.ok_or(Halt::Aborted)
    }

    /// Returns the review with the user's decisions in it, and logs those.
    pub async fn review(
        &mut self,
        purpose: Purpose,
        review: Review,
        journal: &mut Journal,
    ) -> Flow<Review> {
        // The user has just asked for any other review.
        if purpose == Purpose::Proposal {
            self.hooks.call_user("crab needs your permission: an edit waits for review".into());
        }
        let has_author = purpose.has_author();
        let wait = async |user: &mut Self, stop: &CancellationToken| {
            user.wait_for_marks(purpose, review, stop).await
        };
        let reviewed = self.keeping_warm(wait, journal).await;
        for body in std::mem::take(&mut self.unlogged) {
            journal.record(body)?;
        }
        let review = Review { is_users_decision: true, ..reviewed? };
        if !has_author
            && !review.comments.is_empty()
            && let Some(comments) = comments_as_prompt(&Marks::of(&review), &self.shared.secrets)
        {
            self.live.give_back(vec![comments]);
        }
        journal.record(Body::Review(Decisions::of(&review, &self.project).into()))?;
        Ok(review)
    }

    /// Asks an editor which of the accepted files it holds unsaved.
    pub async fn unsaved(&mut self, review: &Review, journal: &mut Journal) -> Flow<Vec<Location>> {
        let accepted = review.files.iter().filter(|file| file.accepts_any());
        let files: Vec<_> =
            accepted.map(|file| (file.location.clone(), file.before.clone())).collect();
        if files.is_empty() {
            return Ok(Vec::new());
        }
        let wait = async |user: &mut Self, stop: &CancellationToken| {
            user.wait_for_answer(Subject::Buffers(files), stop).await
        };
        match self.keeping_warm(wait, journal).await? {
            Answer::Unsaved(files) => Ok(files),
            _ => Err(Halt::Aborted),
        }
    }

    fn call_for(&self, ask: &Ask) {
        self.hooks.call_user(match ask.form {
            Form::Permission(_) => format!("crab needs your permission: {}", ask.heading),
            _ => "crab needs your answer".into(),
        });
    }

    /// The answer ends any call that is keeping the cache warm, so that it never has to wait.
    async fn keeping_warm<T>(
        &mut self,
        wait: impl AsyncFnOnce(&mut Self, &CancellationToken) -> Option<T>,
        journal: &mut Journal,
    ) -> Flow<T> {
        let is_over = self.live.cancel_token().child_token();
        let model = self.model.clone();
        let waiting = async {
            let answer = wait(self, &is_over).await;
            is_over.cancel();
            answer
        };
        let warming = async {
            let warmed = model.keep_warm(journal, &is_over).await;
            if warmed.is_err() {
                is_over.cancel();
            }
            warmed
        };
        let (answer, warmed) = tokio::join!(waiting, warming);
        warmed?;
        if answer.is_none() {
            // No answer can come once the session is closing, so the work must end.
            self.live.abort();
        }
        answer.ok_or(Halt::Aborted)
    }

    async fn wait_for_answer(
        &mut self,
        subject: Subject,
        stop: &CancellationToken,
    ) -> Option<Answer> {
        self.take_next_id();
        self.show(subject);
        let mut answered = None;
        while let Some((control, responder)) = self.next_control(stop).await {
            match control {
                Control::Answer { answer, .. } if !matches!(answer, Answer::Reviewed(_)) => {
                    responder.finish(Ok(()));
                    answered = Some(answer);
                    break;
                }
                _ => responder.reply(Err(anyhow!(WRONG_KIND))),
            }
        }
        self.withdraw();
        answered
    }

    /// While the review waits, it is kept up to date with the disk and with the user's own edits.
    async fn wait_for_marks(
        &mut self,
        purpose: Purpose,
        review: Review,
        stop: &CancellationToken,
    ) -> Option<Review> {
        self.take_next_id();
        let mut waiting = WaitingReview::new(review.into(), self.live.clone());
        self.show(Subject::Review(purpose.clone(), waiting.latest.clone()));
        let paths = waiting.latest.files.iter().map(|file| file.location.path.clone()).collect();
        // Without a watch, the check at the moment of writing still keeps the user's change.
        let watch = FileWatch::of_real_paths(paths).ok();
        let mut checking = self.check(&purpose, waiting.latest.clone());
        let mut of_project = ReviewChecking::new(&self.checks, &waiting.latest);
        if matches!(purpose, Purpose::Land(_) | Purpose::Commit) {
            of_project.start(waiting.latest.clone());
        }
        let mut reading = ReviewReading::new(&self.reader);
        if matches!(&purpose, Purpose::Land(task) if task.wants_reader) {
            reading.start(waiting.latest.clone()).ok();
        }
        let mut is_edited = false;
        let reviewed = loop {
            if let Some(watch) = &watch {
                watch.take_change();
            }
            if waiting.rebase() || is_edited {
                is_edited = false;
                self.show(Subject::Review(purpose.clone(), waiting.latest.clone()));
                checking = self.check(&purpose, waiting.latest.clone());
                of_project.follow(waiting.latest.clone());
            }
            let next = tokio::select! {
                biased;
                next = self.next_control(stop) => next,
                () = FileWatch::change_in(watch.as_ref()) => continue,
                () = &mut checking => continue,
                () = of_project.finish_run() => continue,
                () = reading.finish() => continue,
            };
            let Some((control, responder)) = next else { break None };
            let taken: Result<()> = match control {
                Control::Answer { answer: Answer::Reviewed(marks), .. } => {
                    match waiting.marked(marks) {
                        Ok(reviewed) => {
                            responder.finish(Ok(()));
                            break Some(reviewed);
                        }
                        Err(error) => Err(error),
                    }
                }
                Control::CheckRest { marks, .. } => {
                    waiting.marked(marks).map(Arc::new).map(|marked| {
                        checking = self.check(&purpose, marked.clone());
                        of_project.follow(marked);
                    })
                }
                Control::Read { .. } => reading.start(waiting.latest.clone()),
                Control::RunChecks { marks, .. } => waiting.marked(marks).and_then(|marked| {
                    of_project.start(marked.into()).then_some(()).context(NO_CHECKS)
                }),
                Control::EditFile { file, revision, text, .. } => {
                    is_edited = true;
                    waiting.edit(file, revision, text, &self.project)
                }
                _ => Err(anyhow!(WRONG_KIND)),
            };
            responder.finish(taken);
        };
        if let Some(reviewed) = &reviewed {
            of_project.follow(reviewed.clone().into());
        }
        self.unlogged = of_project.into_runs().into_iter().map(Body::Checks).collect();
        self.withdraw();
        self.unlogged.extend(reading.into_records().await);
        reviewed
    }

    /// Has the language servers check an agent's change. The future never ends.
    fn check(&self, purpose: &Purpose, review: Arc<Review>) -> LocalBoxFuture<'static, ()> {
        if !purpose.has_author() {
            return std::future::pending().boxed_local();
        }
        let checker = Checker::new(&review, &self.shared, &self.project);
        checker.publish(review, self.live.clone()).boxed_local()
    }

    /// Returns the next control that is about the waiting question.
    async fn next_control(&mut self, stop: &CancellationToken) -> Option<(Control, Responder)> {
        loop {
            let (control, responder) = stop.run_until_cancelled(self.answers.recv()).await??;
            if control.question() == Some(self.question_id) {
                return Some((control, responder));
            }
            responder.reply(Ok(Reply::TooLate));
        }
    }

    fn take_next_id(&mut self) {
        let mut last = lock(&self.shared.last_question);
        *last = (*last + 1).max(Utc::now().timestamp_micros().unsigned_abs());
        self.question_id = *last;
    }

    fn show(&self, subject: Subject) {
        self.live.show_question(Some(Question { id: self.question_id, subject }));
    }

    fn withdraw(&mut self) {
        self.live.show_question(None);
        while let Ok((_, responder)) = self.answers.try_recv() {
            responder.reply(Ok(Reply::TooLate));
        }
    }
}
