//! The conversation: the entries of the session's transcript, with the reply so far at its end.

mod call_row;
mod handover;
mod item;
mod markdown;
mod reading;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use uuid::Uuid;

use crate::log::{
    CallPurpose, CheckVerdict, Compaction, EndedTool, FileChanges, LoggedReply, Outcome, Remark,
    RemarkTopic, ShellLine, TranscriptEntry, TurnEnd, reasoning_in,
};
use crate::message::{Channel, Content, IN_THE_BACKGROUND};
use crate::protocol::{Job, Level, Notice};
use crate::text::excerpt;
use crate::tui::look::{Area, Highlights, Role, streaming_marks};
use crate::tui::widgets::{Paragraph, Scrollback};
use call_row::{CallRow, CallState};
use item::{ConversationItem, ItemContent};

#[derive(Default)]
pub struct Conversation {
    pub text: Scrollback,
    /// Whether it starts where the session does.
    pub is_whole: bool,
    streaming: Option<StreamingReply>,
    /// In the order of their paragraphs.
    items: Vec<ConversationItem>,
    /// The items of the calls that have not ended, in order.
    open_calls: Vec<usize>,
    selected: Option<usize>,
    opened_by_search: Option<usize>,
    shows_details: bool,

    /// They are not in the log, so each is kept with the record that it followed.
    pub notices: Vec<(Option<Uuid>, Notice)>,
    last_record: Option<Uuid>,

    /// Where the paragraphs of each prompt, reply and tool call start, by record.
    places: HashMap<Uuid, usize>,
}

/// A reply as it streams. Only its last block is ever rendered again.
struct StreamingReply {
    reasoning: usize,
    source: String,
    /// Where the last block starts in `source`, and its paragraphs.
    open_from: usize,
    open_paragraphs: Range<usize>,
    is_rendered: bool,
}

impl Conversation {
    pub fn new(is_whole: bool) -> Self {
        Self { is_whole, ..Self::default() }
    }

