//! The broadcast of events, and how a subscriber that falls behind loses nothing.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;

use tokio::sync::broadcast::error::RecvError;
use tokio::sync::{broadcast, watch};
use tokio::task::JoinHandle;

use super::{Event, Level, Notice, Replayed, Status};
use crate::provider::Channel;
use crate::session::{self, Body, Contents, Log, Record};

const CAPACITY: usize = 512;
const CHANNELS: [Channel; 3] = [Channel::Reasoning, Channel::Text, Channel::Arguments];

/// How far along the stream of events a publisher or a subscriber is.
#[derive(Clone, Copy, Default)]
struct Position {
    sessions_opened: u64,
    has_replayed: bool,
    log_length: u64,
    notices: usize,
}

/// With the log, enough to make up for any events that were missed.
#[derive(Clone)]
struct Present {
    position: Position,
    /// The last `Opened`, and any `Replayed` after it.
    opening: Vec<Event>,
    log_length_at_opening: u64,
    log_path: PathBuf,
    reply: [String; CHANNELS.len()],
    status: Arc<Status>,
    notices: Vec<Notice>,
}

#[derive(Clone)]
pub struct Bus {
    events: broadcast::Sender<(Event, Position)>,
    present: watch::Sender<Present>,
}

pub struct Subscription {
    events: broadcast::Receiver<(Event, Position)>,
    present: watch::Receiver<Present>,
    position: Position,
    recovering: Option<JoinHandle<Vec<Event>>>,
    recovered: VecDeque<Event>,
}

impl Bus {
    pub fn new(status: Status) -> (Self, Subscription) {
        let (events, receiver) = broadcast::channel(CAPACITY);
        let (position, opening, log_length_at_opening, log_path, reply, notices) =
            Default::default();
        let present = watch::Sender::new(Present {
            position,
            opening,
            log_length_at_opening,
            log_path,
            reply,
            notices,
            status: status.into(),
        });
        let subscription = Subscription {
            events: receiver,
            present: present.subscribe(),
            position,
            recovering: None,
            recovered: VecDeque::new(),
        };
        (Self { events, present }, subscription)
    }

    pub fn opened(&self, log: &Log, tail: &Contents) {
        let event = Event::Opened {
            session_id: log.id.clone(),
            records: tail.records.as_slice().into(),
            is_whole: tail.start == 0,
        };
        self.publish(|present| {
            let sessions_opened = present.position.sessions_opened + 1;
            present.position = Position {
                sessions_opened,
                has_replayed: false,
                log_length: tail.end,
                ..present.position
            };
            (present.opening, present.log_length_at_opening, present.log_path) =
                (vec![event.clone()], tail.end, log.path.clone());
            event
        });
    }

    pub fn replayed(&self, replayed: Replayed) {
        let event = Event::Replayed(replayed.into());
        self.publish(|present| {
            present.position.has_replayed = true;
            present.opening.push(event.clone());
            event
        });
    }

    pub fn record(&self, record: Arc<Record>, log_length: u64) {
        self.publish(|present| {
            present.position.log_length = log_length;
            if matches!(record.body, Body::CallStart(_) | Body::CallEnd(_)) {
                present.reply = Default::default();
            }
            Event::Record(record)
        });
    }

    pub fn delta(&self, channel: Channel, text: String) {
        self.publish(|present| {
            let so_far = &mut present.reply[channel as usize];
            so_far.push_str(&text);
            Event::Delta { channel, offset: so_far.len() - text.len(), text }
        });
    }

    pub fn status(&self, change: impl FnOnce(&mut Status)) {
        self.publish(|present| {
            change(Arc::make_mut(&mut present.status));
            Event::Status(present.status.clone())
        });
    }

    pub fn notice(&self, level: Level, text: impl Into<String>) {
        self.publish(|present| {
            let notice = Notice { level, text: present.status.secrets.mask(&text.into()) };
            present.notices.push(notice.clone());
            present.position.notices += 1;
            Event::Notice(notice)
        });
    }

