//! A session's state, as a fold over its records. The fold does no I/O.

mod call_changes;
mod history;
mod open_call;
mod shed;
#[cfg(test)]
mod tests;
mod timeline;
mod views;

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use chrono::{DateTime, Utc};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::reader::{LogContents, visit};
use super::record::{
    Body, CallEnd, CallPurpose, CallStart, MissCause, ModelChoice, Outcome, Prefix, Record, Topic,
    Totals,
};
use crate::config::ModelName;
use crate::message::{visible_text, weight};
use crate::provider::Mend;
pub use history::summary_message;
use history::{Bookmark, History};
pub use open_call::OpenCall;
pub use timeline::{ChangeSelection, Group, Timeline};
pub use views::{View, Views};

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Replay {
    /// `None` until the log has a header.
    pub format: Option<u32>,
    /// These are the ids in the log's headers. A fork has its ancestors' before its own.
    pub lineage: Vec<String>,
    /// It no longer has what came before the last compaction.
    pub has_forgotten: bool,
    pub prefix: Option<Arc<Prefix>>,
    pub prefix_id: Option<Uuid>,
    pub prefix_bytes: usize,
    pub choice: Option<ModelChoice>,
    pub history: History,
    /// The latest note on each topic.
    pub notes: HashMap<Topic, String>,
    pub views: Views,
    mends: HashMap<String, Vec<Mend>>,
    pub timeline: Timeline,
    /// By prompt: the history, the notes and the views as they were before it.
    bookmarks: HashMap<Uuid, (Bookmark, HashMap<Topic, String>, usize)>,
    pub totals: Totals,
    pub totals_with_subagents: Totals,
    /// This is what counts against the session's budget.
    pub spent: Totals,
    /// An imported call has a number too, though it has no start.
    pub last_number: u64,
    pub last_call: Option<Arc<CallStart>>,
    /// The latest reply whose prompt was counted, and what has since broken the prefix it left.
    pub counted: Option<Counted>,
    pub breaks: Vec<(MissCause, String)>,
    /// How many messages the latest request for a reply had.
    sent_messages: usize,
    pub last_outcome: Option<Outcome>,
    /// The last reply was aborted after this much of its text.
    pub aborted_text: String,
    pub turn: Option<OpenTurn>,
    /// When `last_call` was sent, if it has not ended.
    pub call_open_since: Option<DateTime<Utc>>,
    /// A command of the user's that has started and not ended.
    pub running_line: Option<String>,
    /// When each tool call that has not ended started.
    pub running_tools: HashMap<String, DateTime<Utc>>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct OpenTurn {
    pub id: Uuid,
    pub started: DateTime<Utc>,
    pub totals: Totals,
    pub totals_with_subagents: Totals,
    pub denied_calls: u64,
    pub last_reply: Option<Arc<CallEnd>>,
    /// For each subagent of the turn, this is the number of its calls that the log has.
    pub subagents: IndexMap<String, usize>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Counted {
    pub start: Arc<CallStart>,
    pub end: Arc<CallEnd>,
    pub prompt: u64,
    pub messages: usize,
    /// When its cache entry was last written or renewed.
    pub used_at: DateTime<Utc>,
}

impl Replay {
    /// The last count, unless the history has been cut since.
    pub fn current_count(&self) -> Option<&Counted> {
        let is_cut = self
            .breaks
            .iter()
            .any(|(cause, _)| matches!(cause, MissCause::Compaction | MissCause::Rewind));
        self.counted.as_ref().filter(|_| !is_cut)
    }

    pub fn next_request_bytes(&self) -> usize {
        self.prefix_bytes + weight(&self.history.messages())
    }

    pub fn mends_for(&self, model: &ModelName) -> &[Mend] {
        self.mends.get(&model.to_string()).map_or(&[], Vec::as_slice)
    }

    pub fn of(records: &[Arc<Record>]) -> Self {
        let mut replay = Self::default();
        for record in records.iter() {
            replay.apply(record);
        }
        replay
    }

    /// Replays a log in memory that follows the active history, unless that has gone back past a
    /// compaction.
    pub fn load(log: &Path) -> Result<(Self, LogContents)> {
        let mut remember_until = 0;
        loop {
            let mut replay = Self::default();
            let mut going_back = 0;
            let mut is_stuck = false;
            let contents = visit(log, 0..u64::MAX, |record, offset| {
                if matches!(record.body, Body::CompactionUndone | Body::Rewind { .. }) {
                    going_back = offset;
                }
                is_stuck |= replay.has_forgotten_for(&record.body);
                if is_stuck {
                    return;
                }
                if offset > remember_until {
                    replay.apply_and_forget(&record);
                } else {
                    replay.apply(&record);
                }
            })?;
            if !is_stuck {
                return Ok((replay, contents));
            }
            remember_until = going_back;
        }
    }

    /// Whether the record goes back to something that has been forgotten.
    pub fn has_forgotten_for(&self, body: &Body) -> bool {
        self.has_forgotten
            && match body {
                Body::CompactionUndone => true,
                Body::Rewind { to } => !self.bookmarks.contains_key(to),
                _ => false,
            }
    }

    pub fn apply_and_forget(&mut self, record: &Record) {
        self.apply(record);
        if matches!(record.body, Body::Compaction(_)) {
            self.history.forget();
            self.views.forget_replaced();
            self.bookmarks = HashMap::new();
            self.has_forgotten = true;
        }
    }

    pub fn apply(&mut self, record: &Record) {
        // Any record of a turn opens it, in case its `turn_start` was lost.
        if let Some(id) =
            record.turn.filter(|&id| self.turn.as_ref().is_none_or(|turn| turn.id != id))
        {
            self.turn = Some(OpenTurn {
                id,
                started: record.ts,
                totals: Totals::default(),
                totals_with_subagents: Totals::default(),
                denied_calls: 0,
                last_reply: None,
                subagents: IndexMap::new(),
            });
        }
        self.timeline.apply(record);
        self.totals.add(&record.body);
        self.totals_with_subagents.add_with_subagents(&record.body);
        self.spent.add_spending(&record.body);
        if let Some(turn) = &mut self.turn {
            turn.totals.add(&record.body);
            turn.totals_with_subagents.add_with_subagents(&record.body);
            turn.denied_calls += u64::from(
                matches!(&record.body, Body::ToolEnd(tool) if tool.outcome == Outcome::Denied),
            );
        }
        match &record.body {
            Body::Session { format, session_id, .. } => {
                self.format = Some(*format);
                self.lineage.push(session_id.clone());
            }
            Body::Continued { format, .. } => self.format = Some(*format),
            Body::Prefix(prefix) => {
                if let Some(old) = self.prefix.replace(prefix.clone()) {
                    self.breaks.push((
                        MissCause::PrefixChanged,
                        format!("prefix changed: {}", old.differences(prefix).join(", ")),
                    ));
                }
                self.prefix_id = Some(record.id);
                self.prefix_bytes = prefix.weight();
                self.history.void_signed_reasoning();
            }
            Body::Compaction(compaction) => {
                self.history.compact(compaction);
                self.breaks.push((MissCause::Compaction, "compaction".into()));
            }
            Body::CompactionUndone => {
                self.history.undo_compaction();
                self.breaks.push((MissCause::Compaction, "compaction undone".into()));
            }
            Body::Masked { texts } => {
                self.history.mask(texts);
                self.breaks.push((MissCause::SecretMasked, "a secret was masked".into()));
            }
            Body::Mend { model, mend } => {
                mend.clone().add_to(self.mends.entry(model.to_string()).or_default())
            }
            Body::Subagent { session_id, .. } | Body::SubagentCall { session_id, .. } => {
                if let Some(turn) = &mut self.turn {
                    *turn.subagents.entry(session_id.clone()).or_default() +=
                        usize::from(matches!(record.body, Body::SubagentCall { .. }));
                }
            }
            Body::Model(choice) => self.choice = Some(choice.clone()),
            Body::TurnStart { .. }
            | Body::Hook(_)
            | Body::Checks(_)
            | Body::Commit(_)
            | Body::Review(_)
            | Body::Changes(_)
            | Body::Title { .. }
            | Body::Archive { .. } => {}
            Body::Note { topic, text } => {
                self.notes.insert(topic.clone(), text.clone());
                self.history.add_note(record.id, text);
            }
            Body::ShellStart { command } => self.running_line = Some(command.clone()),
            Body::Shell(line) if line.is_inline => self.running_line = None,
            Body::Shell(line) => {
                self.running_line = None;
                let note =
                    format!("The user ran a command:\n$ {}\n{}", line.command, line.result.text);
                self.history.add_note(record.id, &note);
            }
            Body::User(content) => {
                self.bookmarks.insert(
                    record.id,
                    (self.history.bookmark(), self.notes.clone(), self.views.bookmark()),
                );
                self.history.add_user(record.id, content);
                self.aborted_text.clear();
            }
            Body::Rewind { to } => {
                if let Some((bookmark, notes, views)) = self.bookmarks.remove(to) {
                    self.history.rewind(bookmark);
                    self.views.rewind(views);
                    self.breaks.push((MissCause::Rewind, "rewind".into()));
                    self.notes = notes;
                    self.last_outcome = None;
                }
            }
            Body::CallStart(call) => {
                // Format 1 kept this mend only in the shape.
                if call.shape.drop_stale_reasoning && call.shape.mends.is_empty() {
                    Mend::StaleReasoning
                        .add_to(self.mends.entry(call.shape.model.to_string()).or_default());
                }
                self.last_call = Some(call.clone());
                self.last_number = call.n;
                self.call_open_since = Some(record.ts);
                if call.purpose == CallPurpose::Reply {
                    self.history.mark_sent();
                    self.sent_messages = self.history.len();
                }
            }
            Body::CallEnd(call) => {
                self.call_open_since = None;
                self.last_number = call.n;
                self.count(call);
                if call.purpose == CallPurpose::Reply {
                    if let Some(turn) = &mut self.turn {
                        turn.last_reply = Some(call.clone());
                    }
                    self.aborted_text = if call.outcome == Outcome::Aborted {
                        visible_text(&call.content)
                    } else {
                        String::new()
                    };
                    self.history.add_reply(record.id, call);
                }
            }
            Body::ToolStart { call_id, .. } => {
                self.running_tools.insert(call_id.clone(), record.ts);
            }
            Body::ToolEnd(tool) => {
                self.running_tools.remove(&tool.call_id);
                self.history.add_result(record.id, tool);
            }
            Body::TurnEnd(end) => {
                self.turn = None;
                self.call_open_since = None;
                self.running_tools.clear();
                self.last_outcome = Some(end.outcome.clone());
                self.history.mark_sent();
            }
        }
        self.views.apply(&record.body);
    }

    fn count(&mut self, end: &Arc<CallEnd>) {
        let Some((prompt, start)) = end.usage.prompt.zip(self.last_call.clone()) else { return };
        match (end.purpose, &mut self.counted) {
            (CallPurpose::Reply, counted) => {
                *counted = Some(Counted {
                    start,
                    end: end.clone(),
                    prompt,
                    messages: self.sent_messages,
                    used_at: end.sent_at,
                });
                self.breaks.clear();
            }
            (CallPurpose::KeepWarm, Some(counted)) => counted.used_at = end.sent_at,
            _ => {}
        }
    }
}
