//! Settings: the built-in presets, with the user's and the project's `config.toml` laid over them.

mod check;
mod cloud;
pub mod credentials;
mod editing;
mod grants;
mod home;
mod hook;
mod inventory;
mod keys;
mod layers;
mod limits;
mod model_name;
mod provider;
mod rule;
mod sandbox;
mod server;
mod time;
mod tool_facts;
mod trust;
mod user_file;

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use anyhow::{Context, Result};
use indexmap::IndexMap;
use rust_decimal::Decimal;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};
use toml::Value;

pub use check::CheckSettings;
pub use cloud::makers_id;
pub use grants::Grants;
pub use home::Home;
pub use hook::{Hook, HookDialect, HookEvent};
pub use inventory::{Findings, Inventory};
pub use keys::ApiKey;
pub use limits::Limits;
pub use model_name::{ModelName, Peer, undated};
pub use provider::{Bearer, DialectSettings, Fields, ModelSettings, Provider, Wire};
pub use rule::{Permission, Rule, RuleEffect, RuleSource, Rules, SERVER_TOOL_PREFIX};
pub use sandbox::SandboxSettings;
pub use server::ServerSettings;
pub use time::parse_time;
pub use tool_facts::{ToolFacts, ToolKind};
pub use trust::{FileToTrust, Owner};
pub use user_file::UserFile;

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub model: Option<ModelName>,
    /// A second reader has this model, or else the session's own.
    pub review_model: Option<ModelName>,
    pub effort: Option<String>,
    pub mode: Mode,
    pub theme: String,
    pub keymap: String,
    pub mouse: bool,
    pub max_retries: u8,
    pub stall_timeout_seconds: NonZeroU32,
    #[serde(deserialize_with = "share")]
    pub auto_compact_threshold: f64,
    /// The day and the month are the user's own, and cover all projects.
    pub budget: Budgets,
    /// The project's settings limit its own day and month, besides.
    #[serde(skip)]
    pub project_budget: Budgets,
    pub cache: CacheSettings,
    pub providers: IndexMap<String, Provider>,
    pub sandbox: SandboxSettings,
    pub worktree: WorkTreeSettings,
    pub mcp_servers: BTreeMap<String, ServerSettings>,
    pub language_servers: BTreeMap<String, LanguageServerSettings>,
    pub hooks: Vec<Hook>,
    pub checks: Vec<CheckSettings>,
    /// The gate and the sandbox treat these as part of the project.
    pub extra_folders: Vec<String>,
    /// Commands, hooks and servers get these variables.
    pub env: BTreeMap<String, String>,
    /// crab reads other agents' settings, instructions, commands, skills and agents.
    pub other_agents: bool,
    /// One of crab's own files has set the mode, so no other agent's does.
    #[serde(skip)]
    pub has_own_mode: bool,
    #[serde(skip)]
    pub inventory: Inventory,
    #[serde(skip)]
    answers: trust::Answers,
    /// One file's. `rules` has those of all.
    permissions: Rules,
    #[serde(skip)]
    pub rules: Vec<Permission>,
    #[serde(skip)]
    pub files_to_trust: Vec<FileToTrust>,
    #[serde(skip)]
    pub warnings: Vec<String>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            model: None,
            review_model: None,
            effort: None,
            mode: Mode::Ask,
            theme: "default".into(),
            keymap: "default".into(),
            mouse: true,
            max_retries: 3,
            // DeepSeek may queue a request for ten minutes.
            stall_timeout_seconds: const { NonZeroU32::new(600).unwrap() },
            auto_compact_threshold: 0.8,
            budget: Budgets::default(),
            project_budget: Budgets::default(),
            cache: CacheSettings::default(),
            providers: IndexMap::new(),
            sandbox: SandboxSettings::default(),
            worktree: WorkTreeSettings::default(),
            mcp_servers: BTreeMap::new(),
            hooks: Vec::new(),
            checks: Vec::new(),
            language_servers: BTreeMap::new(),
            extra_folders: Vec::new(),
            env: BTreeMap::new(),
            other_agents: true,
            has_own_mode: false,
            inventory: Inventory::default(),
            answers: trust::Answers::default(),
            permissions: Rules::default(),
            rules: Vec::new(),
            files_to_trust: Vec::new(),
            warnings: Vec::new(),
        }
    }
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, clap::ValueEnum, strum::Display,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Mode {
    /// Read only: edits are denied
    Plan,
    /// Changes are reviewed
    #[default]
    Ask,
    /// Changes are applied
    Edits,
    /// Nothing asks
    Auto,
}

impl Mode {
    /// No key leads to `auto`.
    pub fn next(self) -> Self {
        match self {
            Self::Plan => Self::Ask,
            Self::Ask => Self::Edits,
            Self::Edits | Self::Auto => Self::Plan,
        }
    }
}

/// Limits on spending, in dollars.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Budgets {
    #[serde(deserialize_with = "amount")]
    pub session: Option<Decimal>,
    #[serde(deserialize_with = "amount")]
    pub day: Option<Decimal>,
    #[serde(deserialize_with = "amount")]
    pub month: Option<Decimal>,
}

