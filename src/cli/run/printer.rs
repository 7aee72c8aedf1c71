//! Prints one turn's events: the answer on stdout, and progress on stderr.

use std::io::{self, IsTerminal, Write};
use std::sync::Arc;

use crate::agent::ReplySchema;
use crate::cli::output;
use crate::log::{Body, CallPurpose, Outcome, Record, Totals};
use crate::message::{Channel, ToolCall, tool_calls, visible_text};
use crate::pricing::Unpriced;
use crate::protocol::{Activity, EventKind, Level};
use crate::text::figures::plural;
use crate::text::printable::printable;

/// What goes to stdout.
#[derive(Default)]
pub enum Form {
    #[default]
    Stream,
    Records,
    /// With a schema, this is only the JSON in the reply.
    LastReply(Option<Arc<ReplySchema>>),
}

#[derive(Default)]
pub struct Printer {
    /// Only the last reply is wanted, and that was cut off.
    pub has_no_answer: bool,
    form: Form,
    session_id: String,
    /// This is held back, so that it is the last line even if hooks run after it.
    turn_end: Option<Arc<Record>>,
    /// This much of the current reply is on stdout.
    printed: usize,
    purpose: CallPurpose,
    has_checked_out: bool,
    calls: Vec<ToolCall>,
    totals: Totals,
    /// This is the last warning about a change, which the next command would often repeat.
    warned_of: Option<String>,
    /// This is why the first unpriced call had no price.
    unpriced: Option<Unpriced>,
}

impl Printer {
    pub fn new(form: Form, session_id: String) -> Self {
        Self { form, session_id, ..Self::default() }
    }

    pub fn finish(&mut self) -> io::Result<()> {
        self.turn_end.take().map_or(Ok(()), |record| output::json(&record))
    }

    pub fn show(&mut self, event: EventKind) -> io::Result<()> {
        match event {
            EventKind::Record(record) => return self.record(&record),
            EventKind::Delta { channel: Channel::Text, offset, text }
                if matches!(self.form, Form::Stream) && self.purpose == CallPurpose::Reply =>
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
            EventKind::Status(status)
                if status.activity == Activity::CheckingOut && !self.has_checked_out =>
            {
                self.has_checked_out = true;
                output::progress(&format!("checking out {}", status.root.display()));
            }
            EventKind::Closed { problem: Some(problem) } => output::complain("error", &problem),
            _ => {}
        }
        Ok(())
    }

    fn record(&mut self, record: &Arc<Record>) -> io::Result<()> {
        match (&self.form, &record.body) {
            (Form::Records, Body::TurnEnd(end)) if end.outcome != Outcome::Interrupted => {
                self.turn_end = Some(record.clone())
            }
            (Form::Records, _) => output::json(record)?,
            (Form::LastReply(_), Body::TurnEnd(end)) if end.remark().is_some() => {
                self.has_no_answer = end.outcome == Outcome::Ok
            }
            (Form::LastReply(schema), Body::TurnEnd(end)) if let Some(text) = &end.text => {
                let text = schema.as_ref().map_or(Ok(&**text), |schema| schema.check(text));
                let text = text.unwrap_or_default().trim_end_matches('\n');
                if !text.is_empty() {
                    self.text(0, &format!("{text}\n"))?;
                }
            }
            _ => {}
        }
        self.totals.add_with_subagents(&record.body);
        match &record.body {
            Body::TurnStart { .. } => self.totals = Totals::default(),
            Body::CallStart(start) => self.purpose = start.purpose,
            Body::Changes(changes) => {
                let warning = changes
                    .checkpoint
                    .warning()
                    .filter(|text| self.warned_of.as_ref() != Some(text));
                for warning in warning.iter() {
                    output::complain("warning", warning);
                }
                self.warned_of = warning.or(self.warned_of.take());
            }
            Body::Mend { model, mend } => {
                output::complain("warning", &format!("{model} {}", mend.describe()))
            }
            Body::ShellStart { command } if record.turn.is_some() => {
                output::progress(&format!("! {command}"))
            }
            Body::ShellStart { command } => output::progress(&format!("setting up: {command}")),
            Body::Hook(run) => {
                for text in run.describe().iter() {
                    output::complain(if run.outcome.is_error() { "warning" } else { "note" }, text);
                }
            }
            Body::Shell(line) if line.outcome.is_error() => output::progress(&line.result.text),
            Body::Compaction(compaction) => output::progress(&compaction.describe()),
            Body::CallEnd(call) if call.purpose == CallPurpose::Reply => {
                let text = visible_text(&call.content);
                if matches!(self.form, Form::Stream) {
                    self.text(0, &text)?;
                }
                if std::mem::take(&mut self.printed) > 0 && !text.ends_with('\n') {
                    output::line("")?;
                }
                self.calls = tool_calls(&call.content).cloned().collect();
                if call.outcome == Outcome::Ok && text.is_empty() && self.calls.is_empty() {
                    output::complain("warning", "the model's reply was empty");
                }
                self.unpriced = self.unpriced.take().or(call
                    .bill
                    .unpriced
                    .clone()
                    .filter(|_| call.bill.cost_usd.is_none()));
            }
            Body::ToolEnd(tool) => {
                let subject =
                    self.calls.iter().find(|call| call.id == tool.call_id).map(ToolCall::subject);
                output::progress(&format!(
                    "{} {} {}  {}",
                    tool.outcome.glyph(),
                    tool.name,
                    subject.unwrap_or_default(),
                    tool.summary
                ));
            }
            Body::TurnEnd(end) => {
                if let Some(remark) = end.remark() {
                    output::complain(
                        if end.outcome.is_error() { "error" } else { "warning" },
                        &remark,
                    );
                }
                if end.outcome != Outcome::Interrupted {
                    if end.denied_calls > 0 {
                        let denied = plural(end.denied_calls, "tool call");
                        output::complain(
                            "warning",
                            &format!("{denied} denied; see --allow and --mode"),
                        );
                    }
                    let calls = plural(end.calls.max(self.totals.calls), "call");
                    let totals = self.totals;
                    output::progress(&format!(
                        "{calls} · hit {} · cost {} · session {}",
                        totals.hit_rate(),
                        totals.cost_text(),
                        self.session_id
                    ));
                }
                if let Some(why) = self.unpriced.take() {
                    output::complain("unpriced", &why.to_string());
                }
            }
            _ => {}
        }
        Ok(())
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
