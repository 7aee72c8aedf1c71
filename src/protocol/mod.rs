//! All that passes between a front end and the host. It is plain data, and survives a trip through
//! JSON.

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
pub use question::{Answer, Ask, Form, Purpose, Question, Remembering, Subject, TaskReport};
pub use request::{
    BUSY, Control, Deferred, HostOp, Invocation, Label, LandingOrder, Op, Request, RequestId,
    Restore, TaskOrder, Work,
};
pub use status::{Activity, Check, ModelFacts, ReviewChecks, SecondReading, Status, Unsent};

pub type SessionId = String;

#[cfg(test)]
mod tests {
    use std::ffi::OsStr;
    use std::os::unix::ffi::OsStrExt;
    use std::path::PathBuf;

    use super::*;
    use crate::change::{FileReview, Location, Review, Text, Zone};

    #[test]
    fn texts_travel_as_strings_and_neither_they_nor_paths_need_be_utf_8() {
        let path = PathBuf::from(OsStr::from_bytes(b"/caf\xe9"));
        let location = Location { path: path.clone(), shown: "cafe".into(), zone: Zone::Project };
        let file = FileReview::new(location, Some(Text::new(b"\xff\n")), Some(Text::new("new\n")));
        let subject = Subject::Review(Purpose::Proposal, Review::of([file]).into());
        let status = Status { cwd: path.clone(), root: path, ..Status::default() };
        let events = [
            EventKind::Question(Some(Question { id: 1, subject }.into())),
            EventKind::Status(status.into()),
        ];
        let json = serde_json::to_string(&events).unwrap();
        assert!(json.contains(r#""bytes":"new\n""#) && json.contains(r#"{"base64":"/wo="}"#));
        assert_eq!(serde_json::from_str::<[EventKind; 2]>(&json).unwrap(), events);
    }
}
