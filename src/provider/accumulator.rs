//! Builds one reply from a stream's frames, however the provider chose to cut it up.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use super::failure::{Failure, FailureKind};
use super::search::SERVER_BLOCK;
use super::usage::{Metering, UsageReport};
use super::{anthropic, chat, responses};
use crate::config::Wire;
use crate::message::{Block, Channel, Stop, ToolCall};
use crate::text::figures;

pub const MAX_REPLY_BYTES: usize = 8_000_000;
const MAX_BLOCKS: usize = 1_000;

/// What came of a call. A failed one keeps its text and its usage, but never a tool call.
#[derive(Debug)]
pub struct ModelReply {
    pub blocks: Vec<Block>,
    pub served_model: Option<String>,
    pub metering: Metering,
    pub ending: Result<Stop, Failure>,
}

pub struct Accumulator {
    wire: Wire,
    /// The blocks of the provider's own tool are kept.
    pub is_search: bool,
    /// The last piece of a reasoning summary was of this item, and this part of it.
    pub(super) summary_part: Option<[Option<u64>; 2]>,
    pub(super) blocks: Vec<Block>,
    /// From a provider's index to a place in `blocks`.
    pub(super) slots: HashMap<u64, usize>,
    pub(super) usage: UsageReport,
    pub(super) stop: Option<Stop>,
    /// The wire's own end marker has come.
    pub(super) ended: bool,
    think_tags: chat::ThinkTags,
    served_model: Option<String>,
    failure: Option<Failure>,
    deltas: Vec<(Channel, String)>,
    bytes: usize,
}

impl Accumulator {
    pub fn new(wire: Wire) -> Self {
        Self {
            wire,
            is_search: false,
            summary_part: None,
            blocks: Vec::new(),
            slots: HashMap::new(),
            usage: UsageReport::default(),
            stop: None,
            ended: false,
            think_tags: chat::ThinkTags::default(),
            served_model: None,
            failure: None,
            deltas: Vec::new(),
            bytes: 0,
        }
    }

    /// Takes one event's data, and returns what it added to the reply.
    pub fn read(&mut self, data: &str) -> Vec<(Channel, String)> {
        let data = data.trim();
        // Some servers leave out the blank line between events, which joins their data.
        let mut frames = serde_json::Deserializer::from_str(data).into_iter::<Value>();
        while let Some(frame) = frames.next() {
            match (frame, self.wire) {
                (Ok(frame), Wire::Chat) => chat::decode(&frame, self),
                (Ok(frame), Wire::Anthropic) => anthropic::decode(&frame, self),
                (Ok(frame), Wire::Responses) => responses::decode(&frame, self),
                (Err(_), _) => self.read_other(data[frames.byte_offset()..].trim()),
            }
        }
        if self.bytes > MAX_REPLY_BYTES || self.blocks.len() > MAX_BLOCKS {
            let size = figures::size(MAX_REPLY_BYTES as u64);
            let problem = format!("the reply is over the limit of {size} or {MAX_BLOCKS} parts");
            self.fail(Failure::new(FailureKind::Permanent, problem));
        }
        std::mem::take(&mut self.deltas)
    }

    fn read_other(&mut self, data: &str) {
        if data == "[DONE]" {
            self.ended |= self.wire == Wire::Chat;
        } else if data.starts_with('{') && !self.is_complete() {
            // It may have held a piece of a call, which must not run without it.
            let problem = format!("the stream broke off in an event: {data}");
            self.fail(Failure::new(FailureKind::Temporary, problem));
        }
    }

    /// Nothing that matters can follow.
    pub fn is_over(&self) -> bool {
        self.ended || self.failure.is_some()
    }

    fn is_complete(&self) -> bool {
        self.ended || (self.wire == Wire::Chat && self.stop.is_some())
    }

    /// The first failure is the cause; later ones follow from it.
    pub fn fail(&mut self, failure: Failure) {
        self.failure.get_or_insert(failure);
    }

    /// A connection that breaks after the answer is whole costs, at most, the usage.
    pub fn disconnect(&mut self, failure: Failure) {
        if !self.is_complete() {
            self.fail(failure);
        }
    }

    pub fn finish(mut self) -> ModelReply {
        self.add_tagged_text("", true);
        self.disconnect(Failure::new(
            FailureKind::Temporary,
            "the stream ended before the reply did",
        ));
        self.usage.is_final |= self.is_complete();
        let metering = self.usage.metering(self.wire, &self.blocks);
        let failed = self.failure.is_some();
        let may_be_unfinished = self.wire != Wire::Responses || self.stop == Some(Stop::Length);
        self.blocks.retain(|block| match block {
            Block::Text { text, .. } => !text.is_empty(),
            Block::Reasoning { text, opaque } => !text.is_empty() || !opaque.is_null(),
            Block::ToolCall(call) => {
                let is_real = !call.name.is_empty() || !call.arguments.is_empty();
                is_real && !failed && (may_be_unfinished || !call.opaque.is_null())
            }
        });
        let has_calls = make_ids_distinct(&mut self.blocks);
        let stop = match self.stop {
            Some(stop @ (Stop::Length | Stop::Refusal | Stop::Paused)) => stop,
            _ if has_calls => Stop::ToolUse,
            _ => Stop::EndTurn,
        };
        let ending = self.failure.map_or(Ok(stop), Err);
        ModelReply { blocks: self.blocks, served_model: self.served_model, metering, ending }
    }

