//! Cuts an old message down. It is part of how requests are encoded, so changing it needs a
//! higher `ENCODER_VERSION`.

use std::sync::Arc;

use serde_json::Value;

use crate::message::{Assistant, Block, Content, Message, OMITTED, ToolResult};

/// Text is cut only if it is over twice as long as what would be kept of it.
const RESULT_KEPT: usize = 120;
const RESULT_END_KEPT: usize = 240;
const ARGUMENT_KEPT: usize = 200;
const TEXT_KEPT: usize = 600;
const PROMPT_KEPT: usize = 4_000;
const LONGEST_PLACE: usize = 1_000;

/// The user's own words are never cut.
pub fn shed(message: &Message, keeps_ends: bool) -> Message {
    match message {
        Message::User(content) => Message::User(without_images(content, content.text.clone())),
        Message::Assistant(reply) => Message::Assistant(Assistant {
            blocks: reply.blocks.iter().map(shed_block).collect(),
            stale: true,
            ..reply.clone()
        }),
        Message::ToolResult(result) => {
            let whole = &result.content.text;
            let advice = "; if you need them, run the tool again for just that part";
            let text = if keeps_ends { cut_middle(whole) } else { cut(whole, RESULT_KEPT, advice) };
            Message::ToolResult(ToolResult {
                content: without_images(&result.content, text),
                ..result.clone()
            })
        }
    }
}

/// For a request that has to fit, whatever the history holds.
pub fn shed_for_summary(message: &Message) -> Message {
    match message {
        Message::User(content) => {
            Message::User(without_images(content, cut(&content.text, PROMPT_KEPT, "")))
        }
        other => shed(other, false),
    }
}

fn shed_block(block: &Block) -> Block {
    let mut block = block.clone();
    match &mut block {
        Block::Text { text, .. } | Block::Reasoning { text, .. } => {
            *text = cut(text, TEXT_KEPT, "")
        }
        Block::ToolCall(call) => {
            if call.arguments.len() > 2 * ARGUMENT_KEPT
                && let Ok(Value::Object(mut arguments)) = call.parse_arguments()
            {
                for value in arguments.values_mut() {
                    if let Value::String(text) = value {
                        *text = cut(text, ARGUMENT_KEPT, "");
                    }
                }
                call.arguments = Value::Object(arguments).to_string();
            }
        }
    }
    block
}

fn without_images(content: &Content, mut text: String) -> Arc<Content> {
    text.extend(
        content
            .images
            .iter()
            .map(|image| format!("\n[crab removed the image {} to save room]", image.name)),
    );
    Content::text(text).into()
}

/// A command's verdict is at its end, and it may not be safe to run again.
fn cut_middle(text: &str) -> String {
    if text.len() <= 2 * (RESULT_KEPT + RESULT_END_KEPT) {
        return text.into();
    }
    let (head, rest) = text.split_at(text.floor_char_boundary(RESULT_KEPT));
    let (middle, end) = rest.split_at(rest.ceil_char_boundary(rest.len() - RESULT_END_KEPT));
    let mention = middle.lines().find_map(|line| {
        let (_, place) = line.strip_prefix('[')?.strip_suffix(']')?.split_once(OMITTED)?;
        Some(format!(". {}", &place[..place.floor_char_boundary(LONGEST_PLACE)]))
    });
    let mention = mention.unwrap_or_default();
    format!("{head}… [crab removed {} bytes to save room{mention}] …{end}", middle.len())
}

fn cut(text: &str, kept: usize, advice: &str) -> String {
    if text.len() <= 2 * kept {
        return text.into();
    }
    let (head, rest) = text.split_at(text.floor_char_boundary(kept));
    format!("{head}… [crab removed {} bytes to save room{advice}]", rest.len())
}
