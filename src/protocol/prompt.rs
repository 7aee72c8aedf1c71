//! A prompt, and the files that it mentions.

use indexmap::IndexSet;
use serde::{Deserialize, Serialize};

use crate::text::as_command;

/// This is more than any model's window holds.
pub const MAX_PROMPT_BYTES: usize = 4_000_000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Prompt {
    pub text: String,
    /// These files are attached, where they exist.
    pub paths: Vec<String>,
    pub embedded: Vec<Embedded>,
}

/// Something that an editor has attached whole.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Embedded {
    /// It is from this file, if from any, and that file's rules hold for it.
    pub source: Option<String>,
    pub content: EmbeddedContent,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum EmbeddedContent {
    Text {
        /// The prompt's text calls it this.
        uri: String,
        text: String,
    },
    /// A copy of the image waits at this path.
    Image(String),
}

impl EmbeddedContent {
    /// Returns what the prompt's text calls one of its images, counting from 1.
    pub fn image_name(number: usize) -> String {
        format!("[image#{number}]")
    }
}

impl Prompt {
    /// Returns a prompt that attaches each file it mentions as `@src/main.rs`, `@"my shot.png"` or
    /// `@my\ shot.png`.
    pub fn typed(text: String) -> Self {
        let at_word_start = |&(at, _): &(usize, &str)| {
            text[..at].chars().next_back().is_none_or(|c| c.is_whitespace() || c == '(')
        };
        let path = |(at, _): (usize, &str)| {
            let rest = &text[at + 1..text.floor_char_boundary(at + 4_096)];
            let path = match rest.chars().next()? {
                quote @ ('"' | '\'') => rest[1..].split(quote).next()?.to_string(),
                _ => {
                    let is_end = |&(at, _): &(usize, &str)| !rest[..at].ends_with('\\');
                    let end = rest
                        .match_indices(char::is_whitespace)
                        .find(is_end)
                        .map_or(rest.len(), |it| it.0);
                    rest[..end]
                        .trim_end_matches([',', '.', ';', ':', '?', '!', ')'])
                        .replace("\\ ", " ")
                }
            };
            (!path.is_empty()).then_some(path)
        };
        let paths: IndexSet<String> =
            text.match_indices('@').filter(at_word_start).filter_map(path).collect();
        Self { paths: paths.into_iter().collect(), text, embedded: Vec::new() }
    }
}

/// Returns a prompt as it must be typed so as not to be taken for a command or a shell line.
pub fn as_prose(text: &str) -> String {
    format!("{}{text}", if is_prose(text) { "" } else { " " })
}

pub fn is_prose(typed: &str) -> bool {
    !typed.starts_with('!') && as_command(typed).is_none()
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
