//! Turns records into rows. Rows are keyed by record id, so doing it twice changes nothing.

use std::collections::HashSet;
use std::path::Path;
use std::sync::OnceLock;

use chrono::{DateTime, SecondsFormat, Utc};
use rusqlite::{Connection, Result, ToSql, params, params_from_iter};
use rust_decimal::Decimal;

use super::wording;
use crate::log::{self, Body, CallEnd, Log, OpenCall, Record};
use crate::text::figures::to_float;

pub const NOT_IN_LOG: &str = "its record is not in the log";

/// Books a whole log, and notes the rows whose records it has lost.
pub fn catch_up(connection: &Connection, session_id: &str, log: &Path) -> anyhow::Result<()> {
    let mut owner = Some(session_id.to_string());
    let mut logged = HashSet::new();
    let mut booking = Ok(());
    let mut take = |record: &Record| {
        match &record.body {
            Body::Session { session_id, origin, .. } => {
                owner = origin.as_ref().is_none_or(|it| !it.is_copy).then(|| session_id.clone())
            }
            Body::CallEnd(_) => _ = logged.insert(record.id),
            _ => {}
        }
        if booking.is_ok()
            && let Some(owner) = &owner
        {
            booking = book(connection, owner, record);
        }
    };
    let mut open_call = OpenCall::default();
    let contents = log::visit(log, 0..u64::MAX, |record, _| {
        open_call.apply(&record);
        take(&record);
    })?;
    // A killed session may never be resumed, and its last call must not be left out of the bill.
    if let Some(ending) = open_call.ending()
        && Log::is_left_at(log, contents.end)
    {
        take(&ending);
    }
    booking?;
    let mut booked =
        connection.prepare_cached("SELECT id FROM calls WHERE session_id = ? AND note IS NULL")?;
    for id in booked.query_map([session_id], |row| row.get(0))?.collect::<Result<Vec<String>>>()? {
        if !id.parse().is_ok_and(|id| logged.contains(&id)) {
            connection.execute("UPDATE calls SET note = ? WHERE id = ?", [NOT_IN_LOG, &id])?;
        }
    }
    Ok(mark_booked(connection, session_id, contents.end)?)
}

/// Whether the ledger has just this much of the session.
pub fn is_booked(
    connection: &Connection,
    session_id: &str,
    log_length: u64,
    calls: u64,
) -> Result<bool> {
    let sql = "SELECT EXISTS (SELECT 1 FROM logs WHERE session_id = ?1 AND length = ?2)
        AND (SELECT count(*) FROM calls WHERE session_id = ?1 AND note IS NULL) = ?3";
    connection.query_row(
        sql,
        params![session_id, integer(Some(log_length)), integer(Some(calls))],
        |row| row.get(0),
    )
}

pub fn mark_booked(connection: &Connection, session_id: &str, log_length: u64) -> Result<()> {
    connection
        .prepare_cached("REPLACE INTO logs VALUES (?, ?)")?
        .execute(params![session_id, integer(Some(log_length))])
        .map(drop)
}

pub fn book(connection: &Connection, session_id: &str, record: &Record) -> Result<()> {
    let id = record.id.to_string();
    let turn = record.turn.unwrap_or(record.id).to_string();
    let ts = timestamp(record.ts);
    let run = |sql: &str, values: &[&dyn ToSql]| {
        connection.prepare_cached(sql)?.execute(values).map(drop)
    };
    match &record.body {
        Body::TurnStart { model, .. } => run(
            "INSERT INTO turns (id, ts, session_id, model) VALUES (?, ?, ?, \
             ?) ON CONFLICT DO NOTHING",
            params![turn, ts, session_id, model.to_string()],
        ),
        Body::CallEnd(call) => book_call(connection, [&id, session_id, &turn], call),
        Body::ToolEnd(tool) => run(
            "INSERT INTO tools (id, ts, session_id, turn_id, model, name, outcome, duration_ms)
             SELECT ?, ?, ?, id, model, ?, ?, ? FROM turns WHERE id = ? ON CONFLICT DO NOTHING",
            params![
                id,
                ts,
                session_id,
                tool.name,
                wording::of(&tool.outcome),
                integer(tool.duration_ms),
                turn
            ],
        ),
        Body::TurnEnd(end) => run(
            "UPDATE turns SET outcome = ? WHERE id = ? AND outcome IS NULL",
            params![wording::of(&end.outcome), turn],
        ),
        _ => Ok(()),
    }
}

