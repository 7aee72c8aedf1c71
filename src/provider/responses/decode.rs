use serde_json::{Value, json};

use crate::message::{Channel, Stop};
use crate::provider::accumulator::{Accumulator, channel_of, filled};
use crate::provider::failure::Failure;
use crate::provider::search::count_searches;

pub fn decode(frame: &Value, reply: &mut Accumulator) {
    let index = frame["output_index"].as_u64();
    let response = &frame["response"];
    reply.served_by(&response["model"]);
    match frame["type"].as_str().unwrap_or_default().trim_start_matches("response.") {
        "output_item.added" => drop(open_item(&frame["item"], index, reply)),
        "output_text.delta" | "refusal.delta" => reply.add(Channel::Text, index, &frame["delta"]),
        "reasoning_summary_text.delta" | "reasoning_text.delta" | "reasoning.delta" => {
            let part = frame["summary_index"].as_u64();
            let last = reply.summary_part.replace([index, part]);
            if last.is_some_and(|[item, earlier]| item == index && earlier != part) {
                reply.add(Channel::Reasoning, index, &"\n\n".into());
            }
            reply.add(Channel::Reasoning, index, &frame["delta"]);
        }
        "function_call_arguments.delta" | "custom_tool_call_input.delta" => {
            reply.add(Channel::Arguments, index, &frame["delta"])
        }
        "output_item.done" => close_item(&frame["item"], index, reply),
        "completed" | "incomplete" | "done" => end(response, reply),
        "failed" => {
            reply.fail(Failure::in_stream(response));
            end(response, reply);
        }
        "error" => reply.fail(Failure::in_stream(frame)),
        // A server that does not stream sends the whole response.
        "" if frame["output"].is_array() => {
            reply.served_by(&frame["model"]);
            end(frame, reply);
        }
        _ if !frame["error"].is_null() => reply.fail(Failure::in_stream(frame)),
        _ => {}
    }
}

fn channel(item: &Value) -> Option<Channel> {
    match item["type"].as_str()? {
        "message" => Some(Channel::Text),
        "reasoning" => Some(Channel::Reasoning),
        "function_call" | "custom_tool_call" => Some(Channel::Arguments),
        _ => None,
    }
}

fn open_item(item: &Value, index: Option<u64>, reply: &mut Accumulator) -> Option<usize> {
    let at = reply.open(channel(item)?, index);
    reply.label(at, filled(&item["call_id"]), filled(&item["name"]));
    Some(at)
}

/// The finished item is the one to keep: its id and content may differ from the opening one's.
fn close_item(item: &Value, index: Option<u64>, reply: &mut Accumulator) {
    if item["type"] == "web_search_call" {
        return reply.keep_server_block(item, index);
    }
    let Some(channel) = channel(item) else { return };
    let known = match index {
        Some(_) => reply.find(channel, index),
        // llama.cpp sends no index, and closes its items in order.
        None => (0..reply.blocks.len())
            .find(|&at| channel_of(&reply.blocks[at]) == channel && reply.parts(at).1.is_null()),
    };
    let Some(at) = known.or_else(|| open_item(item, index, reply)) else { return };
    reply.label(at, filled(&item["call_id"]), filled(&item["name"]));
    let parts = ["summary", "content"].into_iter().filter_map(|key| item[key].as_array()).flatten();
    let texts =
        parts.flat_map(|part| [&part["text"], &part["refusal"]]).chain([&item["arguments"]]);
    let joint = if channel == Channel::Reasoning { "\n\n" } else { "" };
    let mut whole = texts.filter_map(filled).collect::<Vec<_>>().join(joint);
    let (streamed, opaque) = reply.parts(at);
    if item["type"] == "custom_tool_call" {
        // It is stored as a function's call would be, so that it can go to any wire.
        whole = json!({"input": filled(&item["input"]).unwrap_or(streamed)}).to_string();
    }
    *opaque = item.clone();
    if streamed.is_empty() {
        reply.append(at, &whole);
    } else if channel == Channel::Arguments && !whole.is_empty() {
        *streamed = whole;
    }
    if item["status"] == "incomplete" && channel == Channel::Arguments {
        reply.stop = Some(Stop::Length);
    }
}

fn end(response: &Value, reply: &mut Accumulator) {
    if (0..reply.blocks.len()).all(|at| reply.parts(at).1.is_null()) {
        for item in response["output"].as_array().into_iter().flatten() {
            close_item(item, None, reply);
        }
    }
    reply.usage.merge(&response["usage"]);
    reply.usage.set("service_tier", &response["service_tier"]);
    if reply.is_search {
        let stated = &response["tool_usage"]["web_search"]["num_requests"];
        let counted = count_searches(&reply.blocks).into();
        reply.usage.set("web_search_requests", if stated.is_u64() { stated } else { &counted });
    }
    reply.ended = true;
    match response["incomplete_details"]["reason"].as_str() {
        Some("content_filter") => reply.stop = Some(Stop::Refusal),
        Some(_) => reply.stop = Some(Stop::Length),
        None if response["status"] == "incomplete" => reply.stop = Some(Stop::Length),
        None => {}
    }
}
