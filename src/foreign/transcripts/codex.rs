//! Codex's logs. A reply is several lines, and its usage one more, which may come before or after
//! them.

use std::collections::HashMap;
use std::io;
use std::ops::ControlFlow::{Break, Continue};
use std::path::Path;

use chrono::{DateTime, TimeDelta, Utc};
use serde_json::{Value, json};

use super::lines::{self, Line};
use super::{
    Event, ForeignCall, ForeignLog, Found, Reader, Role, Said, Sink, Unknown, files_under,
    items_of, text_of,
};
use crate::config::Wire;
use crate::foreign::folders::Folders;
use crate::message::{Block, ToolCall};

const LINE_FIELDS: [&str; 5] = ["timestamp", "ordinal", "type", "payload", "metadata"];
/// A user's message that starts like this is Codex's set-up, for which crab sends its own.
const SET_UP: [&str; 3] =
    ["<environment_context>", "<user_instructions>", "# AGENTS.md instructions"];
const NOTES: [&str; 4] =
    ["<subagent_notification>", "<turn_aborted>", "<user_shell_command>", "<skill>"];
/// An older log of a subagent or a fork replays its parent's counts within this time of its start.
const REPLAY_TIME: TimeDelta = TimeDelta::seconds(5);

pub struct Codex;

struct Heading {
    transcript: ForeignLog,
    /// A fork that copies no lines starts with this session's log, up to this length if it says.
    base: Option<(String, Option<u64>)>,
}

impl Reader for Codex {
    fn maker(&self) -> (&'static str, Wire) {
        ("openai", Wire::Responses)
    }

    fn find(&self, folders: &Folders, is_wanted: &mut dyn FnMut(&Path) -> bool) -> Vec<Found> {
        let places =
            folders.codex.iter().flat_map(|it| [it.join("sessions"), it.join("archived_sessions")]);
        let mut found = Vec::new();
        let mut headings = HashMap::new();
        for path in places
            .flat_map(|it| files_under(&it))
            .filter(|it| it.to_string_lossy().contains(".jsonl"))
        {
            match heading(&path) {
                Ok(heading) => headings.extend(heading.map(|it| (it.transcript.id.clone(), it))),
                Err(why) => found.push(Err((path, why.to_string()))),
            }
        }
        for heading in headings.values().filter(|it| is_wanted(&it.transcript.cwd)) {
            let mut transcript = heading.transcript.clone();
            let mut fork = heading;
            while let Some((id, length)) =
                fork.base.as_ref().filter(|_| transcript.more.len() < headings.len())
                && let Some(base) = headings.get(id)
            {
                let path = &base.transcript.path;
                let length = length.unwrap_or_else(|| length_until(path, fork.transcript.started));
                transcript.more.insert(0, (path.clone(), length));
                fork = base;
            }
            found.push(Ok(transcript));
        }
        found
    }

    fn read(&self, transcript: &ForeignLog, take: Sink, unknown: &mut Unknown) -> io::Result<()> {
        let mut reading = Reading { now: transcript.started, ..Reading::default() };
        for (path, length) in transcript.more.iter().chain([&(transcript.path.clone(), u64::MAX)]) {
            reading.thread = None;
            let damaged = lines::visit(path, *length, |line| {
                reading.take(line, take, unknown);
                Continue(())
            })?;
            unknown.damaged_lines += damaged;
            reading.end_step(take);
        }
        Ok(())
    }
}

/// Returns `None` for an empty file.
fn heading(path: &Path) -> io::Result<Option<Heading>> {
    if path.extension().is_some_and(|it| it == "zst") {
        return Err(io::Error::other("it is compressed; unpack it with `zstd -d`"));
    }
    let mut first_lines = Vec::new();
    let damaged = lines::visit(path, u64::MAX, |line| {
        first_lines.push(
            (line.text("type") == "session_meta").then(|| (line.time(), line.value("payload"))),
        );
        if first_lines.len() < 2 { Continue(()) } else { Break(()) }
    })?;
    let (started, about) = match first_lines.first() {
        None if damaged == 0 => return Ok(None),
        Some(Some((Some(started), about)))
            if about["id"].is_string() && about["cwd"].is_string() =>
        {
            (*started, about)
        }
        _ => return Err(io::Error::other("it is not a log that crab understands")),
    };
    let has_copy = matches!(first_lines.get(1), Some(Some(_)));
    let base = about["history_base"]["thread_id"].as_str().or(about["forked_from_id"].as_str());
    let base = base
        .filter(|_| !has_copy)
        .map(|id| (id.into(), about["history_base"]["end_byte_offset"].as_u64()));
    let id = text_of(&about["id"]).into();
    let cwd = text_of(&about["cwd"]).into();
    let parent = parent_in(about).map(String::from);
    Ok(Some(Heading {
        transcript: ForeignLog { id, path: path.into(), cwd, started, parent, more: Vec::new() },
        base,
    }))
}

