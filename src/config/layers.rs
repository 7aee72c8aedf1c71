//! Lays settings over one another: the presets, the user's file, and what the project's may set.

use std::path::Path;

use anyhow::{Result, ensure};
use indexmap::IndexMap;
use serde::Deserialize;
use toml::{Table, Value};

use super::editing::{append_tables, set_values};
use super::grants::Grants;
use super::home::Home;
use super::presets::Providers;
use super::rule::RuleSource;
use super::trust::{Answers, FileToTrust, Owner};
use super::user_file::UserFile;
use super::{Budgets, CheckSettings, Config};

const PROJECT_CONFIG: &str = ".crab/config.toml";
/// What a project may set without being trusted. Of `permissions` that is all but `allow`.
const HARMLESS: [&str; 7] = [
    "model",
    "review_model",
    "effort",
    "max_retries",
    "stall_timeout_seconds",
    "auto_compact_threshold",
    "permissions",
];
const ALLOW: &str = "permissions.allow";
const PERSONAL: [&str; 3] = ["theme", "keymap", "mouse"];

impl Config {
    /// The user's own settings alone.
    pub fn load(home: &Home) -> Result<Self> {
        Self::of(UserFile::read(&home.config_file())?.iter().map(|file| (file, Vec::new())))
    }

    /// The settings files are those of the work tree at `root`, and the grants go by `main_root`.
    pub fn for_project(home: &Home, root: &Path, main_root: &Path) -> Result<Self> {
        let own = UserFile::read(&home.config_file())?;
        let grants = Grants::load(home, main_root)?;
        // In the home folder, the project's file is the user's own.
        let path = root.join(PROJECT_CONFIG);
        let is_own = path
            .canonicalize()
            .is_ok_and(|real| home.config_file().canonicalize().is_ok_and(|own| own == real));
        let shared = if is_own { None } else { UserFile::read(&path)? };
        let saved_rules = grants.permissions.clone().from(RuleSource::Saved);
        let answers =
            Answers { project: grants.into(), home: Grants::load(home, home.folder())?.into() };
        let mut trust = Self { answers, ..Self::default() };
        let mut withheld = PERSONAL.map(String::from).to_vec();
        let own_budget = budgets_in(own.as_ref())?;
        let project_budget = budgets_in(shared.as_ref())?;
        if let Some(file) = &shared {
            let mut table: Table = file.parse_toml_without(&PERSONAL)?;
            // A budget only limits, unless it takes the place of a lower one.
            if own_budget.session.is_none() || project_budget.session <= own_budget.session {
                table.remove("budget");
            }
            let (risky, keys) = risky_part(table);
            if !keys.is_empty()
                && !trust.ask_trust(PROJECT_CONFIG, Owner::Project, risky.to_string(), &file.text)
            {
                trust.warn_of_distrust(&keys.join(", "));
                withheld.extend(keys);
            }
        }
        let layers = own
            .iter()
            .map(|file| (file, Vec::new()))
            .chain(shared.iter().map(|file| (file, withheld.clone())));
        let Self { answers, files_to_trust, warnings, inventory, .. } = trust;
        let mut config = Self { answers, files_to_trust, warnings, inventory, ..Self::of(layers)? };
        config.budget = Budgets { session: config.budget.session, ..own_budget };
        config.project_budget = project_budget;
        let own_name = home.abbreviate(&home.config_file());
        let named = own
            .iter()
            .map(|file| (file, &*own_name, &[][..]))
            .chain(shared.iter().map(|file| (file, PROJECT_CONFIG, &withheld[..])));
        for (file, name, withheld) in named {
            config.warnings.extend(file.encoding_warning());
            config.account_for(file, name, withheld)?;
        }
        config.rules.extend(saved_rules);
        Ok(config)
    }

