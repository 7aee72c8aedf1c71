//! All that passes between a front end and the host. It is plain data, and survives a trip through JSON.

mod event;
mod job;
mod prompt;
mod question;
mod request;
mod status;

pub use event::{
    Account, Event, EventKind, Level, ModelOffer, Notice, Reply, ServerReport, ServerState,
};
pub use job::{Job, JobEnding};
pub use prompt::{Embedded, EmbeddedContent, MAX_PROMPT_BYTES, Prompt, as_prose, is_prose};
pub use question::{Answer, Approval, Purpose, Question, Subject};
pub use request::{
    BUSY, Chore, Control, HostOp, Invocation, Label, Op, Request, RequestId, Restore, Work,
};
pub use status::{Activity, Check, ModelFacts, Status};

pub type SessionId = String;
