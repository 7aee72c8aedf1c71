//! Lays settings over one another: the presets, the user's file, and what the project's may set.

use std::path::Path;

use anyhow::{Result, anyhow};
use indexmap::IndexMap;
use serde::Deserialize;
use toml::{Spanned, Table, Value};

use super::{Config, Grants, Home, ServerSettings, Source, UserFile};
use crate::text::sha256;

const PRESETS: &str = include_str!("presets.toml");
const PROJECT_CONFIG: &str = ".crab/config.toml";
const PROJECT_SERVERS: &str = ".mcp.json";
/// What a project may set without being trusted. Of `permissions` that is only `deny`.
const HARMLESS: [&str; 6] = [
    "model",
    "effort",
    "max_retries",
    "stall_timeout_seconds",
    "auto_compact_threshold",
    "permissions",
];
const ALLOW: &str = "permissions.allow";
const PERSONAL: [&str; 3] = ["theme", "keymap", "mouse"];

/// A settings file that came with the project, and asks for more than a stranger's may have.
#[derive(Clone, Debug)]
pub struct ProjectFile {
    pub name: &'static str,
    /// The settings that need trust, without the comments and spacing that could hide some.
    pub asks_for: String,
    pub keys: Vec<String>,
    sha256: String,
    /// `None` if the user has not been asked about the file as it now is.
    pub is_trusted: Option<bool>,
}

impl ProjectFile {
    fn new(
        name: &'static str,
        file: &UserFile,
        asks_for: String,
        keys: Vec<String>,
        grants: &Grants,
    ) -> Self {
        let sha256 = sha256(&file.text);
        Self { name, asks_for, keys, is_trusted: grants.trusts(name, &sha256), sha256 }
    }

    pub fn store_answer(
        &self,
        is_trusted: bool,
        home: &Home,
        root: &Path,
        main_root: &Path,
    ) -> Result<()> {
        let file = if root == main_root { self.name.into() } else { root.join(self.name) };
        Grants::change(home, main_root, |grants| grants.set_trust(file, &self.sha256, is_trusted))
    }

    fn warning(&self) -> Option<String> {
        let (name, keys) = (self.name, self.keys.join(", "));
        (self.is_trusted != Some(true))
            .then(|| format!("{name} is not trusted, so crab ignores its {keys}; see `crab trust`"))
    }
}

impl Config {
    /// The user's own settings alone.
    pub fn load(home: &Home) -> Result<Self> {
        Self::of(UserFile::read(&home.config_file())?.iter().map(|file| (file, Vec::new())))
    }

    /// The settings files are those of the work tree at `root`, and the grants go by `main_root`.
    pub fn for_project(home: &Home, root: &Path, main_root: &Path) -> Result<Self> {
        let (own, grants) = (UserFile::read(&home.config_file())?, Grants::load(home, main_root)?);
        // In the home folder, the project's file is the user's own.
        let path = root.join(PROJECT_CONFIG);
        let is_own = path
            .canonicalize()
            .is_ok_and(|real| home.config_file().canonicalize().is_ok_and(|own| own == real));
        let shared = if is_own { None } else { UserFile::read(&path)? };
        let (mut withheld, mut asking) = (PERSONAL.map(String::from).to_vec(), None);
        if let Some(file) = &shared {
            let (risky, keys) = risky_part(file.parse_toml_without(&PERSONAL)?);
            asking = (!keys.is_empty())
                .then(|| ProjectFile::new(PROJECT_CONFIG, file, risky.to_string(), keys, &grants));
            withheld.extend(
                asking
                    .iter()
                    .filter(|file| file.is_trusted != Some(true))
                    .flat_map(|file| file.keys.clone()),
            );
        }
        let layers = own
            .iter()
            .map(|file| (file, Vec::new()))
            .chain(shared.iter().map(|file| (file, withheld.clone())));
        let mut config = Self::of(layers)?;
        config.warnings.extend(own.iter().chain(&shared).filter_map(UserFile::encoding_warning));
        config.project_files.extend(asking);
        if let Err(error) = config.add_project_servers(root, &grants) {
            config.warnings.push(format!("{error:#}; that file is ignored"));
        }
        config.warnings.extend(config.project_files.iter().filter_map(ProjectFile::warning));
        config.rules.extend(grants.permissions.from(Source::Saved));
        Ok(config)
    }

