//! Time and memory for large jobs, each at its usual size and at ten times that.

#[expect(dead_code, reason = "it also serves other benchmarks")]
mod repository;
#[expect(dead_code, reason = "the stage also serves other benchmarks")]
mod stage;

use std::fs;
use std::time::Instant;

use anyhow::Result;
use repository::git;
use serde_json::{Value, json};
use stage::{Screen, Stage, bash_call, call, text};
use walkdir::WalkDir;

const EDIT_ALL: &str = "sed -i '1s/old/new/' old/*";

/// Seconds, and megabytes at the peak.
type Cost = [f64; 2];
type Job = fn(usize) -> Result<Cost>;

/// Plays a turn in the workbench, which is returned along with the turn's seconds.
fn play(stage: &Stage, mut replies: Vec<Value>) -> Result<(Screen, f64)> {
    replies.push(text("All done."));
    stage.play(replies);
    let started = Instant::now();
    let mut screen = Screen::open(stage, &["--mode", "auto", "go"])?;
    let seconds = (screen.wait_for("All done.")? - started).as_secs_f64();
    screen.wait_for("ready ·")?;
    Ok((screen, seconds))
}

fn cost(stage: &Stage, replies: Vec<Value>, last_words: &str) -> Result<Cost> {
    let (mut screen, seconds) = play(stage, replies)?;
    screen.wait_for(last_words)?;
    Ok([seconds, screen.megabytes("VmHWM")?])
}

fn with_files(count: usize, lines: usize) -> Result<Stage> {
    let stage = Stage::new()?;
    fs::create_dir(stage.folder().join("old"))?;
    for n in 0..count {
        let content: String = (0..lines).map(|line| format!("let old_{n} = {line};\n")).collect();
        fs::write(stage.folder().join(format!("old/{n}.txt")), content)?;
    }
    Ok(stage)
}

fn sed_then_writes(files: usize, writes: usize) -> Result<Cost> {
    let write = |n| call("", "write", json!({"path": format!("new{n}"), "content": "x\n"}));
    let replies = [bash_call(EDIT_ALL)].into_iter().chain((0..writes).map(write));
    cost(&with_files(files, 1_000)?, replies.collect(), &format!("hunk 1/{}", files + writes))
}

fn replace_all(kilobytes: usize) -> Result<Cost> {
    let stage = Stage::new()?;
    fs::write(stage.folder().join("f"), "{\"key\":1},".repeat(kilobytes * 100))?;
    let edit = json!({"path": "f", "old_string": "},", "new_string": "},\n", "replace_all": true});
    cost(&stage, vec![call("", "edit", edit)], "hunk 1/")
}

fn edits(count: usize) -> Result<Cost> {
    let stage = with_files(1, 500_000)?;
    let edit = |n: usize| {
        let old = format!("= {};", n * 400);
        let arguments = json!({"path": "old/0.txt", "old_string": old, "new_string": "= x;"});
        json!({
            "index": n,
            "id": format!("c{n}"),
            "function": {"name": "edit", "arguments": arguments.to_string()},
        })
    };
    cost(&stage, vec![json!({"tool_calls": Value::from_iter((0..count).map(edit))})], "hunk 1/")
}

fn undo_renames(files: usize) -> Result<Cost> {
    let stage = with_files(files, 5)?;
    let (mut screen, _) = play(&stage, vec![bash_call("mv old new")])?;
    review_all(&mut screen, "/undo", "┏ Undo", "· restored ")
}

fn in_repository(files: usize) -> Result<Stage> {
    let stage = with_files(files, 50)?;
    for command in ["init -q", "config user.name t", "config user.email t@example.com", "add ."] {
        git(stage.folder(), &Vec::from_iter(command.split(' ')))?;
    }
    git(stage.folder(), &["commit", "-qm", "first"])?;
    Ok(stage)
}

/// Types a command, accepts all of its review, and waits for the words.
fn review_all(screen: &mut Screen, command: &str, title: &str, last_words: &str) -> Result<Cost> {
    let started = Instant::now();
    for key in command.chars().chain(['\r']) {
        screen.press(key)?;
    }
    screen.wait_for(title)?;
    screen.press('A')?;
    screen.wait_for("accept-all")?;
    screen.press('\r')?;
    let seconds = (screen.wait_for(last_words)? - started).as_secs_f64();
    Ok([seconds, screen.megabytes("VmHWM")?])
}

fn land(files: usize) -> Result<Cost> {
    let stage = in_repository(files)?;
    stage.play(vec![bash_call(EDIT_ALL), text("All done.")]);
    let mut screen = Screen::open(&stage, &["--worktree", "t", "--mode", "auto", "go"])?;
    screen.wait_for("All done.")?;
    screen.wait_for("ready ·")?;
    review_all(&mut screen, "/land", "┏ Land", "from t, uncommitted")
}

fn commit(files: usize) -> Result<Cost> {
    let stage = in_repository(files)?;
    let (mut screen, _) = play(&stage, vec![bash_call(EDIT_ALL)])?;
    review_all(&mut screen, "/commit Words", "┏ Commit", "files as ")
}

/// Its megabytes are those left on disk.
fn noisy_commands(count: usize) -> Result<Cost> {
    let stage = Stage::new()?;
    let noise = |_| bash_call("yes 'a line of a noisy build' | head -c 16000000");
    let (_screen, seconds) = play(&stage, (0..count).map(noise).collect())?;
    let files = WalkDir::new(stage.store()?.join("output")).into_iter().flatten();
    let bytes: u64 = files.flat_map(|file| file.metadata()).map(|file| file.len()).sum();
    Ok([seconds, bytes as f64 / 1e6])
}

fn main() -> Result<()> {
    let jobs: [(&str, usize, Job); _] = [
        ("files in one sed", 200, |files| sed_then_writes(files, 0)),
        ("files in one sed, then 40 writes", 200, |files| sed_then_writes(files, 40)),
        ("KB in one line, for replace_all", 1_000, replace_all),
        ("edits to a 10 MB file in one reply", 10, edits),
        ("renames undone", 4_000, undo_renames),
        ("files that a task has changed, landed", 200, land),
        ("changed files committed", 200, commit),
        ("commands of 16 MB of output (MB on disk)", 2, noisy_commands),
    ];
    for (name, size, job) in jobs {
        let [seconds, megabytes] = job(size)?;
        let [more_seconds, more_megabytes] = job(size * 10)?;
        println!(
            "{size} and {} {name}: {seconds:.2} s and {more_seconds:.2} s ({:.1} ×), \
             {megabytes:.0} MB and {more_megabytes:.0} MB ({:.1} ×)",
            size * 10,
            more_seconds / seconds,
            more_megabytes / megabytes
        );
    }
    Ok(())
}
