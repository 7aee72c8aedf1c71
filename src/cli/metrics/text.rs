//! A report for people: a table, a chart of the days, and what the totals leave out.

use std::io;

use rust_decimal::Decimal;

use super::{WhatIf, sums_of};
use crate::cli::grid::Grid;
use crate::cli::output;
use crate::ledger::{MetricsReport, Sums};
use crate::text::excerpt;
use crate::text::figures::{self, dollars, plural, short_count};

const LONGEST_TITLE: usize = 50;
const CHART_DAYS: usize = 14;
const CHART_WIDTH: usize = 30;

pub(super) fn print_text(report: &MetricsReport, what_if: Option<&WhatIf>) -> io::Result<()> {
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
        ("cached", 5),
        ("written", 7),
        ("output", 4),
        ("hit", 0),
        ("cost", 0),
        ("saved", 3),
        ("tool-err", 0),
    ];
    if what_if.is_some() {
        columns.push(("what-if", 0));
    }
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
            [group.map_or("total".into(), |group| label(report, group))]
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
            "A new price applies to later calls only. `--as MODEL` shows what these would have \
             cost.",
        )?;
    }
    if let Some(WhatIf { model, report }) = what_if {
        output::paragraph(&format!(
            "\nThe what-if is no bill: it is the same tokens at the rates of {model}, \
             which would count, cache and answer differently."
        ))?;
        print_left_out("The what-if", report)?;
    }
    Ok(())
}

/// The end of a session's id is enough for `--resume`.
fn label(report: &MetricsReport, group: &str) -> String {
    let Some(title) = report.titles.get(group) else { return group.into() };
    format!("{} {}", group.rsplit('-').next().unwrap_or(group), excerpt(title, LONGEST_TITLE))
}

fn marked_cost(sums: &Sums) -> String {
    let lead = if sums.floor.is_some() { "≥" } else { "" };
    let mark = if sums.unpriced_calls > 0 && sums.at_least().is_some() { "*" } else { "" };
    format!("{lead}{}{mark}", dollars(sums.at_least()))
}

fn print_chart(report: &MetricsReport) -> io::Result<()> {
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

fn print_misses(report: &MetricsReport) -> io::Result<()> {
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

fn print_left_out(subject: &str, report: &MetricsReport) -> io::Result<()> {
    if report.total.unpriced_calls > 0 {
        output::paragraph(&format!(
            "\n* {subject} leaves out {}:",
            plural(report.total.unpriced_calls, "unpriced call")
        ))?;
    }
    for ((model, why), &calls) in &report.left_out {
        output::paragraph(&format!("  {} to {model}, {why}", plural(calls, "call")))?;
    }
    match report.total.floor {
        None => Ok(()),
        floor => output::paragraph(&format!(
            "  They cost at least {}, and that much is counted.",
            dollars(floor)
        )),
    }
}
