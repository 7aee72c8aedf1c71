//! Takes the agent's events to the panes.

use std::sync::Arc;
use std::time::Instant;

use super::Workbench;
use super::paging::Paging;
use crate::agent::{Event, Status};
use crate::provider::Channel;
use crate::session::{Body, Record};
use crate::tui::panes::{Conversation, as_prose};

impl Workbench {
    pub fn on_event(&mut self, event: Event) {
        match event {
            Event::Opened { session_id, records, is_whole } => {
                self.save_history();
                self.show_session(session_id, &records, is_whole)
            }
            Event::Replayed(replayed) => {
                (self.trace.totals, self.timeline, self.is_replayed) =
                    (replayed.totals, replayed.timeline.clone(), true);
                self.timeline
                    .prompts
                    .iter()
                    .for_each(|prompt| self.prompt.remember(&as_prose(&prompt.content.text)));
                self.load_changes();
            }
            Event::Record(record) => {
                if let Body::Rewind { to } = record.body {
                    let prompt = self.timeline.prompts.iter().find(|prompt| prompt.id == to);
                    self.prompt.give_back(prompt.map(|prompt| as_prose(&prompt.content.text)));
                }
                self.apply(&record);
                if matches!(record.body, Body::Changes(_)) {
                    self.load_changes();
                }
                self.follow_turn(&record.body);
                self.page_after(&record);
            }
            Event::Delta { channel, offset, text } => {
                self.conversation.stream(channel, offset, &text);
                if let Some(turn) = &mut self.turn {
                    turn.last_output = Instant::now();
                    turn.argument_bytes =
                        if channel == Channel::Arguments { offset + text.len() } else { 0 };
                }
            }
            Event::Status(status) => self.on_status(status),
            Event::Notice(notice) => self.conversation.notice(&notice),
        }
    }

    fn apply(&mut self, record: &Record) {
        self.has_log = true;
        self.conversation.apply(record);
        self.trace.apply(record);
        self.timeline.apply(record);
    }

    fn show_session(&mut self, session_id: String, records: &[Arc<Record>], is_whole: bool) {
        (self.session_id, self.has_log, self.has_plan, self.is_replayed) =
            (session_id, false, false, is_whole);
        (self.conversation, self.paging) = (Conversation::new(is_whole), Paging::holding(records));
        (self.trace, self.timeline, self.reading) = Default::default();
        self.prompt.give_back(self.review.changes.take().and_then(|diff| diff.typed_text()));
        records.iter().for_each(|record| self.apply(record));
        if let Some(problem) = self.appearance.problem.take() {
            self.use_appearance(Err(problem));
        }
        self.show_hit();
    }

    fn on_status(&mut self, status: Arc<Status>) {
        let earlier = std::mem::replace(&mut self.status, status);
        let id = |status: &Status| status.question.as_ref().map(|question| question.id);
        if id(&earlier) != id(&self.status) {
            self.show_question();
        }
        self.prompt.jobs = self.status.jobs.iter().map(|job| job.command.clone()).collect();
        if earlier.output != self.status.output && !self.status.output.is_empty() {
            self.conversation.show_output(&self.status.output);
        }
        if self.status.turns_finished > earlier.turns_finished {
            self.finish_turn();
        }
    }
}
