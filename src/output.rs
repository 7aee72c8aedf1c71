//! What a tool call came to.

use crate::log::{Outcome, ShellLine, Wrote};
use crate::message::{Content, IN_THE_BACKGROUND, Seen};
use crate::text::figures::plural;
use crate::text::first_few;

/// The most that a search or a command sends to the model.
pub const MAX_OUTPUT_BYTES: usize = 30_000;
const MOST_FILES_IN_A_SUMMARY: usize = 3;

/// The content is for the model. The user is shown a summary of the headline and the details.
#[derive(Clone, Debug)]
pub struct Output {
    pub outcome: Outcome,
    pub content: Box<Content>,
    /// These are the tool's own few words, such as `12 lines`.
    pub headline: String,
    pub details: Vec<Detail>,
    /// crab adds these to the content once the hooks have seen it, each in brackets on a line of
    /// its own.
    pub footnotes: Vec<String>,
    pub seen: Vec<Seen>,
    pub wrote: Vec<Wrote>,
}

/// Something more that is known of a call. Logic goes by these, and never by the summary.
#[derive(Clone, Debug, PartialEq)]
pub enum Detail {
    /// The command goes on as the job with this id.
    Job(i32),
    /// Each is a verb and a file.
    ChangedFiles(Vec<String>),
    CannotBeUndone,
    /// The sandbox has kept it from something.
    Blocked,
    Unchecked {
        server: String,
        why: String,
    },
    NewErrors(usize),
    UnseenImages,
    QuestionDeclined,
    /// A subagent has made this many calls, at this cost.
    Bill {
        calls: u64,
        cost: String,
    },
}

impl Output {
    pub fn ok(text: impl Into<String>, headline: impl Into<String>) -> Self {
        Self {
            outcome: Outcome::Ok,
            content: Content::text(text).into(),
            headline: headline.into(),
            details: Vec::new(),
            footnotes: Vec::new(),
            seen: Vec::new(),
            wrote: Vec::new(),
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
        Self { headline: outcome.to_string(), outcome, ..Self::ok(text, "") }
    }

    pub fn job(&self) -> Option<i32> {
        self.details.iter().find_map(|detail| match detail {
            Detail::Job(id) => Some(*id),
            _ => None,
        })
    }

    /// The journal cuts a long summary, once it has masked it.
    pub fn summary(&self) -> String {
        let mut summary = self.headline.clone();
        for detail in &self.details {
            if !summary.is_empty() {
                summary += if matches!(detail, Detail::Bill { .. }) { "; " } else { ", " };
            }
            summary += &detail.describe();
        }
        summary
    }

    /// Returns the record of a command that is no tool call.
    pub fn into_shell_line(self, command: String) -> ShellLine {
        let summary = self.summary();
        let result = self.content.into();
        ShellLine { command, outcome: self.outcome, result, summary, is_inline: false }
    }
}

impl Detail {
    fn describe(&self) -> String {
        match self {
            Self::Job(_) => IN_THE_BACKGROUND.into(),
            Self::ChangedFiles(changes) if changes.len() == 1 => changes.concat(),
            Self::ChangedFiles(changes) => {
                format!("{} files: {}", changes.len(), first_few(changes, MOST_FILES_IN_A_SUMMARY))
            }
            Self::CannotBeUndone => "cannot be undone".into(),
            Self::Blocked => "limited by the sandbox".into(),
            Self::Unchecked { server, why } => format!("not checked by {server}: {why}"),
            Self::NewErrors(count) => plural(*count as u64, "new error"),
            Self::UnseenImages => "which this model cannot see".into(),
            Self::QuestionDeclined => "its question was declined".into(),
            Self::Bill { calls, cost } => format!("{}, {cost}", plural(*calls, "call")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_summary_is_the_headline_and_then_each_detail() {
        let mut output = Output::ok("", "2 ms");
        let changes = vec!["deleted a".into(), "created b".into()];
        output.details = vec![Detail::ChangedFiles(changes), Detail::CannotBeUndone];
        assert_eq!(output.summary(), "2 ms, 2 files: deleted a, created b, cannot be undone");
        assert_eq!(output.job(), None);
        let job = Output { details: vec![Detail::Job(7)], ..Output::ok("", "") };
        assert_eq!(job.summary(), "in the background");
        assert_eq!(job.job(), Some(7));
    }
}
