use chrono::{DateTime, Local, NaiveDate, Utc};
use rusqlite::Connection;
use rusqlite::types::ValueRef;
use rust_decimal::Decimal;
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use uuid::Uuid;

use super::days::day_of;
use super::{Days, Grouping, Ledger, MetricsReport, SCHEMA, Whose, rows, without_repeats};
use crate::log::{OpenCall, Record};

const SUBAGENT: &str = "20261229-052027-8ce79ef6_sub64196f";

fn ledger_of(session: &str, records: &[Record]) -> Ledger {
    let connection = Connection::open_in_memory().unwrap();
    connection.execute_batch(SCHEMA).unwrap();
    let ledger = Ledger { connection };
    book(&ledger, session, records);
    ledger
}

fn book(ledger: &Ledger, session: &str, records: &[Record]) {
    for record in records {
        rows::book(&ledger.connection, session, record).unwrap();
    }
}

fn log_of(records: &[Record]) -> NamedTempFile {
    let lines: String = records.iter().map(|record| json!(record).to_string() + "\n").collect();
    let log = NamedTempFile::new().unwrap();
    std::fs::write(&log, lines).unwrap();
    log
}

fn catch_up(ledger: &Ledger, session: &str, records: &[Record]) {
    rows::catch_up(&ledger.connection, session, log_of(records).path()).unwrap();
}

/// Rows as the sqlite3 shell prints them.
fn query(ledger: &Ledger, sql: &str) -> Vec<String> {
    let cell = |value: ValueRef| match value {
        ValueRef::Integer(number) => number.to_string(),
        ValueRef::Real(number) => number.to_string(),
        other => other.as_str().unwrap_or_default().into(),
    };
    let mut statement = ledger.connection.prepare(sql).unwrap();
    let columns = statement.column_count();
    let rows = statement.query_map([], |row| {
        Ok((0..columns).map(|at| cell(row.get_ref_unwrap(at))).collect::<Vec<_>>().join("|"))
    });
    rows.unwrap().map(Result::unwrap).collect()
}

fn tables(ledger: &Ledger) -> [Vec<String>; 4] {
    let names = ["calls", "tools", "turns", "daily"];
    names.map(|name| query(ledger, &format!("SELECT * FROM {name} ORDER BY 1")))
}

fn call(fields: Value) -> Record {
    Record::sample("call_end", fields)
}

fn turn() -> Vec<Record> {
    vec![
        Record::sample("turn_start", json!({})),
        call(json!({"n": 1})),
        Record::sample("tool_end", json!({"outcome": "error: no file `my plan`"})),
        Record::sample("tool_end", json!({})),
        call(json!({"n": 2})),
        Record::sample("turn_end", json!({})),
    ]
}

fn report(ledger: &Ledger, mut report: MetricsReport) -> MetricsReport {
    report.add_ledger(ledger).unwrap();
    report
}

fn by(grouping: Grouping) -> MetricsReport {
    MetricsReport::new(grouping, Days::default())
}

fn costs(report: &MetricsReport) -> Vec<String> {
    report.groups.iter().map(|(name, sums)| format!("{name} {}", sums.cost_text())).collect()
}

/// A moment on the clock of whoever runs the test.
fn local(time: &str) -> DateTime<Utc> {
    let time: chrono::NaiveDateTime = time.parse().unwrap();
    time.and_local_timezone(Local).unwrap().to_utc()
}

