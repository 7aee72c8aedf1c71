//! A request's body, as a function of the records before it, and ways of looking into one.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use indexmap::IndexMap;

use super::record::{Body, Excerpt, Prefix, Record};
use super::replay::Replay;
use crate::message::{Block, Message, tool_calls};
use crate::project::Attachments;
use crate::provider::{ENCODER_VERSION, ModelRequest, Shape};
use crate::text::sha256;

pub fn body(
    state: &Replay,
    shape: &Shape,
    excerpt: Option<&Excerpt>,
    attachments: &Attachments,
) -> String {
    with(state, shape, excerpt, attachments, |request| request.encode())
}

/// Gathers a request, and lends it to `work`.
pub fn with<T>(
    state: &Replay,
    shape: &Shape,
    excerpt: Option<&Excerpt>,
    attachments: &Attachments,
    work: impl FnOnce(&ModelRequest) -> T,
) -> T {
    let messages =
        &excerpt.map_or_else(|| state.history.messages(), |excerpt| state.history.excerpt(excerpt));
    let images = messages.iter().filter(|_| shape.images).flat_map(Message::images);
    let images: HashMap<String, String> = images
        .filter_map(|image| Some((image.sha256.clone(), attachments.base64(image)?)))
        .collect();
    let prefix = state.prefix.clone().unwrap_or_default();
    work(&ModelRequest {
        shape,
        system: &prefix.system_text(),
        tools: &prefix.tools,
        messages,
        images: &images,
    })
}

/// The exact body of call `n`.
pub fn rebuild(records: &[Arc<Record>], n: u64, attachments: &Attachments) -> Result<String> {
    let start = records.iter().enumerate().find_map(|(at, record)| match &record.body {
        Body::CallStart(start) if start.n == n => Some((at, start)),
        _ => None,
    });
    let is_imported = |record: &Arc<Record>| {
        record.is_imported() && matches!(&record.body, Body::CallEnd(call) if call.n == n)
    };
    ensure!(!records.iter().any(is_imported), "call {n} is imported, and its request is not known");
    let (at, start) = start
        .with_context(|| format!("the session has no model call {n}; `crab trace` lists them"))?;
    ensure!(
        start.shape.encoder <= ENCODER_VERSION,
        "call {n} was encoded by a newer crab, and cannot be rebuilt"
    );
    let body =
        body(&Replay::of(&records[..=at]), &start.shape, start.excerpt.as_ref(), attachments);
    ensure!(
        sha256(&body) == start.sha256,
        "call {n} cannot be rebuilt exactly: the log or an image in it has changed"
    );
    Ok(body)
}

/// The name of an image in the history whose file has been deleted.
pub fn lost_image(state: &Replay, attachments: &Attachments) -> Option<String> {
    state
        .history
        .messages()
        .iter()
        .flat_map(Message::images)
        .find(|image| !attachments.has(image))
        .map(|image| image.name.clone())
}

/// What the next request would hold, in bytes by part.
pub fn parts(prefix: &Prefix, state: &Replay) -> IndexMap<String, usize> {
    let mut parts: IndexMap<String, usize> =
        prefix.system.iter().map(|part| (part.source.clone(), part.text.len())).collect();
    let mut add = |part: &str, bytes: usize| *parts.entry(part.into()).or_default() += bytes;
    add("the tools", prefix.tools_weight());
    let messages = state.history.messages();
    let mut names = HashMap::new();
    for (at, message) in messages.iter().enumerate() {
        match message {
            Message::User(content) if at == 0 && state.history.has_summary() => {
                add("the summary", content.text.len())
            }
            Message::User(content) => add("prompts and notes", content.text.len()),
            Message::ToolResult(result) => add(
                &format!("results of {}", names.get(&result.call_id).unwrap_or(&"tools")),
                result.content.text.len(),
            ),
            Message::Assistant(reply) => {
                names.extend(tool_calls(&reply.blocks).map(|call| (&call.id, &*call.name)));
                for block in reply.blocks.iter() {
                    match block {
                        Block::Text { text, .. } => add("replies", text.len()),
                        Block::Reasoning { text, .. } => add("reasoning", text.len()),
                        Block::ToolCall(call) => add("tool calls", call.arguments.len()),
                    };
                }
            }
        }
    }
    parts
}
