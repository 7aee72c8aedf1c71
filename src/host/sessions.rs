//! The sessions that are open, and opening and closing them.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use futures::future::join_all;
use tokio::task::JoinHandle;

use crate::agent::{self, Handle, Model, Shared, Workplace};
use crate::config::Mode;
use crate::protocol::{Bus, Op, Publisher, Responder, SessionId, Status};
use crate::session::{self, Contents, Listing, Log};

pub struct Sessions {
    shared: Arc<Shared>,
    bus: Bus,
    workplace: Workplace,
    open: HashMap<SessionId, Handle>,
    /// These have been told to close, and may still hold their logs.
    closing: HashMap<SessionId, JoinHandle<()>>,
}

/// A session that front ends have been told of, and whose agent has yet to start.
pub struct Announced {
    log: Log,
    publisher: Publisher,
    model: Option<Model>,
}

/// The end of a log is published before anything else is done, since a long one takes a while to replay.
pub fn announce(
    bus: &Bus,
    workplace: &Workplace,
    stored: Option<(Log, Contents)>,
    model: Option<Model>,
    mode: Mode,
) -> Announced {
    let (log, tail) = stored
        .unwrap_or_else(|| (Log::new(&workplace.project.sessions_folder()), Contents::default()));
    let sandbox = workplace.sandbox.as_ref().map(|sandbox| sandbox.summary().into());
    let status =
        Status { model: model.as_ref().map(Model::facts), mode, sandbox, ..Status::default() };
    Announced { publisher: bus.open(&log, &tail, status), log, model }
}

impl Announced {
    pub fn id(&self) -> SessionId {
        self.log.id.clone()
    }
}

impl Sessions {
    pub fn new(shared: Arc<Shared>, bus: Bus, workplace: Workplace) -> Self {
        Self { shared, bus, workplace, open: HashMap::new(), closing: HashMap::new() }
    }

    pub fn is_open(&self, id: &str) -> bool {
        self.open.get(id).is_some_and(|handle| !handle.inbox.is_closed())
    }

    /// A request for a session that is not open is dropped, and its responder then says so.
    pub fn send(&self, id: &str, op: Op, responder: Responder) {
        self.open.get(id).and_then(|handle| handle.inbox.send((op, responder)).ok());
    }

    /// Opens a stored session or a new one, with the mode and the model of the session `like`.
    pub async fn open(&mut self, stored: Option<SessionId>, like: &str) -> Result<SessionId> {
        let stored = match stored {
            Some(id) if self.is_open(&id) => return Ok(id),
            Some(id) => Some(Log::open(&self.stored_log(&id).await?.path)?),
            None => None,
        };
        let model = self.open.get(like).and_then(|handle| handle.model.get().ok());
        let mode = self.bus.publisher(like).status().mode;
        Ok(self.start(announce(&self.bus, &self.workplace, stored, model, mode), true))
    }

    pub fn start(
        &mut self,
        Announced { log, publisher, model }: Announced,
        follows_logged_model: bool,
    ) -> SessionId {
        let (id, shared, workplace) = (log.id.clone(), self.shared.clone(), self.workplace.clone());
        let setup = agent::Setup { shared, workplace, publisher, log, model, follows_logged_model };
        self.open.insert(id.clone(), agent::spawn(setup));
        id
    }

    pub fn close(&mut self, id: &str) {
        self.closing.retain(|_, task| !task.is_finished());
        self.closing.extend(self.open.remove_entry(id).map(|(id, handle)| (id, handle.task)));
    }

    /// Finds a session's log, once any agent that is closing has let go of it.
    pub async fn stored_log(&mut self, id: &str) -> Result<Listing> {
        join_all(self.closing.remove(id)).await;
        session::find(&self.workplace.project, Some(id))
    }

    pub async fn close_all(&mut self) {
        self.closing.extend(self.open.drain().map(|(id, handle)| (id, handle.task)));
        join_all(self.closing.drain().map(|(_, task)| task)).await;
    }

    pub async fn stop_jobs(&self) {
        self.workplace.jobs.shut_down().await
    }
}
