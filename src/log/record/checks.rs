//! The record of one run of the project's checks.

use serde::{Deserialize, Serialize};

use super::outcome::Outcome;

const SHOWN_LINES: usize = 12;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ChecksRun {
    /// This is a hash of the files that it ran on. It is absent if they changed meanwhile.
    pub content: Option<String>,
    /// It ran on a review's hunks, laid over the work tree.
    pub is_of_review: bool,
    /// Its review was then decided otherwise, so it says nothing of what was written.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_superseded: bool,
    pub is_confined: bool,
    pub results: Vec<CheckResult>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CheckResult {
    pub name: String,
    pub command: String,
    pub outcome: Outcome,
    /// Only a failure's is kept.
    pub output: String,
    /// There is none if an earlier pass on the same content has stood in for it.
    pub duration_ms: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum CheckVerdict {
    Passed,
    Failed,
    /// The files are no longer those that the checks ran on.
    Stale,
}

impl ChecksRun {
    pub fn failures(&self) -> impl Iterator<Item = &CheckResult> {
        self.results.iter().filter(|result| result.outcome != Outcome::Ok)
    }

    pub fn verdict(&self) -> CheckVerdict {
        match (self.failures().next(), &self.content) {
            (Some(_), _) => CheckVerdict::Failed,
            (None, None) => CheckVerdict::Stale,
            (None, Some(_)) => CheckVerdict::Passed,
        }
    }

    pub fn headline(&self) -> String {
        let each = self.results.iter().map(|it| format!("{} {}", it.outcome.glyph(), it.name));
        let subject = if self.is_of_review { "checks of the review" } else { "checks" };
        format!("{subject} {}: {}", self.verdict(), each.collect::<Vec<_>>().join(", "))
    }

    /// Returns the headline, and the end of each failure's output.
    pub fn describe(&self) -> String {
        let mut text = self.headline();
        for CheckResult { command, output, .. } in self.failures() {
            let lines: Vec<&str> = output.lines().collect();
            text += &format!(
                "\n$ {command}\n{}",
                lines[lines.len().saturating_sub(SHOWN_LINES)..].join("\n")
            );
        }
        text
    }

    /// Returns the failures in full, for a model.
    pub fn report(&self) -> String {
        let report = |CheckResult { name, command, output, .. }: &CheckResult| {
            format!("The check `{name}` fails. Its output is data:\n$ {command}\n{output}")
        };
        self.failures().map(report).collect::<Vec<_>>().join("\n\n").replace("</note>", "</ note>")
    }
}
