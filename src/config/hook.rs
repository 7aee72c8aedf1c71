//! A hook as it is configured: a command, and when to run it.

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::rule::Rule;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Hook {
    pub event: HookEvent,
    /// With any of these, the hook runs only for the tool calls that one of them covers.
    #[serde(default)]
    pub tools: Vec<Rule>,
    pub command: String,
    pub timeout_seconds: Option<NonZeroU32>,
    /// Nothing waits for such a hook, so it can decide nothing.
    #[serde(default)]
    pub background: bool,
    /// It runs at most once in a session.
    #[serde(default)]
    pub once: bool,
    #[serde(default)]
    pub blocks_on_failure: bool,
    /// With these, `command` is a program and no shell is used.
    #[serde(skip)]
    pub args: Option<Vec<String>>,
    #[serde(skip)]
    pub dialect: HookDialect,
    /// The hook takes this folder below the work tree's root for the project's.
    #[serde(skip)]
    pub subfolder: PathBuf,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum HookEvent {
    #[default]
    SessionStart,
    Prompt,
    BeforeTool,
    AfterTool,
    ToolFailed,
    BeforeCompaction,
    NeedsUser,
    Stop,
    SubagentStop,
    SessionEnd,
}

/// The names and fields in which a hook is told things, and answers.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum HookDialect {
    #[default]
    Own,
    /// Only `foreign` knows what the matcher means.
    Foreign { matcher: String },
}

impl Hook {
    /// The user waits for the hooks of a prompt and of a session's end, so those get less time.
    pub fn timeout(&self) -> Duration {
        let usual = match self.event {
            HookEvent::Prompt => 30_000,
            HookEvent::SessionEnd => 1_500,
            _ => 600_000,
        };
        Duration::from_millis(
            self.timeout_seconds.map_or(usual, |seconds| u64::from(seconds.get()) * 1_000),
        )
    }

    pub fn line(&self) -> String {
        let words = [&self.command].into_iter().chain(self.args.iter().flatten());
        words.map(String::as_str).collect::<Vec<_>>().join(" ")
    }

    pub fn describe(&self) -> String {
        let mut limits: Vec<String> = self.tools.iter().map(Rule::to_string).collect();
        if let HookDialect::Foreign { matcher } = &self.dialect
            && !matcher.is_empty()
        {
            limits.insert(0, matcher.clone());
        }
        let limits =
            if limits.is_empty() { String::new() } else { format!(" ({})", limits.join(", ")) };
        format!("the hook {}{limits}: {}", self.event, self.line())
    }
}

impl HookEvent {
    pub fn is_about_a_tool(self) -> bool {
        matches!(self, Self::BeforeTool | Self::AfterTool | Self::ToolFailed)
    }
}
