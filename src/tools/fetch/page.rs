//! What an address has answered, as the model gets it.

use anyhow::{Context as _, Result, bail, ensure};
use encoding_rs::{Encoding, UTF_8};
use htmd::HtmlToMarkdown;
use htmd::node::Node;
use reqwest::{StatusCode, Url};
use tokio::sync::oneshot;

use super::outline::{self, DEEPEST_PAGE};
use crate::change::is_binary;
use crate::output::Output;
use crate::project::Attachments;
use crate::sys::RUNTIME_THREAD;
use crate::text::{excerpt, figures};
use crate::tools::Context;

const MAX_LINES: usize = 2_000;
const MAX_BYTES: usize = 50_000;
/// A longer line counts as several, so that all of a minified text can be reached.
const MAX_LINE_BYTES: usize = 2_000;
const SKIPPED_TAGS: [&str; 8] =
    ["head", "script", "style", "noscript", "template", "svg", "iframe", "nav"];
/// The converter goes a few calls deeper for each level of a page.
const STACK_BYTES: usize = 128 << 20;

pub struct Page {
    pub url: Url,
    pub status: StatusCode,
    pub content_type: String,
    pub bytes: Vec<u8>,
}

impl Page {
    pub async fn output(self, offset: usize, context: &Context) -> Result<Output> {
        let size = figures::size(self.bytes.len() as u64);
        if self.status.is_success() && Attachments::media_type(&self.bytes).is_some() {
            let mut output =
                Output::ok(format!("The image at {}.", self.url), format!("image, {size}"));
            context.project.prepare_store()?;
            output
                .content
                .images
                .push(context.project.attachments().store(self.url.as_str(), &self.bytes)?);
            return Ok(output);
        }
        let label =
            self.content_type.split_once("charset=").and_then(|(_, label)| label.split(';').next());
        let mut encoding =
            label.and_then(|label| Encoding::for_label(label.trim_matches(['"', ' ']).as_bytes()));
        let is_html = self.content_type.contains("html");
        if is_html {
            let page = self.bytes.clone();
            let own = tokio::task::spawn_blocking(move || outline::look_over(&page)).await??;
            encoding = encoding.or(own);
        }
        let text = encoding.unwrap_or(UTF_8).decode(&self.bytes).0.into_owned();
        let is_binary =
            is_binary(text.as_bytes()) || self.content_type.starts_with("application/pdf");
        ensure!(
            !is_binary,
            "it is {size} of {}, which is neither text nor an image that a model takes",
            excerpt(&self.content_type, 80)
        );
        let text = context.secrets.mask(&if is_html { as_markdown(text).await? } else { text });
        if !self.status.is_success() {
            bail!("the server answered {}\n{}", self.status, excerpt(&text, 500));
        }
        part_of(&text, offset.max(1))
    }
}

async fn as_markdown(html: String) -> Result<String> {
    let (sender, converted) = oneshot::channel();
    let convert = move || -> Result<String> {
        let converter = HtmlToMarkdown::builder().skip_tags(SKIPPED_TAGS.into()).build();
        let tree = converter.html_to_tree(&html)?;
        let mut level = vec![tree.root()];
        let mut depth = 0;
        while !level.is_empty() {
            ensure!(depth < DEEPEST_PAGE, "the page is nested over {DEEPEST_PAGE} deep");
            let children = level
                .iter()
                .flat_map(|node| std::iter::successors(node.first_child(), Node::next_sibling));
            level = children.collect();
            depth += 1;
        }
        Ok(converter.convert(&tree)?)
    };
    std::thread::Builder::new()
        .name(RUNTIME_THREAD.into())
        .stack_size(STACK_BYTES)
        .spawn(move || sender.send(convert()).ok())?;
    converted.await.context("the page cannot be converted")?
}

fn part_of(text: &str, first: usize) -> Result<Output> {
    let pieces = |mut line| {
        std::iter::from_fn(move || {
            let piece;
            (piece, line) = str::split_at(line, line.floor_char_boundary(MAX_LINE_BYTES));
            Some(piece).filter(|piece| !piece.is_empty())
        })
    };
    let lines: Vec<&str> = text.split_inclusive('\n').flat_map(pieces).collect();
    if text.trim().is_empty() {
        return Ok(Output::ok(
            "(The page has no text. It may need JavaScript, which fetch does not run.)",
            "empty",
        ));
    }
    ensure!(
        first <= lines.len(),
        "offset {first} is past the end: the page has {}",
        figures::plural(lines.len() as u64, "line")
    );
    let mut part = String::new();
    let mut next = first;
    while next <= lines.len() && next - first < MAX_LINES && part.len() < MAX_BYTES {
        part += lines[next - 1];
        next += 1;
    }
    if next <= lines.len() {
        part += &format!(
            "\n[Lines {first}-{} of {}. Read on with offset {next}.]",
            next - 1,
            lines.len()
        );
    }
    Ok(Output::ok(part, figures::plural((next - first) as u64, "line")))
}
