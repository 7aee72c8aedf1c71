//! A front end's two ends of the protocol.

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
pub struct Requester(mpsc::UnboundedSender<Request>);

/// A requester that does not keep the host running.
#[derive(Clone)]
pub struct WeakRequester(mpsc::WeakUnboundedSender<Request>);

/// Returns an id that no other request of this process has, to whichever host.
pub fn next_request_id() -> RequestId {
    static LAST: AtomicU64 = AtomicU64::new(0);
    LAST.fetch_add(1, Ordering::Relaxed) + 1
}

impl WeakRequester {
    /// Returns `None` if the host is closing.
    pub fn upgrade(&self) -> Option<Requester> {
        self.0.upgrade().map(Requester)
    }

    pub fn send(&self, session: &str, op: impl Into<Op>) -> Option<RequestId> {
        Some(self.upgrade()?.send(session, op))
    }
}

impl Requester {
    pub fn new() -> (Self, mpsc::UnboundedReceiver<Request>) {
        let (host, requests) = mpsc::unbounded_channel();
        (Self(host), requests)
    }

    pub fn downgrade(&self) -> WeakRequester {
        WeakRequester(self.0.downgrade())
    }

    /// Returns the id that the reply will have.
    pub fn send(&self, session: &str, op: impl Into<Op>) -> RequestId {
        let id = next_request_id();
        self.pass(Request { id, session: session.into(), op: op.into() });
        id
    }

    /// If the host has gone, the end of the events says so.
    pub fn pass(&self, request: Request) {
        self.0.send(request).ok();
    }

    /// Returns once the host has ended by itself.
    pub async fn ended(&self) {
        self.0.closed().await;
    }
}
