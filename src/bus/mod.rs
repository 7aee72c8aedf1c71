//! Carries the protocol within one process: requests to the host, and one broadcast of events back.

mod client;
mod present;
mod publisher;
mod snapshot;
mod subscription;
mod unanswered;

use indexmap::IndexMap;
use tokio::sync::{broadcast, watch};

use crate::log::{Log, LogContents};
use crate::protocol::{Event, EventKind, Level, Notice, SessionId, Status};
use crate::secrets::Secrets;
pub use client::{Client, Requester, WeakRequester, next_request_id};
use present::{Present, Sent, SessionPresent};
pub use publisher::{Publisher, Responder};
pub use snapshot::Snapshot;
pub use subscription::Subscription;
use unanswered::Unanswered;

const CAPACITY: usize = 512;

#[derive(Clone)]
pub struct Bus {
    events: broadcast::Sender<Sent>,
    present: watch::Sender<Present>,
    /// This is the number of the latest event that is no delta, or after which a stream paused.
    milestone: watch::Sender<u64>,
    pub unanswered: Unanswered,
    secrets: Secrets,
}

impl Bus {
    /// Notices and errors are masked with `secrets`.
    pub fn new(secrets: Secrets) -> (Self, Subscription) {
        let bus = Self {
            events: broadcast::Sender::new(CAPACITY),
            present: watch::Sender::default(),
            milestone: watch::Sender::default(),
            unanswered: Unanswered::default(),
            secrets,
        };
        let subscription = bus.subscribe();
        (bus, subscription)
    }

    /// The subscriber gets every event from now on.
    pub fn subscribe(&self) -> Subscription {
        self.subscribe_at(&self.present.borrow())
    }

    /// Returns each open session as it is now, and every event from now on.
    pub fn join(&self) -> (IndexMap<SessionId, Snapshot>, Subscription) {
        let now = self.present.borrow();
        let open = now.sessions.iter().filter(|(_, own)| !own.is_closed);
        let snapshots = open.map(|(id, own)| (id.clone(), own.snapshot.clone())).collect();
        (snapshots, self.subscribe_at(&now))
    }

    /// It changes with each event that is no delta, and each pause.
    pub fn milestones(&self) -> watch::Receiver<u64> {
        self.milestone.subscribe()
    }

    /// Nothing is published while the present is borrowed, so the two agree.
    fn subscribe_at(&self, now: &Present) -> Subscription {
        Subscription::new(self.events.subscribe(), now, self.present.subscribe(), self.milestones())
    }

    /// Announces a session, of whose log `tail` is the end.
    pub fn open(&self, log: &Log, tail: &LogContents, status: Status) -> Publisher {
        let records = tail.records.as_slice().into();
        let opened =
            EventKind::Opened { records, is_whole: tail.start == 0, status: status.into() };
        self.publish(Some(&log.id), |present| {
            let session = SessionPresent {
                opened_as: present.last_number,
                log_path: log.path.clone(),
                log_length: tail.end,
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
            let mut own = session.and_then(|session| present.sessions.get_mut(session));
            if let Some(own) = &mut own {
                own.snapshot.apply(&event.kind);
            }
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

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::log::{Body, Record};
    use crate::message::Channel;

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
