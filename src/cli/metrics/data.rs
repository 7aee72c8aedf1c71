//! A report for programs: JSON or CSV.

use std::io::{self, BufWriter, Write};

use anyhow::Result;
use serde_json::{Map, Value, json};

use super::{WhatIf, sums_of};
use crate::cli::output;
use crate::ledger::{Grouping, Ledger, MetricsReport, Sums};
use crate::text::figures::to_float;

/// The turns are written as they are read, since there may be very many.
pub(super) fn print_json(
    report: &MetricsReport,
    what_if: Option<&WhatIf>,
    ledgers: &[Ledger],
) -> Result<()> {
    // The CSV lacks these fields, since a script may take its columns by their places.
    let with_floor = |group: Option<&str>| {
        let mut fields = fields(report, group, what_if);
        fields.insert("at_least_usd".into(), json!(to_float(sums_of(report, group).at_least())));
        if let Some(id) = group.filter(|_| report.grouping == Grouping::Session) {
            fields.insert("title".into(), json!(report.titles.get(id)));
        }
        fields
    };
    let groups: Vec<_> = report.groups.keys().map(|group| with_floor(Some(group))).collect();
    let left_out = report
        .left_out
        .iter()
        .map(|((model, why), calls)| json!({"model": model, "calls": calls, "why": why}));
    let total = json!(with_floor(None));
    let groups = json!(groups);
    let left_out = Value::from_iter(left_out);
    let miss = |(cause, sums): (_, &Sums)| {
        json!({
            "cause": cause,
            "calls": sums.calls,
            "tokens": sums.prompt_tokens,
            "extra_cost_usd": to_float(sums.cost),
        })
    };
    let misses = Value::from_iter(report.misses.iter().map(miss));
    let [total, groups, left_out, misses] =
        [total, groups, left_out, misses].map(|it| output::inert_json(&it));
    let total = total?;
    let groups = groups?;
    let left_out = left_out?;
    let misses = misses?;
    let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    write!(
        out,
        r#"{{"total":{total},"groups":{groups},"unpriced":{left_out},"misses":{misses},"turns":["#
    )?;
    let mut separator = "";
    for ledger in ledgers {
        report.each_turn(ledger, |turn| {
            out.write_all(std::mem::replace(&mut separator, ",").as_bytes())?;
            Ok(out.write_all(output::inert_json(turn)?.as_bytes())?)
        })?;
    }
    writeln!(out, "]}}")?;
    Ok(out.flush()?)
}

pub(super) fn print_csv(report: &MetricsReport, what_if: Option<&WhatIf>) -> Result<()> {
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

/// `group` is `None` for the total.
fn fields(
    report: &MetricsReport,
    group: Option<&str>,
    what_if: Option<&WhatIf>,
) -> Map<String, Value> {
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
