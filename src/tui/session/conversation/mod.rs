//! The conversation: a fold over the session's records, with the reply so far at its end.

mod handover;
mod item;
mod markdown;
mod reading;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use uuid::Uuid;

use crate::log::{Body, CallEnd, CallPurpose, Outcome, Record, Topic};
use crate::message::{Channel, Content, IN_THE_BACKGROUND, tool_calls, visible_text};
use crate::protocol::{Job, Level, Notice};
use crate::text::excerpt;
use crate::tui::look::{Area, Highlights, Role};
use crate::tui::widgets::{Paragraph, Scrollback};
use item::{Call, Item, Kind, State, reasoning_in};

#[derive(Default)]
pub struct Conversation {
    pub text: Scrollback,
    /// Whether it starts where the session does.
    pub is_whole: bool,
    streaming: Option<Reply>,
    /// In the order of their paragraphs.
    items: Vec<Item>,
    /// The items of the calls that have not ended, in order.
    open_calls: Vec<usize>,
    selected: Option<usize>,
    opened_by_search: Option<usize>,
    shows_details: bool,
    has_prefix: bool,
    /// They are not in the log, so each is kept with the record that it followed.
    pub notices: Vec<(Option<Uuid>, Notice)>,
    last_record: Option<Uuid>,
    /// The last warning about a change and its turn, in which the next command would often repeat
    /// it.
    warned_of: Option<(Option<Uuid>, String)>,
    /// Where the paragraphs of each prompt, reply and tool call start, by record.
    places: HashMap<Uuid, usize>,
}

/// A reply as it streams. Only its last block is ever rendered again.
struct Reply {
    reasoning: usize,
    source: String,
    /// Where the last block starts in `source`, and its paragraphs.
    open_from: usize,
    open_paragraphs: Range<usize>,
    is_rendered: bool,
}

impl Conversation {
    pub fn new(is_whole: bool) -> Self {
        Self { is_whole, has_prefix: !is_whole, ..Self::default() }
    }

    pub fn apply(&mut self, record: &Record) {
        self.last_record = Some(record.id);
        match &record.body {
            Body::User(prompt) => {
                self.places.insert(record.id, self.text.paragraphs.len());
                self.push(Kind::Prompt(prompt.clone()));
            }
            Body::ShellStart { command } => self.start_users_line(command),
            Body::Shell(line) => {
                // Format 1 did not always log the start of a line.
                if self.open_calls.is_empty() {
                    self.start_users_line(&line.command);
                }
                self.end_call(record.id, "", &line.outcome, &line.summary, &line.result);
                self.set_open(self.items.len() - 1, !line.is_inline);
            }
            Body::Rewind { to } => {
                self.text.truncate(self.places.remove(to).unwrap_or(if self.is_whole {
                    usize::MAX
                } else {
                    0
                }));
                self.items.retain(|item| item.paragraphs.end <= self.text.paragraphs.len());
                self.places.retain(|_, place| *place < self.text.paragraphs.len());
                (self.open_calls, self.selected, self.opened_by_search) = Default::default();
                self.remark(Level::Info, "rewound to here; the log keeps what came after");
            }
            Body::Prefix(_) if std::mem::replace(&mut self.has_prefix, true) => {
                self.remark(Level::Info, "the system prompt or the tools change here");
            }
            Body::CallStart(start) if start.purpose == CallPurpose::Reply => {
                self.streaming = Some(self.open_reply())
            }
            Body::CallEnd(call) if call.purpose == CallPurpose::Reply => {
                let place = self.end_reply(call);
                self.places.insert(record.id, place);
            }
            Body::Compaction(compaction) => {
                self.text.push(
                    Paragraph::new(Role::Key, compaction.describe())
                        .with_suffix(Role::Muted, "  /uncompact undoes it")
                        .led_by(Role::Key, "═ ")
                        .after_gap(),
                );
                self.text.push(
                    Paragraph::new(Role::Muted, compaction.summary.clone().unwrap_or_default())
                        .after_gap(),
                );
            }
            Body::Changes(changes) => {
                let warning = changes.checkpoint.warning().map(|text| (record.turn, text));
                if let Some((_, text)) = warning.as_ref().filter(|_| warning != self.warned_of) {
                    self.remark(Level::Warning, text);
                    self.warned_of = warning;
                }
            }
            Body::Mend { model, mend } => {
                self.remark(Level::Warning, &format!("{model} {}", mend.describe()))
            }
            Body::Note { topic: Topic::Landing, text } => {
                self.remark(Level::Info, text.lines().next().unwrap_or_default())
            }
            Body::Commit(commit) => self.remark(Level::Info, &commit.describe()),
            Body::Hook(run) => {
                let level = if run.outcome == Outcome::Ok { Level::Info } else { Level::Warning };
                if let Some(text) = run.describe() {
                    self.remark(level, &text);
                }
            }
            Body::CompactionUndone => self.remark(Level::Info, "the last compaction is undone"),
            Body::ToolStart { call_id, .. } => {
                self.change_call(
                    |call| call.call.id == *call_id,
                    |call| call.state = State::Running,
                );
            }
            Body::ToolEnd(tool) => {
                self.change_call(|call| call.call.id == tool.call_id, |call| call.job = tool.job);
                self.end_call(record.id, &tool.call_id, &tool.outcome, &tool.summary, &tool.result)
            }
            Body::TurnEnd(end) => match end.remark() {
                Some(error) if end.outcome.is_error() => {
                    self.remark(Level::Error, &format!("{error}\n/retry tries again."))
                }
                Some(remark) => self.remark(Level::Warning, &remark),
                None => {}
            },
            _ => {}
        }
    }

