//! How a model call, a tool call or a turn ended.

use serde::{Deserialize, Serialize};

/// Logged as one string: `ok`, another word, or `error: ` and what went wrong.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, strum::Display, strum::EnumString)]
#[serde(from = "String", into = "String")]
#[strum(serialize_all = "snake_case")]
pub enum Outcome {
    Ok,
    /// The user stopped it.
    Aborted,
    /// crab itself stopped, and the work was closed when the session was next opened.
    Interrupted,
    /// The mode forbade a tool call, or there was nobody to ask.
    Denied,
    /// The user said no to a tool call.
    Refused,
    /// The user took some of an edit, or a version of their own.
    PartlyApplied,
    /// A budget stopped the turn.
    OverBudget,
    /// The turn had taken all the steps that it was allowed.
    OutOfSteps,
    #[strum(to_string = "error: {0}")]
    Error(String),
}

impl Outcome {
    pub fn glyph(&self) -> &'static str {
        match self {
            Self::Ok => "✓",
            Self::PartlyApplied => "◐",
            Self::Error(_) => "✗",
            _ => "⊘",
        }
    }

    pub fn is_error(&self) -> bool {
        matches!(self, Self::Error(_))
    }
}

impl From<String> for Outcome {
    fn from(text: String) -> Self {
        match text.strip_prefix("error: ") {
            Some(error) => Self::Error(error.into()),
            None => text.parse().unwrap_or(Self::Error(text)),
        }
    }
}

impl From<Outcome> for String {
    fn from(outcome: Outcome) -> Self {
        outcome.to_string()
    }
}
