//! What a session's records mean to a reader. Every front end shows these entries in its own way,
//! and none works them out again.

mod entry;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use uuid::Uuid;

use super::record::{Body, CallEnd, CallPurpose, Changes, Record, Topic};
use crate::message::Block;
pub use entry::{
    EndedTool, FileChanges, LoggedReply, Remark, RemarkTopic, TranscriptEntry, reasoning_in,
};

/// The fold keeps no entries, so it stays small however long the log is.
#[derive(Default)]
pub struct Transcript {
    has_prefix: bool,
    /// The latest call to the model was for this.
    purpose: CallPurpose,
    last_reply: Arc<[Block]>,
    is_line_running: bool,
    /// This is the last warning about a change, and its turn.
    last_warning: Option<(Option<Uuid>, String)>,
}

impl Transcript {
    /// For a reader that starts in the middle of a log, after its first prefix.
    pub fn midway() -> Self {
        Self { has_prefix: true, ..Self::default() }
    }

    /// Whether the text that streams now is a reply's, and not a summary's or the like.
    pub fn is_replying(&self) -> bool {
        self.purpose == CallPurpose::Reply
    }

    /// Returns `None` for a record that a reader has no use for.
    pub fn apply<'a>(&mut self, record: &'a Record) -> Option<TranscriptEntry<'a>> {
        let entry = match &record.body {
            Body::TurnStart { .. } => TranscriptEntry::TurnStarted,
            Body::User(prompt) => TranscriptEntry::Prompt(prompt),
            Body::CallStart(start) => {
                self.purpose = start.purpose;
                TranscriptEntry::CallStarted(start.purpose)
            }
            Body::CallEnd(call) => self.end_call(call),
            Body::ToolStart { call_id, .. } => TranscriptEntry::ToolStarted { call_id },
            Body::ToolEnd(end) => {
                TranscriptEntry::ToolEnded(EndedTool::new(end, self.last_reply.clone()))
            }
            Body::TurnEnd(end) => TranscriptEntry::TurnEnded(end),
            Body::ShellStart { command } => {
                self.is_line_running = true;
                TranscriptEntry::LineStarted { command, is_in_turn: record.turn.is_some() }
            }
            Body::Shell(line) => {
                let has_start = std::mem::take(&mut self.is_line_running);
                TranscriptEntry::LineEnded { line, has_start }
            }
            Body::Changes(changes) => {
                TranscriptEntry::Changes(self.note_changes(record.turn, changes))
            }
            Body::Compaction(compaction) => TranscriptEntry::Compaction(compaction),
            Body::Rewind { to } => {
                self.is_line_running = false;
                TranscriptEntry::Rewind { to: *to }
            }
            other => TranscriptEntry::Remark(self.remark_on(other)?),
        };
        Some(entry)
    }

    fn end_call<'a>(&mut self, call: &'a CallEnd) -> TranscriptEntry<'a> {
        if call.purpose != CallPurpose::Reply {
            return TranscriptEntry::SideCall(call);
        }
        self.purpose = CallPurpose::Reply;
        self.last_reply = call.content.clone();
        self.is_line_running = false;
        TranscriptEntry::Reply(LoggedReply { call })
    }

    fn note_changes<'a>(&mut self, turn: Option<Uuid>, changes: &'a Changes) -> FileChanges<'a> {
        let checkpoint = &changes.checkpoint;
        let warning = checkpoint.warning();
        let mut is_warning_repeated = false;
        if let Some(text) = &warning {
            let latest = Some((turn, text.clone()));
            is_warning_repeated = latest == self.last_warning;
            self.last_warning = latest;
        }
        FileChanges { checkpoint, warning, is_warning_repeated }
    }

    fn remark_on(&mut self, body: &Body) -> Option<Remark> {
        let (topic, text) = match body {
            Body::Prefix(_) if !self.has_prefix => {
                self.has_prefix = true;
                return None;
            }
            Body::Prefix(_) => {
                (RemarkTopic::Prefix, "the system prompt or the tools change here".into())
            }
            Body::Mend { model, mend } => {
                (RemarkTopic::Mend, format!("{model} {}", mend.describe()))
            }
            Body::Note { topic: Topic::Landing, text } => {
                (RemarkTopic::Landing, text.lines().next().unwrap_or_default().into())
            }
            Body::Note { topic: Topic::Update, text } => {
                (RemarkTopic::Update, text.lines().next().unwrap_or_default().into())
            }
            Body::Checks(run) if run.is_superseded => return None,
            Body::Checks(run) => {
                let is_of_review = run.is_of_review;
                // A review's failures were shown while it waited.
                let text = if is_of_review { run.headline() } else { run.describe() };
                (RemarkTopic::Checks { verdict: run.verdict(), is_of_review }, text)
            }
            Body::Commit(commit) => (RemarkTopic::Commit, commit.describe()),
            Body::Hook(run) => (RemarkTopic::Hook(run.outcome.clone()), run.describe()?),
            Body::CompactionUndone => {
                (RemarkTopic::CompactionUndone, "the last compaction is undone".into())
            }
            _ => return None,
        };
        Some(Remark { topic, text })
    }
}
