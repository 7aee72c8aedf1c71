//! Masks for secrets that a log took in before they were known. The log is never rewritten, so a
//! record says where they are, and the history is seen through it.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Body;
use super::files::{Changes, Decisions};
use crate::message::{Block, Content, Message};
use crate::secrets::{Author, Secrets, with_masks};
use crate::text::{sha256, visit_strings};

/// The places to mask in one text of the history, which is known by its length and its hash.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MaskedText {
    pub bytes: usize,
    pub sha256: String,
    pub places: Vec<Range<usize>>,
}

/// They are kept by the length of their text, so that most texts need no hashing.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Masks(HashMap<usize, Vec<MaskedText>>);

impl Masks {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add(&mut self, texts: &[MaskedText]) {
        for text in texts {
            self.0.entry(text.bytes).or_default().push(text.clone());
        }
    }

    pub fn put_on(&self, mut message: Message) -> Message {
        match &mut message {
            _ if self.is_empty() => {}
            Message::User(content) => self.put_on_content(content),
            Message::ToolResult(result) => self.put_on_content(&mut result.content),
            Message::Assistant(reply) => {
                for at in 0..reply.blocks.len() {
                    if let Some(masked) = self.masked(reply.blocks[at].text()) {
                        let (text, opaque) = Arc::make_mut(&mut reply.blocks)[at].parts();
                        *text = masked;
                        // The provider's signed copy may hold the secret too.
                        *opaque = Value::Null;
                    }
                }
            }
        }
        message
    }

    fn put_on_content(&self, content: &mut Arc<Content>) {
        if let Some(masked) = self.masked(&content.text) {
            Arc::make_mut(content).text = masked;
        }
    }

    /// A text that has been masked once may have been masked again, for a secret that was learned
    /// later.
    fn masked(&self, text: &str) -> Option<String> {
        let mut masked: Option<String> = None;
        // The bound holds even if a damaged log has a text lead back to itself.
        for _ in 0..self.0.values().map(Vec::len).sum() {
            let current = masked.as_deref().unwrap_or(text);
            let Some(of_length) = self.0.get(&current.len()) else { break };
            let hash = sha256(current);
            let Some(found) = of_length.iter().find(|it| it.sha256 == hash) else { break };
            let bytes = with_masks(current.as_bytes(), &found.places);
            masked = Some(String::from_utf8_lossy(&bytes).into());
        }
        masked
    }
}

/// Returns the secrets that are to be seen in these messages. They are read in order, since a text
/// that the model came up with is none, and one that it only repeats is.
pub fn secrets_in(messages: &[Message], secrets: &Secrets) -> Vec<MaskedText> {
    let mut found = Vec::new();
    let mut look = |text: &str, author| {
        if author == Author::Other && text.contains(Secrets::MASK) {
            secrets.note_mask();
        }
        let places = secrets.places_in(text.as_bytes(), author);
        if !places.is_empty() {
            found.push(MaskedText { bytes: text.len(), sha256: sha256(text), places });
        }
    };
    for message in messages {
        match message {
            Message::User(content) => look(&content.text, Author::Other),
            Message::ToolResult(result) => look(&result.content.text, Author::Other),
            Message::Assistant(reply) => {
                hear_reply(&reply.blocks, secrets);
                for block in reply.blocks.iter() {
                    look(block.text(), Author::Model);
                }
            }
        }
    }
    found
}

impl Body {
    /// Returns the record as it may be logged.
    pub fn masked(mut self, secrets: &Secrets) -> serde_json::Result<Self> {
        // As JSON values, the files of one large move would take hundreds of megabytes.
        if let Self::Changes(changes) = &mut self {
            let mut files = std::mem::take(&mut Arc::make_mut(changes).checkpoint.files);
            for file in &mut files {
                file.path = secrets.mask(&file.path);
            }
            let mut masked = secrets.mask_fields(Changes::clone(changes), Author::Other)?;
            masked.checkpoint.files = files;
            return Ok(Self::Changes(masked.into()));
        }
        if let Self::Review(decisions) = &mut self {
            let mut hunks = std::mem::take(&mut Arc::make_mut(decisions).hunks);
            for hunk in &mut hunks {
                hunk.path = secrets.mask(&hunk.path);
            }
            let mut masked = secrets.mask_fields(Decisions::clone(decisions), Author::Other)?;
            masked.hunks = hunks;
            return Ok(Self::Review(masked.into()));
        }
        let Self::CallEnd(call) = &self else { return secrets.mask_fields(self, Author::Other) };
        hear_reply(&call.content, secrets);
        secrets.mask_fields(self, Author::Model)
    }
}

fn hear_reply(blocks: &[Block], secrets: &Secrets) {
    for block in blocks {
        match block {
            Block::ToolCall(call) => {
                let arguments = call.parsed_or_raw_arguments();
                visit_strings(&arguments, &mut |text| secrets.hear_model(text));
            }
            _ => secrets.hear_model(block.text()),
        }
    }
}
