//! What checkpoints add to a shell call in a tree of 50,000 files, beside `git status` there.

mod repository;

use std::fs;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::Result;
use repository::{FOLDERS, git, plant};
use serde_json::{Value, json};

const CALLS: usize = 21;

struct Timing {
    until_first_request: Duration,
    first_call: Duration,
    usual_call: Duration,
}

fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times[times.len() / 2]
}

/// Returns when the request had come in full.
fn answer(mut stream: TcpStream, delta: &Value) -> io::Result<Instant> {
    let mut reader = BufReader::new(&stream);
    let mut head = String::new();
    while reader.read_line(&mut head)? > 2 {}
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    io::copy(&mut reader.take(length.unwrap_or(0)), &mut io::sink())?;
    let received = Instant::now();
    let frame = json!({"choices": [{"delta": delta}]});
    stream.write_all(
        format!("HTTP/1.1 200 OK\r\nconnection: close\r\n\r\ndata: {frame}\n\ndata: [DONE]\n\n")
            .as_bytes(),
    )?;
    Ok(received)
}

/// One turn of shell calls, each of which changes one file and makes another.
fn turn(tree: &Path, home: &Path) -> Result<Timing> {
    let server = TcpListener::bind("127.0.0.1:0")?;
    let provider = format!(
        "[providers.bench]\nbase_url = 'http://{}'\ncontext_window = 1000000",
        server.local_addr()?
    );
    fs::write(home.join("config.toml"), format!("model = 'bench/m'\n{provider}"))?;
    let mut times = vec![Instant::now()];
    let mut crab = Command::new(env!("CARGO_BIN_EXE_crab"));
    crab.args(["run", "--mode", "auto", "go"]).current_dir(tree).env("CRAB_HOME", home);
    let mut crab = crab.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
    let arguments =
        json!({"command": "cd part0/module0; echo $$ >> file0.rs; echo > new$$"}).to_string();
    let call = json!({"tool_calls": [{"function": {"name": "bash", "arguments": arguments}}]});
    for delta in std::iter::repeat_n(&call, CALLS).chain([&json!({"content": "Done."})]) {
        times.push(answer(server.accept()?.0, delta)?);
    }
    crab.wait()?;
    let gaps: Vec<Duration> = times.windows(2).map(|pair| pair[1] - pair[0]).collect();
    Ok(Timing {
        until_first_request: gaps[0],
        first_call: gaps[1],
        usual_call: median(gaps[2..].into()),
    })
}

fn main() -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let home = scratch.path();
    let small = scratch.path().join("small");
    let large = scratch.path().join("large");
    plant(&small, 1)?;
    plant(&large, FOLDERS)?;
    let first_ever = turn(&large, home)?.first_call;
    let git_status = median((0..CALLS).map(|_| git(&large, &["status"])).collect::<Result<_>>()?);
    turn(&small, home)?;
    let small = turn(&small, home)?;
    let large = turn(&large, home)?;
    for (name, time) in [
        ("git status", git_status),
        ("added to a shell call", large.usual_call.saturating_sub(small.usual_call)),
        (
            "added before the first request",
            large.until_first_request.saturating_sub(small.until_first_request),
        ),
        ("added to a process's first call", large.first_call.saturating_sub(small.first_call)),
        ("added to the project's first call", first_ever.saturating_sub(small.first_call)),
    ] {
        println!("{name:<36}{time:>9.1?}{:>8.2} ×", time.div_duration_f64(git_status));
    }
    Ok(())
}
