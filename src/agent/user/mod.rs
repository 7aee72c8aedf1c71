//! Puts one question at a time to the user, and waits for the answer.

mod review_report;
mod waiting_review;

use std::sync::Arc;
use std::sync::atomic::Ordering;

use anyhow::anyhow;
use futures::FutureExt;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio_util::sync::CancellationToken;

use super::diagnostics::Checker;
use super::hooks::Hooks;
use super::shared::Shared;
use crate::bus::{Publisher, Responder};
use crate::change::Review;
use crate::project::Project;
use crate::protocol::{Answer, Approval, Control, Purpose, Question, Reply, Subject};
use crate::sys::FileWatch;
pub use review_report::{Report, comments_as_prompt};
use waiting_review::WaitingReview;

const WRONG_KIND: &str = "that is no answer to this kind of question";

pub struct Questions {
    shared: Arc<Shared>,
    publisher: Publisher,
    hooks: Hooks,
    answers: UnboundedReceiver<(Control, Responder)>,
    last_id: u64,
}

impl Questions {
    pub fn new(
        shared: Arc<Shared>,
        publisher: Publisher,
        hooks: Hooks,
        answers: UnboundedReceiver<(Control, Responder)>,
    ) -> Self {
        Self { shared, publisher, hooks, answers, last_id: 0 }
    }

    /// Returns `None` if it is cancelled first.
    pub async fn ask(&mut self, subject: Subject, cancel: &CancellationToken) -> Option<Answer> {
        self.last_id = self.shared.last_question.fetch_add(1, Ordering::Relaxed) + 1;
        match &subject {
            Subject::Buffers(_) => {}
            Subject::Call(Approval { question, .. }) => {
                self.hooks.call_user(format!("crab needs your permission: {question}"))
            }
            _ => self.hooks.call_user("crab needs your answer".into()),
        }
        self.show(Some(subject));
        let answer = loop {
            match self.next(cancel).await {
                Some((Control::Answer { answer, .. }, responder))
                    if !matches!(answer, Answer::Reviewed(_)) =>
                {
                    responder.finish(Ok(()));
                    break Some(answer);
                }
                Some((_, responder)) => responder.reply(Err(anyhow!(WRONG_KIND))),
                None => break None,
            }
        };
        self.show(None);
        answer
    }

    /// While the review waits, it is kept up to date with the disk and with the user's own edits.
    pub async fn review(
        &mut self,
        purpose: Purpose,
        review: Review,
        project: &Project,
        cancel: &CancellationToken,
    ) -> Option<Review> {
        self.last_id = self.shared.last_question.fetch_add(1, Ordering::Relaxed) + 1;
        // The user has just asked for any other review.
        if purpose == Purpose::Proposal {
            self.hooks.call_user("crab needs your permission: an edit waits for review".into());
        }
        let review = Arc::new(review);
        self.show(Some(Subject::Review(purpose.clone(), review.clone())));
        let paths = review.files.iter().map(|file| file.location.path.clone()).collect();
        // Without a watch, the check at the moment of writing still keeps the user's change.
        let watch = FileWatch::of_real_paths(paths).ok();
        let (mut waiting, mut is_edited) =
            (WaitingReview::new(review, self.publisher.clone()), false);
        let (shared, publisher, is_checked) = (
            self.shared.clone(),
            self.publisher.clone(),
            matches!(purpose, Purpose::Proposal | Purpose::Land(_)),
        );
        let check = |review: Arc<Review>| match is_checked {
            true => Checker::new(&review, &shared, project)
                .publish(review, publisher.clone())
                .boxed_local(),
            false => std::future::pending().boxed_local(),
        };
        let mut checking = check(waiting.latest.clone());
        let reviewed = loop {
            watch.as_ref().map(FileWatch::take_change);
            if waiting.rebase() | std::mem::take(&mut is_edited) {
                self.show(Some(Subject::Review(purpose.clone(), waiting.latest.clone())));
                checking = check(waiting.latest.clone());
            }
            let next = tokio::select! {
                biased;
                next = self.next(cancel) => next,
                () = FileWatch::change_in(watch.as_ref()) => continue,
                () = &mut checking => continue,
            };
            match next {
                Some((Control::Answer { answer: Answer::Reviewed(marks), .. }, responder)) => {
                    match waiting.marked(marks) {
                        Ok(reviewed) => {
                            responder.finish(Ok(()));
                            break Some(reviewed);
                        }
                        Err(error) => responder.reply(Err(error)),
                    }
                }
                Some((Control::Weigh { marks, .. }, responder)) => {
                    responder.finish(
                        waiting.marked(marks).map(|weighed| checking = check(weighed.into())),
                    );
                }
                Some((Control::EditFile { file, revision, text, .. }, responder)) => {
                    responder.finish(waiting.edit(file, revision, text, project));
                    is_edited = true;
                }
                Some((_, responder)) => responder.reply(Err(anyhow!(WRONG_KIND))),
                None => break None,
            }
        };
        self.show(None);
        reviewed
    }

    /// Returns the next control that is about the waiting question.
    async fn next(&mut self, cancel: &CancellationToken) -> Option<(Control, Responder)> {
        loop {
            match cancel.run_until_cancelled(self.answers.recv()).await?? {
                (
                    Control::Answer { question, .. }
                    | Control::EditFile { question, .. }
                    | Control::Weigh { question, .. },
                    responder,
                ) if question != self.last_id => responder.reply(Ok(Reply::TooLate)),
                next => return Some(next),
            }
        }
    }

    fn show(&mut self, subject: Option<Subject>) {
        let question = subject.map(|subject| Question { id: self.last_id, subject }.into());
        let is_over = question.is_none();
        self.publisher
            .change_status(|status| (status.question, status.checks) = (question, Arc::default()));
        while is_over && let Ok((_, responder)) = self.answers.try_recv() {
            responder.reply(Ok(Reply::TooLate));
        }
    }
}
