//! How a running command gets leave to pass one of its limits.

use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use crate::gate::{Opening, Verdict};

/// This is the session that has started the command.
pub trait Approver: Send + Sync {
    fn judge(&self, opening: &Opening) -> Verdict;

    /// Puts the question in the user's queue. With nobody there, it is refused.
    fn ask(&self, way_out: WayOut);

    fn tell(&self, text: String);

    fn is_attended(&self) -> bool;
}

pub struct WayOut {
    pub opening: Opening,
    pub heading: String,
    /// The question is withdrawn once this is cancelled, as it is when the command has ended.
    pub needless: CancellationToken,
    pub answer: oneshot::Sender<Leave>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Leave {
    /// The user has said yes, for this command.
    Once,
    /// A rule covers it, which may be a new one.
    ByRule,
    /// With what the model is told.
    Refused(String),
}
