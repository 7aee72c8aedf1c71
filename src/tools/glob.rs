use anyhow::Result;
use serde::Deserialize;

use super::reading::{self, Query};
use super::walk::{self, Results};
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

    fn plan(&self, call: &ToolCall, context: &Context) -> Result<Plan> {
        Ok(reading::plan(call, arguments::parse::<Listing>(call, &self.spec())?, context))
    }
}

#[derive(Default, Deserialize)]
pub struct Listing {
    pattern: String,
    #[serde(default)]
    path: String,
}

impl Query for Listing {
    fn path(&self) -> &str {
        &self.path
    }

    fn answer(&self, at: &Location, context: &Context) -> Result<Output> {
        let mut results = Results::up_to(MAX_FILES);
        walk::files(at, Some(&self.pattern), context)?
            .all(|path| results.push(&context.project.place(path).shown));
        Ok(results.into_output("file", at, context))
    }
}
