//! A server's result, as the bounded text and the images that the model gets.

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use rmcp::model::{CallToolResult, ContentBlock, ResourceContents};
use serde_json::Value;

use crate::log::Outcome;
use crate::message::Content;
use crate::output::Output;
use crate::secrets::Author;
use crate::shell::Capture;
use crate::text::{excerpt, figures};
use crate::tools::Context;

const MOST_IMAGES: usize = 4;

pub fn output(result: CallToolResult, tool: &str, context: &Context) -> Output {
    // Most servers repeat their structured content as text, and some give only a remark there.
    let data = result.structured_content.filter(|data| !is_repeated(data, &result.content));
    let blocks =
        result.content.into_iter().chain(data.map(|data| ContentBlock::text(data.to_string())));
    let mut output = bounded(content(blocks, tool, context), context);
    if result.is_error == Some(true) {
        output.headline = excerpt(&output.content.text, 160);
        output.outcome = Outcome::Error(output.headline.clone());
    }
    output
}

pub fn bounded(Content { text, images, .. }: Content, context: &Context) -> Output {
    let mut capture = Capture::new(context.shell.output_files.clone(), Author::Other);
    capture.push(if text.trim().is_empty() { b"[no output]" } else { text.as_bytes() });
    let mut output = Output::ok(capture.text(), figures::size(text.len() as u64));
    output.content.images = images;
    output
}

/// `name` is what the images are stored as.
pub fn content(
    blocks: impl Iterator<Item = ContentBlock>,
    name: &str,
    context: &Context,
) -> Content {
    let mut images = Vec::new();
    let store = |data: &str| -> Result<_> {
        context.project.attachments().store(name, &BASE64_STANDARD.decode(data)?)
    };
    let mut image = |data: &str| match store(data) {
        _ if images.len() == MOST_IMAGES => {
            format!("[an image is left out: only {MOST_IMAGES} are sent]")
        }
        Ok(image) => {
            images.push(image);
            "[an image]".into()
        }
        Err(error) => format!("[an image is left out: {error:#}]"),
    };
    let as_text = |block| match block {
        ContentBlock::Text(text) => text.text,
        ContentBlock::Image(picture) => image(&picture.data),
        ContentBlock::Resource(embedded) => match embedded.resource {
            ResourceContents::TextResourceContents { uri, text, .. } => format!("{uri}:\n{text}"),
            ResourceContents::BlobResourceContents { blob, mime_type: Some(kind), .. }
                if kind.starts_with("image/") =>
            {
                image(&blob)
            }
            ResourceContents::BlobResourceContents { uri, blob, .. } => {
                let text = BASE64_STANDARD
                    .decode(blob)
                    .ok()
                    .and_then(|bytes| String::from_utf8(bytes).ok());
                format!(
                    "{uri}:\n{}",
                    text.filter(|it| !it.contains('\0'))
                        .unwrap_or("[binary content is left out]".into())
                )
            }
            _ => "[content of an unknown kind is left out]".into(),
        },
        ContentBlock::ResourceLink(link) => format!("[a link to {}: {}]", link.name, link.uri),
        _ => "[binary content is left out]".into(),
    };
    let text =
        blocks.map(as_text).filter(|text| !text.trim().is_empty()).collect::<Vec<_>>().join("\n");
    Content { images, ..Content::text(text) }
}

/// Servers wrap a plain value in one field, such as `result`, and give each item of a list a block.
fn is_repeated(data: &Value, blocks: &[ContentBlock]) -> bool {
    let texts: Vec<&str> =
        blocks.iter().filter_map(|block| Some(&*block.as_text()?.text)).collect();
    let says = |text: &&str, value: &Value| {
        value == text || text.parse::<Value>().is_ok_and(|it| it == *value)
    };
    let wrapped = data.as_object().filter(|it| it.len() == 1).and_then(|it| it.values().next());
    let items = wrapped
        .and_then(Value::as_array)
        .filter(|items| !items.is_empty() && items.len() == texts.len());
    [data].into_iter().chain(wrapped).any(|value| texts.iter().any(|text| says(text, value)))
        || items.is_some_and(|items| texts.iter().zip(items).all(|(text, item)| says(text, item)))
}
