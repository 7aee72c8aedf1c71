//! Joining beside resuming, what a waiting host costs, and a start beside twenty hosts.

#[expect(dead_code, reason = "it also plants large trees")]
mod repository;
#[expect(dead_code, reason = "the stage also serves other benchmarks")]
mod stage;

use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result};
use serde_json::json;
use stage::{Screen, Stage, call, median, read_call, text};

const RUNS: usize = 31;
const CALLS: usize = 300;
const HOSTS: usize = 20;
const LAST: &str = "XQZJ";
/// A workbench goes on loading for a moment after its first screen.
const PAUSE: Duration = Duration::from_millis(100);
/// The runtime's spare threads leave after ten seconds, which wakes each once.
const SETTLING_TIME: Duration = Duration::from_secs(12);
const QUIET_TIME: Duration = Duration::from_secs(10);

fn main() -> Result<()> {
    let stage = Stage::new()?;
    repository::plant(stage.folder(), 1)?;
    fs::write(stage.folder().join("notes"), "a line of what the test run printed\n".repeat(40))?;
    let words = "The **parser** reads a line at a time. ".repeat(40);
    let steps = (1..CALLS).map(|_| read_call(&words, "notes"));
    stage.run(steps.chain([text(LAST)]).collect(), false)?;
    let resume = || time_until(&stage, &["--continue"], LAST);
    let join = || {
        let mut holder = Screen::open(&stage, &["--continue"])?;
        holder.wait_for(LAST)?;
        resume()
    };
    let [resuming, joining] = in_turns([&resume, &join])?;
    let ratio = joining.div_duration_f64(resuming);
    println!("{CALLS} calls: resuming {resuming:.1?}, joining {joining:.1?}, {ratio:.2} ×");

    stage.play(vec![call("", "write", json!({"path": "new", "content": "new\n"})); HOSTS + 1]);
    let mut leaving = Screen::open(&stage, &["go"])?;
    leaving.wait_for("hunk 1/1")?;
    let host = leaving.hang_up()?;
    thread::sleep(SETTLING_TIME);
    let before = wake_ups(&host)?;
    thread::sleep(QUIET_TIME);
    let woken = wake_ups(&host)? - before;
    let private = figure(&host, "RssAnon:")? as f64 * 1.024e-3;
    println!(
        "a waiting host: {woken} wake-ups in {QUIET_TIME:?}, {private:.1} MB of private memory"
    );

    // Work trees cost time too, so both projects have as many. In this one the tasks have ended.
    let quiet = Stage::new()?;
    repository::plant(quiet.folder(), 1)?;
    quiet.play(vec![text(LAST); HOSTS]);
    for _ in 1..HOSTS {
        stage.crab(&["task", "go"])?;
        quiet.crab(&["task", "go"])?;
    }
    thread::sleep(SETTLING_TIME);
    let start_in = |stage| time_until(stage, &[], "ready ·");
    let [alone, among] = in_turns([&|| start_in(&quiet), &|| start_in(&stage)])?;
    let ratio = among.div_duration_f64(alone);
    println!("the first frame: {alone:.1?} alone, {among:.1?} beside {HOSTS} hosts, {ratio:.2} ×");
    stage.crab(&["stop", "--all"])
}

/// The two take turns, so that a change in the machine's speed meets both. Returns their medians.
fn in_turns(both: [&dyn Fn() -> Result<Duration>; 2]) -> Result<[Duration; 2]> {
    let mut times = [Vec::new(), Vec::new()];
    for _ in 0..RUNS {
        for (times, time) in times.iter_mut().zip(both) {
            times.push(time()?);
        }
    }
    Ok(times.map(median))
}

fn time_until(stage: &Stage, arguments: &[&str], text: &str) -> Result<Duration> {
    thread::sleep(PAUSE);
    let started = Instant::now();
    Ok(Screen::open(stage, arguments)?.wait_for(text)? - started)
}

fn wake_ups(process: &Path) -> Result<u64> {
    let mut total = 0;
    for thread in fs::read_dir(process.join("task"))? {
        total += figure(&thread?.path(), "voluntary_ctxt_switches:")?;
    }
    Ok(total)
}

fn figure(process: &Path, name: &str) -> Result<u64> {
    let status = fs::read_to_string(process.join("status"))?;
    let value = status.split_whitespace().skip_while(|word| *word != name).nth(1);
    Ok(value.context("no such figure")?.parse()?)
}
