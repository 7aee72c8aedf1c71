use std::collections::HashMap;
use std::sync::Arc;

use serde_json::{Value, json};

use crate::config::{Config, Wire};
use crate::message::{Assistant, Block, Content, Image, Message, ToolCall, ToolResult};
use crate::provider::mending::Mend;
use crate::provider::profile::Profile;
use crate::provider::request::ModelRequest;

fn encode(model: &str, effort: Option<&str>, messages: &[Message]) -> Value {
    let profile = Profile::of(&model.parse().unwrap(), &Config::from_text("").unwrap()).unwrap();
    let images = HashMap::from([("hash".into(), "AAAA".into())]);
    let shape = profile.shape(effort, "session-1");
    let request =
        ModelRequest { shape: &shape, system: "Be brief.", tools: &[], messages, images: &images };
    serde_json::from_str(&request.encode()).unwrap()
}

fn user(text: &str) -> Message {
    Message::User(Arc::new(Content::text(text)))
}

/// A user message, then a reply with reasoning and a call, then its result.
fn exchange(model: &str, wire: Wire, reasoning: Value, call: ToolCall) -> Vec<Message> {
    let result = ToolResult { call_id: call.id.clone(), content: Arc::default(), is_error: false };
    let blocks =
        [Block::Reasoning { text: "hmm".into(), opaque: reasoning }, Block::ToolCall(call)];
    let reply =
        Assistant { blocks: blocks.into(), model: model.parse().unwrap(), wire, stale: false };
    vec![user("go"), Message::Assistant(reply), Message::ToolResult(result)]
}

fn call(id: &str) -> ToolCall {
    ToolCall {
        id: id.into(),
        name: "read".into(),
        arguments: "{\"b\": 1, \"a\": 2}".into(),
        opaque: Value::Null,
    }
}

#[test]
fn presets_shape_the_request() {
    for (model, effort, pointer, expected) in [
        ("anthropic/claude-sonnet-5-6", Some("high"), "/output_config/effort", json!("high")),
        ("anthropic/claude-sonnet-5-6", None, "/thinking/display", json!("summarized")),
        (
            "anthropic/claude-sonnet-5-5",
            Some("none"),
            "/thinking",
            json!({"type": "between_tools"}),
        ),
        (
            "anthropic/claude-haiku-4-5-20251001",
            Some("low"),
            "/thinking/budget_tokens",
            json!(2000),
        ),
        (
            "openai/gpt-6.2-sol",
            Some("low"),
            "/reasoning",
            json!({"effort": "low", "summary": "auto"}),
        ),
        ("openai/gpt-6.2-sol", None, "/prompt_cache_key", json!("session-1")),
        ("openai/gpt-6.2-sol", None, "/store", json!(false)),
        ("deepseek/deepseek-flash", Some("none"), "/thinking/type", json!("disabled")),
        ("deepseek/deepseek-flash", Some("max"), "/reasoning_effort", json!("max")),
        ("openrouter/anthropic/claude-x", None, "/cache_control/type", json!("ephemeral")),
        ("openrouter/openai/gpt-x", None, "/cache_control", Value::Null),
        ("openrouter/openai/gpt-x", Some("high"), "/reasoning/effort", json!("high")),
        ("groq/openai/gpt-oss-120b", None, "/max_completion_tokens", json!(32_000)),
        ("mistral/mistral-large-4", None, "/stream_options", Value::Null),
        ("moonshot/kimi-k3", None, "/stream_options/include_usage", json!(true)),
        ("zai/glm-5.4", None, "/thinking/clear_thinking", json!(false)),
    ] {
        let body = encode(model, effort, &[user("hi")]);
        assert_eq!(body.pointer(pointer).unwrap_or(&Value::Null), &expected, "{model} {pointer}");
    }
}

#[test]
fn reasoning_goes_back_only_to_its_own_model() {
    let history = exchange(
        "deepseek/deepseek-flash",
        Wire::Chat,
        json!({"field": "reasoning_content"}),
        call("a"),
    );
    let sent = |model| encode(model, None, &history)["messages"][2]["reasoning_content"].clone();
    assert_eq!(sent("deepseek/deepseek-flash"), "hmm");
    assert_eq!(sent("deepseek/deepseek-v4-pro"), "", "the field is required even so");
    assert_eq!(sent("groq/other"), Value::Null);
}

#[test]
fn signed_reasoning_is_left_out_once_it_is_stale() {
    let sealed = json!({"type": "reasoning", "id": "rs_1", "encrypted_content": "SEAL"});
    for (model, wire, opaque) in [
        ("anthropic/claude-opus-5-6", Wire::Anthropic, json!({"signature": "SEAL"})),
        ("openai/gpt-6.2-sol", Wire::Responses, sealed),
        (
            "openrouter/a/b",
            Wire::Chat,
            json!({"field": "reasoning", "reasoning_details": [{"data": "SEAL"}]}),
        ),
    ] {
        let item = ToolCall { opaque: json!({"type": "function_call", "id": "fc_1"}), ..call("a") };
        let mut history =
            exchange(model, wire, opaque, if wire == Wire::Responses { item } else { call("a") });
        assert!(encode(model, None, &history).to_string().contains("SEAL"), "{model}");
        let Message::Assistant(reply) = &mut history[1] else { panic!() };
        reply.stale = true;
        let body = encode(model, None, &history).to_string();
        assert!(!body.contains("SEAL") && !body.contains("fc_1"), "{body}");
    }
}

