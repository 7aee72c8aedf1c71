//! Two fixed tools that find and call the servers' tools, when those are too many for every
//! request.

use anyhow::{Context as _, Result};
use futures::FutureExt;
use futures::future::{LocalBoxFuture, join_all};
use serde::Deserialize;
use serde_json::{Value, json};

use super::server::McpServer;
use super::{Servers, results};
use crate::config::SERVER_TOOL_PREFIX;
use crate::gate::Access;
use crate::message::{Content, ToolCall, ToolSpec};
use crate::output::Output;
use crate::text::first_few;
use crate::tools::{Action, Context, arguments};

pub const FIND: &str = "mcp__find";
pub const CALL: &str = "mcp__call";
pub const LOOKUP_TOOLS: [&str; 2] = [FIND, CALL];
const MOST_DEFINITIONS: usize = 5;
const MOST_NAMES: usize = 300;

pub struct Search {
    pub servers: Servers,
    pub query: String,
}

pub fn specs() -> Vec<ToolSpec> {
    let find = "Search the MCP servers' tools by keywords or name, and get their definitions. \
         An empty query lists all names.";
    let call = "Call a tool that mcp__find gave, with `arguments` as the text of a JSON object.";
    vec![
        arguments::spec(FIND, find, &[("query", "string")]),
        arguments::spec(CALL, call, &[("name", "string"), ("arguments?", "string")]),
    ]
}

/// Returns the call that a call of `mcp__call` stands for, so that rules and hooks see the real
/// tool.
pub fn unwrapped(call: &ToolCall) -> Result<ToolCall> {
    #[derive(Deserialize)]
    struct Arguments {
        name: String,
        #[serde(default)]
        arguments: Value,
    }
    let Arguments { name, arguments } = arguments::parse(call)?;
    let name = Some(name).filter(|name| name.starts_with(SERVER_TOOL_PREFIX) && name != CALL);
    let arguments = match arguments {
        Value::Null => String::new(),
        Value::String(text) => text,
        other => other.to_string(),
    };
    Ok(ToolCall {
        name: name.context("`name` must be a tool that mcp__find gave")?,
        arguments,
        ..call.clone()
    })
}

impl Search {
    /// A word in a tool's name counts for more than one in its description.
    fn answer(&self) -> String {
        let query = self.query.to_lowercase();
        let words: Vec<&str> =
            query.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
        let score = |tool: &ToolSpec| {
            let name = tool.name.to_lowercase();
            let description = tool.description.to_lowercase();
            let of_word = |word: &&str| {
                let is_part = name.split(['_', '-']).any(|part| part == *word);
                2 * usize::from(is_part)
                    + 2 * usize::from(name.contains(word))
                    + usize::from(description.contains(word))
            };
            words.iter().map(of_word).sum::<usize>()
                + 100
                    * usize::from(
                        !words.is_empty() && name.ends_with(&format!("__{}", query.trim()))
                            || name == query.trim(),
                    )
        };
        let mut tools: Vec<(usize, ToolSpec)> = self
            .servers
            .all
            .iter()
            .filter_map(McpServer::specs)
            .flatten()
            .map(|it| (score(&it), it))
            .collect();
        tools.sort_by_key(|(score, _)| std::cmp::Reverse(*score));
        let found = tools.partition_point(|(score, _)| *score > 0);
        let (best, rest) = if found > 0 {
            tools[..found].split_at(found.min(MOST_DEFINITIONS))
        } else {
            (&[][..], &tools[..])
        };
        let mut lines: Vec<String> = best.iter().map(|(_, tool)| json!(tool).to_string()).collect();
        let names: Vec<&str> = rest.iter().map(|(_, tool)| &*tool.name).collect();
        let (lead, most) = if found > 0 {
            ("Others that match", MOST_NAMES / 10)
        } else {
            ("The tools are", MOST_NAMES)
        };
        if !names.is_empty() {
            lines.push(format!("{lead}: {}", first_few(&names, most)));
        }
        let absent = self.servers.all.iter().filter(|server| server.offer().is_none());
        lines.extend(absent.map(|server| {
            format!("The server {} is not running, so its tools are missing.", server.name)
        }));
        lines.join("\n")
    }
}

impl Action for Search {
    fn access(&self) -> Access<'_> {
        Access::Harmless("a search of the tools")
    }

    fn question(&self) -> (String, String) {
        ("Search the servers' tools?".into(), self.query.clone())
    }

    fn run<'a>(&'a self, context: &'a Context) -> LocalBoxFuture<'a, Result<Output>> {
        async {
            self.servers.revive_all(context).await;
            context
                .cancel
                .run_until_cancelled(join_all(self.servers.all.iter().map(McpServer::started)))
                .await;
            Ok(results::bounded(Content::text(self.answer()), context))
        }
        .boxed_local()
    }
}
