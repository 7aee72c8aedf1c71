//! A provider's own web search, as a call of its own: its request, and what its reply has found.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::config::Wire;
use crate::message::Block;

pub(super) const SYSTEM: &str = "Search the web for what the user asks. Answer briefly from what \
    you find, with exact names, versions and figures.";
/// In a search's reply, a block of the provider's own tool is kept whole under this key.
pub(super) const SERVER_BLOCK: &str = "server";
const MOST_SEARCHES: u32 = 5;
const MOST_SOURCES: usize = 20;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SearchShape {
    /// The provider has paused after this much of its reply, and wants it back to go on.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub paused: Vec<Block>,
}

#[derive(Debug, Default)]
pub struct WebFindings {
    pub text: String,
    /// Each is an address and its title. Those that the text cites come first.
    pub sources: IndexMap<String, String>,
    pub errors: Vec<String>,
    pub has_searched: bool,
    pub is_unfinished: bool,
}

pub(super) fn tools(wire: Wire) -> Value {
    match wire {
        Wire::Anthropic => {
            let kind = "web_search_20250305";
            json!([{"type": kind, "name": "web_search", "max_uses": MOST_SEARCHES}])
        }
        _ => json!([{"type": "web_search"}]),
    }
}

/// Counts the Responses wire's searches. Opening a page, or looking in one, is not charged for.
pub(super) fn count_searches(blocks: &[Block]) -> usize {
    let is_search = |item: &&Value| {
        item["type"] == "web_search_call"
            && item["action"]["type"].as_str().is_none_or(|action| action == "search")
    };
    blocks.iter().filter_map(server_block).filter(is_search).count()
}

fn server_block(block: &Block) -> Option<&Value> {
    let Block::Reasoning { opaque, .. } = block else { return None };
    opaque.get(SERVER_BLOCK)
}

impl WebFindings {
    pub fn of(blocks: &[Block]) -> Self {
        let mut findings = Self::default();
        let mut cited = Vec::new();
        let mut found = Vec::new();
        for block in blocks {
            if let Some(own) = server_block(block) {
                findings.has_searched = true;
                // What it says before a search is only that it is going to search.
                findings.text.clear();
                found.extend(items(&own["content"]));
                found.extend(items(&own["action"]["sources"]));
                findings.errors.extend(own["content"]["error_code"].as_str().map(String::from));
                if own["status"] == "failed" {
                    findings.errors.push("the provider gives no reason".into());
                }
            } else if let Block::Text { text, opaque } = block {
                findings.text += text;
                cited.extend(items(&opaque["citations"]));
                cited.extend(items(&opaque["content"]).flat_map(|it| items(&it["annotations"])));
            }
        }
        for source in cited.into_iter().chain(found) {
            if let Some(url) = source["url"].as_str()
                && findings.sources.len() < MOST_SOURCES
            {
                let title = source["title"].as_str().unwrap_or_default();
                findings.sources.entry(url.into()).or_insert(title.into());
            }
        }
        findings
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
