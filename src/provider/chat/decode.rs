use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::message::{Channel, Stop};
use crate::provider::accumulator::{Accumulator, extend_field, filled};
use crate::provider::failure::{Failure, FailureKind};

pub fn decode(frame: &Value, reply: &mut Accumulator) {
    let choice = &frame["choices"][0];
    reply.served_by(&frame["model"]);
    for usage in [&frame["x_groq"]["usage"], &choice["usage"], &frame["usage"]] {
        reply.usage.merge(usage);
    }
    for beside_usage in ["service_tier", "timings"] {
        reply.usage.set(beside_usage, &frame[beside_usage]);
    }
    // A server that does not stream sends the whole message.
    let is_whole =
        choice["delta"].is_null() && choice["message"].is_object() && reply.blocks.is_empty();
    read_delta(&choice[if is_whole { "message" } else { "delta" }], reply);
    reply.ended |= is_whole;
    let has_error =
        |holder: &&Value| holder["error"].is_object() || filled(&holder["error"]).is_some();
    let holder = [frame, &frame[0], choice, &frame["x_groq"]].into_iter().find(has_error);
    if let Some(holder) = holder.or((frame["object"] == "error").then_some(frame)) {
        reply.fail(Failure::in_stream(holder));
        reply.usage.is_final |= frame["usage"].is_object();
    }
    read_finish(choice, reply);
}

fn read_delta(delta: &Value, reply: &mut Accumulator) {
    read_reasoning(delta, reply);
    // Text that is held back in case it starts a tag must not end up behind a call.
    let is_last = delta["tool_calls"].get(0).is_some() || delta["function_call"].is_object();
    reply.add_tagged_text(delta["content"].as_str().unwrap_or_default(), is_last);
    for part in delta["content"].as_array().into_iter().flatten() {
        read_content_part(part, reply);
    }
    reply.add(Channel::Text, None, &delta["refusal"]);
    for fragment in delta["tool_calls"].as_array().into_iter().flatten() {
        read_call(fragment, reply);
    }
    if delta["function_call"].is_object() {
        read_call(&json!({"function": delta["function_call"]}), reply);
    }
}

/// Some hosts send the same reasoning in several fields; it counts once.
fn read_reasoning(delta: &Value, reply: &mut Accumulator) {
    let mut fields = ["reasoning_content", "reasoning", "reasoning_text"].into_iter();
    let plain = fields.find_map(|field| Some((field, filled(&delta[field])?)));
    if let Some((field, text)) = plain {
        think(reply, field, text);
    }
    for detail in
        delta["reasoning_details"].as_array().into_iter().flatten().filter(|d| d.is_object())
    {
        let at = reply.slot(Channel::Reasoning, None);
        let opaque = reply.parts(at).1;
        let is_only_source = opaque["field"].is_null();
        match &mut opaque["reasoning_details"] {
            Value::Array(details) => join_detail(details, detail),
            absent => *absent = json!([detail]),
        }
        if let Some(text) =
            filled(&detail["text"]).or(filled(&detail["summary"])).filter(|_| is_only_source)
        {
            reply.append(at, text);
        }
    }
}

fn think(reply: &mut Accumulator, field: &str, text: &str) -> usize {
    let at = reply.slot(Channel::Reasoning, None);
    reply.parts(at).1["field"] = field.into();
    reply.append(at, text);
    at
}

/// Text and summaries arrive in pieces; encrypted details are each whole.
fn join_detail(details: &mut Vec<Value>, detail: &Value) {
    let continues = |last: &&mut Value| {
        matches!(detail["type"].as_str(), Some("reasoning.text" | "reasoning.summary"))
            && ["type", "index"].iter().all(|key| last[key] == detail[key])
            && filled(&last["signature"]).is_none()
    };
    let Some(last) = details.last_mut().filter(continues) else {
        return details.push(detail.clone());
    };
    for (key, value) in detail.as_object().into_iter().flatten() {
        match (key.as_str(), value) {
            ("text" | "summary", Value::String(piece)) => extend_field(last, key, piece),
            (_, Value::Null) => {}
            _ => last[key] = value.clone(),
        }
    }
}

fn read_content_part(part: &Value, reply: &mut Accumulator) {
    if part["type"] != "thinking" {
        return reply.add(Channel::Text, None, &part["text"]);
    }
    let pieces = part["thinking"].as_array().into_iter().flatten().map(|piece| &piece["text"]);
    let text: String = pieces.chain([&part["thinking"]]).filter_map(Value::as_str).collect();
    let at = think(reply, "content", &text);
    if let Some(signature) = filled(&part["signature"]) {
        reply.parts(at).1["signature"] = signature.into();
    }
}

fn read_call(fragment: &Value, reply: &mut Accumulator) {
    let index = fragment["index"].as_u64();
    let id = filled(&fragment["id"]);
    let name = filled(&fragment["function"]["name"]);
    let arguments = match &fragment["function"]["arguments"] {
        Value::String(text) => text.clone(),
        Value::Null => String::new(),
        already_parsed => already_parsed.to_string(),
    };
    let by_id = || {
        (0..reply.blocks.len())
            .rfind(|&at| reply.call(at).is_some_and(|call| Some(&*call.id) == id))
    };
    let known = if index.is_none() && id.is_some() {
        by_id()
    } else {
        reply.find(Channel::Arguments, index)
    };
    // Some servers give every call the same index, or none, or no id.
    let continues = |&at: &usize| {
        reply.call(at).is_some_and(|call| match id {
            _ if name.is_none() || call.name.is_empty() => true,
            Some(id) => call.id == id || call.id.is_empty(),
            None => {
                arguments.is_empty() || serde_json::from_str::<IgnoredAny>(&call.arguments).is_err()
            }
        })
    };
    let at = known.filter(continues).unwrap_or_else(|| reply.open(Channel::Arguments, index));
    let has_id = reply.call(at).is_some_and(|call| !call.id.is_empty());
    reply.label(at, id.filter(|_| !has_id), name);
    reply.append(at, &arguments);
    if fragment["extra_content"].is_object() {
        reply.parts(at).1["extra_content"] = fragment["extra_content"].clone();
    }
}

fn read_finish(choice: &Value, reply: &mut Accumulator) {
    let Some(reason) = filled(&choice["finish_reason"]) else { return };
    reply.add_tagged_text("", true);
    // Gemini's reasons come after a word of its own, or beside a gateway's `stop`.
    let mut reasons = [reason].into_iter().chain(filled(&choice["native_finish_reason"]));
    let bad_call =
        reasons.find(|it| it.contains("MALFORMED") || it.contains("UNEXPECTED_TOOL_CALL"));
    if let Some(reason) = bad_call.filter(|_| reply.find(Channel::Arguments, None).is_none()) {
        return reply.fail(Failure::stopped(FailureKind::BadCall, reason));
    }
    let stop = match reason.split(':').next().unwrap_or(reason) {
        "length" | "model_length" | "max_tokens" => Stop::Length,
        "content_filter" | "sensitive" => Stop::Refusal,
        "function_call_filter" => {
            return reply.fail(Failure::stopped(FailureKind::BadCall, reason));
        }
        "model_context_window_exceeded" => {
            return reply.fail(Failure::stopped(FailureKind::Overflow, reason));
        }
        "error" | "network_error" | "insufficient_system_resource" => {
            return reply.fail(Failure::stopped(FailureKind::Temporary, reason));
        }
        _ => Stop::EndTurn,
    };
    // A repeated finish must not turn a cut-off reply into a whole one.
    reply.stop = reply.stop.filter(|&earlier| earlier != Stop::EndTurn).or(Some(stop));
}
