//! A shell that cannot hang, and jobs that end with crab.

use std::fs;

use rustix::process::Signal;

use crate::rig::*;
use crate::turns::has_ended;

fn job(command: &str) -> Reply {
    Reply::call("bash", json!({"command": command, "background": true}))
}

#[test]
fn nothing_waits_for_input_a_terminal_or_an_editor() {
    let commit = "git init -q repo && cd repo && git -c user.name=a -c user.email=a@example.com \
         commit --allow-empty";
    let project = Project::playing(["cat", commit, "echo > /dev/tty"].map(Reply::bash));
    project.workbench(&["--mode", "auto", "go"]).wait_for_answer("Done.");
    let results = project.tool_ends("/result/text");
    assert_eq!(results[0], "[exit status 0, no output]");
    assert_has(&results[1], "empty commit message");
    assert_has(&results[2], "/dev/tty");
}

#[test]
fn a_timeout_ends_even_what_ignores_it_or_has_a_group_of_its_own() {
    let command =
        "trap '' TERM; sleep 60 & echo $! > deaf; set -m; sleep 60 & echo $! > apart; wait";
    let project = Project::playing([
        Reply::call("bash", json!({"command": command, "timeout_seconds": 1})),
        Reply::text("Still here").stalling(),
    ]);
    let terminal = project.workbench(&["--mode", "auto", "go"]);
    terminal.wait_for("timed out after 1 s");
    assert!(eventually(
        || has_ended(&project.line_in("deaf")) && has_ended(&project.line_in("apart"))
    ));
}

#[test]
fn huge_output_reaches_the_model_as_its_ends_and_a_capped_file() {
    let project = Project::playing([Reply::bash(
        r"echo first; head -c 17000000 /dev/zero | tr '\0' x; printf '\377\0last'",
    )]);
    project.ok(&["run", "--mode", "auto", "go"]);
    let result = project.server.request(1).last();
    assert!(result.starts_with("first\nxx") && result.ends_with("last") && result.len() < 31_000);
    let path = result
        .split_once("bytes omitted. The first 16.0 MB are in ")
        .unwrap()
        .1
        .split_once(']')
        .unwrap()
        .0;
    assert_eq!(fs::metadata(path).unwrap().len(), 16_000_000);
}

#[test]
fn no_variable_with_a_providers_key_reaches_a_command() {
    let mut project = Project::playing([Reply::bash("env > seen")]);
    project.variables.extend(["TEST_KEY", "A_COPY"].map(|name| (name, "sk-0123456789".into())));
    project.variables.extend([("OPENAI_API_KEY", "unused".into()), ("KEPT", "yes".into())]);
    project.ok(&["run", "--mode", "auto", "go"]);
    let seen = project.read("seen").unwrap();
    assert!(
        seen.contains("KEPT=yes") && !seen.contains("sk-0123") && !seen.contains("unused"),
        "{seen}"
    );
}

#[test]
fn a_job_is_listed_read_and_stopped_without_a_question() {
    let project = Project::playing([job(r"printf '\033[32mserving\n'; echo $$ > pid; sleep 60")]);
    let terminal = project.workbench(&["go"]);
    terminal.answer("y", "job: printf");
    terminal.wait_for_answer("Done.");
    let started = project.server.request(1).last();
    let pid = project.line_in("pid");
    let (path, stop) =
        started.split_once(" in ").unwrap().1.split_once(". Stop it with exactly: ").unwrap();
    terminal.enter("/jobs");
    terminal.wait_for("▸ output");
    terminal.press("\r");
    terminal.wait_for("┃ serving");
    project.server.then([
        Reply::call("read", json!({"path": path})),
        Reply::bash(stop),
        Reply::text("Over."),
    ]);
    terminal.enter(&format!("{ESC}stop it"));
    terminal.wait_for("Over.");
    terminal.wait_until_gone("job: ");
    assert_eq!(project.server.request(3).last(), "1\tserving\n");
    assert!(eventually(|| has_ended(&pid)));
}

#[test]
fn the_model_is_told_how_a_job_has_ended_even_if_it_dies_at_once() {
    let project =
        Project::playing([job("echo $((6 * 7)); exit 3"), Reply::call("wait", json!({}))]);
    project.ok(&["run", "--mode", "auto", "go"]);
    let told = project.server.request(2).raw;
    assert!(told.contains("42\\n") && told.contains("[exit status 3]"), "{told}");
}

#[test]
fn jobs_and_strays_end_with_crab_however_it_ends() {
    for signal in [Signal::TERM, Signal::KILL] {
        let project = Project::playing([
            job("echo $$ > job; sleep 60"),
            Reply::bash("sleep 60 >/dev/null 2>&1 & echo $! > stray"),
            Reply::bash("set -m; sleep 60 >/dev/null 2>&1 & echo $! > apart"),
        ]);
        let terminal = project.workbench(&["--mode", "auto", "go"]);
        terminal.wait_for("job: sleep 60");
        terminal.wait_for("Done.");
        let pids = ["job", "stray", "apart"].map(|file| project.line_in(file));
        assert!(!pids.iter().any(|pid| has_ended(pid)));
        terminal.signal(signal);
        assert!(eventually(|| pids.iter().all(|pid| has_ended(pid))), "{signal:?}");
    }
}

#[test]
fn the_reading_tools_do_not_wait_on_a_pipe_or_a_device() {
    let look = |path: &str| {
        Reply::call("read", json!({"path": path}))
            .and_call("grep", json!({"pattern": "x", "path": path}))
    };
    let project = Project::playing([
        Reply::bash("mkfifo pipe; head -c 3000000 /dev/zero | tr '\\0' x > wide"),
        look("pipe"),
        look("/dev/zero"),
        look("."),
    ]);
    project.ok(&["run", "--mode", "auto", "go"]);
    let results = project.tool_ends("/result/text");
    assert!(
        [1, 3].iter().all(|&at| results[at].contains("a pipe, a socket or a device")),
        "{results:?}"
    );
    assert!(results[6].starts_with("wide:1:xx") && results[6].len() < 1_000);
}
