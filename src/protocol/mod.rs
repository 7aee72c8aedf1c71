//! All that passes between a front end and the host. It is plain data, and survives a trip through JSON.

mod bus;
mod client;
mod event;
mod prompt;
mod question;
mod request;
mod status;

pub use bus::{Bus, Publisher, Responder, Subscription};
pub use client::{Client, Requester, WeakRequester};
pub use event::*;
pub use prompt::{Embedded, EmbeddedContent, MAX_PROMPT_BYTES, Prompt, as_prose, is_prose};
pub use question::*;
pub use request::*;
pub use status::*;

pub use crate::tools::Job;

pub type SessionId = String;
