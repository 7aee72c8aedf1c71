//! Eight tasks streaming at once beside one, and a task's start beside `git worktree add`.

mod repository;
#[expect(dead_code, reason = "the stage also serves other benchmarks")]
mod stage;

use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Result, ensure};
use repository::{FOLDERS, git, plant};
use stage::{ENDLESS, Screen, Stage, median, text};

const RUNS: usize = 5;
const QUIET_TIME: Duration = Duration::from_secs(2);
const ROWS: [&str; 3] = ["key to screen, ms", "resident memory, MB", "bytes drawn in 2 s"];

fn main() -> Result<()> {
    let runs = (0..RUNS).map(|_| Ok([stream(1)?, stream(8)?])).collect::<Result<Vec<_>>>()?;
    println!("{:<24}{:>10}{:>10}", "tasks streaming", 1, 8);
    for (row, name) in ROWS.iter().enumerate() {
        let [one, eight] = [0, 1].map(|at| median(runs.iter().map(|run| run[at][row]).collect()));
        let ratio = if one > 0.0 { format!("{:>8.2} ×", eight / one) } else { String::new() };
        println!("{name:<24}{one:>10.2}{eight:>10.2}{ratio}");
    }

    let stage = Stage::new()?;
    plant(stage.folder(), FOLDERS)?;
    fs::write(stage.folder().join("uncommitted"), "work")?;
    let runs = (0..RUNS).map(|run| start(&stage, run)).collect::<Result<Vec<_>>>()?;
    let [git, task] = [0, 1].map(|at| median(runs.iter().map(|run| run[at]).collect()));
    println!(
        "50,000 files: git worktree add {git:.2?}, a task {task:.2?}, {:.2} ×",
        task.div_duration_f64(git)
    );
    Ok(())
}

/// The user types in a session of their own meanwhile.
fn stream(tasks: usize) -> Result<[f64; 3]> {
    let stage = Stage::new()?;
    plant(stage.folder(), 1)?;
    let mut screen = Screen::open(&stage, &[])?;
    screen.wait_for("ready ·")?;
    for task in 0..tasks {
        for key in format!("/task job{task} {ENDLESS}").chars() {
            screen.press(key)?;
        }
        screen.wait_for(&format!("job{task} {ENDLESS}"))?;
        screen.press('\r')?;
        screen.wait_for(&format!("task: job{task}"))?;
    }
    thread::sleep(QUIET_TIME);
    ensure!(stage.streams() == tasks, "only {} of {tasks} tasks are streaming", stage.streams());
    screen.catch_up();
    thread::sleep(QUIET_TIME);
    let drawn = screen.catch_up();
    Ok([screen.time_keys()?.as_secs_f64() * 1e3, screen.megabytes("VmRSS")?, drawn as f64])
}

/// A task's time runs until its first reply shows.
fn start(stage: &Stage, run: usize) -> Result<[Duration; 2]> {
    let name = format!("run{run}");
    let scratch = tempfile::tempdir()?;
    let folder = scratch.path().join(&name);
    let by_git = git(stage.folder(), &["worktree", "add", "--quiet", &folder.to_string_lossy()])?;
    stage.play(vec![text("Begun.")]);
    let started = Instant::now();
    let mut screen = Screen::open(stage, &["--worktree", &name, "go"])?;
    Ok([by_git, screen.wait_for("Begun.")? - started])
}
