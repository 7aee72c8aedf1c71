//! Named agents: Markdown files that give a subagent a role, and perhaps its own tools and model.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::store::CRAB_FOLDER;
use super::{Project, front_matter};
use crate::config::{Home, ModelName, SERVER_TOOL_PREFIX, TOOLS, UserFile};
use crate::text::excerpt;

const LONGEST_DESCRIPTION: usize = 1_024;
const READING_TOOLS: [&str; 3] = ["read", "grep", "glob"];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NamedAgent {
    pub name: String,
    pub description: String,
    pub text: String,
    /// With no list, it has all of its parent's tools.
    pub tools: Option<Vec<String>>,
    pub model: Option<ModelName>,
}

impl NamedAgent {
    pub fn may_change_files(&self) -> bool {
        let only_reads =
            |tools: &Vec<String>| tools.iter().all(|tool| READING_TOOLS.contains(&&**tool));
        !self.tools.as_ref().is_some_and(only_reads)
    }
}

/// Returns the agents in order of name, and a warning for each file that cannot be used. The project's
/// hide the user's own of the same name.
pub fn named_agents(project: &Project, home: &Home) -> (Vec<NamedAgent>, Vec<String>) {
    let mut owners = vec![
        project.root.join(CRAB_FOLDER),
        project.main_root.join(CRAB_FOLDER),
        home.folder().into(),
    ];
    owners.dedup();
    let (mut agents, mut warnings) = (Vec::<NamedAgent>::new(), Vec::new());
    for owner in owners {
        let entries = fs::read_dir(owner.join("agents")).into_iter().flatten().flatten();
        let mut files: Vec<PathBuf> =
            entries.map(|entry| entry.path()).filter(|path| is_markdown(path)).collect();
        files.sort();
        for file in files {
            match load(&file) {
                Ok(agent) if agents.iter().any(|other| other.name == agent.name) => {}
                Ok(agent) => agents.push(agent),
                Err(error) => {
                    warnings.push(format!("the agent in {} is left out: {error:#}", file.display()))
                }
            }
        }
    }
    agents.sort_by(|a, b| a.name.cmp(&b.name));
    (agents, warnings)
}

fn is_markdown(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "md")
}

fn load(path: &Path) -> Result<NamedAgent> {
    ensure!(is_markdown(&path.canonicalize()?), "it is a link to something other than Markdown");
    let file = UserFile::read(path)?.context("it has gone")?;
    file.encoding_warning().map_or(Ok(()), |warning| Err(anyhow!(warning)))?;
    let (front, text) = front_matter::split_reading(&file, &["tools", "model"])?;
    let (front, text) = (front.unwrap_or_default(), text.trim().to_string());
    let description = excerpt(front.description.as_deref().unwrap_or(&text), LONGEST_DESCRIPTION);
    ensure!(!description.is_empty(), "it has neither a description nor any text");
    let model = front.model.filter(|model| model != "inherit").map(|model| model.parse());
    Ok(NamedAgent {
        name: front
            .name
            .unwrap_or_else(|| path.file_stem().unwrap_or_default().display().to_string()),
        tools: tools_in(&front.tools)?,
        model: model.transpose().map_err(anyhow::Error::msg::<String>)?,
        description,
        text,
    })
}

/// Tools are written as a list, or on one line with commas or spaces between them.
fn tools_in(written: &Value) -> Result<Option<Vec<String>>> {
    let names: Vec<&str> = match written {
        Value::Null => return Ok(None),
        Value::String(line) => line.split([',', ' ']).filter(|name| !name.is_empty()).collect(),
        Value::Array(items) if let Some(names) = items.iter().map(Value::as_str).collect() => names,
        _ => bail!("write its tools as a list, such as `tools: read, grep`"),
    };
    let checked = |name: &str| match name.to_lowercase() {
        _ if name.starts_with(SERVER_TOOL_PREFIX) => Ok(name.into()),
        known if TOOLS.contains(&&*known) => Ok(known),
        _ => bail!(
            "there is no tool `{name}`; the tools are {} and mcp__SERVER__TOOL",
            TOOLS.join(", ")
        ),
    };
    names.into_iter().map(checked).collect::<Result<_>>().map(Some)
}
