//! What an agent asks the user, and what they can answer.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::SessionId;
use crate::change::{Location, Marks, Review, Version};
use crate::config::RuleSource;
use crate::log::CheckVerdict;

/// An id is the time of asking, so the lowest of any host's is the oldest. A review is published
/// again under the same id when one of its files is rebased or edited.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Question {
    pub id: u64,
    pub subject: Subject,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Subject {
    Ask(Ask),
    Review(Purpose, Arc<Review>),
    /// These files are about to be written, and hold this on disk. An editor answers by itself.
    Buffers(Vec<(Location, Version)>),
}

/// Any question in words.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ask {
    pub heading: String,
    /// This is all that the user must see to answer, such as the whole command.
    pub text: String,
    pub form: Form,
}

/// What a yes means, and which other answers there are beside a no.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Form {
    /// A yes lets a tool call run.
    Permission(Remembering),
    /// crab would stop the turn, unless the user wants it to go on.
    GoOn,
    /// A yes takes up what crab offers to do.
    Offer,
    /// The user may edit the text before they say yes to it.
    Draft,
    /// A value is wanted, which is one of the choices if there are any.
    Input { choices: Vec<String> },
    /// The answer is one of the choices, or any other words.
    Choice { choices: Vec<String> },
}

/// How a permission can be given for the next time too.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Remembering {
    pub is_possible: bool,
    /// A yes that is remembered allows these. With none it allows just this text, for the session.
    pub rules: Vec<String>,
    /// The user may answer with rules of their own, a line each, starting from these.
    pub rule_to_edit: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, strum::Display)]
pub enum Purpose {
    #[strum(to_string = "Review")]
    Proposal,
    Undo,
    Redo,
    Rewind,
    Revert,
    Commit,
    #[strum(to_string = "Land {0}")]
    Land(Arc<TaskReport>),
}

/// What a task has to show beside its change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TaskReport {
    pub name: String,
    pub session: SessionId,
    pub last_words: String,
    pub cost: String,
    /// This is of the checks in the task's own tree.
    pub checks: Option<CheckVerdict>,
    pub wants_reader: bool,
}

impl std::fmt::Display for TaskReport {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&self.name)
    }
}

impl TaskReport {
    /// A task is told to start its last words with a commit's subject.
    pub fn as_commit_message(&self) -> String {
        let words = self.last_words.trim();
        let (first, rest) = words.split_once('\n').unwrap_or((words, ""));
        let subject = first.trim_matches(['#', '*', ' ', '\r']).trim_end_matches('.');
        let subject = if subject.is_empty() { &self.name } else { subject };
        format!("{subject}\n\n{}", rest.trim()).trim_end().into()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Answer {
    Yes,
    Remember(RuleSource),
    No {
        reason: String,
    },
    Text(String),
    Reviewed(Marks),
    /// The editor has changes to these files that are not on disk.
    Unsaved(Vec<Location>),
}

impl Purpose {
    /// Whether it is an agent's new work, which is checked, and whose comments go to that agent.
    pub fn has_author(&self) -> bool {
        matches!(self, Self::Proposal | Self::Land(_))
    }
}
