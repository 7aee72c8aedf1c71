//! The workbench's requests to the host.

use std::collections::HashSet;

use super::effect::Effect;
use crate::protocol::{HostOp, Op, RequestId, Requester};

pub struct Link {
    requests: Requester,
    unanswered: HashSet<RequestId>,
    /// A session is being opened by this request, and the effect waits for it.
    opening: Option<(RequestId, Effect)>,
}

impl Link {
    pub fn new(requests: Requester) -> Self {
        Self { requests, unanswered: HashSet::new(), opening: None }
    }

    pub fn send(&mut self, session: &str, op: impl Into<Op>) -> RequestId {
        let id = self.requests.send(session, op);
        self.unanswered.insert(id);
        id
    }

    pub fn open(&mut self, session: &str, op: HostOp, then: Effect) {
        self.opening = Some((self.send(session, op), then));
    }

    pub fn is_opening(&self) -> bool {
        self.opening.is_some()
    }

    /// Keeps what was typed after `/new` or the like for the session that is about to open.
    pub fn hold(&mut self, effect: Effect) {
        if let Some((_, held)) = &mut self.opening {
            *held = std::mem::take(held).and(effect);
        }
    }

    /// Returns what was waiting for the reply, or `None` if the request was another client's.
    pub fn take_reply(&mut self, request: RequestId) -> Option<Effect> {
        let held = self.opening.take_if(|(id, _)| *id == request).map(|(_, held)| held);
        self.unanswered.remove(&request).then(|| held.into())
    }
}
