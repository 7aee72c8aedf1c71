use anyhow::{Context as _, Result, ensure};
use futures::future::LocalBoxFuture;
use serde::Deserialize;

use super::given::Given;
use super::{Action, Context, Plan, Tool, arguments};
use crate::config::{ToolFacts, ToolKind};
use crate::foreign::hook_dialect::UNNAMED_AGENT;
use crate::gate::Access;
use crate::message::{ToolCall, ToolSpec};
use crate::output::Output;
use crate::setup::NamedAgent;

pub struct Agent;

/// How a tool's context starts a child session.
pub trait Subagents: Send + Sync {
    fn named(&self) -> Vec<NamedAgent>;

    /// Returns the subagent's last reply.
    fn run<'a>(
        &'a self,
        prompt: &'a str,
        agent: Option<&'a NamedAgent>,
    ) -> LocalBoxFuture<'a, Result<Output>>;
}

#[derive(Deserialize)]
struct Arguments {
    prompt: String,
    name: Option<String>,
}

struct Delegation {
    prompt: String,
    agent: Option<NamedAgent>,
}

impl Tool for Agent {
    fn facts(&self) -> ToolFacts {
        ToolFacts { name: "agent", kind: ToolKind::Agent, subject: "prompt" }
    }

    fn spec(&self) -> ToolSpec {
        let description = "Give a self-contained job, such as a wide search, \
             to a subagent that sees only `prompt`, and get its last reply. \
             Unnamed ones only read, and run side by side.";
        arguments::spec(
            self.facts().name,
            description,
            &[("prompt", "string"), ("name?", "string")],
        )
    }

    fn take_up(&self, given: &mut Given, _: &Context) -> Result<()> {
        given.rename(&["task", "message"], "prompt")?;
        given.rename(&["subagent_type", "agent_type", "agent"], "name")?;
        if given.get("run_in_background").is_some_and(|it| it == false) {
            given.take("run_in_background");
        }
        Ok(())
    }

    fn plan(&self, call: &ToolCall, context: &Context) -> Result<Plan> {
        let Arguments { prompt, name } = arguments::parse(call)?;
        ensure!(
            !prompt.trim().is_empty(),
            "the prompt is empty; say all that the subagent needs to know"
        );
        let find = |name: String| {
            let agents = subagents(context)?.named();
            let names: String =
                agents.iter().map(|agent| format!(", or use {}", agent.name)).collect();
            let found = agents.into_iter().find(|agent| agent.name == name);
            found.with_context(|| format!("there is no agent `{name}`; leave the name out{names}"))
        };
        let agent = match name.filter(|name| !name.is_empty()) {
            // Commands that were written for another agent ask for its own ones by these names.
            Some(name)
                if [UNNAMED_AGENT, "general", "Explore", "explore", "Plan"].contains(&&*name) =>
            {
                find(name).ok()
            }
            name => name.map(find).transpose()?,
        };
        Ok(Plan::Action(Box::new(Delegation { prompt, agent })))
    }
}

impl Action for Delegation {
    fn access(&self) -> Access<'_> {
        Access::Agent(self.agent.as_ref().map(|agent| &*agent.name))
    }

    fn question(&self) -> (String, String) {
        ("Start a subagent?".into(), self.prompt.clone())
    }

    fn overlaps(&self) -> bool {
        !self.agent.as_ref().is_some_and(NamedAgent::may_change_files)
    }

    fn run<'a>(&'a self, context: &'a Context) -> LocalBoxFuture<'a, Result<Output>> {
        Box::pin(async { subagents(context)?.run(&self.prompt, self.agent.as_ref()).await })
    }
}

fn subagents(context: &Context) -> Result<&dyn Subagents> {
    context.subagents.as_deref().context("no subagent can be started here")
}
