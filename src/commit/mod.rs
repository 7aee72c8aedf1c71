//! Commits what was reviewed, through the user's own git and hooks.

mod accepted;
mod as_committed;
mod attempt;
mod hook_changes;
mod own_part;
mod pending;
mod session_work;
mod staged;
#[cfg(test)]
mod tests;
mod users_edits;

pub use accepted::mark_accepted;
pub use as_committed::as_committed;
pub use attempt::{CommitReport, Order};
pub use pending::PendingCommit;
