use std::io;
use std::path::Path;

use anyhow::Result;
use grep_regex::RegexMatcherBuilder;
use grep_searcher::{BinaryDetection, Searcher, SearcherBuilder, Sink, SinkContext, SinkMatch};
use serde::Deserialize;

use super::reading::{self, Query, clipped_line};
use super::walk::{self, Results};
use super::{Context, Plan, Tool, arguments};
use crate::change::Location;
use crate::config::{ToolFacts, ToolKind};
use crate::message::{ToolCall, ToolSpec};
use crate::output::Output;
use crate::sys;

const MAX_MATCHES: usize = 200;
const MAX_LINE_BYTES: usize = 400;
const MAX_CONTEXT_LINES: usize = 100;

pub struct Grep;

impl Tool for Grep {
    fn facts(&self) -> ToolFacts {
        ToolFacts { name: "grep", kind: ToolKind::Search, subject: "pattern" }
    }

    fn spec(&self) -> ToolSpec {
        let description = format!(
            "Search files under `path` for a regular expression, skipping ignored files. \
             `glob` filters by name. Gives up to {MAX_MATCHES} lines as path:line:text, \
             with `context` lines around each."
        );
        let parameters = [
            ("pattern", "string"),
            ("path?", "string"),
            ("glob?", "string"),
            ("ignore_case?", "boolean"),
            ("context?", "integer"),
        ];
        arguments::spec(self.facts().name, description, &parameters)
    }

    fn plan(&self, call: &ToolCall, context: &Context) -> Result<Plan> {
        Ok(reading::plan(call, arguments::parse::<Search>(call, &self.spec())?, context))
    }
}

#[derive(Deserialize)]
pub struct Search {
    pattern: String,
    #[serde(default)]
    path: String,
    glob: Option<String>,
    #[serde(default)]
    ignore_case: bool,
    #[serde(default)]
    context: usize,
}

/// Takes the lines that are found in one file.
struct Found<'a> {
    name: &'a str,
    results: &'a mut Results,
    context: &'a Context,
    /// This is the file, until it has been looked at for secrets.
    unread: Option<&'a Path>,
}

impl Query for Search {
    fn path(&self) -> &str {
        &self.path
    }

    fn answer(&self, at: &Location, context: &Context) -> Result<Output> {
        let matcher = RegexMatcherBuilder::new()
            .multi_line(true)
            .crlf(true)
            .case_insensitive(self.ignore_case)
            .line_terminator(Some(b'\n'))
            .build(&self.pattern)?;
        let around = self.context.min(MAX_CONTEXT_LINES);
        let mut searcher = SearcherBuilder::new()
            .binary_detection(BinaryDetection::quit(0))
            .heap_limit(Some(sys::MAX_FILE_BYTES as usize))
            .before_context(around)
            .after_context(around)
            .build();
        let mut results = Results::up_to(MAX_MATCHES);
        for path in walk::files(at, self.glob.as_deref(), context)? {
            let file = context.project.place(path);
            let found = Found {
                name: &file.shown,
                results: &mut results,
                context,
                unread: Some(&file.path),
            };
            if let Err(error) = searcher.search_path(&matcher, &file.path, found) {
                results.push(&format!("{}: not searched: {error}", file.shown));
            }
            if results.is_full() {
                break;
            }
        }
        let mut output = results.into_output("match", at, context);
        if around < self.context {
            output.footnotes.push(format!("`context` is at most {around}."));
        }
        Ok(output)
    }
}

impl Found<'_> {
    fn line(&mut self, mark: char, number: Option<u64>, bytes: &[u8]) -> String {
        if let Some(path) = self.unread.take() {
            self.context.look_at(path);
        }
        let text = clipped_line(bytes.trim_ascii_end(), MAX_LINE_BYTES, &self.context.secrets);
        format!("{}{mark}{}{mark}{text}", self.name, number.unwrap_or(0))
    }
}

impl Sink for Found<'_> {
    type Error = io::Error;

    fn matched(&mut self, _: &Searcher, found: &SinkMatch) -> io::Result<bool> {
        let line = self.line(':', found.line_number(), found.bytes());
        Ok(self.results.push(&line))
    }

    fn context(&mut self, _: &Searcher, near: &SinkContext) -> io::Result<bool> {
        let line = self.line('-', near.line_number(), near.bytes());
        Ok(self.results.push_uncounted(&line))
    }
}
