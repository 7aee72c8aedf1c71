use anyhow::Result;
use grep_regex::RegexMatcherBuilder;
use grep_searcher::{BinaryDetection, SearcherBuilder, sinks};
use serde::Deserialize;

use super::reading::{self, Query, clipped_line};
use super::walk::{self, Results};
use super::{Context, Output, Plan, Tool, arguments};
use crate::message::{ToolCall, ToolSpec};
use crate::workspace::{Location, files};

const MAX_MATCHES: usize = 200;
const MAX_LINE_BYTES: usize = 400;

pub struct Grep;

impl Tool for Grep {
    fn spec(&self) -> ToolSpec {
        let description = format!(
            "Search files under `path` for a regular expression, skipping ignored files. \
         `glob` filters by name. Gives up to {MAX_MATCHES} lines as path:line:text."
        );
        arguments::spec(
            "grep",
            description,
            &[("pattern", "string"), ("path?", "string"), ("glob?", "string")],
        )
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
}

impl Query for Search {
    fn path(&self) -> &str {
        &self.path
    }

    fn answer(&self, at: &Location, context: &Context) -> Result<Output> {
        let matcher = RegexMatcherBuilder::new()
            .multi_line(true)
            .crlf(true)
            .line_terminator(Some(b'\n'))
            .build(&self.pattern)?;
        let mut searcher = SearcherBuilder::new()
            .binary_detection(BinaryDetection::quit(0))
            .heap_limit(Some(files::MAX_FILE_BYTES as usize))
            .build();
        let mut results = Results::up_to(MAX_MATCHES);
        for path in walk::files(at, self.glob.as_deref(), context)? {
            let file = context.project.place(path);
            let sink = sinks::Bytes(|number, line: &[u8]| {
                let line = clipped_line(line.trim_ascii_end(), MAX_LINE_BYTES, &context.secrets);
                Ok(results.push(&format!("{}:{number}:{line}", file.shown)))
            });
            if let Err(error) = searcher.search_path(&matcher, &file.path, sink) {
                results.push(&format!("{}: not searched: {error}", file.shown));
            }
            if results.is_full() {
                break;
            }
        }
        Ok(results.into_output("match"))
    }
}