    /// Each file comes with the keys to leave out of it.
    pub(super) fn of<'a>(
        layers: impl Iterator<Item = (&'a UserFile, Vec<String>)>,
    ) -> Result<Self> {
        let presets: Table = PRESETS.parse()?;
        let (mut merged, mut providers, mut rules) = (Table::new(), presets.clone(), Vec::new());
        for (file, withheld) in layers {
            let withheld: Vec<&str> = withheld.iter().map(String::as_str).collect();
            // Parsed alone first, because a merged table has no lines to point at.
            let mut alone: Self = file.parse_toml_without(&withheld)?;
            if withheld.contains(&ALLOW) {
                alone.permissions.allow.clear();
            }
            rules.extend(alone.permissions.from(Source::File(file.name.clone())));
            if !withheld.contains(&"providers") {
                lay_providers(&mut providers, &presets, file)?;
            }
            let mut table: Table = file.parse_toml_without(&withheld)?;
            table.retain(|key, _| !matches!(key, "providers" | "permissions"));
            overlay(&mut merged, table);
        }
        merged.insert("providers".into(), providers.into());
        Ok(Self { rules, ..merged.try_into()? })
    }

    fn add_project_servers(&mut self, root: &Path, grants: &Grants) -> Result<()> {
        let Some(file) = UserFile::read(&root.join(PROJECT_SERVERS))? else { return Ok(()) };
        let servers = ServerSettings::from_json(&file)?;
        if servers.is_empty() {
            return Ok(());
        }
        let asks_for = format!("{:#}", file.text.parse::<serde_json::Value>()?);
        let asking =
            ProjectFile::new(PROJECT_SERVERS, &file, asks_for, vec!["servers".into()], grants);
        for (name, settings) in servers.into_iter().filter(|_| asking.is_trusted == Some(true)) {
            self.mcp_servers.entry(name).or_insert(settings);
        }
        self.project_files.push(asking);
        Ok(())
    }
}

/// What needs trust, and its keys.
fn risky_part(mut table: Table) -> (Table, Vec<String>) {
    let allow = table.get("permissions").and_then(|rules| rules.get("allow")).cloned();
    table.retain(|key, _| !HARMLESS.contains(&key));
    let mut keys: Vec<String> = table.keys().cloned().collect();
    if let Some(allow) =
        allow.filter(|allow| allow.as_array().is_none_or(|rules| !rules.is_empty()))
    {
        table.insert("permissions".into(), Table::from_iter([("allow".to_string(), allow)]).into());
        keys.push(ALLOW.into());
    }
    (table, keys)
}

fn lay_providers(providers: &mut Table, presets: &Table, file: &UserFile) -> Result<()> {
    #[derive(Deserialize)]
    struct Entries {
        #[serde(default)]
        providers: IndexMap<Spanned<String>, Table>,
    }
    for (name, entry) in file.parse_toml::<Entries>()?.providers {
        let fail = |problem: String| anyhow!(file.locate(name.span().start, problem));
        let name = name.as_ref();
        let base = match entry.get("preset").and_then(Value::as_str) {
            Some(preset) => Some(
                presets
                    .get(preset)
                    .ok_or_else(|| fail(format!("there is no preset `{preset}`")))?,
            ),
            None => providers.get(name),
        };
        let mut provider = base.and_then(Value::as_table).cloned().unwrap_or_default();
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
        if !provider.contains_key("base_url") && !provider.contains_key("cloud") {
            return Err(fail(format!("the provider `{name}` needs a base_url")));
        }
        providers.insert(name.clone(), provider.into());
    }
    Ok(())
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
