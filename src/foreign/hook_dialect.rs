//! What Claude Code tells a hook, and how it takes the answer.

use regex::bytes::{Regex, RegexBuilder};
use serde_json::{Value, json};

use super::tools::their_tool_names;
use crate::config::{HookEvent, Mode};
use crate::hook::{Decision, Details, Occasion, Reaction, StartCause, ToolUse};
use crate::message::NO_OUTPUT;
use crate::text::excerpt;

pub const PROJECT_VARIABLE: &str = "CLAUDE_PROJECT_DIR";
pub(super) const EVENTS: [(&str, HookEvent); 10] = [
    ("SessionStart", HookEvent::SessionStart),
    ("UserPromptSubmit", HookEvent::Prompt),
    ("PreToolUse", HookEvent::BeforeTool),
    ("PostToolUse", HookEvent::AfterTool),
    ("PostToolUseFailure", HookEvent::ToolFailed),
    ("PreCompact", HookEvent::BeforeCompaction),
    ("Notification", HookEvent::NeedsUser),
    ("Stop", HookEvent::Stop),
    ("SubagentStop", HookEvent::SubagentStop),
    ("SessionEnd", HookEvent::SessionEnd),
];
pub const UNNAMED_AGENT: &str = "general-purpose";
/// Each is a tool, crab's name for one of its arguments, and Claude Code's.
const ARGUMENTS: [(&str, &str, &str); 6] = [
    ("read", "path", "file_path"),
    ("write", "path", "file_path"),
    ("edit", "path", "file_path"),
    ("bash", "background", "run_in_background"),
    ("bash", "timeout_seconds", "timeout"),
    ("agent", "name", "subagent_type"),
];

/// Returns all that a matcher of this event can be tried on, where that is a fixed list.
pub(super) fn subjects_of(event: HookEvent) -> Option<&'static [&'static str]> {
    match event {
        HookEvent::SessionStart => Some(&["startup", "resume", "compact"]),
        HookEvent::BeforeCompaction => Some(&["manual", "auto"]),
        HookEvent::NeedsUser => Some(&["permission_prompt"]),
        HookEvent::SessionEnd => Some(&["other"]),
        _ => None,
    }
}

pub(super) enum Matcher<'a> {
    Any,
    List(Vec<&'a str>),
    Pattern(Regex),
}

impl<'a> Matcher<'a> {
    pub fn new(written: &'a str) -> Result<Self, String> {
        Ok(match written.trim() {
            "" | "*" => Self::Any,
            names if names.chars().all(|c| c.is_ascii_alphanumeric() || "_-|, ".contains(c)) => {
                Self::List(names.split(['|', ',']).map(str::trim).collect())
            }
            pattern => {
                Self::Pattern(RegexBuilder::new(pattern).unicode(false).build().map_err(|_| {
                    format!("crab cannot read its matcher, {pattern}, as a regular expression")
                })?)
            }
        })
    }

    pub fn matches(&self, name: &str) -> bool {
        match self {
            Self::Any => true,
            Self::List(names) => names.contains(&name),
            Self::Pattern(pattern) => pattern.is_match(name.as_bytes()),
        }
    }
}

pub fn matches(matcher: &str, occasion: &Occasion) -> bool {
    let subjects = match &occasion.details {
        Details::Tool(call) => {
            call.part_of.iter().chain([&call.tool]).flat_map(|it| their_tool_names(it)).collect()
        }
        Details::Prompt { .. } => return true,
        Details::Stop { .. } if occasion.subagent.is_none() => return true,
        _ => {
            let fields = input(occasion);
            let subject = ["source", "trigger", "notification_type", "reason", "agent_type"]
                .iter()
                .find_map(|key| fields[key].as_str());
            Vec::from_iter(subject.map(String::from))
        }
    };
    Matcher::new(matcher)
        .is_ok_and(|matcher| subjects.iter().any(|subject| matcher.matches(subject)))
}

