//! What each hosted provider demands of a request. A server holds these under `/as/PROVIDER`.

use std::collections::HashSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::wires::{self, list};
use super::{Reply, Request};

pub const PROVIDERS: [&str; 10] = [
    "anthropic",
    "openai",
    "xai",
    "deepseek",
    "moonshot",
    "gemini",
    "groq",
    "mistral",
    "zai",
    "qwen",
];

macro_rules! require {
    ($condition:expr) => {
        if !$condition {
            return Err(format!("broken: {}", stringify!($condition)));
        }
    };
}

/// An error for what a client can know beforehand, and a refusal for what it must be told.
pub fn judge(provider: &str, request: &Request) -> Result<Option<Reply>, String> {
    let body = &request.body;
    let kept =
        wires::check(body).and_then(|()| check_all(provider, body)).and_then(|()| match provider {
            "anthropic" => check_messages(request),
            "openai" | "xai" => check_responses(body),
            _ => check_chat(provider, body),
        });
    kept.map_err(|breach| format!("{provider}: {breach}: {body}"))?;
    let words =
        refused_tool(provider, body).or_else(|| refused_image(provider, body)).or_else(|| {
            let drops = body["thinking"]["block_binding"].is_object();
            (wires::has_stale_thinking(body) && !drops)
                .then(|| "The block is bound to a different conversation.".into())
        });
    Ok(words.map(|words| Reply::error(400, "", &words)))
}

/// Every value inside, with its path.
fn walk(value: &Value, path: String) -> Vec<(String, &Value)> {
    let items = list(value).iter().enumerate().map(|(at, item)| (at.to_string(), item));
    let fields = value.as_object().into_iter().flatten().map(|(key, field)| (key.clone(), field));
    let inner = items.chain(fields).flat_map(|(step, inner)| walk(inner, format!("{path}{step}.")));
    inner.chain([(path.trim_end_matches('.').into(), value)]).collect()
}

fn is_plain(text: &Value, most: usize) -> bool {
    let text = text.as_str().unwrap();
    (1..=most).contains(&text.len())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
}

fn are_distinct<'a>(mut values: impl Iterator<Item = &'a Value>) -> bool {
    let mut seen = HashSet::new();
    values.all(|value| seen.insert(value))
}

fn tools(body: &Value) -> impl Iterator<Item = (&Value, &Value)> {
    let flat = list(&body["tools"]).iter().map(|tool| tool.get("function").unwrap_or(tool));
    flat.map(|tool| (&tool["name"], tool.get("input_schema").unwrap_or(&tool["parameters"])))
}

fn check_all(provider: &str, body: &Value) -> Result<(), String> {
    require!(body.as_object().unwrap().values().all(|field| !field.is_null()));
    require!(
        ["temperature", "top_p", "n", "tool_choice"].iter().all(|field| body[field].is_null())
    );
    require!(are_distinct(tools(body).map(|(name, _)| name)));
    require!(provider != "groq" || tools(body).count() <= 128);
    for (name, schema) in tools(body) {
        let is_custom = |tool: &Value| tool["name"] == *name && tool["type"] == "custom";
        let has_no_schema = list(&body["tools"]).iter().any(is_custom);
        require!(is_plain(name, 64) && (has_no_schema || schema["type"] == "object"));
        require!(["anyOf", "oneOf", "allOf"].iter().all(|keyword| schema[keyword].is_null()));
        require!(walk(schema, String::new()).iter().all(|(_, part)| part["nullable"] != true));
    }
    Ok(())
}

