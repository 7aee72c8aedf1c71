//! What the model is shown: the prefix, instructions for files, and keeping within the window.

mod compaction;
mod guidance;
mod omissions;
mod prefix;
mod repository;
mod sizing;
mod system_prompt;
mod window;

pub use compaction::Trigger;
pub use guidance::Guidance;
pub use prefix::PrefixSources;
pub use repository::RepositoryNote;
pub use window::{Compacted, Window};
