//! What stays bounded however large the job. `benches/growth.rs` has the times and the memory.

use std::fs;

use crate::rig::*;

#[test]
fn each_edit_to_a_file_has_its_own_count() {
    let edits = Reply::default()
        .and_edit("f", "a\n", "A\n")
        .and_edit("f", "b\n", "1\n2\n3\n")
        .and_edit("f", "c\n", "");
    let project = Project::playing([edits]);
    project.write("f", "a\nb\nc\nd\n");
    project.ok(&["run", "--mode", "auto", "go"]);
    assert_eq!(project.tool_ends("/summary"), ["+1 −1", "+3 −1", "+0 −1"]);
}

#[test]
fn many_replacements_in_one_line_are_made_or_refused_for_their_size() {
    let replace = |new: &str| {
        Reply::call(
            "edit",
            json!({"path": "f", "old_string": ",", "new_string": new, "replace_all": true}),
        )
    };
    let project = Project::playing([replace(&"x".repeat(1_000)), replace(",\n")]);
    project.write("f", "1,".repeat(200_000));
    project.ok(&["run", "--mode", "auto", "go"]);
    assert_has(&project.tool_ends("/summary")[0], "over the limit of 32.0 MB");
    assert_eq!(project.read("f").unwrap(), "1,\n".repeat(200_000));
}

#[test]
fn a_large_undo_shows_its_progress() {
    let project = Project::playing([Reply::bash("mv old new")]);
    for n in 0..1_500 {
        project.write(&format!("old/{n}"), n.to_string());
    }
    let terminal = project.workbench(&["--mode", "auto", "go"]);
    terminal.wait_for_answer("Done.");
    terminal.enter("/undo");
    terminal.wait_for("┏ Undo");
    // The undo cannot save the files while this is held, so it stays at its start.
    let lock = rusqlite::Connection::open(project.store().join("checkpoints.sqlite")).unwrap();
    lock.execute_batch("BEGIN IMMEDIATE").unwrap();
    terminal.answer("A", "restoring 0 of 3,000 files");
    drop(lock);
    terminal.wait_for("restored 3,000 files");
    assert_eq!(project.shell("ls; cat old/7"), "old\n7");
}

#[test]
fn the_oldest_output_goes_once_there_is_too_much() {
    let project = Project::playing([Reply::text("Hello."), Reply::bash("seq 20000")]);
    project.ok(&["run", "hi"]);
    let folder = project.store().join("output");
    fs::create_dir_all(&folder).unwrap();
    for n in 10..30 {
        fs::File::create(folder.join(format!("00{n}.txt"))).unwrap().set_len(16_000_000).unwrap();
    }
    project.ok(&["run", "--mode", "auto", "go"]);
    assert!(!folder.join("0018.txt").exists() && folder.join("0019.txt").exists());
    assert_eq!(fs::read_dir(folder).unwrap().count(), 12);
}
