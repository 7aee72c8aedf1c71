//! Neither the model nor the user gets a wrong picture of what has happened.

use std::os::unix::fs::{PermissionsExt, symlink};

use crate::rig::*;

const SEND_NOW: &str = "\x1bs";

fn results(project: &Project, calls: impl IntoIterator<Item = Reply>) -> Vec<String> {
    project.server.then(calls);
    project.ok(&["run", "--mode", "auto", "go"]);
    project.tool_ends("/result/text")
}

#[test]
fn grep_has_case_and_context_and_an_unknown_argument_stops_a_call() {
    let project = Project::playing([]);
    project.write("f", "one\nTWO\nthree\nfour\n");
    let told = results(
        &project,
        [
            Reply::call("grep", json!({"pattern": "two", "ignore_case": true, "context": 1})),
            Reply::call("write", json!({"path": "g", "content": "", "append": true})),
        ],
    );
    assert_eq!(told[0], "f-1-one\nf:2:TWO\nf-3-three\n");
    assert_has(&told[1], "write does not take `append`");
    assert_eq!(project.read("g"), None);
}

#[test]
fn the_model_gets_the_part_of_its_reply_that_was_shown() {
    for wire in WIRES {
        let project = Project::on(
            wire,
            [Reply { stall_after: Some(6), ..Reply::text(&"Plums or pears. ".repeat(20)) }],
        );
        let terminal = project.workbench(&["go"]);
        terminal.wait_for("Plums");
        terminal.press(ESC);
        terminal.wait_for_answer("aborted");
        terminal.enter("not the second");
        assert_has(project.server.request(1).last(), "your reply:\nPlums");
    }
}

#[test]
fn both_are_told_what_a_command_and_its_undo_did_to_each_file() {
    let project = Project::playing([Reply::bash(
        "rm old; echo 2 > kept; touch new; (echo a; echo 2 tests \\failed; false) | tail",
    )]);
    for name in ["old", "kept"].iter() {
        project.write(name, "1\n");
    }
    let terminal = project.workbench(&["--mode", "auto", "go"]);
    let screen = terminal.wait_for_answer("Done.");
    assert!(screen.contains("3 files: deleted") && screen.contains("│ 2 tests failed"), "{screen}");
    assert_has(project.server.request(1).last(), "[It deleted old, changed kept, created new]");
    terminal.enter("/undo");
    terminal.answer("A", "restored 3 files");
    terminal.enter("and now?");
    assert_has(
        project.server.request(2).last(),
        "kept (restored), new (deleted), old (brought back)",
    );
}

#[test]
fn a_near_name_another_encoding_and_a_link_are_named() {
    let project = Project::playing([]);
    project.write("Shot 9.15\u{202f}AM.png", PNG);
    project.write("wide", b"\xff\xfeh\0i\0");
    project.write("real/a.rs", "");
    symlink("real", project.root.join("link")).unwrap();
    let told = results(
        &project,
        [
            Reply::read("Shot 9.15 AM.png"),
            Reply::read("wide"),
            Reply::write("wide", "hi"),
            Reply::call("glob", json!({"pattern": "li*/*.rs"})),
            Reply::call("glob", json!({"pattern": "*.rs", "path": "link"})),
        ],
    );
    for (told, wanted) in told.iter().zip([
        "there is Shot 9.15\u{202f}AM.png, with U+202F",
        "1\thi\n[This file is UTF-16LE",
        "Error",
        "to search it: link",
        "a.rs",
    ]) {
        assert_has(told, wanted);
    }
}

#[test]
fn a_job_that_fails_says_so_and_belongs_to_its_session() {
    let command = "until [ -e go ]; do sleep 0.02; done; exit 2";
    let project =
        Project::playing([Reply::call("bash", json!({"command": command, "background": true}))]);
    let terminal = project.workbench(&["--mode", "auto", "start"]);
    terminal.wait_for_answer("job: until");
    project.write("go", "");
    assert_has(terminal.wait_for("in the background, exit status 2"), "✗ bash until");
    terminal.enter("/jobs");
    terminal.wait_for("✗ exit status 2");
    terminal.press(ESC);
    terminal.enter("/clear");
    terminal.wait_for("Say what you want done");
    terminal.enter("/jobs");
    terminal.wait_for("no job is running");
}

