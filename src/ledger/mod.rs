//! The books: a SQLite file that is a fold over every session's log.

mod audit;
mod bookkeeper;
mod cells;
mod days;
mod merging;
mod report;
mod rows;
mod spending;
#[cfg(test)]
mod tests;
mod what_if;
mod wording;

use std::collections::HashMap;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rusqlite::{Connection, ErrorCode, OpenFlags, OptionalExtension, TransactionBehavior};
use uuid::Uuid;

use crate::log::{self, Log};
use crate::message::Usage;
use crate::project::{Part, Store};
use crate::sys::{is_damage, reserve_private, wipe_deleted_rows};
pub use audit::{Findings, Rebuild};
pub use bookkeeper::{Bookkeeper, BudgetReach};
pub use days::Days;
pub use merging::{absorb, without_repeats};
pub use report::{Booking, Grouping, MetricsReport, Sums, Whose};
pub use spending::Spending;

const FORMAT: u32 = 3;
const SCHEMA: &str = include_str!("schema.sql");
/// Format 1 summed by whole UTC days. Its rows are put in again, so that the new triggers sum them.
const SET_ROWS_ASIDE: &str = "
    DROP TRIGGER IF EXISTS count_turn;
    DROP TRIGGER IF EXISTS count_call;
    DROP TRIGGER IF EXISTS count_tool;
    DROP TABLE IF EXISTS daily;
    CREATE TEMP TABLE old_turns AS SELECT * FROM turns;
    CREATE TEMP TABLE old_calls AS SELECT * FROM calls;
    CREATE TEMP TABLE old_tools AS SELECT * FROM tools;
    DELETE FROM turns;
    DELETE FROM calls;
    DELETE FROM tools;
";
const PUT_ROWS_BACK: &str = "
    INSERT INTO turns (id, ts, session_id, model, outcome) \
        SELECT id, ts, session_id, model, outcome FROM old_turns;
    INSERT INTO calls SELECT * FROM old_calls;
    INSERT INTO tools SELECT * FROM old_tools;
    DROP TABLE old_turns;
    DROP TABLE old_calls;
    DROP TABLE old_tools;
";
const ADD_SEARCHES: &str = "
    ALTER TABLE calls ADD searches INTEGER;
    ALTER TABLE calls ADD web_search_rate TEXT;
";
const LOCK_WAIT: Duration = Duration::from_secs(3);

pub struct Ledger {
    connection: Connection,
}

impl Ledger {
    /// Opens the ledger for writing, making it if need be.
    pub fn open(path: &Path) -> Result<Self> {
        let open = || -> Result<Self> {
            reserve_private(path);
            let mut connection = Connection::open(path)?;
            connection.busy_timeout(LOCK_WAIT)?;
            if format_of(&connection)? < FORMAT {
                bring_up_to_date(&mut connection)?;
            }
            // The log is what must survive a power cut; the ledger can be rebuilt from it.
            connection.pragma_update(None, "synchronous", "NORMAL")?;
            Ok(Self { connection })
        };
        open().with_context(|| format!("cannot open the ledger {}", path.display()))
    }

    /// Books whatever the logs hold beyond the ledger, as after a crash or a lock. A session that
    /// is open is left to its own process. Returns the sessions whose rows were behind.
    pub fn catch_up(store: &Store) -> Result<Vec<String>> {
        let path = store.path(Part::Ledger);
        let mut booked: HashMap<String, i64> = HashMap::new();
        if let Some(ledger) = Self::read(&path)? {
            let mut statement = ledger.connection.prepare("SELECT session_id, length FROM logs")?;
            booked = statement.query_map([], |row| row.try_into())?.collect::<Result<_, _>>()?;
        }
        let logs = log::list(&store.path(Part::Sessions)).into_iter();
        let mut ledger = None;
        let mut behind = Vec::new();
        let mut unreadable = Ok(());
        for log in logs.filter(|log| {
            booked.get(&log.id) != Some(&(log.length as i64)) && !Log::is_held(&log.path)
        }) {
            let Self { connection } = match &mut ledger {
                Some(ledger) => ledger,
                absent => absent.insert(Self::open(&path)?),
            };
            let transaction =
                connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let changes = transaction.total_changes();
            match rows::catch_up(&transaction, &log.id, &log.path) {
                Ok(()) => {
                    // One change is always the note of how much has been booked.
                    if transaction.total_changes() > changes + 1 {
                        behind.push(log.id);
                    }
                    transaction.commit()?
                }
                Err(error) if error.is::<rusqlite::Error>() => return Err(error),
                Err(error) => unreadable = Err(error),
            }
        }
        unreadable.map(|()| behind)
    }

    /// Books all of a log that is about to be deleted.
    pub fn book_for_good(mut self, session_id: &str, log: &Path) -> Result<()> {
        let transaction =
            self.connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        rows::catch_up(&transaction, session_id, log)?;
        Ok(transaction.commit()?)
    }

