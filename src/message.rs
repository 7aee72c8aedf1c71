//! Messages and usage in a form that belongs to no provider.

use std::collections::HashMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::config::{ModelName, SERVER_TOOL_PREFIX, ToolFacts, ToolKind, Wire};
use crate::text::excerpt;

/// This is the whole result of a command that succeeds in silence.
pub const NO_OUTPUT: &str = "[exit status 0, no output]";

/// In a long output, this follows the number of bytes that are left out. Then comes where they are.
pub const OMITTED: &str = " bytes omitted. ";

/// This is the summary of a command that has become a job.
pub const IN_THE_BACKGROUND: &str = "in the background";

/// These are the bytes that a request spends around a message or a tool call.
const FRAMING: usize = 40;

/// A tool that crab does not know most likely has its subject in one of these.
const USUAL_SUBJECTS: [&str; 8] =
    ["command", "cmd", "pattern", "path", "file_path", "filePath", "prompt", "url"];

/// In a patch, each of these starts a file: one to add, to delete and to update.
pub const PATCH_HEADINGS: [&str; 3] = ["*** Add File:", "*** Delete File:", "*** Update File:"];

/// One step of the history that the model sees.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Message {
    User(Arc<Content>),
    Assistant(Assistant),
    ToolResult(ToolResult),
}

impl Message {
    /// Its size in bytes, counting an image as the text that costs about as much.
    pub fn weight(&self) -> usize {
        const IMAGE: usize = 6_000;
        FRAMING
            + match self {
                Self::User(content) | Self::ToolResult(ToolResult { content, .. }) => {
                    content.text.len() + content.images.len() * IMAGE
                }
                Self::Assistant(reply) => weight_of_reply(&reply.blocks),
            }
    }
    pub fn images(&self) -> &[Image] {
        match self {
            Self::User(content) | Self::ToolResult(ToolResult { content, .. }) => &content.images,
            Self::Assistant(_) => &[],
        }
    }
}

/// What a user or a tool says to the model.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Content {
    pub text: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<Image>,
    /// Only a prompt in the log has these. In the history they are part of its text.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<AttachedFile>,
}

/// A file or a folder that a prompt mentions, as `read` or `glob` gives it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AttachedFile {
    pub name: String,
    pub text: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seen: Option<Box<Seen>>,
}

/// A version of a file that the model has been shown, or has made.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Seen {
    pub path: String,
    /// The path from the project's root, which still holds in a copy of the project.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    pub sha256: String,
    /// The first and the last line that were read, from 1, and how many the file has.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lines: Option<[usize; 3]>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub flaw: Option<Flaw>,
}

/// Why a view of a file is not exact.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Flaw {
    Masked,
    Undecodable,
    Clipped,
    Partial,
    FilledIn,
}

impl Flaw {
    /// For the model.
    pub fn describe(self, file: &str) -> String {
        match self {
            Self::Masked => format!("{file} holds a key that is masked in what you see"),
            Self::Undecodable => {
                format!("{file} has text that is not UTF-8, which you see as U+FFFD")
            }
            Self::Clipped => format!("{file} has a long line whose end you have not seen"),
            Self::Partial => format!("you have seen only part of {file}"),
            Self::FilledIn => format!("{file} has variables that are filled in in what you see"),
        }
    }
}

impl Content {
    pub fn text(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    pub fn attachment_names(&self) -> impl Iterator<Item = &String> {
        self.files.iter().map(|file| &file.name).chain(self.images.iter().map(|image| &image.name))
    }
}

/// An image whose bytes lie beside the log, in a file named by their hash.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Image {
    pub name: String,
    pub media_type: String,
    pub sha256: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Assistant {
    pub blocks: Arc<[Block]>,
    /// Opaque data goes back only to the model and wire that made it.
    pub model: ModelName,
    pub wire: Wire,
    /// Something before this reply has changed since, which voids its signed reasoning.
    pub stale: bool,
}

/// A part of a reply. `opaque` holds what the provider wants back unchanged.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Block {
    Text {
        text: String,
        #[serde(default, skip_serializing_if = "Value::is_null")]
        opaque: Value,
    },
    Reasoning {
        text: String,
        #[serde(default, skip_serializing_if = "Value::is_null")]
        opaque: Value,
    },
    ToolCall(ToolCall),
}

impl Block {
    pub fn text(&self) -> &str {
        match self {
            Self::Text { text, .. } | Self::Reasoning { text, .. } => text,
            Self::ToolCall(call) => &call.arguments,
        }
    }

    /// Its streamed text and its opaque data.
    pub fn parts(&mut self) -> (&mut String, &mut Value) {
        match self {
            Self::Text { text, opaque } | Self::Reasoning { text, opaque } => (text, opaque),
            Self::ToolCall(call) => (&mut call.arguments, &mut call.opaque),
        }
    }
}

