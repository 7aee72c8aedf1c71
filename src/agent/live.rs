//! What is true of a session now and is not in its log. Each change is published, and never read
//! back.

use std::sync::{Arc, Mutex};

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::halt::{Flow, Halt};
use crate::bus::Publisher;
use crate::config::Mode;
use crate::log::Prefix;
use crate::project::{Project, Unseen};
use crate::protocol::{Activity, EventKind, Job, Question, SessionId, Status, Unsent};
use crate::secrets::Secrets;
use crate::sys::lock;

/// The host, the inbox and the agent's parts each have a clone.
#[derive(Clone)]
pub struct Live {
    publisher: Publisher,
    state: Arc<Mutex<State>>,
    has_queue: watch::Sender<bool>,
}

struct State {
    status: Status,
    prefix: Arc<Prefix>,
    /// Some providers route by this, so it is the id of the session that first sent the prefix.
    cache_id: SessionId,
    /// This is cancelled when what the agent is doing is aborted.
    cancel: CancellationToken,
    /// While it is set, the work does not see an abort.
    is_shielded: bool,
    unsent: Unsent,
    /// crab is being ended from outside, so an abort is not the user's.
    is_interrupted: bool,
}

impl Live {
    pub fn new(publisher: Publisher, status: Status) -> Self {
        let state = State {
            status,
            prefix: Arc::default(),
            cache_id: publisher.session.clone(),
            cancel: CancellationToken::new(),
            is_shielded: false,
            unsent: Unsent::default(),
            is_interrupted: false,
        };
        Self { publisher, state: Arc::new(Mutex::new(state)), has_queue: watch::Sender::default() }
    }

    pub fn session(&self) -> &SessionId {
        &self.publisher.session
    }

    pub fn publisher(&self) -> &Publisher {
        &self.publisher
    }

    pub fn mode(&self) -> Mode {
        lock(&self.state).status.mode
    }

    pub fn activity(&self) -> Activity {
        lock(&self.state).status.activity
    }

    pub fn is_busy(&self) -> bool {
        lock(&self.state).status.busy_since.is_some()
    }

    pub fn is_at_work(&self) -> bool {
        lock(&self.state).status.is_at_work()
    }

    pub fn has_queue(&self) -> bool {
        *self.has_queue.borrow()
    }

    pub fn watch_queue(&self) -> watch::Receiver<bool> {
        self.has_queue.subscribe()
    }

    pub fn jobs(&self) -> Arc<[Job]> {
        lock(&self.state).status.jobs.clone()
    }

    pub fn is_detached(&self) -> bool {
        lock(&self.state).status.is_detached
    }

    pub fn waiting_question(&self) -> Option<u64> {
        lock(&self.state).status.question
    }

    pub fn prefix(&self) -> Arc<Prefix> {
        lock(&self.state).prefix.clone()
    }

    pub fn set_prefix(&self, prefix: Arc<Prefix>) {
        lock(&self.state).prefix = prefix;
    }

    pub fn cache_id(&self) -> SessionId {
        lock(&self.state).cache_id.clone()
    }

    pub fn set_cache_id(&self, id: SessionId) {
        lock(&self.state).cache_id = id;
    }

    /// It is published under the lock, so that two threads' changes arrive in their order.
    pub fn change(&self, change: impl FnOnce(&mut Status)) {
        let mut state = lock(&self.state);
        let earlier = state.status.clone();
        change(&mut state.status);
        if state.status.queue != earlier.queue {
            self.has_queue.send_replace(!state.status.queue.is_empty());
        }
        if state.status != earlier {
            self.publisher.status(Arc::new(state.status.clone()));
        }
    }

    pub fn show(&self, activity: Activity) {
        self.change(|status| status.activity = activity);
    }

    /// Shows a question, a newer revision of it, or none.
    pub fn show_question(&self, question: Option<Question>) {
        let id = question.as_ref().map(|question| question.id);
        self.change(|status| {
            self.publisher.question(question.map(Arc::new));
            status.question = id;
            status.checks = Arc::default();
        });
    }

    pub fn tell(&self, text: impl AsRef<str>) {
        self.publisher.tell(text);
    }

    pub fn warn(&self, text: impl AsRef<str>) {
        self.publisher.warn(text);
    }

