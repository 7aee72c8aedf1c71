//! `crab trace`: a session's observations, folded from its log.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use chrono::Local;
use serde_json::{Value, json};

use super::{block_on, output, project};
use crate::log::{
    self, Body, CallEnd, CallPurpose, Outcome, Record, StoredLog, ToolEnd, Totals, TurnEnd, request,
};
use crate::message::{ToolCall, tool_calls};
use crate::sys::FileWatch;
use crate::text::figures::{self, UNKNOWN, plural, to_float};
use crate::text::wrap;

#[derive(clap::Args)]
pub struct Arguments {
    /// A session's id or either end of it [default: the newest]
    session: Option<String>,
    /// Print a JSON object on each line
    #[arg(long)]
    json: bool,
    /// Keep printing as the session goes on
    #[arg(long, short)]
    follow: bool,
    /// Print the exact body of model call N, rebuilt from the log
    #[arg(long, value_name = "N", conflicts_with = "follow")]
    request: Option<u64>,
}

pub fn main(arguments: Arguments) -> Result<ExitCode> {
    let project = project()?;
    let listing = log::find(&project, arguments.session.as_deref())?;
    let mut tracer = Tracer { json: arguments.json, ..Tracer::default() };
    if arguments.follow {
        return block_on(follow(&listing, tracer));
    }
    let contents = log::read(&listing.path)?;
    if let Some(warning) = contents.warning(&listing.path) {
        output::complain("warning", &warning);
    }
    match arguments.request {
        Some(n) => io::stdout().write_all(
            request::rebuild(&contents.records, n, &project.attachments())?.as_bytes(),
        )?,
        None => {
            tracer.heading(&listing)?;
            for record in &contents.records {
                tracer.show(record)?;
            }
        }
    }
    io::stdout().flush()?;
    Ok(ExitCode::SUCCESS)
}

async fn follow(listing: &StoredLog, mut tracer: Tracer) -> Result<ExitCode> {
    let watch = FileWatch::new(std::slice::from_ref(&listing.path))?;
    tracer.heading(listing)?;
    let mut offset = 0;
    loop {
        watch.take_change();
        let contents = log::read_range(&listing.path, offset..u64::MAX)?;
        // A line that is still being written is read again once it is whole.
        offset = contents.end - contents.fragment;
        for record in &contents.records {
            tracer.show(record)?;
        }
        watch.changed().await;
    }
}

#[derive(Default)]
struct Tracer {
    json: bool,
    calls: Vec<ToolCall>,
    turn: Totals,
    model: String,
}

impl Tracer {
    fn heading(&self, listing: &StoredLog) -> io::Result<()> {
        if self.json { Ok(()) } else { output::line(&format!("session {}", listing.id)) }
    }

    fn show(&mut self, record: &Record) -> io::Result<()> {
        self.turn.add_with_subagents(&record.body);
        let (text, mut object) = match &record.body {
            Body::CallEnd(call) => self.model_call(call),
            Body::SubagentCall { session_id, call } => {
                let (text, mut object) = Self::default().model_call(call);
                (object["kind"], object["session_id"]) =
                    ("subagent_call".into(), json!(session_id));
                (
                    format!("  ↳ {text}  ({})", session_id.rsplit('_').next().unwrap_or_default()),
                    object,
                )
            }
            Body::ToolEnd(tool) => self.tool_call(tool),
            Body::TurnEnd(end) => self.turn_end(end),
            Body::Compaction(compaction) => (
                compaction.describe(),
                json!({
                    "kind": "compaction",
                    "stage": compaction.stage,
                    "bytes_before": compaction.bytes_before,
                    "bytes_after": compaction.bytes_after,
                }),
            ),
            Body::CompactionUndone if !self.json => ("compaction undone".into(), Value::Null),
            Body::CallStart(start) if !self.json && self.model != start.shape.model.to_string() => {
                self.model = start.shape.model.to_string();
                return output::line(&format!("model {}", self.model));
            }
            _ => return Ok(()),
        };
        if self.json {
            object["ts"] = json!(record.ts);
            return output::json(&object);
        }
        let text = format!("{} {text}", record.ts.with_timezone(&Local).format("%T"));
        match (output::terminal_width(), &record.body) {
            (Some(width), Body::ToolEnd(_)) => output::line(&wrap::clip(&text, width)),
            _ => output::paragraph(&text),
        }
    }

