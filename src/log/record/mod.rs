//! The lines of a log, which docs/reference/formats.md lists. Stored logs must open for ever.
//!
//! A field may be added if it has a default. Anything that an older crab would misread, such as a
//! new type of record, needs a higher `FORMAT`. A change to the bytes that the same records encode
//! to needs a higher `ENCODER_VERSION`, and the old encoding stays, so that `crab audit` can still
//! check older requests.

mod calls;
mod checks;
mod files;
mod masks;
mod miss;
mod outcome;
mod runs;
#[cfg(test)]
mod tests;
mod topic;
mod totals;

use std::sync::Arc;

use chrono::{DateTime, SubsecRound, Utc};
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};
use uuid::{Builder, Uuid};

use super::file::parent_of;
use crate::config::{Limits, ModelName, Peer};
use crate::message::{Content, Stop};
use crate::project::{Task, WorkTree, from_fields, to_fields};
use crate::provider::Mend;
pub use calls::{
    CallEnd, CallPurpose, CallStart, Compaction, CompactionStage, Excerpt, ModelChoice, Prefix,
    PrefixPart,
};
pub use checks::{CheckResult, CheckVerdict, ChecksRun};
pub use files::{ChangeCause, Changes, Commit, Decisions};
pub use masks::{MaskedText, Masks, secrets_in};
pub use miss::{Miss, MissCause};
pub use outcome::Outcome;
pub use runs::{HookRun, ShellLine, ToolEnd, Wrote};
pub use topic::Topic;
pub use totals::Totals;

pub const FORMAT: u32 = 3;
const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub id: Uuid,
    pub ts: DateTime<Utc>,
    /// The id of the `turn_start` that this belongs to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub turn: Option<Uuid>,
    #[serde(flatten)]
    pub body: Body,
}

impl Record {
    pub fn new(turn: Option<Uuid>, body: Body) -> Self {
        let id = match &body {
            // The ledger may book such a call before its record is written, so the id follows from
            // the call.
            Body::CallEnd(call) if call.outcome == Outcome::Interrupted => {
                let hash = Sha256::digest(format!(
                    "{} {} {}",
                    turn.unwrap_or_default(),
                    call.n,
                    call.model
                ));
                let sent_at = call.sent_at.timestamp_millis().unsigned_abs();
                Builder::from_unix_timestamp_millis(sent_at, &std::array::from_fn(|at| hash[at]))
                    .into_uuid()
            }
            _ => Uuid::now_v7(),
        };
        Self { id, ts: Utc::now().trunc_subsecs(3), turn, body }
    }

