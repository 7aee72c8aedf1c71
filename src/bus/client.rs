//! A front end's two ends of the protocol.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tokio::sync::mpsc;

use super::subscription::Subscription;
use crate::protocol::{Op, Request, RequestId, SessionId};

pub struct Client {
    /// The host opened this session as it started.
    pub session: SessionId,
    pub requests: Requester,
    pub events: Subscription,
}

/// Once every clone has been dropped, the host closes its sessions and the events end.
#[derive(Clone)]
pub struct Requester {
    host: mpsc::UnboundedSender<Request>,
    last_id: Arc<AtomicU64>,
}

/// A requester that does not keep the host running.
#[derive(Clone)]
pub struct WeakRequester {
    host: mpsc::WeakUnboundedSender<Request>,
    last_id: Arc<AtomicU64>,
}

impl WeakRequester {
    /// Returns `None` if the host is closing.
    pub fn send(&self, session: &str, op: impl Into<Op>) -> Option<RequestId> {
        Some(
            Requester { host: self.host.upgrade()?, last_id: self.last_id.clone() }
                .send(session, op),
        )
    }
}

impl Requester {
    pub fn downgrade(&self) -> WeakRequester {
        WeakRequester { host: self.host.downgrade(), last_id: self.last_id.clone() }
    }

    pub fn new() -> (Self, mpsc::UnboundedReceiver<Request>) {
        let (host, requests) = mpsc::unbounded_channel();
        (Self { host, last_id: Arc::default() }, requests)
    }

    /// Returns the id that the reply will have.
    pub fn send(&self, session: &str, op: impl Into<Op>) -> RequestId {
        let id = self.last_id.fetch_add(1, Ordering::Relaxed) + 1;
        // If the host has gone, the end of the events says so.
        self.host.send(Request { id, session: session.into(), op: op.into() }).ok();
        id
    }
}
