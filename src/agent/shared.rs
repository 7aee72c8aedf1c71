//! What all the sessions of one host have in common.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use rust_decimal::Decimal;

use super::model::{Period, Prices};
use super::options::Settings;
use crate::bus::{Bus, WeakRequester};
use crate::config::{ApiKey, Config, Permission};
use crate::ledger::Bookkeeper;
use crate::lsp::LanguageServers;
use crate::mcp::Servers;
use crate::project::Project;
use crate::protocol::Level;
use crate::secrets::Secrets;
use crate::setup::Survey;
use crate::shell::Launcher;
use crate::sys::lock;
use crate::tools::Registry;

pub struct Shared {
    pub settings: Settings,
    pub secrets: Secrets,
    pub prices: Prices,
    pub books: Bookkeeper,
    pub registry: Registry,
    pub servers: Servers,
    pub languages: LanguageServers,
    pub bus: Bus,
    /// An agent sends the host requests of its own through this.
    pub host: WeakRequester,
    pub(super) last_question: Mutex<u64>,
    /// These are the rules from the settings and those saved for the project.
    pub(super) rules: Mutex<Vec<Permission>>,
    /// The user has let a day's or a month's spending go past its budget, up to these amounts.
    pub(super) raised_budgets: Mutex<HashMap<Period, Decimal>>,
    /// The user was last told this of the faults in their set-up.
    pub(super) told_of_setup: Mutex<Vec<String>>,
    /// The user has been told why commands cannot be fully confined.
    pub(super) told_of_sandbox: AtomicBool,
    /// Each is a hash of a tree's content, and the command of a check that has passed on it.
    pub(super) passed_checks: Mutex<HashSet<(String, String)>>,
    /// One task at a time offers a setup command, and the others wait for the answer.
    pub(super) setup_offer: tokio::sync::Mutex<()>,
    /// These variables hold providers' keys, so no child process is given them.
    key_variables: Mutex<BTreeSet<String>>,
}

impl Shared {
    /// Reads the keys and the prices, and starts the MCP servers.
    pub fn start(
        settings: Settings,
        registry: Registry,
        key: Option<&ApiKey>,
        secrets: Secrets,
        bus: &Bus,
        host: WeakRequester,
    ) -> Self {
        let config = settings.config.clone();
        let own_bus = bus.clone();
        let warn = move |text: String| own_bus.notice(Level::Warning, &text);
        secrets.add_known(&config, &settings.home);
        for warning in &config.warnings {
            warn(warning.clone());
        }
        let mut shared = Self {
            prices: Prices::load(&settings, bus.clone()),
            books: Bookkeeper::start(settings.project.clone(), warn.clone()),
            languages: LanguageServers::new(&config, &settings.home, &settings.project),
            rules: config.rules.clone().into(),
            raised_budgets: Mutex::default(),
            passed_checks: Mutex::default(),
            setup_offer: tokio::sync::Mutex::default(),
            key_variables: Mutex::default(),
            told_of_setup: Mutex::default(),
            told_of_sandbox: AtomicBool::default(),
            last_question: Mutex::default(),
            bus: bus.clone(),
            host,
            settings,
            secrets,
            registry,
            servers: Servers::default(),
        };
        shared.hide_keys(&config, key);
        let launcher = shared.launcher(&shared.settings.project);
        shared.servers = Servers::start(
            &config.mcp_servers,
            &shared.settings.project,
            &launcher,
            &shared.secrets,
            &shared.settings.home,
            Arc::new(warn),
        );
        shared
    }

    /// Keeps the key in use, and the other providers' keys, from the log and from child processes.
    pub(super) fn hide_keys(&self, config: &Config, in_use: Option<&ApiKey>) {
        if let Some(key) = in_use {
            self.secrets.add(&key.secret);
        }
        lock(&self.key_variables).extend(config.key_variables(&self.settings.home, in_use));
    }

    pub fn survey(&self, project: &Project) -> Survey {
        Survey::new(project, &self.settings.home, &self.settings.config)
    }

    pub fn launcher(&self, project: &Project) -> Launcher {
        let hidden_variables = lock(&self.key_variables).iter().cloned().collect();
        Launcher {
            cwd: project.cwd.clone(),
            hidden_variables,
            variables: self.settings.config.env.clone(),
        }
    }
}

/// Settings that no longer load are reported when a model is picked, so others make do with the old
/// ones.
pub fn current_config(Shared { settings, .. }: &Shared) -> Arc<Config> {
    settings.project.config(&settings.home).map_or_else(|_| settings.config.clone(), Arc::new)
}
