use serde_json::{Value, json};

use super::*;
use crate::log::record::Outcome;
use crate::message::ToolCall;

/// Returns the stored sample of a record of this type, with some fields changed.
fn record(kind: &str, changes: Value) -> Record {
    let lines = include_str!("../record/records.jsonl").lines();
    let mut samples = lines.map(|line| serde_json::from_str::<Value>(line).unwrap());
    let mut sample = samples.find(|sample| sample["type"] == kind).unwrap();
    for (name, value) in changes.as_object().unwrap() {
        sample[name] = value.clone();
    }
    serde_json::from_value(sample).unwrap()
}

fn sample(kind: &str) -> Record {
    record(kind, json!({}))
}

fn remark(transcript: &mut Transcript, record: &Record) -> Option<Remark> {
    match transcript.apply(record)? {
        TranscriptEntry::Remark(remark) => Some(remark),
        _ => panic!("{record:?} is more than a remark"),
    }
}

fn reply_that_runs(command: &str, purpose: CallPurpose) -> Record {
    let call = ToolCall {
        id: "call_1_0".into(),
        name: "bash".into(),
        arguments: json!({"command": command}).to_string(),
        ..ToolCall::default()
    };
    let Body::CallEnd(stored) = sample("call_end").body else { panic!() };
    let content = [Block::ToolCall(call)].into();
    Record::new(None, Body::CallEnd(CallEnd { content, purpose, ..CallEnd::clone(&stored) }.into()))
}

#[test]
fn only_a_change_of_prefix_is_remarked_on() {
    let mut transcript = Transcript::default();
    assert_eq!(remark(&mut transcript, &sample("prefix")), None);
    assert_eq!(remark(&mut transcript, &sample("prefix")).unwrap().topic, RemarkTopic::Prefix);
    assert!(remark(&mut Transcript::midway(), &sample("prefix")).is_some());
}

#[test]
fn what_is_only_for_the_model_or_the_books_is_no_entry() {
    let idle_hook = record("hook", json!({"effects": []}));
    let others = ["session", "model", "note", "masked", "subagent_call"].map(sample);
    for record in others.iter().chain([&idle_hook]) {
        assert!(Transcript::default().apply(record).is_none(), "{record:?}");
    }
}

#[test]
fn a_remark_has_a_topic_and_one_line() {
    for (record, topic, text) in [
        (sample("commit"), RemarkTopic::Commit, "committed 1 file as 0d7c37a2: Raise the price"),
        (
            record("note", json!({"topic": "landing", "text": "landed tea\nRead it again."})),
            RemarkTopic::Landing,
            "landed tea",
        ),
        (
            record("hook", json!({"command": "no", "outcome": "denied", "effects": ["said no"]})),
            RemarkTopic::Hook(Outcome::Denied),
            "the prompt hook `no` said no",
        ),
    ] {
        let expected = Remark { topic, text: text.into() };
        assert_eq!(remark(&mut Transcript::default(), &record), Some(expected));
    }
}

#[test]
fn a_tools_end_has_the_subject_from_the_last_reply() {
    let end = sample("tool_end");
    let subject = |transcript: &mut Transcript| match transcript.apply(&end) {
        Some(TranscriptEntry::ToolEnded(tool)) => tool.subject(),
        _ => panic!(),
    };
    let mut transcript = Transcript::default();
    assert_eq!(subject(&mut transcript), "");
    // Some models use the same id in every reply.
    transcript.apply(&reply_that_runs("first", CallPurpose::Reply));
    transcript.apply(&reply_that_runs("second", CallPurpose::Reply));
    transcript.apply(&reply_that_runs("aside", CallPurpose::Aside));
    assert_eq!(subject(&mut transcript), "second");
}

#[test]
fn a_summary_is_no_reply() {
    let mut transcript = Transcript::default();
    transcript.apply(&record("call_start", json!({"purpose": "summary"})));
    assert!(!transcript.is_replying());
    let summary = record("call_end", json!({"purpose": "summary"}));
    assert!(matches!(transcript.apply(&summary), Some(TranscriptEntry::SideCall(_))));

    transcript.apply(&sample("call_start"));
    assert!(transcript.is_replying());
    let end = sample("call_end");
    let Some(TranscriptEntry::Reply(reply)) = transcript.apply(&end) else { panic!() };
    assert_eq!(reply.text(), "Tea is dearer.");
}

#[test]
fn a_line_that_ends_says_whether_its_start_was_seen() {
    let has_start = |before: &[&str]| {
        let mut transcript = Transcript::default();
        for kind in before {
            transcript.apply(&sample(kind));
        }
        matches!(
            transcript.apply(&sample("shell")),
            Some(TranscriptEntry::LineEnded { has_start: true, .. })
        )
    };
    assert!(has_start(&["shell_start", "changes"]));
    assert!(!has_start(&[]));
    assert!(!has_start(&["shell_start", "shell"]));
    assert!(!has_start(&["shell_start", "rewind"]));
}

#[test]
fn a_warning_counts_as_repeated_only_within_its_turn() {
    let mut transcript = Transcript::default();
    let mut is_repeated = |changes: Value| match transcript.apply(&record("changes", changes)) {
        Some(TranscriptEntry::Changes(changes)) => changes.is_warning_repeated,
        _ => panic!(),
    };
    assert!(!is_repeated(json!({"gap": "the disk is full"})));
    assert!(!is_repeated(json!({})));
    assert!(is_repeated(json!({"gap": "the disk is full"})));
    assert!(!is_repeated(json!({"gap": "the disk is full", "turn": Uuid::nil()})));
}
