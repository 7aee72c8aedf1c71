//! The store as a whole: moving older data and other agents' sessions into it, deleting a session from it, and its size.

mod deletion;
pub mod import;
mod logs;
mod migration;
mod usage;

pub use deletion::{Deleted, delete};
pub use migration::migrate;
pub use usage::usage;
