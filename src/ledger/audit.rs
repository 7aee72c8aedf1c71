//! Rebuilds the ledger from the logs: into a scratch copy to check it, or in place to repair it.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use chrono::Utc;
use rusqlite::Connection;
use rust_decimal::Decimal;

use super::cells::{count, rates, text, usage};
use super::rows::{self, NOT_IN_LOG};
use super::{Ledger, SCHEMA};
use crate::message::Usage;
use crate::pricing::Rates;
use crate::sys::{check_integrity, is_damage};
use crate::text::figures::{exact_dollars, to_float};

const TABLES: [&str; 4] = ["calls", "tools", "turns", "daily"];

#[derive(Debug, Default)]
pub struct Findings {
    pub rows: u64,
    pub mismatches: Vec<String>,
    /// Worth knowing, but no fault.
    pub remarks: Vec<String>,
}

/// The stored tables are set aside as `old_calls` and so on, and the real names filled anew.
pub struct Rebuild {
    connection: Connection,
    /// Sessions that another process is writing, whose rows may lag behind their logs.
    live_sessions: HashSet<String>,
}

impl Rebuild {
    pub fn to_check(path: &Path) -> Result<Self> {
        let connection = Connection::open("")?;
        connection.execute_batch(SCHEMA)?;
        let stored = Ledger::read(path)?;
        if let Some(ledger) = &stored {
            check_integrity(&ledger.connection)
                .context("the ledger is damaged; `crab audit --repair` rebuilds it")?;
            connection.execute("ATTACH ? AS stored", [path.to_string_lossy()])?;
        }
        connection.execute_batch("BEGIN")?;
        Self::start(connection, if stored.is_some() { "stored" } else { "main" })
    }

    /// Also returns where a damaged ledger has been moved to.
    pub fn to_repair(path: &Path) -> Result<(Self, Option<PathBuf>)> {
        let start = || {
            let ledger = Ledger::open(path)?;
            check_integrity(&ledger.connection)?;
            ledger.connection.execute_batch("BEGIN IMMEDIATE")?;
            Self::start(ledger.connection, "main")
        };
        match start() {
            Err(error) if is_damage(&error) => {
                let aside = path
                    .with_extension(format!("damaged-{}", Utc::now().format("%Y%m%d-%H%M%S%.3f")));
                fs::rename(path, &aside)
                    .with_context(|| format!("cannot move {}", path.display()))?;
                Ok((start()?, Some(aside)))
            }
            started => Ok((started?, None)),
        }
    }

    fn start(connection: Connection, stored: &str) -> Result<Self> {
        for table in TABLES {
            connection.execute_batch(&format!(
                "CREATE TEMP TABLE old_{table} AS SELECT * FROM {stored}.{table}; \
                 DELETE FROM main.{table}"
            ))?;
        }
        Ok(Self { connection, live_sessions: HashSet::new() })
    }

    pub fn add_log(&mut self, session_id: &str, log: &Path, is_live: bool) -> Result<()> {
        if is_live {
            self.live_sessions.insert(session_id.into());
        }
        rows::catch_up(&self.connection, session_id, log)
    }

    /// Keeps the rows whose records are gone, and says how the stored tables differed.
    pub fn compare(&self, findings: &mut Findings) -> Result<Vec<String>> {
        let lost = "id NOT IN (SELECT id FROM main.calls)";
        let kept = self
            .connection
            .execute(&format!("UPDATE old_calls SET note = ? WHERE {lost}"), [NOT_IN_LOG])?;
        self.connection.execute_batch(&format!(
            "UPDATE old_calls SET note = NULL WHERE NOT {lost};
             INSERT INTO main.turns (id, ts, session_id, model, outcome)
               SELECT id, ts, session_id, model, outcome FROM old_turns WHERE true
               ON CONFLICT DO UPDATE SET outcome = coalesce(outcome, excluded.outcome);
             INSERT INTO main.calls SELECT * FROM old_calls WHERE {lost};
             INSERT INTO main.tools SELECT * FROM old_tools WHERE true ON CONFLICT DO NOTHING;
             -- A log that has lost its end says that a turn was cut short, \
                 though the ledger saw it end.
             UPDATE old_turns SET outcome = 'interrupted' WHERE outcome IS NOT NULL
               AND id IN (SELECT id FROM main.turns WHERE outcome = 'interrupted');"
        ))?;
        if kept > 0 {
            findings
                .remarks
                .push(format!("rows kept although their records are in no log: {kept}"));
        }
        let mut differences = Vec::new();
        for table in TABLES {
            self.compare_table(table, &mut differences)?;
        }
        Ok(differences)
    }

