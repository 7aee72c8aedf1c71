use anyhow::Result;
use grep_regex::RegexMatcherBuilder;
use grep_searcher::{BinaryDetection, SearcherBuilder, sinks};
use serde::Deserialize;

use super::walk::{self, Results};
use super::{Look, Output, Sight, clipped_line};
use crate::message::ToolSpec;
use crate::workspace::{Location, files};

const MAX_MATCHES: usize = 200;
const MAX_LINE_BYTES: usize = 400;

pub fn spec() -> ToolSpec {
    let description = format!(
        "Search files under `path` for a regular expression, skipping ignored files. \
         `glob` filters by name. Gives up to {MAX_MATCHES} lines as path:line:text."
    );
    super::spec(
        "grep",
        description,
        &[("pattern", "string"), ("path?", "string"), ("glob?", "string")],
    )
}

#[derive(Deserialize)]
pub struct Grep {
    pattern: String,
    #[serde(default)]
    path: String,
    glob: Option<String>,
}

impl Look for Grep {
    fn path(&self) -> &str {
        &self.path
    }

    fn run(&self, at: &Location, sight: &Sight) -> Result<Output> {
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
        for path in walk::files(at, self.glob.as_deref(), sight)? {
            let file = sight.project.place(path);
            let sink = sinks::Bytes(|number, line: &[u8]| {
                let line = clipped_line(line.trim_ascii_end(), MAX_LINE_BYTES, &sight.secrets);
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
