//! Confines commands, as far as the machine can, and says exactly how far.

mod approval;
#[cfg_attr(not(target_os = "linux"), path = "unsupported.rs")]
mod full;
mod partial;

use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};

use anyhow::{Context, Result, ensure};
use tokio::process::Command;

use crate::checkpoints::Notes;
use crate::config::SandboxSettings;
use crate::gate::{Enforcement, Rights};
use crate::project::{Project, Worth};
use crate::sys::lock;
pub use approval::{Approver, Leave, WayOut};
use full::Enclosure;
pub use full::{Confined, KEEPER_ARGUMENT, remedy, serve_as_keeper};
use partial::Powers;

const TEMPORARY: [&str; 3] = ["/tmp", "/var/tmp", "/dev/shm"];

/// One work tree's sandbox, which its sessions share. It does nothing until it is first asked.
#[derive(Clone)]
pub struct Sandbox(Arc<State>);

struct State {
    project: Project,
    has_network: bool,
    /// The error says why confinement is not full.
    probed: OnceLock<Result<(), String>>,
    powers: OnceLock<Option<Powers>>,
    enclosure: Mutex<Option<Arc<Enclosure>>>,
}

/// All that it takes to run one command confined.
#[derive(Clone)]
pub struct Confinement {
    pub sandbox: Sandbox,
    pub rights: Rights,
    pub approver: Arc<dyn Approver>,
    /// Only full confinement is watched.
    pub notes: Option<Arc<Mutex<Notes>>>,
}

impl Sandbox {
    pub fn new(project: &Project, settings: &SandboxSettings) -> Self {
        Self(Arc::new(State {
            project: project.clone(),
            has_network: settings.network,
            probed: OnceLock::new(),
            powers: OnceLock::new(),
            enclosure: Mutex::default(),
        }))
    }

    /// Fails if a sandbox is insisted on, and there can be none at all.
    pub fn check(settings: &SandboxSettings) -> Result<()> {
        ensure!(
            !settings.is_forced() || settings.may_be_missing || partial::powers().is_some(),
            "the sandbox was asked for, but this system has no \
             Landlock; it needs Linux 5.13 or later, with Landlock enabled"
        );
        Ok(())
    }

    /// Finds out whether confinement is full, by trying every part of it. The first call blocks.
    pub fn probe(&self) -> Result<(), &str> {
        let probe = || {
            let probed = self.enclosure().and_then(|enclosure| enclosure.probe());
            if probed.is_err() {
                self.close();
            }
            probed.map_err(|error| format!("{error:#}"))
        };
        self.0.probed.get_or_init(probe).as_ref().map(drop).map_err(String::as_str)
    }

    pub fn is_probed(&self) -> bool {
        self.0.probed.get().is_some()
    }

    /// Returns what is known to work so far. Only a forced sandbox makes do with a partial one.
    pub fn enforcement(&self, is_forced: bool) -> Enforcement {
        if self.0.probed.get().is_some_and(Result::is_ok) {
            Enforcement::Full
        } else if is_forced && self.powers().is_some() {
            Enforcement::Partial
        } else {
            Enforcement::None
        }
    }

    /// Ends all that confined commands have left running.
    pub fn close(&self) {
        if let Some(enclosure) = lock(&self.0.enclosure).take() {
            enclosure.close();
        }
    }

    /// Returns a few words for the status line.
    pub fn summary(&self, enforcement: Enforcement) -> Option<&'static str> {
        Some(match (enforcement, self.0.has_network) {
            (Enforcement::None, _) => return None,
            (_, true) => "sandbox, network allowed",
            (Enforcement::Full, _) => "sandbox",
            (Enforcement::Partial, _) => self.powers()?.summary(),
        })
    }

    /// Says what commands can do, or why they are not confined. It may have to probe.
    pub fn describe(&self, is_forced: bool) -> String {
        match (self.probe(), self.powers().filter(|_| is_forced)) {
            (Ok(()), _) if self.0.has_network => format!("{FULL} The network is allowed."),
            (Ok(()), _) => format!("{FULL} A connection to a host waits for a rule or for you."),
            (Err(_), Some(powers)) => {
                format!("{}. {}", self.shortfall(true), powers.describe(self.0.has_network))
            }
            (Err(_), None) => format!("{}.", self.shortfall(false)),
        }
    }

    /// Says why confinement is not full, and what would enable it.
    pub fn shortfall(&self, is_partial: bool) -> String {
        let why = self.probe().err().unwrap_or_default();
        if is_partial {
            format!("The sandbox is only partial: {why}")
        } else {
            format!("Commands cannot be confined here, so they ask: {why}")
        }
    }

    fn powers(&self) -> Option<Powers> {
        *self.0.powers.get_or_init(partial::powers)
    }

    /// Starts one anew if the last one's keeper has been killed.
    fn enclosure(&self) -> Result<Arc<Enclosure>> {
        let mut current = lock(&self.0.enclosure);
        if let Some(enclosure) = current.as_ref().filter(|enclosure| enclosure.is_alive()) {
            return Ok(enclosure.clone());
        }
        *current = None;
        Ok(current.insert(Enclosure::open(&self.0.project, self.0.has_network)?.into()).clone())
    }
}

const FULL: &str = "Commands can write only the project and temporary folders, and read only \
    those, the system and your toolchains. crab saves each file before it is changed.";

impl Confinement {
    /// Returns the folders whose files are watched, each with the most that one can be worth.
    pub fn watched_roots(project: &Project, rights: &Rights) -> Vec<(PathBuf, Worth)> {
        let mut roots = vec![(project.root.clone(), Worth::Ordinary)];
        roots.extend(rights.extra_folders.iter().map(|folder| (folder.clone(), Worth::Ordinary)));
        for folder in &rights.writable {
            if !roots.iter().any(|(root, _)| folder.starts_with(root)) {
                roots.push((folder.clone(), Worth::Ignored));
            }
        }
        roots
    }

    /// Starts a command in full confinement. It blocks while the command's mounts are made.
    pub fn start(
        &self,
        command: &std::process::Command,
        output: std::os::fd::OwnedFd,
        notes: Arc<Mutex<Notes>>,
    ) -> Result<Confined> {
        let start = || Confined::start(self.sandbox.enclosure()?, self, command, output, notes);
        start().context("cannot set up the sandbox")
    }

    /// Has a command confine itself as it starts, as far as Landlock alone can.
    pub fn confine_partly(&self, command: &mut Command) -> Result<()> {
        let project = &self.sandbox.0.project;
        let mut writable = vec![project.root.clone()];
        // A linked work tree or a submodule has its git folder elsewhere.
        writable.extend(project.repository.iter().flat_map(|it| it.written_folders()));
        writable.extend(temporary_folders());
        writable.extend([&self.rights.writable[..], &self.rights.extra_folders].concat());
        partial::confine(&project.root, &writable, self.rights.has_network, command)
            .context("cannot set up the sandbox")
    }
}

fn temporary_folders() -> impl Iterator<Item = PathBuf> {
    TEMPORARY.into_iter().map(PathBuf::from).chain([std::env::temp_dir()])
}