    pub fn stream(&mut self, channel: Channel, offset: usize, text: &str) {
        match (&mut self.streaming, channel) {
            (Some(reply), Channel::Reasoning) => {
                self.text.paragraphs[reply.reasoning].write_at(offset, text)
            }
            (Some(reply), Channel::Text) => {
                reply.source +=
                    text.get(reply.source.len().saturating_sub(offset)..).unwrap_or_default();
                reply.is_rendered = false;
            }
            _ => {}
        }
    }

    /// Returns the code that has come into view without colours: its place, language and text.
    pub fn layout(&mut self, area: Area) -> Vec<(usize, String, String)> {
        self.render_reply();
        self.text.layout(area);
        let visible = self.text.visible_paragraphs();
        let is_settled = |at: &usize| {
            self.streaming.as_ref().is_none_or(|reply| !reply.open_paragraphs.contains(at))
        };
        let uncolored = |at: usize| {
            let paragraph = &mut self.text.paragraphs[at];
            Some((at, paragraph.language.take()?, paragraph.text().into()))
        };
        visible.filter(is_settled).filter_map(uncolored).collect()
    }

    /// Does nothing if the paragraph has been replaced meanwhile.
    pub fn color(&mut self, at: usize, code: &str, marks: Highlights) {
        if let Some(p) =
            self.text.paragraphs.get_mut(at).filter(|paragraph| paragraph.text() == code)
        {
            p.marks.clone_from(&marks);
        }
    }

    /// Returns whether the record shows.
    pub fn scroll_to(&mut self, record: Uuid) -> bool {
        self.places.get(&record).inspect(|&&paragraph| self.text.scroll_to(paragraph)).is_some()
    }

    pub fn notice(&mut self, notice: &Notice) {
        self.notices.push((self.last_record, notice.clone()));
        self.remark(notice.level, &notice.text);
    }

    /// If the question is a review of all the edits that come next, each of them is marked.
    pub fn mark_next_call_waiting(&mut self, has_all_edits: bool) {
        self.change_call(|_| true, |call| call.state = State::InReview);
        for at in self.open_calls.clone().into_iter().filter(|_| has_all_edits) {
            match &mut self.items[at].kind {
                Kind::Call(call) if call.is_edit() => call.state = State::InReview,
                _ => break,
            }
            self.set_open(at, self.items[at].is_open);
        }
    }

    /// The job's row may be far above by now, so a failure is told of as well.
    pub fn end_job(&mut self, job: &Job) {
        self.mark_job(job);
        if let Some(ending) = job.ending.as_ref().filter(|it| it.outcome.is_error()) {
            let text = format!(
                "the job `{}` has failed ({}); /jobs has its output",
                excerpt(&job.command, 60),
                ending.text
            );
            self.notice(&Notice { level: Level::Warning, text });
        }
    }

    pub fn mark_job(&mut self, job: &Job) {
        let Some(ending) = &job.ending else { return };
        let is_it =
            |item: &Item| matches!(&item.kind, Kind::Call(call) if call.job == Some(job.id));
        let Some(at) = self.items.iter().rposition(is_it) else { return };
        if let Kind::Call(call) = &mut self.items[at].kind {
            let summary = format!("{IN_THE_BACKGROUND}, {}", ending.text);
            call.state = State::Ended { outcome: ending.outcome.clone(), summary };
        }
        self.set_open(at, self.items[at].is_open);
    }

    pub fn show_output(&mut self, output: &str) {
        self.change_call(
            |call| call.state == State::Running,
            |call| call.output = Content::text(output).into(),
        );
    }

    fn start_users_line(&mut self, line: &str) {
        self.open_calls = vec![self.push(Kind::Call(Call::of_user(line).into()))];
    }

