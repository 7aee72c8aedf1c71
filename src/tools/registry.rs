//! Every tool that a session can call.

use anyhow::{Result, bail};
use serde_json::Value;

use super::{BUILT_IN, Context, Plan, Tool, arguments};
use crate::message::{ToolCall, ToolSpec};
use crate::text::{excerpt, first_few};

#[derive(Clone)]
pub struct Registry {
    tools: Vec<&'static dyn Tool>,
}

impl Default for Registry {
    fn default() -> Self {
        Self { tools: BUILT_IN.to_vec() }
    }
}

impl Registry {
    #[cfg(test)]
    pub fn with(mut self, tool: &'static dyn Tool) -> Self {
        self.tools.push(tool);
        self
    }

    /// The servers' tools are not among these, since they come and go.
    pub fn specs(&self) -> Vec<ToolSpec> {
        self.tools.iter().map(|tool| tool.spec()).collect()
    }

    /// Returns what to tell the model, if the call has arguments that its tool does not take.
    pub fn unknown_arguments(&self, call: &ToolCall) -> Option<String> {
        let spec = self.find(call)?.spec();
        let known = spec.parameters["properties"].as_object()?;
        let given = arguments::fields(call).ok()?;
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
        if let Some(tool) = self.find(call) {
            return tool.plan(call, context);
        }
        let names: Vec<String> = self.specs().into_iter().map(|spec| spec.name).collect();
        bail!("there is no tool `{}`; the tools are {}", excerpt(&call.name, 80), names.join(", "))
    }

    fn find(&self, call: &ToolCall) -> Option<&dyn Tool> {
        self.tools.iter().copied().find(|tool| tool.facts().name == call.name)
    }
}
