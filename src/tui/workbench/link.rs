//! The workbench's requests to the host.

use std::collections::HashMap;

use crate::bus::Requester;
use crate::protocol::{HostOp, Op, RequestId};
use crate::tui::effect::Effect;

pub struct Link {
    requests: Requester,
    /// Each comes with the text to give back to the user if it is refused.
    unanswered: HashMap<RequestId, Option<String>>,
    /// A session is being opened by this request, and the effect waits for it.
    opening: Option<(RequestId, Effect)>,
}

impl Link {
    pub fn new(requests: Requester) -> Self {
        Self { requests, unanswered: HashMap::new(), opening: None }
    }

    pub fn send(&mut self, session: &str, op: impl Into<Op>) -> RequestId {
        let op = op.into();
        let typed = if let Op::Work(work) = &op { work.as_typed() } else { None };
        let id = self.requests.send(session, op);
        self.unanswered.insert(id, typed);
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

    /// Stops waiting for a session to open, and gives back what was held for it.
    pub fn give_up(&mut self) -> Effect {
        self.opening.take().map(|(_, held)| held.unsent()).into()
    }

    /// Returns what was waiting for the reply, or `None` if the request was another client's.
    pub fn take_reply(&mut self, request: RequestId, is_refused: bool) -> Option<Effect> {
        let typed = self.unanswered.remove(&request)?;
        let held =
            Effect::from(self.opening.take_if(|(id, _)| *id == request).map(|(_, held)| held));
        Some(if is_refused { held.unsent().and(Effect::give_back(typed)) } else { held })
    }
}
