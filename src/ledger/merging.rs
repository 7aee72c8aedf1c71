//! Joins ledgers that may hold the same calls, as a copied project's and its original's do.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use anyhow::Result;
use rusqlite::Connection;

use super::{Ledger, SCHEMA};

/// The triggers work out the sums of `turns` and `daily` again.
const COPY_ROWS: &str = "
    BEGIN IMMEDIATE;
    INSERT INTO main.turns (id, ts, session_id, model, outcome)
      SELECT id, ts, session_id, model, outcome FROM other.turns WHERE true
      ON CONFLICT DO UPDATE SET outcome = coalesce(outcome, excluded.outcome);
    INSERT INTO main.calls SELECT * FROM other.calls WHERE true ON CONFLICT DO NOTHING;
    INSERT INTO main.tools SELECT * FROM other.tools WHERE true ON CONFLICT DO NOTHING;
    COMMIT;
    DETACH other;
";

/// Adds the rows of the ledger at `path` that `ledger` lacks.
pub fn absorb(ledger: &Ledger, path: &Path) -> Result<()> {
    if Ledger::read(path)?.is_some() {
        // The caller may delete the other ledger next.
        ledger.connection.pragma_update(None, "synchronous", "FULL")?;
        ledger.connection.execute("ATTACH ? AS other", [path.to_string_lossy()])?;
        ledger.connection.execute_batch(COPY_ROWS)?;
    }
    Ok(())
}

/// Ledgers that hold each call once. Those that have a session in common become one scratch ledger.
pub fn without_repeats(ledgers: Vec<Ledger>) -> Result<Vec<Ledger>> {
    if ledgers.len() < 2 {
        return Ok(ledgers);
    }
    let (mut first_with, mut repeating) = (HashMap::<String, usize>::new(), HashSet::new());
    for (at, ledger) in ledgers.iter().enumerate() {
        let mut sessions = ledger.connection.prepare("SELECT DISTINCT session_id FROM daily")?;
        for session in sessions.query_map([], |row| row.get(0))? {
            let first = *first_with.entry(session?).or_insert(at);
            repeating.extend((first != at).then_some([first, at]).into_iter().flatten());
        }
    }
    let joined = Ledger { connection: Connection::open("")? };
    joined.connection.execute_batch(SCHEMA)?;
    let mut distinct = Vec::new();
    for (at, ledger) in ledgers.into_iter().enumerate() {
        match ledger.connection.path().filter(|_| repeating.contains(&at)) {
            Some(path) => absorb(&joined, path.as_ref())?,
            None => distinct.push(ledger),
        }
    }
    distinct.push(joined);
    Ok(distinct)
}
