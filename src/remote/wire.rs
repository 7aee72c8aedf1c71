//! What goes over a host's socket, as a line of JSON each. It is not public.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::bus::Snapshot;
use crate::protocol::{Event, SessionId};

/// This goes up with any change to what follows the greetings, the `protocol` module included.
pub const PROTOCOL: u32 = 4;
/// This is enough for a whole file that the user has edited in a review.
pub const LONGEST_REQUEST: usize = 200_000_000;

/// A host's first line. Every version must be able to read it, so it may only gain fields.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hello {
    pub protocol: u32,
    pub pid: u32,
    /// This is the main work tree of its project.
    #[serde(with = "crate::text::encoded_path")]
    pub root: PathBuf,
    /// A script's or an editor's sessions can only be listed and stopped.
    pub can_be_joined: bool,
    pub is_detached: bool,
    pub sessions: Vec<OpenSession>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OpenSession {
    pub id: SessionId,
    /// It has a turn, a question or a job.
    pub is_at_work: bool,
    pub has_turn: bool,
    pub needs_user: bool,
}

/// A client's first line, which every version must be able to read too.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Greeting {
    /// Requests follow this.
    Join { protocol: u32 },
    /// Stops one session, or all. The host hangs up once they have stopped.
    Stop { session: Option<SessionId> },
}

#[derive(Serialize, Deserialize)]
pub enum FromHost {
    /// This session's events follow from here on.
    Joined(SessionId, Snapshot),
    Event(Event),
}

impl Hello {
    pub fn is_joinable(&self) -> bool {
        self.can_be_joined && self.protocol == PROTOCOL
    }

    pub fn has(&self, session: &str) -> bool {
        self.sessions.iter().any(|open| open.id == session)
    }
}