    pub(super) fn served_by(&mut self, model: &Value) {
        if let Some(model) = filled(model) {
            self.served_model = Some(model.into());
        }
    }

    pub(super) fn open(&mut self, channel: Channel, index: Option<u64>) -> usize {
        self.blocks.push(match channel {
            Channel::Text => Block::Text { text: String::new(), opaque: Value::Null },
            Channel::Reasoning => Block::Reasoning { text: String::new(), opaque: Value::Null },
            Channel::Arguments => Block::ToolCall(ToolCall::default()),
        });
        let at = self.blocks.len() - 1;
        if let Some(index) = index {
            self.slots.insert(index, at);
        }
        at
    }

    /// Keeps a block of the provider's own tool. Like reasoning, it is only for the provider.
    pub(super) fn keep_server_block(&mut self, block: &Value, index: Option<u64>) {
        if self.is_search {
            let at = self.open(Channel::Reasoning, index);
            self.bytes += block.to_string().len();
            self.parts(at).1[SERVER_BLOCK] = block.clone();
        }
    }

    /// The block that a fragment belongs to: by its index, else the last of its kind.
    pub(super) fn find(&self, channel: Channel, index: Option<u64>) -> Option<usize> {
        let is_of_kind = |block: &Block| channel_of(block) == channel;
        match index {
            Some(index) => {
                self.slots.get(&index).copied().filter(|&at| is_of_kind(&self.blocks[at]))
            }
            None => self.blocks.iter().rposition(is_of_kind),
        }
    }

    pub(super) fn slot(&mut self, channel: Channel, index: Option<u64>) -> usize {
        self.find(channel, index).unwrap_or_else(|| self.open(channel, index))
    }

    pub(super) fn append(&mut self, at: usize, fragment: &str) {
        if !fragment.is_empty() {
            self.parts(at).0.push_str(fragment);
            self.bytes += fragment.len();
            self.deltas.push((channel_of(&self.blocks[at]), fragment.into()));
        }
    }

    /// Appends a fragment, if there is one, to the block that it belongs to.
    pub(super) fn add(&mut self, channel: Channel, index: Option<u64>, fragment: &Value) {
        if let Some(fragment) = filled(fragment) {
            let at = self.slot(channel, index);
            self.append(at, fragment);
        }
    }

    /// For text that may start with reasoning in tags.
    pub(super) fn add_tagged_text(&mut self, fragment: &str, is_last: bool) {
        for (channel, text) in self.think_tags.push(fragment, is_last) {
            self.add(channel, None, &text.into());
        }
    }

    pub(super) fn parts(&mut self, at: usize) -> (&mut String, &mut Value) {
        self.blocks[at].parts()
    }

    pub(super) fn call(&self, at: usize) -> Option<&ToolCall> {
        match &self.blocks[at] {
            Block::ToolCall(call) => Some(call),
            _ => None,
        }
    }

    /// Sets whichever of a call's id and name are given.
    pub(super) fn label(&mut self, at: usize, id: Option<&str>, name: Option<&str>) {
        if let Block::ToolCall(call) = &mut self.blocks[at] {
            if let Some(id) = id {
                call.id = id.into();
            }
            if let Some(name) = name {
                call.name = name.into();
            }
        }
    }
}

pub(super) fn channel_of(block: &Block) -> Channel {
    match block {
        Block::Text { .. } => Channel::Text,
        Block::Reasoning { .. } => Channel::Reasoning,
        Block::ToolCall(_) => Channel::Arguments,
    }
}

/// Providers say "nothing" with a missing field, a null or an empty string.
pub(super) fn filled(value: &Value) -> Option<&str> {
    value.as_str().filter(|text| !text.is_empty())
}

/// Adds `fragment` to the string at `key`, making it if need be.
pub(super) fn extend_field(object: &mut Value, key: &str, fragment: &str) {
    match &mut object[key] {
        Value::String(text) => text.push_str(fragment),
        other => *other = fragment.into(),
    }
}

/// Returns whether there are any calls.
fn make_ids_distinct(blocks: &mut [Block]) -> bool {
    let mut seen = HashSet::new();
    for (place, block) in blocks.iter_mut().enumerate() {
        if let Block::ToolCall(call) = block {
            while call.id.is_empty() || !seen.insert(call.id.clone()) {
                call.id += &format!("call_{place}");
            }
        }
    }
    !seen.is_empty()
}
