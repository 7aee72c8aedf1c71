use std::time::Duration;

use serde::Deserialize;

use crate::message::ToolSpec;

const DEFAULT_TIMEOUT_SECONDS: u64 = 120;
const MAX_TIMEOUT_SECONDS: u64 = 86_400;

pub fn spec() -> ToolSpec {
    let description = format!(
        "Run a command in a fresh bash in the working directory, with no terminal or input. \
         It is killed after `timeout_seconds` (default {DEFAULT_TIMEOUT_SECONDS}). \
         Set `background` for a server or watcher."
    );
    let parameters =
        [("command", "string"), ("timeout_seconds?", "integer"), ("background?", "boolean")];
    super::spec("bash", description, &parameters)
}

#[derive(Deserialize)]
pub struct Bash {
    pub command: String,
    timeout_seconds: Option<u64>,
    #[serde(default)]
    pub background: bool,
}

impl Bash {
    /// For a command whose user is watching it.
    pub fn unhurried(command: &str) -> Self {
        Self {
            command: command.into(),
            timeout_seconds: Some(MAX_TIMEOUT_SECONDS),
            background: false,
        }
    }

    /// Whether it has the text, and one of the usual ways of putting text into a file.
    pub fn would_write(&self, text: &str) -> bool {
        let is_writer =
            |word: &str| word == "tee" || word.starts_with("-i") || word.contains("write");
        self.command.contains(text)
            && (self.command.contains('>') || self.command.split_whitespace().any(is_writer))
    }

    pub fn timeout(&self) -> Duration {
        let seconds = self.timeout_seconds.filter(|&seconds| seconds > 0);
        Duration::from_secs(seconds.unwrap_or(DEFAULT_TIMEOUT_SECONDS).min(MAX_TIMEOUT_SECONDS))
    }
}