#[test]
fn gemini_gets_its_signature_or_the_stand_in() {
    let signed = ToolCall {
        opaque: json!({"extra_content": {"google": {"thought_signature": "own"}}}),
        ..call("a")
    };
    let history = exchange("gemini/gemini-4-neon", Wire::Chat, Value::Null, signed);
    let signature = |model| {
        let call = &encode(model, None, &history)["messages"][2]["tool_calls"][0];
        call["extra_content"]["google"]["thought_signature"].clone()
    };
    assert_eq!(signature("gemini/gemini-4-neon"), "own");
    assert_eq!(signature("gemini/gemini-4-carbon"), "skip_thought_signature_validator");
    assert_eq!(signature("groq/other"), Value::Null);
}

#[test]
fn ids_are_made_to_fit_and_stay_paired() {
    let once = exchange("moonshot/kimi-k3", Wire::Chat, Value::Null, call("functions.read:0"));
    let history = [once.clone(), once].concat();
    assert_eq!(
        encode("moonshot/kimi-k3", None, &history)["messages"][3]["tool_call_id"],
        "functions.read:0"
    );

    let messages = &encode("anthropic/claude-opus-5-6", None, &history)["messages"];
    let ids = [1, 3].map(|at| messages[at]["content"][0]["id"].as_str().unwrap());
    assert!(ids[0] != ids[1] && !ids[0].contains('.'));
    assert_eq!([2, 4].map(|at| messages[at]["content"][0]["tool_use_id"].as_str().unwrap()), ids);

    let messages = &encode("mistral/mistral-large-4", None, &history)["messages"];
    assert_eq!(messages[3]["tool_call_id"].as_str().unwrap().len(), 9);
    assert_eq!([3, 4, 5].map(|at| messages[at]["role"].clone()), ["tool", "assistant", "user"]);
}

#[test]
fn broken_calls_are_replayed_in_a_form_that_providers_accept() {
    let broken = ToolCall { name: "re ad!".into(), arguments: "{\"pa".into(), ..call("a") };
    let history = exchange("groq/m", Wire::Chat, Value::Null, broken);
    let function = &encode("groq/m", None, &history)["messages"][2]["tool_calls"][0]["function"];
    assert_eq!(function, &json!({"name": "re_ad_", "arguments": "{}"}));
    let messages = &encode("anthropic/m", None, &history)["messages"];
    assert_eq!(
        (&messages[1]["content"][0]["input"], &messages[2]["content"][0]["content"]),
        (&json!({}), &json!("(empty)"))
    );
}

#[test]
fn breakpoints_mark_the_system_prompt_and_the_last_two_requests() {
    let once = exchange("groq/m", Wire::Chat, Value::Null, call("a"));
    let body = encode("anthropic/m", None, &[once.clone(), once].concat());
    let marked = |pointer: &str| body.pointer(&format!("{pointer}/cache_control")).is_some();
    assert!(
        marked("/system/0") && marked("/messages/2/content/1") && marked("/messages/4/content/0")
    );
    assert_eq!(body.to_string().matches("cache_control").count(), 3);
}

#[test]
fn images_reach_every_wire_or_leave_a_note() {
    let image =
        Image { name: "a.png".into(), media_type: "image/png".into(), sha256: "hash".into() };
    let content = Arc::new(Content { images: vec![image], ..Content::text("look") });
    let mut history = exchange("groq/m", Wire::Chat, Value::Null, call("a"));
    history[0] = Message::User(content.clone());
    history[2] = Message::ToolResult(ToolResult { call_id: "a".into(), content, is_error: false });
    let url = "data:image/png;base64,AAAA";
    for (model, pointers, expected) in [
        (
            "gemini/m",
            ["/messages/1/content/1/image_url/url", "/messages/4/content/1/image_url/url"],
            url,
        ),
        ("openai/m", ["/input/0/content/1/image_url", "/input/2/output/1/image_url"], url),
        (
            "anthropic/m",
            ["/messages/0/content/0/source/data", "/messages/2/content/0/content/0/source/data"],
            "AAAA",
        ),
        (
            "deepseek/deepseek-v4-pro",
            ["/messages/1/content", "/messages/3/content"],
            "look\n[a.png is left out: this model takes no images]",
        ),
    ] {
        let body = encode(model, None, &history);
        assert_eq!(
            pointers.map(|at| body.pointer(at).and_then(Value::as_str)),
            [Some(expected); 2],
            "{body}"
        );
    }
}

#[test]
fn the_tables_hold_what_each_model_takes() {
    let config = Config::from_text("").unwrap();
    let profile = |model: &str| Profile::of(&model.parse().unwrap(), &config).unwrap();
    for model in ["openai/gpt-5.5", "openai/gpt-5.3-codex", "bedrock-openai/openai.gpt-5.5"] {
        assert_eq!(profile(model).efforts, ["none", "low", "medium", "high", "xhigh"]);
    }
    assert_eq!(profile("qwen/qwen4-max").efforts, ["none", "low", "high", "xhigh"]);
    assert!(!profile("zai/glm-5.3").shape(None, "").images);
    assert_eq!(
        profile("bedrock/us.anthropic.claude-haiku-4-5-20251001-v1:0").window,
        Some(200_000)
    );
    let latest = encode("openrouter/~anthropic/claude-sonnet-latest", None, &[user("hi")]);
    assert_eq!(latest["cache_control"]["type"], "ephemeral");

    let shape = profile("anthropic/claude-sonnet-5-5").shape(Some("none"), "");
    let shape = &shape.mended([Mend::StaleReasoning]);
    let request = ModelRequest {
        shape,
        system: "",
        tools: &[],
        messages: &[user("hi")],
        images: &HashMap::new(),
    };
    assert!(request.encode().contains(r#""thinking":{"type":"between_tools"}"#));
}
