//! A command line, and how long it may run.

use std::time::Duration;

use serde::Deserialize;

pub const DEFAULT_TIMEOUT_SECONDS: u64 = 120;
const MAX_TIMEOUT_SECONDS: u64 = 86_400;

#[derive(Deserialize)]
pub struct ShellCommand {
    #[serde(rename = "command")]
    pub line: String,
    timeout_seconds: Option<u64>,
    #[serde(default)]
    pub background: bool,
}

impl ShellCommand {
    pub fn usual(line: &str) -> Self {
        Self { line: line.into(), timeout_seconds: None, background: false }
    }

    /// A command that the user runs needs no timeout, since they are watching it.
    pub fn unhurried(line: &str) -> Self {
        Self { line: line.into(), timeout_seconds: Some(MAX_TIMEOUT_SECONDS), background: false }
    }

    pub fn timeout(&self) -> Duration {
        let seconds = self.timeout_seconds.filter(|&seconds| seconds > 0);
        Duration::from_secs(seconds.unwrap_or(DEFAULT_TIMEOUT_SECONDS).min(MAX_TIMEOUT_SECONDS))
    }
}