    fn model_call(&mut self, call: &CallEnd) -> (String, Value) {
        if call.purpose == CallPurpose::Reply {
            self.calls = tool_calls(&call.content).cloned().collect();
        }
        let CallEnd { n, usage, bill, outcome, .. } = call;
        let [prompt, read, written, completion] =
            [usage.prompt, usage.cache_read, usage.cache_write, usage.completion]
                .map(figures::count);
        let cost = bill.cost_text(usage);
        let time = elapsed(call.duration_ms);
        let mut text = format!(
            "#{n:<3} prompt {prompt:>7}  cr {read:>7}  cw {written:>6}  out {completion:>5}  \
             {cost}  {time}"
        );
        text.extend(call.other_model().map(|served| format!("  answered by {served}")));
        text.extend(
            bill.unpriced
                .iter()
                .filter(|_| bill.cost_usd.is_none())
                .map(|why| format!("  ({})", <&str>::from(why).replace('_', " "))),
        );
        text.extend(bill.modes.iter().map(|mode| format!("  [{mode}]")));
        if *outcome != Outcome::Ok {
            text.push_str(&format!("  {outcome}"));
        }
        if call.purpose != CallPurpose::Reply {
            text.push_str(&format!("  ({})", call.purpose));
        }
        text.extend(
            call.miss.iter().map(|miss| format!("\n              miss: {}", miss.describe())),
        );
        let miss = call.miss.as_ref().map(|miss| {
            json!({
                "cause": miss.cause,
                "detail": miss.detail,
                "tokens": miss.tokens,
                "extra_cost_usd": to_float(miss.extra_cost_usd),
            })
        });
        let object = json!({
            "kind": "model_call",
            "purpose": call.purpose,
            "n": n,
            "model": call.model,
            "served_model": call.served_model,
            "prompt": usage.prompt,
            "completion": usage.completion,
            "cache_read": usage.cache_read,
            "cache_write": usage.cache_write,
            "cost_usd": to_float(bill.cost_usd),
            "at_least_usd": to_float(bill.cost_usd.or(bill.floor(usage))),
            "unpriced": bill.unpriced.as_ref().map(<&str>::from),
            "modes": bill.modes,
            "outcome": outcome,
            "stop": call.stop,
            "miss": miss,
            "first_token_ms": call.first_token_ms,
            "duration_ms": call.duration_ms,
        });
        (text, object)
    }

    fn tool_call(&self, tool: &ToolEnd) -> (String, Value) {
        let call = self.calls.iter().find(|call| call.id == tool.call_id);
        let ToolEnd { name, outcome, duration_ms, .. } = tool;
        let ending =
            if *outcome == Outcome::Ok { elapsed(*duration_ms) } else { outcome.to_string() };
        let subject = wrap::clip(&call.map(ToolCall::subject).unwrap_or_default(), 48);
        let object = json!({
            "kind": "tool_call",
            "name": name,
            "arguments": call.map(ToolCall::parsed_or_raw_arguments),
            "outcome": outcome,
            "decided_by": tool.decided_by,
            "duration_ms": duration_ms,
        });
        (format!("     {} {name} {subject}  {ending}", outcome.glyph()), object)
    }

    fn turn_end(&mut self, end: &TurnEnd) -> (String, Value) {
        let totals = std::mem::take(&mut self.turn);
        let text = format!(
            "turn {} · {} · {} · {} · hit {} · {} · {}",
            end.outcome,
            plural(end.calls.max(totals.calls), "call"),
            plural(end.tool_calls, "tool"),
            plural(end.tool_errors, "tool error"),
            totals.hit_rate(),
            totals.cost_text(),
            elapsed(end.duration_ms),
        );
        let object = json!({
            "kind": "turn_end",
            "outcome": end.outcome,
            "stop": end.stop,
            "calls": end.calls,
            "subagent_calls": totals.calls.saturating_sub(end.calls),
            "tool_calls": end.tool_calls,
            "tool_errors": end.tool_errors,
            "cost_usd": to_float(totals.cost),
            "unpriced_calls": totals.unpriced_calls,
            "duration_ms": end.duration_ms,
        });
        (text, object)
    }
}

fn elapsed(milliseconds: Option<u64>) -> String {
    milliseconds.map_or(UNKNOWN.into(), figures::duration)
}
