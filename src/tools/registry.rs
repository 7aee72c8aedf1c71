//! Every tool that a session can call.

use anyhow::{Result, bail};
use serde_json::Value;

use super::given::Given;
use super::{BUILT_IN, Context, Means, Plan, Tool, arguments, patch};
use crate::config::{ToolFacts, ToolKind};
use crate::message::{ToolCall, ToolSpec};
use crate::text::excerpt;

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

    /// Returns the tools that the model is shown. It can call the others too, since its history may
    /// be another model's. The servers' tools are not among these, since they come and go.
    pub fn specs(&self, means: Means) -> Vec<ToolSpec> {
        self.tools.iter().filter(|tool| tool.is_offered(means)).map(|tool| tool.spec()).collect()
    }

    /// Returns the call in crab's own names, which is how hooks, the gate and the tool see it. It
    /// fails if some of the call's meaning would be lost.
    pub fn translate(&self, call: &ToolCall, context: &Context) -> Result<ToolCall> {
        let meant = ToolFacts::meant_by(&call.name).map_or(&*call.name, |facts| facts.name);
        let Some(mut tool) = self.find(meant) else { return Ok(call.clone()) };
        let written = arguments::fields(call)?;
        let mut given = Given::new(written.clone())?;
        if tool.facts().kind == ToolKind::Shell && patch::take_from_shell(&mut given)? {
            tool = &patch::ApplyPatch;
        }
        tool.take_up(&mut given, context)?;

        let spec = tool.spec();
        let mut known = Vec::new();
        for (name, schema) in spec.parameters["properties"].as_object().into_iter().flatten() {
            known.push((&**name, schema["type"].as_str().unwrap_or_default()));
        }
        let listed = known.len();
        known.extend(tool.unlisted());
        let fields = given.finish(&spec.name, &known, listed)?;
        let mut translated = ToolCall { name: spec.name, ..call.clone() };
        if fields != written {
            translated.arguments = Value::Object(fields).to_string();
        }
        Ok(translated)
    }

    /// The call must have been translated.
    pub fn plan(&self, call: &ToolCall, context: &Context) -> Result<Plan> {
        if let Some(tool) = self.find(&call.name) {
            return tool.plan(call, context);
        }
        let names: Vec<String> = self.specs(context.means).into_iter().map(|it| it.name).collect();
        bail!("there is no tool `{}`; the tools are {}", excerpt(&call.name, 80), names.join(", "))
    }

    fn find(&self, name: &str) -> Option<&'static dyn Tool> {
        self.tools.iter().copied().find(|tool| tool.facts().name == name)
    }
}
