//! `crab metrics`: the ledger, summed.

use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

use anyhow::{Context, Result};
use chrono::{NaiveDate, Utc};
use rust_decimal::Decimal;
use serde_json::{Map, Value, json};

use super::output::{self, Grid};
use super::{bad_usage, pricing};
use crate::config::{Home, parse_time};
use crate::ledger::{Days, Grouping, Ledger, Report, Sums};
use crate::text::figures::{self, dollars, plural, short_count, to_float};
use crate::workspace::Project;

const CHART_DAYS: usize = 14;
const CHART_WIDTH: usize = 30;

#[derive(clap::Args)]
pub struct Arguments {
    /// What to make a row for
    #[arg(long, default_value = "model")]
    by: Grouping,
    /// The first day to count, in UTC
    #[arg(long, value_name = "DATE", value_parser = day)]
    since: Option<NaiveDate>,
    /// The last day to count, in UTC
    #[arg(long, value_name = "DATE", value_parser = day)]
    until: Option<NaiveDate>,
    /// Count every project that crab has run in
    #[arg(long)]
    all: bool,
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
    report: Report,
}

fn day(written: &str) -> Result<NaiveDate, String> {
    parse_time(written)
        .map(|time| time.to_utc().date_naive())
        .map_err(|_| "write a date such as 2026-10-01".into())
}

pub fn main(arguments: Arguments) -> Result<ExitCode> {
    let days = Days { since: arguments.since, until: arguments.until };
    if days.since.zip(days.until).is_some_and(|(since, until)| since > until) {
        return Ok(bad_usage("--since is after --until"));
    }
    let home = Home::locate()?;
    let ledgers = ledgers(&home, arguments.all)?;
    let mut report = Report::new(arguments.by, days);
    ledgers.iter().try_for_each(|ledger| {
        report.add_ledger(ledger).and_then(|()| report.add_misses(ledger))
    })?;
    let what_if = arguments.as_model.map(|name| -> Result<_> {
        let table = pricing::load_table(&home);
        let model = table
            .entry_named(&name, Utc::now())
            .with_context(|| pricing::no_price(&name, &table, &home))?;
        let mut report = Report::new(arguments.by, days);
        ledgers.iter().try_for_each(|ledger| report.add_what_if(ledger, &table, model))?;
        Ok(WhatIf { model: model.into(), report })
    });
    let what_if = what_if.transpose()?;
    match (arguments.json, arguments.csv) {
        (true, _) => print_json(&report, what_if.as_ref(), &ledgers)?,
        (_, true) => print_csv(&report, what_if.as_ref())?,
        _ => print_text(&report, what_if.as_ref())?,
    }
    Ok(ExitCode::SUCCESS)
}

fn ledgers(home: &Home, all: bool) -> Result<Vec<Ledger>> {
    let here = Project::here()?;
    let read = |project: &Project| {
        let caught_up = Ledger::catch_up(project);
        let ledger = Ledger::read(&project.ledger_file())?;
        caught_up.unwrap_or_else(|error| {
            output::complain("warning", &format!("the totals may leave calls out: {error:#}"))
        });
        anyhow::Ok(ledger)
    };
    let mut ledgers = Vec::from_iter(read(&here)?);
    for root in home.registered_projects().into_iter().filter(|root| all && *root != here.main_root)
    {
        match read(&Project { cwd: root.clone(), root: root.clone(), main_root: root.clone() }) {
            Ok(Some(ledger)) => ledgers.push(ledger),
            Ok(None) => output::complain(
                "warning",
                &format!("{} has no ledger any more, and is left out", root.display()),
            ),
            Err(error) => {
                output::complain("warning", &format!("{error:#}; that project is left out"))
            }
        }
    }
    Ok(ledgers)
}

