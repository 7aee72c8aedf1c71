//! A session at one moment, from which a client that joins it goes on with its events.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::log::Body;
use crate::message::Channel;
use crate::protocol::{EventKind, Question, Status};

const CHANNELS: [Channel; 3] = [Channel::Reasoning, Channel::Text, Channel::Arguments];

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Snapshot {
    /// The log may be ahead of this.
    pub last_record: Option<Uuid>,
    reply: [String; CHANNELS.len()],
    pub status: Arc<Status>,
    pub question: Option<Arc<Question>>,
}

impl Snapshot {
    pub fn apply(&mut self, event: &EventKind) {
        match event {
            EventKind::Opened { records, status, .. } => {
                let last_record = records.last().map(|record| record.id);
                *self = Self { last_record, status: status.clone(), ..Self::default() };
            }
            EventKind::Record(record) => {
                self.last_record = Some(record.id);
                if matches!(record.body, Body::CallStart(_) | Body::CallEnd(_)) {
                    self.reply = Default::default();
                }
            }
            EventKind::Delta { channel, offset, text } => {
                let so_far = &mut self.reply[*channel as usize];
                so_far.truncate(so_far.floor_char_boundary(*offset));
                so_far.push_str(text);
            }
            EventKind::Status(status) => self.status = status.clone(),
            EventKind::Question(question) => self.question.clone_from(question),
            _ => {}
        }
    }

    pub fn reply_length(&self, channel: Channel) -> usize {
        self.reply[channel as usize].len()
    }

    /// Returns the events that bring a reader of the log up to this moment.
    pub fn into_events(self) -> Vec<EventKind> {
        let mut events = Vec::new();
        for (channel, text) in CHANNELS.into_iter().zip(self.reply) {
            if !text.is_empty() {
                events.push(EventKind::Delta { channel, offset: 0, text });
            }
        }
        events.push(EventKind::Question(self.question));
        events.push(EventKind::Status(self.status));
        events
    }
}
