//! What it costs to check a proposal that is laid over the project.

mod repository;
#[expect(dead_code, reason = "the other benchmarks use the rest")]
mod stage;

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Result, ensure};
use serde_json::json;
use stage::{Screen, Stage, call, median};

const ROUNDS: usize = 7;
const FUNCTIONS: usize = 20_000;
/// A review ignores keys for a moment after it has changed.
const PAUSE: Duration = Duration::from_millis(700);

/// Returns the median of the times that the log has for the check, and that of whole runs. The
/// check fails, so that no run is reused.
fn time_check(stage: &Stage, line: &str, path: &str, content: &str) -> Result<[Duration; 2]> {
    stage.configure(&format!("[[checks]]\nname = 'it'\ncommand = '{line} && false'"))?;
    let proposal = call("", "write", json!({"path": path, "content": content}));
    stage.play(vec![proposal, json!({"content": "All done."})]);
    let mut screen = Screen::open(stage, &["go"])?;
    screen.wait_for("hunk 1/1")?;
    let mut runs = Vec::new();
    for _ in 0..=ROUNDS {
        thread::sleep(PAUSE);
        screen.press('r')?;
        let started = screen.wait_for("checks running")?;
        runs.push(screen.wait_for("checks failed")? - started);
    }
    thread::sleep(PAUSE);
    screen.press('n')?;
    screen.wait_for("All done.")?;
    let mut logged = Vec::new();
    for log in fs::read_dir(stage.store()?.join("sessions"))? {
        for line in fs::read_to_string(log?.path())?.lines() {
            let record: serde_json::Value = serde_json::from_str(line)?;
            logged.extend(record["results"][0]["duration_ms"].as_u64().map(Duration::from_millis));
            let output = record["results"][0]["output"].as_str().unwrap_or_default();
            ensure!(!output.contains("Compiling heavy") && !output.contains("error"), "{output}");
        }
    }
    Ok([median(logged), median(runs.split_off(1))])
}

fn cargo_test(folder: &Path) -> Result<Duration> {
    let started = Instant::now();
    let ran = Command::new(env!("CARGO"))
        .arg("test")
        .env_remove("CARGO_TARGET_DIR")
        .current_dir(folder)
        .output()?;
    ensure!(ran.status.success(), "{}", String::from_utf8_lossy(&ran.stderr));
    Ok(started.elapsed())
}

fn plant_crates(folder: &Path) -> Result<()> {
    let manifest = |name| format!("[package]\nname = '{name}'\nedition = '2024'\n");
    let function = |at| format!("pub fn f{at}(x: u64) -> String {{ (x + {at}).to_string() }}\n");
    for (path, text) in [
        (".gitignore", "target\n".to_string()),
        ("Cargo.toml", manifest("app") + "[dependencies]\nheavy.path = 'heavy'\n"),
        ("heavy/Cargo.toml", manifest("heavy")),
        ("heavy/src/lib.rs", (0..FUNCTIONS).map(function).collect()),
        ("src/lib.rs", "mod added;\n".into()),
        ("src/added.rs", String::new()),
    ] {
        fs::create_dir_all(folder.join(path).with_file_name(""))?;
        fs::write(folder.join(path), text)?;
    }
    Ok(())
}

fn main() -> Result<()> {
    for folders in [1, repository::FOLDERS] {
        let stage = Stage::new()?;
        repository::plant(stage.folder(), folders)?;
        let [laid, whole] = time_check(&stage, "test -e new", "new", "1\n")?;
        println!(
            "{} files: laid and run in {laid:.0?}; {whole:.0?} with both hashes of the tree",
            folders * 20
        );
    }

    let stage = Stage::new()?;
    plant_crates(stage.folder())?;
    let clean = cargo_test(stage.folder())?;
    let test = "#[test]\nfn one() { assert_eq!(heavy::f1(0), \"1\"); }\n";
    fs::write(stage.folder().join("src/added.rs"), test)?;
    let again = cargo_test(stage.folder())?;
    fs::remove_file(stage.folder().join("src/added.rs"))?;
    // The stage has a home folder of its own, in which rustup finds no toolchain.
    let programs = Path::new(env!("CARGO")).with_file_name("");
    stage.configure(&format!("[sandbox]\nreadable = ['{}..']", programs.display()))?;
    let line = format!("unset CARGO_TARGET_DIR; PATH={}:$PATH cargo test", programs.display());
    let [laid, _] = time_check(&stage, &line, "src/added.rs", &test.replace("one", "two"))?;
    println!(
        "cargo test: {clean:.2?} clean, {again:.2?} after an edit, {laid:.2?} under a proposal"
    );
    Ok(())
}
