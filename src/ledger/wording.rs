//! Keeps the wording of errors out of the ledger. An error may quote a prompt or a file, and the
//! ledger is linked into the project, where an archive can take it along.

use rusqlite::{Connection, Result};

use crate::log::Outcome;

/// An error that starts with one of these and a number keeps that much.
const KEPT_STARTS: [&str; 2] = ["HTTP ", "exit status "];

pub fn of(outcome: &Outcome) -> String {
    let Outcome::Error(error) = outcome else { return outcome.to_string() };
    let kept = KEPT_STARTS.iter().find_map(|start| {
        let rest = error.strip_prefix(start)?;
        let number: String = rest.chars().take_while(char::is_ascii_digit).take(3).collect();
        (!number.is_empty()).then(|| format!("{start}{number}"))
    });
    Outcome::Error(kept.unwrap_or("see the log".into())).to_string()
}

/// Takes the wording out of rows that format 1 has written.
pub fn remove(connection: &Connection) -> Result<()> {
    for table in ["calls", "tools", "turns"] {
        let mut select = connection
            .prepare(&format!("SELECT id, outcome FROM {table} WHERE outcome LIKE 'error%'"))?;
        let errors: Vec<(String, String)> =
            select.query_map([], |row| row.try_into())?.collect::<Result<_>>()?;
        let mut update =
            connection.prepare(&format!("UPDATE {table} SET outcome = ? WHERE id = ?"))?;
        for (id, outcome) in errors {
            update.execute([of(&outcome.into()), id])?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_status_is_kept_and_keeping_it_twice_changes_nothing() {
        for (logged, booked) in [
            ("ok", "ok"),
            ("error: HTTP 400: bad prompt `my plan`", "error: HTTP 400"),
            ("error: exit status 2", "error: exit status 2"),
            ("error: old_string is not in a.rs. The nearest text: 1", "error: see the log"),
            ("error: HTTP password", "error: see the log"),
        ] {
            assert_eq!(of(&logged.to_string().into()), booked);
            assert_eq!(of(&booked.to_string().into()), booked);
        }
    }
}
