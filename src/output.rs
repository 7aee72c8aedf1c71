//! What a tool call came to.

use crate::log::{Outcome, Wrote};
use crate::message::{Content, Seen};

/// The most that a search or a command sends to the model.
pub const MAX_OUTPUT_BYTES: usize = 30_000;

/// The content is for the model, and the summary for the user.
#[derive(Clone, Debug)]
pub struct Output {
    pub outcome: Outcome,
    pub content: Box<Content>,
    /// The journal cuts a long summary, once it has masked it.
    pub summary: String,
    /// crab adds these to the content once the hooks have seen it, each in brackets on a line of its own.
    pub footnotes: Vec<String>,
    pub seen: Option<Box<Seen>>,
    pub wrote: Option<Box<Wrote>>,
}

impl Output {
    pub fn ok(text: impl Into<String>, summary: impl Into<String>) -> Self {
        Self {
            outcome: Outcome::Ok,
            content: Content::text(text).into(),
            summary: summary.into(),
            footnotes: Vec::new(),
            seen: None,
            wrote: None,
        }
    }

    pub fn error(error: &anyhow::Error) -> Self {
        let text = format!("{error:#}");
        let summary = text.lines().next().unwrap_or_default().to_string();
        Self {
            outcome: Outcome::Error(summary.clone()),
            ..Self::ok(format!("Error: {text}"), summary)
        }
    }

    /// This is the output of a call that did not run, or not to its end.
    pub fn stopped(outcome: Outcome, text: impl Into<String>) -> Self {
        Self { summary: outcome.to_string(), outcome, ..Self::ok(text, "") }
    }
}
