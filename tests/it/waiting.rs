//! A model waits for its jobs, or is woken by them.

use std::os::unix::fs::PermissionsExt;

use crate::rig::*;

/// The job prints its name and fails, once the test lets it.
fn job(name: &str) -> Reply {
    let line = format!("until [ -e {name}.go ]; do sleep 0.02; done; echo said-{name}; exit 3");
    Reply::call("bash", json!({"command": line, "background": true}))
}

fn wait() -> Reply {
    Reply::call("wait", json!({}))
}

#[test]
fn wait_returns_with_the_jobs_status_and_last_lines_and_the_model_hears_it_once() {
    let project = Project::playing([job("a"), wait(), wait()]);
    let running = project.spawn(&["run", "--mode", "auto", "go"]);
    assert_has(project.server.request(1).last(), "Call `wait` if you need its result");
    project.write("a.go", "");
    let ran = Ran::of(running).exits(0);
    let told = project.server.request(3).raw;
    assert_eq!(told.matches("has ended (exit status 3)").count(), 1);
    assert_has(&told, "said-a\\n\\n[exit status 3]");
    assert_has(project.server.request(3).last(), "no job is running");
    assert!(!ran.stderr.contains("still running"));
}

#[test]
fn run_names_a_job_that_it_has_ended() {
    let project = Project::playing([job("a")]);
    assert_has(
        project.ok(&["run", "--mode", "auto", "go"]).stderr,
        "was still running, and was ended",
    );
}

#[test]
fn wait_returns_when_the_user_speaks() {
    let project = Project::playing([job("a"), wait()]);
    let terminal = project.workbench(&["--mode", "auto", "go"]);
    terminal.wait_for("wait {}");
    terminal.enter("never mind");
    terminal.wait_for_answer("Done.");
    assert_has(&project.tool_ends("/result/text")[1], "the user has spoken.\n\nJob ");
    assert_has(project.server.request(2).last(), "never mind");
}

#[test]
fn jobs_wake_the_model_three_times_and_then_wait_for_the_user() {
    let names = ["a", "b", "c", "d"];
    let project = Project::playing([]);
    for name in names {
        project.server.then([job(name), Reply::text(&format!("Started {name}."))]);
    }
    let terminal = project.workbench(&["--mode", "auto", "go"]);
    for name in names {
        terminal.wait_for_answer(&format!("Started {name}."));
        project.write(&format!("{name}.go"), "");
    }
    terminal.wait_for("woken the model 3 times");
    terminal.wait_until_gone("job: until");
    assert_has(project.server.request(2).last(), "said-a\n\n[exit status 3]");
    terminal.enter("and?");
    terminal.wait_for_answer("Done.");
    let asked = project.server.request(8).last();
    assert!(asked.contains("said-d") && asked.ends_with("and?"), "{asked}");
    project.ok(&["audit"]);
}

#[test]
fn a_model_that_the_user_has_stopped_is_not_woken() {
    let project = Project::playing([job("a"), wait()]);
    let terminal = project.workbench(&["--mode", "auto", "go"]);
    terminal.wait_for("wait {}");
    terminal.press(ESC);
    terminal.wait_for("ready ·");
    project.write("a.go", "");
    terminal.wait_until_gone("job: until");
    terminal.enter("and?");
    terminal.wait_for_answer("Done.");
    assert!(project.server.request(2).last().ends_with("and?"));
}

#[test]
fn a_summary_keeps_how_to_read_and_stop_a_job() {
    let project = Project::playing([job("a")]);
    project.server.then((1..=3).map(crate::compaction::wordy_step));
    let terminal = project.workbench(&["--mode", "auto", "go"]);
    terminal.wait_for_answer("Done.");
    terminal.enter("/compact the task");
    terminal.wait_for_answer("═ compaction: summarized");
    terminal.enter("next");
    let after = project.server.request(6).raw;
    assert!(!after.contains("Started."));
    assert_has(&after, "is still running. Read its output in");
    assert_has(&after, "Stop it with exactly: kill -- -");
}

#[test]
fn the_first_request_does_not_wait_for_a_slow_git() {
    let mut project = Project::playing([]);
    project.shell("git init -q; touch mine");
    let real = project.shell("command -v git");
    let go = project.outside("go");
    let slow = format!(
        "#!/bin/sh\ncase \"$*\" in *status*) until [ -e {} ]; do sleep 0.02; done; esac\n\
         exec {} \"$@\"",
        go.display(),
        real.trim()
    );
    project.write("../bin/git", slow);
    std::fs::set_permissions(project.outside("bin/git"), PermissionsExt::from_mode(0o755)).unwrap();
    let path = format!("{}:{}", project.outside("bin").display(), std::env::var("PATH").unwrap());
    project.variables.extend([("PATH", path), ("CRAB_TEST_WAIT_FOR_GIT", String::new())]);
    let terminal = project.workbench(&["go"]);
    assert!(!project.server.request(0).raw.contains("Git branch"));
    project.write("../go", "");
    let mut asked = 0;
    assert!(eventually(|| {
        terminal.enter("again");
        asked += 1;
        project.server.request(asked).raw.contains("Uncommitted before this session: mine")
    }));
}