fn parent_in(about: &Value) -> Option<&str> {
    about["parent_thread_id"]
        .as_str()
        .or(about["source"]["subagent"]["thread_spawn"]["parent_thread_id"].as_str())
}

fn length_until(path: &Path, time: DateTime<Utc>) -> u64 {
    let mut length = 0;
    let measure = |line: &Line| {
        if line.time() > Some(time) {
            return Break(());
        }
        length = line.end;
        Continue(())
    };
    // A file that cannot be read is named when it is imported.
    lines::visit(path, u64::MAX, measure).map_or(u64::MAX, |_| length)
}

#[derive(Default)]
struct Reading {
    now: DateTime<Utc>,
    /// This is the id of the file's session, and the time of its start.
    thread: Option<(String, DateTime<Utc>)>,
    ancestors: Vec<String>,
    model: String,
    effort: Option<String>,
    /// Once a log has had these, its running totals only repeat them.
    has_usage_records: bool,
    running_total: Value,
    step: Step,
}

/// One reply, and what has come of it so far.
#[derive(Default)]
struct Step {
    call: ForeignCall,
    started: Option<DateTime<Utc>>,
    /// The usage has come after some of the reply, so whatever comes next is of another.
    is_whole: bool,
    later: Vec<(DateTime<Utc>, Event)>,
}

impl Reading {
    fn take(&mut self, line: &Line, take: Sink, unknown: &mut Unknown) {
        self.now = line.time().unwrap_or(self.now);
        unknown.check_fields(line, &LINE_FIELDS);
        let payload = || line.value("payload");
        match &*line.text("type") {
            "session_meta" => {
                let about = payload();
                let own = &self.thread.get_or_insert((text_of(&about["id"]).into(), self.now)).0;
                let ids = ["id", "session_id", "forked_from_id"].map(|key| about[key].as_str());
                let ids = ids.into_iter().chain([parent_in(&about)]).flatten();
                self.ancestors.extend(ids.filter(|id| id != own).map(String::from));
            }
            "turn_context" => {
                let context = payload();
                self.model = text_of(&context["model"]).into();
                self.effort = context["effort"].as_str().map(String::from);
            }
            "response_item" => self.take_item(
                &payload(),
                line.object("metadata").is("compaction_output"),
                take,
                unknown,
            ),
            "token_usage_record" => self.take_record(&payload(), take),
            "event_msg" => match &*line.object("payload").text("type") {
                "token_count" if !self.has_usage_records => {
                    self.take_total(&payload()["info"], take)
                }
                "thread_rolled_back" => self.send(
                    Event::Rewind {
                        prompts: payload()["num_turns"].as_u64().unwrap_or(0) as usize,
                    },
                    take,
                ),
                _ => {}
            },
            "compacted" => {
                let about = payload();
                let summary =
                    about["message"].as_str().filter(|it| !it.trim().is_empty()).map(String::from);
                let kept = items_of(&about["replacement_history"])
                    .iter()
                    .filter(|it| it["role"] == "user");
                let carried = kept.map(|it| said(&it["content"]).text);
                let carried = carried
                    .filter(|it| !starts_like(it, &SET_UP) && Some(it) != summary.as_ref())
                    .collect();
                self.send(Event::Compaction { summary, carried, first_kept_key: None }, take);
            }
            "world_state" => {}
            kind => unknown.record(kind),
        }
    }

    fn take_item(&mut self, item: &Value, is_summary: bool, take: Sink, unknown: &mut Unknown) {
        let block = match (text_of(&item["type"]), text_of(&item["role"])) {
            ("message", "assistant") => {
                Block::Text { text: said(&item["content"]).text, opaque: Value::Null }
            }
            ("reasoning", _) => {
                Block::Reasoning { text: said(&item["summary"]).text, opaque: Value::Null }
            }
            ("function_call" | "custom_tool_call" | "local_shell_call", _) => {
                Block::ToolCall(tool_call(item))
            }
            ("function_call_output" | "custom_tool_call_output", _) => {
                let call_id = text_of(&item["call_id"]).into();
                let said = said(&item["output"]);
                return self
                    .step
                    .later
                    .push((self.now, Event::Result { call_id, said, is_error: false }));
            }
            ("message", "user") => return self.take_user(item, take),
            ("message" | "compaction" | "ghost_snapshot" | "web_search_call", _) => return,
            (kind, _) => return unknown.record(kind),
        };
        if self.step.is_whole || (self.step.call.usage.is_object() && !self.step.later.is_empty()) {
            self.end_step(take);
        }
        self.step.started.get_or_insert(self.now);
        self.step.call.blocks.push(block);
        if is_summary {
            self.step.call.role = Role::Summary;
        }
    }

