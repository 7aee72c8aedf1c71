//! Claude Code's logs. Each block of a reply is a line of its own, which repeats the usage.

use std::collections::VecDeque;
use std::io;
use std::ops::ControlFlow::{Break, Continue};
use std::path::Path;

use chrono::{DateTime, Utc};
use indexmap::IndexMap;
use serde_json::{Value, json};

use super::lines::{self, Line};
use super::{
    Event, ForeignCall, ForeignLog, Found, Reader, Role, Said, Sink, Unknown, files_under,
    items_of, text_of,
};
use crate::config::Wire;
use crate::foreign::folders::Folders;
use crate::message::{Block, Stop, ToolCall};

/// These hold nothing of the conversation or the bill.
#[rustfmt::skip]
const OTHER_RECORDS: &[&str] = &[
    "agent-name", "api-request", "api-request-blob", "api-request-route", "api-request-shape",
    "atis-latch", "call-started", "cost-state", "file-history-delta", "file-history-snapshot",
    "last-prompt", "mode", "permission-mode", "pr-link", "progress", "queue-operation", "summary",
    "tag", "tools-used",
];
#[rustfmt::skip]
const REPLY_FIELDS: &[&str] = &[
    "agentId", "apiBlockIndex", "cwd", "effort", "entrypoint", "error", "gitBranch",
    "isApiErrorMessage", "isSidechain", "madeBy", "message", "parentUuid", "perTurnEffort",
    "promptCacheRequested", "requestId", "requestRef", "requestedModel", "sessionId", "slug",
    "thinkingDisplay", "thinkingDurationMs", "timestamp", "toolInputStreamMs", "type", "userType",
    "uuid", "version",
];
/// A user's line that starts like this was not typed.
const NOTES: [&str; 5] =
    ["<bash-", "<ide_", "<system-reminder>", "<task-notification>", "[Request interrupted"];
/// A rewind, or what a compaction keeps word for word, is found if it starts within this many
/// lines.
const MOST_KEPT_LINES: usize = 10_000;

pub struct Claude;

impl Reader for Claude {
    fn maker(&self) -> (&'static str, Wire) {
        ("anthropic", Wire::Anthropic)
    }

    fn find(&self, folders: &Folders, is_wanted: &mut dyn FnMut(&Path) -> bool) -> Vec<Found> {
        let Some(projects) = folders.claude.as_ref().map(|it| it.join("projects")) else {
            return Vec::new();
        };
        // A folder's name stands for several paths, so it only tells whether a fault is worth
        // naming.
        let own = projects.join(folders.claudes_name_for_project());
        let logs =
            files_under(&projects).filter(|path| path.extension().is_some_and(|it| it == "jsonl"));
        let found = logs.filter_map(|path| match heading(&path) {
            Ok(transcript) => transcript.filter(|it| is_wanted(&it.cwd)).map(Ok),
            Err(why) => path.starts_with(&own).then(|| Err((path, why.to_string()))),
        });
        found.collect()
    }

    fn read(&self, transcript: &ForeignLog, take: Sink, unknown: &mut Unknown) -> io::Result<()> {
        let mut asides = VecDeque::new();
        for (path, length) in &transcript.more {
            unknown.damaged_lines += read_asides(path, *length, &mut asides)?;
        }
        let is_subagent = transcript.parent.is_some();
        let mut reading =
            Reading { now: transcript.started, asides, is_subagent, ..Reading::default() };
        let damaged = lines::visit(&transcript.path, u64::MAX, |line| {
            reading.take(line, unknown);
            for (at, event) in reading.ready.drain(..) {
                take(at, event);
            }
            Continue(())
        })?;
        unknown.damaged_lines += damaged;
        reading.send_queued();
        reading.end_reply();
        let title = reading.own_title.or(reading.title).map(|it| (reading.now, Event::Title(it)));
        for (at, event) in reading.ready.into_iter().chain(reading.asides).chain(title) {
            take(at, event);
        }
        Ok(())
    }
}

