//! Turns a session's transcript and deltas into what an editor shows.

use std::path::PathBuf;

use agent_client_protocol_schema::v1::{
    self as acp, ContentChunk, Cost, Diff, SessionNotification, SessionUpdate, ToolCallLocation,
    ToolCallStatus, ToolCallUpdate, ToolCallUpdateFields, ToolKind, UsageUpdate,
};

use super::peer::Peer;
use crate::config;
use crate::log::{
    Body, CallEnd, FileChanges, LoggedReply, Outcome, Record, Remark, RemarkTopic, ToolEnd, Totals,
    Transcript, TranscriptEntry,
};
use crate::message::{Channel, ToolCall};
use crate::project::Project;
use crate::text::figures::to_float;

pub struct Updates {
    pub calls: Vec<AnnouncedCall>,
    pub totals: Totals,
    pub window: Option<u64>,
    peer: Peer,
    session: String,
    project: Project,
    transcript: Transcript,
    /// This many bytes of the current reply's text have been sent.
    sent_text: usize,
    sent_reasoning: usize,
    context_tokens: u64,
}

#[derive(Clone)]
pub struct AnnouncedCall {
    /// Some models use the same ids in every reply, so this has the reply's number too.
    pub id: String,
    pub kind: ToolKind,
    pub subject: String,
    pub path: Option<PathBuf>,
    id_in_log: String,
}

impl Updates {
    pub fn new(peer: Peer, session: String, project: Project) -> Self {
        Self {
            calls: Vec::new(),
            totals: Totals::default(),
            window: None,
            peer,
            session,
            project,
            transcript: Transcript::default(),
            sent_text: 0,
            sent_reasoning: 0,
            context_tokens: 0,
        }
    }

    pub fn send(&self, update: SessionUpdate) {
        self.peer.notify("session/update", SessionNotification::new(self.session.clone(), update));
    }

    /// crab's own words go with the reasoning, so that they are seen and never taken for the
    /// answer.
    pub fn remark(&self, text: &str) {
        self.send(SessionUpdate::AgentThoughtChunk(chunk(format!("\n\ncrab: {text}\n\n"))));
    }

    pub fn stream(&mut self, channel: Channel, offset: usize, text: &str) {
        let (sent, update): (_, fn(_) -> _) = match channel {
            _ if !self.transcript.is_replying() => return,
            Channel::Text => (&mut self.sent_text, SessionUpdate::AgentMessageChunk),
            Channel::Reasoning => (&mut self.sent_reasoning, SessionUpdate::AgentThoughtChunk),
            Channel::Arguments => return,
        };
        let new = text.get(sent.saturating_sub(offset)..).unwrap_or_default();
        *sent += new.len();
        if !new.is_empty() {
            self.send(update(chunk(new.into())));
        }
    }

    /// The editor has shown a live prompt itself, so only a stored one is sent.
    pub fn replay(&mut self, record: &Record) {
        match self.transcript.apply(record) {
            Some(TranscriptEntry::Prompt(prompt)) => {
                self.send(SessionUpdate::UserMessageChunk(chunk(prompt.text.clone())));
            }
            Some(TranscriptEntry::Reply(reply)) if !reply.has_succeeded() => {}
            Some(entry) => self.show(entry),
            None => {}
        }
    }

    pub fn apply(&mut self, record: &Record) {
        self.totals.add_with_subagents(&record.body);
        if let Some(entry) = self.transcript.apply(record) {
            self.show(entry);
        }
        if matches!(record.body, Body::CallEnd(_) | Body::SubagentCall { .. }) {
            self.send_usage();
        }
    }

    /// A cost that leaves out unpriced calls is not sent. The protocol has only 0 for an unknown
    /// window.
    pub fn send_usage(&self) {
        let cost = to_float(self.totals.cost).filter(|_| self.totals.unpriced_calls == 0);
        let usage = UsageUpdate::new(self.context_tokens, self.window.unwrap_or(0));
        self.send(SessionUpdate::UsageUpdate(usage.cost(cost.map(|it| Cost::new(it, "USD")))));
    }

    fn show(&mut self, entry: TranscriptEntry) {
        match entry {
            TranscriptEntry::Reply(reply) => self.end_reply(&reply),
            TranscriptEntry::ToolStarted { call_id } => {
                let fields = ToolCallUpdateFields::new().status(ToolCallStatus::InProgress);
                self.change_call(call_id, fields);
            }
            TranscriptEntry::ToolEnded(tool) => self.end_call(tool.end),
            TranscriptEntry::Compaction(compaction) => self.remark(&compaction.describe()),
            TranscriptEntry::Remark(Remark {
                topic: RemarkTopic::Hook(_) | RemarkTopic::Checks { .. } | RemarkTopic::Mend,
                text,
            })
            | TranscriptEntry::Changes(FileChanges { warning: Some(text), .. }) => {
                self.remark(&text)
            }
            TranscriptEntry::Rewind { .. } => {
                self.remark("the conversation goes on from an earlier prompt")
            }
            _ => {}
        }
    }