fn book_call(
    connection: &Connection,
    [id, session_id, turn]: [&str; 3],
    call: &CallEnd,
) -> Result<()> {
    let CallEnd { usage, bill, miss, .. } = call;
    let price = bill.price.as_ref();
    let rates = price.map(|price| price.rates).unwrap_or_default();
    let exact = |amount: Option<Decimal>| amount.map(|amount| amount.to_string());
    let columns: [(&str, &dyn ToSql); _] = [
        ("id", &id),
        ("ts", &timestamp(call.sent_at)),
        ("session_id", &session_id),
        ("turn_id", &turn),
        ("n", &integer(Some(call.n))),
        ("model", &call.model.to_string()),
        ("served_model", &call.served_model),
        ("outcome", &wording::of(&call.outcome)),
        ("prompt_tokens", &integer(usage.prompt)),
        ("completion_tokens", &integer(usage.completion)),
        ("cache_read", &integer(usage.cache_read)),
        ("cache_write", &integer(usage.cache_write)),
        ("cache_write_long", &integer(usage.cache_write_long)),
        ("cost_usd", &to_float(bill.cost_usd)),
        ("cost_exact", &exact(bill.cost_usd)),
        ("cost_basis", &bill.basis.to_string()),
        ("saved_usd", &to_float(bill.saving(usage))),
        ("provider_cost_usd", &to_float(bill.provider_cost_usd)),
        ("unpriced", &bill.unpriced.as_ref().map(<&str>::from)),
        ("unpriced_why", &bill.unpriced.as_ref().map(ToString::to_string)),
        ("modes", &Some(bill.modes.join(",")).filter(|modes| !modes.is_empty())),
        ("price_entry", &price.map(|price| &price.entry)),
        ("price_since", &price.map(|price| price.since.to_rfc3339())),
        ("price_source", &price.map(|price| price.source.to_string())),
        ("price_window", &price.and_then(|price| price.window.as_ref())),
        ("price_tier", &integer(price.and_then(|price| price.tier))),
        ("input_rate", &exact(rates.input)),
        ("output_rate", &exact(rates.output)),
        ("cache_read_rate", &exact(rates.cache_read)),
        ("cache_write_rate", &exact(rates.cache_write)),
        ("cache_write_long_rate", &exact(rates.cache_write_long)),
        ("searches", &integer(usage.searches)),
        ("web_search_rate", &exact(rates.web_search)),
        ("purpose", &call.purpose.to_string()),
        ("miss_cause", &miss.as_ref().map(|miss| miss.cause.to_string())),
        ("miss_tokens", &integer(miss.as_ref().map(|miss| miss.tokens))),
        ("miss_usd", &to_float(miss.as_ref().and_then(|miss| miss.extra_cost_usd))),
        ("first_token_ms", &integer(call.first_token_ms)),
        ("duration_ms", &integer(call.duration_ms)),
    ];
    static INSERT: OnceLock<String> = OnceLock::new();
    let sql = INSERT.get_or_init(|| {
        let names = columns.map(|(name, _)| name).join(", ");
        let slots = columns.map(|_| "?").join(", ");
        // A row may be noted as lost before its record comes, as a killed call's is on resuming.
        format!(
            "INSERT INTO calls ({names}) VALUES ({slots})
             ON CONFLICT DO UPDATE SET note = NULL WHERE note IS NOT NULL"
        )
    });
    connection.prepare_cached(sql)?.execute(params_from_iter(columns.map(|(_, value)| value)))?;
    Ok(())
}

/// Of one length, so that text order is time order.
fn timestamp(time: DateTime<Utc>) -> String {
    time.to_rfc3339_opts(SecondsFormat::Millis, true)
}

fn integer(number: Option<u64>) -> Option<i64> {
    number?.try_into().ok()
}
