//! The things in a transcript that can be selected, copied and folded.

use std::ops::Range;
use std::sync::Arc;

use serde_json::Value;
use uuid::Uuid;

use crate::config::ToolKind;
use crate::log::Outcome;
use crate::message::{Block, Content, ToolCall, visible_text};
use crate::text::figures::plural;
use crate::text::{excerpt, wrap};
use crate::tui::look::Role;
use crate::tui::widgets::Paragraph;

const FOLDED_OUTPUT_LINES: usize = 5;
const FOLDED_PROMPT_LINES: usize = 12;
const FOLDED_PROMPT_BYTES: usize = 2_000;

pub struct Item {
    pub paragraphs: Range<usize>,
    pub kind: Kind,
    pub is_open: bool,
}

pub enum Kind {
    Prompt(Arc<Content>),
    Reasoning(Arc<[Block]>),
    Reply(Arc<[Block]>),
    /// A block inside the reply before it.
    Code,
    Call(Box<Call>),
}

/// A tool call, or a command of the user's.
pub struct Call {
    pub call: ToolCall,
    pub state: State,
    pub output: Arc<Content>,
    pub has_gap_above: bool,
    /// This is the record with which it ended.
    pub end: Option<Uuid>,
    /// The command goes on as the job with this id.
    pub job: Option<i32>,
}

#[derive(PartialEq)]
pub enum State {
    Waiting,
    InReview,
    Running,
    Ended { outcome: Outcome, summary: String },
}

impl Kind {
    /// As many paragraphs open as folded. `None` for what does not fold.
    pub fn render(&self, is_open: bool) -> Option<Vec<Paragraph>> {
        match self {
            Self::Prompt(prompt) => Some(vec![render_prompt(prompt, is_open)]),
            Self::Reasoning(blocks) => Some(vec![render_reasoning(&reasoning_in(blocks), is_open)]),
            Self::Call(call) => Some(vec![call.heading(), call.body(is_open)]),
            Self::Reply(_) | Self::Code => None,
        }
    }

    /// What a copy of it holds, if that is not just what shows.
    pub fn source(&self) -> Option<String> {
        match self {
            Self::Prompt(prompt) => Some(prompt.text.clone()),
            Self::Reasoning(blocks) => Some(reasoning_in(blocks)),
            Self::Reply(blocks) => Some(visible_text(blocks)),
            Self::Call(call) => Some(call.output.text.clone()),
            Self::Code => None,
        }
    }
}

impl Call {
    pub fn new(call: ToolCall, has_gap_above: bool) -> Self {
        Self {
            call,
            state: State::Waiting,
            output: Arc::default(),
            has_gap_above,
            end: None,
            job: None,
        }
    }

    pub fn of_user(line: &str) -> Self {
        let call = ToolCall { name: "!".into(), arguments: line.into(), ..ToolCall::default() };
        Self { state: State::Running, ..Self::new(call, true) }
    }

    pub fn is_edit(&self) -> bool {
        self.call.kind() == Some(ToolKind::Edit)
    }

    fn heading(&self) -> Paragraph {
        let (glyph, role, state) = match &self.state {
            State::Waiting => ("○", Role::Muted, ""),
            State::InReview if self.is_edit() => ("●", Role::Warning, "in review"),
            State::InReview => ("●", Role::Warning, "waits for you"),
            State::Running => ("●", Role::Warning, "running"),
            State::Ended { outcome, summary } => {
                let role = match outcome {
                    Outcome::Ok => Role::Success,
                    Outcome::Error(_) => Role::Error,
                    _ => Role::Warning,
                };
                (outcome.glyph(), role, &**summary)
            }
        };
        let state = format!("  {state}").trim_end().to_string();
        let name = format!("{} ", self.call.name);
        let subject = self.call.subject();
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

    fn body(&self, is_open: bool) -> Paragraph {
        let output = self.output.text.trim_end();
        let (arguments, output) = match &self.state {
            _ if is_open => (self.arguments(), output.into()),
            State::Running => (String::new(), last_lines(output, FOLDED_OUTPUT_LINES)),
            State::Ended { outcome, .. }
                if self.job.is_some() || (*outcome == Outcome::Ok && self.call.starts_a_job()) =>
            {
                Default::default()
            }
            State::Ended { outcome: Outcome::Error(_), .. }
                if self.call.kind() == Some(ToolKind::Shell) =>
            {
                (String::new(), last_lines(printed(output), FOLDED_OUTPUT_LINES))
            }
            // A pipe hides a failure's status, but seldom its last line.
            State::Ended { outcome: Outcome::Ok, .. }
                if self.call.kind() == Some(ToolKind::Shell) =>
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
        let Ok(Value::Object(arguments)) = self.call.parse_arguments() else {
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

fn render_prompt(prompt: &Content, is_open: bool) -> Paragraph {
    let text = prompt.text.trim_end();
    let line_end =
        text.match_indices('\n').nth(FOLDED_PROMPT_LINES - 1).map_or(usize::MAX, |(at, _)| at);
    let (shown, rest) = text.split_at(if is_open {
        text.len()
    } else {
        text.floor_char_boundary(line_end.min(FOLDED_PROMPT_BYTES))
    });
    let more = (!rest.is_empty())
        .then(|| format!("\n▸ {} more", plural(rest.trim_start().lines().count() as u64, "line")));
    let attached = prompt.attachment_names().map(|name| format!("\n+ {name}"));
    Paragraph::new(Role::User, shown)
        .with_suffix(Role::Muted, &more.into_iter().chain(attached).collect::<String>())
        .led_by(Role::User, "› ")
        .after_gap()
}

fn render_reasoning(text: &str, is_open: bool) -> Paragraph {
    let (glyph, text) = if is_open { ("▾ ", text.into()) } else { ("▸ ", excerpt(text, 300)) };
    let mut paragraph =
        Paragraph::new(Role::Reasoning, text).led_by(Role::Muted, glyph).after_gap();
    paragraph.one_row_keeping = (!is_open).then_some(0);
    paragraph
}

pub fn reasoning_in(blocks: &[Block]) -> String {
    let texts = blocks.iter().filter_map(|block| match block {
        Block::Reasoning { text, .. } => Some(text.as_str()),
        _ => None,
    });
    texts.collect::<String>().trim().into()
}

/// The status and the footnotes are left out, since the heading has them.
fn printed(mut output: &str) -> &str {
    let starts = ["[exit status", "[signal", "[timed out", "[It ", "[Unknown, "];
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
