//! The time by which the workbench judges keys. Tests stop it and move it on, and so wait out no
//! delay.
//!
//! Each thread has its own, and the workbench never leaves its thread.

use std::cell::Cell;
use std::time::{Duration, Instant};

/// With this variable set, a paste of `clock:stop` or `clock:MILLISECONDS` drives the clock.
const DRIVEN_BY_TESTS: &str = "CRAB_TEST_CLOCK";

thread_local! {
    static STOPPED_AT: Cell<Option<Instant>> = const { Cell::new(None) };
    static SKIPPED: Cell<Duration> = const { Cell::new(Duration::ZERO) };
}

pub fn now() -> Instant {
    STOPPED_AT.get().unwrap_or_else(Instant::now) + SKIPPED.get()
}

/// Returns the real time at which this clock will show `time`, unless it has stopped short of it.
pub fn when_it_shows(time: Instant) -> Option<Instant> {
    let wait = time.saturating_duration_since(now());
    (wait.is_zero() || STOPPED_AT.get().is_none()).then(|| Instant::now() + wait)
}

pub fn stop() {
    STOPPED_AT.set(STOPPED_AT.get().or_else(|| Some(Instant::now())));
}

pub fn skip(time: Duration) {
    SKIPPED.set(SKIPPED.get() + time);
}

/// Carries out a test's order, and returns whether the paste was one.
pub fn obey(paste: &str) -> bool {
    let Some(order) = paste.strip_prefix("clock:") else { return false };
    if std::env::var_os(DRIVEN_BY_TESTS).is_none() {
        return false;
    }
    match order.parse::<u32>() {
        Ok(milliseconds) => skip(Duration::from_millis(milliseconds.into())),
        Err(_) => stop(),
    }
    true
}
