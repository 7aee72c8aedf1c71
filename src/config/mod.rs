//! Settings: the built-in presets, with the user's `config.toml` laid over them.

mod home;
mod keys;
mod model_name;
mod provider;
mod time;
mod user_file;
mod watch;

use std::num::NonZeroU32;

use anyhow::{Context, Result, anyhow};
use indexmap::IndexMap;
use rust_decimal::Decimal;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};
use toml::{Spanned, Table, Value};

pub use home::{Home, create_private_folder, reserve_private, write_private};
pub use keys::{Key, Secrets};
pub use model_name::{ModelName, undated};
pub use provider::{Dialect, Fields, Model, Provider, Wire};
pub use time::parse_time;
pub use user_file::UserFile;
pub use watch::FileWatch;

const PRESETS: &str = include_str!("presets.toml");

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub model: Option<ModelName>,
    pub effort: Option<String>,
    pub mode: Mode,
    pub theme: String,
    pub keymap: String,
    pub mouse: bool,
    pub max_retries: u8,
    pub stall_timeout_seconds: NonZeroU32,
    #[serde(deserialize_with = "share")]
    pub auto_compact_threshold: f64,
    pub budget: Budgets,
    pub cache: CacheSettings,
    pub providers: IndexMap<String, Provider>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            model: None,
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
            cache: CacheSettings::default(),
            providers: IndexMap::new(),
        }
    }
}

#[derive(
    Clone, Copy, Debug, PartialEq, Serialize, Deserialize, clap::ValueEnum, strum::Display,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Mode {
    /// Read only: edits are denied, commands ask
    Plan,
    /// Edits are reviewed, commands ask
    Ask,
    /// Edits are applied, commands ask
    Edits,
    /// Nothing asks
    Auto,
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

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CacheSettings {
    pub long_lifetime: bool,
    /// The most to spend on keeping the cache warm while one question waits. Without it, nothing.
    #[serde(deserialize_with = "amount")]
    pub keep_warm_usd: Option<Decimal>,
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
    pub fn load(home: &Home) -> Result<Self> {
        let file = UserFile::read(&home.config_file())?;
        Self::over_presets(&file.unwrap_or_else(|| UserFile::embedded("config.toml", "")))
    }

    pub fn over_presets(file: &UserFile) -> Result<Self> {
        #[derive(Deserialize)]
        struct Entries {
            #[serde(default)]
            providers: IndexMap<Spanned<String>, Table>,
        }
        // Parsed alone first, because a merged table has no lines to point at.
        let mut config: Self = file.parse_toml()?;
        let presets: Table = PRESETS.parse()?;
        let mut merged = presets.clone();
        for (name, entry) in file.parse_toml::<Entries>()?.providers {
            let fail = |problem: String| anyhow!(file.locate(name.span().start, problem));
            let name = name.as_ref();
            let preset = config.providers.get(name).and_then(|entry| entry.preset.as_ref());
            let mut provider = match (presets.get(preset.unwrap_or(name)), preset) {
                (Some(Value::Table(preset)), _) => preset.clone(),
                (_, Some(preset)) => return Err(fail(format!("there is no preset `{preset}`"))),
                _ => Table::new(),
            };
            if name.is_empty() || name.contains('/') {
                return Err(fail("a provider's name cannot be empty or hold a slash".into()));
            }
            if entry.contains_key("base_url") {
                provider.remove("also_at");
            }
            if entry.get("wire").is_some_and(|wire| provider.get("wire") != Some(wire)) {
                forget_dialect(&mut provider);
            }
            overlay(&mut provider, entry);
            if !provider.contains_key("base_url") {
                return Err(fail(format!("the provider `{name}` needs a base_url")));
            }
            merged.insert(name.clone(), provider.into());
        }
        config.providers = merged.try_into()?;
        Ok(config)
    }

    pub fn provider(&self, name: &str) -> Result<&Provider> {
        self.providers.get(name).with_context(|| {
            let known = self.providers.keys().cloned().collect::<Vec<_>>().join(", ");
            format!("there is no provider `{name}`; add [providers.{name}] to config.toml, or use one of: {known}")
        })
    }
}

/// A preset's way of shaping requests holds for its own wire only.
fn forget_dialect(table: &mut Table) {
    table.retain(|key, _| !matches!(key, "dialect" | "effort_fields" | "fields" | "long_fields"));
    table.get_mut("cache").and_then(Value::as_table_mut).into_iter().for_each(forget_dialect);
    let models = table.get_mut("models").and_then(Value::as_table_mut);
    let models = models.into_iter().flatten().filter_map(|(_, model)| model.as_table_mut());
    models.for_each(forget_dialect);
}

fn overlay(base: &mut Table, over: Table) {
    for (key, value) in over {
        match (base.get_mut(&key), value) {
            (Some(Value::Table(base)), Value::Table(over)) => overlay(base, over),
            (_, value) => drop(base.insert(key, value)),
        }
    }
}

#[cfg(test)]
impl Config {
    pub fn from_text(text: &str) -> Result<Self> {
        Self::over_presets(&UserFile::embedded("config.toml", text))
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
        assert_eq!(config.providers["openai"].dialect, Dialect::default());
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
            ("[budget]\nday = -1", "line 2: `-1` is not an amount"),
            ("[budget]\nday = nan", "line 2: `nan` is not an amount"),
        ] {
            let error = Config::from_text(text).unwrap_err().to_string();
            assert!(error.starts_with("config.toml, ") && error.contains(expected), "{error}");
        }
    }
}
