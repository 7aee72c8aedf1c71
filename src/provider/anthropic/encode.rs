use http::HeaderValue;
use serde_json::{Value, json};

use crate::config::Fields;
use crate::message::{Assistant, Block, Content, Message};
use crate::provider::call_ids::{CallIds, plain_name};
use crate::provider::request::{ModelRequest, arguments_object, object};
use crate::provider::search::SERVER_BLOCK;

pub const THINKING_BINDING_BETA: HeaderValue =
    HeaderValue::from_static("thinking-binding-controls-2026-08-01");

/// The wire requires a cap, even for a model that crab knows nothing of.
const DEFAULT_MAX_OUTPUT: u64 = 16_000;

pub fn encode(request: &ModelRequest, body: &mut Fields) {
    body.insert("max_tokens".into(), request.shape.max_output.unwrap_or(DEFAULT_MAX_OUTPUT).into());
    if request.shape.drop_stale_reasoning {
        let thinking = body.entry("thinking").or_insert(json!({"type": "adaptive"}));
        if thinking.is_object() && !is_off(thinking, request) {
            thinking["block_binding"] = json!({"prefix_mismatch_behavior": "drop_block"});
        }
    }
    let tools = request.tools.iter().map(|tool| {
        json!({"name": tool.name, "description": tool.description, "input_schema": tool.parameters})
    });
    body.insert("tools".into(), tools.collect());
    let mut system = json!({"type": "text", "text": request.system});
    mark_for_cache(&mut system, request);
    body.insert("system".into(), json!([system]));
    // With thinking off there is no asking for stale blocks to be dropped, so none is sent.
    let omits_reasoning = request.shape.drop_stale_reasoning && is_off(&body["thinking"], request);
    body.insert("messages".into(), messages(request, omits_reasoning));
}

fn is_off(thinking: &Value, request: &ModelRequest) -> bool {
    thinking["type"] == "disabled"
        || (request.shape.encoder > 1 && thinking["type"] == "between_tools")
}

fn messages(request: &ModelRequest, omits_reasoning: bool) -> Value {
    let mut ids = CallIds::new(request.shape);
    let mut turns: Vec<(&str, Vec<Value>)> = Vec::new();
    let mut history = request.messages.iter().peekable();
    let mut errors_images = Vec::new();
    while let Some(message) = history.next() {
        let (role, mut blocks) = match message {
            Message::User(content) => ("user", content_blocks(request, content)),
            Message::Assistant(reply) => {
                ("assistant", reply_blocks(request, reply, omits_reasoning, &mut ids))
            }
            Message::ToolResult(result) => {
                let mut block =
                    json!({"type": "tool_result", "tool_use_id": ids.of_result(&result.call_id)});
                let mut content = content_blocks(request, &result.content);
                // An error holds text only, so its images follow the results.
                if result.is_error && request.shape.encoder > 1 {
                    errors_images.extend(content.drain(..content.len() - 1));
                }
                block["content"] = match content.as_mut_slice() {
                    [text] => text["text"].take(),
                    blocks => blocks.iter_mut().map(Value::take).collect(),
                };
                if result.is_error {
                    block["is_error"] = true.into();
                }
                ("user", vec![block])
            }
        };
        if !matches!(history.peek(), Some(Message::ToolResult(_))) {
            blocks.append(&mut errors_images);
        }
        match turns.last_mut() {
            Some((last_role, last_blocks)) if *last_role == role => last_blocks.extend(blocks),
            _ => turns.push((role, blocks)),
        }
    }
    // Where the previous request ended is marked too: a breakpoint looks back only 20 blocks.
    for (_, blocks) in turns.iter_mut().rev().filter(|(role, _)| *role == "user").take(2) {
        if let Some(block) = blocks.last_mut() {
            mark_for_cache(block, request);
        }
    }
    let message = |(role, blocks): (&str, Vec<Value>)| object!("role": role, "content": blocks);
    turns.into_iter().map(message).collect()
}

fn mark_for_cache(block: &mut Value, request: &ModelRequest) {
    // No later request starts as a search's does.
    if request.shape.search.is_some() {
        return;
    }
    block["cache_control"] = json!({"type": "ephemeral"});
    if request.shape.long_cache {
        block["cache_control"]["ttl"] = "1h".into();
    }
}

fn content_blocks(request: &ModelRequest, content: &Content) -> Vec<Value> {
    let (text, images) = request.split(content);
    let images = images.iter().map(|image| {
        let source =
            json!({"type": "base64", "media_type": image.media_type, "data": image.base64});
        object!("type": "image", "source": source)
    });
    images.chain([object!("type": "text", "text": text)]).collect()
}

fn reply_blocks<'a>(
    request: &ModelRequest,
    reply: &'a Assistant,
    omits_reasoning: bool,
    ids: &mut CallIds<'a>,
) -> Vec<Value> {
    let is_own = request.is_own(reply);
    let block = |block: &'a Block| match block {
        Block::Text { text, .. } if text.trim().is_empty() => None,
        Block::Text { text, .. } => Some(json!({"type": "text", "text": text})),
        Block::Reasoning { text, opaque } if let Some(own) = opaque.get(SERVER_BLOCK) => {
            let mut own = own.clone();
            if let Some((fields, input)) = own.as_object_mut().zip(text.parse::<Value>().ok()) {
                fields.insert("input".into(), input);
            }
            Some(own)
        }
        Block::Reasoning { opaque, .. }
            if omits_reasoning || !is_own || reply.stale || opaque.is_null() =>
        {
            None
        }
        Block::Reasoning { text, opaque } => Some(match opaque.get("data") {
            Some(data) => json!({"type": "redacted_thinking", "data": data}),
            None => json!({"type": "thinking", "thinking": text, "signature": opaque["signature"]}),
        }),
        Block::ToolCall(call) => Some(object!(
            "type": "tool_use",
            "id": ids.assign(call, is_own),
            "name": plain_name(call),
            "input": arguments_object(call),
        )),
    };
    reply.blocks.iter().filter_map(block).collect()
}
