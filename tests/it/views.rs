//! A view of a file that is partial, masked or stale is never written back.

use std::fs;

use crate::rig::*;
use crate::undo::accept_all;

const KEY: &str = "sk-test-0123456789";

#[test]
fn a_file_that_was_not_seen_exactly_cannot_be_replaced() {
    let long = "x".repeat(3_000);
    let lines = "line\n".repeat(2_500);
    let cases: [(&[u8], &str); _] = [
        (b"KEY=sk-test-0123456789\nA=1\n", "a key that is masked"),
        (b"\xcf\xf0\xe8\xe2\xe5\xf2\nA=1\n", "not UTF-8"),
        (&[b"A=1\n", long.as_bytes()].concat(), "a long line"),
        (&[b"A=1\n", lines.as_bytes()].concat(), "only part"),
    ];
    for (content, cause) in cases {
        for (prompt, looks) in [("go", vec![Reply::read("f")]), ("see @f", vec![])] {
            let changes = [
                Reply::write("f", "new"),
                Reply::default().and_edit("f", "A=1", "A=2"),
                Reply::write("f", "new"),
            ];
            let mut project = Project::playing(looks.into_iter().chain(changes));
            project.variables.push(("TEST_KEY", KEY.into()));
            project.write("f", content);
            project.ok(&["run", "--mode", "auto", prompt]);
            let results = project.tool_ends("/result/text");
            for refusal in [&results[results.len() - 3], &results[results.len() - 1]] {
                assert!(refusal.contains(cause) && refusal.contains("use edit"), "{refusal}");
            }
            assert_eq!(
                fs::read(project.root.join("f")).unwrap(),
                bstr::ByteSlice::replace(content, "A=1", "A=2")
            );
        }
    }
}

#[test]
fn a_file_that_was_read_in_pages_or_never_can_be_replaced() {
    let page = |offset: usize| Reply::call("read", json!({"path": "long", "offset": offset}));
    let project = Project::playing([
        page(2_001),
        page(1),
        Reply::write("long", "a"),
        Reply::write("unseen", "b"),
    ]);
    project.write("long", "line\n".repeat(2_500));
    project.write("unseen", "old");
    project.ok(&["run", "--mode", "auto", "go"]);
    assert_eq!(project.shell("cat long unseen"), "ab");
}

#[test]
fn a_mask_that_a_command_showed_does_not_replace_the_key() {
    let mut project = Project::playing([
        Reply::bash("cat .env"),
        Reply::write(".env", "KEY=[redacted key]\nA=1\n"),
        Reply::bash("printf 'KEY=[redacted key]\\nA=1\\n' > .env"),
    ]);
    project.variables.push(("TEST_KEY", KEY.into()));
    project.write(".env", format!("KEY={KEY}\n"));
    project.ok(&["run", "--mode", "auto", "go"]);
    assert_eq!(project.read(".env").unwrap(), format!("KEY={KEY}\n"));
}

#[test]
fn a_file_in_another_encoding_is_named_and_gets_no_second_one() {
    let project = Project::playing([Reply::read("f").and_edit("f", "sim", "não")]);
    project.write("f", b"ol\xe1 sim");
    project.write("AGENTS.md", b"# Rules\n\xc4\xe3\xba\xc3");
    assert_has(
        project.ok(&["run", "--mode", "auto", "go"]).stderr,
        "AGENTS.md, line 2: this is not UTF-8",
    );
    let results = project.tool_ends("/result/text");
    assert_has(&results[0], "This file is not UTF-8");
    assert_has(&results[1], "two encodings");
    assert_eq!(fs::read(project.root.join("f")).unwrap(), b"ol\xe1 sim");
}

#[test]
fn the_users_change_after_a_mention_is_not_overwritten_even_in_a_copy() {
    let project = Project::playing([Reply::text("Seen."), Reply::write("f", "the model's")]);
    project.write("f", "first");
    project.ok(&["run", "see @f"]);
    project.shell("printf mine > f; cp -R . ../copy");
    let id = project.session_id();
    let ran = project.crab_in("../copy", &["run", "--resume", &id, "--mode", "auto", "go"]);
    assert_has(ran.stderr, "has changed since you last saw it");
}

#[test]
fn a_rewind_and_an_undo_take_the_view_back_too() {
    let project = Project::playing([
        Reply::read("f"),
        Reply::text("One."),
        Reply::read("f"),
        Reply::text("Two."),
    ]);
    project.write("f", "first");
    project.ok(&["run", "one"]);
    project.write("f", "mine");
    let terminal = project.workbench(&["--continue", "--mode", "auto", "two"]);
    terminal.wait_for_answer("Two.");
    terminal.enter("/rewind");
    terminal.wait_for("▸ 2. two");
    terminal.enter("\rconversation");
    terminal.wait_for_answer("rewound to here");
    project.write("g", "mine");
    project.server.then([
        Reply::write("f", "x"),
        Reply::bash("echo more >> g"),
        Reply::text("Three."),
        Reply::write("g", "x"),
    ]);
    terminal.press("\r");
    terminal.wait_for_answer("Three.");
    accept_all(&terminal, "/undo", "┏ Undo");
    terminal.enter("four");
    terminal.wait_for_answer("Done.");
    assert_eq!(project.shell("cat f g"), "minemine");
}

#[test]
fn a_theme_changes_one_value_of_the_settings() {
    let project = Project::playing([]);
    let file = project.home.join("config.toml");
    let rest = fs::read_to_string(&file).unwrap().replace('\n', "\r\n");
    let with = |theme: &str| {
        [&b"# caf\xe9\r\ntheme = "[..], theme.as_bytes(), b"  # why\r\n", rest.as_bytes()].concat()
    };
    fs::write(&file, with("'light'")).unwrap();
    let terminal = project.workbench(&[]);
    terminal.enter("/theme dark");
    assert!(eventually(|| fs::read(&file).unwrap() == with("\"dark\"")));
}