    fn end_reply(&mut self, reply: &LoggedReply) {
        let CallEnd { n, outcome, usage, .. } = reply.call;
        self.stream(Channel::Reasoning, 0, &reply.reasoning());
        self.stream(Channel::Text, 0, &reply.text());
        if let Outcome::Error(why) = outcome
            && self.sent_text > 0
        {
            self.remark(&format!("the text above is from a call that failed ({why})"));
        }
        self.sent_text = 0;
        self.sent_reasoning = 0;
        if let Some(prompt) = usage.prompt {
            self.context_tokens = prompt.saturating_add(usage.completion.unwrap_or(0));
        }
        for call in reply.tool_calls() {
            self.announce(call, *n);
        }
    }

    fn announce(&mut self, call: &ToolCall, reply: u64) {
        let arguments = call.parsed_or_raw_arguments();
        let subject = call.subject();
        let text = |key: &str| arguments.get(key).and_then(|it| it.as_str());
        let kind = match call.kind() {
            Some(config::ToolKind::Read) => ToolKind::Read,
            Some(config::ToolKind::Edit) => ToolKind::Edit,
            Some(config::ToolKind::Search) => ToolKind::Search,
            Some(config::ToolKind::Shell) => ToolKind::Execute,
            Some(config::ToolKind::Fetch | config::ToolKind::WebSearch) => ToolKind::Fetch,
            _ => ToolKind::Other,
        };
        let path = text("path")
            .or(text("file_path"))
            .filter(|_| kind != ToolKind::Other)
            .map(|it| self.project.locate(it).path);
        let new_text = text("new_string").or(text("content")).filter(|_| kind == ToolKind::Edit);
        let diff = path
            .clone()
            .zip(new_text)
            .map(|(path, new)| Diff::new(path, new).old_text(text("old_string").map(String::from)));
        let id = format!("{reply}-{}", call.id);
        let announcement = acp::ToolCall::new(id.clone(), format!("{} {subject}", call.name))
            .kind(kind)
            .locations(path.iter().map(ToolCallLocation::new).collect())
            .content(diff.into_iter().map(Into::into).collect())
            .raw_input(arguments);
        self.send(SessionUpdate::ToolCall(announcement));
        self.calls.push(AnnouncedCall { id, kind, subject, path, id_in_log: call.id.clone() });
    }

    /// An edit that has been written goes on showing its diff.
    fn end_call(&mut self, end: &ToolEnd) {
        let has_run = matches!(end.outcome, Outcome::Ok | Outcome::PartlyApplied);
        let status = if has_run { ToolCallStatus::Completed } else { ToolCallStatus::Failed };
        let content = end.wrote.is_none().then(|| vec![end.result.text.clone().into()]);
        self.change_call(&end.call_id, ToolCallUpdateFields::new().status(status).content(content));
        self.calls.retain(|call| call.id_in_log != end.call_id);
    }

    fn change_call(&self, id_in_log: &str, fields: ToolCallUpdateFields) {
        if let Some(call) = self.calls.iter().find(|call| call.id_in_log == id_in_log) {
            self.send(SessionUpdate::ToolCallUpdate(ToolCallUpdate::new(call.id.clone(), fields)));
        }
    }
}

fn chunk(text: String) -> ContentChunk {
    ContentChunk::new(text.into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::acp::peer::FakeEditor;

    #[test]
    fn text_that_comes_again_is_sent_once() {
        let folder = tempfile::tempdir().unwrap();
        let editor = FakeEditor::new();
        let mut updates =
            Updates::new(editor.peer.clone(), "s".into(), Project::scratch(folder.path()));
        updates.stream(Channel::Reasoning, 0, "Hm.");
        updates.stream(Channel::Text, 0, "Tea");
        updates.stream(Channel::Text, 0, "Tea is");
        updates.stream(Channel::Text, 3, " is");
        updates.stream(Channel::Arguments, 0, "{}");
        let sent = editor.read();
        let texts: Vec<_> =
            sent.iter().map(|it| &it["params"]["update"]["content"]["text"]).collect();
        assert_eq!(texts, ["Hm.", "Tea", " is"]);
    }
}