#[test]
fn a_turn_becomes_rows_without_the_wording_of_its_errors() {
    let ledger = ledger_of("s", &turn());
    assert_eq!(
        query(&ledger, "SELECT n, ts, model, cost_exact, input_rate FROM calls ORDER BY n"),
        ["1|2026-12-30T08:29:24.611Z|chat/m|0.003|2", "2|2026-12-30T08:29:24.611Z|chat/m|0.003|2"]
    );
    assert_eq!(
        query(&ledger, "SELECT name, outcome, duration_ms FROM tools ORDER BY outcome"),
        ["bash|error: see the log|37", "bash|ok|37"]
    );
    let sums = "calls, prompt_tokens, completion_tokens, tool_calls, tool_errors";
    assert_eq!(
        query(&ledger, &format!("SELECT outcome, cost_usd, {sums} FROM turns")),
        ["ok|0.006|2|2000|200|2|1"]
    );
    assert_eq!(
        query(&ledger, &format!("SELECT day, time, turns, cost_pico, {sums} FROM daily")),
        ["2026-12-30|08:15|1|6000000000|2|2000|200|2|1"]
    );
}

#[test]
fn booking_twice_changes_nothing() {
    let records = turn();
    let ledger = ledger_of("s", &records);
    let once = tables(&ledger);
    book(&ledger, "s", &records);
    catch_up(&ledger, "s", &records);
    assert_eq!(tables(&ledger), once);
    assert_eq!(once.map(|rows| rows.len()), [2, 2, 1, 1]);
}

#[test]
fn a_call_that_its_log_has_lost_stays_booked_with_a_note() {
    let records = turn();
    let ledger = ledger_of("s", &records);
    let notes = || query(&ledger, "SELECT note FROM calls ORDER BY n");
    catch_up(&ledger, "s", &records[..3]);
    assert_eq!(notes(), ["", rows::NOT_IN_LOG]);
    catch_up(&ledger, "s", &records);
    assert_eq!(notes(), ["", ""]);
    assert_eq!(query(&ledger, "SELECT calls, cost_usd FROM turns"), ["2|0.006"]);
}

#[test]
fn a_killed_call_is_booked_once_whether_or_not_its_session_is_resumed() {
    let start = Record::sample("call_start", json!({}));
    let mut open_call = OpenCall::default();
    open_call.apply(&start);
    let records = [start, open_call.ending().unwrap()];
    let ledger = ledger_of("s", &[]);
    let calls = || query(&ledger, "SELECT n, outcome, cost_usd, unpriced FROM calls");
    catch_up(&ledger, "s", &records[..1]);
    assert_eq!(calls(), ["1|interrupted||usage_unknown"]);
    catch_up(&ledger, "s", &records);
    assert_eq!(calls(), ["1|interrupted||usage_unknown"]);
}

#[test]
fn what_a_fork_has_copied_is_booked_to_its_parent() {
    let header = |id| Record::sample("session", json!({"session_id": id}));
    let records = [header("parent"), call(json!({"n": 1})), header("fork"), call(json!({"n": 2}))];
    let ledger = ledger_of("fork", &[]);
    catch_up(&ledger, "fork", &records);
    assert_eq!(query(&ledger, "SELECT session_id FROM calls ORDER BY n"), ["parent", "fork"]);
}

#[test]
fn rebooking_replaces_the_rows_of_that_session_alone() {
    let mut ledger = ledger_of("other", &[call(json!({"turn": Uuid::now_v7()}))]);
    catch_up(&ledger, "s", &turn());
    ledger.rebook("s", log_of(&[call(json!({}))]).path()).unwrap();
    assert_eq!(costs(&report(&ledger, by(Grouping::Session))), ["other $0.0030", "s $0.0030"]);
}

#[test]
fn sums_of_money_are_exact() {
    let calls = ["0.1", "0.2", "0.000000000001"]
        .map(|cost| call(json!({"bill": {"basis": "provider", "cost_usd": cost}})));
    let total = report(&ledger_of("s", &calls), by(Grouping::Model)).total;
    assert_eq!(total.cost, Some(Decimal::new(300_000_000_001, 12)));
}

