//! Reads a row's cells. Whatever has been put in one, reading it does not fail.

use rusqlite::Row;
use rust_decimal::Decimal;

use crate::message::Usage;
use crate::pricing::Rates;

pub fn text<'a>(row: &'a Row, column: usize) -> &'a str {
    row.get_ref(column).ok().and_then(|value| value.as_str().ok()).unwrap_or_default()
}

pub fn dollars(row: &Row, column: usize) -> Option<Decimal> {
    row.get(column).ok().map(|picodollars| Decimal::new(picodollars, 12))
}

pub fn count(row: &Row, column: usize) -> Option<u64> {
    row.get_ref(column).ok()?.as_i64().ok()?.try_into().ok()
}

/// The five counts, from `first` on, in the order of the `calls` table.
pub fn usage(row: &Row, first: usize) -> Usage {
    let [prompt, completion, cache_read, cache_write, cache_write_long] =
        std::array::from_fn(|at| count(row, first + at));
    Usage { prompt, completion, cache_read, cache_write, cache_write_long, searches: None }
}

/// The five rates, likewise.
pub fn rates(row: &Row, first: usize) -> Rates {
    Rates::from_array(std::array::from_fn(|at| text(row, first + at).parse().ok()))
}
