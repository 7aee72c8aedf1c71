//! Attaches to a prompt the files and the servers' resources that it mentions.

use std::path::Path;

use anyhow::{Context as _, Result, bail, ensure};

use super::opening::TurnOpening;
use crate::agent::live::Live;
use crate::change::{Location, Zone};
use crate::config::ToolKind;
use crate::gate::{Access, Gate, Verdict};
use crate::log::Outcome;
use crate::mcp::{McpServer, Servers};
use crate::message::{AttachedFile, Content};
use crate::output::Output;
use crate::protocol::{Embedded, EmbeddedContent};
use crate::provider::Profile;
use crate::setup::Piece;
use crate::sys;
use crate::text::{excerpt, first_few};
use crate::tools::{self, Context};

const MOST_ATTACHMENTS: usize = 20;

pub struct Attacher<'a> {
    pub live: &'a Live,
    pub gate: Gate,
    pub servers: &'a Servers,
    pub context: Context,
}

impl Attacher<'_> {
    /// Returns a prompt that has the opening's images and files, and no text yet.
    pub async fn attach(&self, opening: &mut TurnOpening, model: &Profile) -> Result<Content> {
        self.take_embedded(opening);
        let project = &self.context.project;
        let mut content = Content { images: opening.images.clone(), ..Content::default() };
        let mut mere_words = Vec::new();
        for mention in &opening.paths {
            if let Some((server, uri)) = mention.split_once(':')
                && let Some(server) = self.servers.named(server)
            {
                match self.read_resource(server, uri).await {
                    Ok(read) => {
                        content.images.extend(read.images);
                        let name = mention.clone();
                        content.files.push(AttachedFile { name, text: read.text, seen: None });
                    }
                    Err(error) => self.leave_out(mention, &format!("{error:#}")),
                }
                continue;
            }
            let with_lines =
                split_lines(mention).filter(|_| !project.locate(mention).path.exists());
            let (file, lines) = with_lines.unzip();
            let file = file.unwrap_or(mention);
            let at = project.locate(file);
            if !at.path.exists() {
                let has_folder =
                    mention.contains('/') && at.path.parent().is_some_and(Path::exists);
                if is_image(mention) || has_folder {
                    self.leave_out(mention, "there is no such file");
                } else {
                    // Most such words are a handle, a decorator or a package.
                    mere_words.push(format!("@{}", excerpt(mention, 40)));
                }
            } else if content.attachment_names().count() == MOST_ATTACHMENTS {
                self.live.warn(format!("only the first {MOST_ATTACHMENTS} files are attached"));
                break;
            } else if let Some(why) = self.why_denied(file) {
                self.leave_out(mention, &why);
            } else {
                self.attach_file(mention, at, lines, &mut content)?;
            }
        }
        if !mere_words.is_empty() {
            let words = first_few(&mere_words, 5);
            self.live.tell(format!("not attached, as no file has the name: {words}"));
        }
        if !content.images.is_empty() && !model.takes_images {
            let name = &model.name;
            self.live.warn(format!("{name} takes no images; it is told that one was left out"));
        }
        Ok(content)
    }

    fn attach_file(
        &self,
        mention: &str,
        at: Location,
        lines: Option<[usize; 2]>,
        content: &mut Content,
    ) -> Result<()> {
        if is_image(mention) {
            let project = &self.context.project;
            let bytes = sys::read(&at.path).with_context(|| format!("cannot attach {mention}"))?;
            project.prepare_store()?;
            content
                .images
                .push(project.attachments().store(&at.shown, &bytes.unwrap_or_default())?);
        } else if at.zone == Zone::Outside {
            // The mention may have come in a paste, or in a cloned project's command.
            self.leave_out(mention, "it is outside the project; the model can ask to read it");
        } else {
            match tools::contents(&at, lines, &self.context) {
                Ok(Output { content: read, mut seen, .. }) => {
                    let seen = seen.pop().map(Box::new);
                    content.images.extend(read.images);
                    let text = read.text.trim_end().into();
                    content.files.push(AttachedFile { name: at.shown, text, seen });
                }
                Err(error) => self.leave_out(mention, &format!("{error:#}")),
            }
        }
        Ok(())
    }

    /// Puts what an editor has attached into the prompt, unless a rule denies reading its file.
    /// The prompt's text names each, so the model is told of any that is left out.
    fn take_embedded(&self, opening: &mut TurnOpening) {
        let mut images = Vec::new();
        let mut number = 0;
        for Embedded { source, content } in std::mem::take(&mut opening.embedded) {
            let name = match &content {
                EmbeddedContent::Text { uri, .. } => uri.clone(),
                EmbeddedContent::Image(_) => {
                    number += 1;
                    EmbeddedContent::image_name(number)
                }
            };
            let addition;
            if let Some(path) = &source
                && let Some(why) = self.why_denied(path)
            {
                self.leave_out(path, &why);
                addition = format!("\n\n{name} is not attached: {why}");
            } else {
                match content {
                    EmbeddedContent::Image(copy) => {
                        images.push(copy);
                        continue;
                    }
                    EmbeddedContent::Text { text, .. } => {
                        if let Some(path) = source {
                            let Context { project, secret_files, secrets, .. } = &self.context;
                            secret_files.look_at_buffer(
                                &project.locate(&path).path,
                                &text,
                                secrets,
                            );
                        }
                        addition =
                            format!("\n\n<attachment from=\"{name}\">\n{text}\n</attachment>");
                    }
                }
            }
            opening.typed += &addition;
            opening.pieces.push(Piece::Text(addition));
        }
        // They go before any image that is mentioned, so that their numbers hold.
        opening.paths.splice(..0, images);
    }

    async fn read_resource(&self, server: &McpServer, uri: &str) -> Result<Content> {
        if let Verdict::Deny { why, .. } = self.gate.judge(Access::Tool(&server.resource_tool())) {
            bail!(why);
        }
        let output = self.servers.read_resource(server, uri, &self.context).await?;
        ensure!(output.outcome == Outcome::Ok, output.summary());
        Ok(*output.content)
    }

    fn why_denied(&self, path: &str) -> Option<String> {
        match self.gate.judge(Access::Read { tool: ToolKind::Read.tool(), path }) {
            Verdict::Deny { why, .. } => Some(why),
            _ => None,
        }
    }

    fn leave_out(&self, mention: &str, why: &str) {
        self.live.warn(format!("{mention} is not attached: {why}"));
    }
}

/// Takes `a.py:10-20` and `a.py:10` apart.
fn split_lines(mention: &str) -> Option<(&str, [usize; 2])> {
    let (file, lines) = mention.rsplit_once(':')?;
    let (first, last) = lines.split_once('-').unwrap_or((lines, lines));
    let [first, last]: [usize; 2] = [first.parse().ok()?, last.parse().ok()?];
    Some((file, [first.min(last), first.max(last)]))
}

fn is_image(path: &str) -> bool {
    let extension = path.rsplit_once('.').map(|(_, extension)| extension.to_lowercase());
    extension.is_some_and(|extension| ["png", "jpg", "jpeg", "gif", "webp"].contains(&&*extension))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mention_may_end_in_a_line_or_a_range_either_way_round() {
        assert_eq!(split_lines("a.py:10"), Some(("a.py", [10, 10])));
        assert_eq!(split_lines("c:d.py:20-10"), Some(("c:d.py", [10, 20])));
        assert_eq!(split_lines("server:notes"), None);
    }
}
