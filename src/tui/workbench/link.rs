//! The workbench's requests to the host, and who waits for each reply.

use std::collections::{HashMap, HashSet};

use crate::bus::{Requester, next_request_id};
use crate::protocol::{HostOp, Op, Request, RequestId, SessionId};
use crate::remote::Hub;
use crate::tui::effect::{Asker, Effect};

pub struct Link {
    requests: Requester,
    /// The workbench's own host has these sessions open. The hub finds all others.
    pub own_sessions: HashSet<SessionId>,
    pub hub: Option<Hub>,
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
    pub fn new(requests: Requester, first: SessionId) -> Self {
        Self {
            requests,
            own_sessions: [first].into(),
            hub: None,
            unanswered: HashMap::new(),
            opening: None,
        }
    }

    /// Sends a request for whose reply nobody waits.
    pub fn send(&mut self, session: &str, op: impl Into<Op>) -> RequestId {
        self.ask(session, op.into(), ReplyTo { asker: Asker::Nobody, session: session.into() })
    }

    pub fn ask(&mut self, about: &str, op: Op, reply_to: ReplyTo) -> RequestId {
        let typed = if let Op::Work(work) = &op { work.as_typed() } else { None };
        let id = next_request_id();
        let is_own = match &op {
            Op::Host(HostOp::Open(Some(session))) => self.own_sessions.contains(session),
            Op::Host(op) if is_for_own_host(op) => true,
            _ => self.own_sessions.contains(about),
        };
        let request = Request { id, session: about.into(), op };
        match &self.hub {
            Some(hub) if !is_own => hub.pass(request),
            _ => self.requests.pass(request),
        }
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

    /// Sends this to every host in the process, and returns the id of the own one's request.
    pub fn tell_hosts_here(&mut self, op: HostOp) -> RequestId {
        if let Some(hub) = &self.hub {
            hub.tell_guests(op.clone());
        }
        self.send("", op)
    }

    /// Has the agents of all projects listed again.
    pub fn look(&self) {
        if let Some(hub) = &self.hub {
            hub.look();
        }
    }

    pub fn awaits(&self, request: RequestId) -> bool {
        self.unanswered.contains_key(&request)
    }

    pub fn is_starting_tasks(&self) -> bool {
        self.unanswered.values().any(|it| matches!(it.reply_to.asker, Asker::TaskStart))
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

/// These are about this workbench or its project, whichever session shows.
fn is_for_own_host(op: &HostOp) -> bool {
    use HostOp::{Close, Delete, Detach, Fork, Import, Interrupt, OfferImport, Open, SavePrompts};
    matches!(
        op,
        Open(None)
            | Close
            | Detach
            | Interrupt
            | Fork { .. }
            | Delete(_)
            | Import
            | OfferImport
            | HostOp::SaveDraft { .. }
            | SavePrompts { .. }
    )
}