/// Returns `None` for a log with no conversation.
fn heading(path: &Path) -> io::Result<Option<ForeignLog>> {
    let id: String = path.file_stem().unwrap_or_default().to_string_lossy().into();
    let mut started = None;
    let mut found = None;
    let mut is_understood = false;
    let mut has_lines = false;
    let damaged = lines::visit(path, u64::MAX, |line| {
        started = started.or(line.time());
        has_lines = true;
        is_understood |= OTHER_RECORDS.contains(&&*line.text("type"));
        found = started.zip(Some(line.text("cwd")).filter(|it| !it.is_empty())).map(
            |(started, cwd)| {
                let parent = id.starts_with("agent-").then(|| line.text("sessionId"));
                let asides = files_under(&path.with_extension("").join("subagents/model-calls"));
                let more = asides.map(|path| (path, u64::MAX)).collect();
                ForeignLog {
                    id: id.clone(),
                    path: path.into(),
                    cwd: cwd.into(),
                    started,
                    parent,
                    more,
                }
            },
        );
        if found.is_some() { Break(()) } else { Continue(()) }
    })?;
    if found.is_none() && !is_understood && (has_lines || damaged > 0) {
        return Err(io::Error::other("it is not a log that crab understands"));
    }
    Ok(found)
}

/// A compaction's call has no line in the log itself. Here its model and its usage are on two
/// lines.
fn read_asides(
    path: &Path,
    length: u64,
    asides: &mut VecDeque<(DateTime<Utc>, Event)>,
) -> io::Result<u64> {
    let mut sent = (None, String::new());
    lines::visit(path, length, |line| {
        let about = line.value("attachment");
        if let Some(model) = about["sent"]["model"].as_str() {
            sent = (line.time(), model.into());
        }
        let usage = &about["came"]["usage"];
        if let Some(at) = sent.0.or(line.time()).filter(|_| usage.is_object()) {
            let key = format!("{} {}", line.text("uuid"), line.text("timestamp"));
            let is_summary = matches!(about["source"].as_str(), Some("compact") | None);
            let role = if is_summary { Role::Summary } else { Role::Aside };
            let call = ForeignCall {
                key,
                model: sent.1.clone(),
                usage: usage.clone(),
                role,
                ..ForeignCall::default()
            };
            asides.push_back((at, Event::Call(call.into())));
        }
        Continue(())
    })
}

struct Prompt {
    key: String,
    said: Said,
}

/// Each line names the one that it follows. After a rewind, that is an earlier one than the last.
#[derive(Default)]
struct Place {
    prompts: usize,
    message: Option<String>,
}

#[derive(Default)]
struct Reading {
    now: DateTime<Utc>,
    is_subagent: bool,
    /// A tool may have its result before the reply's last line, so results and notes wait here for
    /// it to end.
    waiting: Vec<(DateTime<Utc>, Event)>,
    ready: Vec<(DateTime<Utc>, Event)>,
    open_reply: Option<(DateTime<Utc>, Box<ForeignCall>)>,
    asides: VecDeque<(DateTime<Utc>, Event)>,
    /// A slash command is a prompt only if the model then gets it.
    command: Option<Prompt>,
    /// These were typed while tools ran, and follow their results.
    queued: Vec<Prompt>,
    /// The conversation has this many prompts, not counting those that were rewound.
    prompts: usize,
    /// These are the latest lines, by their ids.
    lines: IndexMap<String, Place>,
    first_kept_key: Option<String>,
    title: Option<String>,
    own_title: Option<String>,
}

impl Reading {
    fn take(&mut self, line: &Line, unknown: &mut Unknown) {
        self.now = line.time().unwrap_or(self.now);
        let is_aside = line.is("isSidechain") && !self.is_subagent;
        let uuid = line.text("uuid");
        let is_repeat = self.lines.contains_key(&uuid);
        if !uuid.is_empty() && !is_repeat {
            let prompts =
                self.lines.get(&line.text("parentUuid")).map_or(self.prompts, |it| it.prompts);
            if self.lines.len() == 2 * MOST_KEPT_LINES {
                self.lines.drain(..MOST_KEPT_LINES);
            }
            self.lines.insert(uuid, Place { prompts, message: None });
        }
        match &*line.text("type") {
            "assistant" => {
                unknown.check_fields(line, REPLY_FIELDS);
                self.take_reply(line, is_aside, is_repeat, unknown);
            }
            "user" | "attachment" if is_aside || is_repeat => {}
            "user" => self.take_user(line, &line.value("message")["content"], unknown),
            "attachment" if line.object("attachment").text("type") == "queued_command" => {
                let said = said(&line.value("attachment")["prompt"], unknown);
                if is_note(&said.text) {
                    self.waiting.push((self.now, Event::Note(said.text)))
                } else {
                    self.queued.push(Prompt { key: line.text("uuid"), said })
                }
            }
            "system" if line.text("subtype") == "compact_boundary" => {
                let head = &line.value("compactMetadata")["preservedSegment"]["headUuid"];
                self.first_kept_key =
                    self.lines.get(text_of(head)).and_then(|it| it.message.clone());
            }
            "custom-title" => self.own_title = Some(line.text("customTitle")),
            "ai-title" => self.title = Some(line.text("aiTitle")),
            "attachment" | "system" => {}
            kind if OTHER_RECORDS.contains(&kind) => {}
            kind => unknown.record(kind),
        }
    }

