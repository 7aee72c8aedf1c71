//! The price table and the arithmetic. Nothing here reads a clock: it is given the time.

mod bill;
mod file;
mod rates;
mod table;
#[cfg(test)]
mod tests;
mod version;

pub use bill::{Basis, Bill, CallToBill, Unpriced};
pub use rates::{Price, Rates, billable_tokens};
pub use table::Table;
pub use version::{Period, PriceSource, PriceVersion};
