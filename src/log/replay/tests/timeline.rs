//! What an undo, a redo and a selection of changes stand for.

use std::sync::Arc;

use serde_json::{Value, json};
use uuid::Uuid;

use super::Session;
use crate::log::record::Changes;
use crate::log::replay::ChangeSelection;

impl Session {
    fn change(&mut self, cause: &str, paths: &[&str]) -> Uuid {
        self.add("changes", json!({"cause": cause, "files": files(paths)}))
    }

    fn undo(&mut self, cause: &str, group: Uuid, paths: &[&str]) {
        self.add("changes", json!({"cause": cause, "undoes": group, "files": files(paths)}));
    }

    /// The files of each group, the latest last.
    fn undoable(&self) -> Vec<String> {
        self.replay.timeline.undoable().iter().map(|group| paths(&group.checkpoints)).collect()
    }

    fn redoable(&self) -> String {
        paths(self.replay.timeline.to_redo())
    }

    fn selected(&self, selection: ChangeSelection) -> String {
        paths(&self.replay.timeline.select(selection))
    }
}

fn files(paths: &[&str]) -> Value {
    paths.iter().map(|path| json!({"path": path})).collect()
}

fn paths(checkpoints: &[Arc<Changes>]) -> String {
    let files = checkpoints.iter().flat_map(|changes| &changes.checkpoint.files);
    files.map(|file| &*file.path).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_turn_is_undone_as_one_and_a_redo_can_be_undone_again() {
    let mut session = Session::default();
    session.prompt("one");
    let first = session.change("tool", &["a"]);
    session.change("tool", &["b"]);
    session.prompt("changes nothing");
    session.change("tool", &[]);
    session.prompt("three");
    let third = session.change("tool", &["c"]);
    assert_eq!(session.undoable(), ["a b", "c"]);
    assert_eq!(session.redoable(), "");

    session.undo("undo", third, &["c"]);
    session.undo("undo", first, &["a", "b"]);
    assert_eq!(session.replay.timeline.last_turn(), ChangeSelection::Nothing);
    assert_eq!(session.redoable(), "a b");

    session.change("redo", &["a", "b"]);
    assert_eq!(session.redoable(), "c");
    session.change("redo", &["c"]);
    assert_eq!(session.undoable(), ["a b", "c"]);
    assert_eq!(session.redoable(), "");
}

#[test]
fn an_undo_of_an_earlier_turn_takes_the_later_ones_with_it() {
    let mut session = Session::default();
    let groups = ["a", "b", "c"].map(|path| {
        session.prompt(path);
        session.change("tool", &[path])
    });
    session.undo("undo", groups[1], &["b"]);
    assert_eq!(session.undoable(), ["a"]);
}

#[test]
fn an_undo_that_names_no_turn_is_of_the_latest() {
    let mut session = Session::default();
    for path in ["a", "b"] {
        session.prompt(path);
        session.change("tool", &[path]);
    }
    session.change("undo", &["b"]);
    assert_eq!(session.undoable(), ["a"]);
}

#[test]
fn a_partial_undo_or_redo_leaves_the_rest_to_be_done() {
    let mut session = Session::default();
    session.prompt("go");
    let group = session.change("tool", &["a", "b", "c"]);
    session.undo("partial_undo", group, &["a", "b"]);
    assert_eq!(session.undoable(), ["a b c"]);
    assert_eq!(paths(&session.replay.timeline.undoable()[0].partial_undos), "a b");

    session.change("partial_redo", &["a"]);
    assert_eq!(session.undoable(), ["a b c", "a"]);
    assert_eq!(session.redoable(), "a b");
}

#[test]
fn files_that_are_rewound_leave_the_undo_and_can_be_redone() {
    let mut session = Session::default();
    let prompts = ["a", "b", "c"].map(|path| {
        let prompt = session.prompt(path);
        session.change("tool", &[path]);
        prompt
    });
    assert_eq!(paths(session.replay.timeline.since(prompts[1]).unwrap()), "b c");
    session.add("changes", json!({"cause": {"rewind": prompts[1]}, "files": files(&["b", "c"])}));
    session.rewind(prompts[1]);
    assert_eq!(session.undoable(), ["a"]);
    assert_eq!(session.redoable(), "b c");
    assert_eq!(session.replay.timeline.since(prompts[2]), None);
}

#[test]
fn a_selection_keeps_its_meaning_as_the_log_grows() {
    let mut session = Session::default();
    session.prompt("one");
    session.change("tool", &["a"]);
    session.prompt("two");
    session.add("tool_start", json!({"call_id": "1"}));
    session.change("tool", &["b"]);
    let call = ChangeSelection::Call(session.add("tool_end", json!({"call_id": "1"})));
    let turn = session.replay.timeline.last_turn();
    let whole = session.replay.timeline.whole_session();

    session.add("tool_start", json!({"call_id": "1"}));
    session.change("tool", &["c"]);
    session.add("tool_end", json!({"call_id": "1"}));
    session.change("revert", &["b"]);
    session.prompt("three");
    session.change("tool", &["d"]);

    assert_eq!(session.selected(call), "b");
    assert_eq!(session.selected(turn), "b");
    assert_eq!(session.selected(whole), "a b");
    assert_eq!(session.selected(session.replay.timeline.last_turn()), "d");
    assert_eq!(session.selected(session.replay.timeline.whole_session()), "a b c b d");
}

#[test]
fn a_turns_selection_has_what_was_taken_back_in_its_files_and_ends_with_its_undo() {
    let mut session = Session::default();
    session.prompt("one");
    session.change("tool", &["a"]);
    session.prompt("two");
    let group = session.change("tool", &["b", "c"]);
    session.change("revert", &["a", "c"]);
    let turn = session.replay.timeline.last_turn();
    assert_eq!(session.selected(turn), "b c c");
    session.undo("undo", group, &["b"]);
    assert_eq!(session.selected(turn), "");
}
