//! The records of tool calls, the user's commands and hooks.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::outcome::Outcome;
use crate::config::HookEvent;
use crate::message::{Content, Seen};
use crate::text::excerpt;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolEnd {
    pub call_id: String,
    pub name: String,
    pub outcome: Outcome,
    /// The mode or the answer that let it run, or stopped it.
    pub decided_by: Option<String>,
    /// For the model.
    pub result: Arc<Content>,
    /// For the user.
    pub summary: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seen: Option<Box<Seen>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wrote: Option<Box<Wrote>>,
    /// A call that changes several files has the others here.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub also_seen: Vec<Seen>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub also_wrote: Vec<Wrote>,
    /// The command goes on as the job with this id.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job: Option<i32>,
    pub duration_ms: Option<u64>,
}

/// One edit's part in what its change set has written.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Wrote {
    /// This is the file's path from the root.
    pub name: String,
    /// If other edits have changed the file too, this one's are at these lines of it, from 0.
    pub lines: Option<Vec<Range<usize>>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ShellLine {
    pub command: String,
    pub outcome: Outcome,
    pub result: Arc<Content>,
    pub summary: String,
    /// The line is part of a custom command, so its output is in the prompt and needs no note.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_inline: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HookRun {
    pub event: HookEvent,
    pub command: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub call_id: Option<String>,
    /// A hook that blocks has the outcome `denied`.
    pub outcome: Outcome,
    /// These say what it did, for the user. Most runs do nothing.
    pub effects: Vec<String>,
    pub duration_ms: u64,
}

impl HookRun {
    /// Returns `None` if the hook has done nothing that the user need know of.
    pub fn describe(&self) -> Option<String> {
        let failure = if let Outcome::Error(why) = &self.outcome {
            Some(format!("failed: {why}"))
        } else {
            None
        };
        let all: Vec<String> = failure.into_iter().chain(self.effects.clone()).collect();
        (!all.is_empty()).then(|| {
            format!("the {} hook `{}` {}", self.event, excerpt(&self.command, 60), all.join("; "))
        })
    }
}
