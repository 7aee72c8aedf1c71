//! The language servers, which all sessions share. Each starts when it is first needed, and stops
//! when idle.

mod connection;
mod known;
mod server;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::task::AbortHandle;

use crate::change::{Problem, Text};
use crate::config::{Config, Grants, Home, LanguageServerSettings};
use crate::project::Project;
use crate::shell::Launcher;
use crate::sys::lock;
use crate::text::figures;
use known::extension_of;
use server::{Server, Texts};

const IDLE_TIME: Duration = Duration::from_secs(300);
const MAX_FILE_BYTES: usize = 1_000_000;

pub struct LanguageServers {
    configured: BTreeMap<String, LanguageServerSettings>,
    home: Home,
    main_root: PathBuf,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// These are the known servers that have been offered, each with whether it is on. They are
    /// read when first needed.
    offered: Option<BTreeMap<String, bool>>,
    /// The path has been searched for these extensions' servers.
    searched: HashSet<String>,
    /// These go by name and work tree, each with the timer that will stop it.
    servers: HashMap<(String, PathBuf), (SharedServer, AbortHandle)>,
}

type SharedServer = Arc<tokio::sync::Mutex<Server>>;

/// A file as it is, and as a change would leave it.
#[derive(Clone)]
pub struct Buffer {
    pub path: PathBuf,
    pub before: Arc<Text>,
    pub after: Arc<Text>,
}

impl LanguageServers {
    pub fn new(config: &Config, home: &Home, project: &Project) -> Self {
        let mut configured = config.language_servers.clone();
        for extension in configured.values_mut().flat_map(|server| &mut server.extensions) {
            *extension = extension.trim_start_matches(['*', '.']).to_lowercase();
        }
        Self {
            configured,
            home: home.clone(),
            main_root: project.main_root.clone(),
            state: Mutex::default(),
        }
    }

    /// Returns the names of the servers that check a file.
    pub fn for_file(&self, path: &Path) -> Vec<String> {
        let extension = extension_of(path);
        self.in_use()
            .filter(|(_, server)| server.extensions.contains(&extension))
            .map(|(name, _)| name)
            .collect()
    }

    /// Returns the problems that each buffer's change would bring, by the lines of its later text.
    pub async fn new_problems(
        &self,
        name: &str,
        project: &Project,
        launcher: &Launcher,
        buffers: &[Buffer],
    ) -> Result<Vec<Vec<Problem>>> {
        let is_small = |buffer: &Buffer| {
            buffer.before.bytes.len().max(buffer.after.bytes.len()) <= MAX_FILE_BYTES
        };
        ensure!(
            buffers.iter().all(is_small),
            "a file is over {}",
            figures::size(MAX_FILE_BYTES as u64)
        );
        let server = self.server(name, project).context("it has been turned off")?;
        let mut server = server.lock().await;
        let texts = |side: fn(&Buffer) -> &Arc<Text>| -> Texts {
            buffers.iter().map(|it| (it.path.clone(), side(it).clone())).collect()
        };
        let old = server.check(&texts(|it| &it.before), launcher).await?;
        let new = server.check(&texts(|it| &it.after), launcher).await?;
        let pairs = buffers.iter().zip(old.iter().zip(&new));
        Ok(pairs
            .map(|(Buffer { before, after, .. }, (old, new))| {
                Problem::introduced((before, old), (after, new))
            })
            .collect())
    }

    /// Returns the installed servers for this file that the user has not heard of in this project.
    /// This blocks.
    pub fn offer_for(&self, path: &Path) -> Vec<&'static str> {
        let extension = extension_of(path);
        if !self.for_file(path).is_empty() || !lock(&self.state).searched.insert(extension.clone())
        {
            return Vec::new();
        }
        let fitting = self.known().filter(|(name, server)| {
            server.extensions.contains(&extension) && !self.offered().contains_key(*name)
        });
        let names: Vec<&str> = fitting
            .filter(|(_, server)| known::is_installed(server))
            .map(|(name, _)| name)
            .collect();
        // With a home folder that cannot be written, the offer only comes again.
        for name in names.iter() {
            self.set(name, false).ok();
        }
        names
    }

    /// Returns the known servers that are installed, each with whether it is on. This blocks.
    pub fn found(&self) -> Vec<(String, bool)> {
        let installed = self.known().filter(|(_, server)| known::is_installed(server));
        installed.map(|(name, _)| (name.into(), self.offered().get(name) == Some(&true))).collect()
    }

    pub fn configured(&self) -> Vec<String> {
        self.configured
            .iter()
            .filter(|(_, server)| !server.disabled)
            .map(|(name, _)| name.clone())
            .collect()
    }

    pub fn set(&self, name: &str, is_on: bool) -> Result<()> {
        let mut offered = self.offered();
        offered.insert(name.into(), is_on);
        let state = &mut *lock(&self.state);
        state.offered = Some(offered);
        state.servers.retain(|(own, _), _| own != name);
        Grants::change(&self.home, &self.main_root, |grants| {
            _ = grants.language_servers.insert(name.into(), is_on)
        })
    }

    fn offered(&self) -> BTreeMap<String, bool> {
        let load = || {
            Grants::load(&self.home, &self.main_root)
                .map(|grants| grants.language_servers)
                .unwrap_or_default()
        };
        lock(&self.state).offered.get_or_insert_with(load).clone()
    }

    fn known(&self) -> impl Iterator<Item = (&'static str, LanguageServerSettings)> {
        known::servers().filter(|(name, _)| !self.configured.contains_key(*name))
    }

    /// A configured server with a known name needs to say only what is different about it.
    fn in_use(&self) -> impl Iterator<Item = (String, LanguageServerSettings)> {
        let fill = |(name, own): (&String, &LanguageServerSettings)| {
            let mut server = known::servers()
                .find(|(known, _)| known == name)
                .map(|(_, server)| server)
                .unwrap_or_default();
            if !own.command.is_empty() || !own.args.is_empty() {
                server.args.clone_from(&own.args);
            }
            server.command =
                Some(own.command.clone()).filter(|it| !it.is_empty()).unwrap_or(server.command);
            server.extensions = Some(own.extensions.clone())
                .filter(|it| !it.is_empty())
                .unwrap_or(server.extensions);
            (name.clone(), server)
        };
        let offered = self.offered();
        let chosen = self
            .known()
            .filter(move |(name, _)| offered.get(*name) == Some(&true))
            .map(|(name, server)| (name.into(), server));
        self.configured.iter().filter(|(_, server)| !server.disabled).map(fill).chain(chosen)
    }

    /// Each use starts the server's idle time afresh.
    fn server(&self, name: &str, project: &Project) -> Option<Arc<tokio::sync::Mutex<Server>>> {
        let (_, settings) = self.in_use().find(|(own, _)| own == name)?;
        let servers = &mut lock(&self.state).servers;
        let key = (name.to_string(), project.root.clone());
        let server = match servers.remove(&key) {
            Some((server, timer)) => {
                timer.abort();
                server
            }
            None => Arc::new(Server::new(settings, project.clone()).into()),
        };
        let idle = Arc::downgrade(&server);
        let timer = tokio::spawn(async move {
            tokio::time::sleep(IDLE_TIME).await;
            if let Some(server) = idle.upgrade() {
                tokio::sync::Mutex::<Server>::lock(&server).await.stop();
            }
        });
        servers.insert(key, (server.clone(), timer.abort_handle()));
        Some(server)
    }
}
