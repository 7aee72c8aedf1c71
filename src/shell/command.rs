//! A command line, and how long it may run.

use std::time::Duration;

use serde::Deserialize;

pub const DEFAULT_TIMEOUT_SECONDS: u64 = 120;
pub const MAX_TIMEOUT_SECONDS: u64 = 86_400;

#[derive(Default, Deserialize)]
pub struct ShellCommand {
    #[serde(rename = "command")]
    pub line: String,
    timeout_seconds: Option<u64>,
    #[serde(default)]
    pub background: bool,
    #[serde(default)]
    pub unconfined: bool,
    /// The sandbox is to open these paths to it.
    pub readable: Option<String>,
    pub writable: Option<String>,
}

impl ShellCommand {
    /// Its output is needed whole, so it never becomes a job.
    pub fn usual(line: &str) -> Self {
        Self {
            line: line.into(),
            timeout_seconds: Some(DEFAULT_TIMEOUT_SECONDS),
            ..Self::default()
        }
    }

    pub fn within(line: &str, seconds: u64) -> Self {
        Self { line: line.into(), timeout_seconds: Some(seconds), ..Self::default() }
    }

    /// A command that the user runs needs no timeout, since they are watching it.
    pub fn unhurried(line: &str) -> Self {
        Self { line: line.into(), timeout_seconds: Some(MAX_TIMEOUT_SECONDS), ..Self::default() }
    }

    /// Returns the time after which it is killed, if one has been set.
    pub fn timeout(&self) -> Option<Duration> {
        let seconds = self.timeout_seconds.filter(|&seconds| seconds > 0)?;
        Some(Duration::from_secs(seconds.min(MAX_TIMEOUT_SECONDS)))
    }
}

/// It goes by the text alone, so a `&` in quotes counts too.
pub fn may_start_background(line: &str) -> bool {
    line.replace("&&", "").replace(">&", "").contains('&')
}
