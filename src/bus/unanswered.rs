//! Counts each session's requests that have yet to get their reply. A session with any is not idle.

use std::collections::HashMap;

use tokio::sync::watch;

use crate::protocol::SessionId;

#[derive(Clone, Default)]
pub struct Unanswered(watch::Sender<HashMap<SessionId, usize>>);

/// One request counts for as long as this lasts.
pub struct Counted {
    all: Unanswered,
    session: SessionId,
}

impl Unanswered {
    pub fn count(&self, session: &str) -> Counted {
        self.0.send_modify(|all| *all.entry(session.into()).or_default() += 1);
        Counted { all: self.clone(), session: session.into() }
    }

    pub fn has_any_of(&self, session: &str) -> bool {
        self.0.borrow().contains_key(session)
    }

    pub fn is_empty(&self) -> bool {
        self.0.borrow().is_empty()
    }

    pub fn changes(&self) -> watch::Receiver<HashMap<SessionId, usize>> {
        self.0.subscribe()
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.all.0.send_modify(|all| {
            if let Some(count) = all.remove(&self.session).filter(|&count| count > 1) {
                all.insert(self.session.clone(), count - 1);
            }
        });
    }
}