    pub fn save_checks(
        checks: &[CheckSettings],
        home: &Home,
        root: &Path,
        main_root: &Path,
    ) -> Result<()> {
        let tables = toml::to_string(&IndexMap::from([("checks", checks)]))?;
        Self::save_choice(home, root, main_root, |file| append_tables(file, &tables))
    }

    pub fn save_setup(line: &str, home: &Home, root: &Path, main_root: &Path) -> Result<()> {
        let setting = [(&["worktree", "setup"][..], line)];
        Self::save_choice(home, root, main_root, |file| set_values(file, &setting))
    }

    /// Changes the project's settings. The user has chosen that, so it needs no further trust,
    /// unless something else in the file still does.
    fn save_choice(
        home: &Home,
        root: &Path,
        main_root: &Path,
        change: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<()> {
        let entry = || -> Result<Option<FileToTrust>> {
            let files = Self::for_project(home, root, main_root)?.files_to_trust;
            Ok(files.into_iter().find(|file| file.name == PROJECT_CONFIG))
        };
        ensure!(
            entry()?.is_none_or(|file| file.is_trusted == Some(true)),
            "{PROJECT_CONFIG} is not trusted, so nothing saved in it would run; see `crab trust`"
        );
        change(&root.join(PROJECT_CONFIG))?;
        entry()?.map_or(Ok(()), |file| file.store_answer(true, home, root, main_root))
    }

    fn account_for(&mut self, file: &UserFile, name: &str, withheld: &[String]) -> Result<()> {
        let table: Table = file.parse_toml()?;
        let (ignored, taken): (Vec<&String>, _) =
            table.keys().partition(|key| withheld.contains(key));
        self.inventory.of(name).taken.extend(taken.into_iter().cloned());
        for key in ignored.into_iter().filter(|key| PERSONAL.contains(&&***key)) {
            self.inventory.leave_out(name, key, "it is never taken from a project");
        }
        Ok(())
    }

    /// Each file comes with the keys to leave out of it.
    pub(super) fn of<'a>(
        layers: impl Iterator<Item = (&'a UserFile, Vec<String>)>,
    ) -> Result<Self> {
        let mut merged = Table::new();
        let mut providers = Providers::default();
        let mut rules = Vec::new();
        let mut hooks = Vec::new();
        for (file, withheld) in layers {
            let withheld: Vec<&str> = withheld.iter().map(String::as_str).collect();
            // Parsed alone first, because a merged table has no lines to point at.
            let mut alone: Self = file.parse_toml_without(&withheld)?;
            if withheld.contains(&ALLOW) {
                alone.permissions.allow.clear();
            }
            rules.extend(alone.permissions.from(RuleSource::File(file.name.clone())));
            for hook in alone.hooks {
                ensure!(
                    hook.tools.is_empty() || hook.event.is_about_a_tool(),
                    "{}: a {} hook cannot have `tools`, since it is about no tool call",
                    file.name,
                    hook.event
                );
                hooks.push(hook);
            }
            if !withheld.contains(&"providers") {
                providers.lay(file)?;
            }
            let mut table: Table = file.parse_toml_without(&withheld)?;
            table.retain(|key, _| !matches!(key, "providers" | "permissions" | "hooks"));
            overlay(&mut merged, table);
        }
        let providers = providers.finish()?;
        let has_own_mode = merged.contains_key("mode");
        Ok(Self { rules, hooks, providers, has_own_mode, ..merged.try_into()? })
    }
}

fn budgets_in(file: Option<&UserFile>) -> Result<Budgets> {
    #[derive(Deserialize)]
    struct Part {
        #[serde(default)]
        budget: Budgets,
    }
    file.map_or(Ok(Budgets::default()), |file| Ok(file.parse_toml::<Part>()?.budget))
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

pub(super) fn overlay(base: &mut Table, over: Table) {
    for (key, value) in over {
        match (base.get_mut(&key), value) {
            (Some(Value::Table(base)), Value::Table(over)) => overlay(base, over),
            (_, value) => drop(base.insert(key, value)),
        }
    }
}
