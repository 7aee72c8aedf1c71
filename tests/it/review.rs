//! Questions in the review pane.

use crate::rig::*;

#[test]
fn nothing_is_written_until_it_is_accepted() {
    let project = Project::playing([Reply::default()
        .and_edit("a.rs", "1", "2")
        .and_edit("a.rs", "let", "const")]);
    project.write("a.rs", "let x = 1;\n");
    let terminal = project.workbench(&[]);
    terminal.wait_for("ready");
    // An added line has syntax colours only on a tint, which goes by the background.
    terminal.press("\x1b]11;rgb:00/00/00\x07");
    terminal.enter("go");
    let screen = terminal.wait_for("y accept");
    assert!(screen.contains("1 - let x = 1;") && screen.contains("1 + const x = 2;"), "{screen}");
    assert!(
        eventually(|| terminal.color_of("const x") == vt100::Color::Idx(5)),
        "the keyword has no colour"
    );
    assert_eq!(project.read("a.rs").unwrap(), "let x = 1;\n");
    terminal.press("y");
    terminal.wait_for_answer("Done.");
    assert_eq!(project.read("a.rs").unwrap(), "const x = 2;\n");
    assert_eq!(project.outcomes("tool_call"), ["ok", "ok"]);
}

#[test]
fn a_refusal_writes_and_runs_nothing_and_is_no_error() {
    let project =
        Project::playing([Reply::write("new/a", "x")
            .and_call("bash", json!({"command": "touch marker\n# and more"}))]);
    let terminal = project.workbench(&["go"]);
    terminal.wait_for("y accept");
    terminal.press("n");
    assert_has(terminal.wait_for("y allow"), "┃ # and more");
    terminal.press("n");
    terminal.wait_for_answer("Done.");
    assert!(!project.root.join("new").exists() && project.read("marker").is_none());
    assert_eq!(project.outcomes("tool_call"), ["refused", "refused"]);
}

#[test]
fn a_question_waits_while_there_is_a_draft() {
    let project = Project::playing([Reply::bash("touch marker")]);
    let terminal = project.workbench(&[]);
    terminal.press("go\r\x01wh");
    terminal.wait_for("answer the waiting question");
    terminal.press("y not");
    terminal.wait_for("› why not");
    assert_eq!(project.read("marker"), None);
    terminal.press("\x15");
    terminal.wait_for("y allow");
    terminal.press("y");
    terminal.wait_for("✓ bash touch marker");
}

#[test]
fn an_abort_ends_a_question_and_leaves_a_valid_history() {
    for wire in WIRES {
        let project = Project::on(
            wire,
            [Reply::write("a", "x").and_call("bash", json!({"command": "true"}))],
        );
        let terminal = project.workbench(&["go"]);
        terminal.wait_for("y accept");
        terminal.press(ESC);
        terminal.wait_for("ready");
        terminal.enter("again");
        terminal.wait_for_answer("Done.");
        assert_eq!(
            (project.read("a"), project.outcomes("tool_call")),
            (None, vec!["aborted".into(); 2])
        );
    }
}

#[test]
fn the_users_own_change_during_a_review_is_never_overwritten() {
    let project = Project::playing([Reply::write("a", "model's\n")]);
    project.write("a", "old\n");
    let terminal = project.workbench(&["go"]);
    terminal.wait_for("y accept");
    project.write("a", "user's\n");
    terminal.wait_for("conflict");
    terminal.answer("y", "Done.");
    assert_has(project.server.request(1).last(), "changed on disk during the review");
    assert_eq!(project.read("a").unwrap(), "user's\n");
}

#[test]
fn a_change_on_disk_is_merged_into_the_open_review() {
    let project = Project::playing([Reply::default().and_edit("a", "one", "ONE")]);
    project.write("a", "one\ntwo\n");
    let terminal = project.workbench(&["go"]);
    terminal.wait_for("y accept");
    project.write("a", "zero\none\ntwo\n");
    assert_has(terminal.wait_for("changed on disk: this is against its new text"), "2 + ONE");
    terminal.answer("y", "Done.");
    assert_eq!(project.read("a").unwrap(), "zero\nONE\ntwo\n");
    assert_has(project.server.request(1).last(), "The user also changed this file");
}

