//! The one broadcast of events, and how a subscriber that falls behind loses nothing.

use std::collections::{HashMap, VecDeque};
use std::path::PathBuf;
use std::sync::Arc;

use indexmap::IndexMap;
use tokio::sync::broadcast::error::RecvError;
use tokio::sync::{broadcast, watch};
use tokio::task::JoinHandle;

use crate::log::{self, Body, Log, LogContents, Record};
use crate::message::Channel;
use crate::protocol::{
    Event, EventKind, Level, Notice, Question, Reply, RequestId, SessionId, Status,
};
use crate::secrets::Secrets;

const CAPACITY: usize = 512;
/// No client's request has this id.
const OWN_REQUEST: RequestId = 0;
const CHANNELS: [Channel; 3] = [Channel::Reasoning, Channel::Text, Channel::Arguments];

/// An event, with its place among all events and the length of its session's log at the time.
#[derive(Clone)]
struct Sent {
    number: u64,
    log_length: u64,
    event: Event,
}

/// Together with the logs, this is enough to make up for any events that were missed.
#[derive(Clone, Default)]
struct Present {
    last_number: u64,
    sessions: IndexMap<SessionId, SessionPresent>,
    /// These events are in no log, and no later event stands in for them.
    kept: Vec<Sent>,
}

#[derive(Clone, Default)]
struct SessionPresent {
    /// These are the events `Opened` and `Replayed`.
    opening: Vec<Sent>,
    opened_as: u64,
    is_closed: bool,
    log_path: PathBuf,
    log_length: u64,
    reply: [String; CHANNELS.len()],
    status: Arc<Status>,
    question: Option<Arc<Question>>,
}

#[derive(Clone)]
pub struct Bus {
    events: broadcast::Sender<Sent>,
    present: watch::Sender<Present>,
    /// This is the number of the latest event that is no delta.
    milestone: watch::Sender<u64>,
    secrets: Secrets,
}

/// Publishes the events of one session. Nothing can be read back through it.
#[derive(Clone)]
pub struct Publisher {
    bus: Bus,
    pub session: SessionId,
}

/// Replies to one request. If it is dropped first, it replies with an error, so nobody waits for
/// ever.
pub struct Responder {
    publisher: Publisher,
    request: Option<RequestId>,
}

pub struct Subscription {
    events: broadcast::Receiver<Sent>,
    present: watch::Receiver<Present>,
    milestone: watch::Receiver<u64>,
    last_number: u64,
    log_lengths: HashMap<SessionId, u64>,
    recovering: Option<JoinHandle<Vec<Event>>>,
    recovered: VecDeque<Event>,
    has_ended: bool,
}

impl Bus {
    /// Notices and errors are masked with `secrets`.
    pub fn new(secrets: Secrets) -> (Self, Subscription) {
        let bus = Self {
            events: broadcast::Sender::new(CAPACITY),
            present: watch::Sender::default(),
            milestone: watch::Sender::default(),
            secrets,
        };
        let subscription = bus.subscribe();
        (bus, subscription)
    }

    /// The subscriber gets every event from now on.
    pub fn subscribe(&self) -> Subscription {
        let present = self.present.subscribe();
        let now = present.borrow();
        let events = self.events.subscribe();
        let last_number = now.last_number;
        let log_lengths = now.log_lengths();
        drop(now);
        let (recovering, recovered) = Default::default();
        Subscription {
            events,
            present,
            milestone: self.milestone.subscribe(),
            last_number,
            log_lengths,
            recovering,
            recovered,
            has_ended: false,
        }
    }

    /// Announces a session, of whose log `tail` is the end.
    pub fn open(&self, log: &Log, tail: &LogContents, status: Status) -> Publisher {
        let records = tail.records.as_slice().into();
        let status = Arc::new(status);
        let opened =
            EventKind::Opened { records, is_whole: tail.start == 0, status: status.clone() };
        self.publish(Some(&log.id), |present| {
            let session = SessionPresent {
                opened_as: present.last_number,
                log_path: log.path.clone(),
                log_length: tail.end,
                status,
                ..SessionPresent::default()
            };
            present.sessions.insert(log.id.clone(), session);
            opened
        });
        self.publisher(&log.id)
    }

    pub fn publisher(&self, session: &str) -> Publisher {
        Publisher { bus: self.clone(), session: session.into() }
    }

    /// Tells the user of something that is about no one session.
    pub fn notice(&self, level: Level, text: &str) {
        self.publish(None, |_| EventKind::Notice(Notice { level, text: self.secrets.mask(text) }));
    }

