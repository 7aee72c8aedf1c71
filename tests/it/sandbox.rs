//! Landlock, as far as this kernel has it. Where it has none, asking for it must be an error.

use std::path::{Path, PathBuf};
use std::{env, fs};

use tempfile::TempDir;

use crate::rig::*;

/// A confined command may always write in these.
const TEMPORARY: [&str; 3] = ["/tmp", "/var/tmp", "/dev/shm"];

/// Whether there is a sandbox to test. If there is none, the test is reported as not run.
fn has_sandbox(project: &Project) -> bool {
    if !project.crab(&["doctor", "--sandbox"]).stdout.contains("✗ sandbox") {
        return true;
    }
    assert_has(project.crab(&["run", "--sandbox", "go"]).exits(1).stderr, "no Landlock");
    cannot_test("this system has no Landlock");
    false
}

/// A scratch folder that a confined command may not write in. If there is none, or no sandbox, the
/// test is reported as not run.
pub fn outside(project: &Project) -> Option<TempDir> {
    if !has_sandbox(project) {
        return None;
    }
    // The checkout may itself be in a temporary folder. The system has others for passing files.
    let parents = [
        Some(PathBuf::from(env!("CARGO_TARGET_TMPDIR"))),
        env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from),
        Some(PathBuf::from("/run/lock")),
    ];
    for parent in parents.into_iter().flatten() {
        let Ok(parent) = parent.canonicalize() else { continue };
        if !is_temporary(&parent)
            && let Ok(folder) = tempfile::tempdir_in(parent)
        {
            return Some(folder);
        }
    }
    cannot_test("every scratch folder is a temporary one; set CARGO_TARGET_DIR to one that is not");
    None
}

fn is_temporary(folder: &Path) -> bool {
    TEMPORARY.iter().any(|temporary| folder.starts_with(temporary))
}

#[test]
fn edits_mode_runs_confined_commands_unasked_and_they_stay_confined() {
    let project = Project::playing([]);
    let Some(outside) = outside(&project) else { return };
    let folder = outside.path().display();
    let port = project.server.url.rsplit(':').next().unwrap();
    fs::create_dir(outside.path().join("cache")).unwrap();
    let lines = [
        format!(
            "touch a && mv a b && echo > /dev/null && echo > /dev/stdout && rm $(mktemp) && \
             touch {folder}/cache/a"
        ),
        format!("touch {folder}/a"),
        format!("ln -s {folder} link && touch link/a"),
        format!("exec 3<>/dev/tcp/127.0.0.1/{port}"),
    ];
    for network in [false, true] {
        project.configure(&format!(
            "model = 'chat/m'\n[sandbox]\nenabled = true\n\
             network = {network}\nwritable = ['{folder}/cache']"
        ));
        fs::remove_file(project.root.join("link")).ok();
        project.server.then(lines.iter().map(|line| Reply::bash(line)));
        project.ok(&["run", "--mode", "edits", "go"]);
        let report =
            project.crab(&["doctor"]).stdout.split_whitespace().collect::<Vec<_>>().join(" ");
        let succeeded: Vec<bool> =
            project.outcomes("tool_call").iter().map(|outcome| outcome == "ok").collect();
        assert_eq!(succeeded, [true, false, false, !report.contains("Blocked: TCP")], "{report}");
        assert!(!outside.path().join("a").exists());
        assert_has(&project.tool_ends("/result/text")[1], "It ran in a sandbox");
    }
}

#[test]
fn a_blocked_command_runs_again_unconfined_only_with_approval() {
    let project = Project::playing([]);
    let Some(outside) = outside(&project) else { return };
    let file = outside.path().join("a");
    project.server.then([Reply::bash(&format!("touch {}", file.display()))]);
    let terminal = project.workbench(&["--sandbox", "--mode", "auto", "go"]);
    assert_has(terminal.wait_for("unconfined?"), "auto · sandbox, ");
    assert!(!file.exists());
    terminal.answer("y", "Done.");
    assert!(file.exists());
    assert_eq!(project.tool_ends("/decided_by"), ["mode auto; user, unconfined"]);
}

#[test]
fn it_needs_no_privileges() {
    let project = Project::playing([Reply::bash("id -u > user; : > /dev/random")]);
    if !has_sandbox(&project) {
        return;
    }
    project.unprivileged(&["run", "--sandbox", "--mode", "edits", "go"]).exits(0);
    assert_ne!(project.line_in("user"), "0");
    assert_has(project.server.request(1).last(), "/dev/random: Permission denied");
}

#[test]
#[ignore = "needs python3"]
fn git_and_pseudo_terminals_work_and_no_kind_of_socket_gets_out() {
    let project = Project::playing([]);
    let Some(outside) = outside(&project) else { return };
    let main = outside.path().join("main");
    let port = project.server.url.rsplit(':').next().unwrap();
    let main = main.display();
    let linked = project.outside("linked");
    project.shell(&format!(
        "git init -q {main}; cd {main}; git commit -q --allow-empty -m a; git worktree add -q {}",
        linked.display()
    ));
    let python = |code: &str| format!("/usr/bin/env python3 -c 'import os, socket; {code}'");
    let lines = [
        "echo 1 > a && git add a && git commit -m b".into(),
        python("a, b = os.openpty(); os.write(b, b\"x\"); open(os.ttyname(b), \"w\")"),
        format!("touch {main}/.git/hooks/pre-commit"),
        format!("echo >> {main}/.git/crab-id"),
        python(&format!("socket.socket(2, 1, 262).connect((\"127.0.0.1\", {port}))")),
        python(&format!(
            "socket.socket().sendto(b\"x\", socket.MSG_FASTOPEN, (\"127.0.0.1\", {port}))"
        )),
    ];
    project.server.then(lines.iter().map(|line| Reply::bash(line)));
    let ran = project.crab_in("../linked", &["run", "--json", "--sandbox", "--mode", "auto", "go"]);
    let ends = ran.json_lines().into_iter().filter(|record| record["type"] == "tool_end");
    let is_blocked: Vec<bool> = ends.map(|end| end["outcome"] != "ok").collect();
    assert_eq!(is_blocked[..4], [false, false, true, true], "{}", ran.stderr);
    let report = project.crab(&["doctor", "--sandbox"]).stdout;
    let is_named =
        report.split_once("cannot block").is_some_and(|(_, open)| open.contains("MPTCP"));
    assert!(is_named || is_blocked[4..] == [true, true], "{report}");
}
