//! The writing end of the bus.

use std::sync::Arc;

use super::Bus;
use super::present::SessionPresent;
use super::unanswered::Counted;
use crate::log::Record;
use crate::message::Channel;
use crate::protocol::{EventKind, Level, Notice, Question, Reply, RequestId, SessionId, Status};

/// No client's request has this id.
const OWN_REQUEST: RequestId = 0;

/// Publishes the events of one session. Nothing can be read back through it.
#[derive(Clone)]
pub struct Publisher {
    pub(super) bus: Bus,
    pub session: SessionId,
}

/// Replies to one request. If it is dropped first, it replies with an error, so nobody waits for
/// ever.
pub struct Responder {
    publisher: Publisher,
    request: Option<RequestId>,
    counted: Vec<Counted>,
}

impl Publisher {
    pub fn publish(&self, kind: EventKind) {
        self.bus.publish(Some(&self.session), |_| kind);
    }

    pub fn record(&self, record: Arc<Record>, log_length: u64) {
        self.advance(|own| {
            own.log_length = log_length;
            EventKind::Record(record)
        });
    }

    pub fn delta(&self, channel: Channel, text: String) {
        self.advance(|own| EventKind::Delta {
            channel,
            offset: own.snapshot.reply_length(channel),
            text,
        });
    }

    /// Has the deltas that are gathering shown now, since no more are on their way.
    pub fn pause(&self) {
        self.bus.milestone.send_replace(self.bus.present.borrow().last_number);
    }

    pub fn status(&self, status: Arc<Status>) {
        self.publish(EventKind::Status(status));
    }

    pub fn question(&self, question: Option<Arc<Question>>) {
        self.publish(EventKind::Question(question));
    }

    pub fn tell(&self, text: impl AsRef<str>) {
        self.notice(Level::Info, text.as_ref());
    }

    pub fn warn(&self, text: impl AsRef<str>) {
        self.notice(Level::Warning, text.as_ref());
    }

    pub fn complain(&self, error: &anyhow::Error) {
        self.notice(Level::Error, &format!("{error:#}"));
    }

    /// Returns a responder for a request of crab's own, of which the user hears only if it fails.
    pub fn own_responder(&self) -> Responder {
        self.responder(OWN_REQUEST)
    }

    pub fn responder(&self, request: RequestId) -> Responder {
        let counted = vec![self.bus.unanswered.count(&self.session)];
        Responder { publisher: self.clone(), request: Some(request), counted }
    }

    fn notice(&self, level: Level, text: &str) {
        self.publish(EventKind::Notice(Notice { level, text: self.bus.secrets.mask(text) }));
    }

    fn advance(&self, advance: impl FnOnce(&mut SessionPresent) -> EventKind) {
        self.bus.publish(Some(&self.session), |present| {
            advance(
                present.sessions.get_mut(&self.session).unwrap_or(&mut SessionPresent::default()),
            )
        });
    }
}

impl Responder {
    /// Another session does not count as idle either, until this has replied.
    pub fn also_for(mut self, session: &str) -> Self {
        self.counted.push(self.publisher.bus.unanswered.count(session));
        self
    }

    pub fn reply(mut self, reply: anyhow::Result<Reply>) {
        let secrets = self.publisher.bus.secrets.clone();
        self.send(reply.map_err(|error| secrets.mask(&format!("{error:#}"))));
    }

    /// Replies to a request that has nothing to report but a failure.
    pub fn finish(self, result: anyhow::Result<()>) {
        self.reply(result.map(|()| Reply::Done));
    }

    fn send(&mut self, reply: Result<Reply, String>) {
        match (self.request.take(), reply) {
            (Some(OWN_REQUEST), Err(text)) => self.publisher.notice(Level::Error, &text),
            (Some(OWN_REQUEST) | None, _) => {}
            (Some(request), reply) => self.publisher.publish(EventKind::Reply { request, reply }),
        }
    }
}

impl Drop for Responder {
    fn drop(&mut self) {
        self.send(Err(format!("the session {} is not open", self.publisher.session)));
    }
}
