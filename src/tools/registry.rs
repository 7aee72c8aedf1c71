//! Every tool that a session can call.

use std::sync::Arc;

use anyhow::{Result, bail};
use serde_json::Value;

use super::{Context, Plan, Tool, agent, arguments, bash, edit, fetch, glob, grep, read, write};
use crate::message::{ToolCall, ToolSpec};
use crate::text::{excerpt, first_few};

#[derive(Clone)]
pub struct Registry {
    tools: Vec<Arc<dyn Tool>>,
}

impl Default for Registry {
    /// The order is part of the cached prefix, so a new tool goes last.
    fn default() -> Self {
        Self { tools: Vec::new() }
            .with(read::Read)
            .with(write::Write)
            .with(edit::Edit)
            .with(bash::Bash)
            .with(grep::Grep)
            .with(glob::Glob)
            .with(agent::Agent)
            .with(fetch::Fetch)
    }
}

impl Registry {
    pub fn with(mut self, tool: impl Tool + 'static) -> Self {
        self.tools.push(Arc::new(tool));
        self
    }

    /// The servers' tools are not among these, since they come and go.
    pub fn specs(&self) -> Vec<ToolSpec> {
        self.tools.iter().map(|tool| tool.spec()).collect()
    }

    /// Returns what to tell the model, if the call has arguments that its tool does not take.
    pub fn unknown_arguments(&self, call: &ToolCall) -> Option<String> {
        let spec = self.tools.iter().map(|tool| tool.spec()).find(|spec| spec.name == call.name)?;
        let (known, given) =
            (spec.parameters["properties"].as_object()?, arguments::fields(call).ok()?);
        let is_unknown =
            |(name, value): &(&String, &Value)| !known.contains_key(*name) && !value.is_null();
        let unknown: Vec<_> = given
            .iter()
            .filter(is_unknown)
            .map(|(name, _)| format!("`{}`", excerpt(name, 40)))
            .collect();
        let known = || known.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
        (!unknown.is_empty()).then(|| {
            format!(
                "Unknown, and so ignored: {}. {} takes only {}.",
                first_few(&unknown, 5),
                call.name,
                known()
            )
        })
    }

    pub fn plan(&self, call: &ToolCall, context: &Context) -> Result<Plan> {
        if let Some(tool) = self.tools.iter().find(|tool| tool.spec().name == call.name) {
            return tool.plan(call, context);
        }
        let names: Vec<String> = self.specs().into_iter().map(|spec| spec.name).collect();
        bail!("there is no tool `{}`; the tools are {}", excerpt(&call.name, 80), names.join(", "))
    }
}
