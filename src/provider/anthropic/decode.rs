use serde_json::{Value, json};

use crate::message::{Block, Channel, Stop};
use crate::provider::accumulator::{Accumulator, extend_field, filled};
use crate::provider::failure::{Failure, FailureKind};

pub fn decode(frame: &Value, reply: &mut Accumulator) {
    let index = frame["index"].as_u64();
    match frame["type"].as_str() {
        Some("message_start") => {
            reply.served_by(&frame["message"]["model"]);
            reply.usage.merge(&frame["message"]["usage"]);
        }
        Some("content_block_start") => start_block(&frame["content_block"], index, reply),
        Some("content_block_delta") => read_delta(&frame["delta"], index, reply),
        Some("message_delta") => {
            reply.usage.merge(&frame["usage"]);
            reply.usage.is_final = true;
            read_stop(&frame["delta"], reply);
        }
        // A server that does not stream sends the whole message.
        Some("message") => {
            reply.served_by(&frame["model"]);
            reply.usage.merge(&frame["usage"]);
            let blocks = frame["content"].as_array().into_iter().flatten();
            for (block, index) in blocks.zip(0..) {
                start_block(block, Some(index), reply);
            }
            read_stop(frame, reply);
            reply.ended = true;
        }
        Some("message_stop") => reply.ended = true,
        _ if !frame["error"].is_null() => reply.fail(Failure::in_stream(frame)),
        _ => {}
    }
}

fn start_block(block: &Value, index: Option<u64>, reply: &mut Accumulator) {
    match block["type"].as_str() {
        Some("text") => {
            let at = reply.open(Channel::Text, index);
            for citation in block["citations"].as_array().into_iter().flatten() {
                cite(citation, at, reply);
            }
            reply.add(Channel::Text, index, &block["text"]);
        }
        Some("thinking") => {
            let at = reply.open(Channel::Reasoning, index);
            *reply.parts(at).1 =
                json!({"signature": block["signature"].as_str().unwrap_or_default()});
            reply.add(Channel::Reasoning, index, &block["thinking"]);
        }
        Some("redacted_thinking") => {
            let at = reply.open(Channel::Reasoning, index);
            *reply.parts(at).1 = json!({"data": block["data"]});
        }
        Some("server_tool_use" | "web_search_tool_result") => reply.keep_server_block(block, index),
        Some("tool_use") => {
            let at = reply.open(Channel::Arguments, index);
            reply.label(at, filled(&block["id"]), filled(&block["name"]));
            // Look-alike servers may send the input whole, here.
            if block["input"].as_object().is_some_and(|input| !input.is_empty()) {
                reply.append(at, &block["input"].to_string());
            }
        }
        _ => {}
    }
}

fn read_delta(delta: &Value, index: Option<u64>, reply: &mut Accumulator) {
    reply.add(Channel::Text, index, &delta["text"]);
    reply.add(Channel::Reasoning, index, &delta["thinking"]);
    if let Some(signature) = filled(&delta["signature"]) {
        let at = reply.slot(Channel::Reasoning, index);
        extend_field(reply.parts(at).1, "signature", signature);
    }
    if let Some(at) = reply.find(Channel::Text, index) {
        cite(&delta["citation"], at, reply);
    }
    // The provider's own tools stream input too, into blocks that are no calls of ours.
    let of_server = reply.find(Channel::Reasoning, index).filter(|_| reply.is_search);
    let block = reply.find(Channel::Arguments, index).or(of_server);
    if let Some((at, fragment)) = block.zip(filled(&delta["partial_json"])) {
        reply.append(at, fragment);
    }
}

fn cite(citation: &Value, at: usize, reply: &mut Accumulator) {
    if reply.is_search && citation.is_object() {
        match &mut reply.parts(at).1["citations"] {
            Value::Array(citations) => citations.push(citation.clone()),
            absent => *absent = json!([citation]),
        }
    }
}

fn read_stop(delta: &Value, reply: &mut Accumulator) {
    match filled(&delta["stop_reason"]) {
        Some("max_tokens") => {
            reply.stop = Some(Stop::Length);
            // Thinking that was cut off has no signature, and cannot be sent back.
            if let Some(Block::Reasoning { opaque, .. }) = reply.blocks.last_mut() {
                *opaque = Value::Null;
            }
        }
        Some("refusal") => {
            reply.stop = Some(Stop::Refusal);
            reply.usage.set("stop_details", &delta["stop_details"]);
        }
        Some("pause_turn") if reply.is_search => reply.stop = Some(Stop::Paused),
        Some(reason @ "model_context_window_exceeded") => {
            reply.fail(Failure::stopped(FailureKind::Overflow, reason))
        }
        Some(reason @ "schema_enforcement_failed") => {
            reply.fail(Failure::stopped(FailureKind::BadCall, reason))
        }
        _ => {}
    }
}