/// `group` is `None` for the total.
fn fields(report: &Report, group: Option<&str>, what_if: Option<&WhatIf>) -> Map<String, Value> {
    let sums = sums_of(report, group);
    let key = if report.grouping == Grouping::Session {
        "session_id".into()
    } else {
        report.grouping.to_string()
    };
    let hit_rate =
        (sums.counted_tokens > 0).then(|| sums.hit_tokens as f64 / sums.counted_tokens as f64);
    let figures = [
        ("turns", json!(sums.turns)),
        ("calls", json!(sums.calls)),
        ("prompt_tokens", json!(sums.prompt_tokens)),
        ("completion_tokens", json!(sums.completion_tokens)),
        ("cache_read", json!(sums.cache_read)),
        ("cache_write", json!(sums.cache_write)),
        ("hit_rate", json!(hit_rate)),
        ("cost_usd", json!(to_float(sums.cost))),
        ("saved_usd", json!(to_float(sums.saved))),
        ("tool_calls", json!(sums.tool_calls)),
        ("tool_errors", json!(sums.tool_errors)),
        ("unpriced_calls", json!(sums.unpriced_calls)),
        ("usage_unknown_calls", json!(sums.usage_unknown_calls)),
    ];
    let imagined = what_if.into_iter().flat_map(|WhatIf { model, report }| {
        let sums = sums_of(report, group);
        [
            ("what_if_model", json!(model)),
            ("what_if_cost_usd", json!(to_float(sums.cost))),
            ("what_if_unpriced_calls", json!(sums.unpriced_calls)),
        ]
    });
    let named = figures.into_iter().chain(imagined).map(|(name, value)| (name.to_string(), value));
    group.map(|group| (key, group.into())).into_iter().chain(named).collect()
}

fn sums_of(report: &Report, group: Option<&str>) -> Sums {
    group.map_or(report.total, |group| report.groups.get(group).copied().unwrap_or_default())
}

/// The turns are written as they are read, since there may be very many.
fn print_json(report: &Report, what_if: Option<&WhatIf>, ledgers: &[Ledger]) -> Result<()> {
    let groups: Vec<_> =
        report.groups.keys().map(|group| fields(report, Some(group), what_if)).collect();
    let left_out = report
        .left_out
        .iter()
        .map(|((model, why), calls)| json!({"model": model, "calls": calls, "why": why}));
    let (total, groups, left_out) =
        (json!(fields(report, None, what_if)), json!(groups), Value::from_iter(left_out));
    let miss = |(cause, sums): (_, &Sums)| json!({"cause": cause, "calls": sums.calls, "tokens": sums.prompt_tokens, "extra_cost_usd": to_float(sums.cost)});
    let misses = Value::from_iter(report.misses.iter().map(miss));
    let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    write!(
        out,
        r#"{{"total":{total},"groups":{groups},"unpriced":{left_out},"misses":{misses},"turns":["#
    )?;
    let mut separator = "";
    for ledger in ledgers {
        ledger.each_turn(report.days, |turn| {
            out.write_all(std::mem::replace(&mut separator, ",").as_bytes())?;
            Ok(serde_json::to_writer(&mut out, turn).map_err(io::Error::from)?)
        })?;
    }
    writeln!(out, "]}}")?;
    Ok(out.flush()?)
}

fn print_csv(report: &Report, what_if: Option<&WhatIf>) -> Result<()> {
    let cell = |value: &Value| match value {
        Value::Null => String::new(),
        // A spreadsheet would run it as a formula.
        Value::String(text) if text.starts_with(['=', '+', '-', '@', '\t', '\r']) => {
            format!("'{text}")
        }
        Value::String(text) => text.clone(),
        Value::Number(number) => number.as_f64().unwrap_or_default().to_string(),
        other => other.to_string(),
    };
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(fields(report, Some(""), what_if).keys())?;
    for group in report.groups.keys() {
        writer.write_record(fields(report, Some(group), what_if).values().map(cell))?;
    }
    Ok(output::line(String::from_utf8(writer.into_inner()?)?.trim_end())?)
}

