//! The built-in providers, and those that settings add or change.

use std::sync::LazyLock;

use anyhow::{Result, anyhow};
use indexmap::IndexMap;
use serde::Deserialize;
use serde::de::IntoDeserializer;
use toml::de::DeTable;
use toml::{Spanned, Table, Value};

use super::layers::overlay;
use super::provider::Provider;
use super::user_file::UserFile;

const PRESETS: &str = include_str!("presets.toml");

static BUILT_IN: LazyLock<IndexMap<String, Provider>> =
    LazyLock::new(|| toml::from_str(PRESETS).expect("a test reads the presets"));

#[derive(Default)]
pub struct Providers {
    own: IndexMap<String, Table>,
}

/// Has the presets ready for whoever first loads the settings.
pub fn read_ahead() {
    LazyLock::force(&BUILT_IN);
}

impl Providers {
    pub fn lay(&mut self, file: &UserFile) -> Result<()> {
        #[derive(Deserialize)]
        struct Entries {
            #[serde(default)]
            providers: IndexMap<Spanned<String>, Table>,
        }
        for (name, entry) in file.parse_toml::<Entries>()?.providers {
            let fail = |problem: String| anyhow!(file.locate(name.span().start, problem));
            let name = name.as_ref();
            let mut provider = match entry.get("preset").and_then(Value::as_str) {
                Some(preset) => table_of(preset)
                    .ok_or_else(|| fail(format!("there is no preset `{preset}`")))?,
                None => self.own.get(name).cloned().or_else(|| table_of(name)).unwrap_or_default(),
            };
            if name.is_empty() || name.contains('/') {
                return Err(fail("a provider's name cannot be empty or hold a slash".into()));
            }
            if entry.contains_key("base_url") {
                // All of these belong to the preset's own address.
                for key in ["also_at", "gateway", "headers_env"] {
                    provider.remove(key);
                }
            }
            if entry.get("wire").is_some_and(|wire| provider.get("wire") != Some(wire)) {
                forget_dialect(&mut provider);
            }
            overlay(&mut provider, entry);
            if !provider.contains_key("base_url") && !provider.contains_key("cloud") {
                return Err(fail(format!("the provider `{name}` needs a base_url")));
            }
            self.own.insert(name.clone(), provider);
        }
        Ok(())
    }

    pub fn finish(self) -> Result<IndexMap<String, Provider>> {
        let mut all = BUILT_IN.clone();
        for (name, table) in self.own {
            all.insert(name, table.try_into()?);
        }
        Ok(all)
    }
}

/// Only a preset that settings build on is made into a table, which would be much of a start.
fn table_of(preset: &str) -> Option<Table> {
    BUILT_IN.get(preset)?;
    let parsed = DeTable::parse(PRESETS).ok()?.into_inner().remove(preset)?;
    Table::deserialize(parsed.into_deserializer()).ok()
}

/// A preset's way of shaping requests holds for its own wire only.
fn forget_dialect(table: &mut Table) {
    table.retain(|key, _| !matches!(key, "dialect" | "effort_fields" | "fields" | "long_fields"));
    if let Some(Value::Table(cache)) = table.get_mut("cache") {
        forget_dialect(cache);
    }
    if let Some(Value::Table(models)) = table.get_mut("models") {
        for (_, model) in models {
            if let Value::Table(model) = model {
                forget_dialect(model);
            }
        }
    }
}