    fn render_reply(&mut self) {
        if let Some(reply) = self.streaming.as_mut().filter(|reply| !reply.is_rendered) {
            let rendered = markdown::render(&reply.source[reply.open_from..]);
            let places = self.text.replace(reply.open_paragraphs.clone(), rendered.paragraphs);
            reply.open_paragraphs = places.start + rendered.last_block_paragraph..places.end;
            reply.open_from += rendered.last_block_offset;
            reply.is_rendered = true;
        }
    }

    fn remark(&mut self, level: Level, text: &str) {
        let (role, glyph) = match level {
            Level::Info => (Role::Muted, "· "),
            Level::Warning => (Role::Warning, "! "),
            Level::Error => (Role::Error, "✗ "),
        };
        self.text.push(Paragraph::new(role, text).led_by(role, glyph).after_gap());
    }

    fn open_reply(&mut self) -> Reply {
        let reasoning = self.text.push(Paragraph::new(Role::Reasoning, "").after_gap());
        Reply {
            reasoning,
            source: String::new(),
            open_from: 0,
            open_paragraphs: reasoning + 1..reasoning + 1,
            is_rendered: true,
        }
    }

    /// Returns where it starts.
    fn end_reply(&mut self, call: &CallEnd) -> usize {
        let reply = self.streaming.take().unwrap_or_else(|| self.open_reply());
        self.text.paragraphs[reply.reasoning] = Paragraph::default();
        if !reasoning_in(&call.content).is_empty() {
            self.add(reply.reasoning..reply.reasoning + 1, Kind::Reasoning(call.content.clone()));
        }
        // The whole of it again, so that a live reply and a resumed one look the same.
        let mut rendered = markdown::render(&visible_text(&call.content));
        if call.outcome != Outcome::Ok {
            // It does not stand as the model's answer.
            for paragraph in &mut rendered.paragraphs {
                paragraph.role = Role::Muted;
            }
        }
        let places =
            self.text.replace(reply.reasoning + 1..reply.open_paragraphs.end, rendered.paragraphs);
        if !places.is_empty() {
            self.add(places.clone(), Kind::Reply(call.content.clone()));
        }
        for code in rendered.code {
            self.add(places.start + code..places.start + code + 1, Kind::Code);
        }
        if call.outcome == Outcome::Ok && call.content.is_empty() {
            self.remark(Level::Info, "the model's reply was empty");
        }
        let calls = tool_calls(&call.content)
            .enumerate()
            .map(|(at, call)| Call::new(call.clone(), at == 0));
        self.open_calls = calls.map(|call| self.push(Kind::Call(call.into()))).collect();
        reply.reasoning
    }

    fn end_call(
        &mut self,
        record: Uuid,
        id: &str,
        outcome: &Outcome,
        summary: &str,
        output: &Arc<Content>,
    ) {
        let state = State::Ended { outcome: outcome.clone(), summary: summary.into() };
        if let Some(at) = self.change_call(
            |call| call.call.id == id,
            |call| (call.state, call.output, call.end) = (state, output.clone(), Some(record)),
        ) {
            self.open_calls.retain(|&open| open != at);
            self.places.insert(record, self.items[at].paragraphs.start);
        }
    }

    /// Changes the first open call that `is_meant`, and returns its item.
    fn change_call(
        &mut self,
        is_meant: impl Fn(&Call) -> bool,
        change: impl FnOnce(&mut Call),
    ) -> Option<usize> {
        let at = *self
            .open_calls
            .iter()
            .find(|&&at| matches!(&self.items[at].kind, Kind::Call(call) if is_meant(call)))?;
        if let Kind::Call(call) = &mut self.items[at].kind {
            change(call);
        }
        self.set_open(at, self.items[at].is_open);
        Some(at)
    }

    /// Returns the place of the new item.
    fn push(&mut self, kind: Kind) -> usize {
        let end = self.text.paragraphs.len();
        let is_open = self.shows_details;
        let paragraphs = self.text.replace(end..end, kind.render(is_open).unwrap_or_default());
        self.items.push(Item { paragraphs, kind, is_open });
        self.items.len() - 1
    }

    /// For paragraphs that are there already.
    fn add(&mut self, paragraphs: Range<usize>, kind: Kind) {
        self.items.push(Item { paragraphs, kind, is_open: false });
        self.set_open(self.items.len() - 1, self.shows_details);
    }

    fn set_open(&mut self, at: usize, is_open: bool) {
        let item = &mut self.items[at];
        item.is_open = is_open;
        for (place, paragraph) in
            item.paragraphs.clone().zip(item.kind.render(is_open).unwrap_or_default())
        {
            self.text.paragraphs[place] = paragraph;
        }
    }
}