#[test]
fn a_day_runs_from_the_users_midnight_to_the_next() {
    let times = ["06-09T23:59:59.999", "06-10T00:00:00", "06-10T23:59:59.999", "06-11T00:00:00"];
    let calls = times.map(|time| call(json!({"sent_at": local(&format!("2026-{time}"))})));
    let ledger = ledger_of("s", &calls);
    let days = ["2026-06-09 $0.0030", "2026-06-10 $0.0060", "2026-06-11 $0.0030"];
    let tenth = NaiveDate::from_ymd_opt(2026, 6, 10);
    let within = |since, until| {
        costs(&report(&ledger, MetricsReport::new(Grouping::Day, Days { since, until })))
    };
    assert_eq!(within(None, None), days);
    assert_eq!(within(tenth, tenth), days[1..2]);
    assert_eq!(within(tenth, None), days[1..]);
    assert_eq!(within(None, tenth), days[..2]);
    assert_eq!(within(None, NaiveDate::from_ymd_opt(20_000, 1, 1)), days);
    assert_eq!(day_of("2026-06-10 and then damage"), "2026-06-10");
}

#[test]
fn a_report_counts_a_subagent_with_its_parent_and_imports_only_when_asked() {
    let parent = "20261229-052027-8ce79ef6";
    let ledger = ledger_of(parent, &[call(json!({}))]);
    book(&ledger, SUBAGENT, &[call(json!({"model": "chat/small"}))]);
    book(&ledger, "theirs", &[call(json!({"model": "import:claude/m"}))]);
    assert_eq!(costs(&report(&ledger, by(Grouping::Session))), [format!("{parent} $0.0060")]);

    let models = |whose| costs(&report(&ledger, MetricsReport { whose, ..by(Grouping::Model) }));
    let all = ["chat/m $0.0030", "chat/small $0.0030", "import:claude/m $0.0030"];
    assert_eq!(models(Whose::All), all);
    assert_eq!(models(Whose::Crab), all[..2]);
    assert_eq!(models(Whose::Claude), all[2..]);
    assert_eq!(models(Whose::Codex), all[..0]);
}

#[test]
fn a_report_names_what_it_leaves_out_and_gives_a_floor() {
    let mut cut = json!(call(json!({"usage": {"prompt": 1_000, "cache_read": 0}})));
    cut["bill"]["cost_usd"] = Value::Null;
    cut["bill"]["unpriced"] = json!({"reason": "usage_unknown"});
    let ledger = ledger_of("s", &[call(json!({})), call(cut)]);
    let report = report(&ledger, by(Grouping::Model));
    assert_eq!(costs(&report), ["chat/m at least $0.0050"]);
    assert_eq!(report.total.usage_unknown_calls, 1);
    assert_eq!(report.total.completion_tokens, Some(100));
    let why = "usage unknown: the provider sent no final counts";
    assert_eq!(Vec::from_iter(report.left_out), [(("chat/m".into(), why.into()), 1)]);
}

#[test]
fn misses_are_summed_by_cause() {
    let calls = [call(json!({})), call(json!({})), call(json!({"miss": null}))];
    let mut report = by(Grouping::Model);
    report.add_misses(&ledger_of("s", &calls)).unwrap();
    assert_eq!(Vec::from_iter(report.misses.keys()), ["provider_missed"]);
    let missed = report.misses["provider_missed"];
    assert_eq!(missed.prompt_tokens, Some(2_000));
    assert_eq!(missed.cost_text(), "$0.0036");
}

#[test]
fn a_call_that_two_ledgers_hold_is_counted_once() {
    let scratch = tempfile::tempdir().unwrap();
    let shared = call(json!({}));
    let ledgers = ["original", "copy"].map(|name| {
        let ledger = Ledger::open(&scratch.path().join(name)).unwrap();
        book(&ledger, "s", &[shared.clone(), call(json!({}))]);
        ledger
    });
    let mut report = by(Grouping::Session);
    for ledger in without_repeats(ledgers.into(), Days::default()).unwrap() {
        report.add_ledger(&ledger).unwrap();
    }
    assert_eq!(costs(&report), ["s $0.0090"]);
}
