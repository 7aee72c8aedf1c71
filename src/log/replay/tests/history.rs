//! What the model is sent after rewinds, compactions and lost lines.

use serde_json::json;
use uuid::Uuid;

use super::Session;
use crate::log::record::Topic;
use crate::log::replay::{Replay, summary_message};
use crate::message::{Message, visible_text};

impl Session {
    /// A whole turn, whose reply is its prompt in capitals.
    fn exchange(&mut self, text: &str) -> Uuid {
        let prompt = self.prompt(text);
        self.add("call_start", json!({}));
        self.add("call_end", json!({"content": [{"type": "text", "text": text.to_uppercase()}]}));
        self.add("turn_end", json!({}));
        prompt
    }

    fn call_tools(&mut self, ids: &[&str]) {
        let call = |id| json!({"type": "tool_call", "id": id, "name": "read", "arguments": "{}"});
        let calls: Vec<_> = ids.iter().map(call).collect();
        self.add("call_end", json!({"content": calls}));
    }

    fn end_tool(&mut self, id: &str, result: &str) {
        self.add("tool_end", json!({"call_id": id, "result": {"text": result}}));
    }

    fn note(&mut self, text: &str) {
        self.add("note", json!({"topic": "environment", "text": text}));
    }

    /// Returns the message that then stands for what came before `first_kept`.
    fn summarize(&mut self, summary: &str, first_kept: Uuid) -> String {
        let fields = json!({"summary": summary, "first_kept": first_kept, "carried": null});
        self.add("compaction", fields);
        summary_message(summary)
    }

    fn undo_compaction(&mut self) {
        self.add("compaction_undone", json!({}));
    }

    fn texts(&self) -> Vec<String> {
        texts_of(&self.replay)
    }

    /// Replays it from a file, as resuming does.
    fn loaded(&self) -> Replay {
        let lines: String = self.records.iter().map(|it| json!(it).to_string() + "\n").collect();
        let log = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&log, lines).unwrap();
        Replay::load(log.path()).unwrap().0
    }
}

fn texts_of(replay: &Replay) -> Vec<String> {
    let text = |message: Message| match message {
        Message::User(content) => content.text.clone(),
        Message::Assistant(reply) => visible_text(&reply.blocks),
        Message::ToolResult(result) => format!("{}: {}", result.call_id, result.content.text),
    };
    replay.history.messages().into_iter().map(text).collect()
}

#[test]
fn a_rewind_takes_back_the_history_and_the_notes_but_not_the_cost() {
    let mut session = Session::default();
    session.exchange("one");
    session.note("Monday");
    let second = session.exchange("two");
    session.note("Tuesday");
    session.exchange("three");
    assert!(session.replay.current_count().is_some());

    session.rewind(second);
    assert_eq!(session.texts(), ["one", "ONE", "<note>Monday</note>"]);
    assert_eq!(session.replay.notes[&Topic::Environment], "Monday");
    assert_eq!(session.replay.totals.cost_text(), "$0.0090");
    assert!(session.replay.current_count().is_none());

    session.exchange("again");
    assert_eq!(session.texts(), ["one", "ONE", "<note>Monday</note>\n\nagain", "AGAIN"]);
    assert_eq!(session.replay.current_count().unwrap().messages, 3);
}

#[test]
fn a_rewind_to_an_unknown_prompt_changes_nothing() {
    let mut session = Session::default();
    session.exchange("one");
    session.rewind(Uuid::nil());
    assert_eq!(session.texts(), ["one", "ONE"]);
    assert_eq!(session.replay.timeline.prompts.len(), 1);
}

#[test]
fn compactions_are_undone_one_at_a_time() {
    let mut session = Session::default();
    session.exchange("one");
    let second = session.exchange("two");
    let early = session.summarize("early", second);
    let third = session.exchange("three");
    let late = session.summarize("late", third);
    assert_eq!(session.texts(), [&*late, "three", "THREE"]);

    session.undo_compaction();
    assert_eq!(session.texts(), [&*early, "two", "TWO", "three", "THREE"]);
    session.undo_compaction();
    assert_eq!(session.texts(), ["one", "ONE", "two", "TWO", "three", "THREE"]);
    assert!(!session.replay.history.is_compacted());
}

#[test]
fn a_rewind_undoes_only_the_compactions_after_its_prompt() {
    let mut session = Session::default();
    session.exchange("one");
    let second = session.exchange("two");
    let summary = session.summarize("early", second);
    let third = session.exchange("three");
    session.rewind(third);
    assert_eq!(session.texts(), [&*summary, "two", "TWO"]);
    session.rewind(second);
    assert_eq!(session.texts(), ["one", "ONE"]);
}

#[test]
fn shedding_cuts_old_results_until_it_is_undone() {
    let long = "x".repeat(1_000);
    let mut session = Session::default();
    let mut last_prompt = Uuid::nil();
    for id in ["old", "new"] {
        last_prompt = session.prompt(&long);
        session.call_tools(&[id]);
        session.end_tool(id, &long);
    }
    let whole = session.texts();
    let shed = json!({"stage": "shed", "summary": null, "first_kept": last_prompt});
    session.add("compaction", shed);

    let mut expected = whole.clone();
    expected[2] = format!(
        "old: {}… [crab removed 880 bytes to save room; if you need them, run the tool again for \
         just that part]",
        &long[..120]
    );
    assert_eq!(session.texts(), expected);
    assert_eq!(texts_of(&session.loaded()), expected);
    session.undo_compaction();
    assert_eq!(session.texts(), whole);
}

#[test]
fn loading_forgets_what_was_compacted_unless_the_log_goes_back_to_it() {
    let mut session = Session::default();
    session.exchange("one");
    let second = session.exchange("two");
    let summary = session.summarize("early", second);
    let loaded = session.loaded();
    assert!(loaded.has_forgotten);
    assert_eq!(texts_of(&loaded), [&*summary, "two", "TWO"]);

    session.undo_compaction();
    assert_eq!(texts_of(&session.loaded()), ["one", "ONE", "two", "TWO"]);

    session.summarize("again", second);
    session.rewind(second);
    assert_eq!(texts_of(&session.loaded()), ["one", "ONE"]);
}

#[test]
fn every_call_gets_one_result_and_a_note_waits_for_the_last() {
    let mut session = Session::default();
    session.prompt("go");
    session.call_tools(&["a", "b"]);
    session.note("meanwhile");
    session.end_tool("b", "found");
    session.end_tool("b", "repeated");
    session.end_tool("never called", "stray");
    session.prompt("next");
    assert_eq!(
        session.texts(),
        ["go", "", "b: found", "a: This result was lost.", "<note>meanwhile</note>\n\nnext"]
    );
}

#[test]
fn only_a_finished_reply_joins_the_history() {
    let mut session = Session::default();
    session.prompt("go");
    session.add("call_end", json!({"purpose": "summary"}));
    session.add("call_end", json!({"outcome": "error: HTTP 500"}));
    let content = json!([{"type": "text", "text": "Half a"}]);
    session.add("call_end", json!({"outcome": "aborted", "content": content}));
    assert_eq!(session.texts(), ["go"]);
    assert_eq!(session.replay.aborted_text, "Half a");
    assert!(session.replay.history.awaits_reply());
}
