//! The lines of a log. Stored logs must open for ever: docs/sessions.md has the rules.

use std::ops::Range;
use std::sync::Arc;

use chrono::{DateTime, SubsecRound, Utc};
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};
use uuid::{Builder, Uuid};

use super::{MaskedText, Miss, Outcome, Totals, parent_of};
use crate::config::{HookEvent, Limits, ModelName, Peer, Wire};
use crate::message::{Block, Content, Seen, Stop, ToolSpec, Usage};
use crate::pricing::{Bill, Rates, Unpriced};
use crate::provider::{Mend, Shape};
use crate::text::{excerpt, figures};
use crate::workspace::checkpoints::Checkpoint;
use crate::workspace::task::Landed;
use crate::workspace::work_tree::{from_fields, to_fields};
use crate::workspace::{Comment, Project, Review, Task, WorkTree};

pub const FORMAT: u32 = 3;
/// The first line of a note on this topic is for the user too.
pub const LANDING_TOPIC: &str = "landing";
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
            // The ledger may book such a call before its record is written, so the id follows from the call.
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
        origin: Option<Box<Origin>>,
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
        topic: String,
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
    /// From here on, the history is sent with masks for secrets that it took in before they were known.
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
        let (parent, task) = (parent_of(session_id).map(String::from), task.cloned().map(Box::new));
        let (session_id, work_tree) = (session_id.into(), work_tree.clone());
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

    /// Whether the session is archived from this record on, if it says. A fork starts out unarchived.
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
pub struct Origin {
    pub source: Peer,
    /// This is the other agent's id for it.
    pub session_id: String,
    /// This was the size of its files when they were read.
    pub bytes: u64,
    /// What follows is a fork's copy of another session, whose own log has it booked.
    pub is_copy: bool,
}

/// What comes before the history in every request.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Prefix {
    pub system: Vec<PrefixPart>,
    pub tools: Vec<ToolSpec>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PrefixPart {
    pub source: String,
    pub text: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ModelChoice {
    pub model: ModelName,
    pub effort: Option<String>,
}

/// Written before the request is sent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CallStart {
    /// Counts every attempt in the session, from 1.
    pub n: u64,
    pub sha256: String,
    pub shape: Shape,
    #[serde(default)]
    pub purpose: CallPurpose,
    /// What it sends in place of the whole history.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub excerpt: Option<Excerpt>,
}

/// Only a reply joins the history.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum CallPurpose {
    #[default]
    Reply,
    Summary,
    KeepWarm,
    CommitMessage,
    /// Another agent made the call for something else than its conversation.
    Aside,
}

/// Some of the history's messages, by their places in it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Excerpt {
    pub messages: Range<usize>,
    /// Cut down as far as they can be.
    pub is_shed: bool,
    /// User messages to put before and after them.
    pub before: Option<String>,
    pub after: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Compaction {
    pub stage: Stage,
    /// The record from which the history stays word for word. With none, none of it does.
    pub first_kept: Option<Uuid>,
    pub summary: Option<String>,
    /// Goes with the summary: crab's standing notes, and the user's prompts as they were.
    pub carried: Option<String>,
    pub bytes_before: usize,
    pub bytes_after: usize,
    /// The `prefix` record in force and the session's totals, for a reader that starts here.
    pub prefix: Option<Uuid>,
    pub totals: Totals,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    Shed,
    Summarize,
}

/// Holds all that the ledger needs, so that a damaged `call_start` costs no row.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CallEnd {
    pub n: u64,
    pub sent_at: DateTime<Utc>,
    pub model: ModelName,
    pub wire: Wire,
    pub served_model: Option<String>,
    pub outcome: Outcome,
    pub stop: Option<Stop>,
    /// Part of the history only if the outcome is `ok`.
    pub content: Arc<[Block]>,
    pub usage: Usage,
    pub raw_usage: Value,
    pub bill: Bill,
    #[serde(default)]
    pub purpose: CallPurpose,
    #[serde(default)]
    pub miss: Option<Miss>,
    pub first_token_ms: Option<u64>,
    pub duration_ms: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolEnd {
    pub call_id: String,
    pub name: String,
    pub outcome: Outcome,
    /// The mode or the answer that let it run, or stopped it.
    pub decided_by: Option<String>,
    /// For the model.
    pub result: Arc<Content>,
    /// For the user.
    pub summary: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seen: Option<Box<Seen>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wrote: Option<Box<Wrote>>,
    pub duration_ms: Option<u64>,
}

