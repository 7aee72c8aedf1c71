//! A host with no terminal. It closes each session that falls idle, and ends with the last.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use futures::future::OptionFuture;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use super::sessions::Sessions;
use crate::agent::{Live, Shared};
use crate::protocol::SessionId;
use crate::sys::FileWatch;

/// A server that a model has started would otherwise keep its host for ever.
const TIME_FOR_JOBS: Duration = Duration::from_secs(60 * 60);

pub struct Drain {
    events: watch::Receiver<u64>,
    unanswered: watch::Receiver<HashMap<SessionId, usize>>,
    terminate: Signal,
    interrupt: Signal,
    /// Without its socket, nobody could ever answer or stop the host.
    socket: PathBuf,
    socket_watch: Option<FileWatch>,
    /// This is set while there are only jobs.
    deadline: Option<Instant>,
    /// These sessions are marked as unseen, with these texts.
    marked: HashMap<SessionId, Vec<String>>,
}

#[derive(PartialEq)]
pub enum Course {
    GoOn,
    End,
}

impl Drain {
    pub fn start(shared: &Shared, socket: &Path) -> Result<Self> {
        Ok(Self {
            events: shared.bus.milestones(),
            unanswered: shared.bus.unanswered.changes(),
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
            socket: socket.into(),
            socket_watch: FileWatch::of_only(socket).ok(),
            deadline: None,
            marked: HashMap::new(),
        })
    }

    /// Waits until a session may have fallen idle, or the host must end whatever is under way.
    pub async fn change_in(drain: Option<&mut Self>) -> Course {
        let Some(drain) = drain else { return std::future::pending().await };
        tokio::select! {
            _ = drain.events.changed() => {}
            _ = drain.unanswered.changed() => {}
            _ = drain.terminate.recv() => return Course::End,
            _ = drain.interrupt.recv() => return Course::End,
            Some(()) = OptionFuture::from(drain.deadline.map(sleep_until)) => return Course::End,
            () = FileWatch::change_in(drain.socket_watch.as_ref()) => {
                drain.socket_watch.as_ref().map(FileWatch::take_change);
            }
        }
        if drain.socket.exists() { Course::GoOn } else { Course::End }
    }

    /// `has_requests` says whether any wait to be routed, which may be for a session that looks
    /// idle.
    pub fn close_idle(
        &mut self,
        sessions: &mut Sessions,
        shared: &Shared,
        has_requests: impl Fn() -> bool,
    ) -> Course {
        let unanswered = &shared.bus.unanswered;
        let mut is_active = !unanswered.is_empty();
        let mut has_jobs = false;
        for live in sessions.main_ones() {
            let id = live.session();
            // In this order, since a request is answered only after its work shows in the status.
            let is_idle = !unanswered.has_any_of(id) && !live.is_at_work();
            if is_idle && !has_requests() {
                self.marked.remove(id);
                sessions.close(id);
                continue;
            }
            has_jobs = true;
            is_active |= is_idle || live.is_busy() || live.waiting_question().is_some();
            self.mark(&live, shared);
        }
        if is_active || has_requests() {
            self.deadline = None;
        } else if has_jobs {
            self.deadline.get_or_insert(Instant::now() + TIME_FOR_JOBS);
        } else {
            return Course::End;
        }
        Course::GoOn
    }

    /// The mark is made now and not at the end, so that it is there after a crash.
    fn mark(&mut self, live: &Live, shared: &Shared) {
        let texts = live.unsent_texts();
        if live.is_at_work() && self.marked.get(live.session()) != Some(&texts) {
            live.mark_unseen(&shared.settings.project, &shared.secrets);
            self.marked.insert(live.session().clone(), texts);
        }
    }
}