    fn take_reply(&mut self, line: &Line, is_aside: bool, is_repeat: bool, unknown: &mut Unknown) {
        let mut message = line.value("message");
        // An error's line poses as a reply, with a model such as `<synthetic>`.
        if text_of(&message["model"]).starts_with('<') {
            return;
        }
        if !message.is_object() {
            return unknown.record("assistant with no message");
        }
        let key = message["id"].as_str().map_or_else(|| line.text("uuid"), String::from);
        if self.open_reply.as_ref().is_none_or(|(_, call)| call.key != key) {
            self.end_reply();
            self.send_queued();
            self.send_command();
        }
        if let Some(place) = self.lines.get_mut(&line.text("uuid")).filter(|_| !is_repeat) {
            *place = Place { prompts: self.prompts, message: Some(key.clone()) };
        }
        let (_, call) = self.open_reply.get_or_insert_with(|| {
            let cache_seconds = match &*line.text("promptCacheRequested") {
                "5m" => Some(300),
                "1h" => Some(3_600),
                _ => None,
            };
            let call = ForeignCall {
                key,
                model: text_of(&message["model"]).into(),
                effort: Some(line.text("effort")).filter(|it| !it.is_empty()),
                role: if is_aside { Role::Aside } else { Role::Reply },
                cache_seconds,
                ..ForeignCall::default()
            };
            (self.now, call.into())
        });
        // Older versions wrote a running count of the output first.
        if message["usage"]["output_tokens"].as_u64() >= call.usage["output_tokens"].as_u64() {
            call.usage = message["usage"].take();
        }
        call.stop = match text_of(&message["stop_reason"]) {
            "max_tokens" => Some(Stop::Length),
            "refusal" => Some(Stop::Refusal),
            _ => call.stop,
        };
        for block in items_of(&message["content"]).iter().filter_map(|it| block(it, unknown)) {
            if !(is_repeat && call.blocks.contains(&block)) {
                call.blocks.push(block);
            }
        }
    }

    fn take_user(&mut self, line: &Line, content: &Value, unknown: &mut Unknown) {
        for result in items_of(content).iter().filter(|it| it["type"] == "tool_result") {
            let call_id = text_of(&result["tool_use_id"]).into();
            let is_error = result["is_error"] == true;
            self.waiting.push((
                self.now,
                Event::Result { call_id, said: said(&result["content"], unknown), is_error },
            ));
        }
        let key = line.text("uuid");
        let said = said(content, unknown);
        let text = said.text.trim_start();
        if text.starts_with("<local-command-") {
            self.command = None;
        } else if line.is("isCompactSummary") {
            let summary = Some(said.text);
            let first_kept_key = self.first_kept_key.take();
            self.send(Event::Compaction { summary, carried: Vec::new(), first_kept_key });
        } else if text.starts_with("<command-") {
            let text = format!("{} {}", in_tag(text, "command-name"), in_tag(text, "command-args"));
            self.command = Some(Prompt { key, said: Said { text: text.trim().into(), ..said } });
        } else if line.is("isMeta") || is_note(text) {
            self.send_command();
            self.waiting.push((self.now, Event::Note(said.text)));
        } else if !text.is_empty() || !said.images.is_empty() {
            self.command = None;
            self.send_queued();
            self.send_typed(Prompt { key, said });
        }
    }

    fn send_command(&mut self) {
        if let Some(command) = self.command.take() {
            self.send_typed(command);
        }
    }

    fn send_queued(&mut self) {
        for Prompt { key, said } in std::mem::take(&mut self.queued) {
            // The lines since were counted without it.
            let from = self.lines.get_index_of(&key).unwrap_or(self.lines.len());
            for place in self.lines[from..].values_mut() {
                place.prompts += 1;
            }
            self.prompts += 1;
            self.send(Event::Prompt { key, said });
        }
    }

