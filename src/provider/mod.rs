//! Talks to models: three wires over one transport and one accumulator.

mod accumulator;
mod anthropic;
mod call_ids;
mod chat;
mod client;
mod connection;
mod dialect;
mod discovery;
mod failure;
mod lines;
mod mending;
mod profile;
mod refusals;
mod request;
mod responses;
mod rhythm;
mod schema;
mod search;
#[cfg(test)]
mod tests;
mod transport;
mod usage;

pub use accumulator::Accumulator;
pub use client::{http_client, page_client, proxy_for, root_cause};
pub use connection::Connection;
pub use discovery::{Endpoint, Offer};
pub use failure::{Failure, FailureKind};
#[cfg(any(test, fuzzing))]
pub use lines::LineFilter;
pub use mending::{Mend, Mender};
pub use profile::Profile;
pub use request::{ENCODER_VERSION, ModelRequest, Shape};
pub use search::{SearchShape, WebFindings};
pub use usage::Metering;