    /// Sent under the watch's lock, so that the present and the broadcast always agree.
    fn publish(&self, advance: impl FnOnce(&mut Present) -> Event) {
        self.present.send_modify(|present| {
            let event = advance(present);
            self.events.send((event, present.position)).ok();
        });
    }
}

impl Subscription {
    pub fn status(&self) -> Arc<Status> {
        self.present.borrow().status.clone()
    }

    /// `None` once the agent has gone. Cancelling it loses nothing.
    pub async fn next(&mut self) -> Option<Event> {
        loop {
            if let Some(recovering) = &mut self.recovering {
                self.recovered = recovering.await.ok()?.into();
                self.recovering = None;
            }
            if let Some(event) = self.recovered.pop_front() {
                return Some(event);
            }
            match self.events.recv().await {
                Ok((event, position)) => {
                    self.position = position;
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
        let (present, from) = (present.clone(), self.position);
        self.position = present.position;
        self.recovering = Some(tokio::task::spawn_blocking(move || present.events_since(from)));
    }
}

impl Present {
    fn events_since(self, from: Position) -> Vec<Event> {
        let is_same_session = from.sessions_opened == self.position.sessions_opened;
        let missed = if is_same_session { from.log_length } else { self.log_length_at_opening }
            ..self.position.log_length;
        let mut notices = self.notices[from.notices..].to_vec();
        let mut records = Vec::new();
        match (!missed.is_empty()).then(|| session::read_range(&self.log_path, missed)) {
            Some(Ok(contents)) => records = contents.records,
            Some(Err(error)) => {
                notices.push(Notice { level: Level::Error, text: format!("{error:#}") })
            }
            None => {}
        }
        let seen = if is_same_session { 1 + usize::from(from.has_replayed) } else { 0 };
        let mut events: Vec<Event> = self
            .opening
            .into_iter()
            .skip(seen)
            .chain(records.into_iter().map(Event::Record))
            .collect();
        let reply = CHANNELS.into_iter().zip(self.reply).filter(|(_, text)| !text.is_empty());
        events.extend(reply.map(|(channel, text)| Event::Delta { channel, offset: 0, text }));
        events.extend(notices.into_iter().map(Event::Notice));
        events.push(Event::Status(self.status));
        events
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;

    #[tokio::test]
    async fn a_subscriber_that_lags_still_gets_every_record_the_reply_and_the_status() {
        let scratch = tempfile::tempdir().unwrap();
        let (bus, mut subscription) = Bus::new(Status::new(Config::default().into()));
        let mut log = Log::new(scratch.path());
        bus.opened(&log, &Contents::default());
        assert!(matches!(subscription.next().await, Some(Event::Opened { .. })));
        bus.notice(Level::Info, "early");
        bus.status(|status| status.turns_finished = 7);
        let mut written = Vec::new();
        for n in 0..CAPACITY * 2 {
            let record =
                Arc::new(Record::new(None, Body::Note { topic: "t".into(), text: n.to_string() }));
            bus.record(record.clone(), log.append(&record).unwrap());
            bus.delta(Channel::Text, "ab".into());
            written.push(record);
        }
        drop(bus);
        let (mut records, mut reply, mut others) = (Vec::new(), String::new(), Vec::new());
        while let Some(event) = subscription.next().await {
            match event {
                Event::Record(record) => records.push(record),
                Event::Delta { channel: Channel::Text, offset, text } => {
                    reply.replace_range(offset.., &text)
                }
                Event::Notice(notice) => others.push(notice.text),
                Event::Status(status) => others.push(status.turns_finished.to_string()),
                _ => panic!("an event that was never sent"),
            }
        }
        assert_eq!((records, reply), (written, "ab".repeat(CAPACITY * 2)));
        assert_eq!(others, ["early", "7"]);
    }
}
