//! The user's own days. The ledger has UTC, in quarters of an hour, which every zone's midnight
//! falls on.

use chrono::{DateTime, Local, NaiveDate, NaiveTime, TimeDelta, Utc};

/// Both ends are included.
#[derive(Clone, Copy, Debug, Default)]
pub struct Days {
    pub since: Option<NaiveDate>,
    pub until: Option<NaiveDate>,
}

impl Days {
    /// Returns texts between which the timestamps of these days sort.
    pub(super) fn bounds(self) -> [String; 2] {
        let as_text = |day| Some(start_of(day)?.format("%FT%R").to_string());
        let first = self.since.and_then(as_text);
        let past_last = self.until.and_then(|day| day.succ_opt()).and_then(as_text);
        [
            first.unwrap_or_default(),
            past_last.filter(|it| !it.starts_with('+')).unwrap_or("~".into()),
        ]
    }
}

/// Returns the user's day at one of the ledger's timestamps.
pub(super) fn day_of(timestamp: &str) -> String {
    match DateTime::parse_from_rfc3339(timestamp) {
        Ok(time) => time.with_timezone(&Local).date_naive().to_string(),
        Err(_) => timestamp.chars().take(10).collect(),
    }
}

/// Where the clocks go forward at midnight, the day starts later.
pub(super) fn start_of(day: NaiveDate) -> Option<DateTime<Utc>> {
    let midnight = day.and_time(NaiveTime::MIN);
    let mut quarters = (0..=96).map(|n| midnight.checked_add_signed(TimeDelta::minutes(15 * n)));
    quarters.find_map(|time| Some(time?.and_local_timezone(Local).earliest()?.to_utc()))
}
