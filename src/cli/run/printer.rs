//! Prints one turn's events: the answer on stdout, and progress on stderr.

use std::io::{self, IsTerminal, Write};
use std::sync::Arc;

use crate::agent::ReplySchema;
use crate::cli::output;
use crate::log::{
    FileChanges, LoggedReply, Outcome, Record, Remark, RemarkTopic, Totals, Transcript,
    TranscriptEntry, TurnEnd,
};
use crate::message::Channel;
use crate::pricing::Unpriced;
use crate::protocol::{Activity, EventKind, Job, Level};
use crate::text::excerpt;
use crate::text::figures::plural;
use crate::text::printable::printable;

/// What goes to stdout.
#[derive(Default)]
pub enum OutputForm {
    #[default]
    Stream,
    Records,
    /// With a schema, this is only the JSON in the reply.
    LastReply(Option<Arc<ReplySchema>>),
}

#[derive(Default)]
pub struct Printer {
    /// The turn ended without an error, but its last reply was cut off or refused.
    pub is_unfinished: bool,
    form: OutputForm,
    session_id: String,
    /// This is held back, so that it is the last line even if hooks run after it.
    turn_end: Option<Arc<Record>>,
    /// This much of the current reply is on stdout.
    printed: usize,
    transcript: Transcript,
    has_checked_out: bool,
    /// These were running when the session last said.
    jobs: Arc<[Job]>,
    totals: Totals,
    /// This is why the first unpriced call had no price.
    unpriced: Option<Unpriced>,
}

impl Printer {
    pub fn new(form: OutputForm, session_id: String) -> Self {
        Self { form, session_id, ..Self::default() }
    }

    pub fn finish(&mut self) -> io::Result<()> {
        for job in self.jobs.iter() {
            let command = excerpt(&job.command, 80);
            output::complain(
                "warning",
                &format!("the job `{command}` was still running, and was ended"),
            );
        }
        self.turn_end.take().map_or(Ok(()), |record| output::json(&record))
    }

    pub fn show(&mut self, event: EventKind) -> io::Result<()> {
        match event {
            EventKind::Record(record) => return self.record(&record),
            EventKind::Delta { channel: Channel::Text, offset, text }
                if matches!(self.form, OutputForm::Stream) && self.transcript.is_replying() =>
            {
                return self.text(offset, &text);
            }
            EventKind::Notice(notice) => {
                let label = match notice.level {
                    Level::Error => "error",
                    Level::Warning => "warning",
                    Level::Info => "note",
                };
                output::complain(label, &notice.text);
            }
            EventKind::Status(status) => {
                if status.activity == Activity::CheckingOut && !self.has_checked_out {
                    self.has_checked_out = true;
                    output::progress(&format!("checking out {}", status.root.display()));
                }
                self.jobs = status.jobs.clone();
            }
            EventKind::Closed { problem: Some(problem) } => output::complain("error", &problem),
            _ => {}
        }
        Ok(())
    }

    fn record(&mut self, record: &Arc<Record>) -> io::Result<()> {
        let entry = self.transcript.apply(record);
        if matches!(self.form, OutputForm::Records) {
            match entry {
                Some(TranscriptEntry::TurnEnded(end)) if end.outcome != Outcome::Interrupted => {
                    self.turn_end = Some(record.clone());
                }
                _ => output::json(record)?,
            }
        }
        self.totals.add_with_subagents(&record.body);
        match entry {
            Some(TranscriptEntry::TurnStarted) => self.totals = Totals::default(),
            Some(TranscriptEntry::Reply(reply)) => self.end_reply(&reply)?,
            Some(TranscriptEntry::TurnEnded(end)) => {
                self.is_unfinished = end.outcome == Outcome::Ok && end.remark().is_some();
                self.print_last_reply(end)?;
                self.sum_up(end);
            }
            Some(other) => report_progress(other),
            None => {}
        }
        Ok(())
    }