#[test]
fn three_files_go_through_accept_reject_comment_edit_and_undo() {
    let numbers: String = (1..=20).map(|n| format!("{n}.\r\n")).collect();
    let edits = Reply::default()
        .and_edit("a", "\n2.", "\n2!")
        .and_edit("a", "19.", "19!")
        .and_edit("b", "b", "B");
    let mut project =
        Project::playing([edits.and_call("write", json!({"path": "new/c", "content": "model\n"}))]);
    project.variables.push(("EDITOR", "echo user >>".into()));
    project.write("a", &numbers);
    project.write("b", "b");
    let terminal = project.workbench(&["go"]);
    assert_has(terminal.wait_for("y accept"), "3 files");
    terminal.press("nuyn");
    terminal.wait_for("hunk 3/4 · b");
    terminal.press("jjckeep it small\r");
    terminal.wait_for("» keep it small");
    terminal.press("de");
    terminal.wait_for("your version");
    terminal.answer("y", "Done.");

    let files = || ["a", "b", "new/c"].map(|path| project.read(path));
    assert_eq!(
        files(),
        [numbers.replace("\n2.", "\n2!"), "b".into(), "model\nuser\n".into()].map(Some)
    );
    assert_eq!(
        project.server.request(1).ending(4),
        [
            "Changed a (+1 −1).",
            "The user refused this change to a; it was not written.\nIn this file, \
             hunks landed at line 2. Refused, and not in the file:\n@@ line 19\n-19.\n+19!",
            "The user refused this change to b; it was not written.\nComment at b:1, on `+B`: \
             keep it small",
            "The user wrote their own version of this change to new/c (+2 −0).\n\
             How the file differs from what you proposed:\n@@ line 2\n+user",
        ]
    );
    assert_eq!(project.outcomes("tool_call"), ["ok", "refused", "refused", "partly_applied"]);
    assert_has(
        std::fs::read_to_string(&project.logs()[0]).unwrap(),
        r#"{"path":"a","line":19,"added":1,"removed":1,"accepted":false"#,
    );

    terminal.wait_for("ready");
    terminal.enter("/undo");
    terminal.wait_for("┏ Undo");
    terminal.press("A");
    terminal.wait_for_answer("restored 2 files");
    assert_eq!(files(), [Some(numbers), Some("b".into()), None]);
    assert!(!project.root.join("new").exists());
    terminal.enter("next");
    assert_has(
        project.server.request(2).last(),
        "The user undid your latest changes to a (restored), new/c (deleted).",
    );
    project.server.assert_each_request_extends_the_last();
}

#[test]
fn each_call_gets_its_own_result_after_the_user_has_edited() {
    let mut project = Project::playing([Reply::default()
        .and_edit("a", "one", "ONE")
        .and_edit("a", "two", "TWO")]);
    project.variables.push(("VISUAL", "echo mine >>".into()));
    project.write("a", format!("one\n{}two\n", "-\n".repeat(9)));
    let terminal = project.workbench(&["go"]);
    terminal.wait_for("y accept");
    terminal.press("ne");
    terminal.wait_for("a copy of your version");
    terminal.answer("y", "Done.");
    assert_eq!(project.outcomes("tool_call"), ["refused", "partly_applied"]);
}

#[test]
fn a_hunk_can_be_split_and_the_asking_can_be_stopped() {
    let project = Project::playing([
        Reply::write("a", "A\nb\nC\n"),
        Reply::write("d", "d"),
        Reply::write("e", "e"),
    ]);
    project.write("a", "a\nb\nc\n");
    let terminal = project.workbench(&["go"]);
    terminal.wait_for("y accept");
    terminal.press("snY");
    terminal.wait_for("ready · edits");
    assert_eq!(
        (project.read("a").unwrap(), project.read("e").unwrap()),
        ("a\nb\nC\n".into(), "e".into())
    );
    assert!(
        project.server.request(1).last().starts_with("Partly applied to a: 1 of 2 hunks (+1 −1).")
    );
}

#[test]
fn the_change_itself_shows_on_a_tiny_terminal() {
    let project = Project::playing([Reply::write("a", "1\n2\n3\n4\nnew\n")
        .and_call("write", json!({"path": "b", "content": ""}))]);
    project.write("a", "1\n2\n3\n4\nold\n");
    let screen = Terminal::open(&project, &["go"], (40, 10)).wait_for("y accept");
    assert!(screen.contains("- old") && screen.contains("+ new"), "{screen}");
}

#[test]
fn huge_binary_and_wide_diffs_each_get_a_view() {
    let lines = |word: &str| (1..=20_000).map(|n| format!("{word} {n}\n")).collect::<String>();
    let project = Project::playing([Reply::write("binary", "text")
        .and_call("write", json!({"path": "big.rs", "content": lines("new")}))]);
    project.write("binary", "a\0b");
    project.write("big.rs", lines("old"));
    let terminal = project.workbench(&["go"]);
    assert_has(terminal.wait_for("y accept"), "A binary file: 3 bytes → 4 bytes");
    terminal.press("zG");
    assert!(eventually(|| terminal
        .screen()
        .lines()
        .any(|line| line.contains("- old 20000") && line.contains("+ new 20000"))));
    terminal.press("A");
    assert!(eventually(|| project.read("big.rs") == Some(lines("new"))));
}

#[test]
fn control_codes_are_shown_and_never_obeyed() {
    let nasty = "\x1b[2J\x1b[Hhi\u{202e}\rक्ष्म्य्र्त्य لا";
    let project =
        Project::playing([Reply { text: nasty.into(), ..Reply::write("a\x1b[2J", nasty) }]);
    let terminal = project.workbench(&["go"]);
    let screen = terminal.wait_for("y accept");
    assert_eq!(screen.matches("␛[2J␛[Hhi<U+202E>").count(), 2, "{screen}");
    assert_has(&screen, "<U+202E>␍");
    assert_has(screen, "Conversation");
}
