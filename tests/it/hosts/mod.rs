//! Agents outlive their terminal, and any workbench can join them.

mod detaching;
mod faults;
mod sockets;

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use rustix::process::{Pid, Signal, kill_process};

use crate::rig::*;
use crate::tasks::{folder_of, repository};
use crate::turns::has_ended;

const F5: &str = "\x1b[15~";

/// The command runs until the test lets it end.
fn held_by(project: &Project, name: &str) -> Reply {
    let path = project.outside(name);
    Reply::bash(&format!("echo > {0}; until [ -e {0}.go ]; do sleep 0.02; done", path.display()))
}

fn wait_until_held(project: &Project, name: &str) {
    project.line_in(&format!("../{name}"));
}

fn release(project: &Project, name: &str) {
    project.write(&format!("../{name}.go"), "");
}

fn agents(project: &Project) -> Vec<Value> {
    project.ok(&["agents", "--json"]).json().as_array().unwrap().clone()
}

#[track_caller]
fn wait_for_state(project: &Project, name: &str, state: &str) {
    let has_it = || agents(project).iter().any(|it| it["name"] == name && it["state"] == state);
    assert!(eventually(has_it), "{name} is not {state} in {:?}", agents(project));
}

fn sockets(project: &Project) -> Vec<PathBuf> {
    let entries = fs::read_dir(project.home.join("run")).into_iter().flatten().flatten();
    entries.map(|it| it.path()).filter(|it| it.extension().is_some_and(|it| it == "sock")).collect()
}

/// Returns the connection, and the host's first line.
fn connect(socket: &Path) -> Option<(BufReader<UnixStream>, Value)> {
    let mut stream = BufReader::new(UnixStream::connect(socket).ok()?);
    let mut hello = String::new();
    stream.read_line(&mut hello).ok()?;
    Some((stream, serde_json::from_str(&hello).ok()?))
}

/// Returns the process id of each host.
fn hosts(project: &Project) -> Vec<i32> {
    let hellos = sockets(project).into_iter().filter_map(|socket| connect(&socket));
    hellos.map(|(_, hello)| hello["pid"].as_i64().unwrap() as i32).collect()
}

fn signal_hosts(project: &Project, signal: Signal) {
    let hosts = hosts(project);
    for &pid in &hosts {
        kill_process(Pid::from_raw(pid).unwrap(), signal).ok();
    }
    assert!(eventually(|| hosts.iter().all(|pid| has_ended(&pid.to_string()))));
}

#[track_caller]
fn wait_for_no_host(project: &Project) {
    assert!(eventually(|| sockets(project).is_empty()), "{:?} are left", sockets(project));
}

#[track_caller]
fn hang_up(mut terminal: Terminal) {
    terminal.signal(Signal::HUP);
    assert_eq!(terminal.exit_status(), 129);
}
