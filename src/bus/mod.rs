//! Carries the protocol within one process: requests to the host, and one broadcast of events back.

mod broadcast;
mod client;

pub use broadcast::{Bus, Publisher, Responder, Subscription};
pub use client::{Client, Requester, WeakRequester};
