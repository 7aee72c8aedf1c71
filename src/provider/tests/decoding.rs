use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::*;
use crate::message::{Block, Stop, Usage, visible_text};
use crate::provider::failure::FailureKind;

fn sse(frames: &[Value]) -> String {
    let data = |frame: &Value| frame.as_str().map_or(frame.to_string(), String::from);
    frames.iter().map(|frame| format!("data: {}\n\n", data(frame))).collect()
}

fn read(wire: Wire, frames: &[Value]) -> ModelReply {
    read_chunks(wire, [sse(frames).as_bytes()])
}

fn delta(delta: Value) -> Value {
    json!({"choices": [{"delta": delta}]})
}

fn fragment(index: Option<u64>, id: Option<&str>, name: Option<&str>, arguments: &str) -> Value {
    let function = json!({"name": name, "arguments": arguments});
    delta(json!({"tool_calls": [{"index": index, "id": id, "function": function}]}))
}

fn finish(reason: &str) -> Value {
    json!({"choices": [{"delta": {}, "finish_reason": reason}]})
}

#[test]
fn fragments_find_their_call() {
    let read_ = Some("read");
    let grep = Some("grep");
    let cases = [
        (
            "id only in the first",
            [
                (Some(0), Some("a"), read_, "{\"x\""),
                (Some(0), None, None, ":1}"),
                (Some(1), Some("b"), grep, "{}"),
            ],
        ),
        (
            "no index",
            [
                (None, Some("a"), read_, "{\"x\""),
                (None, None, None, ":1}"),
                (None, Some("b"), grep, "{}"),
            ],
        ),
        (
            "interleaved",
            [
                (Some(0), Some("a"), read_, "{\"x\""),
                (Some(1), Some("b"), grep, "{}"),
                (Some(0), None, None, ":1}"),
            ],
        ),
        (
            "interleaved by id",
            [
                (None, Some("a"), read_, "{\"x\""),
                (None, Some("b"), grep, "{}"),
                (None, Some("a"), None, ":1}"),
            ],
        ),
        (
            "one index for all",
            [
                (Some(0), Some("a"), read_, "{\"x\""),
                (Some(0), None, None, ":1}"),
                (Some(0), Some("b"), grep, "{}"),
            ],
        ),
        (
            "one id for all",
            [
                (Some(0), Some("a"), read_, "{\"x\""),
                (Some(0), Some("a"), read_, ":1}"),
                (Some(1), Some("a"), grep, "{}"),
            ],
        ),
        (
            "an id for each fragment",
            [
                (Some(0), Some("a"), read_, "{\"x\""),
                (Some(0), Some("z"), None, ":1}"),
                (Some(1), Some("b"), grep, "{}"),
            ],
        ),
        (
            "neither index nor id",
            [(None, None, read_, "{\"x\""), (None, None, None, ":1}"), (None, None, grep, "{}")],
        ),
    ];
    for (quirk, fragments) in cases {
        let mut frames = fragments.map(|(i, id, name, text)| fragment(i, id, name, text)).to_vec();
        frames.push(json!("[DONE]"));
        let reply = read(Wire::Chat, &frames);
        assert_eq!(calls(&reply), [("read", "{\"x\":1}"), ("grep", "{}")], "{quirk}");
        assert_eq!(reply.ending, Ok(Stop::ToolUse), "{quirk}: no stop came before [DONE]");
        let ids: Vec<_> = tool_calls(&reply.blocks).map(|call| &call.id).collect();
        assert!(ids[0] != ids[1] && !ids[0].is_empty(), "{quirk}");
    }
}

#[test]
fn usage_is_read_wherever_it_comes() {
    let usage = json!({"prompt_tokens": 90, "completion_tokens": 9, "cached_tokens": 64});
    let places = [
        vec![json!({"choices": [{"finish_reason": "stop", "usage": usage}]})],
        vec![json!({"choices": [{"finish_reason": "stop"}], "usage": usage})],
        vec![finish("stop"), json!({"choices": [], "usage": usage})],
        vec![finish("stop"), json!("[DONE]"), json!({"usage": usage})],
    ];
    for frames in places {
        let Usage { prompt, completion, cache_read, cache_write, .. } =
            read(Wire::Chat, &frames).metering.usage;
        assert_eq!(
            (prompt, completion, cache_read, cache_write),
            (Some(90), Some(9), Some(64), None)
        );
    }
    assert_eq!(read(Wire::Chat, &[finish("stop")]).metering.usage, Usage::default());
}