    pub fn close(&self) {
        self.publish(None, |_| EventKind::Closed { problem: None });
    }

    /// The event is sent under the watch's lock, so that the present and the broadcast always
    /// agree.
    fn publish(
        &self,
        session: Option<&SessionId>,
        advance: impl FnOnce(&mut Present) -> EventKind,
    ) {
        self.present.send_modify(|present| {
            // Once every subscriber has caught up, nobody can need what was kept for them.
            if self.events.is_empty() {
                present.kept.clear();
                present.sessions.retain(|_, own| !own.is_closed);
            }
            present.last_number += 1;
            let event = Event { session: session.cloned(), kind: advance(present) };
            let own = session.and_then(|session| present.sessions.get_mut(session));
            let log_length = own.as_ref().map_or(0, |own| own.log_length);
            let sent = Sent { number: present.last_number, log_length, event };
            match (&sent.event.kind, own) {
                (EventKind::Opened { .. } | EventKind::Replayed { .. }, Some(own)) => {
                    own.opening.push(sent.clone())
                }
                (EventKind::Record(_) | EventKind::Delta { .. }, _) => {}
                (EventKind::Status(_) | EventKind::Question(_), _) => {}
                (EventKind::Closed { .. }, Some(own)) => {
                    own.is_closed = true;
                    present.kept.push(sent.clone());
                }
                _ => present.kept.push(sent.clone()),
            }
            let is_milestone = !matches!(sent.event.kind, EventKind::Delta { .. });
            self.events.send(sent).ok();
            if is_milestone {
                self.milestone.send_replace(present.last_number);
            }
        });
    }
}

impl Publisher {
    pub fn publish(&self, kind: EventKind) {
        self.bus.publish(Some(&self.session), |_| kind);
    }

    pub fn record(&self, record: Arc<Record>, log_length: u64) {
        self.advance(|own| {
            own.log_length = log_length;
            if matches!(record.body, Body::CallStart(_) | Body::CallEnd(_)) {
                own.reply = Default::default();
            }
            EventKind::Record(record)
        });
    }

    pub fn delta(&self, channel: Channel, text: String) {
        self.advance(|own| {
            let so_far = &mut own.reply[channel as usize];
            so_far.push_str(&text);
            EventKind::Delta { channel, offset: so_far.len() - text.len(), text }
        });
    }

    pub fn status(&self, status: Arc<Status>) {
        self.advance(|own| {
            own.status = status.clone();
            EventKind::Status(status)
        });
    }

