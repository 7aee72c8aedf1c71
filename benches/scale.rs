//! Sessions of 300, 3,000 and 30,000 calls, played by the real binary: nothing should grow with
//! them.

#[expect(dead_code, reason = "the stage also serves other benchmarks")]
mod stage;

use std::fs;
use std::time::{Duration, Instant};

use anyhow::Result;
use stage::{KEYS, Screen, Stage, median, read_call, text};

const SIZES: [usize; 3] = [300, 3_000, 30_000];
const CALLS_PER_TURN: usize = 100;
const RUNS: usize = 7;
const LAST: &str = "XQZJ";
const ROWS: [&str; 6] = [
    "reply to next request, ms",
    "resume to last screen, ms",
    "resume to totals, ms",
    "resident after resuming, MB",
    "key to screen, ms",
    "CPU for a frame, ms",
];

fn main() -> Result<()> {
    let quiet = peak_after("echo")?;
    for command in ["head -c 200000000 /dev/zero | tr '\\0' x", "yes | head -c 200000000"] {
        let loud = peak_after(command)?;
        println!(
            "peak after `{command}`: {loud:.1} MB, {:.1} MB over and {:.2} × that after `echo`",
            loud - quiet,
            loud / quiet
        );
    }
    let stage = Stage::new()?;
    fs::write(
        stage.folder().join("notes"),
        "a line of what the test run printed, all fine\n".repeat(40),
    )?;
    let mut played = 0;
    let mut columns = Vec::new();
    for size in SIZES {
        let mut gap = Duration::ZERO;
        while played < size {
            let steps = (1..CALLS_PER_TURN).map(|n| {
                read_call(
                    &format!(
                        "## Step {n}\n\n{}",
                        "The **parser** reads a line at a time. ".repeat(40)
                    ),
                    "notes",
                )
            });
            gap = median(stage.run(steps.chain([text(LAST)]).collect(), played > 0)?);
            played += CALLS_PER_TURN;
        }
        let runs: Vec<[f64; 5]> = (0..RUNS).map(|_| resume(&stage)).collect::<Result<_>>()?;
        let medians = (0..5).map(|row| median(runs.iter().map(|run| run[row]).collect()));
        columns.push([milliseconds(gap)].into_iter().chain(medians).collect::<Vec<_>>());
    }
    println!("{:<30}{:>16}{:>16}{:>16}", "calls", SIZES[0], SIZES[1], SIZES[2]);
    for (row, name) in ROWS.iter().enumerate() {
        let cells = columns
            .iter()
            .map(|column| format!("{:>8.2} {:>5.1} ×", column[row], column[row] / columns[0][row]));
        println!("{name:<30}{}", cells.collect::<String>());
    }
    Ok(())
}

fn resume(stage: &Stage) -> Result<[f64; 5]> {
    // The last run's draft would have the keys on screen already.
    fs::remove_file(stage.store()?.join("prompts.json")).ok();
    let started = Instant::now();
    let mut screen = Screen::open(stage, &["--continue"])?;
    let shown = screen.wait_for(LAST)?;
    // The status line has a hit rate only once it has the totals.
    let totalled = screen.wait_for("cache hit")?;
    std::thread::sleep(Duration::from_secs(2));
    let resident = screen.megabytes("VmRSS")?;
    let cpu = screen.cpu()?;
    let key = screen.time_keys()?;
    let frame = (screen.cpu()? - cpu) / KEYS.chars().count() as u32;
    Ok([
        milliseconds(shown - started),
        milliseconds(totalled - started),
        resident,
        milliseconds(key),
        milliseconds(frame),
    ])
}

fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

/// 200 MB of a command's output should add under 10 MB to the peak.
fn peak_after(command: &str) -> Result<f64> {
    let stage = Stage::new()?;
    stage.play(vec![stage::bash_call(command), text(LAST)]);
    let mut screen = Screen::open(&stage, &["--mode", "auto", "go"])?;
    screen.wait_for(LAST)?;
    screen.megabytes("VmHWM")
}
