//! Attaches to a prompt the files and the servers' resources that it mentions.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::Opening;
use crate::agent::session::Session;
use crate::change::Zone;
use crate::gate::{Access, Verdict};
use crate::log::Outcome;
use crate::mcp::Server;
use crate::message::{AttachedFile, Content, Image};
use crate::output::Output;
use crate::protocol::{Embedded, EmbeddedContent};
use crate::setup::Piece;
use crate::text::{excerpt, first_few};
use crate::{sys, tools};

const MOST_ATTACHMENTS: usize = 20;

/// Returns a prompt that has these images and the files, and no text yet.
pub async fn attach(paths: &[String], images: Vec<Image>, session: &Session) -> Result<Content> {
    let (mut content, servers) =
        (Content { images, ..Content::default() }, &session.shared.servers);
    let mut mere_words = Vec::new();
    for path in paths.iter().cloned() {
        let resource =
            path.split_once(':').and_then(|(server, uri)| Some((servers.named(server)?, uri)));
        let project = &session.workplace.project;
        let (file, lines) =
            split_lines(&path).filter(|_| !project.locate(&path).path.exists()).unzip();
        let file = file.unwrap_or(&path);
        let at = project.locate(file);
        let looks_like_a_file =
            is_image(&path) || (path.contains('/') && at.path.parent().is_some_and(Path::exists));
        let problem = match () {
            () if let Some((server, uri)) = resource => match read_resource(server, uri, session)
                .await
            {
                Ok(read) => {
                    content.images.extend(read.images);
                    content.files.push(AttachedFile { name: path, text: read.text, seen: None });
                    continue;
                }
                Err(error) => format!("{error:#}"),
            },
            // Most such words are a handle, a decorator or a package.
            () if !at.path.exists() && !looks_like_a_file => {
                mere_words.push(format!("@{}", excerpt(&path, 40)));
                continue;
            }
            () if !at.path.exists() => "there is no such file".into(),
            () if content.attachment_names().count() == MOST_ATTACHMENTS => {
                session
                    .publisher
                    .warn(format!("only the first {MOST_ATTACHMENTS} files are attached"));
                break;
            }
            () if let Verdict::Deny { why, .. } =
                session.permissions.gate().judge(Access::Read { tool: "read", path: file }) =>
            {
                why
            }
            () if is_image(&path) => {
                let bytes = sys::read(&at.path).with_context(|| format!("cannot attach {path}"))?;
                session.workplace.project.prepare_store()?;
                content.images.push(
                    session
                        .workplace
                        .project
                        .attachments()
                        .store(&at.shown, &bytes.unwrap_or_default())?,
                );
                continue;
            }
            // The mention may have come in a paste, or in a cloned project's command.
            () if at.zone == Zone::Outside => {
                "it is outside the project; the model can ask to read it".into()
            }
            () => match tools::contents(&at, lines, &session.context()) {
                Ok(Output { content: read, seen, .. }) => {
                    content.images.extend(read.images);
                    content.files.push(AttachedFile {
                        name: at.shown,
                        text: read.text.trim_end().into(),
                        seen,
                    });
                    continue;
                }
                Err(error) => format!("{error:#}"),
            },
        };
        session.publisher.warn(format!("{path} is not attached: {problem}"));
    }
    if !mere_words.is_empty() {
        session
            .publisher
            .tell(format!("not attached, as no file has the name: {}", first_few(&mere_words, 5)));
    }
    let model = session.caller.model.get()?;
    let profile = model.profile();
    if !content.images.is_empty() && !profile.takes_images {
        let warning = format!("{} takes no images; it is told that one was left out", profile.name);
        session.publisher.warn(warning);
    }
    Ok(content)
}

/// Puts what an editor has attached into the prompt, unless a rule denies reading the file that it is from.
pub fn take_embedded(opening: &mut Opening, session: &Session) {
    for Embedded { source, content } in std::mem::take(&mut opening.embedded) {
        if let Some(path) = &source
            && let Verdict::Deny { why, .. } =
                session.permissions.gate().judge(Access::Read { tool: "read", path })
        {
            session.publisher.warn(format!("{path} is not attached: {why}"));
            continue;
        }
        match content {
            EmbeddedContent::Image(copy) => opening.paths.push(copy),
            EmbeddedContent::Text { uri, text } => {
                if let Some(path) = source {
                    let path = session.workplace.project.locate(&path).path;
                    session.workplace.secret_files.look_at_buffer(
                        &path,
                        &text,
                        &session.shared.secrets,
                    );
                }
                let text = format!("\n\n<attachment from=\"{uri}\">\n{text}\n</attachment>");
                opening.typed += &text;
                opening.pieces.push(Piece::Text(text));
            }
        }
    }
}

async fn read_resource(server: &Server, uri: &str, session: &Session) -> Result<Content> {
    if let Verdict::Deny { why, .. } =
        session.permissions.gate().judge(Access::Tool(&server.resource_tool()))
    {
        bail!(why);
    }
    let output = session.shared.servers.read_resource(server, uri, &session.context()).await?;
    ensure!(output.outcome == Outcome::Ok, output.summary);
    Ok(*output.content)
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
