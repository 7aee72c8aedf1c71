//! A JSON Schema that a turn's last reply must satisfy.

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use boon::{Compiler, SchemaIndex, Schemas};
use serde_json::Value;

use crate::config::UserFile;
use crate::text::excerpt;

const LONGEST_COMPLAINT: usize = 2_000;
/// The validator wants an address for the schema, and puts it in its messages.
const ADDRESS: &str = "file:///schema";

pub struct ReplySchema {
    source: Value,
    compiled: Schemas,
    root: SchemaIndex,
}

impl ReplySchema {
    /// The model is asked no more than this often, the first time included.
    pub const MOST_ATTEMPTS: u32 = 5;

    pub fn read(path: &Path) -> Result<Self> {
        let file = UserFile::read(path)?
            .with_context(|| format!("there is no file {}", path.display()))?;
        let source: Value = file.parse_json()?;
        let mut compiler = Compiler::new();
        let mut compiled = Schemas::new();
        // The model is sent this file alone, so it could not follow a reference to another.
        compiler.use_loader(Box::new(boon::SchemeUrlLoader::new()));
        let refuse = |error| {
            anyhow!("{} is no JSON Schema that stands by itself: {error:#}", path.display())
        };
        compiler.add_resource(ADDRESS, source.clone()).map_err(refuse)?;
        let root = compiler.compile(ADDRESS, &mut compiled).map_err(refuse)?;
        Ok(Self { source, compiled, root })
    }

    pub fn instruction(&self) -> String {
        format!(
            "The last reply of this turn is read by a program. \
             It must be only JSON that satisfies this schema:\n{}",
            self.source
        )
    }

    /// Returns the JSON in a reply, which models often put in a code block, or else what is wrong
    /// with it.
    pub fn check<'a>(&self, reply: &'a str) -> Result<&'a str, String> {
        let whole = reply.trim();
        let in_block = || {
            let (_, rest) = whole.split_once("```")?.1.split_once('\n')?;
            Some(rest.rsplit_once("```")?.0.trim())
        };
        let json = if whole.parse::<Value>().is_ok() { whole } else { in_block().unwrap_or(whole) };
        let value: Value = json.parse().map_err(|error| format!("it is not JSON: {error}"))?;
        let checked = self.compiled.validate(&value, self.root);
        checked.map(|()| json).map_err(|error| {
            let causes: Vec<String> = error.causes.iter().map(ToString::to_string).collect();
            excerpt(
                &if causes.is_empty() { error.to_string() } else { causes.join("; ") },
                LONGEST_COMPLAINT,
            )
        })
    }
}
