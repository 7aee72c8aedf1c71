//! What front ends are told.

use std::sync::Arc;

use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

use super::SessionId;
use super::question::Question;
use super::request::RequestId;
use super::status::{Status, Unsent};
use crate::config::{Inventory, ModelName, Permission};
use crate::log::{Outcome, Prefix, Record, Timeline, Totals};
use crate::message::{Channel, ToolSpec};
use crate::project::Dropped;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    /// An event without a session is about the host.
    pub session: Option<SessionId>,
    pub kind: EventKind,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum EventKind {
    /// This is a session's first event. It has the end of the log, which is what a user looks at
    /// first.
    Opened {
        records: Arc<[Arc<Record>]>,
        is_whole: bool,
        status: Arc<Status>,
    },
    /// The whole log has been read. No new record comes before this.
    Replayed {
        totals: Totals,
        timeline: Arc<Timeline>,
    },
    Record(Arc<Record>),
    /// More of the reply has come, and belongs `offset` bytes into its channel.
    Delta {
        channel: Channel,
        offset: usize,
        text: String,
    },
    Status(Arc<Status>),
    /// This question waits now, or none does. The status that names it comes next.
    Question(Option<Arc<Question>>),
    Notice(Notice),
    /// These prompts and shell lines will not be sent, so they are the user's again. Each is as it
    /// would be typed.
    Returned(Vec<String>),
    Reply {
        request: RequestId,
        reply: Result<Reply, String>,
    },
    /// This is the last event of a session, or of the host.
    Closed {
        problem: Option<String>,
    },
}

/// A notice is for the user alone, and is not logged.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Notice {
    pub level: Level,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Level {
    Info,
    Warning,
    Error,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reply {
    Done,
    /// The work has ended. If it failed, a record or a notice has said why.
    Ended(Outcome),
    /// The question had already been answered or withdrawn.
    TooLate,
    Opened(SessionId),
    /// These are the sessions of the tasks that have been started.
    Started(Vec<SessionId>),
    Dropped(Dropped),
    /// The session's task has not been dropped, since it has this to lose.
    Unlanded {
        session: SessionId,
        name: String,
        loss: String,
    },
    /// The user had typed these texts in the session, so the prompt's history forgets them.
    Deleted {
        account: String,
        typed: Vec<String>,
    },
    Unsent(Unsent),
    Prefix(Arc<Prefix>),
    Rules {
        rules: Vec<Permission>,
        sandbox: Option<String>,
    },
    Servers(Vec<ServerReport>),
    Setup(Inventory),
    /// These were found on the path, each with whether it is on. The configured ones are just
    /// named.
    LanguageServers {
        found: Vec<(String, bool)>,
        configured: Vec<String>,
    },
    Accounts(Vec<Account>),
    /// The server at `address` has these models. `base_url` is as it was in the request.
    Models {
        models: Vec<ModelOffer>,
        address: String,
        base_url: Option<String>,
    },
    /// The provider has a key now, but only its server knows which models there are.
    NeedsModel,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ServerReport {
    pub name: String,
    pub state: ServerState,
    /// These are the server's tools in the session's prefix.
    pub sent: Vec<ToolSpec>,
    /// The servers have so many tools that the model looks them up when it needs them.
    pub is_looked_up: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ServerState {
    Starting,
    Ready(Vec<ToolSpec>),
    Failed(String),
}

/// A provider, and whether it can be used.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Account {
    pub name: String,
    pub models: Vec<ModelOffer>,
    pub is_usable: bool,
    pub key_source: Option<String>,
    pub key_variables: Vec<String>,
    /// A cloud may still lack something for its address.
    pub lacks: Option<String>,
    /// Its server may be at any of these addresses too.
    pub also_at: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ModelOffer {
    pub name: ModelName,
    pub window: Option<u64>,
    pub is_free: bool,
    /// The prices are for a million tokens of input and of output.
    pub rates: Option<(Decimal, Decimal)>,
}
