//! The log, and what a restart or a crash does to a session.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::rig::*;

fn one_tool_turn() -> [Reply; 2] {
    [Reply::bash("echo hi").thinking("Let me see."), Reply::text("It says hi.").thinking("Easy.")]
}

#[test]
fn a_restart_sends_exactly_what_an_unbroken_session_would() {
    for wire in WIRES {
        let project = Project::on(wire, one_tool_turn());
        let mut terminal = project.workbench(&["--mode", "auto", "first"]);
        terminal.wait_for("It says hi.");
        terminal.wait_for("ready");
        let after_first_turn = fs::read(&project.logs()[0]).unwrap();
        terminal.enter("second");
        let unbroken = project.server.request(2);
        terminal.wait_for_answer("Done.");
        terminal.quit();

        fs::write(&project.logs()[0], after_first_turn).unwrap();
        project.configure("model = 'chat/another'");
        let mut terminal = project.workbench(&["--continue", "second"]);
        terminal.wait_for_answer("Done.");
        terminal.quit();
        assert_eq!(project.server.request(3).raw, unbroken.raw);
        assert_eq!(project.ok(&["trace", "--request", "3"]).stdout, unbroken.raw);
    }
}

#[test]
fn a_changed_prefix_is_announced_and_voids_signed_reasoning() {
    let project = Project::on("anthropic", one_tool_turn());
    project.ok(&["run", "--mode", "auto", "first"]);
    project.write("AGENTS.md", "New rules.");
    assert_has(
        project.ok(&["run", "--continue", "second"]).stderr,
        "prefix has changed since this session last ran (AGENTS.md)",
    );
    let sent = project.server.request(2).raw;
    assert!(
        sent.contains("New rules.")
            && sent.contains("It says hi.")
            && !sent.contains("Let me see.")
    );
    assert!(!project.ok(&["run", "--continue", "third"]).stderr.contains("prefix"));
    project.ok(&["audit"]);
}

#[test]
fn a_session_passes_through_all_three_wires() {
    let project = Project::playing([]);
    project.ok(&["run", "start"]);
    for model in ["anthropic/m", "responses/m", "chat/m", "anthropic/m"] {
        project.server.then(one_tool_turn());
        project.ok(&["run", "--continue", "--mode", "auto", "--model", model, "go"]);
    }
    let last = project.server.request(8).raw;
    assert_eq!((last.matches("It says hi.").count(), last.matches("Let me see.").count()), (3, 2));
    project.ok(&["audit"]);
}

#[test]
fn a_command_that_a_crash_interrupted_is_not_run_again() {
    let project = Project::playing([Reply::bash("echo once >> runs; sleep 2")]);
    let mut child = project.spawn(&["run", "--mode", "auto", "go"]);
    project.line_in("runs");
    child.kill().unwrap();
    child.wait().unwrap();
    project.ok(&["run", "--mode", "auto", "--continue", "go on"]);
    assert_has(&project.server.request(1).ending(2)[0], "interrupted while this ran");
    assert_eq!(project.read("runs").unwrap(), "once\n");
    assert_eq!(project.outcomes("turn_end"), ["interrupted", "ok"]);
    project.ok(&["audit"]);
}

#[test]
fn a_log_cut_in_any_record_resumes_and_is_only_appended_to() {
    let project = Project::on("anthropic", one_tool_turn());
    project.ok(&["run", "--mode", "auto", "go"]);
    let path = &project.logs()[0];
    let whole = fs::read(&project.logs()[0]).unwrap();
    let line_ends = whole.iter().enumerate().filter(|(_, byte)| **byte == b'\n').map(|(at, _)| at);
    for (cut, is_torn) in line_ends.flat_map(|end| [(end - 10, true), (end, false)]) {
        fs::write(path, &whole[..cut]).unwrap();
        assert_eq!(
            project.ok(&["run", "--continue", "again"]).stderr.contains("cut short"),
            is_torn
        );
        assert_eq!(project.outcomes("turn_end").last().unwrap(), "ok");
        assert_eq!(fs::read(path).unwrap()[..=cut], [&whole[..cut], b"\n"].concat());
    }
    assert_has(project.ok(&["audit"]).stdout, "rows kept although their records are in no log");
}

