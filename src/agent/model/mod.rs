//! Talking to the model: which one, each call with its retries, and what it may cost.

mod budget;
mod cache;
mod client;
mod current;
mod prices;

pub use budget::{Budget, Period, SessionSpending};
pub use client::ModelClient;
pub use current::{CurrentModel, Model};
pub use prices::Prices;
