//! A tool call or a shell line of the user's, as the conversation shows it.

use std::sync::Arc;

use serde_json::Value;
use uuid::Uuid;

use crate::config::ToolKind;
use crate::log::Outcome;
use crate::message::{Content, ToolCall};
use crate::text::{excerpt, wrap};
use crate::tui::look::Role;
use crate::tui::widgets::Paragraph;

const FOLDED_OUTPUT_LINES: usize = 5;
const LONGEST_LINE: usize = 160;

pub struct CallRow {
    called: Called,
    pub state: CallState,
    pub output: Arc<Content>,
    has_gap_above: bool,
    /// This is the record with which it ended.
    pub end: Option<Uuid>,
    /// The command goes on as the job with this id.
    pub job: Option<i32>,
}

enum Called {
    Tool(ToolCall),
    UsersLine(String),
}

#[derive(PartialEq)]
pub enum CallState {
    Waiting,
    InReview,
    Running,
    Ended { outcome: Outcome, summary: String },
}

impl CallRow {
    fn new(called: Called, state: CallState, has_gap_above: bool) -> Self {
        Self { called, state, output: Arc::default(), has_gap_above, end: None, job: None }
    }

    pub fn of_tool(call: ToolCall, has_gap_above: bool) -> Self {
        Self::new(Called::Tool(call), CallState::Waiting, has_gap_above)
    }

    pub fn of_user(line: &str) -> Self {
        Self::new(Called::UsersLine(excerpt(line, LONGEST_LINE)), CallState::Running, true)
    }

    pub fn is_users_line(&self) -> bool {
        matches!(self.called, Called::UsersLine(_))
    }

    pub fn has_id(&self, id: &str) -> bool {
        self.tool().is_some_and(|call| call.id == id)
    }

    fn tool(&self) -> Option<&ToolCall> {
        match &self.called {
            Called::Tool(call) => Some(call),
            Called::UsersLine(_) => None,
        }
    }

    fn kind(&self) -> Option<ToolKind> {
        self.tool()?.kind()
    }

    pub fn is_edit(&self) -> bool {
        self.kind() == Some(ToolKind::Edit)
    }

    pub fn heading(&self) -> Paragraph {
        let (glyph, role, state) = match &self.state {
            CallState::Waiting => ("○", Role::Muted, ""),
            CallState::InReview if self.is_edit() => ("●", Role::Warning, "in review"),
            CallState::InReview => ("●", Role::Warning, "waits for you"),
            CallState::Running => ("●", Role::Warning, "running"),
            CallState::Ended { outcome, summary } => {
                let role = match outcome {
                    Outcome::Ok => Role::Success,
                    Outcome::Error(_) => Role::Error,
                    _ => Role::Warning,
                };
                (outcome.glyph(), role, &**summary)
            }
        };
        let state = format!("  {state}").trim_end().to_string();
        let (name, subject) = match &self.called {
            Called::Tool(call) => (format!("{} ", call.name), call.subject()),
            Called::UsersLine(line) => ("! ".into(), line.clone()),
        };
        let mut heading = Paragraph::new(
            Role::Text,
            format!("{name}{}", subject.strip_prefix(&name).unwrap_or(&subject)),
        )
        .with_suffix(if role == Role::Success { Role::Muted } else { role }, &state)
        .led_by(role, format!("{glyph} "));
        heading.has_gap_above = self.has_gap_above;
        heading.one_row_keeping = Some(state.len());
        heading
    }

    pub fn body(&self, is_open: bool) -> Paragraph {
        let output = self.output.text.trim_end();
        let (arguments, output) = match &self.state {
            _ if is_open => (self.arguments(), output.into()),
            CallState::Running => (String::new(), last_lines(output, FOLDED_OUTPUT_LINES)),
            CallState::Ended { outcome, .. }
                if self.job.is_some()
                    || (*outcome == Outcome::Ok
                        && self.tool().is_some_and(ToolCall::starts_a_job)) =>
            {
                Default::default()
            }
            CallState::Ended { outcome: Outcome::Error(_), .. }
                if self.kind() == Some(ToolKind::Shell) =>
            {
                (String::new(), last_lines(printed(output), FOLDED_OUTPUT_LINES))
            }
            // A pipe hides a failure's status, but seldom its last line.
            CallState::Ended { outcome: Outcome::Ok, .. }
                if self.kind() == Some(ToolKind::Shell) =>
            {
                (String::new(), last_lines(printed(output), 1))
            }
            _ => Default::default(),
        };
        if arguments.is_empty() && output.is_empty() {
            return Paragraph::default();
        }
        let arguments = if output.is_empty() { arguments.trim_end() } else { &arguments };
        Paragraph::new(Role::Text, arguments)
            .with_suffix(Role::Muted, &output)
            .led_by(Role::Text, "  ")
            .led_by(Role::Border, "│ ")
    }

    fn arguments(&self) -> String {
        let Some(Ok(Value::Object(arguments))) = self.tool().map(ToolCall::parse_arguments) else {
            return String::new();
        };
        let line = |(name, value): (&String, &Value)| match value.as_str() {
            Some(text) if text.contains('\n') => format!("{name}:\n{}\n", text.trim_end()),
            Some(text) => format!("{name}: {text}\n"),
            None => format!("{name}: {value}\n"),
        };
        arguments.iter().map(line).collect()
    }
}

/// The status and the footnotes are left out, since the heading has them.
fn printed(mut output: &str) -> &str {
    let starts = ["[exit status", "[signal", "[timed out", "[It "];
    loop {
        let (before, last) = output.rsplit_once('\n').unwrap_or(("", output));
        if !starts.iter().any(|start| last.starts_with(start)) {
            return output;
        }
        output = before;
    }
}

fn last_lines(output: &str, count: usize) -> String {
    let lines: Vec<&str> = output.lines().rev().take(count).collect();
    lines.iter().rev().map(|line| wrap::clip(line, 200)).collect::<Vec<_>>().join("\n")
}
