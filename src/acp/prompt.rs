//! An editor's prompt, as work for an agent.

use std::path::Path;

use agent_client_protocol_schema::v1::{ContentBlock, EmbeddedResourceResource};
use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use indexmap::IndexSet;
use reqwest::Url;
use tempfile::TempDir;

use super::choices::{COMPACT, Choices};
use crate::config::SERVER_TOOL_PREFIX;
use crate::project::Attachments;
use crate::protocol::{Embedded, EmbeddedContent, Invocation, MAX_PROMPT_BYTES, Prompt, Work};
use crate::setup::is_name_of;
use crate::sys::private_scratch;
use crate::text::{as_command, figures};

/// A prompt, as its blocks are added. Each attachment is named in the text, at its own place.
#[derive(Default)]
struct Draft {
    text: String,
    /// The first block of words starts here. Some editors put the open files before it.
    words_start: Option<usize>,
    ends_in_name: bool,
    /// Only words can mention a file, and no name can.
    mentions: Vec<String>,
    attached: Prompt,
    images: Vec<TempDir>,
}

/// A prompt attaches files, so each image waits in a folder that must be kept until the work has
/// ended.
pub fn work(blocks: Vec<ContentBlock>, choices: &Choices) -> Result<(Work, Vec<TempDir>)> {
    let mut draft = Draft::default();
    for block in blocks {
        draft.add(block)?;
    }
    let Draft { text, words_start, mentions, attached: mut rest, images, .. } = draft;
    let mut bytes = text.len();
    for embedded in &rest.embedded {
        if let EmbeddedContent::Text { text, .. } = &embedded.content {
            bytes += text.len();
        }
    }
    ensure!(
        bytes <= MAX_PROMPT_BYTES,
        "the prompt is over the limit of {}",
        figures::size(MAX_PROMPT_BYTES as u64)
    );
    ensure!(!text.trim().is_empty(), "the prompt is empty");
    let is_custom = |name: &str| {
        name.starts_with(SERVER_TOOL_PREFIX)
            || choices.commands.iter().any(|(known, _)| is_name_of(known, name))
    };
    let (names, words) = text.split_at(words_start.unwrap_or(text.len()));
    let work = match as_command(words) {
        Some((COMPACT, focus)) => {
            Work::Compact { focus: Some(focus.to_string()).filter(|it| !it.is_empty()) }
        }
        Some((name, arguments)) if is_custom(name) => {
            rest.text = names.trim().into();
            Work::Command(Invocation { name: name.into(), arguments: arguments.into(), rest })
        }
        _ => {
            let paths: IndexSet<String> = mentions.into_iter().chain(rest.paths).collect();
            Work::Prompt(Prompt { text, paths: paths.into_iter().collect(), ..rest })
        }
    };
    Ok((work, images))
}

impl Draft {
    fn add(&mut self, block: ContentBlock) -> Result<()> {
        match block {
            ContentBlock::Text(it) => self.add_words(it.text),
            ContentBlock::ResourceLink(link) => {
                let mention = mention_of(&link.uri);
                self.add_name(mention.as_ref().unwrap_or(&link.uri));
                self.attached.paths.extend(mention);
            }
            ContentBlock::Resource(it) => match it.resource {
                EmbeddedResourceResource::TextResourceContents(it) => self.embed(&it.uri, it.text),
                EmbeddedResourceResource::BlobResourceContents(it) => self
                    .add_image(&it.blob, Some(&it.uri))
                    .context("crab takes no binary attachment but an image")?,
                _ => bail!("crab takes only text, files and images"),
            },
            ContentBlock::Image(image) => self.add_image(&image.data, image.uri.as_deref())?,
            _ => bail!("crab takes only text, files and images"),
        }
        Ok(())
    }

    /// Two blocks of words in a row are two messages, such as a selection and a question.
    fn add_words(&mut self, words: String) {
        if words.is_empty() {
            return;
        }
        let touches = self.text.ends_with(|c: char| !c.is_whitespace())
            && !words.starts_with(char::is_whitespace);
        let is_punctuation = words
            .split(char::is_whitespace)
            .next()
            .is_some_and(|first| first.chars().all(|c| ",.;:?!)".contains(c)));
        if touches && !self.ends_in_name {
            self.text.push_str("\n\n");
        } else if touches && !is_punctuation {
            self.text.push(' ');
        }
        self.words_start.get_or_insert(self.text.len());
        self.text += &words;
        self.ends_in_name = false;
        self.mentions.extend(Prompt::typed(words).paths);
    }