#[test]
fn kimis_long_writes_come_from_its_headers() {
    let mut reply = Accumulator::new(Wire::Chat);
    reply.usage.read_header("msh-usage-cache-write-tokens-5m", "256");
    reply.usage.read_header("msh-usage-cache-write-tokens-1h", "512");
    let details = json!({"cached_tokens": 100, "cache_write_tokens": 768});
    let usage =
        json!({"prompt_tokens": 900, "completion_tokens": 5, "prompt_tokens_details": details});
    reply.read(&json!({"choices": [{"finish_reason": "stop", "usage": usage}]}).to_string());
    let usage = reply.finish().metering.usage;
    assert_eq!((usage.cache_write, usage.cache_write_long), (Some(768), Some(512)));
}

#[test]
fn billed_reasoning_is_counted_once() {
    let completion = |answer: &str, stated: u64, total: u64, reasoning: u64| {
        let usage = json!({"prompt_tokens": 100, "completion_tokens": stated, "total_tokens": total,
            "completion_tokens_details": {"reasoning_tokens": reasoning}});
        let frames = [delta(json!({"content": answer})), json!({"usage": usage}), json!("[DONE]")];
        read(Wire::Chat, &frames).metering.usage.completion.unwrap()
    };
    assert_eq!(completion("four words in all", 54, 154, 50), 54, "included");
    assert_eq!(completion("four words in all", 4, 154, 0), 54, "only in the total");
    assert_eq!(completion("four words in all", 4, 104, 50), 54, "in neither count");
    assert_eq!(completion("ok", 54, 154, 56), 54, "an estimate that overshoots");
}

#[test]
fn a_providers_own_cost_and_mode_are_kept() {
    let metering = |usage| read(Wire::Chat, &[finish("stop"), json!({"usage": usage})]).metering;
    let cost = |usage| metering(usage).provider_cost.map(|cost| cost.to_string());
    assert_eq!(cost(json!({"cost": 0.00007159})).unwrap(), "0.00007159");
    let byok =
        json!({"cost": 0.01, "is_byok": true, "cost_details": {"upstream_inference_cost": 0.2}});
    assert_eq!(cost(byok).unwrap(), "0.21");
    assert_eq!(cost(json!({"cost_in_usd_ticks": 3155600})).unwrap(), "0.00031556");
    assert_eq!(cost(json!({"cost": -1})), None);
    assert_eq!(metering(json!({"service_tier": "flex", "speed": "standard"})).modes, ["flex"]);
}

#[test]
fn a_cut_messages_stream_keeps_its_input_counts_only() {
    let usage = json!({"input_tokens": 3, "cache_read_input_tokens": 90, "output_tokens": 1});
    let reply =
        read(Wire::Anthropic, &[json!({"type": "message_start", "message": {"usage": usage}})]);
    assert_eq!((reply.metering.usage.prompt, reply.metering.usage.completion), (Some(93), None));
    assert_eq!(reply.ending.unwrap_err().cause, FailureKind::Temporary);
}

#[test]
fn openrouters_reasoning_details_are_joined_but_for_the_encrypted() {
    let detail = |detail| delta(json!({"reasoning_details": [detail]}));
    let reply = read(
        Wire::Chat,
        &[
            detail(json!({"type": "reasoning.text", "index": 0, "text": "a"})),
            detail(json!({"type": "reasoning.text", "index": 0, "text": "b", "signature": "s"})),
            detail(json!({"type": "reasoning.encrypted", "index": 0, "data": "x"})),
            detail(json!({"type": "reasoning.encrypted", "index": 0, "data": "y"})),
            finish("stop"),
        ],
    );
    let Block::Reasoning { text, opaque } = &reply.blocks[0] else { panic!() };
    assert_eq!(text, "ab");
    assert_eq!(
        opaque["reasoning_details"][0],
        json!({"type": "reasoning.text", "index": 0, "text": "ab", "signature": "s"})
    );
    assert_eq!(opaque["reasoning_details"].as_array().unwrap().len(), 3);
}

#[test]
fn a_responses_call_counts_only_once_it_is_done() {
    let item = json!({"type": "function_call", "call_id": "a", "name": "bash"});
    let reply = read(
        Wire::Responses,
        &[
            json!({"type": "response.output_item.added", "item": item}),
            json!({"type": "response.function_call_arguments.delta", "delta": "{}"}),
            json!({"type": "response.completed", "response": {}}),
        ],
    );
    assert_eq!(calls(&reply), []);
}

