//! The three wires as a server sees them: what it refuses, and how it streams.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::{Value, json};

use super::Reply;

pub fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// A prompt's pieces in the order in which a cache reads them, without the cache markers.
pub fn pieces(body: &Value) -> Vec<Value> {
    let mut pieces = vec![json!([body["tools"], body["instructions"], body["system"][0]["text"]])];
    for message in list(&body["messages"]).iter().chain(list(&body["input"])) {
        let is_anthropic = !body["system"].is_null();
        for piece in
            if is_anthropic { list(&message["content"]) } else { std::slice::from_ref(message) }
        {
            let mut piece = piece.clone();
            piece.as_object_mut().unwrap().shift_remove("cache_control");
            pieces.push(piece);
        }
    }
    pieces
}

/// Binds reasoning to all that came before it.
fn signature(before: &[Value]) -> String {
    let mut hasher = DefaultHasher::new();
    json!(before).to_string().hash(&mut hasher);
    hasher.finish().to_string()
}

pub fn has_stale_thinking(body: &Value) -> bool {
    let pieces = pieces(body);
    let is_stale = |(at, piece): (usize, &Value)| {
        piece["type"] == "thinking" && piece["signature"] != signature(&pieces[..at])
    };
    pieces.iter().enumerate().any(is_stale)
}

pub fn check(body: &Value) -> Result<(), String> {
    let pieces = pieces(body);
    let mut waiting = Vec::new();
    for piece in &pieces[1..] {
        let kind = piece["type"].as_str().or(piece["role"].as_str()).unwrap();
        let id = ["tool_call_id", "tool_use_id", "call_id", "id"]
            .iter()
            .find_map(|key| piece[key].as_str());
        match kind {
            "tool" | "tool_result" | "function_call_output" | "custom_tool_call_output"
                if waiting.first().copied() == id =>
            {
                drop(waiting.drain(..1))
            }
            "tool" | "tool_result" | "function_call_output" | "custom_tool_call_output" => {
                return Err(format!("{piece} answers no call"));
            }
            "tool_use" | "function_call" | "custom_tool_call" => waiting.extend(id),
            _ if !waiting.is_empty() => break,
            "text" if piece["text"].as_str().unwrap().trim().is_empty() => {
                return Err("blank text".into());
            }
            _ => waiting
                .extend(list(&piece["tool_calls"]).iter().filter_map(|call| call["id"].as_str())),
        }
    }
    if waiting.is_empty() { Ok(()) } else { Err(format!("{waiting:?} have no result")) }
}

