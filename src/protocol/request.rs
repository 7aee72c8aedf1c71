//! What a front end can ask for. Every request gets exactly one reply.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::SessionId;
use super::prompt::{Prompt, as_prose};
use super::question::Answer;
use super::status::Unsent;
use crate::change::Marks;
use crate::config::{Mode, ModelName, Permission};
use crate::log::{Body, ChangeSelection};
use crate::project::{SavedPrompts, Task};

pub const BUSY: &str = "a turn is running; let it finish or abort it first";

pub type RequestId = u64;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Request {
    pub id: RequestId,
    pub session: SessionId,
    pub op: Op,
}

/// The kinds differ in who deals with them, and when.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Op {
    Work(Work),
    Deferred(Deferred),
    Control(Control),
    Host(HostOp),
}

/// Work keeps a session busy until it ends or is aborted, and its reply comes then. A busy session
/// queues a prompt or a shell line, and refuses other work.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Work {
    Prompt(Prompt),
    /// Runs a custom command, a skill or a server's prompt.
    Command(Invocation),
    /// Runs a command of the user's, and shows the model its output.
    Shell(String),
    /// Gets a task's work tree ready. Any other work does that first too.
    Prepare,
    /// Goes on from where the last turn stopped.
    Retry,
    /// Tells the model of the jobs that have ended, and has it go on.
    Wake,
    /// Puts a reversal up for review, and applies what is accepted.
    Restore(Restore),
    /// Puts the session's uncommitted changes up for review, and commits what is accepted.
    Commit {
        message: Option<String>,
    },
    /// Runs the project's checks on the work tree, or offers some if none are set.
    Check,
    /// Has a second reader examine what has changed since a branch, or else in the session.
    Review {
        base: Option<String>,
    },
    /// Brings the receiving tree's newer changes into this task. The model gets any conflicts, and
    /// the comments.
    Update {
        comments: Option<String>,
    },
    Compact {
        focus: Option<String>,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Invocation {
    pub name: String,
    pub arguments: String,
    /// This follows the command's own text.
    pub rest: Prompt,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Restore {
    Undo,
    Redo,
    /// Takes back the tool call that ended with this record, and nothing else.
    Call(Uuid),
    Rewind {
        prompt: Uuid,
        files: bool,
        conversation: bool,
    },
}

/// A control that needs the agent. It waits for the work under way, and goes before the queue.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Deferred {
    /// Takes back the hunks that the marks refuse of these checkpoints, and sends their comments.
    Revert {
        marks: Marks,
        changes: ChangeSelection,
    },
    /// Puts a task's changes up for review, and writes what is accepted. With nobody there, it
    /// writes all of them or none.
    Land(Box<LandingOrder>),
    UndoCompaction,
    Label(Label),
    /// Reads the instructions and skills again, and restarts the servers that have failed.
    Reload,
    SetModel(ModelName),
    SetEffort(Option<String>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LandingOrder {
    pub task: Task,
    /// Comments go to this session.
    pub task_session: SessionId,
    /// With nobody there, it does not wait for the checks to pass.
    pub is_forced: bool,
    /// With nobody there, what lands is committed with this message.
    pub message: Option<String>,
    /// A second reader starts on the review at once.
    pub wants_reader: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TaskOrder {
    pub prompt: String,
    /// There is a task for each of these, or else one with its starter's model.
    pub models: Vec<ModelName>,
    /// With none, it is named after its model or its prompt.
    pub name: Option<String>,
    /// With none, it follows from its starter's.
    pub mode: Option<Mode>,
    pub takes_conversation: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Label {
    Title(String),
    Archived(bool),
}

/// A control applies at once, even in the middle of a turn.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Control {
    Abort,
    /// Aborts the work under way, and goes on with the queue. With nothing queued it does nothing.
    SendNow,
    /// Takes this many items off the end of the queue, and returns them.
    TakeBack(usize),
    Answer {
        question: u64,
        answer: Answer,
    },
    /// Puts the user's own text in place of one file of a waiting review.
    EditFile {
        question: u64,
        file: usize,
        revision: usize,
        #[serde(with = "crate::text::encoded")]
        text: Vec<u8>,
    },
    /// Says which hunks of a waiting review are refused so far, so that the rest can be checked.
    CheckRest {
        question: u64,
        marks: Marks,
    },
    /// Runs the project's checks with the hunks of a waiting review that are not refused.
    RunChecks {
        question: u64,
        marks: Marks,
    },
    /// Has a second reader examine a waiting review.
    Read {
        question: u64,
    },
    /// Says whether the receiving tree now has all of this task's change.
    SetLanded(bool),
    SetMode(Mode),
    /// Goes on from the mode that is in force, which a front end may not have heard of yet.
    NextMode,
    AddRule(Permission),
    RemoveRule(Permission),
    ListRules,
    ShowPrefix,
    StopJob(i32),
    /// Aborts, returns the queue, and ends the jobs. The reply comes once those have ended.
    Stop,
    /// Leaves these with the host, for the next workbench that shows the session.
    KeepUnsent(Unsent),
    TakeUnsent,
}

/// The host deals with these itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum HostOp {
    /// Opens a stored session, or a new one, with the mode and the model of the session that asks.
    /// A new one is in its work tree too.
    Open(Option<SessionId>),
    /// Starts tasks from the session's work tree.
    StartTasks(TaskOrder),
    /// Has this session's task landed by the first of these sessions that is in the tree which it
    /// started from, or else by a new one in this mode.
    Land {
        into: Vec<SessionId>,
        mode: Mode,
        wants_reader: bool,
    },
    /// Removes the work tree and branch of this session's task. Unless it is forced, it loses no
    /// work.
    Drop {
        is_forced: bool,
    },
    /// Opens a child of the session, by its name if it has one, with its prefix and no more than
    /// its rights.
    OpenSubagent {
        name: Option<String>,
        model: Option<ModelName>,
    },
    /// Aborts the session's work, and lets go of its log.
    Close,
    /// The terminal has gone. The host closes each session as it falls idle, and then ends.
    Detach,
    /// crab is being ended from outside, so the tasks that are aborted next can be gone on with.
    Interrupt,
    /// Copies a stored session up to one of its prompts, or to its end, and opens the copy.
    Fork {
        parent: SessionId,
        before: Option<Uuid>,
    },
    Delete(SessionId),
    /// Brings in other agents' sessions. Its account comes as notices.
    Import,
    /// Tells of other agents' sessions, unless the user has been told before.
    OfferImport,
    /// Keeps the prompt box's history and draft for the next run.
    SavePrompts {
        prompts: SavedPrompts,
        draft_at_start: String,
    },
    /// Keeps this session's draft for the next workbench that opens it. `root` is its project's.
    SaveDraft {
        #[serde(with = "crate::text::encoded_path")]
        root: PathBuf,
        text: String,
    },
    ListServers,
    /// Has the user sign in to an MCP server in their browser, and then starts it again.
    SignIn(String),
    ListSetup,
    ListLanguageServers,
    /// Turns a language server that was found on the path on or off, for this project.
    UseLanguageServer {
        name: String,
        is_on: bool,
    },
    ListAccounts,
    /// Asks a provider's server for its models, at its usual address or at another.
    ListModels {
        provider: String,
        base_url: Option<String>,
    },
    /// Stores a provider's key, and makes its first model the default and this session's.
    StoreKey {
        provider: String,
        key: String,
    },
    /// Makes a model the default and this session's, with the address at which it was found.
    Connect {
        model: ModelName,
        base_url: Option<String>,
    },
}

impl Op {
    /// Says whether a session that has been closed is opened again for it.
    pub fn reopens(&self) -> bool {
        use Control::{AddRule, ListRules, NextMode, RemoveRule, SetMode, ShowPrefix};
        match self {
            Self::Host(op) => matches!(op, HostOp::StartTasks(_)),
            Self::Deferred(Deferred::Label(_)) => false,
            Self::Work(_) | Self::Deferred(_) => true,
            Self::Control(control) => matches!(
                control,
                SetMode(_) | NextMode | AddRule(_) | RemoveRule(_) | ListRules | ShowPrefix
            ),
        }
    }
}

impl Work {
    /// Returns a prompt or a shell line as it would be typed. No other work can be queued.
    pub fn as_typed(&self) -> Option<String> {
        match self {
            Self::Prompt(prompt) => Some(as_prose(&prompt.text)),
            Self::Command(Invocation { name, arguments, .. }) => {
                Some(format!("/{name} {arguments}").trim_end().into())
            }
            Self::Update { comments } => comments.as_deref().map(as_prose),
            Self::Shell(line) => Some(format!("!{line}")),
            _ => None,
        }
    }
}

impl Control {
    /// Returns the question that it is about, if any.
    pub fn question(&self) -> Option<u64> {
        match self {
            Self::Answer { question, .. }
            | Self::EditFile { question, .. }
            | Self::RunChecks { question, .. }
            | Self::Read { question }
            | Self::CheckRest { question, .. } => Some(*question),
            _ => None,
        }
    }
}

impl From<Work> for Op {
    fn from(work: Work) -> Self {
        Self::Work(work)
    }
}

impl From<Deferred> for Op {
    fn from(deferred: Deferred) -> Self {
        Self::Deferred(deferred)
    }
}

impl From<Control> for Op {
    fn from(control: Control) -> Self {
        Self::Control(control)
    }
}

impl From<HostOp> for Op {
    fn from(op: HostOp) -> Self {
        Self::Host(op)
    }
}

impl From<Label> for Body {
    fn from(label: Label) -> Self {
        match label {
            Label::Title(text) => Self::Title { text },
            Label::Archived(archived) => Self::Archive { archived },
        }
    }
}
