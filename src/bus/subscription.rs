//! The reading end of the bus. A subscriber that falls behind loses nothing.

use std::collections::{HashMap, VecDeque};

use tokio::sync::broadcast::error::RecvError;
use tokio::sync::{broadcast, watch};
use tokio::task::JoinHandle;

use super::present::{Present, Sent};
use crate::protocol::{Event, EventKind, SessionId};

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

impl Subscription {
    pub(super) fn new(
        events: broadcast::Receiver<Sent>,
        now: &Present,
        present: watch::Receiver<Present>,
        milestone: watch::Receiver<u64>,
    ) -> Self {
        Self {
            events,
            present,
            milestone,
            last_number: now.last_number,
            log_lengths: now.log_lengths(),
            recovering: None,
            recovered: VecDeque::new(),
            has_ended: false,
        }
    }

    /// Returns once something other than a delta waits to be taken, or the deltas have paused.
    pub async fn milestone(&mut self) {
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
                    if let Some(session) = &event.session
                        && matches!(event.kind, EventKind::Opened { .. } | EventKind::Record(_))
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