fn check_messages(Request { head, body, raw }: &Request) -> Result<(), String> {
    let messages = list(&body["messages"]);
    let thinking = &body["thinking"];
    require!(
        head.contains("anthropic-version")
            && head.contains("x-api-key") != head.contains("authorization")
    );
    require!(body["max_tokens"].as_u64() > thinking["budget_tokens"].as_u64());
    require!(raw.matches(r#""cache_control":"#).count() <= 4);
    require!(messages[0]["role"] == "user" && messages[messages.len() - 1]["role"] == "user");
    if thinking["block_binding"].is_object() {
        require!(
            head.contains("thinking-binding-controls")
                && thinking["type"] != "disabled"
                && thinking["type"] != "between_tools"
        );
    }
    require!(messages.iter().all(|message| !list(&message["content"]).is_empty()));
    let blocks = messages.iter().flat_map(|message| list(&message["content"]));
    require!(are_distinct(blocks.clone().filter_map(|block| block.get("id"))));
    for block in blocks {
        if block["type"] == "tool_use" {
            require!(
                is_plain(&block["id"], 64)
                    && is_plain(&block["name"], 64)
                    && block["input"].is_object()
            );
        } else if block["type"] == "tool_result" {
            require!(block["content"] != "" && block["content"] != json!([]));
            require!(list(&block["content"]).iter().all(|part| part["text"] != ""));
            require!(
                block["is_error"] != true
                    || list(&block["content"]).iter().all(|part| part["type"] == "text")
            );
        }
    }
    Ok(())
}

fn check_responses(body: &Value) -> Result<(), String> {
    let items = list(&body["input"]);
    require!(
        body["max_output_tokens"].as_u64() >= Some(16) && body["previous_response_id"].is_null()
    );
    let is_explicit = |tool: &Value| tool["type"] != "function" || tool["strict"].is_boolean();
    require!(list(&body["tools"]).iter().all(is_explicit));
    let calls = items.iter().filter(|item| item["type"] == "function_call");
    require!(are_distinct(calls.clone().map(|call| &call["call_id"])));
    require!(
        calls.clone().all(
            |call| is_plain(&call["name"], 64) && call["call_id"].as_str().unwrap().len() <= 64
        )
    );
    require!(calls.filter_map(|call| call["id"].as_str()).all(|id| id.starts_with("fc_")));
    for pair in items.windows(2).filter(|pair| pair[0]["type"] == "reasoning") {
        require!(pair[1]["role"] == "assistant" || pair[1]["type"] == "function_call");
    }
    Ok(())
}

fn check_chat(provider: &str, body: &Value) -> Result<(), String> {
    let messages = list(&body["messages"]);
    require!(
        body["store"].is_null() && (provider != "mistral" || body["stream_options"].is_null())
    );
    for pair in messages.windows(2) {
        let message = &pair[1];
        let calls = list(&pair[1]["tool_calls"]);
        require!(provider != "mistral" || pair[0]["role"] != "tool" || message["role"] != "user");
        require!(
            message["role"] != "tool"
                || message["content"].as_str().is_some_and(|text| !text.is_empty())
        );
        require!(
            message["role"] != "assistant"
                || !calls.is_empty()
                || message["content"].as_str().is_some_and(|text| !text.is_empty())
        );
        require!(are_distinct(calls.iter().map(|call| &call["id"])));
        for call in calls {
            let id = call["id"].as_str().unwrap();
            let function = &call["function"];
            require!(is_plain(&function["name"], 64) && (provider == "moonshot" || id.len() <= 40));
            require!(
                serde_json::from_str::<Value>(function["arguments"].as_str().unwrap()).is_ok()
            );
            require!(
                provider != "mistral"
                    || (id.len() == 9 && id.chars().all(|c| c.is_ascii_alphanumeric()))
            );
            require!(
                provider != "gemini"
                    || calls[0]["extra_content"]["google"]["thought_signature"].is_string()
            );
            require!(
                !["deepseek", "moonshot"].contains(&provider)
                    || message["reasoning_content"].is_string()
            );
        }
    }
    Ok(())
}

/// Nobody takes the type `quaternion`, and each says so in its own way.
fn refused_tool(provider: &str, body: &Value) -> Option<String> {
    let (at, (name, _)) = tools(body)
        .enumerate()
        .find(|(_, (_, schema))| schema.to_string().contains("quaternion"))?;
    Some(match provider {
        "anthropic" => format!("tools.{at}.custom.input_schema: JSON schema is invalid."),
        "openai" => format!("Invalid schema for function {name}."),
        "gemini" => format!("Invalid value at 'tools[0].function_declarations[{at}].parameters'"),
        _ => "tools.function.parameters is not a valid json schema".into(),
    })
}

fn refused_image(provider: &str, body: &Value) -> Option<String> {
    let image = |(path, value): (String, &Value)| {
        let data = value
            .as_str()?
            .rsplit(',')
            .next()
            .filter(|data| data.starts_with("iVBOR") && !path.contains(".input."))?;
        Some((path, BASE64_STANDARD.decode(data).ok()?))
    };
    let images: Vec<_> = walk(body, String::new()).into_iter().filter_map(image).collect();
    let damaged = images.iter().find(|(_, bytes)| !bytes.ends_with(b"IEND\xaeB`\x82"));
    let wide = images.iter().find(|(_, bytes)| bytes[16..20] > 2_000_u32.to_be_bytes()[..]);
    match (provider, damaged, wide) {
        ("deepseek", ..) => {
            images.first().map(|_| "unknown variant `image_url`, expected `text`".into())
        }
        ("anthropic", Some(_), _) => Some("Could not process image".into()),
        (_, Some(_), _) => {
            Some("The image data you provided does not represent a valid image.".into())
        }
        ("anthropic", _, Some((path, _))) if images.len() > 20 => Some(format!(
            "{path}: At least one of the image dimensions exceed max allowed size for \
             many-image requests: 2000 pixels"
        )),
        ("groq", ..) if images.len() > 5 => {
            Some("Too many images provided. This model supports up to 5 images".into())
        }
        _ => None,
    }
}
