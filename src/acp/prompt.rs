//! An editor's prompt, as work for an agent.

use agent_client_protocol_schema::v1::{ContentBlock, EmbeddedResourceResource};
use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::Url;
use tempfile::TempDir;

use super::choices::{COMPACT, Choices};
use crate::config::SERVER_TOOL_PREFIX;
use crate::project::Attachments;
use crate::protocol::{Embedded, EmbeddedContent, Invocation, MAX_PROMPT_BYTES, Prompt, Work};
use crate::setup::is_name_of;
use crate::sys::private_scratch;
use crate::text::{as_command, figures};

/// A prompt attaches files, so each image waits in a folder that must be kept until the work has
/// ended.
pub fn work(blocks: Vec<ContentBlock>, choices: &Choices) -> Result<(Work, Vec<TempDir>)> {
    let mut typed = String::new();
    let mut rest = Prompt::default();
    let mut folders = Vec::new();
    let mut embedded_bytes = 0;
    for block in blocks {
        match block {
            ContentBlock::Text(it) => typed += &it.text,
            ContentBlock::ResourceLink(link) => {
                let path = path_of(&link.uri);
                if typed.ends_with(|c: char| !c.is_whitespace()) {
                    typed.push(' ');
                }
                typed += path.as_ref().unwrap_or(&link.uri);
                if let Some(path) = path {
                    rest.paths.push(path);
                }
            }
            ContentBlock::Resource(it) => {
                let EmbeddedResourceResource::TextResourceContents(it) = it.resource else {
                    bail!("crab takes no binary attachment but an image")
                };
                embedded_bytes += it.text.len();
                let source = source_of(&it.uri);
                let content = EmbeddedContent::Text { uri: it.uri, text: it.text };
                rest.embedded.push(Embedded { source, content });
            }
            ContentBlock::Image(image) => {
                let bytes =
                    BASE64_STANDARD.decode(image.data).context("an image is not in base64")?;
                let media_type = Attachments::media_type(&bytes)
                    .context("an image is not a PNG, JPEG, GIF or WebP")?;
                let folder = private_scratch()?;
                let path = folder.path().join(media_type.replace('/', "."));
                std::fs::write(&path, bytes)?;
                let content = EmbeddedContent::Image(path.to_string_lossy().into());
                rest.embedded
                    .push(Embedded { source: image.uri.as_deref().and_then(source_of), content });
                folders.push(folder);
            }
            _ => bail!("crab takes only text, files and images"),
        }
    }
    ensure!(
        typed.len() + embedded_bytes <= MAX_PROMPT_BYTES,
        "the prompt is over the limit of {}",
        figures::size(MAX_PROMPT_BYTES as u64)
    );
    ensure!(!typed.trim().is_empty() || rest != Prompt::default(), "the prompt is empty");
    let is_custom = |name: &str| {
        name.starts_with(SERVER_TOOL_PREFIX)
            || choices.commands.iter().any(|(known, _)| is_name_of(known, name))
    };
    let work = match as_command(&typed) {
        Some((COMPACT, focus)) => {
            Work::Compact { focus: Some(focus.to_string()).filter(|it| !it.is_empty()) }
        }
        Some((name, arguments)) if is_custom(name) => {
            Work::Command(Invocation { name: name.into(), arguments: arguments.into(), rest })
        }
        _ => {
            let Prompt { text, paths, .. } = Prompt::typed(typed);
            Work::Prompt(Prompt { text, paths: [paths, rest.paths].concat(), ..rest })
        }
    };
    Ok((work, folders))
}

/// Editors name a buffer or a selection by a path, by a scheme of their own, or by a `path` in a
/// query.
fn source_of(uri: &str) -> Option<String> {
    let Ok(url) = Url::parse(uri) else { return Some(uri.into()) };
    if let Some((_, path)) = url.query_pairs().find(|(name, _)| name == "path") {
        return Some(path.into());
    }
    let path = percent_encoding::percent_decode_str(url.path()).decode_utf8_lossy();
    (!matches!(url.scheme(), "http" | "https")).then(|| path.into())
}

fn path_of(uri: &str) -> Option<String> {
    let url = Url::parse(uri).ok().filter(|url| url.scheme() == "file")?;
    Some(url.to_file_path().ok()?.to_string_lossy().into())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn work_of(blocks: Value) -> Result<Work> {
        let mut choices = Choices::default();
        choices.commands.push(("fix".into(), String::new()));
        Ok(work(serde_json::from_value(blocks)?, &choices)?.0)
    }

    fn typed(text: &str) -> Result<Work> {
        work_of(json!([{"type": "text", "text": text}]))
    }

    #[test]
    fn only_a_known_name_is_a_command() {
        assert_eq!(typed("/compact").unwrap(), Work::Compact { focus: None });
        assert!(matches!(typed("/fix it").unwrap(), Work::Command(it) if it.arguments == "it"));
        assert!(matches!(typed("/tmp is full").unwrap(), Work::Prompt(_)));
    }

    #[test]
    fn a_linked_file_is_named_and_attached() {
        let link = json!({"type": "resource_link", "name": "a", "uri": "file:///a%20b"});
        let work = work_of(json!([{"type": "text", "text": "see"}, link])).unwrap();
        let Work::Prompt(prompt) = work else { panic!() };
        assert_eq!(prompt.text, "see /a b");
        assert_eq!(prompt.paths, ["/a b"]);
    }

    #[test]
    fn an_empty_prompt_and_a_false_image_are_refused() {
        assert!(typed(" \n").is_err());
        for data in ["?", "dGV4dA=="] {
            assert!(
                work_of(json!([{"type": "image", "mimeType": "image/png", "data": data}])).is_err()
            );
        }
    }

    #[test]
    fn a_buffer_is_traced_to_its_file_however_it_is_named() {
        for uri in ["/a b", "file:///a%20b#L1", "zed:///selection?path=%2Fa%20b"] {
            assert_eq!(source_of(uri).as_deref(), Some("/a b"), "{uri}");
        }
        assert_eq!(source_of("https://example.com/a"), None);
    }
}