#[test]
fn losing_any_one_line_still_leaves_a_valid_request() {
    let project = Project::playing(one_tool_turn());
    project.ok(&["run", "--mode", "auto", "go"]);
    let path = &project.logs()[0];
    let whole = fs::read_to_string(&project.logs()[0]).unwrap();
    for (number, line) in (1..).zip(whole.lines()) {
        fs::write(path, whole.replace(line, "{\"damaged")).unwrap();
        assert_has(
            project.ok(&["run", "--continue", "again"]).stderr,
            &format!("line {number} is damaged"),
        );
    }
}

#[test]
fn a_newer_log_or_ledger_is_refused_untouched() {
    let project = Project::playing([]);
    project.ok(&["run", "hi"]);
    let newer =
        fs::read_to_string(&project.logs()[0]).unwrap().replace("\"format\":3", "\"format\":4");
    fs::write(&project.logs()[0], &newer).unwrap();
    assert_has(project.crab(&["run", "--continue", "hi"]).exits(1).stderr, "upgrade crab");
    assert_eq!(fs::read_to_string(&project.logs()[0]).unwrap(), newer);

    project.ledger().pragma_update(None, "user_version", 4).unwrap();
    assert_has(project.ok(&["run", "hi"]).stderr, "upgrade crab");
    assert_has(project.crab(&["audit", "--repair"]).exits(1).stderr, "upgrade crab");
    assert_eq!(project.query("SELECT count(*) FROM calls"), ["1"]);
}

#[test]
fn a_session_is_found_by_part_of_its_id_and_has_one_writer() {
    let project = Project::playing([Reply::text("One."), Reply::text("Two.")]);
    assert_has(project.crab(&["run", "--continue", "hi"]).exits(1).stderr, "no session yet");
    project.ok(&["run", "first"]);
    let id = project.logs()[0].file_stem().unwrap().to_str().unwrap().to_string();
    project.ok(&["run", "second"]);
    let terminal = project.workbench(&["--resume", &id[id.len() - 8..]]);
    terminal.wait_for_answer("One.");
    assert_has(
        project.crab(&["run", "--resume", &id, "hi"]).exits(1).stderr,
        "open in another crab",
    );
    assert_has(
        project.crab(&["run", "--resume", "nope", "hi"]).exits(1).stderr,
        "no session `nope`",
    );
}

#[test]
fn crabs_state_is_private_and_ignored_by_git() {
    let project = Project::playing([]);
    let git = |arguments: &[&str]| {
        let mut git = std::process::Command::new("git");
        git.args(arguments)
            .current_dir(&project.root)
            .env_clear()
            .envs(project.environment())
            .output()
            .unwrap()
            .stdout
    };
    git(&["init"]);
    fs::create_dir_all(project.root.join(".crab/skills/s")).unwrap();
    project.write(".crab/skills/s/SKILL.md", "");
    project.ok(&["run", "hi"]);
    assert_eq!(git(&["status", "--short", "-uall"]), b"?? .crab/skills/s/SKILL.md\n");
    for path in [project.logs().remove(0), project.root.join(".crab/metrics.sqlite")] {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0);
    }

    git(&[
        "-c",
        "user.name=t",
        "-c",
        "user.email=t@example.com",
        "commit",
        "--allow-empty",
        "-m",
        "t",
    ]);
    git(&["worktree", "add", "../linked"]);
    Ran::of(
        project.command(&["run", "hi"]).current_dir(project.outside("linked")).spawn().unwrap(),
    )
    .exits(0);
    assert_eq!(project.query("SELECT count(*) FROM calls"), ["2"]);
    assert_has(project.ok(&["audit"]).stdout, "Checked 2 logs");
}
