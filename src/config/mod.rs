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
mod presets;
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
pub use presets::read_ahead;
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
    /// The model to use, as `PROVIDER/MODEL`. Default: none.
    pub model: Option<ModelName>,
    /// The model for `/review` and `crab review`. Default: the session's.
    pub review_model: Option<ModelName>,
    /// How hard the model reasons, such as `low` or `high`. Default: the model's own.
    pub effort: Option<String>,
    /// What may happen without asking: `plan`, `ask`, `edits` or `auto`. Default: `ask`.
    pub mode: Mode,
    /// The colours. `/theme` sets this. Default: `default`.
    pub theme: String,
    /// The keys. `/keymap` sets this. Default: `default`.
    pub keymap: String,
    /// Whether crab takes the mouse, or leaves it to the terminal. Default: `true`.
    pub mouse: bool,
    /// How often a failed model call is tried again. Default: `3`.
    pub max_retries: u8,
    /// How long a reply may give no output before it is tried again. Keep-alives do not count.
    /// Default: `600`.
    pub stall_timeout_seconds: NonZeroU32,
    /// The share of the context window at which crab makes room; 0 turns that off. Default: `0.8`.
    #[serde(deserialize_with = "share")]
    pub auto_compact_threshold: f64,
    /// Limits on spending, in dollars. In a project's file, `day` and `month` cover that project,
    /// and your own hold as well.
    pub budget: Budgets,
    /// The project's settings limit its own day and month, besides.
    #[serde(skip)]
    pub project_budget: Budgets,
    /// How to use the provider's prompt cache.
    pub cache: CacheSettings,
    /// A provider of your own, or changes to the built-in one of that name, whose values are then
    /// the defaults.
    pub providers: IndexMap<String, Provider>,
    /// What commands may reach without a question.
    pub sandbox: SandboxSettings,
    /// What a new task needs besides the files that git sees.
    pub worktree: WorkTreeSettings,
    /// An MCP server, with either `command` or `url`. In `command`, `args`, `env`, `cwd`, `url` and
    /// `headers`, `${NAME}` and `${NAME:-default}` come from the environment.
    pub mcp_servers: BTreeMap<String, ServerSettings>,
    /// A language server that checks changes, run from your path. One that `/diagnostics` knows by
    /// this name needs no keys.
    pub language_servers: BTreeMap<String, LanguageServerSettings>,
    /// A command of yours that runs at a set moment. A project's hooks are added to your own.
    pub hooks: Vec<Hook>,
    /// A command that tests a change. A project's checks take the place of your own.
    pub checks: Vec<CheckSettings>,
    /// Other folders that count as the project's, for permissions and the sandbox. Default: none.
    pub extra_folders: Vec<String>,
    /// Variables for all commands, hooks and servers. Default: none.
    pub env: BTreeMap<String, String>,
    /// Whether to read Claude Code's and Codex's files, `CLAUDE.md` and `.mcp.json` included.
    /// Default: `true`.
    pub other_agents: bool,
    /// One of crab's own files has set the mode, so no other agent's does.
    #[serde(skip)]
    pub has_own_mode: bool,
    #[serde(skip)]
    pub inventory: Inventory,
    #[serde(skip)]
    answers: trust::Answers,
    /// Rules such as `bash(cargo test *)`. A project's rules are added to your own.
    // This has one file's rules, and `rules` has those of all.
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
    /// The most for one session with its subagents, as `--budget` sets it. Default: no limit.
    #[serde(deserialize_with = "amount")]
    pub session: Option<Decimal>,
    /// The most for a day in your time zone, over all projects and sessions. Default: no limit.
    #[serde(deserialize_with = "amount")]
    pub day: Option<Decimal>,
    /// The same for a calendar month. Default: no limit.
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
    /// Ask for the long lifetime, whose writes cost more: an hour at Anthropic and Moonshot, 12 at
    /// OpenAI. If a server does not say which lifetime a write has, it is priced as asked for.
    /// Default: `false`.
    pub long_lifetime: bool,
    /// The most to spend on keeping the cache warm while one review or question waits in an open
    /// workbench. crab sends the last request again just before the cache would expire, until that
    /// would cost more than this or than the miss, or a budget is used up. These calls are billed
    /// and logged, but the model never sees them, and your answer never waits for one. Default:
    /// off.
    #[serde(deserialize_with = "amount")]
    pub keep_warm_usd: Option<Decimal>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LanguageServerSettings {
    /// The program. Default: the known server's.
    pub command: String,
    /// Its arguments. Default: the known server's, unless you set `command`.
    pub args: Vec<String>,
    /// The endings of the files that it checks, such as `lua`. Default: the known server's.
    pub extensions: Vec<String>,
    /// Neither run it nor offer it. Default: `false`.
    pub disabled: bool,
}

impl LanguageServerSettings {
    pub fn line(&self) -> String {
        format!("{} {}", self.command, self.args.join(" "))
    }
}

/// What a task's new work tree needs, beyond the files that git knows of.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct WorkTreeSettings {
    /// Ignored files to copy, as paths or git pathspecs. `.worktreeinclude` does the same with the
    /// patterns of a `.gitignore`. Default: none.
    pub copy: Vec<String>,
    /// A shell line, such as `npm ci`, that runs once in the new work tree, outside the sandbox.
    /// What it changes does not land. If it fails, the prompt is not sent; sending it again goes on
    /// without it. Default: none, and the first task offers one from your lock files.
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