#[test]
fn odd_framing_loses_nothing() {
    let hi = delta(json!({"content": "hi"}));
    let end = finish("stop");
    for body in [
        format!("\u{feff}data: {hi}\r\n\r\ndata: {end}"),
        format!("ping\n\n: comment\ndata:{hi}\r\revent:\n\ndata: keep-alive\n\ndata: {end}\n"),
        format!("data: {hi}\ndata: {end}\ndata: [DONE]\n"),
    ] {
        let reply = read_chunks(Wire::Chat, body.as_bytes().chunks(1));
        assert_eq!(
            (&*visible_text(&reply.blocks), reply.ending),
            ("hi", Ok(Stop::EndTurn)),
            "{body:?}"
        );
    }
}

#[test]
fn an_oversized_reply_is_refused() {
    let megabyte = delta(json!({"content": "x".repeat(1_000_000)}));
    let mut reply = Accumulator::new(Wire::Chat);
    for _ in 0..9 {
        drop(reply.read(&megabyte.to_string()));
    }
    assert!(reply.finish().ending.unwrap_err().message.contains("limit of 8.0 MB"));
    assert!(LineFilter::default().push(&vec![b'x'; 8_000_001]).is_err());
}

fn two_calls(wire: Wire) -> String {
    let first = "{\"path\":\"é";
    let second = "🦀\"}";
    sse(&match wire {
        Wire::Chat => vec![
            delta(json!({"content": "héllo"})),
            fragment(Some(0), Some("a"), Some("read"), first),
            fragment(Some(0), None, None, second),
            fragment(Some(1), Some("b"), Some("glob"), "{}"),
            finish("tool_calls"),
            json!("[DONE]"),
        ],
        Wire::Anthropic => {
            let start = |index, id, name| {
                json!({
                    "type": "content_block_start",
                    "index": index,
                    "content_block": {"type": "tool_use", "id": id, "name": name},
                })
            };
            let more = |index, json| {
                json!({
                    "type": "content_block_delta",
                    "index": index,
                    "delta": {"partial_json": json},
                })
            };
            vec![
                start(0, "a", "read"),
                more(0, first),
                more(0, second),
                start(1, "b", "glob"),
                more(1, "{}"),
                json!({"type": "message_stop"}),
            ]
        }
        Wire::Responses => {
            let item = |event, id, name, arguments: &str| {
                json!({
                    "type": event,
                    "item": {
                        "type": "function_call",
                        "call_id": id,
                        "name": name,
                        "arguments": arguments,
                    },
                })
            };
            vec![
                item("response.output_item.added", "a", "read", ""),
                json!({"type": "response.function_call_arguments.delta", "delta": first}),
                item("response.output_item.done", "a", "read", &[first, second].concat()),
                item("response.output_item.done", "b", "glob", "{}"),
                json!({"type": "response.completed", "response": {}}),
            ]
        }
    })
}

fn any_wire() -> impl Strategy<Value = Wire> {
    prop_oneof![Just(Wire::Chat), Just(Wire::Anthropic), Just(Wire::Responses)]
}

/// JSON with the wires' own keys and words in all the wrong places.
fn any_frame() -> impl Strategy<Value = Value> {
    let key = "choices|delta|tool_calls|function|index|id|name|type|item|usage|error|content|\
        response|output|reasoning_details|content_block|signature|text|arguments";
    let word = "|x|thinking|tool_use|function_call|reasoning.text|content_block_(start|delta)|\
        response.output_item.done|response.completed";
    let leaf =
        prop_oneof![Just(Value::Null), (-1..3).prop_map(Value::from), word.prop_map(Value::from)];
    leaf.prop_recursive(5, 40, 4, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..2).prop_map(Value::from),
            prop::collection::vec((key, inner), 0..5).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_split_or_cut_invents_a_call(
        wire in any_wire(),
        size in 1..80_usize,
        lost in 0..700_usize,
    ) {
        let body = two_calls(wire);
        let whole = [("read", "{\"path\":\"é🦀\"}"), ("glob", "{}")];
        let split = read_chunks(wire, body.as_bytes().chunks(size));
        prop_assert_eq!(calls(&split), whole);
        let kept = &body.as_bytes()[..body.len().saturating_sub(lost)];
        let cut = read_chunks(wire, kept.chunks(size));
        prop_assert_eq!(calls(&cut), if cut.ending.is_ok() { &whole[..] } else { &[] });
    }

    #[test]
    fn frames_of_any_shape_never_yield_a_call_from_a_failure(
        wire in any_wire(),
        frames in prop::collection::vec(any_frame(), 0..6),
    ) {
        let reply = read(wire, &frames);
        prop_assert!(reply.ending.is_ok() || calls(&reply).is_empty());
    }
}