    /// Books a log that has been written anew, in place of all that it had booked.
    pub fn rebook(&mut self, session_id: &str, log: &Path) -> Result<()> {
        let was_booked = self.knows(session_id)?;
        let transaction =
            self.connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        for table in ["calls", "tools", "turns", "daily"].iter().filter(|_| was_booked) {
            transaction
                .execute(&format!("DELETE FROM {table} WHERE session_id = ?"), [session_id])?;
        }
        rows::catch_up(&transaction, session_id, log)?;
        Ok(transaction.commit()?)
    }

    /// This holds for a session that has been deleted, too.
    pub fn knows(&self, session_id: &str) -> Result<bool> {
        Ok(self
            .connection
            .prepare_cached("SELECT 1 FROM logs WHERE session_id = ?")?
            .exists([session_id])?)
    }

    /// Returns the sessions that were in use on these days, or perhaps just before them.
    pub fn sessions(&self, days: Days) -> Result<Vec<String>> {
        let mut statement = self.connection.prepare(
            "SELECT DISTINCT session_id FROM daily WHERE day BETWEEN substr(?, 1, 10) AND ?",
        )?;
        Ok(statement.query_map(days.bounds(), |row| row.get(0))?.collect::<Result<_, _>>()?)
    }

    /// Returns each session, model and day that has calls for which the table had no price.
    pub fn lacking_prices(&self) -> Result<Vec<[String; 3]>> {
        let mut statement = self.connection.prepare(
            "SELECT DISTINCT session_id, model, day FROM daily WHERE unpriced IN ('no_price', \
             'no_version')",
        )?;
        Ok(statement
            .query_map([], |row| Ok([row.get(0)?, row.get(1)?, row.get(2)?]))?
            .collect::<Result<_, _>>()?)
    }

    /// Returns the session for which a call is booked, and its counts.
    pub fn booking_of(&self, call: Uuid) -> Result<Option<(String, Usage)>> {
        let mut statement = self.connection.prepare_cached(
            "SELECT session_id, prompt_tokens, completion_tokens, cache_read, cache_write, \
             cache_write_long, searches
             FROM calls WHERE id = ?",
        )?;
        Ok(statement
            .query_row([call.to_string()], |row| {
                Ok((row.get(0)?, Usage { searches: cells::count(row, 6), ..cells::usage(row, 1) }))
            })
            .optional()?)
    }

    /// `None` if nothing has been booked yet.
    pub fn read(path: &Path) -> Result<Option<Self>> {
        if !path.exists() {
            return Ok(None);
        }
        let open = || -> Result<Option<Self>> {
            let mut connection = Connection::open_with_flags(
                path,
                OpenFlags::default() - OpenFlags::SQLITE_OPEN_CREATE,
            )?;
            connection.busy_timeout(LOCK_WAIT)?;
            match format_of(&connection)? {
                0 => return Ok(None),
                FORMAT => {}
                _ => bring_up_to_date(&mut connection)?,
            }
            Ok(Some(Self { connection }))
        };
        open().map_err(|error| {
            let advice = if is_damage(&error) {
                " (`crab audit --repair` rebuilds it from the logs)"
            } else {
                ""
            };
            error.context(format!("cannot read the ledger {}{advice}", path.display()))
        })
    }
}

fn format_of(connection: &Connection) -> Result<u32> {
    let format = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
    ensure!(
        format <= FORMAT,
        "a newer crab wrote it (format {format}, and this one reads up to {FORMAT}); upgrade crab"
    );
    Ok(format)
}

/// Makes the tables, or changes those of an earlier format, in one step.
fn bring_up_to_date(connection: &mut Connection) -> Result<()> {
    // SQLite does not wait for the lock that changing the journal takes.
    let deadline = Instant::now() + LOCK_WAIT;
    while let Err(error) = connection.pragma_update(None, "journal_mode", "WAL") {
        ensure!(
            error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy) && Instant::now() < deadline,
            error
        );
        std::thread::sleep(Duration::from_millis(5));
    }
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let format = format_of(&transaction)?;
    match format {
        0 => transaction.execute_batch(SCHEMA)?,
        FORMAT => return Ok(()),
        2 => transaction.execute_batch(ADD_SEARCHES)?,
        _ => {
            // Even if crab is killed before the file has been written anew, the wording must be
            // gone.
            transaction.pragma_update(None, "secure_delete", true)?;
            transaction
                .execute_batch(&[ADD_SEARCHES, SET_ROWS_ASIDE, SCHEMA, PUT_ROWS_BACK].concat())?;
            wording::remove(&transaction)?;
        }
    }
    transaction.pragma_update(None, "user_version", FORMAT)?;
    transaction.commit()?;
    if format == 1 { wipe_deleted_rows(connection) } else { Ok(()) }
}
