use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use super::*;
use crate::message::{Block, visible_text};

fn observed(reply: &ModelReply) -> Value {
    let reasoning = reply.blocks.iter().filter_map(|block| match block {
        Block::Reasoning { text, .. } => Some(text.as_str()),
        _ => None,
    });
    let calls = tool_calls(&reply.blocks)
        .map(|call| json!({"name": call.name, "arguments": call.parsed_or_raw_arguments()}));
    let usage = reply.metering.usage;
    json!({
        "text": visible_text(&reply.blocks),
        "reasoning": reasoning.collect::<String>(),
        "tool_calls": calls.collect::<Value>(),
        "usage": usage.prompt.map(|prompt| json!({
            "prompt": prompt,
            "completion": usage.completion,
            "cache_read": usage.cache_read.unwrap_or(0),
            "cache_write": usage.cache_write.unwrap_or(0),
        })),
        "served_model": reply.served_model,
        "error": reply.ending.is_err(),
    })
}

#[test]
#[ignore = "needs the recordings in ../shared/streams"]
fn every_recording_reads_as_expected_however_it_is_split() {
    let streams = Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/streams");
    let mut read = 0;
    let mut wrong = Vec::new();
    for wire in [Wire::Chat, Wire::Anthropic, Wire::Responses] {
        let paths =
            fs::read_dir(streams.join(wire.to_string())).unwrap().map(|e| e.unwrap().path());
        for path in paths.filter(|path| path.extension().unwrap() == "sse") {
            let body = fs::read(&path).unwrap();
            let mut expected: Value =
                serde_json::from_slice(&fs::read(path.with_extension("json")).unwrap()).unwrap();
            // The recordings' own reader leaves such reasoning in the text.
            let text = expected["text"].as_str().unwrap().to_string();
            if let Some((thought, answer)) =
                text.strip_prefix("<think>").and_then(|it| it.split_once("</think>"))
            {
                (expected["reasoning"], expected["text"]) =
                    (thought.into(), answer.trim_start().into());
            }
            for size in [1, 7, 509, body.len()] {
                for (key, value) in
                    observed(&read_chunks(wire, body.chunks(size))).as_object().unwrap()
                {
                    if *value != expected[key] {
                        wrong.push(format!(
                            "{path:?} by {size}: {key}: {value} ≠ {}",
                            expected[key]
                        ));
                    }
                }
            }
            read += 1;
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    assert!(read >= 84, "only {read} recordings were found");
}