    fn end_reply(&mut self, reply: &LoggedReply) -> io::Result<()> {
        let text = reply.text();
        if matches!(self.form, OutputForm::Stream) {
            self.text(0, &text)?;
        }
        if std::mem::take(&mut self.printed) > 0 && !text.ends_with('\n') {
            output::line("")?;
        }
        if reply.has_succeeded() && text.is_empty() && reply.tool_calls().next().is_none() {
            output::complain("warning", "the model's reply was empty");
        }
        let bill = &reply.call.bill;
        if self.unpriced.is_none() && bill.cost_usd.is_none() {
            self.unpriced.clone_from(&bill.unpriced);
        }
        Ok(())
    }

    fn print_last_reply(&mut self, end: &TurnEnd) -> io::Result<()> {
        let OutputForm::LastReply(schema) = &self.form else { return Ok(()) };
        if end.remark().is_some() {
            return Ok(());
        }
        let Some(text) = &end.text else { return Ok(()) };
        let text = match schema {
            Some(schema) => schema.check(text).unwrap_or_default(),
            None => text,
        };
        let text = text.trim_end_matches('\n');
        if !text.is_empty() {
            self.text(0, &format!("{text}\n"))?;
        }
        Ok(())
    }

    fn sum_up(&mut self, end: &TurnEnd) {
        if let Some(remark) = end.remark() {
            output::complain(if end.outcome.is_error() { "error" } else { "warning" }, &remark);
        }
        if end.outcome != Outcome::Interrupted {
            if end.denied_calls > 0 {
                let denied = plural(end.denied_calls, "tool call");
                output::complain("warning", &format!("{denied} denied; see --allow and --mode"));
            }
            let calls = plural(end.calls.max(self.totals.calls), "call");
            let hit = self.totals.hit_rate();
            let cost = self.totals.cost_text();
            let session = &self.session_id;
            output::progress(&format!("{calls} · hit {hit} · cost {cost} · session {session}"));
        }
        if let Some(why) = self.unpriced.take() {
            output::complain("unpriced", &why.to_string());
        }
    }

    /// Prints the part of `text`, which starts `offset` bytes into the reply, that is new.
    fn text(&mut self, offset: usize, text: &str) -> io::Result<()> {
        let new = text.get(self.printed.saturating_sub(offset)..).unwrap_or_default();
        self.printed += new.len();
        let mut stdout = io::stdout().lock();
        // A pipe gets the text as it is, so that `crab run … > file` keeps every byte.
        let shown = if stdout.is_terminal() { &printable(new) } else { new };
        stdout.write_all(shown.as_bytes())?;
        stdout.flush()
    }
}

fn report_progress(entry: TranscriptEntry) {
    match entry {
        TranscriptEntry::ToolEnded(tool) => {
            let end = tool.end;
            let subject = tool.subject();
            let glyph = end.outcome.glyph();
            output::progress(&format!("{glyph} {} {subject}  {}", end.name, end.summary));
        }
        TranscriptEntry::LineStarted { command, is_in_turn: true } => {
            output::progress(&format!("! {command}"));
        }
        TranscriptEntry::LineStarted { command, .. } => {
            output::progress(&format!("setting up: {command}"))
        }
        TranscriptEntry::LineEnded { line, .. } if line.outcome.is_error() => {
            output::progress(&line.result.text);
        }
        TranscriptEntry::Changes(FileChanges {
            warning: Some(warning),
            is_warning_repeated: false,
            ..
        }) => {
            output::complain("warning", &warning);
        }
        TranscriptEntry::Compaction(compaction) => output::progress(&compaction.describe()),
        TranscriptEntry::Remark(Remark {
            topic: RemarkTopic::Checks { .. } | RemarkTopic::Update,
            text,
        }) => output::progress(&text),
        TranscriptEntry::Remark(Remark { topic: RemarkTopic::Mend, text }) => {
            output::complain("warning", &text);
        }
        TranscriptEntry::Remark(Remark { topic: RemarkTopic::Hook(outcome), text }) => {
            output::complain(if outcome.is_error() { "warning" } else { "note" }, &text);
        }
        _ => {}
    }
}