pub fn tool_calls(blocks: &[Block]) -> impl Iterator<Item = &ToolCall> {
    blocks.iter().filter_map(|block| match block {
        Block::ToolCall(call) => Some(call),
        _ => None,
    })
}

pub fn visible_text(blocks: &[Block]) -> String {
    let texts = blocks.iter().filter_map(|block| match block {
        Block::Text { text, .. } => Some(text.as_str()),
        _ => None,
    });
    texts.collect()
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ToolCall {
    pub id: String,
    pub name: String,
    /// As streamed, which need not be valid JSON.
    pub arguments: String,
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub opaque: Value,
}

impl ToolCall {
    pub fn parse_arguments(&self) -> serde_json::Result<Value> {
        serde_json::from_str(if self.arguments.trim().is_empty() { "{}" } else { &self.arguments })
    }

    /// A server's tool has none.
    pub fn kind(&self) -> Option<ToolKind> {
        ToolFacts::meant_by(&self.name).map(|facts| facts.kind)
    }

    /// Says in one line what the call is about: its command, pattern or path.
    pub fn subject(&self) -> String {
        let fields: HashMap<String, &RawValue> =
            serde_json::from_str(&self.arguments).unwrap_or_default();
        let text_of = |name: &str| {
            let field = fields.get(name)?.get();
            // A command may come as a list of words.
            let words = || serde_json::from_str::<Vec<String>>(field).map(|it| it.join(" "));
            serde_json::from_str::<String>(field).or_else(|_| words()).ok()
        };
        let of_first_in_list = |name: &str| {
            let list: Value = fields.get(&format!("{name}s"))?.get().parse().ok()?;
            list[0][name].as_str().map(String::from)
        };
        let own = ToolFacts::meant_by(&self.name)
            .and_then(|facts| text_of(facts.subject).or_else(|| of_first_in_list(facts.subject)));
        let subject = own.or_else(|| USUAL_SUBJECTS.into_iter().find_map(text_of));
        let subject = subject.as_deref().unwrap_or(&self.arguments);
        let path_in = |line| PATCH_HEADINGS.iter().find_map(|it| str::strip_prefix(line, it));
        let patched: Vec<&str> = subject.lines().filter_map(path_in).map(str::trim).collect();
        if self.kind() == Some(ToolKind::Edit) && !patched.is_empty() {
            return excerpt(&patched.join(", "), 160);
        }
        excerpt(subject, 160)
    }

    /// Only such a call changes files in ways that it does not spell out.
    pub fn runs_a_program(&self) -> bool {
        self.kind() == Some(ToolKind::Shell) || self.name.starts_with(SERVER_TOOL_PREFIX)
    }

    /// Whether it asks for its command to go on as a job.
    pub fn starts_a_job(&self) -> bool {
        if self.kind() != Some(ToolKind::Shell) {
            return false;
        }
        let arguments = self.parse_arguments().unwrap_or_default();
        arguments["background"] == true || arguments["background"] == "true"
    }

    pub fn parsed_or_raw_arguments(&self) -> Value {
        self.parse_arguments().unwrap_or_else(|_| self.arguments.as_str().into())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolResult {
    pub call_id: String,
    pub content: Arc<Content>,
    pub is_error: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolSpec {
    pub name: String,
    pub description: String,
    pub parameters: Value,
    /// Its one argument, `input`, comes as bare text on a wire that has such tools.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_free_text: bool,
}

impl ToolSpec {
    pub fn is_a_servers(&self) -> bool {
        self.name.starts_with(SERVER_TOOL_PREFIX)
    }
}

/// The part of a reply that some streamed text belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Channel {
    Reasoning,
    Text,
    Arguments,
}

/// Why a model stopped.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Stop {
    EndTurn,
    ToolUse,
    Length,
    Refusal,
    /// The provider wants a search's reply sent back, to go on with it.
    Paused,
}

/// A provider's own token counts. `None` means that it sent none, which is not zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    /// All input, cache reads and writes included.
    pub prompt: Option<u64>,
    /// All output, reasoning included.
    pub completion: Option<u64>,
    pub cache_read: Option<u64>,
    pub cache_write: Option<u64>,
    /// The part of `cache_write` that has the long lifetime.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cache_write_long: Option<u64>,
    /// The provider has made this many web searches, which it charges for by number.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub searches: Option<u64>,
}

/// Whether every provider takes it in the name of a tool or the id of a call.
pub fn is_name_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || matches!(character, '_' | '-')
}

pub fn weight(messages: &[Message]) -> usize {
    messages.iter().map(Message::weight).sum()
}

pub fn weight_of_reply(blocks: &[Block]) -> usize {
    let weight = |block: &Block| match block {
        Block::Text { text, .. } | Block::Reasoning { text, .. } => text.len(),
        Block::ToolCall(call) => FRAMING + call.arguments.len(),
    };
    blocks.iter().map(weight).sum()
}
