//! Times a command whose 16 MB of output crab must mask and store, beside one whose output goes elsewhere.

#[expect(dead_code, reason = "the stage also serves other benchmarks")]
mod stage;

use std::fs;
use std::time::Duration;

use anyhow::Result;
use stage::{Stage, bash_call, median, text};
use uuid::Uuid;
use walkdir::WalkDir;

const BYTES: usize = 16_000_000;
const KNOWN_SECRETS: usize = 100;
const RUNS: usize = 7;

fn source_code() -> Result<String> {
    let mut code = String::new();
    for entry in WalkDir::new(concat!(env!("CARGO_MANIFEST_DIR"), "/src/tui")) {
        let entry = entry?;
        if entry.file_type().is_file() {
            code += &fs::read_to_string(entry.path())?;
        }
    }
    Ok(code)
}

/// Returns the time from the model's call to crab's next request.
fn time_of(stage: &Stage, line: &str) -> Result<Duration> {
    let mut times = Vec::new();
    for _ in 0..RUNS {
        // The first call of a process also reads the project.
        let calls = vec![bash_call("true"), bash_call(line), text("Done.")];
        times.extend(stage.run(calls, false)?.last());
    }
    Ok(median(times))
}

fn main() -> Result<()> {
    let stage = Stage::new()?;
    let mut settings = String::new();
    for n in 0..KNOWN_SECRETS {
        settings +=
            &format!("SERVICE_{n}_TOKEN={}\n", Uuid::now_v7().simple().to_string().split_off(12));
    }
    fs::write(stage.folder().join(".env"), &settings)?;
    fs::write(stage.folder().join(".gitignore"), ".env\noutput\n")?;

    let request =
        "2026-03-01T10:00:00Z INFO GET https://example.com/items?page=2 status=200 took=3ms\n";
    let with_secrets = request.repeat(1_000) + settings.lines().next().unwrap_or_default() + "\n";
    let samples = [
        ("source code", source_code()?),
        ("a server's log", request.into()),
        ("with secrets", with_secrets),
    ];
    for (name, sample) in samples {
        let output = sample.repeat(BYTES.div_ceil(sample.len()));
        fs::write(stage.folder().join("output"), &output.as_bytes()[..BYTES])?;
        let piped = time_of(&stage, "cat output | wc -c")?;
        let masked = time_of(&stage, "cat output")?;
        println!("{name:<16}{masked:>8.0?}{:>6.1} × {piped:.0?}", masked.div_duration_f64(piped));
    }
    Ok(())
}
