//! What has been written already: the changes view, `/undo`, `/redo` and `/rewind`.

use std::fs;

use crate::rig::*;

/// Two turns by shell command, made in an earlier process.
fn two_turns() -> Project {
    let project = Project::playing([
        Reply::bash("echo first >> a; rm gone"),
        Reply::text("Did the first."),
        Reply::bash("echo second >> a; echo made > made"),
        Reply::text("Did the second."),
    ]);
    project.write("a", "top\nmiddle\n");
    project.write("gone", "precious\n");
    project.ok(&["run", "--mode", "auto", "one"]);
    project.ok(&["run", "--mode", "auto", "--continue", "two"]);
    project
}

pub fn accept_all(terminal: &Terminal, command: &str, title: &str) {
    terminal.enter(command);
    terminal.wait_for(title);
    terminal.press("A");
    terminal.skip(1_000);
    terminal.wait_until_gone(title);
    terminal.wait_for("ready");
}

#[test]
fn commands_are_undone_and_redone_after_a_restart_around_the_users_edits() {
    let project = two_turns();
    project.write("a", "mine\nmiddle\nfirst\nsecond\n");
    let terminal = project.workbench(&["--continue"]);
    let files = || ["a", "gone", "made"].map(|path| project.read(path).unwrap_or_default());
    accept_all(&terminal, "/undo", "┏ Undo");
    assert_eq!(files(), ["mine\nmiddle\nfirst\n", "", ""]);
    accept_all(&terminal, "/undo", "┏ Undo");
    assert_eq!(files(), ["mine\nmiddle\n", "precious\n", ""]);
    terminal.enter("/undo");
    terminal.wait_for("nothing to undo");
    terminal.wait_for("ready");
    accept_all(&terminal, "/redo", "┏ Redo");
    accept_all(&terminal, "/redo", "┏ Redo");
    assert_eq!(files(), ["mine\nmiddle\nfirst\nsecond\n", "", "made\n"]);
    assert!(!project.root.join(".git/index").exists());
    assert_eq!(fs::read_dir(project.root.join(".git/objects")).unwrap().count(), 0);
}

#[test]
fn an_undo_shows_a_conflict_and_keeps_the_users_lines() {
    let project = two_turns();
    project.write("a", "top\nmiddle\nfirst\nsecond, improved\n");
    let terminal = project.workbench(&["--continue"]);
    terminal.enter("/undo");
    assert_has(terminal.wait_for("┏ Undo"), "! conflict");
    terminal.press("yy");
    terminal.wait_for("restored 1 file: made");
    assert_eq!(project.read("a").unwrap(), "top\nmiddle\nfirst\nsecond, improved\n");
}

#[test]
fn a_rewind_takes_back_the_files_the_conversation_or_both() {
    for (choice, a, told) in [
        ("both", "top\nmiddle\nfirst\n", "two"),
        (
            "files",
            "top\nmiddle\nfirst\n",
            "back to an earlier point in a (restored), made (deleted)",
        ),
        (
            "conversation",
            "top\nmiddle\nfirst\nsecond\n",
            "discarded from this conversation: a, made.",
        ),
    ] {
        let project = two_turns();
        let terminal = project.workbench(&["--continue"]);
        terminal.wait_for("Did the second.");
        terminal.enter("/rewind");
        terminal.wait_for("▸ 2. two");
        terminal.press("\r");
        if choice == "conversation" {
            terminal.enter(choice)
        } else {
            accept_all(&terminal, choice, "┏ Rewind · hunk")
        }
        if choice == "files" {
            terminal.press("three")
        } else {
            drop(terminal.wait_for("rewound to here"))
        }
        terminal.wait_for("ready");
        terminal.press("\r");
        let request = project.server.request(4);
        assert_has(request.last(), told);
        assert_eq!(
            (request.raw.contains("Did the second."), request.raw.contains("Did the first.")),
            (choice == "files", true)
        );
        assert_eq!(project.read("a").unwrap(), a);
        terminal.wait_for_answer("Done.");
        project.ok(&["audit"]);
    }
}

#[test]
fn written_changes_are_reviewed_afterwards() {
    let project = two_turns();
    let terminal = project.workbench(&["--continue"]);
    assert!(!terminal.wait_for("Changes · last turn · hunk 1/2").contains("precious"));
    terminal.press("\t\t");
    terminal.answer("t", "this session · hunk 1/3");
    terminal.wait_for("1 - precious");
    terminal.answer("]n", "to be reverted");
    terminal.press("hcwhy delete it?\r");
    terminal.wait_for("» why delete it?");
    assert_eq!(project.read("gone"), None);
    terminal.press("\r");
    let told = project.server.request(4).last();
    assert!(
        told.contains("like this:\ngone\n@@ line 1\n+precious") && told.ends_with("why delete it?"),
        "{told}"
    );
    assert_eq!(["gone", "made"].map(|path| project.read(path).unwrap()), ["precious\n", "made\n"]);

    // The revert was of an earlier turn's hunk, and is no part of undoing the last one.
    terminal.wait_for_answer("Done.");
    accept_all(&terminal, "/undo", "┏ Undo");
    assert_eq!((project.read("gone").unwrap(), project.read("made")), ("precious\n".into(), None));
}

#[test]
fn what_cannot_be_undone_is_said_at_the_time() {
    let project = Project::playing([
        Reply::bash("rm big"),
        Reply::text("Gone."),
        Reply::bash("true"),
        Reply::bash("true"),
    ]);
    project.write("big", vec![b'x'; 2_000_001]);
    assert_has(
        project.ok(&["run", "--mode", "auto", "go"]).stderr,
        "cannot be undone (ignored, too large, or perhaps the only copy of such a file): big",
    );
    let mut at_home = project.command(&["run", "--mode", "auto", "go"]);
    let ran =
        Ran::of(at_home.current_dir(project.home.parent().unwrap()).spawn().unwrap()).exits(0);
    assert_eq!(ran.stderr.matches("checkpoints are off").count(), 1, "{}", ran.stderr);
}
