//! The messages that the model sees. They pair up even if the log has lost a line.

use std::collections::VecDeque;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::shed::{shed, shed_for_summary};
use crate::log::record::{CallEnd, Compaction, Excerpt, MaskedText, Masks, Outcome, ToolEnd};
use crate::message::{
    Assistant, Block, Content, Message, ToolCall, ToolResult, tool_calls, visible_text,
};

const LONGEST_IN_NOTE: usize = 4_000;
/// An import gives other agents' calls these names. The list is fixed, since it decides what the
/// logged requests held.
const IMPORTED_TOOLS: [&str; 8] =
    ["read", "write", "edit", "bash", "grep", "glob", "agent", "fetch"];

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct History {
    /// Every message as it was, until it is forgotten. A compaction changes only the view of them,
    /// so it can be undone.
    entries: Vec<HeldMessage>,
    views: Vec<View>,
    masks: Masks,
    /// The last reply's calls that still await a result, in order.
    pub unanswered: VecDeque<ToolCall>,
    /// The last message holds only notes, and has not been sent.
    notes_are_open: bool,
    /// Nothing may come between calls and their results, so these wait for the last result.
    waiting_notes: Vec<(Uuid, String)>,
    /// The last reply was another agent's, and called these tools that crab lacks. Each is told of
    /// in a note.
    foreign_calls: Vec<ToolCall>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct HeldMessage {
    message: Message,
    /// The record that began it. A result has none, so it is never parted from its call.
    record: Option<Uuid>,
    is_shed: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct View {
    /// Stands for the entries before `start`.
    summary: Option<Message>,
    start: usize,
    shed_until: usize,
    /// The results before this entry were shed without their ends.
    ends_kept_from: usize,
    /// How many entries there were when it was made.
    made_at: usize,
}

/// A point in the history, just before a prompt.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Bookmark {
    entries: usize,
    /// The notes that the prompt would have joined.
    notes: Option<HeldMessage>,
}

impl History {
    pub fn messages(&self) -> Vec<Message> {
        self.through(&self.view())
    }

    pub fn len(&self) -> usize {
        let view = self.view();
        usize::from(view.summary.is_some()) + self.entries.len() - view.start
    }

    pub fn is_compacted(&self) -> bool {
        !self.views.is_empty()
    }

    pub fn has_masks(&self) -> bool {
        !self.masks.is_empty()
    }

    pub fn has_summary(&self) -> bool {
        self.view().summary.is_some()
    }

    /// Where a compaction may start keeping: each step's place in the messages, and its record.
    pub fn steps(&self) -> Vec<(usize, Uuid)> {
        let view = self.view();
        let placed = (usize::from(view.summary.is_some())..).zip(&self.entries[view.start..]);
        placed.filter_map(|(place, entry)| Some((place, entry.record?))).collect()
    }

    /// The messages as they would be after `compaction`.
    pub fn preview(&self, compaction: &Compaction) -> Vec<Message> {
        self.through(&self.view_after(compaction))
    }

    pub fn excerpt(&self, excerpt: &Excerpt) -> Vec<Message> {
        let user = |text: &Option<String>| {
            text.as_ref().map(|text| Message::User(Content::text(text).into()))
        };
        let chosen =
            self.messages().into_iter().take(excerpt.messages.end).skip(excerpt.messages.start);
        let chosen = chosen
            .map(|message| if excerpt.is_shed { shed_for_summary(&message) } else { message });
        user(&excerpt.before).into_iter().chain(chosen).chain(user(&excerpt.after)).collect()
    }

    /// The last reply's calls that have ended, each with its result.
    pub fn last_step(&self) -> Vec<(&ToolCall, &ToolResult)> {
        let mut results = Vec::<&ToolResult>::new();
        for entry in self.entries.iter().rev() {
            match &entry.message {
                Message::ToolResult(result) => results.push(result),
                Message::User(_) => {}
                Message::Assistant(reply) => {
                    let result_of =
                        |call: &ToolCall| results.iter().copied().find(|it| it.call_id == call.id);
                    return tool_calls(&reply.blocks)
                        .filter_map(|call| Some((call, result_of(call)?)))
                        .collect();
                }
            }
        }
        Vec::new()
    }

    /// Whether the model has yet to answer the last message.
    pub fn awaits_reply(&self) -> bool {
        let last = self.entries[self.view().start..].last();
        last.map_or(self.has_summary(), |entry| !matches!(entry.message, Message::Assistant(_)))
    }

    pub(super) fn compact(&mut self, compaction: &Compaction) {
        self.mark_sent();
        self.views.push(self.view_after(compaction));
        self.void_signed_reasoning();
    }

    /// Lets go of all that the model no longer sees. Only the log can then undo a compaction.
    pub(super) fn forget(&mut self) {
        let view = self.view();
        self.entries.drain(..view.start);
        for (at, entry) in (view.start..view.shed_until).zip(&mut self.entries) {
            if !entry.is_shed {
                entry.message = shed(&entry.message, at >= view.ends_kept_from);
                entry.is_shed = true;
            }
        }
        self.views = vec![View { summary: view.summary, ..View::default() }];
    }

    pub(super) fn mask(&mut self, texts: &[MaskedText]) {
        self.masks.add(texts);
        self.void_signed_reasoning();
    }

    pub(super) fn undo_compaction(&mut self) {
        self.views.pop();
        self.void_signed_reasoning();
    }

    pub(super) fn bookmark(&mut self) -> Bookmark {
        self.answer_lost_calls();
        let notes = self.entries.last().filter(|_| self.notes_are_open).cloned();
        Bookmark { entries: self.entries.len() - usize::from(notes.is_some()), notes }
    }

    pub(super) fn rewind(&mut self, Bookmark { entries, notes }: Bookmark) {
        self.unanswered.clear();
        self.waiting_notes.clear();
        self.entries.truncate(entries);
        self.views.retain(|view| view.made_at <= self.entries.len());
        self.notes_are_open = notes.is_some();
        self.entries.extend(notes);
    }

    pub(super) fn add_note(&mut self, record: Uuid, note: &str) {
        if !self.unanswered.is_empty() {
            return self.waiting_notes.push((record, note.into()));
        }
        self.add_user(record, &Arc::new(Content::text(format!("<note>{note}</note>"))));
        self.notes_are_open = true;
    }

    /// Notes join the prompt after them: some chat templates refuse two user messages in a row.
    pub(super) fn add_user(&mut self, record: Uuid, content: &Arc<Content>) {
        self.answer_lost_calls();
        let content = &with_files_inlined(content);
        match self.entries.last_mut() {
            Some(HeldMessage { message: Message::User(notes), .. }) if self.notes_are_open => {
                let text = format!("{}\n\n{}", notes.text, content.text);
                *notes =
                    Arc::new(Content { images: content.images.clone(), ..Content::text(text) });
            }
            _ => self.entries.push(HeldMessage {
                message: Message::User(content.clone()),
                record: Some(record),
                is_shed: false,
            }),
        }
        self.notes_are_open = false;
    }

    /// What has been sent never changes.
    pub(super) fn mark_sent(&mut self) {
        self.answer_lost_calls();
        self.notes_are_open = false;
    }

    pub(super) fn add_reply(&mut self, record: Uuid, call: &CallEnd) {
        self.mark_sent();
        if call.outcome != Outcome::Ok {
            return;
        }
        let mut blocks = call.content.clone();
        self.foreign_calls.clear();
        if call.model.imported_from().is_some() {
            let is_foreign = |call: &ToolCall| !IMPORTED_TOOLS.contains(&&*call.name);
            self.foreign_calls.extend(tool_calls(&blocks).filter(|call| is_foreign(call)).cloned());
            let is_kept =
                |block: &&Block| !matches!(block, Block::ToolCall(call) if is_foreign(call));
            blocks = blocks.iter().filter(is_kept).cloned().collect();
        }
        let calls: VecDeque<ToolCall> = tool_calls(&blocks).cloned().collect();
        if calls.is_empty() && visible_text(&call.content).trim().is_empty() {
            return;
        }
        if self.len() == 0 {
            self.add_user(Uuid::nil(), &Content::text("(This prompt was lost.)").into());
        }
        let reply = Assistant { blocks, model: call.model.clone(), wire: call.wire, stale: false };
        self.entries.push(HeldMessage {
            message: Message::Assistant(reply),
            record: Some(record),
            is_shed: false,
        });
        self.unanswered = calls;
    }

    pub(super) fn add_result(&mut self, record: Uuid, tool: &ToolEnd) {
        if let Some(at) = self.unanswered.iter().position(|call| call.id == tool.call_id) {
            self.unanswered.remove(at);
            let is_error = !matches!(tool.outcome, Outcome::Ok | Outcome::PartlyApplied);
            self.push_result(tool.call_id.clone(), tool.result.clone(), is_error);
            self.add_waiting_notes();
        } else if let Some(call) = self.foreign_calls.iter().find(|call| call.id == tool.call_id) {
            let [given, result] = [&call.arguments, &tool.result.text].map(|text| {
                let end = text.floor_char_boundary(LONGEST_IN_NOTE);
                format!("{}{}", &text[..end], if end < text.len() { "… (cut)" } else { "" })
            });
            self.add_note(
                record,
                &format!(
                    "You used a tool that you no longer have, with {given}\nIts result: {result}"
                ),
            );
        }
    }

    pub(super) fn void_signed_reasoning(&mut self) {
        for entry in &mut self.entries {
            if let Message::Assistant(reply) = &mut entry.message {
                reply.stale = true;
            }
        }
    }

    fn view(&self) -> View {
        self.views.last().cloned().unwrap_or_default()
    }

    fn view_after(&self, compaction: &Compaction) -> View {
        let view = self.view();
        let made_at = self.entries.len();
        let is_first_kept =
            |entry: &HeldMessage| entry.record.is_some() && entry.record == compaction.first_kept;
        let kept = self
            .entries
            .iter()
            .rposition(is_first_kept)
            .filter(|&at| at >= view.start)
            .unwrap_or(made_at);
        match &compaction.summary {
            Some(summary) => {
                let text =
                    summary_message(summary) + compaction.carried.as_deref().unwrap_or_default();
                View {
                    summary: Some(Message::User(Content::text(text).into())),
                    start: kept,
                    made_at,
                    ..view
                }
            }
            None => {
                let shed_until = kept.max(view.shed_until);
                let ends_kept_from =
                    if compaction.keeps_ends { view.ends_kept_from } else { shed_until };
                View { shed_until, ends_kept_from, made_at, ..view }
            }
        }
    }

    fn through(&self, view: &View) -> Vec<Message> {
        let shown = |(at, entry): (usize, &HeldMessage)| {
            if at < view.shed_until && !entry.is_shed {
                shed(&entry.message, at >= view.ends_kept_from)
            } else {
                entry.message.clone()
            }
        };
        view.summary
            .iter()
            .cloned()
            .chain(self.entries.iter().enumerate().skip(view.start).map(shown))
            .map(|message| self.masks.put_on(message))
            .collect()
    }

    fn answer_lost_calls(&mut self) {
        while let Some(call) = self.unanswered.pop_front() {
            self.push_result(call.id, Arc::new(Content::text("This result was lost.")), true);
        }
        self.add_waiting_notes();
    }

    fn add_waiting_notes(&mut self) {
        for (record, note) in std::mem::take(&mut self.waiting_notes) {
            self.add_note(record, &note);
        }
    }

    fn push_result(&mut self, call_id: String, content: Arc<Content>, is_error: bool) {
        self.entries.push(HeldMessage {
            message: Message::ToolResult(ToolResult { call_id, content, is_error }),
            record: None,
            is_shed: false,
        });
    }
}

fn with_files_inlined(content: &Arc<Content>) -> Arc<Content> {
    if content.files.is_empty() {
        return content.clone();
    }
    let files = content
        .files
        .iter()
        .map(|file| format!("<file path={:?}>\n{}\n</file>\n\n", file.name, file.text));
    Content {
        images: content.images.clone(),
        ..Content::text(files.collect::<String>() + &content.text)
    }
    .into()
}

pub fn summary_message(summary: &str) -> String {
    format!(
        "<note>The earlier conversation was replaced by your own summary of it:\n{summary}</note>"
    )
}
