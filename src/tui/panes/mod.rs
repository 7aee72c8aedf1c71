//! The four panes and the prompt. Each owns its state, and none waits on anything.

mod completion;
mod conversation;
mod prompt;
mod review;
mod sessions;
mod trace;

pub use conversation::Conversation;
pub use prompt::{PromptBox, give_back, too_long};
pub use review::{ChangesScope, Reach, ReviewPane};
pub use sessions::{Field, Live, Sessions};
pub use trace::{Trace, describe_call};