    /// A record that is no entry still counts, as a place for a notice to follow.
    pub fn apply(&mut self, record: Uuid, entry: Option<&TranscriptEntry>) {
        self.last_record = Some(record);
        let Some(entry) = entry else { return };
        match entry {
            TranscriptEntry::Prompt(prompt) => {
                self.places.insert(record, self.text.paragraphs.len());
                self.push(ItemContent::Prompt(Arc::clone(prompt)));
            }
            TranscriptEntry::CallStarted(CallPurpose::Reply) => {
                self.streaming = Some(self.open_reply())
            }
            TranscriptEntry::Reply(reply) => {
                let place = self.end_reply(reply);
                self.places.insert(record, place);
            }
            TranscriptEntry::ToolStarted { call_id } => {
                self.change_call(|row| row.has_id(call_id), |row| row.state = CallState::Running);
            }
            TranscriptEntry::ToolEnded(tool) => self.end_tool(record, tool),
            TranscriptEntry::TurnEnded(end) => self.end_turn(end),
            TranscriptEntry::LineStarted { command, .. } => self.start_users_line(command),
            TranscriptEntry::LineEnded { line, has_start } => {
                if !has_start {
                    self.start_users_line(&line.command);
                }
                self.end_users_line(record, line);
            }
            TranscriptEntry::Changes(FileChanges {
                warning: Some(warning),
                is_warning_repeated: false,
                ..
            }) => {
                self.remark(Level::Warning, warning);
            }
            TranscriptEntry::Compaction(compaction) => self.show_compaction(compaction),
            TranscriptEntry::Rewind { to } => self.rewind(*to),
            TranscriptEntry::Remark(Remark { topic, text }) => self.remark(level_of(topic), text),
            TranscriptEntry::TurnStarted
            | TranscriptEntry::CallStarted(_)
            | TranscriptEntry::SideCall(_)
            | TranscriptEntry::Changes(_) => {}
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
        let Some(&paragraph) = self.places.get(&record) else { return false };
        self.text.scroll_to(paragraph);
        true
    }

    pub fn notice(&mut self, notice: &Notice) {
        self.notices.push((self.last_record, notice.clone()));
        self.remark(notice.level, &notice.text);
    }

    /// If the question is a review of all the edits that come next, each of them is marked.
    pub fn mark_next_call_waiting(&mut self, has_all_edits: bool) {
        self.change_call(|_| true, |call| call.state = CallState::InReview);
        if !has_all_edits {
            return;
        }
        for at in self.open_calls.clone() {
            match &mut self.items[at].content {
                ItemContent::Call(call) if call.is_edit() => call.state = CallState::InReview,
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
        let is_it = |item: &ConversationItem| match &item.content {
            ItemContent::Call(call) => call.job == Some(job.id),
            _ => false,
        };
        let Some(at) = self.items.iter().rposition(is_it) else { return };
        if let ItemContent::Call(call) = &mut self.items[at].content {
            let summary = format!("{IN_THE_BACKGROUND}, {}", ending.text);
            call.state = CallState::Ended { outcome: ending.outcome.clone(), summary };
        }
        self.set_open(at, self.items[at].is_open);
    }

    pub fn show_output(&mut self, output: &str) {
        self.change_call(
            |call| call.state == CallState::Running,
            |call| call.output = Content::text(output).into(),
        );
    }

    fn start_users_line(&mut self, line: &str) {
        self.open_calls = vec![self.push(ItemContent::Call(CallRow::of_user(line).into()))];
    }

    fn end_users_line(&mut self, record: Uuid, line: &ShellLine) {
        let state =
            CallState::Ended { outcome: line.outcome.clone(), summary: line.summary.clone() };
        if let Some(at) = self.end_call(record, CallRow::is_users_line, state, &line.result) {
            self.set_open(at, !line.is_inline);
        }
    }

    fn end_tool(&mut self, record: Uuid, &EndedTool { end, .. }: &EndedTool) {
        let is_meant = |row: &CallRow| row.has_id(&end.call_id);
        if end.job.is_some() {
            self.change_call(is_meant, |row| row.job = end.job);
        }
        let state = CallState::Ended { outcome: end.outcome.clone(), summary: end.summary.clone() };
        self.end_call(record, is_meant, state, &end.result);
    }

    fn end_turn(&mut self, end: &TurnEnd) {
        let Some(remark) = end.remark() else { return };
        if end.outcome.is_error() {
            self.remark(Level::Error, &format!("{remark}\n/retry tries again."));
        } else {
            self.remark(Level::Warning, &remark);
        }
    }

    fn show_compaction(&mut self, compaction: &Compaction) {
        let heading = Paragraph::new(Role::Key, compaction.describe())
            .with_suffix(Role::Muted, "  /uncompact undoes it")
            .led_by(Role::Key, "═ ");
        self.text.push(heading.after_gap());
        let summary = compaction.summary.clone().unwrap_or_default();
        self.text.push(Paragraph::new(Role::Muted, summary).after_gap());
    }

    fn rewind(&mut self, prompt: Uuid) {
        let kept = match self.places.remove(&prompt) {
            Some(place) => place,
            None if self.is_whole => usize::MAX,
            // The prompt is older than all that shows.
            None => 0,
        };
        self.text.truncate(kept);
        self.items.retain(|item| item.paragraphs.end <= self.text.paragraphs.len());
        self.places.retain(|_, place| *place < self.text.paragraphs.len());
        self.open_calls.clear();
        self.selected = None;
        self.opened_by_search = None;
        self.remark(Level::Info, "rewound to here; the log keeps what came after");
    }

    fn render_reply(&mut self) {
        if let Some(reply) = self.streaming.as_mut().filter(|reply| !reply.is_rendered) {
            let mut rendered = markdown::render(&reply.source[reply.open_from..]);
            for paragraph in &mut rendered.paragraphs {
                color_at_once(paragraph);
            }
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

    fn open_reply(&mut self) -> StreamingReply {
        let reasoning = self.text.push(Paragraph::new(Role::Reasoning, "").after_gap());
        StreamingReply {
            reasoning,
            source: String::new(),
            open_from: 0,
            open_paragraphs: reasoning + 1..reasoning + 1,
            is_rendered: true,
        }
    }

    /// Returns where it starts.
    fn end_reply(&mut self, said: &LoggedReply) -> usize {
        let content = &said.call.content;
        let reply = self.streaming.take().unwrap_or_else(|| self.open_reply());
        self.text.paragraphs[reply.reasoning] = Paragraph::default();
        if !reasoning_in(content).trim().is_empty() {
            self.add(reply.reasoning..reply.reasoning + 1, ItemContent::Reasoning(content.clone()));
        }
        // The whole of it again, so that a live reply and a resumed one look the same.
        let mut rendered = markdown::render(&said.text());
        let streamed = &self.text.paragraphs[reply.reasoning + 1..reply.open_paragraphs.end];
        for (new, old) in rendered.paragraphs.iter_mut().zip(streamed) {
            if new.language.is_some() && !old.marks.is_empty() && new.text() == old.text() {
                new.marks.clone_from(&old.marks);
                new.language = None;
            }
        }
        if !said.has_succeeded() {
            // It does not stand as the model's answer.
            for paragraph in &mut rendered.paragraphs {
                paragraph.role = Role::Muted;
            }
        }
        let places =
            self.text.replace(reply.reasoning + 1..reply.open_paragraphs.end, rendered.paragraphs);
        if !places.is_empty() {
            self.add(places.clone(), ItemContent::Reply(content.clone()));
        }
        for code in rendered.code {
            self.add(places.start + code..places.start + code + 1, ItemContent::Code);
        }
        if said.has_succeeded() && content.is_empty() {
            self.remark(Level::Info, "the model's reply was empty");
        }
        self.open_calls.clear();
        for (at, call) in said.tool_calls().enumerate() {
            let item = self.push(ItemContent::Call(CallRow::of_tool(call.clone(), at == 0).into()));
            self.open_calls.push(item);
        }
        reply.reasoning
    }

    /// Returns the call's item.
    fn end_call(
        &mut self,
        record: Uuid,
        is_meant: impl Fn(&CallRow) -> bool,
        state: CallState,
        output: &Arc<Content>,
    ) -> Option<usize> {
        let at = self.change_call(is_meant, |row| {
            row.state = state;
            row.output = output.clone();
            row.end = Some(record);
        })?;
        self.open_calls.retain(|&open| open != at);
        self.places.insert(record, self.items[at].paragraphs.start);
        Some(at)
    }

    /// Changes the first open call that `is_meant`, and returns its item.
    fn change_call(
        &mut self,
        is_meant: impl Fn(&CallRow) -> bool,
        change: impl FnOnce(&mut CallRow),
    ) -> Option<usize> {
        let at = *self.open_calls.iter().find(
            |&&at| matches!(&self.items[at].content, ItemContent::Call(call) if is_meant(call)),
        )?;
        if let ItemContent::Call(call) = &mut self.items[at].content {
            change(call);
        }
        self.set_open(at, self.items[at].is_open);
        Some(at)
    }

    /// Returns the place of the new item.
    fn push(&mut self, content: ItemContent) -> usize {
        let end = self.text.paragraphs.len();
        let is_open = self.shows_details;
        let paragraphs = self.text.replace(end..end, content.render(is_open).unwrap_or_default());
        self.items.push(ConversationItem { paragraphs, content, is_open });
        self.items.len() - 1
    }

    /// For paragraphs that are there already.
    fn add(&mut self, paragraphs: Range<usize>, content: ItemContent) {
        self.items.push(ConversationItem { paragraphs, content, is_open: false });
        self.set_open(self.items.len() - 1, self.shows_details);
    }

    fn set_open(&mut self, at: usize, is_open: bool) {
        let item = &mut self.items[at];
        item.is_open = is_open;
        for (place, paragraph) in
            item.paragraphs.clone().zip(item.content.render(is_open).unwrap_or_default())
        {
            self.text.paragraphs[place] = paragraph;
        }
    }
}

/// Code that cannot be coloured at once keeps its language, and is coloured in the background.
fn color_at_once(paragraph: &mut Paragraph) {
    let language = paragraph.language.as_deref();
    if let Some(marks) = language.and_then(|it| streaming_marks(it, paragraph.text())) {
        paragraph.marks = marks;
        paragraph.language = None;
    }
}

fn level_of(topic: &RemarkTopic) -> Level {
    match topic {
        RemarkTopic::Hook(Outcome::Ok)
        | RemarkTopic::Checks { verdict: CheckVerdict::Passed, .. } => Level::Info,
        RemarkTopic::Hook(_) | RemarkTopic::Checks { .. } | RemarkTopic::Mend => Level::Warning,
        RemarkTopic::Commit
        | RemarkTopic::CompactionUndone
        | RemarkTopic::Landing
        | RemarkTopic::Update
        | RemarkTopic::Prefix => Level::Info,
    }
}
