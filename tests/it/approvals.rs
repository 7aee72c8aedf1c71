//! Nothing is approved by accident.

use crate::hooks::claudes;
use crate::rig::*;

fn at_a_question() -> (Project, Terminal) {
    let project = Project::playing([Reply::bash("touch made")]);
    let terminal = project.workbench(&["go"]);
    terminal.wait_for_review();
    terminal.stop_clock();
    (project, terminal)
}

#[test]
fn a_sentence_that_starts_at_a_question_goes_to_the_prompt_and_one_key_answers() {
    let (project, terminal) = at_a_question();
    terminal.skip(700);
    for letter in "Also add a test".chars() {
        terminal.press(&letter.to_string());
        terminal.skip(200);
    }
    terminal.skip(5_000);
    terminal.wait_for("› Also add a test");
    assert_eq!(project.read("made"), None);

    terminal.press("\x1b4y");
    terminal.wait_for("▸ accept");
    terminal.skip(400);
    assert_has(terminal.wait_for_answer("Done."), "› Also add a test");
    assert!(project.read("made").is_some() && !project.home.join("grants").exists());
}

#[test]
fn a_key_answers_by_itself_on_a_clock_that_runs() {
    let project = Project::playing([Reply::bash("touch made")]);
    let terminal = project.workbench(&["go"]);
    terminal.wait_for_review();
    terminal.press("y");
    terminal.wait_for_answer("Done.");
    assert!(project.read("made").is_some());
}

#[test]
fn a_key_with_cmd_is_not_that_key() {
    let (project, terminal) = at_a_question();
    for key in ["\x1b[97;9u", "\x1b[121;9u", "\x1b[97;10u", "\x1b[121;17u", "\x1b[121;33u"] {
        terminal.press(key);
        terminal.skip(1_000);
    }
    terminal.answer("n", "Done.");
    assert_eq!(project.read("made"), None);
}

#[test]
fn a_prompt_runs_in_the_mode_that_the_keys_before_it_chose() {
    for _ in 0..trials(3) {
        let project = Project::playing([Reply::write("a", "x")]);
        let terminal = project.workbench(&[]);
        terminal.enter("\x1bm\x1bmthink");
        assert_has(terminal.wait_for_answer("Done."), "· plan mode ·");
        assert_eq!(project.read("a"), None);
    }
}

#[test]
fn a_trusted_hooks_script_needs_trust_again_once_it_has_changed() {
    let project = Project::playing([]);
    project.write("scripts/start.sh", ". scripts/more.sh");
    project.write("scripts/more.sh", "echo old >> ../ran");
    claudes(&project, &[("SessionStart", "", "sh scripts/start.sh")]);
    project.write("scripts/more.sh", "echo new >> ../ran");
    assert_has(project.ok(&["run", "go"]).stderr, "scripts/more.sh");
    assert_eq!(project.read("../ran"), None);
    project.ok(&["trust", "--yes"]);
    project.ok(&["run", "go"]);
    assert_eq!(project.read("../ran").unwrap(), "new\n");
}

#[test]
fn a_hook_that_does_not_say_yes_holds_the_command_back() {
    for (decision, status) in [("ask", 1), ("deny", 1), ("defer", 0), ("maybe", 0)] {
        let project = Project::playing([Reply::bash("touch made")]);
        let answer = json!({"hookSpecificOutput": {"permissionDecision": decision}});
        claudes(&project, &[("PreToolUse", "Bash", &format!("echo '{answer}'; exit {status}"))]);
        project.ok(&["run", "--mode", "auto", "go"]);
        assert_eq!(project.read("made"), None, "{decision}");
    }
}

#[test]
fn a_denied_program_does_not_run_behind_a_wrapper() {
    let lines = [
        "timeout --signal KILL 5 zap",
        "env --unset A zap",
        "nice --adjustment 5 zap",
        "xargs --max-args 1 zap",
        "stdbuf --output L zap",
        "timeout --some-later-option value 5 zap",
    ];
    let project = Project::playing(lines.map(Reply::bash));
    project.configure("model = 'chat/m'\n[permissions]\ndeny = ['bash(zap)']");
    project.ok(&["run", "--mode", "auto", "go"]);
    assert_eq!(project.outcomes("tool_call"), ["denied"; 6]);
}

#[test]
fn a_session_keeps_its_limits_until_they_are_dropped() {
    let project = Project::playing([]);
    let Some(outside) = crate::sandbox::outside(&project) else { return };
    let file = outside.path().join("made");
    project.ok(&["run", "--sandbox", "--deny", "bash(seq)", "first"]);
    for (more, is_confined) in [("--json", true), ("--drop-limits", false)] {
        let touch = Reply::bash(&format!("touch {}", file.display()));
        project.server.then([touch, Reply::bash("seq 1"), Reply::text("Tried.")]);
        let ran = project.ok(&["run", "--continue", "--mode", "auto", more, "go"]);
        assert_eq!(!file.exists(), is_confined, "{}", ran.stderr);
        assert_eq!(project.outcomes("tool_call").pop().unwrap() == "denied", is_confined);
    }
}

#[test]
fn a_session_keeps_its_deny_rules_and_says_so() {
    let project = Project::playing([Reply::text("Hello."), Reply::bash("seq 1")]);
    project.ok(&["run", "--deny", "bash(seq)", "first"]);
    let ran = project.ok(&["run", "--continue", "--mode", "auto", "go"]);
    assert_has(ran.stderr, "keeps its limits: --deny bash(seq)");
    assert_eq!(project.outcomes("tool_call"), ["denied"]);
}

#[test]
fn a_key_that_is_no_letter_starts_no_word() {
    let project = Project::playing([
        Reply::write("a", "a\n").and_call("write", json!({"path": "b", "content": "b\n"}))
    ]);
    let terminal = project.workbench(&["go"]);
    terminal.wait_for_review();
    terminal.stop_clock();
    for (key, shown) in [("]", "hunk 2/2"), ("n", "✗ refused")] {
        terminal.press(key);
        terminal.wait_for(shown);
        terminal.skip(300);
    }
    terminal.press("\r");
    terminal.answer("y", "Done.");
    assert_eq!([project.read("a"), project.read("b")], [Some("a\n".into()), None]);
}