fn print_text(report: &Report, what_if: Option<&WhatIf>) -> io::Result<()> {
    if report.groups.is_empty() {
        let is_filtered = report.days.since.or(report.days.until).is_some();
        return output::line(if is_filtered { "No calls on those days." } else { "No calls yet." });
    }
    let grouping = report.grouping.to_string();
    let mut columns = vec![
        (&*grouping, 0),
        ("turns", 2),
        ("calls", 6),
        ("prompt", 1),
        ("cr", 5),
        ("cw", 7),
        ("output", 4),
        ("hit", 0),
        ("cost", 0),
        ("saved", 3),
        ("tool-err", 0),
    ];
    columns.extend(what_if.map(|_| ("what-if", 0)));
    let mut grid = Grid::new(&columns);
    for group in report.groups.keys().map(|group| Some(&**group)).chain([None]) {
        let sums = sums_of(report, group);
        let counts = [
            Some(sums.turns),
            Some(sums.calls),
            sums.prompt_tokens,
            sums.cache_read,
            sums.cache_write,
            sums.completion_tokens,
        ];
        let rest = [
            figures::percent(sums.hit_tokens, sums.counted_tokens),
            marked_cost(&sums),
            dollars(sums.saved),
            sums.tool_errors.to_string(),
        ];
        let imagined = what_if.map(|what_if| marked_cost(&sums_of(&what_if.report, group)));
        grid.row(
            [group.unwrap_or("total").into()]
                .into_iter()
                .chain(counts.map(short_count))
                .chain(rest)
                .chain(imagined),
        );
    }
    grid.print()?;
    print_chart(report)?;
    print_misses(report)?;
    print_left_out("The cost", report)?;
    if report.total.unpriced_calls > report.total.usage_unknown_calls {
        output::paragraph(
            "A new price applies to later calls only. `--as MODEL` shows what these would have cost.",
        )?;
    }
    if let Some(WhatIf { model, report }) = what_if {
        output::paragraph(&format!(
            "\nThe what-if is no bill: it is the same tokens at the rates of {model}, which would count, cache and answer differently."
        ))?;
        print_left_out("The what-if", report)?;
    }
    Ok(())
}

fn marked_cost(sums: &Sums) -> String {
    dollars(sums.cost) + if sums.unpriced_calls > 0 && sums.cost.is_some() { "*" } else { "" }
}

fn print_chart(report: &Report) -> io::Result<()> {
    let days: Vec<_> =
        report.by_day.iter().skip(report.by_day.len().saturating_sub(CHART_DAYS)).collect();
    let Some(dearest) =
        days.iter().filter_map(|(_, sums)| sums.cost).max().filter(|cost| *cost > Decimal::ZERO)
    else {
        return Ok(());
    };
    let width = output::terminal_width()
        .map_or(CHART_WIDTH, |width| width.saturating_sub(26).min(CHART_WIDTH));
    output::line("")?;
    for (day, sums) in days {
        let cells = (sums.cost.unwrap_or_default() / dearest * Decimal::from(width)).ceil();
        output::line(&format!(
            "{day}  {:<width$}  {}",
            "█".repeat(cells.try_into().unwrap_or(0)),
            marked_cost(sums)
        ))?;
    }
    Ok(())
}

fn print_misses(report: &Report) -> io::Result<()> {
    if report.misses.is_empty() {
        return Ok(());
    }
    let mut grid =
        Grid::new(&[("cache misses", 0), ("calls", 0), ("tokens", 1), ("extra cost", 0)]);
    for (cause, sums) in &report.misses {
        grid.row([
            cause.replace('_', " "),
            sums.calls.to_string(),
            short_count(sums.prompt_tokens),
            marked_cost(sums),
        ]);
    }
    output::line("")?;
    grid.print()
}

fn print_left_out(subject: &str, report: &Report) -> io::Result<()> {
    if report.total.unpriced_calls > 0 {
        output::paragraph(&format!(
            "\n* {subject} leaves out {}:",
            plural(report.total.unpriced_calls, "unpriced call")
        ))?;
    }
    report.left_out.iter().try_for_each(|((model, why), &calls)| {
        output::paragraph(&format!("  {} to {model}, {why}", plural(calls, "call")))
    })
}
