//! The workbench's requests to the host, and who waits for each reply.

use std::collections::HashMap;

use crate::bus::Requester;
use crate::protocol::{HostOp, Op, RequestId, SessionId};
use crate::tui::effect::{Asker, Effect};

pub struct Link {
    requests: Requester,
    unanswered: HashMap<RequestId, Unanswered>,
    opening: Option<PendingSession>,
}

/// Where a reply goes.
pub struct ReplyTo {
    pub asker: Asker,
    /// The user asked in this session, which need not be the one that the request is about.
    pub session: SessionId,
}

pub struct Unanswered {
    pub reply_to: ReplyTo,
    /// This goes back to the user if the request is refused.
    pub typed: Option<String>,
}

/// A session that is being opened.
pub struct PendingSession {
    request: RequestId,
    /// This waits for the session.
    pub held: Effect,
    /// What is typed after this draft is meant for the session.
    pub draft: String,
}

impl Link {
    pub fn new(requests: Requester) -> Self {
        Self { requests, unanswered: HashMap::new(), opening: None }
    }

    /// Sends a request for whose reply nobody waits.
    pub fn send(&mut self, session: &str, op: impl Into<Op>) -> RequestId {
        self.ask(session, op.into(), ReplyTo { asker: Asker::Nobody, session: session.into() })
    }

    pub fn ask(&mut self, about: &str, op: Op, reply_to: ReplyTo) -> RequestId {
        let typed = if let Op::Work(work) = &op { work.as_typed() } else { None };
        let id = self.requests.send(about, op);
        self.unanswered.insert(id, Unanswered { reply_to, typed });
        id
    }

    pub fn open(
        &mut self,
        about: &str,
        op: HostOp,
        asking: SessionId,
        held: Effect,
        draft: String,
    ) {
        let request =
            self.ask(about, op.into(), ReplyTo { asker: Asker::Opening, session: asking });
        self.opening = Some(PendingSession { request, held, draft });
    }

    pub fn is_opening(&self) -> bool {
        self.opening.is_some()
    }

    /// Keeps what was typed after `/new` or the like for the session that is about to open.
    pub fn hold(&mut self, effect: Effect) {
        if let Some(PendingSession { held, .. }) = &mut self.opening {
            *held = std::mem::take(held).and(effect);
        }
    }

    /// Gives back what was held for a session that is still opening.
    pub fn give_up(&mut self) -> Effect {
        match self.opening.take() {
            Some(pending) => pending.held.unsent(),
            None => Effect::None,
        }
    }

    /// Returns `None` if the request was another client's.
    pub fn take_unanswered(&mut self, request: RequestId) -> Option<Unanswered> {
        self.unanswered.remove(&request)
    }

    pub fn take_opening(&mut self, request: RequestId) -> Option<PendingSession> {
        self.opening.take_if(|pending| pending.request == request)
    }
}