    fn take_user(&mut self, item: &Value, take: Sink) {
        let key = text_of(&item["id"]).into();
        let said = said(&item["content"]);
        let kinds =
            items_of(&item["internal_chat_message_metadata_passthrough"]["content_item_kinds"]);
        let is_typed =
            kinds.is_empty() || kinds.iter().any(|kind| text_of(kind).starts_with("user."));
        if starts_like(&said.text, &NOTES) {
            self.step.later.push((self.now, Event::Note(said.text)));
        } else if is_typed && !starts_like(&said.text, &SET_UP) {
            self.send(Event::Prompt { key, said }, take);
        }
    }

    fn take_record(&mut self, record: &Value, take: Sink) {
        let usage = in_wire_form(&record["usage"]);
        // The first record may follow the running total for the same call.
        if !std::mem::replace(&mut self.has_usage_records, true) && self.step.call.usage == usage {
            self.step.call.usage = Value::Null;
        }
        let thread = record["thread_id"].as_str().unwrap_or(self.thread_id());
        let key = record["response_id"].as_str().map(|id| format!("{thread} {id}"));
        self.count(usage, key.unwrap_or_default(), take);
        self.step.call.model = text_of(&record["model"]).into();
    }

    fn take_total(&mut self, info: &Value, take: Sink) {
        let total = &info["total_token_usage"];
        let last = &info["last_token_usage"];
        let counts = json!([total["input_tokens"], total["output_tokens"]]);
        let has_moved = total.is_object()
            && std::mem::replace(&mut self.running_total, counts.clone()) != counts;
        if has_moved && last["input_tokens"].as_u64() > Some(0) {
            self.count(in_wire_form(last), format!("{} {counts}", self.thread_id()), take);
            if self.thread.as_ref().is_some_and(|(_, started)| self.now - *started < REPLAY_TIME) {
                self.step.call.other_keys =
                    self.ancestors.iter().map(|id| format!("{id} {counts}")).collect();
            }
        }
    }

    fn count(&mut self, usage: Value, key: String, take: Sink) {
        if self.step.call.usage.is_object() {
            self.end_step(take);
        }
        self.step.started.get_or_insert(self.now);
        self.step.is_whole = !self.step.call.blocks.is_empty();
        self.step.call.usage = usage;
        self.step.call.key = key;
        self.step.call.model = self.model.clone();
        self.step.call.effort = self.effort.clone();
    }

    fn thread_id(&self) -> &str {
        self.thread.as_ref().map_or("", |(id, _)| id)
    }

    fn send(&mut self, event: Event, take: Sink) {
        self.end_step(take);
        take(self.now, event);
    }

    fn end_step(&mut self, take: Sink) {
        let Step { mut call, started, later, .. } = std::mem::take(&mut self.step);
        if let Some(at) = started {
            if call.key.is_empty() {
                call.key = format!("{} {at} {}", self.thread_id(), call.usage);
            }
            if call.model.is_empty() {
                call.model.clone_from(&self.model);
            }
            call.blocks.retain_mut(|block| {
                matches!(block, Block::ToolCall(_)) || !block.parts().0.is_empty()
            });
            take(at, Event::Call(call.into()));
        }
        for (at, event) in later {
            take(at, event);
        }
    }
}

fn starts_like(text: &str, starts: &[&str]) -> bool {
    starts.iter().any(|start| text.trim_start().starts_with(start))
}

fn in_wire_form(usage: &Value) -> Value {
    json!({
        "input_tokens": usage["input_tokens"],
        "input_tokens_details": {
            "cached_tokens": usage["cached_input_tokens"],
            "cache_write_tokens": usage["cache_write_input_tokens"],
        },
        "output_tokens": usage["output_tokens"],
        "output_tokens_details": {"reasoning_tokens": usage["reasoning_output_tokens"]},
    })
}

fn said(content: &Value) -> Said {
    let mut said = Said { text: text_of(content).into(), images: Vec::new() };
    for part in items_of(content) {
        match part["image_url"].as_str() {
            Some(url) => said.add_image(url.split_once("base64,").map_or("", |it| it.1)),
            None => said.add_text(text_of(&part["text"])),
        }
    }
    said
}

fn tool_call(item: &Value) -> ToolCall {
    let arguments = item["arguments"]
        .as_str()
        .map_or_else(|| json!({"input": item["input"]}).to_string(), String::from);
    let given: Value = arguments.parse().unwrap_or_default();
    let words = |words: &Value| match items_of(words) {
        [_, flag, line] if flag == "-lc" || flag == "-c" => Some(text_of(line).to_string()),
        _ => None,
    };
    let command = match text_of(&item["name"]) {
        "exec_command" => given["cmd"].as_str().map(String::from),
        "shell_command" => given["command"].as_str().map(String::from),
        "shell" => words(&given["command"]),
        _ => words(&item["action"]["command"]),
    };
    let (name, arguments) = match command {
        Some(command) => ("bash", json!({"command": command}).to_string()),
        None => (item["name"].as_str().unwrap_or("shell"), arguments),
    };
    ToolCall {
        id: text_of(&item["call_id"]).into(),
        name: name.into(),
        arguments,
        opaque: Value::Null,
    }
}
