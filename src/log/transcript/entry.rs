//! The things that happen in a session. They borrow from their records, so no long text is copied.

use std::sync::Arc;

use uuid::Uuid;

use crate::checkpoints::Checkpoint;
use crate::log::record::{
    CallEnd, CallPurpose, CheckVerdict, Compaction, Outcome, ShellLine, ToolEnd, TurnEnd,
};
use crate::message::{Block, Content, ToolCall, tool_calls, visible_text};

pub enum TranscriptEntry<'a> {
    TurnStarted,
    Prompt(&'a Arc<Content>),
    CallStarted(CallPurpose),
    Reply(LoggedReply<'a>),
    /// A call to the model that has a bill and is no part of the conversation, such as a summary.
    SideCall(&'a CallEnd),
    ToolStarted {
        call_id: &'a str,
    },
    ToolEnded(EndedTool<'a>),
    TurnEnded(&'a TurnEnd),
    /// A shell line of the user's own, of a custom command or of a task's set-up.
    LineStarted {
        command: &'a str,
        is_in_turn: bool,
    },
    LineEnded {
        line: &'a ShellLine,
        /// Format 1 did not always log the start of a line.
        has_start: bool,
    },
    Changes(FileChanges<'a>),
    Compaction(&'a Compaction),
    /// The conversation goes back to just before the prompt with this id.
    Rewind {
        to: Uuid,
    },
    Remark(Remark),
}

/// What the model has said. It stands as an answer only if the call went well.
pub struct LoggedReply<'a> {
    pub call: &'a CallEnd,
}

pub struct EndedTool<'a> {
    pub end: &'a ToolEnd,
    /// This is the reply that made the call.
    reply: Arc<[Block]>,
}

pub struct FileChanges<'a> {
    pub checkpoint: &'a Checkpoint,
    /// This says what cannot be undone.
    pub warning: Option<String>,
    /// The turn's last warning said the same, as one command after another often does.
    pub is_warning_repeated: bool,
}

/// A line in crab's own words.
#[derive(Debug, PartialEq)]
pub struct Remark {
    pub topic: RemarkTopic,
    pub text: String,
}

#[derive(Debug, PartialEq)]
pub enum RemarkTopic {
    Checks { verdict: CheckVerdict, is_of_review: bool },
    Commit,
    CompactionUndone,
    Hook(Outcome),
    Landing,
    Mend,
    Prefix,
    Update,
}

impl LoggedReply<'_> {
    pub fn has_succeeded(&self) -> bool {
        self.call.outcome == Outcome::Ok
    }

    pub fn text(&self) -> String {
        visible_text(&self.call.content)
    }

    pub fn reasoning(&self) -> String {
        reasoning_in(&self.call.content)
    }

    pub fn tool_calls(&self) -> impl Iterator<Item = &ToolCall> {
        tool_calls(&self.call.content)
    }
}

impl<'a> EndedTool<'a> {
    pub(super) fn new(end: &'a ToolEnd, reply: Arc<[Block]>) -> Self {
        Self { end, reply }
    }

    /// It is empty if the reply that made the call was not among the records.
    pub fn subject(&self) -> String {
        let call = tool_calls(&self.reply).find(|call| call.id == self.end.call_id);
        call.map(ToolCall::subject).unwrap_or_default()
    }
}

pub fn reasoning_in(blocks: &[Block]) -> String {
    let texts = blocks.iter().filter_map(|block| match block {
        Block::Reasoning { text, .. } => Some(text.as_str()),
        _ => None,
    });
    texts.collect()
}
