//! Joins ledgers that may hold the same calls, as a copied project's and its original's do.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use anyhow::Result;
use rusqlite::{Connection, OpenFlags};

use super::days::Days;
use super::{Ledger, SCHEMA, format_of, wording};

/// The triggers work out the sums of `turns` and `daily` again.
const COPY_ROWS: &str = "
    INSERT INTO main.turns (id, ts, session_id, model, outcome)
      SELECT id, ts, session_id, model, outcome FROM other.turns WHERE true
      ON CONFLICT DO UPDATE SET outcome = coalesce(outcome, excluded.outcome);
    INSERT INTO main.calls SELECT * FROM other.calls WHERE true ON CONFLICT DO NOTHING;
    INSERT INTO main.tools SELECT * FROM other.tools WHERE true ON CONFLICT DO NOTHING;
    INSERT INTO main.logs SELECT * FROM other.logs WHERE true ON CONFLICT DO NOTHING;
";

/// Adds the rows of the ledger at `path` that `ledger` lacks. That one is only read, whatever its
/// format.
pub fn absorb(ledger: &Ledger, path: &Path) -> Result<()> {
    let format = format_of(&Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?)?;
    if format == 0 {
        return Ok(());
    }
    let connection = &ledger.connection;
    // The caller may delete the other ledger next.
    connection.pragma_update(None, "synchronous", "FULL")?;
    connection.pragma_update(None, "secure_delete", true)?;
    connection.execute("ATTACH ? AS other", [path.to_string_lossy()])?;
    // Only this ledger is written, so the other must not be locked as if it were.
    connection.execute_batch("BEGIN")?;
    if format < 3 {
        let without_searches = "SELECT *, NULL, NULL FROM other.calls";
        connection
            .execute_batch(&COPY_ROWS.replace("SELECT * FROM other.calls", without_searches))?;
    } else {
        connection.execute_batch(COPY_ROWS)?;
    }
    if format == 1 {
        wording::remove(connection)?;
    }
    Ok(connection.execute_batch("COMMIT; DETACH other")?)
}

/// Returns ledgers that hold each call of these days once. Those that have a session in common
/// become one scratch ledger.
pub fn without_repeats(ledgers: Vec<Ledger>, days: Days) -> Result<Vec<Ledger>> {
    if ledgers.len() < 2 {
        return Ok(ledgers);
    }
    let mut first_with = HashMap::<String, usize>::new();
    let mut repeating = HashSet::new();
    for (at, ledger) in ledgers.iter().enumerate() {
        for session in ledger.sessions(days)? {
            let first = *first_with.entry(session).or_insert(at);
            if first != at {
                repeating.extend([first, at]);
            }
        }
    }
    if repeating.is_empty() {
        return Ok(ledgers);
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
