//! What all the sessions of one host have in common.

use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};

use rust_decimal::Decimal;

use super::model::{Period, Prices};
use super::turn::ReplySchema;
use crate::bus::{Bus, WeakRequester};
use crate::config::{Config, Home, Key, Limits, Permission};
use crate::ledger::Bookkeeper;
use crate::lsp::LanguageServers;
use crate::mcp::Servers;
use crate::project::Project;
use crate::protocol::Level;
use crate::secrets::Secrets;
use crate::shell::Launcher;
use crate::sys::lock;
use crate::tools::Registry;

/// What the settings files and the command line have asked for.
pub struct Settings {
    pub home: Home,
    pub project: Project,
    pub config: Arc<Config>,
    /// This text is added to the system prompt.
    pub system: Option<String>,
    /// Someone is there to answer questions.
    pub attended: bool,
    pub terms: Terms,
}

/// What only some front ends ask of every turn.
#[derive(Default)]
pub struct Terms {
    /// A turn ends after this many replies, even if the model has more to do.
    pub most_steps: Option<u32>,
    /// A turn's last reply must satisfy this.
    pub reply_schema: Option<Arc<ReplySchema>>,
    /// The front end is an editor, which is asked about its buffers before any edit is written.
    pub has_buffers: bool,
    /// The front end can ask only for a tool's permission, which its user may have it give unseen.
    pub stops_at_limits: bool,
    /// The command line puts these on every session.
    pub limits: Limits,
}

impl Settings {
    /// Says whether a person can be asked to let a turn go on past its budget, or round in circles.
    pub fn can_lift_limits(&self) -> bool {
        self.attended && !self.terms.stops_at_limits
    }
}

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
    pub(super) last_question: AtomicU64,
    /// These are the rules from the settings and those saved for the project.
    pub(super) rules: Mutex<Vec<Permission>>,
    /// The user has let a day's or a month's spending go past its budget, up to these amounts.
    pub(super) raised_budgets: Mutex<HashMap<Period, Decimal>>,
    /// The user was last told this of the faults in their set-up.
    pub(super) told_of_setup: Mutex<Vec<String>>,
    /// These variables hold providers' keys, so no child process is given them.
    key_variables: Mutex<BTreeSet<String>>,
}

impl Shared {
    /// Reads the keys and the prices, and starts the MCP servers.
    pub fn start(
        settings: Settings,
        registry: Registry,
        key: Option<&Key>,
        secrets: Secrets,
        bus: &Bus,
        host: WeakRequester,
    ) -> Self {
        let (config, own_bus) = (settings.config.clone(), bus.clone());
        let warn = move |text: String| own_bus.notice(Level::Warning, &text);
        secrets.add_known(&config, &settings.home);
        config.warnings.iter().cloned().for_each(&warn);
        let mut shared = Self {
            prices: Prices::load(&settings, bus.clone()),
            books: Bookkeeper::start(settings.project.clone(), warn.clone()),
            languages: LanguageServers::new(&config, &settings.home, &settings.project),
            rules: config.rules.clone().into(),
            raised_budgets: Mutex::default(),
            key_variables: Mutex::default(),
            told_of_setup: Mutex::default(),
            last_question: AtomicU64::default(),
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
            &launcher,
            &shared.secrets,
            &shared.settings.home,
            Arc::new(warn),
        );
        shared
    }

    /// Keeps the key in use, and the other providers' keys, from the log and from child processes.
    pub(super) fn hide_keys(&self, config: &Config, in_use: Option<&Key>) {
        in_use.inspect(|key| self.secrets.add(&key.secret));
        lock(&self.key_variables).extend(config.key_variables(&self.settings.home, in_use));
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

/// Settings that no longer load are reported when a model is picked, so others make do with the old ones.
pub fn current_config(Shared { settings, .. }: &Shared) -> Arc<Config> {
    settings.project.config(&settings.home).map_or_else(|_| settings.config.clone(), Arc::new)
}