    fn add_name(&mut self, name: &str) {
        if self.text.ends_with(|c: char| !c.is_whitespace() && c != '(') {
            self.text.push(' ');
        }
        if name.contains(char::is_whitespace) {
            self.text += &format!("\"{name}\"");
        } else {
            self.text += name;
        }
        self.ends_in_name = true;
    }

    /// The same text is attached once, and different texts never have the same name.
    fn embed(&mut self, uri: &str, text: String) {
        let mut name = mention_of(uri).unwrap_or(uri.into());
        for earlier in &self.attached.embedded {
            if let EmbeddedContent::Text { uri: taken, text: same } = &earlier.content
                && *taken == name
            {
                if *same == text {
                    return self.add_name(&name);
                }
                name = format!("{name}#{}", self.attached.embedded.len() + 1);
                break;
            }
        }
        self.add_name(&name);
        let content = EmbeddedContent::Text { uri: name, text };
        self.attached.embedded.push(Embedded { source: source_of(uri), content });
    }

    fn add_image(&mut self, base64: &str, uri: Option<&str>) -> Result<()> {
        let bytes = BASE64_STANDARD.decode(base64).context("an image is not in base64")?;
        let media_type =
            Attachments::media_type(&bytes).context("an image is not a PNG, JPEG, GIF or WebP")?;
        let folder = private_scratch()?;
        let path = folder.path().join(media_type.replace('/', "."));
        std::fs::write(&path, bytes)?;
        let content = EmbeddedContent::Image(path.to_string_lossy().into());
        self.attached.embedded.push(Embedded { source: uri.and_then(source_of), content });
        self.images.push(folder);
        self.add_name(&EmbeddedContent::image_name(self.images.len()));
        Ok(())
    }
}

/// Editors name a buffer or a selection by a path, by a scheme of their own, or by a `path` in a
/// query.
fn source_of(uri: &str) -> Option<String> {
    if let Some(path) = unescaped_path(uri) {
        return Some(path.into());
    }
    let Ok(url) = Url::parse(uri) else { return Some(uri.into()) };
    if let Some((_, path)) = url.query_pairs().find(|(name, _)| name == "path") {
        return Some(path.into());
    }
    let path = percent_encoding::percent_decode_str(url.path()).decode_utf8_lossy();
    (!matches!(url.scheme(), "http" | "https")).then(|| path.into())
}

/// Returns a file's URI as the user would mention it: `/a.py`, or `/a.py:10-20` for `#L10:20`.
fn mention_of(uri: &str) -> Option<String> {
    if let Some(path) = unescaped_path(uri) {
        return Some(path.into());
    }
    let url = Url::parse(uri).ok().filter(|url| url.scheme() == "file")?;
    let path = url.to_file_path().ok()?.to_string_lossy().into_owned();
    let lines = url.fragment().unwrap_or_default().replace('L', "").replace(':', "-");
    let has_lines = lines.splitn(2, '-').all(|line| line.parse::<usize>().is_ok());
    Some(if has_lines { format!("{path}:{lines}") } else { path })
}

/// Some editors put a path into a URI as it is, with any `#`, `?` or `%`.
fn unescaped_path(uri: &str) -> Option<&str> {
    let path = Some(uri.strip_prefix("file://")?).filter(|it| it.starts_with('/'))?;
    (path.contains(['#', '?', '%']) && Path::new(path).exists()).then_some(path)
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
        assert_eq!(prompt.text, "see \"/a b\"");
        assert_eq!(prompt.paths, ["/a b"]);
    }

    #[test]
    fn blocks_neither_run_together_nor_share_a_name() {
        let words = |text| json!({"type": "text", "text": text});
        let held = |uri, text| json!({"type": "resource", "resource": {"uri": uri, "text": text}});
        for (blocks, text, attachments) in [
            (json!([words("context: /a"), words("fix it")]), "context: /a\n\nfix it", 0),
            (json!([words("("), held("file:///a#L1:2", "x"), words("), ok")]), "(/a:1-2), ok", 1),
            (json!([held("file:///a", "x"), words(".b"), held("file:///a", "x")]), "/a .b /a", 1),
            (
                json!([held("untitled:1", "x"), held("untitled:1", "y")]),
                "untitled:1 untitled:1#2",
                2,
            ),
            (json!([held("/fix", "x")]), "/fix", 1),
        ] {
            let Work::Prompt(prompt) = work_of(blocks).unwrap() else { panic!("{text}") };
            assert_eq!((&*prompt.text, prompt.embedded.len()), (text, attachments));
        }
        let work = work_of(json!([held("file:///a", "x"), words("/fix"), held("file:///b", "y")]));
        let Work::Command(command) = work.unwrap() else { panic!() };
        assert_eq!([command.arguments, command.rest.text], ["/b", "/a"]);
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
