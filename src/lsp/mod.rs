//! The language servers, which all sessions share. Each starts when it is first needed, and stops
//! when idle.

mod connection;
mod known;
mod python;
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
use known::{Program, extension_of};
use server::Server;

const IDLE_TIME: Duration = Duration::from_secs(300);
const MAX_FILE_BYTES: usize = 1_000_000;

pub struct LanguageServers {
    configured: BTreeMap<String, LanguageServerSettings>,
    home: Home,
    main_root: PathBuf,
    /// A server inside the project comes from one of these, and never from a task's copy.
    roots: [PathBuf; 2],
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

/// One file's problems, or why it has not been checked.
pub type Verdict = Result<Vec<Problem>, String>;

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
            roots: [project.root.clone(), project.main_root.clone()],
            state: Mutex::default(),
        }
    }

    /// Returns the names of the servers that check a file.
    pub fn for_file(&self, path: &Path) -> Vec<String> {
        let extension = extension_of(path);
        let programs = self.in_use().into_iter();
        programs
            .filter(|it| it.settings.extensions.contains(&extension))
            .map(|it| it.name)
            .collect()
    }

    /// Returns the problems that each buffer's change would bring, by the lines of its later text.
    pub async fn new_problems(
        &self,
        name: &str,
        project: &Project,
        launcher: &Launcher,
        buffers: &[Buffer],
    ) -> Result<Vec<Verdict>> {
        let is_small = |buffer: &Buffer| {
            buffer.before.bytes.len().max(buffer.after.bytes.len()) <= MAX_FILE_BYTES
        };
        ensure!(
            buffers.iter().all(is_small),
            "a file is over {}",
            figures::size(MAX_FILE_BYTES as u64)
        );
        let server = self.server(name, project).context("it has been turned off")?;
        server.lock().await.new_problems(buffers, launcher).await
    }

    /// Returns the installed servers for this file that the user has not heard of in this project.
    /// This blocks.
    pub fn offer_for(&self, path: &Path) -> Vec<String> {
        let extension = extension_of(path);
        if !lock(&self.state).searched.insert(extension.clone()) {
            return Vec::new();
        }
        let mut in_use = self.in_use();
        in_use.retain(|it| it.settings.extensions.contains(&extension));
        let offered = self.offered();
        let mut names = Vec::new();
        for program in self.choices() {
            let is_missing = |used: &Program| used.name == program.family && !used.is_installed();
            if program.settings.extensions.contains(&extension)
                && !offered.contains_key(&program.name)
                && (in_use.is_empty() || in_use.iter().any(is_missing))
                && program.is_installed()
            {
                // With a home folder that cannot be written, the offer only comes again.
                self.set(&program.name, false).ok();
                names.push(program.name);
            }
        }
        names
    }

    /// Returns the known servers that are installed, each with whether it is on. This blocks.
    pub fn found(&self) -> Vec<(String, bool)> {
        let offered = self.offered();
        let mut found = Vec::new();
        for program in self.choices() {
            let is_on = offered.get(&program.name) == Some(&true);
            if is_on || program.is_installed() {
                found.push((program.name, is_on));
            }
        }
        found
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

    /// Returns the servers that run only once they are turned on for this project. Settings hold
    /// for projects that the user has never seen, so they turn on none that is inside one.
    fn choices(&self) -> Vec<Program> {
        let mut choices = Vec::new();
        for known in known::programs() {
            match self.configured.get(&known.name) {
                None => {
                    let copies = known.copies_in(&self.roots);
                    choices.push(known);
                    choices.extend(copies);
                }
                Some(own) if own.disabled || !own.command.is_empty() => {}
                Some(own) => choices.extend(filled_in(&known.name, own).copies_in(&self.roots)),
            }
        }
        choices
    }

    /// The project's own copy of a server takes the place of the one on the path.
    fn in_use(&self) -> Vec<Program> {
        let enabled = self.configured.iter().filter(|(_, own)| !own.disabled);
        let mut programs: Vec<Program> = enabled.map(|(name, own)| filled_in(name, own)).collect();
        let mut chosen = self.offered();
        chosen.retain(|_, is_on| *is_on);
        if chosen.is_empty() {
            return programs;
        }
        for program in self.choices() {
            if chosen.contains_key(&program.name) {
                programs.retain(|earlier| earlier.family != program.family);
                programs.push(program);
            }
        }
        programs
    }

    /// Each use starts the server's idle time afresh.
    fn server(&self, name: &str, project: &Project) -> Option<SharedServer> {
        let program = self.in_use().into_iter().find(|it| it.name == name)?;
        let servers = &mut lock(&self.state).servers;
        let key = (name.to_string(), project.root.clone());
        let server = match servers.remove(&key) {
            Some((server, timer)) => {
                timer.abort();
                server
            }
            None => Arc::new(Server::new(program, project.clone()).into()),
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

/// A configured server with a known name needs to say only what is different about it.
fn filled_in(name: &str, own: &LanguageServerSettings) -> Program {
    let known = known::programs().find(|known| known.name == name);
    let mut settings = known.map(|known| known.settings).unwrap_or_default();
    if !own.command.is_empty() || !own.args.is_empty() {
        settings.args.clone_from(&own.args);
    }
    if !own.command.is_empty() {
        settings.command.clone_from(&own.command);
    }
    if !own.extensions.is_empty() {
        settings.extensions.clone_from(&own.extensions);
    }
    Program { name: name.into(), family: name.into(), settings, is_in_project: false }
}