pub fn events(path: &str, body: &Value, reply: &Reply, serial: usize) -> Vec<String> {
    let model = reply.model.as_deref().map_or(body["model"].clone(), Value::from);
    let usage = reply.usage.unwrap_or([1_000, 0, 0, 100]);
    let calls: Vec<_> = reply
        .calls
        .iter()
        .enumerate()
        .map(|(n, (name, arguments))| (format!("c{serial}_{n}"), name, arguments))
        .collect();
    let words = reply.text.split_inclusive([' ', '\n']);
    let [prompt, read, written, completion] = usage;
    let mut events = Vec::new();
    if path.ends_with("/chat/completions") {
        let delta = |delta| json!({"model": model, "choices": [{"delta": delta}]});
        events.extend([
            delta(json!({"role": "assistant"})),
            delta(json!({"reasoning_content": reply.reasoning})),
        ]);
        events.extend(words.map(|word| delta(json!({"content": word}))));
        for (index, (id, name, arguments)) in calls.iter().enumerate() {
            let mut call = json!({"index": index, "id": id, "function": {"name": name}});
            if path.starts_with("/as/gemini") {
                call["extra_content"] = json!({"google": {"thought_signature": "signed"}});
            } else if path.starts_with("/as/moonshot") {
                call["id"] = format!("functions.{name}:{index}").into();
            }
            events.push(delta(json!({"tool_calls": [call]})));
            events.push(delta(
                json!({"tool_calls": [{"index": index, "function": {"arguments": arguments}}]}),
            ));
        }
        let details = json!({"cached_tokens": read, "cache_write_tokens": written});
        events.push(
            json!({"choices": [{"finish_reason": if reply.cut_off { "length" } else { "stop" }}]}),
        );
        events.push(json!({
            "usage": {
                "prompt_tokens": prompt,
                "completion_tokens": completion,
                "prompt_tokens_details": details,
            },
        }));
        events.push(json!("[DONE]"));
    } else if path.ends_with("/messages") || path.ends_with(":streamrawpredict") {
        let start = |index, block| {
            json!({
                "type": "content_block_start",
                "index": index,
                "content_block": block,
            })
        };
        let delta =
            |index, delta| json!({"type": "content_block_delta", "index": index, "delta": delta});
        let usage = json!({
            "input_tokens": prompt - read - written,
            "cache_read_input_tokens": read,
            "cache_creation_input_tokens": written,
        });
        events.push(json!({"type": "message_start", "message": {"model": model, "usage": usage}}));
        if !reply.reasoning.is_empty() {
            events.push(start(0, json!({"type": "thinking"})));
            events.push(delta(
                0,
                json!({"thinking": reply.reasoning, "signature": signature(&pieces(body))}),
            ));
        }
        events.push(start(1, json!({"type": "text"})));
        events.extend(words.map(|word| delta(1, json!({"text": word}))));
        for (index, (id, name, arguments)) in (2..).zip(&calls) {
            events.push(start(index, json!({"type": "tool_use", "id": id, "name": name})));
            events.push(delta(index, json!({"partial_json": arguments})));
        }
        let stop = json!({"stop_reason": if reply.cut_off { "max_tokens" } else { "end_turn" }});
        events.push(
            json!({"type": "message_delta", "delta": stop, "usage": {"output_tokens": completion}}),
        );
        events.push(json!({"type": "message_stop"}));
    } else {
        let done = |item| json!({"type": "response.output_item.done", "item": item});
        events.extend(["created", "in_progress"].map(
            |event| json!({"type": format!("response.{event}"), "response": {"model": model}}),
        ));
        if !reply.reasoning.is_empty() {
            events.push(done(json!({
                "type": "reasoning",
                "summary": [{"text": reply.reasoning}],
                "encrypted_content": "sealed",
            })));
        }
        events
            .extend(words.map(|word| json!({"type": "response.output_text.delta", "delta": word})));
        events.push(done(json!({
            "type": "message",
            "role": "assistant",
            "content": [{"type": "output_text", "text": reply.text}],
        })));
        for (id, name, arguments) in &calls {
            let is_custom = |tool: &Value| tool["type"] == "custom" && tool["name"] == **name;
            if list(&body["tools"]).iter().any(is_custom) {
                let input = arguments.parse::<Value>().unwrap()["input"].clone();
                let mut item = json!({"type": "custom_tool_call", "call_id": id, "name": name});
                events.push(json!({"type": "response.output_item.added", "item": item}));
                let delta = "response.custom_tool_call_input.delta";
                events.push(json!({"type": delta, "delta": input}));
                item["input"] = input;
                events.push(done(item));
                continue;
            }
            events.push(done(json!({
                "type": "function_call",
                "call_id": id,
                "name": name,
                "arguments": arguments,
            })));
        }
        let usage = json!({
            "input_tokens": prompt,
            "output_tokens": completion,
            "input_tokens_details": {"cached_tokens": read, "cache_write_tokens": written},
        });
        let details = reply.cut_off.then(|| json!({"reason": "max_output_tokens"}));
        events.push(json!({
            "type": "response.completed",
            "response": {"usage": usage, "incomplete_details": details},
        }));
    }
    events
        .iter()
        .map(|event| {
            format!("data: {}\n\n", event.as_str().map_or(event.to_string(), String::from))
        })
        .collect()
}
