//! Named agents: Markdown files that give a subagent a role, and perhaps its own tools and model.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::{Survey, front_matter, is_about_its_folder, read_markdown};
use crate::config::{ToolFacts, ToolKind};
use crate::foreign::our_tool_name;
use crate::text::excerpt;

const LONGEST_DESCRIPTION: usize = 1_024;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NamedAgent {
    pub name: String,
    pub description: String,
    pub text: String,
    /// With no list, it has all of its parent's tools.
    pub tools: Option<Vec<String>>,
    pub denied_tools: Vec<String>,
    /// The agent is to use this model, or one like it.
    pub model: Option<String>,
    only_plans: bool,
}

impl NamedAgent {
    pub fn may_change_files(&self) -> bool {
        let reads = |tool: &String| {
            matches!(
                ToolKind::of(tool),
                Some(ToolKind::Read | ToolKind::Search | ToolKind::Fetch | ToolKind::WebSearch)
            )
        };
        let only_reads = |tools: &Vec<String>| tools.iter().all(reads);
        !self.only_plans && !self.tools.as_ref().is_some_and(only_reads)
    }
}

pub(super) fn find(survey: &mut Survey) -> Vec<NamedAgent> {
    let mut agents = Vec::<(NamedAgent, String)>::new();
    for folder in survey.folders("agents") {
        let files = survey.markdown_below(&folder.folder);
        survey
            .looked_at
            .extend(files.iter().cloned().chain([folder.folder.join("*"), folder.folder.clone()]));
        for path in files.into_iter().filter(|path| !is_about_its_folder(path)) {
            let file = survey.name_of(&path);
            match load(&path, folder.is_foreign, survey) {
                Ok(agent) => match agents.iter().find(|(earlier, _)| earlier.name == agent.name) {
                    Some((_, earlier)) => survey.inventory.leave_out(
                        &file,
                        format!("the agent {}", agent.name),
                        format!("{earlier} has that name"),
                    ),
                    None => {
                        survey.inventory.take(&file, format!("the agent {}", agent.name));
                        agents.push((agent, file));
                    }
                },
                Err(error) => survey
                    .inventory
                    .fault(&file, format!("the agent in {file} is left out: {error:#}")),
            }
        }
    }
    agents.sort_by(|a, b| a.0.name.cmp(&b.0.name));
    agents.into_iter().map(|(agent, _)| agent).collect()
}

fn load(path: &Path, is_foreign: bool, survey: &mut Survey) -> Result<NamedAgent> {
    let file = survey.name_of(path);
    let (mut front, text) = front_matter::split(&read_markdown(path)?)?;
    let description = excerpt(front.description.as_deref().unwrap_or(&text), LONGEST_DESCRIPTION);
    ensure!(!description.is_empty(), "it has neither a description nor any text");
    let mut translate = |names: Vec<String>| {
        let mut tools = Vec::new();
        for written in names {
            let (name, pattern) = written.split_once('(').unwrap_or((&written, ""));
            match our_tool_name(name) {
                Some(tool) => tools.push(tool.to_string()),
                None if is_foreign => survey.inventory.leave_out(
                    &file,
                    format!("the tool {name}"),
                    "crab has no such tool",
                ),
                None => bail!(
                    "there is no tool `{name}`; the tools are {} and mcp__SERVER__TOOL",
                    ToolFacts::names().join(", ")
                ),
            }
            if !pattern.is_empty() {
                survey.inventory.leave_out(
                    &file,
                    format!("the pattern in {written}"),
                    "an agent's list holds whole tools",
                );
            }
        }
        Ok(tools)
    };
    let tools = front
        .list("tools", true)
        .filter(|names| *names != ["*"])
        .map(&mut translate)
        .transpose()?;
    let denied_tools = translate(front.list("disallowedTools", true).unwrap_or_default())?;
    let mode = front.text("permissionMode");
    if let Some(mode) = mode.as_ref().filter(|&mode| mode != "plan" && mode != "default") {
        survey.inventory.leave_out(
            &file,
            format!("permissionMode {mode}"),
            "a subagent has no more rights than its parent",
        );
    }
    let model = front.model();
    front.account_for_rest(&file, &mut survey.inventory);
    Ok(NamedAgent {
        name: front
            .name
            .unwrap_or_else(|| path.file_stem().unwrap_or_default().display().to_string()),
        text: text.trim().into(),
        only_plans: mode.is_some_and(|mode| mode == "plan"),
        description,
        tools,
        denied_tools,
        model,
    })
}
