//! A server's result, as the bounded text and the images that the model gets.

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use rmcp::model::{CallToolResult, ContentBlock, ResourceContents};

use crate::session::Outcome;
use crate::text::{excerpt, figures};
use crate::tools::Output;
use crate::tools::shell::{Capture, OutputFiles};
use crate::workspace::Project;

const MOST_IMAGES: usize = 4;

pub fn output(
    result: CallToolResult,
    tool: &str,
    project: &Project,
    files: &OutputFiles,
) -> Output {
    let mut images = Vec::new();
    let store = |data: &str| -> Result<_> {
        project.attachments().store(tool, &BASE64_STANDARD.decode(data)?)
    };
    let as_text = |block| match block {
        ContentBlock::Text(text) => text.text,
        ContentBlock::Image(image) if images.len() < MOST_IMAGES => match store(&image.data) {
            Ok(image) => {
                images.push(image);
                "[an image]".into()
            }
            Err(error) => format!("[an image is left out: {error:#}]"),
        },
        ContentBlock::Resource(ref embedded)
            if let ResourceContents::TextResourceContents { uri, text, .. } =
                &embedded.resource =>
        {
            format!("{uri}:\n{text}")
        }
        ContentBlock::ResourceLink(link) => format!("[a link to {}: {}]", link.name, link.uri),
        _ => "[binary content is left out]".into(),
    };
    let text = result.content.into_iter().map(as_text).collect::<Vec<_>>().join("\n");
    let text = Some(text).filter(|text| !text.trim().is_empty());
    let text = text
        .or(result.structured_content.map(|value| value.to_string()))
        .unwrap_or("[no output]".into());
    let mut capture = Capture::new(files.clone());
    capture.push(text.as_bytes());
    let mut output = Output::ok(capture.text(), figures::size(text.len() as u64));
    output.content.images = images;
    if result.is_error == Some(true) {
        output.summary = excerpt(&output.content.text, 160);
        output.outcome = Outcome::Error(output.summary.clone());
    }
    output
}
