//! What crab's SQLite files have in common: how their damage shows, and how text is wiped from
//! them.

use anyhow::{Result, bail, ensure};
use rusqlite::{Connection, ErrorCode};

/// As opposed to a lock or a lack of permission, which leave the file sound.
pub fn is_damage(error: &anyhow::Error) -> bool {
    let code = error.downcast_ref::<rusqlite::Error>().and_then(rusqlite::Error::sqlite_error_code);
    matches!(code, Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase | ErrorCode::Unknown))
}

/// Reads all of a database, and fails with an error that counts as damage if anything is wrong.
pub fn check_integrity(database: &Connection) -> Result<()> {
    let verdict: String = database.pragma_query_value(None, "quick_check", |row| row.get(0))?;
    if verdict != "ok" {
        let corrupt = rusqlite::ffi::Error::new(rusqlite::ffi::SQLITE_CORRUPT);
        bail!(rusqlite::Error::SqliteFailure(corrupt, Some(verdict)));
    }
    Ok(())
}

/// Deleted rows linger in free space and in the write-ahead log until both are written anew.
pub fn wipe_deleted_rows(database: &Connection) -> Result<()> {
    database.execute_batch("VACUUM")?;
    let is_busy: bool =
        database.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0))?;
    ensure!(!is_busy, "another process is reading {}", database.path().unwrap_or_default());
    Ok(())
}
