//! The store as a whole: moving older data and other agents' sessions into it, deleting a session
//! from it, and its size.

mod abandoned;
mod agents_work;
pub mod blame;
mod books;
mod deletion;
mod fates;
mod index;
mod logs;
mod migration;
mod old_place;
mod search;
mod shortcut;
mod trigrams;
mod usage;

pub use abandoned::Abandoned;
pub use agents_work::AgentsWork;
pub use books::Books;
pub use deletion::delete;
pub use index::{SessionIndex, StoredSession, Summary};
pub use migration::{migrate, migrate_others};
pub use search::{Hit, MOST_HITS};
pub use shortcut::Shortcut;
pub use usage::usage;
