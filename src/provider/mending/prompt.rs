//! The tools and the history of a request, less what its mends take out.

use std::borrow::Cow;
use std::sync::Arc;

use super::Mend;
use crate::message::{Assistant, Block, Content, Message, ToolResult, ToolSpec};
use crate::provider::request::Shape;
use crate::text::sha256;

pub fn mended_tools<'a>(tools: &'a [ToolSpec], shape: &Shape) -> Cow<'a, [ToolSpec]> {
    let mut tools = Cow::from(tools);
    let mut most_tools = usize::MAX;
    for mend in &shape.mends {
        match mend {
            Mend::Tool { name } => tools.to_mut().retain(|tool| tool.name != *name),
            Mend::ToolCount { most } => most_tools = *most,
            _ => {}
        }
    }
    if tools.len() > most_tools {
        tools.to_mut().truncate(most_tools);
    }
    tools
}

pub fn mended_messages<'a>(messages: &'a [Message], shape: &Shape) -> Cow<'a, [Message]> {
    let mut messages = Cow::from(messages);
    // The count comes first, so that leaving one image out never lets an older one back in.
    for mend in &shape.mends {
        let Mend::ImageCount { most } = mend else { continue };
        let excess = messages.iter().flat_map(Message::images).count().saturating_sub(*most);
        // They go a few at a time, so that not every new image costs the cache.
        let mut oldest = 0..excess.next_multiple_of((most / 4).max(1));
        leave_out_images(messages.to_mut(), "there are too many images", |_| {
            oldest.next().is_some()
        });
    }
    for mend in &shape.mends {
        match mend {
            Mend::Image { sha256, .. } => {
                leave_out_images(messages.to_mut(), "the provider refused it", |image| {
                    image == sha256
                })
            }
            Mend::Reasoning { until } => {
                let is_it = |message: &Message| match message {
                    Message::Assistant(reply) => hash_of(reply) == *until,
                    _ => false,
                };
                let end = messages.iter().rposition(is_it).map_or(0, |last| last + 1);
                for message in &mut messages.to_mut()[..end] {
                    leave_out_reasoning(message);
                }
            }
            _ => {}
        }
    }
    messages
}

pub fn hash_of(reply: &Assistant) -> String {
    sha256(serde_json::to_vec(&reply.blocks).unwrap_or_default())
}

/// `is_unwanted` is given each image's hash, oldest first.
fn leave_out_images(
    messages: &mut [Message],
    why: &str,
    mut is_unwanted: impl FnMut(&String) -> bool,
) {
    for message in messages.iter_mut().filter(|message| !message.images().is_empty()) {
        if let Message::User(content) | Message::ToolResult(ToolResult { content, .. }) = message {
            let Content { text, images, .. } = Arc::make_mut(content);
            let unwanted = images.extract_if(.., |image| is_unwanted(&image.sha256));
            text.extend(unwanted.map(|image| format!("\n[{} is left out: {why}]", image.name)));
        }
    }
}

fn leave_out_reasoning(message: &mut Message) {
    if let Message::Assistant(reply) = message {
        let mut blocks = reply.blocks.to_vec();
        blocks.retain(|block| !matches!(block, Block::Reasoning { .. }));
        for block in &mut blocks {
            let (_, opaque) = block.parts();
            opaque.take();
        }
        reply.blocks = blocks.into();
    }
}
