use serde_json::{Value, json};

use crate::config::Fields;
use crate::message::{Assistant, Block, Content, Message};
use crate::provider::call_ids::{CallIds, plain_name};
use crate::provider::request::{ModelRequest, arguments_object, arguments_text, object};

const CUSTOM_CALL: &str = "custom_tool_call";

pub fn encode(request: &ModelRequest, body: &mut Fields) {
    body.insert("store".into(), false.into());
    body.entry("include").or_insert(json!(["reasoning.encrypted_content"]));
    if let Some(cap) = request.shape.max_output {
        body.insert("max_output_tokens".into(), cap.into());
    }
    let tools = request.tools.iter().map(|tool| {
        if tool.is_free_text {
            return json!({"type": "custom", "name": tool.name, "description": tool.description});
        }
        json!({
            "type": "function",
            "name": tool.name,
            "description": tool.description,
            "parameters": tool.parameters,
            "strict": false,
        })
    });
    body.insert("tools".into(), tools.collect());
    body.insert("instructions".into(), request.system.into());
    let mut ids = CallIds::new(request.shape);
    let mut input = Vec::<Value>::new();
    for message in request.messages {
        match message {
            Message::User(said) => {
                input.push(object!("role": "user", "content": content(request, said)))
            }
            Message::Assistant(reply) => input.extend(reply_items(request, reply, &mut ids)),
            Message::ToolResult(result) => {
                let id = ids.of_result(&result.call_id);
                let call = input.iter().rfind(|item| item["call_id"] == id);
                let is_custom = call.is_some_and(|call| call["type"] == CUSTOM_CALL);
                let kind =
                    if is_custom { "custom_tool_call_output" } else { "function_call_output" };
                input.push(object!(
                    "type": kind,
                    "call_id": id,
                    "output": content(request, &result.content),
                ));
            }
        }
    }
    body.insert("input".into(), input.into());
}

fn content(request: &ModelRequest, content: &Content) -> Value {
    let (text, images) = request.split(content);
    if images.is_empty() {
        return text.into();
    }
    let images =
        images.iter().map(|image| json!({"type": "input_image", "image_url": image.data_url()}));
    [json!({"type": "input_text", "text": text})].into_iter().chain(images).collect()
}

/// A model's own items go back exactly as they came. Others go without their item ids, which
/// would tie them to reasoning that is left out.
fn reply_items<'a>(
    request: &ModelRequest,
    reply: &'a Assistant,
    ids: &mut CallIds<'a>,
) -> Vec<Value> {
    let is_own = request.is_own(reply);
    let exact = |item: &Value| (is_own && !reply.stale && item.is_object()).then(|| item.clone());
    // Reasoning is refused unless an item follows it.
    let end = reply.blocks.iter().rposition(|block| !matches!(block, Block::Reasoning { .. }));
    let item = |block: &'a Block| match block {
        Block::Reasoning { opaque, .. } => exact(opaque),
        Block::Text { text, opaque } => exact(opaque).or_else(|| {
            let content = json!([{"type": "output_text", "text": text}]);
            let mut message = object!("type": "message", "role": "assistant", "content": content);
            if let Some(phase) = opaque.get("phase").filter(|_| is_own) {
                message["phase"] = phase.clone();
            }
            Some(message)
        }),
        Block::ToolCall(call) => {
            let is_free_text =
                request.tools.iter().any(|it| it.is_free_text && it.name == call.name);
            let kind = if is_free_text { CUSTOM_CALL } else { "function_call" };
            let mut item = exact(&call.opaque).unwrap_or_else(|| json!({"type": kind}));
            item["call_id"] = ids.assign(call, is_own).into();
            item["name"] = plain_name(call).into();
            if item["type"] == CUSTOM_CALL {
                item["input"] = arguments_object(call)["input"].as_str().unwrap_or_default().into();
            } else {
                item["arguments"] = arguments_text(call).into();
            }
            Some(item)
        }
    };
    reply.blocks[..end.map_or(0, |last| last + 1)].iter().filter_map(item).collect()
}
