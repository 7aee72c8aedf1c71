//! All that passes between the agent and a front end.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::Prompt;
use crate::config::{Config, Mode, ModelName, Permission, Rule, Secrets, Source};
use crate::pricing::Table;
use crate::provider::{Channel, Profile};
use crate::session::{Body, Changes, Prefix, Record, Timeline, Totals};
use crate::tools::{Job, Sandbox, Server};
use crate::workspace::Review;

/// More than any model's window holds.
pub const MAX_PROMPT_BYTES: usize = 4_000_000;

/// Sent during a turn, all but an answer, a change of mode or rules, and `Yield` wait for its end.
pub enum Command {
    /// Runs a turn. With no prompt, it goes on from where the last one stopped.
    Turn {
        prompt: Option<Prompt>,
        cancel: CancellationToken,
    },
    /// Whether a turn should end after its present step, because more is waiting to be sent.
    Yield(bool),
    /// Runs a command of the user's, and shows the model its output.
    Shell {
        line: String,
        cancel: CancellationToken,
    },
    Answer {
        question: u64,
        answer: Answer,
    },
    /// Puts a reversal up for review, and applies what is accepted.
    Restore {
        what: Restore,
        cancel: CancellationToken,
    },
    /// Takes back what was refused in a review of these steps' changes.
    Revert {
        reviewed: Review,
        steps: Vec<Arc<Changes>>,
    },
    Compact {
        focus: Option<String>,
        cancel: CancellationToken,
    },
    UndoCompaction,
    /// Logs a title for this session, or its archiving.
    Label(Body),
    /// Reads the instructions and skills again, and restarts the servers that have failed.
    Reload,
    SetModel(ModelName),
    SetEffort(Option<String>),
    SetMode(Mode),
    AddRule(Permission),
    RemoveRule(Permission),
    /// Resumes the session with this log, or starts a new one.
    Open(Option<PathBuf>),
}

#[derive(Clone, Copy, Debug)]
pub enum Restore {
    Undo,
    Redo,
    Rewind { prompt: Uuid, files: bool, conversation: bool },
}

#[derive(Clone)]
pub enum Event {
    /// Forget the previous session; this is the one now open, with the end of its log.
    Opened {
        session_id: String,
        records: Arc<[Arc<Record>]>,
        is_whole: bool,
    },
    /// Follows `Opened`, before any new record.
    Replayed(Arc<Replayed>),
    Record(Arc<Record>),
    /// More of the reply, to be placed `offset` bytes into its channel.
    Delta {
        channel: Channel,
        offset: usize,
        text: String,
    },
    Status(Arc<Status>),
    Notice(Notice),
}

/// What all of a log amounts to.
pub struct Replayed {
    pub totals: Totals,
    pub timeline: Timeline,
}

#[derive(Clone)]
pub struct Status {
    pub profile: Option<Arc<Profile>>,
    pub effort: Option<String>,
    pub rules: Arc<[Permission]>,
    pub sandbox: Option<Arc<Sandbox>>,
    pub jobs: Arc<[Job]>,
    pub servers: Arc<[Server]>,
    pub activity: Activity,
    pub question: Option<Arc<Question>>,
    /// Counts the turns, restores and compactions dealt with, including any that could not start.
    pub turns_finished: u64,
    /// The last turn gave way to what was waiting, and the model has yet to see its last results.
    pub has_yielded: bool,
    /// The end of what the running command has printed.
    pub output: Arc<str>,
    pub config: Arc<Config>,
    pub secrets: Secrets,
    pub prices: Arc<Table>,
    pub prefix: Arc<Prefix>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Activity {
    Idle,
    AwaitingServers,
    Calling,
    Retrying {
        at: Instant,
    },
    RunningTool,
    /// How many of a reversal's files are written.
    Writing {
        done: usize,
        total: usize,
    },
}

#[derive(Debug)]
pub struct Question {
    pub id: u64,
    pub subject: Subject,
}

#[derive(Debug)]
pub enum Subject {
    Call(Approval),
    Review(Purpose, Review),
    /// Whether a turn that crab would stop should go on.
    GoOn {
        heading: &'static str,
        text: String,
    },
}

#[derive(Debug)]
pub struct Approval {
    pub question: String,
    /// The whole command, path or call.
    pub text: String,
    /// What a yes that is remembered would allow. With none, just this text, and only for the session.
    pub rules: Vec<Rule>,
    pub can_be_remembered: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
pub enum Purpose {
    #[strum(to_string = "Review")]
    Proposal,
    Undo,
    Redo,
    Rewind,
    Revert,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    Yes,
    Remember(Source),
    No { reason: String },
    Reviewed(Review),
}

#[derive(Clone, Debug)]
pub struct Notice {
    pub level: Level,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Level {
    Info,
    Warning,
    Error,
}

impl Status {
    pub(super) fn new(config: Arc<Config>) -> Self {
        Self {
            profile: None,
            effort: None,
            rules: config.rules.as_slice().into(),
            sandbox: None,
            jobs: Arc::default(),
            servers: Arc::default(),
            activity: Activity::Idle,
            question: None,
            turns_finished: 0,
            has_yielded: false,
            output: Arc::default(),
            secrets: Secrets::default(),
            prices: Arc::default(),
            prefix: Arc::default(),
            config,
        }
    }
}