#[test]
fn a_review_says_that_it_is_part_of_a_change_and_never_hides_the_last_words() {
    let edits = Reply::text(&format!("{} Mind the gap.", "A long story. ".repeat(60)));
    let project = Project::playing([edits.and_edit("f", "a", "A").and_edit("f", "zz", "Z")]);
    project.write("f", "a\n");
    let terminal = Terminal::open(&project, &["go"], (100, 30));
    let screen = terminal.wait_for("only part of the change: 1 of its 2 edits");
    assert_has(screen, "Mind the gap.");
}

#[test]
fn the_editor_opens_at_the_hunk_and_the_other_decisions_stay() {
    let lines: String = (1..=60).map(|n| format!("line {n}.\n")).collect();
    let edits = [5, 20, 35, 50].iter().fold(Reply::default(), |reply, n| {
        reply.and_edit("f", &format!("line {n}."), &format!("new {n}"))
    });
    let mut project = Project::playing([edits]);
    project.write("f", lines);
    let editor = project.outside("vim");
    project.shell(&format!(
        r#"printf '#!/bin/sh\necho "$1" > at; sed -i "s/new 35/mine/" "$2"' > {}"#,
        editor.display()
    ));
    std::fs::set_permissions(&editor, PermissionsExt::from_mode(0o755)).unwrap();
    project.variables.push(("EDITOR", editor.display().to_string()));
    let terminal = project.workbench(&["go"]);
    terminal.answer("yne", "your version");
    assert_eq!(project.line_in("at"), "+35");
    terminal.answer("yn", "Done.");
    let written = project.read("f").unwrap();
    assert_eq!(
        written.lines().filter(|line| !line.starts_with("line")).collect::<Vec<_>>(),
        ["new 5", "mine"]
    );
}

#[test]
fn a_queued_prompt_can_go_at_once_and_holds_back_the_calls_that_have_not_started() {
    let project =
        Project::playing([Reply::bash("echo > started; sleep 60").and_edit("cli.py", "a", "b")]);
    project.write("cli.py", "a\n");
    let terminal = project.workbench(&["--mode", "auto", "go"]);
    project.line_in("started");
    terminal.enter("Do not touch cli.py");
    terminal.wait_for("stop and send now");
    terminal.press(SEND_NOW);
    terminal.wait_for_answer("Done.");
    assert_has(project.server.request(1).last(), "Do not touch cli.py");
    assert_eq!(project.read("cli.py").unwrap(), "a\n");
}

#[test]
fn the_rule_that_a_question_offers_can_be_edited() {
    let project = Project::playing(["touch -c one", "touch two"].map(Reply::bash));
    let terminal = project.workbench(&["go"]);
    terminal.answer("e", "for this session allow");
    terminal.enter("\x15bash(");
    terminal.wait_for("must look like");
    terminal.answer("e", "Run it, and");
    terminal.enter("touch *)");
    terminal.wait_for_answer("Done.");
    assert_eq!(project.tool_ends("/outcome"), ["ok", "ok"]);
}

#[test]
fn the_commands_of_other_agents_do_what_people_expect() {
    let project = Project::playing([]);
    project.ok(&["run", "an earlier one"]);
    assert_has(project.crab(&["run", "go", "--resume"]).exits(2).stderr, "needs a session");
    // A preview soon takes the place of the conversation, which `workbench` would wait for.
    let mut terminal = Terminal::open(&project, &["--resume"], (160, 40));
    terminal.wait_for("┏ Sessions");
    terminal.press("2");
    terminal.enter("/init");
    assert_has(project.server.request(1).last(), "AGENTS.md");
    terminal.wait_for_answer("Done.");
    terminal.enter("/plan a parser");
    assert_has(project.server.request(2).last(), "Plan mode: change nothing");
    terminal.wait_for_answer("start on it");
    terminal.enter("/init");
    terminal.wait_for("plan mode writes no files");
    terminal.enter("/resume");
    terminal.wait_for("┏ Sessions");
    terminal.press("2");
    terminal.enter("/exit");
    assert_eq!(terminal.exit_status(), 0);
}

#[test]
fn a_mention_takes_spaces_and_lines_and_says_if_it_attaches_nothing() {
    let project = Project::playing([]);
    project.write("my notes.txt", "quince");
    project.write("src/a.py", "one\ntwo\nthree\nfour\n");
    let told = project.ok(&["run", r"see @my\ notes.txt, @src/a.py:2-3 and @gone.txt"]).stderr;
    let sent = project.server.request(0).last();
    assert!(
        sent.contains("quince") && sent.contains("2\ttwo\n3\tthree\n[Lines 2-3 of 4"),
        "{sent}"
    );
    assert_has(told, "no file has the name: @gone.txt");
}
