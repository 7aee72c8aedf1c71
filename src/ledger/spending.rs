//! What has been spent today and this month, in one project or in many.

use anyhow::Result;
use chrono::{DateTime, Datelike, Local, NaiveDate, Utc};

use super::Ledger;
use super::days::{Days, start_of};
use super::merging::without_repeats;
use super::report::{Grouping, MetricsReport, Sums};
use crate::project::{Part, Store};

#[derive(Clone, Copy, Debug)]
pub struct Spending {
    /// This is the user's day on which it was read.
    pub day: NaiveDate,
    pub today: Sums,
    pub month: Sums,
}

impl Spending {
    pub fn in_stores(stores: &[Store]) -> Result<Self> {
        Self::read(stores, |_| {})
    }

    /// Only the stores that have been used this month are read, each after `prepare` has had it.
    pub(super) fn read(stores: &[Store], mut prepare: impl FnMut(&Store)) -> Result<Self> {
        let day = Local::now().date_naive();
        let this_month = Days { since: day.with_day(1), until: Some(day) };
        let mut ledgers = Vec::new();
        for store in stores.iter().filter(|store| is_used_this_month(store)) {
            prepare(store);
            ledgers.extend(Ledger::read(&store.path(Part::Ledger))?);
        }
        let mut report = MetricsReport::new(Grouping::Day, this_month);
        for ledger in without_repeats(ledgers, this_month)? {
            report.add_ledger(&ledger)?;
        }
        let today = report.groups.get(&day.to_string()).copied().unwrap_or_default();
        Ok(Self { day, today, month: report.total })
    }
}

/// A budget is checked before every call, which must not have to open every ledger of years past.
fn is_used_this_month(store: &Store) -> bool {
    let first_moment = Local::now().date_naive().with_day(1).and_then(start_of);
    let ledger = store.path(Part::Ledger);
    let written = [ledger.with_extension("sqlite-wal"), ledger, store.path(Part::Sessions)];
    written.iter().filter_map(|path| path.metadata().ok()?.modified().ok()).any(|time| {
        first_moment.is_none_or(|first_moment| DateTime::<Utc>::from(time) >= first_moment)
    })
}