    fn compare_table(&self, table: &str, differences: &mut Vec<String>) -> Result<()> {
        let key = if table == "daily" { "day" } else { "id" };
        let mut statement = self.connection.prepare(&format!(
            "SELECT {key}, session_id, max(problem) FROM (
               SELECT *, 'is missing' AS problem \
                   FROM (SELECT * FROM main.{table} EXCEPT SELECT * FROM old_{table})
               UNION ALL
               SELECT *, 'is not what the logs give' \
                   FROM (SELECT * FROM old_{table} EXCEPT SELECT * FROM main.{table})
             ) GROUP BY 1, 2"
        ))?;
        let mut rows = statement.query([])?;
        while let Some(row) = rows.next()? {
            let key = text(row, 0);
            let session = text(row, 1);
            let problem = text(row, 2);
            if !self.live_sessions.contains(session) {
                differences.push(format!("session {session}: the `{table}` row {key} {problem}"));
            }
        }
        Ok(())
    }

    /// Recomputes each cost from the counts and rates in its own row: as stored, or as rebuilt.
    pub fn recompute(&self, rebuilt: bool, findings: &mut Findings) -> Result<()> {
        let mut statement = self.connection.prepare(&format!(
            "SELECT session_id, CAST(n AS TEXT), cost_basis, cost_exact, cost_usd, \
             provider_cost_usd,
                    prompt_tokens, completion_tokens, cache_read, cache_write, cache_write_long,
                    input_rate, output_rate, cache_read_rate, cache_write_rate, \
                        cache_write_long_rate, searches, web_search_rate
             FROM {}",
            if rebuilt { "main.calls" } else { "old_calls" }
        ))?;
        let mut rows = statement.query([])?;
        while let Some(row) = rows.next()? {
            findings.rows += 1;
            let call = || format!("session {}, call {}", text(row, 0), text(row, 1));
            let stored = row.get::<_, f64>(4).ok();
            let own = row.get::<_, f64>(5).ok();
            let exact: Option<Decimal> = text(row, 3).parse().ok();
            let expected = match text(row, 2) {
                "table" => {
                    let rates = Rates { web_search: text(row, 17).parse().ok(), ..rates(row, 11) };
                    rates.cost(&Usage { searches: count(row, 16), ..usage(row, 6) }).ok()
                }
                "provider" => exact.filter(|_| stored == own),
                "free" | "refused" => Some(Decimal::ZERO),
                _ => None,
            };
            if exact != expected || stored != to_float(expected) {
                let [stored, expected] = [stored, to_float(expected)]
                    .map(|c| c.map_or("nothing".into(), |c| format!("${c}")));
                findings.mismatches.push(format!(
                    "{}: the row says {stored}, but its rates give {expected}",
                    call()
                ));
            } else if let Some((cost, own)) = expected.zip(own).filter(|_| stored != own) {
                findings.remarks.push(format!(
                    "{}: crab has {}, the provider says ${own}",
                    call(),
                    exact_dollars(cost)
                ));
            }
        }
        Ok(())
    }

    pub fn commit(self) -> Result<()> {
        Ok(self.connection.execute_batch("COMMIT")?)
    }
}