    /// An imported record's id is a hash, so that importing again gives the same.
    pub fn is_imported(&self) -> bool {
        self.id.get_version() == Some(uuid::Version::Custom)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
#[cfg_attr(test, derive(strum::VariantNames), strum(serialize_all = "snake_case"))]
pub enum Body {
    /// Opens a log. What follows belongs to this session, until another such record.
    Session {
        format: u32,
        session_id: String,
        crab_version: String,
        #[serde(flatten, serialize_with = "to_fields", deserialize_with = "from_fields")]
        work_tree: WorkTree,
        /// The session is a subagent of this one.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        parent: Option<String>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        task: Option<Box<Task>>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        origin: Option<Box<ImportOrigin>>,
    },
    /// A log that began in an older format goes on in this one.
    Continued {
        format: u32,
        crab_version: String,
        #[serde(flatten, serialize_with = "to_fields", deserialize_with = "from_fields")]
        work_tree: WorkTree,
    },
    Prefix(Arc<Prefix>),
    Model(ModelChoice),
    TurnStart {
        model: ModelName,
        #[serde(flatten, serialize_with = "to_fields", deserialize_with = "from_fields")]
        work_tree: WorkTree,
        #[serde(default, skip_serializing_if = "Limits::is_empty")]
        limits: Limits,
    },
    /// Something that the model must learn along the way, kept out of the cached prefix.
    Note {
        topic: Topic,
        text: String,
    },
    User(Arc<Content>),
    CallStart(Arc<CallStart>),
    CallEnd(Arc<CallEnd>),
    /// From here on, requests to this model are changed in a way that it has been found to need.
    Mend {
        model: ModelName,
        mend: Mend,
    },
    ToolStart {
        call_id: String,
        name: String,
    },
    ToolEnd(Arc<ToolEnd>),
    /// A subagent has been started, with a log of its own.
    Subagent {
        session_id: String,
        name: Option<String>,
    },
    /// A copy of a subagent's call without its content, so that this log has the whole cost. The
    /// ledger books the original.
    SubagentCall {
        session_id: String,
        call: Arc<CallEnd>,
    },
    TurnEnd(TurnEnd),
    /// Written before a command of the user's runs.
    ShellStart {
        command: String,
    },
    /// A command that the user ran, and whose output the model is shown.
    Shell(Arc<ShellLine>),
    Hook(Arc<HookRun>),
    Checks(Arc<ChecksRun>),
    /// What the user decided about a change set.
    Review(Arc<Decisions>),
    Changes(Arc<Changes>),
    Commit(Arc<Commit>),
    /// The history goes back to just before the prompt with this id.
    Rewind {
        to: Uuid,
    },
    Compaction(Arc<Compaction>),
    /// The latest compaction that is still in force no longer is.
    CompactionUndone,
    /// From here on, the history is sent with masks for secrets that it took in before they were
    /// known.
    Masked {
        texts: Vec<MaskedText>,
    },
    /// A name for the session, in place of its first prompt.
    Title {
        text: String,
    },
    Archive {
        archived: bool,
    },
}

impl Body {
    pub fn header(session_id: &str, work_tree: &WorkTree, task: Option<&Task>) -> Self {
        let parent = parent_of(session_id).map(String::from);
        let task = task.cloned().map(Box::new);
        let session_id = session_id.into();
        let work_tree = work_tree.clone();
        Self::Session {
            format: FORMAT,
            session_id,
            crab_version: VERSION.into(),
            work_tree,
            parent,
            task,
            origin: None,
        }
    }

    pub fn subagent_call(session_id: &str, call: &CallEnd) -> Self {
        let call = CallEnd { content: [].into(), raw_usage: Value::Null, ..call.clone() };
        Self::SubagentCall { session_id: session_id.into(), call: call.into() }
    }

    pub fn continued(work_tree: &WorkTree) -> Self {
        Self::Continued {
            format: FORMAT,
            crab_version: VERSION.into(),
            work_tree: work_tree.clone(),
        }
    }

    /// The format of the log from this record on, if it says.
    pub fn format(&self) -> Option<u32> {
        match self {
            Self::Session { format, .. } | Self::Continued { format, .. } => Some(*format),
            _ => None,
        }
    }

    /// The work tree that the session is in from this record on, if it says.
    pub fn work_tree(&self) -> Option<&WorkTree> {
        match self {
            Self::Session { work_tree, .. }
            | Self::Continued { work_tree, .. }
            | Self::TurnStart { work_tree, .. } => Some(work_tree),
            _ => None,
        }
    }

    /// Whether the session is archived from this record on, if it says. A fork starts out
    /// unarchived.
    pub fn archives(&self) -> Option<bool> {
        match self {
            Self::Archive { archived } => Some(*archived),
            Self::Session { .. } | Self::User(_) => Some(false),
            _ => None,
        }
    }

    /// Naming, archiving or moving a session does not make it the latest.
    pub fn is_use(&self) -> bool {
        !matches!(
            self,
            Self::Title { .. } | Self::Archive { .. } | Self::Continued { .. } | Self::Hook(_)
        )
    }
}

/// Where an imported session comes from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ImportOrigin {
    pub source: Peer,
    /// This is the other agent's id for it.
    pub session_id: String,
    /// This was the size of its files when they were read.
    pub bytes: u64,
    /// What follows is a fork's copy of another session, whose own log has it booked.
    pub is_copy: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TurnEnd {
    pub outcome: Outcome,
    pub stop: Option<Stop>,
    /// These are the provider's words on why it refused.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub explanation: Option<String>,
    pub calls: u64,
    pub tool_calls: u64,
    pub tool_errors: u64,
    #[serde(default)]
    pub denied_calls: u64,
    /// This includes the subagents' calls. It is unknown if any call has no price.
    #[serde(default)]
    pub cost_usd: Option<Decimal>,
    /// A turn that has ended well has the text of its last reply here.
    #[serde(default)]
    pub text: Option<String>,
    /// The user has sent the next prompt during this turn.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_followed: bool,
    pub duration_ms: Option<u64>,
}

impl TurnEnd {
    /// What a user should know of how the turn ended, unless it simply finished.
    pub fn remark(&self) -> Option<String> {
        let remark = match (&self.outcome, self.stop) {
            (Outcome::Ok, Some(Stop::Length)) => "the reply was cut off by the output limit",
            (Outcome::Ok, Some(Stop::Refusal)) => "the provider refused to go on with the reply",
            (Outcome::Ok, _) => return None,
            (Outcome::Error(error), _) => error,
            (Outcome::Denied, _) => "a hook stopped the turn",
            (Outcome::OverBudget, _) => "the turn was stopped by the budget",
            (Outcome::OutOfSteps, _) => {
                "the turn has used up its steps, and the model had more to do"
            }
            (Outcome::Interrupted, _) => {
                "the last turn was interrupted; nothing in it is run again"
            }
            _ => "the turn was aborted",
        };
        Some(self.explanation.as_ref().map_or(remark.into(), |why| format!("{remark}: {why}")))
    }
}