    pub fn question(&self, question: Option<Arc<Question>>) {
        self.advance(|own| {
            own.question = question.clone();
            EventKind::Question(question)
        });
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
        Responder { publisher: self.clone(), request: Some(request) }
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

impl Subscription {
    /// Returns once something other than a delta waits to be taken.
    pub async fn more_than_deltas(&mut self) {
        self.milestone.wait_for(|&number| number > self.last_number).await.ok();
    }

    /// Returns `None` once the host has gone. Cancelling the wait loses nothing.
    pub async fn next(&mut self) -> Option<Event> {
        let event = if self.has_ended { None } else { self.receive().await };
        let is_end = |event: &Event| {
            event.session.is_none() && matches!(event.kind, EventKind::Closed { .. })
        };
        self.has_ended = event.as_ref().is_none_or(is_end);
        event.filter(|_| !self.has_ended)
    }

    async fn receive(&mut self) -> Option<Event> {
        loop {
            if let Some(recovering) = &mut self.recovering {
                self.recovered = recovering.await.ok()?.into();
                self.recovering = None;
            }
            if let Some(event) = self.recovered.pop_front() {
                return Some(event);
            }
            match self.events.recv().await {
                Ok(Sent { number, log_length, event }) => {
                    self.last_number = number;
                    if let (Some(session), EventKind::Opened { .. } | EventKind::Record(_)) =
                        (&event.session, &event.kind)
                    {
                        self.log_lengths.insert(session.clone(), log_length);
                    }
                    return Some(event);
                }
                Err(RecvError::Lagged(_)) => self.recover(),
                Err(RecvError::Closed) => return None,
            }
        }
    }

    fn recover(&mut self) {
        let present = self.present.borrow();
        self.events = self.events.resubscribe();
        let seen = std::mem::replace(&mut self.log_lengths, present.log_lengths());
        let present = present.clone();
        let after = self.last_number;
        self.last_number = present.last_number;
        self.recovering =
            Some(tokio::task::spawn_blocking(move || present.events_since(after, &seen)));
    }
}

impl Present {
    fn log_lengths(&self) -> HashMap<SessionId, u64> {
        self.sessions.iter().map(|(id, own)| (id.clone(), own.log_length)).collect()
    }

    fn events_since(mut self, after: u64, log_lengths: &HashMap<SessionId, u64>) -> Vec<Event> {
        // A session that has been opened again since must not be closed by its earlier end.
        self.kept.retain(|Sent { number, event, .. }| {
            let own = event.session.as_ref().and_then(|session| self.sessions.get(session));
            let is_outdated = own.is_some_and(|own| own.opened_as > *number);
            *number > after && !(is_outdated && matches!(event.kind, EventKind::Closed { .. }))
        });
        let of_sessions = self.sessions.into_iter().flat_map(|(id, own)| {
            let kinds = own.events_since(after, log_lengths.get(&id).copied());
            kinds.into_iter().map(move |kind| Event { session: Some(id.clone()), kind })
        });
        of_sessions.chain(self.kept.into_iter().map(|sent| sent.event)).collect()
    }
}

impl SessionPresent {
    fn events_since(self, after: u64, seen_length: Option<u64>) -> Vec<EventKind> {
        let opened_at = self.opening.first().map(|opened| opened.log_length);
        let Some(from) = (if self.opened_as > after { opened_at } else { seen_length }) else {
            return Vec::new();
        };
        let opening = self.opening.into_iter().filter(|sent| sent.number > after);
        let mut events: Vec<_> = opening.map(|sent| sent.event.kind).collect();
        match (from < self.log_length)
            .then(|| log::read_range(&self.log_path, from..self.log_length))
        {
            Some(Ok(missed)) => events.extend(missed.records.into_iter().map(EventKind::Record)),
            Some(Err(error)) => events.push(EventKind::Notice(Notice {
                level: Level::Error,
                text: format!("{error:#}"),
            })),
            None => {}
        }
        let reply = CHANNELS.into_iter().zip(self.reply).filter(|(_, text)| !text.is_empty());
        events.extend(reply.map(|(channel, text)| EventKind::Delta { channel, offset: 0, text }));
        if opened_at.is_some() {
            events.push(EventKind::Question(self.question));
            events.push(EventKind::Status(self.status));
        }
        events
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_subscriber_that_lags_loses_nothing_of_any_session() {
        let scratch = tempfile::tempdir().unwrap();
        let (bus, mut subscription) = Bus::new(Secrets::default());
        let mut logs = [(); 2].map(|()| Log::new(scratch.path()));
        let publishers =
            logs.each_ref().map(|log| bus.open(log, &LogContents::default(), Status::default()));
        // It has seen the first session open, and misses the second's opening.
        assert!(matches!(subscription.next().await.unwrap().kind, EventKind::Opened { .. }));
        let mut written = [Vec::new(), Vec::new()];
        for publisher in &publishers {
            publisher.tell("early");
            publisher.status(Status { has_plan: true, ..Status::default() }.into());
            drop(publisher.responder(7));
        }
        for n in 0..CAPACITY * 2 {
            let record = Arc::new(Record::new(None, Body::Title { text: n.to_string() }));
            publishers[n % 2].record(record.clone(), logs[n % 2].append(&record).unwrap());
            publishers[n % 2].delta(Channel::Text, "ab".into());
            written[n % 2].push(record);
        }
        bus.close();
        let mut got: [(Vec<_>, String, Vec<String>); 2] = Default::default();
        while let Some(Event { session, kind }) = subscription.next().await {
            let (records, reply, others) = &mut got[usize::from(session.unwrap() == logs[1].id)];
            match kind {
                EventKind::Record(record) => records.push(record),
                EventKind::Delta { offset, text, .. } => reply.replace_range(offset.., &text),
                EventKind::Opened { .. } => others.push("opened".into()),
                EventKind::Notice(notice) => others.push(notice.text),
                EventKind::Status(status) => others.push(status.has_plan.to_string()),
                EventKind::Reply { request, reply: Err(_) } => others.push(request.to_string()),
                EventKind::Question(None) => {}
                _ => panic!("an event that was never sent"),
            }
        }
        for (at, (records, reply, others)) in got.into_iter().enumerate() {
            assert_eq!((&records, reply), (&written[at], "ab".repeat(CAPACITY)));
            assert_eq!(others, ["opened", "true", "early", "7"][1 - at..]);
        }
    }
}
