//! The store as a whole: moving older data and other agents' sessions into it, deleting a session from it, and its size.

mod abandoned;
mod deletion;
pub mod import;
mod logs;
mod migration;
mod old_place;
mod usage;

pub use abandoned::Abandoned;
pub use deletion::{Deleted, delete};
pub use migration::{migrate, migrate_others};
pub use usage::usage;