impl Budgets {
    pub fn has_period(&self) -> bool {
        self.day.or(self.month).is_some()
    }
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CacheSettings {
    pub long_lifetime: bool,
    /// The most to spend on keeping the cache warm while one question waits. Without it, nothing.
    #[serde(deserialize_with = "amount")]
    pub keep_warm_usd: Option<Decimal>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LanguageServerSettings {
    pub command: String,
    pub args: Vec<String>,
    pub extensions: Vec<String>,
    /// With this, one that crab knows of is neither run nor offered.
    pub disabled: bool,
}

/// What a task's new work tree needs, beyond the files that git knows of.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct WorkTreeSettings {
    /// These are the paths or patterns of ignored files to copy.
    pub copy: Vec<String>,
    pub setup: Option<String>,
}

fn share<'de, D: Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
    let share = Some(f64::deserialize(deserializer)?).filter(|share| (0.0..=1.0).contains(share));
    share.ok_or_else(|| D::Error::custom("expected a share of the window from 0 to 1, such as 0.8"))
}

fn amount<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Decimal>, D::Error> {
    let written = match Value::deserialize(deserializer)? {
        Value::String(text) => text,
        other => other.to_string(),
    };
    parse_dollars(&written).map(Some).map_err(D::Error::custom)
}

pub fn parse_dollars(written: &str) -> Result<Decimal, String> {
    let amount = written.trim_start_matches('$').parse::<Decimal>().ok();
    amount
        .filter(|amount| (Decimal::ZERO..=Decimal::from(1_000_000_000)).contains(amount))
        .ok_or_else(|| format!("`{written}` is not an amount of dollars, such as 5 or 0.25"))
}

impl Config {
    /// The variables that hold providers' keys, which commands are not given.
    pub fn key_variables(&self, home: &Home, key_in_use: Option<&ApiKey>) -> Vec<String> {
        // A project's own programs often need its cloud's keys, so only one that is in use is
        // withheld.
        let providers = self.providers.iter().filter(|(_, provider)| provider.cloud.is_none());
        let mut keys = credentials::of_providers(providers.clone(), home);
        keys.extend(key_in_use.map(|key| key.secret.clone()));
        keys.retain(|key| credentials::is_worth_masking(key));
        let holders = std::env::vars_os()
            .filter(|(_, value)| keys.iter().any(|key| key == value.to_string_lossy().trim()));
        let named = providers.flat_map(|(_, provider)| provider.api_key_env.clone());
        named.chain(holders.filter_map(|(name, _)| name.into_string().ok())).collect()
    }

    /// Finds the model that a command or an agent asks for: by its whole name, or among this
    /// provider's by a part of its id, such as `haiku`.
    pub fn model_like(&self, wanted: &str, provider: &str) -> Option<ModelName> {
        let whole =
            wanted.parse::<ModelName>().ok().filter(|it| self.providers.contains_key(&it.provider));
        whole.or_else(|| {
            let known = self.providers.get(provider)?;
            let wanted = wanted.to_lowercase();
            let id = known
                .model_ids()
                .find(|id| **id == wanted)
                .or_else(|| known.model_ids().find(|id| id.contains(undated(&wanted))));
            Some(ModelName { provider: provider.into(), id: id?.clone() })
        })
    }

    pub fn provider(&self, name: &str) -> Result<&Provider> {
        self.providers.get(name).with_context(|| {
            let known = self.providers.keys().cloned().collect::<Vec<_>>().join(", ");
            format!(
                "there is no provider `{name}`; add [providers.{name}] to config.toml, \
                 or use one of: {known}"
            )
        })
    }
}

#[cfg(any(test, fuzzing))]
impl Config {
    pub fn from_text(text: &str) -> Result<Self> {
        Self::of([(&UserFile::embedded("config.toml", text), Vec::new())].into_iter())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_changes_only_what_it_names() {
        let config = Config::from_text("[providers.deepseek]\nbase_url = 'http://h/v1'").unwrap();
        let provider = &config.providers["deepseek"];
        assert_eq!(provider.base_url.as_ref().unwrap().as_str(), "http://h/v1");
        assert_eq!(provider.api_key_env, ["DEEPSEEK_API_KEY"]);
        assert!(provider.dialect.required_reasoning_field.is_some());
    }

    #[test]
    fn another_wire_drops_the_presets_dialect() {
        let config = Config::from_text("[providers.openai]\nwire = 'chat'").unwrap();
        assert_eq!(config.providers["openai"].dialect, DialectSettings::default());
    }

    #[test]
    fn mistakes_are_named_with_their_line() {
        for (text, expected) in [
            ("\nmodel = ", "line 2"),
            ("\n\nmode = 'yolo'", "line 3: unknown variant `yolo`"),
            ("modle = 'a/b'", "line 1: unknown field `modle`"),
            ("model = 'gpt'", "line 1: write the model `gpt` as PROVIDER/MODEL"),
            ("\n[providers.x]\nwire = 'chat'", "line 2: the provider `x` needs a base_url"),
            ("[providers.x]\nbase_url = 'localhost:80'", "line 2: base_url must be a URL"),
            ("[providers.x]\npreset = 'y'", "line 1: there is no preset `y`"),
            ("[providers.xai]\napi_key_env = 'sk-1'", "line 2: api_key_env takes the name"),
            ("auto_compact_threshold = 80", "line 1: expected a share"),
            ("[permissions]\ndeny = ['raed(.env)']", "line 2: the rule `raed(.env)` names no tool"),
            ("[permissions]\ndeny = ['read(.env']", "must look like"),
            ("[permissions]\nallow = ['bash(a && b)']", "must be for one command"),
            ("[permissions]\nallow = ['edit(src/[)']", "has no valid glob"),
            ("sandbox = true", "write [sandbox]"),
            ("[budget]\nday = -1", "line 2: `-1` is not an amount"),
            ("[budget]\nday = nan", "line 2: `nan` is not an amount"),
        ] {
            let error = Config::from_text(text).unwrap_err().to_string();
            assert!(error.starts_with("config.toml, ") && error.contains(expected), "{error}");
        }
    }
}
