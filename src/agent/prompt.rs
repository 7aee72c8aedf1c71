//! A prompt, and the files that it mentions.

use std::path::Path;

use anyhow::{Context, Result};
use indexmap::IndexSet;

use super::Agent;
use crate::gate::{Access, Verdict};
use crate::message::{AttachedFile, Content};
use crate::tools::{self, Output};
use crate::workspace::{Zone, files};

const MOST_ATTACHMENTS: usize = 20;

#[derive(Clone, Debug, Default)]
pub struct Prompt {
    pub text: String,
    /// What to attach, where it exists.
    pub paths: Vec<String>,
}

impl Prompt {
    /// A prompt that attaches each file it mentions as `@src/main.rs` or `@"my shot.png"`.
    pub fn typed(text: String) -> Self {
        let at_word_start = |&(at, _): &(usize, &str)| {
            text[..at].chars().next_back().is_none_or(|c| c.is_whitespace() || c == '(')
        };
        let path = |(at, _): (usize, &str)| {
            let rest = &text[at + 1..text.floor_char_boundary(at + 4_096)];
            let path = match rest.chars().next()? {
                quote @ ('"' | '\'') => rest[1..].split(quote).next()?,
                _ => rest
                    .split(char::is_whitespace)
                    .next()?
                    .trim_end_matches([',', '.', ';', ':', '?', '!', ')']),
            };
            (!path.is_empty()).then(|| path.to_string())
        };
        let paths: IndexSet<String> =
            text.match_indices('@').filter(at_word_start).filter_map(path).collect();
        Self { paths: paths.into_iter().collect(), text }
    }
}

impl Agent {
    pub(super) fn attach(&mut self, Prompt { text, paths }: Prompt) -> Result<Content> {
        let mut content = Content::text(text);
        for path in paths {
            let at = self.project.locate(&path);
            let looks_like_a_file = is_image(&path)
                || (path.contains('/') && at.path.parent().is_some_and(Path::exists));
            let problem = match () {
                // Most such words are a handle, a decorator or a package.
                () if !at.path.exists() && !looks_like_a_file => continue,
                () if !at.path.exists() => "there is no such file".into(),
                () if content.attachment_names().count() == MOST_ATTACHMENTS => {
                    self.warn([format!("only the first {MOST_ATTACHMENTS} files are attached")]);
                    break;
                }
                () if let Verdict::Deny { why, .. } =
                    self.gate.judge(Access::Read { tool: "read", path: &path }) =>
                {
                    why
                }
                () if is_image(&path) => {
                    let bytes =
                        files::read(&at.path).with_context(|| format!("cannot attach {path}"))?;
                    self.project.store.prepare()?;
                    content.images.push(
                        self.project.attachments().store(&at.shown, &bytes.unwrap_or_default())?,
                    );
                    continue;
                }
                // The mention may have come in a paste, or in a cloned project's command.
                () if at.zone == Zone::Outside => {
                    "it is outside the project; the model can ask to read it".into()
                }
                () => match tools::contents(&at, &self.sight()) {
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
            self.warn([format!("{path} is not attached: {problem}")]);
        }
        let profile = &self.selected()?.connection.profile;
        if !content.images.is_empty() && !profile.takes_images {
            let warning =
                format!("{} takes no images; it is told that one was left out", profile.name);
            self.warn([warning]);
        }
        Ok(content)
    }
}

fn is_image(path: &str) -> bool {
    let extension = path.rsplit_once('.').map(|(_, extension)| extension.to_lowercase());
    extension.is_some_and(|extension| ["png", "jpg", "jpeg", "gif", "webp"].contains(&&*extension))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_mentioned_is_attached_and_only_once() {
        let prompt =
            Prompt::typed("@a.PNG, (@\"my b.jpg\") icon@2x.png @main.rs c.png @main.rs @".into());
        assert_eq!(prompt.paths, ["a.PNG", "my b.jpg", "main.rs"]);
    }
}
