//! Times `crab metrics` on a ledger of a million calls, beside the plain SQL for the same sums.

mod timing;

use std::error::Error;

use rusqlite::Connection;
use timing::{crab, median};

/// A year of work: 5,000 sessions of 20 turns of 10 calls, on four models.
const FILL: &str = "
    WITH RECURSIVE call(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM call WHERE n < 999999)
    INSERT INTO calls (id, ts, session_id, turn_id, model, prompt_tokens, completion_tokens,
                       cache_read, cache_write, cost_usd, saved_usd, cost_basis)
    SELECT printf('call-%031d', n), \
        strftime('%Y-%m-%dT%H:%M:%fZ', 1767225600 + n * 31, 'unixepoch'),
           printf('session-%016d', n / 200), printf('turn-%031d', n / 10), \
               'provider/model-' || (n / 200 % 4),
           30000 + n % 9000, 400, 29000, 1000, 0.0125, 0.05, 'table'
    FROM call";
const PLAIN_SQL: &str =
    "SELECT model, count(*), sum(prompt_tokens), sum(completion_tokens), sum(cache_read),
    sum(cache_write), sum(cost_usd) FROM calls GROUP BY model";

fn main() -> Result<(), Box<dyn Error>> {
    let scratch = tempfile::tempdir()?;
    let folder = scratch.path();
    let ledger_file = scratch.path().join(".crab/metrics.sqlite");
    std::fs::create_dir(folder.join(".git"))?;
    std::fs::create_dir(folder.join(".crab"))?;
    let schema = include_str!("../src/ledger/schema.sql");
    Connection::open(&ledger_file)?.execute_batch(&format!(
        "PRAGMA journal_mode = WAL; {schema} PRAGMA user_version = 2; {FILL}"
    ))?;
    // This moves the ledger into the store, and leaves a link to it.
    crab(folder, &["trust"])?;

    let plain = median(|| {
        let ledger = Connection::open(&ledger_file)?;
        Ok(ledger.prepare(PLAIN_SQL)?.query_map([], |_| Ok(()))?.collect::<Result<(), _>>()?)
    })?;
    println!("{:<36}{:>8.0?}", "GROUP BY over `calls`", plain);
    for options in ["", "--by day", "--by session", "--csv", "--json", "--as claude-opus-5"] {
        let arguments: Vec<&str> =
            ["metrics"].into_iter().chain(options.split_whitespace()).collect();
        let time = median(|| crab(folder, &arguments))?;
        println!(
            "{:<36}{time:>8.0?}{:>8.3} ×",
            format!("crab metrics {options}"),
            time.div_duration_f64(plain)
        );
    }
    Ok(())
}
