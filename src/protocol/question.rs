//! What an agent asks the user, and what they can answer.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::change::{Location, Marks, Review, Version};
use crate::config::Source;

/// Ids count up across all sessions, so the lowest is the oldest. A review is published again under the same id when one of its files is rebased or edited.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Question {
    pub id: u64,
    pub subject: Subject,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Subject {
    Call(Approval),
    Review(Purpose, Arc<Review>),
    /// crab would stop the turn, unless the user wants it to go on.
    GoOn {
        heading: String,
        text: String,
    },
    /// The user may edit this text before they say yes to it.
    Draft {
        heading: String,
        text: String,
    },
    /// These files are about to be written, and hold this on disk. Only an editor is asked, and not its user.
    Buffers(Vec<(Location, Version)>),
    /// A value is wanted, which is one of the choices if there are any.
    Input {
        heading: String,
        text: String,
        choices: Vec<String>,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Approval {
    pub question: String,
    /// This is the whole command, path or call.
    pub text: String,
    /// A yes that is remembered allows these. With none it allows just this text, for the session.
    pub rules: Vec<String>,
    pub can_be_remembered: bool,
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
    Land(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Answer {
    Yes,
    Remember(Source),
    No {
        reason: String,
    },
    Text(String),
    Reviewed(Marks),
    /// The editor has changes to these files that are not on disk.
    Unsaved(Vec<Location>),
}