pub fn input(
    Occasion { event, session_id, log, cwd, mode, subagent, details }: &Occasion,
) -> Value {
    let name = EVENTS.iter().find(|(_, ours)| ours == event).map(|(name, _)| name);
    let mut fields = json!({
        "session_id": session_id,
        "transcript_path": log,
        "cwd": cwd,
        "hook_event_name": name,
    });
    if matches!(details, Details::Prompt { .. } | Details::Tool(_) | Details::Stop { .. }) {
        fields["permission_mode"] = json!(match mode {
            Mode::Plan => "plan",
            Mode::Ask => "default",
            Mode::Edits => "acceptEdits",
            Mode::Auto => "bypassPermissions",
        });
    }
    if let Some(subagent) = subagent {
        add(
            &mut fields,
            json!({
                "agent_id": subagent.session_id,
                "agent_type": subagent.name.as_deref().unwrap_or(UNNAMED_AGENT),
            }),
        );
        if *event == HookEvent::SubagentStop {
            fields["agent_transcript_path"] = json!(subagent.log);
        }
    }
    let own = match details {
        Details::Start { cause: StartCause::New } => json!({"source": "startup"}),
        Details::Start { cause: StartCause::Resumed } => json!({"source": "resume"}),
        Details::Start { cause: StartCause::Compacted } => json!({"source": "compact"}),
        Details::Prompt { prompt } => json!({"prompt": prompt}),
        Details::Tool(call) => tool_fields(call, *event),
        Details::Compaction { is_asked_for, focus } => {
            json!({
                "trigger": if *is_asked_for { "manual" } else { "auto" },
                "custom_instructions": focus,
            })
        }
        Details::Question { message } => {
            json!({"message": message, "notification_type": "permission_prompt"})
        }
        Details::Stop { reply, was_sent_back } => {
            json!({"stop_hook_active": was_sent_back, "last_assistant_message": reply})
        }
        Details::End {} => json!({"reason": "other"}),
    };
    add(&mut fields, own);
    fields
}

/// Claude Code passes over fields that it does not know, so this does too.
pub fn reaction(said: &Value, occasion: &Occasion) -> Reaction {
    let specific = &said["hookSpecificOutput"];
    let text = |value: &Value| value.as_str().unwrap_or_default().to_string();
    let decision = match specific["permissionDecision"].as_str().or(said["decision"].as_str()) {
        Some("deny" | "block") => Some(Decision::Block),
        Some("allow" | "approve") => Some(Decision::Allow),
        // `defer` leaves the call to whoever runs the agent, and so does a word that crab does not
        // know.
        Some(_) => Some(Decision::Ask),
        None => None,
    };
    let arguments = match (&occasion.details, &specific["updatedInput"]) {
        (Details::Tool(call), updated @ Value::Object(_)) => {
            Some(our_arguments(&call.tool, updated.clone()))
        }
        _ => None,
    };
    let replacements = [&specific["updatedToolOutput"], &specific["updatedMCPToolOutput"]];
    let result = replacements.into_iter().find(|output| !output.is_null()).map(as_result);
    let end_turn = said["continue"] == false;
    let messages =
        [&said["systemMessage"], if end_turn { &said["stopReason"] } else { &Value::Null }];
    Reaction {
        reason: text(&specific["permissionDecisionReason"]) + &text(&said["reason"]),
        context: text(&specific["additionalContext"]),
        message: messages.map(text).join("\n").trim().into(),
        decision,
        arguments,
        result,
        end_turn,
    }
}

/// Returns the text of a tool's response, in any of the forms that [`response`] gives it to a hook.
fn as_result(output: &Value) -> String {
    if let Some(text) = output.as_str().or(output["text"].as_str()) {
        return text.into();
    }
    let parts: Vec<&Value> = match output {
        Value::Array(blocks) => blocks.iter().collect(),
        _ if output["stdout"].is_string() => vec![&output["stdout"], &output["stderr"]],
        _ if output["file"]["content"].is_string() => vec![&output["file"]["content"]],
        _ if output["content"].is_array() => vec![&output["content"]],
        _ => return output.to_string(),
    };
    let texts = parts.into_iter().filter(|part| !part.is_null()).map(as_result);
    texts.filter(|text| !text.is_empty()).collect::<Vec<_>>().join("\n")
}

