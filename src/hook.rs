//! What a hook is told, and what it can answer. As JSON, these are crab's own dialect.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::config::{HookEvent, Mode};

#[derive(Clone, Serialize)]
pub struct Occasion {
    pub event: HookEvent,
    /// For a subagent, these two are its parent's.
    pub session_id: String,
    pub log: String,
    pub cwd: String,
    pub mode: Mode,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subagent: Option<Subagent>,
    #[serde(flatten)]
    pub details: Details,
}

#[derive(Clone, Serialize)]
pub struct Subagent {
    pub session_id: String,
    pub name: Option<String>,
    pub log: String,
}

#[derive(Clone, Serialize)]
#[serde(untagged)]
pub enum Details {
    Start { cause: StartCause },
    Prompt { prompt: String },
    Tool(ToolUse),
    Compaction { is_asked_for: bool, focus: Option<String> },
    Question { message: String },
    Stop { reply: String, was_sent_back: bool },
    End {},
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum StartCause {
    New,
    Resumed,
    Compacted,
}

#[derive(Clone, Serialize)]
pub struct ToolUse {
    pub tool: String,
    /// It stands for one file of a call of this tool.
    #[serde(skip)]
    pub part_of: Option<String>,
    pub call_id: String,
    pub arguments: Value,
    /// This is the whole path of the file or folder that the call is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    #[serde(skip)]
    pub is_new_file: bool,
    /// This is what the model is told, once the call has run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Reaction {
    pub decision: Option<Decision>,
    pub reason: String,
    /// The tool call runs with these instead of its own.
    pub arguments: Option<Value>,
    /// The model is told this in place of the tool call's result.
    pub result: Option<String>,
    /// This is for the model.
    pub context: String,
    /// This is for the user.
    pub message: String,
    pub end_turn: bool,
}

/// Among several hooks, the decision that comes last here holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Decision {
    Allow,
    Ask,
    Block,
}

impl Reaction {
    /// Stands for a hook whose word cannot be had. It may be a guard, so the user is asked in its
    /// place.
    pub fn in_doubt() -> Self {
        Self { decision: Some(Decision::Ask), ..Self::default() }
    }

    /// Returns only what holds something back.
    pub fn restraints(self) -> Self {
        Self {
            decision: self.decision.filter(|&decision| decision != Decision::Allow),
            reason: self.reason,
            result: self.result,
            end_turn: self.end_turn,
            ..Self::default()
        }
    }

    pub fn blocks(&self) -> bool {
        self.decision == Some(Decision::Block)
    }

    /// Adds a later hook's decision to this one.
    pub fn join(&mut self, later: Self) {
        if later.decision > self.decision {
            self.decision = later.decision;
            self.reason = later.reason;
        } else if later.decision == self.decision {
            self.reason = format!("{}\n{}", self.reason, later.reason).trim().into();
        }
        self.arguments = later.arguments.or(self.arguments.take());
        self.result = later.result.or(self.result.take());
        self.end_turn |= later.end_turn;
    }
}
