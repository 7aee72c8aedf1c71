//! `crab metrics`: the ledger, summed.

mod data;
mod text;

use std::process::ExitCode;

use anyhow::{Context, Result};
use chrono::{Local, NaiveDate, Utc};

use super::{all_stores, bad_usage, output, pricing, project};
use crate::config::{Home, parse_time};
use crate::history::Books;
use crate::ledger::{Days, Grouping, MetricsReport, Sums, Whose};
use crate::project::Store;

#[derive(clap::Args)]
pub struct Arguments {
    /// What to make a row for; by project, every project counts
    #[arg(long, default_value = "model")]
    by: Grouping,
    /// The first day to count: today, yesterday or a date
    #[arg(long, value_name = "DATE", value_parser = day)]
    since: Option<NaiveDate>,
    /// The last day to count
    #[arg(long, value_name = "DATE", value_parser = day)]
    until: Option<NaiveDate>,
    /// Count every project that crab has run in
    #[arg(long)]
    all: bool,
    /// Whose calls to count: crab's own, or imported ones
    #[arg(long, default_value = "crab")]
    source: Whose,
    /// Also show what the same tokens would cost at this model's rates
    #[arg(long = "as", value_name = "MODEL")]
    as_model: Option<String>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Print the rows as CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,
}

/// The same calls at another model's rates.
struct WhatIf {
    model: String,
    report: MetricsReport,
}

fn day(written: &str) -> Result<NaiveDate, String> {
    let today = Local::now().date_naive();
    match &*written.trim().to_lowercase() {
        "today" => return Ok(today),
        "yesterday" => return Ok(today.pred_opt().unwrap_or(today)),
        _ => {}
    }
    let time =
        parse_time(written).map_err(|_| "write today, yesterday or a date such as 2026-10-01")?;
    // A moment that names its zone falls on one of the user's days. Anything else is in their zone
    // already.
    let clock = written.trim().get("2026-10-01".len()..).unwrap_or_default();
    let names_zone = clock.contains(['Z', 'z', '+', '-']);
    Ok(if names_zone { time.with_timezone(&Local).date_naive() } else { time.date_naive() })
}

pub fn main(arguments: Arguments) -> Result<ExitCode> {
    let days = Days { since: arguments.since, until: arguments.until };
    if days.since.zip(days.until).is_some_and(|(since, until)| since > until) {
        return Ok(bad_usage("--since is after --until"));
    }
    let home = Home::locate()?;
    let mut stores = vec![project()?.store];
    if arguments.all || arguments.by == Grouping::Project {
        let others: Vec<Store> =
            all_stores(&home).into_iter().filter(|it| *it != stores[0]).collect();
        stores.extend(others);
    }
    let books = Books::open(stores, days, &mut |warning| output::complain("warning", &warning))?;
    let ledgers = &books.ledgers;
    let mut report = books.report(arguments.by, days, arguments.source)?;
    for ledger in ledgers {
        report.add_misses(ledger)?;
    }
    let what_if = arguments.as_model.map(|name| -> Result<_> {
        let table = pricing::load_table(&home, &pricing::settings(&home));
        let model = table
            .entry_named(&name, Utc::now())
            .with_context(|| pricing::no_price(&name, &table, &home))?;
        let mut report = report.emptied();
        for ledger in ledgers {
            report.add_what_if(ledger, &table, model)?;
        }
        Ok(WhatIf { model: model.into(), report })
    });
    let what_if = what_if.transpose()?;
    match (arguments.json, arguments.csv) {
        (true, _) => data::print_json(&report, what_if.as_ref(), ledgers)?,
        (_, true) => data::print_csv(&report, what_if.as_ref())?,
        _ => text::print_text(&report, what_if.as_ref())?,
    }
    Ok(ExitCode::SUCCESS)
}

fn sums_of(report: &MetricsReport, group: Option<&str>) -> Sums {
    group.map_or(report.total, |group| report.groups.get(group).copied().unwrap_or_default())
}
