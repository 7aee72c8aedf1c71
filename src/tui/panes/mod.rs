//! The four panes and the prompt. Each owns its state, and none waits on anything.

mod completion;
mod conversation;

mod prompt;
pub mod review;
mod sessions;
mod trace;

pub use completion::Completion;
pub use conversation::Conversation;
pub use prompt::{Outgoing, PromptBox, as_prose};
pub use review::ReviewPane;
pub use sessions::{Field, Sessions};
pub use trace::{Trace, describe_call};
