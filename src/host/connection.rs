//! One client on the host's socket. To the host it is one more subscriber.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures::{SinkExt, StreamExt};
use indexmap::IndexMap;
use serde::Serialize;
use tokio::net::UnixStream;
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use tokio_util::codec::{Framed, LinesCodec};

use super::listener::Reception;
use crate::bus::{Snapshot, Subscription};
use crate::log::parent_of;
use crate::protocol::{
    Control, Event, EventKind, HostOp, Op, Reply, Request, RequestId, SessionId,
};
use crate::remote::wire::{FromHost, Greeting, Hello, LONGEST_REQUEST, OpenSession, PROTOCOL};

/// A client that has stopped reading is dropped, since events are kept for it meanwhile.
const PATIENCE: Duration = Duration::from_secs(30);

pub struct Connection {
    lines: Framed<UnixStream, LinesCodec>,
    reception: Reception,
    events: Subscription,
    /// These are the open sessions, as of the last event that has been taken.
    sessions: IndexMap<SessionId, Snapshot>,
    joined: HashSet<SessionId>,
    /// By the host's id of each request that has yet to be answered, this is the client's.
    asked: HashMap<RequestId, RequestId>,
}

impl Connection {
    pub async fn serve(stream: UnixStream, reception: Reception) -> Result<()> {
        let (sessions, events) = reception.bus.join();
        let lines = Framed::new(stream, LinesCodec::new_with_max_length(LONGEST_REQUEST));
        let mut connection = Self {
            lines,
            reception,
            events,
            sessions,
            joined: HashSet::new(),
            asked: HashMap::new(),
        };
        connection.send(&connection.hello()).await?;
        let closing = connection.reception.closing.clone();
        let greeting =
            timeout(PATIENCE, closing.run_until_cancelled(connection.lines.next())).await?;
        match serde_json::from_str(&greeting.flatten().context("it has gone")??)? {
            Greeting::Stop { session } => connection.stop(session).await,
            Greeting::Join { protocol: PROTOCOL } if connection.reception.can_be_joined => {
                connection.follow().await
            }
            Greeting::Join { .. } => bail!("it cannot join"),
        }
    }

    fn hello(&self) -> Hello {
        let describe = |(id, Snapshot { status, .. }): (&SessionId, &Snapshot)| OpenSession {
            id: id.clone(),
            is_at_work: status.is_at_work(),
            has_turn: status.busy_since.is_some(),
            needs_user: status.question.is_some(),
        };
        Hello {
            protocol: PROTOCOL,
            pid: std::process::id(),
            root: self.reception.root.clone(),
            can_be_joined: self.reception.can_be_joined,
            is_detached: self.sessions.values().any(|session| session.status.is_detached),
            sessions: self.sessions.iter().map(describe).collect(),
        }
    }

    async fn follow(mut self) -> Result<()> {
        for session in Vec::from_iter(self.sessions.keys().cloned()) {
            self.join_if_live(&session).await?;
        }
        loop {
            tokio::select! {
                biased;
                line = self.lines.next() => self.pass_request(&line.context("it has gone")??)?,
                event = self.events.next() => {
                    self.pass_event(event.context("the host has gone")?).await?;
                }
                () = self.reception.closing.cancelled() => return Ok(()),
            }
        }
    }

    fn pass_request(&mut self, line: &str) -> Result<()> {
        let Request { id, session, op } = serde_json::from_str(line)?;
        let is_the_owners = matches!(op, Op::Host(HostOp::Detach | HostOp::Interrupt));
        ensure!(!is_the_owners, "only the host's own workbench may ask that");
        self.asked
            .insert(self.reception.host.send(&session, op).context("the host is closing")?, id);
        Ok(())
    }

