//! Prices the ledger's calls at another model's rates.

use anyhow::Result;
use chrono::{DateTime, Local};
use rust_decimal::Decimal;

use super::Ledger;
use super::cells::{text, usage};
use super::report::{Grouping, MetricsReport, Sums};
use crate::pricing::{Rates, Table, Unpriced, billable_tokens};

/// Calls on one day, model and session that a what-if prices alike.
struct Run {
    place: [String; 4],
    rates: Result<Rates, Unpriced>,
}

impl MetricsReport {
    /// The same calls at `entry`'s rates: each at its own time of day and prompt size, and in
    /// the entry's first version if it is older than that.
    pub fn add_what_if(&mut self, ledger: &Ledger, table: &Table, entry: &str) -> Result<()> {
        let mut statement = ledger.connection.prepare(
            "SELECT ts, model, session_id, prompt_tokens, completion_tokens,
                    cache_read, cache_write, cache_write_long, turn_id
             FROM calls WHERE ts BETWEEN ? AND ? AND cost_basis IS NOT 'refused'",
        )?;
        let mut rows = statement.query(self.days.bounds())?;
        // Cost is linear in tokens, so a run of calls at the same rates is priced once.
        let mut run: Option<(Run, u64, [u64; 5])> = None;
        while let Some(row) = rows.next()? {
            let at = DateTime::parse_from_rfc3339(text(row, 0))?.to_utc();
            let usage = usage(row, 3);
            let version = table.version_at(entry, at).or(table.versions(entry).first());
            let rates = version
                .map(|version| version.rates_at(at, usage.prompt.unwrap_or(0)))
                .unwrap_or_default();
            let day = at.with_timezone(&Local).date_naive().to_string();
            let turn = if self.grouping == Grouping::Outcome { text(row, 8) } else { "" };
            let place = [&day, text(row, 1), text(row, 2), turn];
            let tokens = billable_tokens(&usage);
            let rates = tokens.clone().map(|_| rates);
            let tokens = tokens.unwrap_or_default();
            if let Some(ended) = run.take_if(|(run, ..)| run.place != place || run.rates != rates) {
                self.add_run(ended);
            }
            let (_, calls, sums) = run
                .get_or_insert_with(|| (Run { place: place.map(String::from), rates }, 0, [0; 5]));
            *calls += 1;
            for (sum, more) in sums.iter_mut().zip(tokens) {
                *sum = sum.saturating_add(more);
            }
        }
        if let Some(ended) = run {
            self.add_run(ended);
        }
        Ok(())
    }

    fn add_run(&mut self, (Run { place, rates }, calls, tokens): (Run, u64, [u64; 5])) {
        let cost = rates.and_then(|mut rates| {
            // A model that lists no write price has no writes to charge for, only input.
            rates.cache_write = rates.cache_write.or(Some(Decimal::ZERO));
            rates.cache_write_long = rates.cache_write_long.or(rates.cache_write);
            rates.cost_of(tokens)
        });
        let mut sums = Sums { calls, cost: cost.clone().ok(), ..Sums::default() };
        let mut why_unpriced = String::new();
        if let Err(why) = &cost {
            sums.leave_unpriced(why.into());
            why_unpriced = why.to_string();
        }
        self.add(place.each_ref().map(String::as_str), &sums, &why_unpriced);
    }
}
