//! Times `crab sessions QUERY` over 1,000 logs of 200 kB, beside `grep` over the same files.

mod timing;

use std::error::Error;
use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use serde_json::json;
use timing::{crab, median};
use uuid::Uuid;

const SESSIONS: usize = 1000;
const LOG_BYTES: usize = 200_000;
const LINES_PER_RECORD: usize = 40;
/// In one session, in all of them, in none, and in none while too short for the index.
const QUERIES: [&str; 4] = ["ticket-0007", "impl Self", "src/no/such.rs", "缓存"];

/// The text is crab's own source, since most of a real log is code.
fn write_logs(folder: &Path) -> Result<(), Box<dyn Error>> {
    let files = walkdir::WalkDir::new(concat!(env!("CARGO_MANIFEST_DIR"), "/src/tui"))
        .sort_by_file_name()
        .into_iter();
    let source: String = files.flatten().flat_map(|file| fs::read_to_string(file.path())).collect();
    let lines: Vec<&str> = source.lines().filter(|line| line.is_ascii()).collect();
    let mut passages = lines.chunks(LINES_PER_RECORD).cycle();
    fs::create_dir_all(folder)?;
    for n in 0..SESSIONS {
        let id = format!("20260101-000000-{n:08x}");
        let ts = "2026-01-01T00:00:00.000Z";
        let header = json!({
            "id": Uuid::now_v7(),
            "ts": ts,
            "type": "session",
            "format": 1,
            "session_id": id,
            "crab_version": "0",
        });
        let mut log = format!("{header}\n");
        while let Some(passage) = passages.next().filter(|_| log.len() < LOG_BYTES) {
            let text = format!("ticket-{n:04}\n{}", passage.join("\n"));
            log += &format!(
                "{}\n",
                json!({"id": Uuid::now_v7(), "ts": ts, "type": "user", "text": text})
            );
        }
        fs::write(folder.join(format!("{id}.jsonl")), log)?;
    }
    Ok(())
}

fn main() -> Result<(), Box<dyn Error>> {
    let scratch = tempfile::tempdir()?;
    let folder = scratch.path();
    let logs = scratch.path().join(".crab/sessions");
    fs::create_dir(folder.join(".git"))?;
    write_logs(&logs)?;

    // This moves the logs into the store.
    crab(folder, &["trust"])?;
    let logs = folder.join(".crab/metrics.sqlite").canonicalize()?.with_file_name("sessions");

    let started = Instant::now();
    crab(folder, &["sessions", "--json", QUERIES[0]])?;
    let megabytes = fs::metadata(logs.with_file_name("search-1.sqlite"))?.len() / 1_000_000;
    println!("indexing: {:.1?}, {megabytes} MB", started.elapsed());
    for query in QUERIES {
        let grep = median(|| {
            Ok(Command::new("grep").args(["-rilF", query]).arg(&logs).output().map(drop)?)
        })?;
        let time = median(|| crab(folder, &["sessions", "--json", query]))?;
        println!("{query:<16}{time:>8.0?}{:>8.2} × grep's {grep:.0?}", time.div_duration_f64(grep));
    }
    Ok(())
}
