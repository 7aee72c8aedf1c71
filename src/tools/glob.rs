use anyhow::Result;
use serde::Deserialize;

use super::filter::{self, NameFilter};
use super::given::Given;
use super::reading::{self, Query};
use super::walk::{Files, Results};
use super::{Context, Plan, Tool, arguments};
use crate::change::Location;
use crate::config::{ToolFacts, ToolKind};
use crate::message::{ToolCall, ToolSpec};
use crate::output::Output;

const MAX_FILES: usize = 500;

pub struct Glob;

impl Tool for Glob {
    fn facts(&self) -> ToolFacts {
        ToolFacts { name: "glob", kind: ToolKind::Search, subject: "pattern" }
    }

    fn spec(&self) -> ToolSpec {
        let description = format!(
            "List up to {MAX_FILES} files under `path` that match a pattern such as src/**/*.rs, \
         skipping ignored files. A pattern with no slash matches at any depth."
        );
        arguments::spec(
            self.facts().name,
            description,
            &[("pattern", "string"), ("path?", "string")],
        )
    }

    fn unlisted(&self) -> &'static [(&'static str, &'static str)] {
        &[("limit", "integer")]
    }

    fn take_up(&self, given: &mut Given, context: &Context) -> Result<()> {
        given.rename(&["glob", "glob_pattern"], "pattern")?;
        given.rename(&["head_limit"], "limit")?;
        filter::take_up(given, "pattern", context)
    }

    fn plan(&self, call: &ToolCall, context: &Context) -> Result<Plan> {
        Ok(reading::plan(call, arguments::parse::<Listing>(call)?, context))
    }
}

#[derive(Default, Deserialize)]
pub struct Listing {
    pattern: String,
    #[serde(default)]
    path: String,
    limit: Option<usize>,
}

impl Query for Listing {
    fn path(&self) -> &str {
        &self.path
    }

    fn answer(&self, at: &Location, context: &Context) -> Result<Output> {
        let files = Files::new(at, NameFilter::new(&self.pattern, None, &at.path)?, context)?;
        let limit = self.limit.filter(|&limit| limit > 0).unwrap_or(MAX_FILES);
        let mut results = Results::up_to(limit.min(MAX_FILES));
        files.paths().all(|path| results.push(&context.project.place(path).shown));
        Ok(results.into_output("file", || files.left_out()))
    }
}
