use anyhow::{Context as _, Result, ensure};
use futures::FutureExt;
use futures::future::LocalBoxFuture;
use serde::Deserialize;
use tokio::sync::oneshot;

use super::given::Given;
use super::{Action, Context, Means, Plan, Tool, WebQuery, arguments};
use crate::config::{ToolFacts, ToolKind};
use crate::gate::Access;
use crate::log::Outcome;
use crate::message::{ToolCall, ToolSpec};
use crate::output::{MAX_OUTPUT_BYTES, Output};
use crate::provider::WebFindings;
use crate::text::figures;

const LONGEST_QUERY: usize = 2_000;

pub struct WebSearch;

#[derive(Deserialize)]
struct Search {
    query: String,
}

impl Tool for WebSearch {
    fn facts(&self) -> ToolFacts {
        ToolFacts { name: "web_search", kind: ToolKind::WebSearch, subject: "query" }
    }

    fn spec(&self) -> ToolSpec {
        let description = "Search the web, and get an answer with its sources.";
        arguments::spec(self.facts().name, description, &[("query", "string")])
    }

    fn is_offered(&self, means: Means) -> bool {
        means.can_search
    }

    fn take_up(&self, given: &mut Given, _: &Context) -> Result<()> {
        given.rename(&["q", "search_term"], "query")?;
        given.pass_over(&["num_results", "max_results"]);
        for (name, operator) in [("allowed_domains", "site:"), ("blocked_domains", "-site:")] {
            let Some(domains) = given.take(name) else { continue };
            let domains: Vec<String> = serde_json::from_value(domains)
                .with_context(|| format!("`{name}` must be a list of names"))?;
            let mut query = given.text("query").unwrap_or_default().to_string();
            for (at, domain) in domains.iter().enumerate() {
                let joint = if at > 0 && name == "allowed_domains" { " OR " } else { " " };
                query.extend([joint, operator, domain]);
            }
            given.set("query", query);
        }
        Ok(())
    }

    fn plan(&self, call: &ToolCall, context: &Context) -> Result<Plan> {
        ensure!(context.means.can_search, "this provider has no web search; use fetch");
        let search: Search = arguments::parse(call)?;
        ensure!(!search.query.trim().is_empty(), "the query is empty");
        ensure!(search.query.len() <= LONGEST_QUERY, "a query can have {LONGEST_QUERY} bytes");
        ensure!(context.secrets.count_in(search.query.as_bytes()) == 0, "the query holds a key");
        Ok(Plan::Action(Box::new(search)))
    }
}

impl Action for Search {
    fn access(&self) -> Access<'_> {
        Access::WebSearch
    }

    fn question(&self) -> (String, String) {
        ("Search the web for this?".into(), self.query.clone())
    }

    fn run<'a>(&'a self, context: &'a Context) -> LocalBoxFuture<'a, Result<Output>> {
        async move {
            let search_web = context.search_web.as_ref().context("no search can be made here")?;
            let (answer, answered) = oneshot::channel();
            search_web(WebQuery { query: self.query.clone(), answer });
            match answered.await {
                Ok(findings) => output(findings?),
                Err(_) => Ok(Output::stopped(Outcome::Aborted, "The user aborted the search.")),
            }
        }
        .boxed_local()
    }
}

fn output(findings: WebFindings) -> Result<Output> {
    let WebFindings { mut text, sources, errors, has_searched, is_unfinished } = findings;
    // Its words would be from memory, and pass for what the web says.
    ensure!(has_searched, "the provider made no search");
    ensure!(errors.is_empty() || !sources.is_empty(), "the search failed: {}", errors.join(", "));
    text.truncate(text.floor_char_boundary(MAX_OUTPUT_BYTES));
    text += if sources.is_empty() { "\n\nIt names no source." } else { "\n\nSources:" };
    for (url, title) in &sources {
        text += &format!("\n- {title} <{url}>");
    }
    let mut output = Output::ok(text.trim_start(), figures::plural(sources.len() as u64, "source"));
    if !errors.is_empty() {
        output.footnotes.push(format!("A search failed: {}.", errors.join(", ")));
    }
    if is_unfinished {
        output.footnotes.push("The answer was stopped before its end.".into());
    }
    Ok(output)
}
