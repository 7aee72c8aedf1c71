//! Folds a session's records and deltas into what an editor shows.

use std::path::PathBuf;

use agent_client_protocol_schema::v1::{
    self as acp, ContentChunk, Cost, Diff, SessionNotification, SessionUpdate, ToolCallLocation,
    ToolCallStatus, ToolCallUpdate, ToolCallUpdateFields, ToolKind, UsageUpdate,
};

use super::peer::Peer;
use crate::config;
use crate::log::{Body, CallEnd, CallPurpose, Outcome, ToolEnd, Totals};
use crate::message::{Block, Channel, ToolCall, tool_calls, visible_text};
use crate::project::Project;
use crate::text::figures::to_float;

pub struct Updates {
    pub calls: Vec<OpenCall>,
    pub totals: Totals,
    pub window: Option<u64>,
    peer: Peer,
    session: String,
    project: Project,
    purpose: CallPurpose,
    /// This many bytes of the current reply's text, and of its reasoning, have been sent.
    sent: [usize; 2],
    context_tokens: u64,
}

#[derive(Clone)]
pub struct OpenCall {
    /// Some models use the same ids in every reply, so this has the reply's number too.
    pub id: String,
    pub kind: ToolKind,
    pub subject: String,
    pub path: Option<PathBuf>,
    id_in_log: String,
}

impl Updates {
    pub fn new(peer: Peer, session: String, project: Project) -> Self {
        let (calls, totals, window, purpose, sent, context_tokens) = Default::default();
        Self { calls, totals, window, peer, session, project, purpose, sent, context_tokens }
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
            _ if self.purpose != CallPurpose::Reply => return,
            Channel::Text => (&mut self.sent[0], SessionUpdate::AgentMessageChunk),
            Channel::Reasoning => (&mut self.sent[1], SessionUpdate::AgentThoughtChunk),
            Channel::Arguments => return,
        };
        let new = text.get(sent.saturating_sub(offset)..).unwrap_or_default();
        *sent += new.len();
        if !new.is_empty() {
            self.send(update(chunk(new.into())));
        }
    }

    /// The editor has shown a live prompt itself, so only a stored one is sent.
    pub fn replay(&mut self, body: &Body) {
        match body {
            Body::User(prompt) => {
                self.send(SessionUpdate::UserMessageChunk(chunk(prompt.text.clone())))
            }
            Body::CallEnd(call) if call.outcome != Outcome::Ok => {}
            other => self.show(other),
        }
    }

    pub fn apply(&mut self, body: &Body) {
        self.totals.add_with_subagents(body);
        self.show(body);
        if matches!(body, Body::CallEnd(_) | Body::SubagentCall { .. }) {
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

    fn show(&mut self, body: &Body) {
        match body {
            Body::CallStart(start) => self.purpose = start.purpose,
            Body::CallEnd(call) if call.purpose == CallPurpose::Reply => self.end_reply(call),
            Body::ToolStart { call_id, .. } => self.change_call(
                call_id,
                ToolCallUpdateFields::new().status(ToolCallStatus::InProgress),
            ),
            Body::ToolEnd(end) => self.end_call(end),
            Body::Compaction(compaction) => self.remark(&compaction.describe()),
            Body::Hook(run) => {
                for text in run.describe().iter() {
                    self.remark(text);
                }
            }
            Body::Changes(changes) => {
                for it in changes.checkpoint.warning().iter() {
                    self.remark(it);
                }
            }
            Body::Mend { model, mend } => self.remark(&format!("{model} {}", mend.describe())),
            Body::Rewind { .. } => self.remark("the conversation goes on from an earlier prompt"),
            _ => {}
        }
    }

    fn end_reply(&mut self, reply: &CallEnd) {
        let reasoning = reply.content.iter().filter_map(|block| match block {
            Block::Reasoning { text, .. } => Some(&**text),
            _ => None,
        });
        self.purpose = CallPurpose::Reply;
        self.stream(Channel::Reasoning, 0, &reasoning.collect::<String>());
        self.stream(Channel::Text, 0, &visible_text(&reply.content));
        if let (Outcome::Error(why), 1..) = (&reply.outcome, std::mem::take(&mut self.sent)[0]) {
            self.remark(&format!("the text above is from a call that failed ({why})"));
        }
        if let Some(prompt) = reply.usage.prompt {
            self.context_tokens = prompt.saturating_add(reply.usage.completion.unwrap_or(0));
        }
        for call in tool_calls(&reply.content) {
            self.announce(call, reply.n);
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
            Some(config::ToolKind::Fetch) => ToolKind::Fetch,
            _ => ToolKind::Other,
        };
        let path =
            text("path").filter(|_| kind != ToolKind::Other).map(|it| self.project.locate(it).path);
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
        self.calls.push(OpenCall { id, kind, subject, path, id_in_log: call.id.clone() });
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
