//! How to reach an MCP server, in `config.toml` or in a `.mcp.json`.

use std::collections::BTreeMap;
use std::env;
use std::num::NonZeroU32;

use anyhow::{Context, Result, anyhow};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::UserFile;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ServerSettings {
    pub command: Option<String>,
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub url: Option<String>,
    pub headers: BTreeMap<String, String>,
    pub timeout_seconds: Option<NonZeroU32>,
    pub disabled: bool,
}

impl ServerSettings {
    /// Other agents share the file, so keys that crab does not know are passed over.
    pub fn from_json(file: &UserFile) -> Result<BTreeMap<String, Self>> {
        #[derive(Deserialize)]
        struct Servers {
            #[serde(default, rename = "mcpServers", alias = "servers")]
            by_name: BTreeMap<String, Map<String, Value>>,
        }
        let servers: Servers =
            serde_json::from_str(&file.text).map_err(|error| anyhow!("{}: {error}", file.name))?;
        let entry = |(name, mut entry): (String, Map<String, Value>)| {
            entry.retain(|key, value| {
                !value.is_null()
                    && ["command", "args", "env", "url", "headers", "disabled"].contains(&&**key)
            });
            let settings = serde_json::from_value(entry.into())
                .with_context(|| format!("{}: the server {name}", file.name))?;
            Ok((name, settings))
        };
        servers.by_name.into_iter().map(entry).collect()
    }

    /// With each `${NAME}` and `${NAME:-default}` filled in from the environment.
    pub fn expanded(mut self) -> Result<Self> {
        let single = self.command.iter_mut().chain(&mut self.url);
        for text in single
            .chain(&mut self.args)
            .chain(self.env.values_mut())
            .chain(self.headers.values_mut())
        {
            *text = expand(text)?;
        }
        Ok(self)
    }
}

fn expand(mut text: &str) -> Result<String> {
    let mut expanded = String::new();
    while let Some((before, rest)) = text.split_once("${")
        && let Some((inside, after)) = rest.split_once('}')
    {
        let (name, default) = inside
            .split_once(":-")
            .map_or((inside, None), |(name, default)| (name, Some(default.into())));
        let value = env::var(name).ok().filter(|value| !value.is_empty()).or(default);
        expanded
            .extend([before, &value.with_context(|| format!("the variable {name} is not set"))?]);
        text = after;
    }
    Ok(expanded + text)
}
