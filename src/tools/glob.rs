use anyhow::Result;
use serde::Deserialize;

use super::walk::{self, Results};
use super::{Look, Output, Sight};
use crate::message::ToolSpec;
use crate::workspace::Location;

const MAX_FILES: usize = 500;

pub fn spec() -> ToolSpec {
    let description = format!(
        "List up to {MAX_FILES} files under `path` that match a pattern such as src/**/*.rs, \
         skipping ignored files. A pattern with no slash matches at any depth."
    );
    super::spec("glob", description, &[("pattern", "string"), ("path?", "string")])
}

#[derive(Default, Deserialize)]
pub struct Glob {
    pattern: String,
    #[serde(default)]
    path: String,
}

impl Look for Glob {
    fn path(&self) -> &str {
        &self.path
    }

    fn run(&self, at: &Location, sight: &Sight) -> Result<Output> {
        let mut results = Results::up_to(MAX_FILES);
        walk::files(at, Some(&self.pattern), sight)?
            .all(|path| results.push(&sight.project.place(path).shown));
        Ok(results.into_output("file"))
    }
}
