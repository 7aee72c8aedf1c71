//! What the model is shown: the prefix, instructions for files, and keeping within the window.

mod compaction;
mod guidance;
mod omissions;
mod prefix;
mod window;

pub use compaction::Trigger;
pub use guidance::give_for;
pub use prefix::PrefixSources;
pub use window::Window;