    async fn pass_event(&mut self, Event { session, mut kind }: Event) -> Result<()> {
        let Some(session) = session else { return Ok(()) };
        let is_repeated = self.repeats_question(&session, &kind);
        self.note(&session, &kind);
        if let EventKind::Reply { request, reply } = &mut kind {
            let Some(theirs) = self.asked.remove(request) else { return Ok(()) };
            *request = theirs;
            if let Ok(Reply::Opened(opened)) = reply {
                self.join(opened).await?;
            }
        } else if !self.joined.contains(&session) {
            return self.join_if_live(&session).await;
        } else if matches!(kind, EventKind::Opened { .. }) {
            self.joined.remove(&session);
            return self.join(&session).await;
        } else if is_repeated || matches!(kind, EventKind::Replayed { .. }) {
            // The client replays the log by itself.
            return Ok(());
        } else if matches!(kind, EventKind::Closed { .. }) {
            self.joined.remove(&session);
        }
        let is_large = matches!(kind, EventKind::Question(Some(_)));
        let message = FromHost::Event(Event { session: Some(session), kind });
        if is_large { self.send_large(message).await } else { self.send(&message).await }
    }

    /// A subscriber that has lagged is sent the waiting question again.
    fn repeats_question(&self, session: &str, event: &EventKind) -> bool {
        let EventKind::Question(question) = event else { return false };
        let waiting = self.sessions.get(session).and_then(|session| session.question.as_ref());
        waiting.map(Arc::as_ptr) == question.as_ref().map(Arc::as_ptr)
    }

    fn note(&mut self, session: &str, event: &EventKind) {
        match event {
            EventKind::Opened { .. } => {
                self.sessions.entry(session.into()).or_default().apply(event)
            }
            EventKind::Closed { .. } => drop(self.sessions.shift_remove(session)),
            _ if let Some(snapshot) = self.sessions.get_mut(session) => snapshot.apply(event),
            _ => {}
        }
    }

    /// A session that merely stands open in another terminal is joined only on request.
    async fn join_if_live(&mut self, session: &str) -> Result<()> {
        let is_live =
            |Snapshot { status, .. }: &Snapshot| status.is_at_work() || status.task.is_some();
        if self.sessions.get(session).is_some_and(is_live) {
            self.join(session).await
        } else {
            Ok(())
        }
    }

    async fn join(&mut self, session: &str) -> Result<()> {
        match self.sessions.get(session) {
            Some(snapshot) if self.joined.insert(session.into()) => {
                self.send_large(FromHost::Joined(session.into(), snapshot.clone())).await
            }
            _ => Ok(()),
        }
    }

    /// A detached host's sessions have stopped once they are closed, and it ends with the last.
    async fn stop(mut self, only: Option<SessionId>) -> Result<()> {
        let is_detached = self.hello().is_detached;
        let mut wanted = Vec::from_iter(self.sessions.keys().cloned());
        wanted.retain(|id| parent_of(id).is_none() && only.as_ref().is_none_or(|only| only == id));
        let host = &self.reception.host;
        let mut stopping: HashSet<_> =
            wanted.iter().filter_map(|id| host.send(id, Control::Stop)).collect();
        loop {
            let mut left = wanted.iter().filter_map(|id| self.sessions.get(id));
            let goes_on = left.any(|session| is_detached || session.status.is_at_work());
            if !goes_on && stopping.is_empty() && !(is_detached && self.sessions.is_empty()) {
                return Ok(());
            }
            let next = self.reception.closing.run_until_cancelled(self.events.next()).await;
            let Some(Event { session, kind }) = next.flatten() else { return Ok(()) };
            if let EventKind::Reply { request, .. } = &kind {
                stopping.remove(request);
            }
            self.note(&session.unwrap_or_default(), &kind);
        }
    }

    async fn send_large(&mut self, message: FromHost) -> Result<()> {
        let line = spawn_blocking(move || serde_json::to_string(&message)).await??;
        self.send_line(line).await
    }

    async fn send(&mut self, message: &(impl Serialize + Sync)) -> Result<()> {
        self.send_line(serde_json::to_string(message)?).await
    }

    /// A client that has gone may have left requests, which are still to be read.
    async fn send_line(&mut self, line: String) -> Result<()> {
        if timeout(PATIENCE, self.lines.send(line)).await?.is_err() {
            self.lines.write_buffer_mut().clear();
        }
        Ok(())
    }
}
