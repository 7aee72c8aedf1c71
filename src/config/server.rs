//! How to reach an MCP server.

use std::collections::BTreeMap;
use std::env;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Deserialize;

use super::credentials;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ServerSettings {
    /// The program of a server over stdio. Default: none.
    pub command: Option<String>,
    /// Its arguments. Default: none.
    pub args: Vec<String>,
    /// Its variables. It gets a provider's key only if this names it. Default: none.
    pub env: BTreeMap<String, String>,
    /// The address of a server over streamable HTTP. Default: none.
    pub url: Option<String>,
    /// Headers for each request to it. Default: none.
    pub headers: BTreeMap<String, String>,
    /// How long a call may take. Default: `120`.
    pub timeout_seconds: Option<NonZeroU32>,
    /// How long its start may take. Default: `120`.
    pub start_timeout_seconds: Option<NonZeroU32>,
    /// Leave it off. Default: `false`.
    pub disabled: bool,
    /// The folder that it starts in. Default: where crab started, or the project's folder for a
    /// server from another agent's file.
    pub cwd: Option<String>,
    /// Offer only these tools. Default: all.
    pub enabled_tools: Option<Vec<String>>,
    /// Do not offer these tools. Default: none.
    pub disabled_tools: Vec<String>,
    /// For signing in to a server that does not register clients by itself.
    pub oauth: OAuthSettings,
}

/// A server that does not register clients by itself has given the user these.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct OAuthSettings {
    /// The client id that you were given. Default: none.
    pub client_id: Option<String>,
    /// The port of this machine that the browser comes back to. Default: any free one.
    pub callback_port: Option<u16>,
}

impl ServerSettings {
    /// Returns its command line, and the folder that the line's paths start from. A server over
    /// HTTP has neither.
    pub fn line_in(&self, root: &Path) -> Option<(String, PathBuf)> {
        let line = format!("{} {}", self.command.as_ref()?, self.args.join(" "));
        Some((line, root.join(self.cwd.as_deref().unwrap_or_default())))
    }

    /// Says all that decides what would run, with its credentials masked.
    pub fn describe(&self) -> String {
        let quoted = |word: &String| {
            if word.contains(char::is_whitespace) { format!("{word:?}") } else { word.clone() }
        };
        let mut words: Vec<String> =
            self.env.iter().map(|(name, value)| format!("{name}={}", quoted(value))).collect();
        words.extend(self.command.iter().chain(&self.args).chain(&self.url).map(quoted));
        words.extend(self.headers.iter().map(|(name, value)| format!("({name}: {value})")));
        credentials::masked(words.join(" "), credentials::of_server(self.clone()))
    }

    pub fn offers(&self, tool: &str) -> bool {
        let lists = |names: &Vec<String>| names.iter().any(|name| name == tool);
        self.enabled_tools.as_ref().is_none_or(lists) && !lists(&self.disabled_tools)
    }

    /// With each `${NAME}` and `${NAME:-default}` filled in from `variables` or the environment.
    pub fn expanded(mut self, variables: &BTreeMap<String, String>) -> Result<Self> {
        let single = self.command.iter_mut().chain(&mut self.url).chain(&mut self.cwd);
        for text in single
            .chain(&mut self.args)
            .chain(self.env.values_mut())
            .chain(self.headers.values_mut())
        {
            *text = expand(text, variables)?;
        }
        Ok(self)
    }
}

fn expand(mut text: &str, variables: &BTreeMap<String, String>) -> Result<String> {
    let mut expanded = String::new();
    while let Some((before, rest)) = text.split_once("${")
        && let Some((inside, after)) = rest.split_once('}')
    {
        let (name, default) = inside
            .split_once(":-")
            .map_or((inside, None), |(name, default)| (name, Some(default.into())));
        let value = variables
            .get(name)
            .cloned()
            .or(env::var(name).ok())
            .filter(|value| !value.is_empty())
            .or(default);
        expanded
            .extend([before, &value.with_context(|| format!("the variable {name} is not set"))?]);
        text = after;
    }
    Ok(expanded + text)
}
