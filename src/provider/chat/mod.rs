//! OpenAI's Chat Completions, and its many dialects.

mod decode;
mod encode;
mod think_tags;

pub use decode::decode;
pub use encode::encode;
pub use think_tags::ThinkTags;
