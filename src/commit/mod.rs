//! Commits what was reviewed, through the user's own git and hooks.

mod attempt;
mod hook_changes;
mod own_part;
mod pending;
mod session_work;
mod staged;
#[cfg(test)]
mod tests;
mod users_edits;

pub use attempt::{CommitReport, Order};
pub use pending::PendingCommit;
