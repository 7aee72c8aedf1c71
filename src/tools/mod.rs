//! What the model can do. Each tool's description lives in the file that implements it.

mod bash;

mod edit;
mod glob;
mod grep;
mod group;
mod mcp;
mod read;
mod shell;
#[cfg(test)]
mod tests;
mod walk;
mod write;

use anyhow::{Context, Result, anyhow, bail};
pub use bash::Bash;
pub use group::Launcher;
pub use mcp::{Complain, Server, Servers, State as ServerState};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};
pub use shell::{Job, OutputFiles, Sandbox, Shell};
use tokio_util::sync::CancellationToken;

use crate::config::{SERVER_TOOL_PREFIX, Secrets};
use crate::gate::PathRules;
use crate::message::{Content, Seen, ToolCall, ToolSpec};
use crate::session::Outcome;
use crate::text::excerpt;
use crate::workspace::{Location, Project};

/// The most that a search or a command sends to the model.
const MAX_OUTPUT_BYTES: usize = 30_000;
pub const CLIPPED_LINE_MARK: &str = "… [a line of ";
const MAX_QUOTED_ARGUMENTS: usize = 4_000;

pub fn specs() -> Vec<ToolSpec> {
    vec![read::spec(), write::spec(), edit::spec(), bash::spec(), grep::spec(), glob::spec()]
}

/// A call whose arguments make sense, sorted by what the gate needs to know of it.
pub enum Invocation {
    Look(Box<dyn Look>),
    Change(Box<dyn Change>),
    Command(Bash),
    /// The arguments for an MCP server's tool.
    Server(Map<String, Value>),
}

/// What a tool that reads is given to work in.
pub struct Sight {
    pub project: Project,
    pub unreadable: PathRules,
    pub secrets: Secrets,
    pub cancel: CancellationToken,
}

/// A tool that only reads.
pub trait Look: Send + Sync {
    fn path(&self) -> &str;

    /// Blocks, and gives up soon after it is cancelled.
    fn run(&self, at: &Location, sight: &Sight) -> Result<Output>;
}

/// A tool that proposes a file's new content, and writes nothing itself.
pub trait Change: Send + Sync {
    fn path(&self) -> &str;

    /// Whether it replaces text that it does not quote.
    fn is_blind(&self) -> bool;

    fn rewrite(&self, at: &Location, current: Option<&[u8]>, secrets: &Secrets) -> Result<Vec<u8>>;
}

/// What a tool call came to, for the model and for the user.
#[derive(Clone, Debug)]
pub struct Output {
    pub outcome: Outcome,
    pub content: Box<Content>,
    /// The journal cuts a long one, once it has masked it.
    pub summary: String,
    pub seen: Option<Box<Seen>>,
}

impl Output {
    pub fn ok(text: impl Into<String>, summary: impl Into<String>) -> Self {
        Self {
            outcome: Outcome::Ok,
            content: Content::text(text).into(),
            summary: summary.into(),
            seen: None,
        }
    }

    pub fn error(error: &anyhow::Error) -> Self {
        let text = format!("{error:#}");
        let summary = text.lines().next().unwrap_or_default().to_string();
        Self {
            outcome: Outcome::Error(summary.clone()),
            ..Self::ok(format!("Error: {text}"), summary)
        }
    }

    /// For a call that did not run, or not to its end.
    pub fn stopped(outcome: Outcome, text: impl Into<String>) -> Self {
        Self { summary: outcome.to_string(), outcome, ..Self::ok(text, "") }
    }
}

impl Invocation {
    pub fn parse(call: &ToolCall) -> Result<Self> {
        Ok(match call.name.as_str() {
            "read" => Self::Look(Box::new(arguments::<read::Read>(call)?)),
            "grep" => Self::Look(Box::new(arguments::<grep::Grep>(call)?)),
            "glob" => Self::Look(Box::new(arguments::<glob::Glob>(call)?)),
            "write" => Self::Change(Box::new(arguments::<write::Write>(call)?)),
            "edit" => Self::Change(Box::new(arguments::<edit::Edit>(call)?)),
            "bash" => Self::Command(arguments(call)?),
            name if name.starts_with(SERVER_TOOL_PREFIX) => Self::Server(argument_fields(call)?),
            other => {
                let names: Vec<String> = specs().into_iter().map(|spec| spec.name).collect();
                bail!(
                    "there is no tool `{}`; the tools are {}",
                    excerpt(other, 80),
                    names.join(", ")
                )
            }
        })
    }
}

/// A file as `read` gives it, or a folder as `glob` does.
pub fn contents(at: &Location, sight: &Sight) -> Result<Output> {
    let tool: &dyn Look =
        if at.path.is_dir() { &glob::Glob::default() } else { &read::Read::default() };
    tool.run(at, sight)
}

fn argument_fields(call: &ToolCall) -> Result<Map<String, Value>> {
    let raw = || {
        let end = call.arguments.floor_char_boundary(MAX_QUOTED_ARGUMENTS);
        format!("{}{}", &call.arguments[..end], if end < call.arguments.len() { "…" } else { "" })
    };
    let value = call.parse_arguments().map_err(|error| {
        anyhow!(
            "the arguments are not valid JSON ({error}); send the call again. You sent:\n{}",
            raw()
        )
    })?;
    let Value::Object(fields) = value else {
        bail!("the arguments must be an object. You sent:\n{}", raw())
    };
    Ok(fields)
}

fn arguments<T: DeserializeOwned>(call: &ToolCall) -> Result<T> {
    let mut fields = argument_fields(call)?;
    // Models spell "no value" as null, and some put numbers and flags in quotes.
    fields.retain(|_, value| !value.is_null());
    let schema =
        specs().into_iter().find(|spec| spec.name == call.name).map(|spec| spec.parameters);
    for (name, value) in &mut fields {
        let kind = schema.as_ref().and_then(|schema| schema["properties"][name]["type"].as_str());
        if let (Some("integer" | "boolean"), Some(text)) = (kind, value.as_str()) {
            *value = text.parse().unwrap_or_else(|_| value.clone());
        }
    }
    serde_json::from_value(fields.into())
        .with_context(|| format!("wrong arguments for {}", call.name))
}

/// `parameters` are names and JSON types; a name that ends in `?` is optional.
fn spec(name: &str, description: impl Into<String>, parameters: &[(&str, &str)]) -> ToolSpec {
    let properties =
        parameters.iter().map(|(name, kind)| (name.trim_end_matches('?'), json!({"type": kind})));
    let required = parameters.iter().map(|(name, _)| *name).filter(|name| !name.ends_with('?'));
    let parameters = json!({
        "type": "object",
        "properties": Value::from_iter(properties),
        "required": Value::from_iter(required),
    });
    ToolSpec { name: name.into(), description: description.into(), parameters }
}

/// One line of a file as text, masked and then cut to `limit` bytes.
fn clipped_line(line: &[u8], limit: usize, secrets: &Secrets) -> String {
    let line = secrets.mask_bytes(line);
    let mut text = String::from_utf8_lossy(&line[..line.len().min(limit + 4)]).into_owned();
    if line.len() > limit {
        text.truncate(text.floor_char_boundary(limit));
        text += &format!("{CLIPPED_LINE_MARK}{} bytes; see the rest with bash]", line.len());
    }
    text
}