    fn send_typed(&mut self, Prompt { key, said }: Prompt) {
        let kept = self.lines.get(&key).map_or(self.prompts, |it| it.prompts.min(self.prompts));
        if kept < self.prompts {
            self.send(Event::Rewind { prompts: self.prompts - kept });
        }
        self.prompts = kept + 1;
        if let Some(from) = self.lines.get_index_of(&key) {
            for place in self.lines[from..].values_mut() {
                place.prompts = self.prompts;
            }
            self.lines[from].message = Some(key.clone());
        }
        self.send(Event::Prompt { key, said });
    }

    fn send(&mut self, event: Event) {
        self.end_reply();
        self.ready.push((self.now, event));
    }

    fn end_reply(&mut self) {
        if let Some((at, mut call)) = self.open_reply.take() {
            let advice = take_other_models_steps(&mut call);
            self.ready.push((at, Event::Call(call)));
            self.ready.extend(advice.into_iter().map(|call| (at, Event::Call(call.into()))));
        }
        self.ready.append(&mut self.waiting);
        let earlier = self.asides.iter().take_while(|(at, _)| *at <= self.now).count();
        self.ready.extend(self.asides.drain(..earlier));
    }
}

/// An advisor's tokens are among a call's steps, and have another model's price.
fn take_other_models_steps(call: &mut ForeignCall) -> Vec<ForeignCall> {
    let Some(Value::Array(steps)) = call.usage.get_mut("iterations") else { return Vec::new() };
    let is_advice = |step: &mut Value| {
        step["type"] == "advisor_message"
            && step["model"].as_str().is_some_and(|it| it != call.model)
    };
    let as_call = |(at, usage): (usize, Value)| ForeignCall {
        key: format!("{} {at}", call.key),
        model: text_of(&usage["model"]).into(),
        role: Role::Aside,
        usage,
        ..ForeignCall::default()
    };
    steps.extract_if(.., is_advice).enumerate().map(as_call).collect()
}

fn is_note(text: &str) -> bool {
    NOTES.iter().any(|start| text.trim_start().starts_with(start))
}

fn in_tag<'a>(text: &'a str, tag: &str) -> &'a str {
    let inside =
        text.split_once(&format!("<{tag}>")).and_then(|it| it.1.split_once(&format!("</{tag}>")));
    inside.map_or("", |it| it.0)
}

fn said(content: &Value, unknown: &mut Unknown) -> Said {
    let mut said = Said { text: text_of(content).into(), images: Vec::new() };
    let has_typed_text =
        items_of(content).iter().any(|part| part["text"].as_str().is_some_and(|it| !is_note(it)));
    for part in items_of(content) {
        match text_of(&part["type"]) {
            "text" if has_typed_text && is_note(text_of(&part["text"])) => {}
            "text" => said.add_text(text_of(&part["text"])),
            "image" => said.add_image(text_of(&part["source"]["data"])),
            "tool_result" | "tool_reference" => {}
            kind => unknown.record(kind),
        }
    }
    said
}

fn block(part: &Value, unknown: &mut Unknown) -> Option<Block> {
    let text = |key: &str| part[key].as_str().filter(|it| !it.is_empty()).map(String::from);
    match text_of(&part["type"]) {
        "text" => Some(Block::Text { text: text("text")?, opaque: Value::Null }),
        "thinking" | "redacted_thinking" => {
            Some(Block::Reasoning { text: text("thinking")?, opaque: Value::Null })
        }
        "tool_use" => {
            Some(Block::ToolCall(tool_call(text("id")?, text_of(&part["name"]), &part["input"])))
        }
        kind => {
            unknown.record(kind);
            None
        }
    }
}

fn tool_call(id: String, name: &str, input: &Value) -> ToolCall {
    let (name, kept): (_, &[&str]) = match name {
        "Bash" => ("bash", &["command"]),
        "Read" => ("read", &["file_path", "offset", "limit"]),
        "Write" => ("write", &["file_path", "content"]),
        "Edit" => ("edit", &["file_path", "old_string", "new_string", "replace_all"]),
        "Grep" => ("grep", &["pattern", "path", "glob"]),
        "Glob" => ("glob", &["pattern", "path"]),
        "WebFetch" => ("fetch", &["url"]),
        "Agent" | "Task" => ("agent", &["prompt"]),
        _ => {
            return ToolCall {
                id,
                name: name.into(),
                arguments: input.to_string(),
                opaque: Value::Null,
            };
        }
    };
    let mut arguments = json!({});
    for (key, value) in kept.iter().filter_map(|&key| Some((key, input.get(key)?))) {
        arguments[key.trim_start_matches("file_")] = value.clone();
    }
    ToolCall { id, name: name.into(), arguments: arguments.to_string(), opaque: Value::Null }
}