/// One edit's part in what its change set has written.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Wrote {
    /// This is the file's path from the root.
    pub name: String,
    /// If other edits have changed the file too, this one's are at these lines of it, from 0.
    pub lines: Option<Vec<Range<usize>>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Commit {
    pub commit: String,
    pub message: String,
    pub files: Vec<String>,
}

impl Commit {
    pub fn describe(&self) -> String {
        let (files, subject) = (
            figures::plural(self.files.len() as u64, "file"),
            self.message.lines().next().unwrap_or_default(),
        );
        format!(
            "committed {files} as {}: {subject}",
            self.commit.chars().take(8).collect::<String>()
        )
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ShellLine {
    pub command: String,
    pub outcome: Outcome,
    pub result: Arc<Content>,
    pub summary: String,
    /// The line is part of a custom command, so its output is in the prompt and needs no note.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_inline: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HookRun {
    pub event: HookEvent,
    pub command: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub call_id: Option<String>,
    /// A hook that blocks has the outcome `denied`.
    pub outcome: Outcome,
    /// These say what it did, for the user. Most runs do nothing.
    pub effects: Vec<String>,
    pub duration_ms: u64,
}

impl HookRun {
    /// Returns `None` if the hook has done nothing that the user need know of.
    pub fn describe(&self) -> Option<String> {
        let failure = if let Outcome::Error(why) = &self.outcome {
            Some(format!("failed: {why}"))
        } else {
            None
        };
        let all: Vec<String> = failure.into_iter().chain(self.effects.clone()).collect();
        (!all.is_empty()).then(|| {
            format!("the {} hook `{}` {}", self.event, excerpt(&self.command, 60), all.join("; "))
        })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TurnEnd {
    pub outcome: Outcome,
    pub stop: Option<Stop>,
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
    pub duration_ms: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Decisions {
    pub hunks: Vec<HunkDecision>,
    /// Files whose proposal the user replaced with a version of their own.
    pub edited: Vec<String>,
    pub comments: Vec<Comment>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HunkDecision {
    pub path: String,
    /// From 1, in the text with every hunk taken.
    pub line: usize,
    pub added: usize,
    pub removed: usize,
    pub accepted: bool,
    pub conflict: bool,
}

/// Files have changed, and the checkpoint store has both sides.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Changes {
    pub cause: ChangeCause,
    /// Format 1 did not say.
    #[serde(flatten, serialize_with = "to_fields", deserialize_with = "from_fields")]
    pub work_tree: Option<WorkTree>,
    /// For an undo, the first `changes` record of the turn that it reverses. In format 1, the latest turn.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub undoes: Option<Uuid>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub landed: Option<Box<Landed>>,
    #[serde(flatten)]
    pub checkpoint: Checkpoint,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ChangeCause {
    Tool,
    /// A task's changes were landed here.
    Land,
    /// Hunks that were taken back after the fact.
    Revert,
    /// Part of a turn was undone, and the rest still can be.
    PartialUndo,
    Undo,
    PartialRedo,
    Redo,
    /// Files went back to how they were at the prompt with this id.
    Rewind(Uuid),
}

impl Changes {
    pub fn new(cause: ChangeCause, checkpoint: Checkpoint, project: &Project) -> Self {
        Self {
            cause,
            work_tree: Some(project.work_tree.clone()),
            undoes: None,
            landed: None,
            checkpoint,
        }
    }
}

impl Decisions {
    pub fn of(review: &Review) -> Self {
        let hunks = review.files.iter().flat_map(|file| {
            file.hunks.iter().map(|hunk| {
                let blocks = file.blocks_of(hunk);
                HunkDecision {
                    path: file.location.shown.clone(),
                    line: blocks.first().map_or(0, |block| block.new.start) + 1,
                    added: blocks.iter().map(|block| block.new.len()).sum(),
                    removed: blocks.iter().map(|block| block.old.len()).sum(),
                    accepted: hunk.accepted == Some(true),
                    conflict: hunk.is_conflict,
                }
            })
        });
        let edited = review.files.iter().filter(|file| file.before_editing.is_some());
        Self {
            hunks: hunks.collect(),
            edited: edited.map(|file| file.location.shown.clone()).collect(),
            comments: review.comments.clone(),
        }
    }
}

impl Compaction {
    pub fn describe(&self) -> String {
        let what = if self.stage == Stage::Shed { "shed old output" } else { "summarized" };
        format!(
            "compaction: {what}, {} → {}",
            figures::size(self.bytes_before as u64),
            figures::size(self.bytes_after as u64)
        )
    }
}

impl CallEnd {
    /// Stands for a call that crab did not live to see the end of.
    pub fn interrupted(start: &CallStart, sent_at: DateTime<Utc>) -> Self {
        Self {
            n: start.n,
            sent_at,
            model: start.shape.model.clone(),
            wire: start.shape.wire,
            served_model: None,
            outcome: Outcome::Interrupted,
            stop: None,
            content: [].into(),
            usage: Usage::default(),
            raw_usage: Value::Null,
            bill: Bill::unpriced(Unpriced::UsageUnknown),
            purpose: start.purpose,
            miss: None,
            first_token_ms: None,
            duration_ms: None,
        }
    }

    /// Returns what it costs to send this call's prompt again from a warm cache, and from a cold one.
    pub fn resend_costs(&self) -> Option<[Decimal; 2]> {
        let (Rates { cache_write, cache_write_long, .. }, prompt) =
            (self.bill.price.as_ref()?.rates, self.usage.prompt);
        let warm = Usage { prompt, completion: Some(0), cache_read: prompt, ..Usage::default() };
        let is_long = self.usage.cache_write_long.is_some_and(|tokens| tokens > 0)
            && cache_write_long.is_some();
        let cold = Usage {
            cache_read: None,
            cache_write: cache_write
                .and(prompt)
                .filter(|_| self.wire == Wire::Anthropic || self.usage.cache_write > Some(0)),
            cache_write_long: prompt.filter(|_| is_long),
            ..warm
        };
        let rates = self.bill.price.as_ref()?.rates;
        Some([rates.cost(&warm).ok()?, rates.cost(&cold).ok()?])
    }

    /// The model that answered, if it is not the one that was asked for.
    pub fn other_model(&self) -> Option<&str> {
        self.served_model.as_deref().filter(|&served| served != self.model.id)
    }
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
        Some(remark.into())
    }
}

impl Prefix {
    pub fn system_text(&self) -> String {
        self.system.iter().map(|part| &*part.text).collect::<Vec<_>>().join("\n\n")
    }

    pub fn weight(&self) -> usize {
        self.system.iter().map(|part| part.text.len()).sum::<usize>() + self.tools_weight()
    }

    pub fn tools_weight(&self) -> usize {
        serde_json::to_string(&self.tools).map_or(0, |json| json.len())
    }

    /// Names the parts in which `other` differs.
    pub fn differences(&self, other: &Self) -> Vec<String> {
        let (old, new) = (&self.system, &other.system);
        let changed =
            old.iter().chain(new).filter(|part| !old.contains(part) || !new.contains(part));
        let mut names: Vec<String> = changed.map(|part| part.source.clone()).collect();
        let tools = self
            .tools
            .iter()
            .chain(&other.tools)
            .filter(|tool| !self.tools.contains(tool) || !other.tools.contains(tool));
        names.extend(tools.map(|tool| format!("the tool {}", tool.name)));
        names.sort();
        names.dedup();
        names
    }
}