    pub fn complain(&self, error: &anyhow::Error) {
        self.publisher.complain(error);
    }

    /// Hands text that will not be sent back to the user.
    pub fn give_back(&self, texts: Vec<String>) {
        if self.is_detached() {
            self.keep(Unsent { texts, marks: None });
        } else {
            self.publisher.publish(EventKind::Returned(texts));
        }
    }

    /// Keeps what the user has not sent, for the next workbench that shows the session.
    pub fn keep(&self, Unsent { texts, marks }: Unsent) {
        let mut state = lock(&self.state);
        state.unsent.texts.extend(texts);
        state.unsent.marks = marks.or(state.unsent.marks.take());
        let has_unsent = state.unsent != Unsent::default();
        drop(state);
        self.change(|status| status.has_unsent = has_unsent);
    }

    pub fn unsent_texts(&self) -> Vec<String> {
        lock(&self.state).unsent.texts.clone()
    }

    pub fn take_unsent(&self) -> Unsent {
        self.change(|status| status.has_unsent = false);
        std::mem::take(&mut lock(&self.state).unsent)
    }

    /// Has the next workbench list the session, and offer what was not sent.
    pub fn mark_unseen(&self, project: &Project, secrets: &Secrets) {
        let texts = self.unsent_texts().iter().map(|text| secrets.mask(text)).collect();
        if let Err(error) = Unseen::mark(project, self.session(), texts) {
            self.complain(&error);
        }
    }

    pub fn interrupt(&self) {
        lock(&self.state).is_interrupted = true;
    }

    pub fn is_interrupted(&self) -> bool {
        lock(&self.state).is_interrupted
    }

    /// From now on, an abort goes to this token.
    pub fn begin(&self, cancel: CancellationToken) {
        let mut state = lock(&self.state);
        state.cancel = cancel;
        state.is_shielded = false;
    }

    pub fn cancel_token(&self) -> CancellationToken {
        let state = lock(&self.state);
        if state.is_shielded { CancellationToken::new() } else { state.cancel.clone() }
    }

    pub fn abort(&self) {
        let cancel = lock(&self.state).cancel.clone();
        cancel.cancel();
    }

    pub fn is_aborted(&self) -> bool {
        self.cancel_token().is_cancelled()
    }

    /// Does work that must not be left half done. Any abort takes effect after it.
    pub async fn in_spite_of_aborts<T>(&self, work: impl Future<Output = T>) -> T {
        lock(&self.state).is_shielded = true;
        let result = work.await;
        lock(&self.state).is_shielded = false;
        result
    }

    pub fn check_abort(&self) -> Flow {
        if self.is_aborted() { Err(Halt::Aborted) } else { Ok(()) }
    }

    pub async fn until_abort<T>(&self, work: impl Future<Output = T>) -> Flow<T> {
        self.cancel_token().run_until_cancelled(work).await.ok_or(Halt::Aborted)
    }

    /// Runs blocking work on another thread. An abort ends the wait, and leaves the work to finish.
    pub async fn off_thread<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Flow<T> {
        Ok(self.until_abort(tokio::task::spawn_blocking(work)).await??)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bus::Bus;

    #[tokio::test]
    async fn a_change_is_published_once_and_an_abort_ends_only_the_work_under_way() {
        let (bus, mut events) = Bus::new(Secrets::default());
        let live = Live::new(bus.publisher("s"), Status::default());
        live.show(Activity::Calling);
        live.show(Activity::Calling);
        bus.close();
        let first = events.next().await.unwrap().kind;
        assert!(matches!(first, EventKind::Status(it) if it.activity == Activity::Calling));
        assert_eq!(events.next().await, None);

        live.abort();
        let waited = live.until_abort(std::future::pending::<()>()).await;
        assert!(matches!(waited, Err(Halt::Aborted)));
        let aborted_again = async {
            live.abort();
            live.off_thread(|| 6).await
        };
        assert!(matches!(live.in_spite_of_aborts(aborted_again).await, Ok(6)));
        assert!(live.is_aborted());
        live.begin(CancellationToken::new());
        assert!(matches!(live.off_thread(|| 7).await, Ok(7)));
    }
}
