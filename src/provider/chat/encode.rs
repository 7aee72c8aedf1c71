use serde_json::{Value, json};

use crate::config::Fields;
use crate::message::{Assistant, Block, Message, ToolSpec, tool_calls, visible_text};
use crate::provider::call_ids::{CallIds, plain_name};
use crate::provider::request::{InlineImage, ModelRequest, arguments_text, object};

pub fn encode(request: &ModelRequest, body: &mut Fields) {
    let dialect = &request.shape.dialect;
    if !dialect.omit_stream_options {
        body.insert("stream_options".into(), json!({"include_usage": true}));
    }
    if let Some(cap) = request.shape.max_output {
        body.insert(dialect.output_cap_field.as_deref().unwrap_or("max_tokens").into(), cap.into());
    }
    let tools = request.tools.iter().map(|ToolSpec { name, description, parameters, .. }| {
        let function = json!({"name": name, "description": description, "parameters": parameters});
        object!("type": "function", "function": function)
    });
    body.insert("tools".into(), tools.collect());
    body.insert("messages".into(), messages(request).into());
}

fn messages(request: &ModelRequest) -> Vec<Value> {
    let mut encoded = vec![json!({"role": "system", "content": request.system})];
    let mut ids = CallIds::new(request.shape);
    let mut tool_images = Vec::new();
    let push_user = |encoded: &mut Vec<Value>, message| {
        let follows_tool = encoded.last().is_some_and(|last| last["role"] == "tool");
        if follows_tool && request.shape.dialect.assistant_after_tools {
            encoded.push(json!({"role": "assistant", "content": "Noted."}));
        }
        encoded.push(message);
    };
    let mut history = request.messages.iter().peekable();
    while let Some(message) = history.next() {
        match message {
            Message::User(content) => {
                let (text, images) = request.split(content);
                push_user(&mut encoded, user(text, images));
            }
            Message::Assistant(reply) => encoded.push(assistant(request, reply, &mut ids)),
            Message::ToolResult(result) => {
                let (text, images) = request.split(&result.content);
                let id = ids.of_result(&result.call_id);
                encoded.push(object!("role": "tool", "tool_call_id": id, "content": text));
                tool_images.extend(images);
            }
        }
        // A tool message holds text only, and nothing may come between one batch's results.
        if !tool_images.is_empty() && !matches!(history.peek(), Some(Message::ToolResult(_))) {
            let images = std::mem::take(&mut tool_images);
            push_user(&mut encoded, user("The images that you read:".into(), images));
        }
    }
    encoded
}

fn user(text: String, images: Vec<InlineImage>) -> Value {
    if images.is_empty() {
        return object!("role": "user", "content": text);
    }
    let images =
        images.iter().map(|i| json!({"type": "image_url", "image_url": {"url": i.data_url()}}));
    let parts: Value = [json!({"type": "text", "text": text})].into_iter().chain(images).collect();
    object!("role": "user", "content": parts)
}

fn assistant<'a>(request: &ModelRequest, reply: &'a Assistant, ids: &mut CallIds<'a>) -> Value {
    let dialect = &request.shape.dialect;
    let is_own = request.is_own(reply);
    let mut message = object!("role": "assistant", "content": visible_text(&reply.blocks));
    let mut calls = Vec::new();
    for call in tool_calls(&reply.blocks) {
        let function = object!("name": plain_name(call), "arguments": arguments_text(call));
        let mut encoded =
            object!("id": ids.assign(call, is_own), "type": "function", "function": function);
        // Only the first call of a reply is ever signed.
        let unsigned = calls.is_empty().then_some(&dialect.unsigned_call_fields);
        for (key, value) in
            call.opaque.as_object().filter(|_| is_own).or(unsigned).into_iter().flatten()
        {
            encoded[key] = value.clone();
        }
        calls.push(encoded);
    }
    if !calls.is_empty() {
        message["tool_calls"] = calls.into();
        if message["content"] == "" {
            message["content"] = Value::Null;
        }
        if let Some(field) = &dialect.required_reasoning_field {
            message[field] = "".into();
        }
    }
    for block in reply.blocks.iter().filter(|_| is_own) {
        if let Block::Reasoning { text, opaque } = block {
            return_reasoning(&mut message, text, opaque, reply.stale);
        }
    }
    message
}

/// Reasoning goes back in the field that it came in.
fn return_reasoning(message: &mut Value, text: &str, opaque: &Value, stale: bool) {
    let details = opaque.get("reasoning_details");
    if let Some(details) = details.filter(|_| !stale) {
        message["reasoning_details"] = details.clone();
    }
    match opaque["field"].as_str() {
        Some("reasoning") if details.is_some() => {}
        Some("content") => {
            let mut thinking =
                json!({"type": "thinking", "thinking": [{"type": "text", "text": text}]});
            if let Some(signature) = opaque.get("signature") {
                thinking["signature"] = signature.clone();
            }
            let answer =
                message["content"].as_str().map(|text| json!({"type": "text", "text": text}));
            message["content"] = [thinking].into_iter().chain(answer).collect();
        }
        Some(field) => message[field] = text.into(),
        None => {}
    }
}
