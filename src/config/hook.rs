//! A hook as it is configured: a command, and when to run it.

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::rule::Rule;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Hook {
    /// When it runs: `session_start`, `prompt`, `before_tool`, `after_tool`, `tool_failed`,
    /// `before_compaction`, `needs_user`, `stop`, `subagent_stop` or `session_end`. Required.
    pub event: HookEvent,
    /// For a tool's events, the calls that it runs for, as tools or rules such as `edit(*.rs)`.
    /// Default: all.
    #[serde(default)]
    pub tools: Vec<Rule>,
    /// A line for bash. Required.
    pub command: String,
    /// How long it may take. Default: `600`; 30 for `prompt`, and 1.5 for `session_end`.
    pub timeout_seconds: Option<NonZeroU32>,
    /// Do not wait for it. It then decides nothing, and its changes cannot be undone. Default:
    /// `false`; always on for `needs_user`.
    #[serde(default)]
    pub background: bool,
    /// Run it at most once in a session. Default: `false`.
    #[serde(default)]
    pub once: bool,
    /// Count any failure as status 2. Default: `false`.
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