fn tool_fields(call: &ToolUse, event: HookEvent) -> Value {
    let input = their_arguments(call);
    let mut fields =
        json!({"tool_name": their_tool_names(&call.tool)[0], "tool_use_id": call.call_id});
    match (&call.result, event) {
        (Some(result), HookEvent::ToolFailed) => {
            let status = result.strip_suffix(']').and_then(|it| it.rsplit_once("[exit status "));
            let error = status
                .map_or(result.clone(), |(output, code)| format!("Exit code {code}\n{output}"));
            add(&mut fields, json!({"error": error.trim_end(), "is_interrupt": false}));
        }
        (Some(result), _) => fields["tool_response"] = response(call, &input, result),
        _ => {}
    }
    fields["tool_input"] = input;
    fields
}

fn response(
    ToolUse { tool, path, is_new_file, .. }: &ToolUse,
    input: &Value,
    result: &str,
) -> Value {
    match &**tool {
        // crab gives a command one pipe for both streams.
        "bash" => {
            json!({
                "stdout": result.trim_end_matches(NO_OUTPUT),
                "stderr": "",
                "interrupted": false,
            })
        }
        "write" => {
            json!({
                "type": if *is_new_file { "create" } else { "update" },
                "filePath": path,
                "content": input["content"],
            })
        }
        "edit" => {
            json!({
                "filePath": path,
                "oldString": input["old_string"],
                "newString": input["new_string"],
                "replaceAll": input["replace_all"],
            })
        }
        "read" => {
            let lines =
                result.split_inclusive('\n').filter_map(|line| Some(line.split_once('\t')?.1));
            json!({
                "type": "text",
                "file": {"filePath": path, "content": lines.collect::<String>()},
            })
        }
        _ => json!({"content": [{"type": "text", "text": result}]}),
    }
}

fn their_arguments(ToolUse { tool, arguments, path, .. }: &ToolUse) -> Value {
    let mut fields = arguments.as_object().cloned().unwrap_or_default();
    if let Some((written, whole)) = fields.get_mut("path").zip(path.as_ref()) {
        *written = json!(whole);
    }
    for (_, ours, theirs) in ARGUMENTS.iter().filter(|(of, ..)| of == tool) {
        let value = fields.remove(*ours).filter(|value| !value.is_null());
        let in_milliseconds = |value: Value| {
            value
                .as_u64()
                .filter(|_| *theirs == "timeout")
                .map_or(value, |it| json!(it.saturating_mul(1_000)))
        };
        if let Some(value) = value {
            fields.insert(theirs.to_string(), in_milliseconds(value));
        }
    }
    let usual = match &**tool {
        "edit" => json!({"replace_all": false}),
        "agent" => {
            json!({
                "subagent_type": UNNAMED_AGENT,
                "description": excerpt(arguments["prompt"].as_str().unwrap_or_default(), 40),
            })
        }
        _ => json!({}),
    };
    let mut all = usual;
    add(&mut all, fields.into());
    all
}

fn our_arguments(tool: &str, mut arguments: Value) -> Value {
    let Some(fields) = arguments.as_object_mut() else { return arguments };
    for (_, ours, theirs) in ARGUMENTS.iter().filter(|(of, ..)| *of == tool) {
        let value = fields.remove(*theirs).filter(|value| value != UNNAMED_AGENT);
        let in_seconds = |value: Value| {
            value
                .as_u64()
                .filter(|_| *theirs == "timeout")
                .map_or(value, |it| json!(it.div_ceil(1_000)))
        };
        if let Some(value) = value {
            fields.insert(ours.to_string(), in_seconds(value));
        }
    }
    if matches!(tool, "bash" | "agent") {
        fields.remove("description");
    }
    arguments
}

fn add(fields: &mut Value, more: Value) {
    if let Value::Object(fields) = fields
        && let Value::Object(more) = more
    {
        fields.extend(more);
    }
}
