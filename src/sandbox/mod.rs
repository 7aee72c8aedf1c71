//! Confines commands with Landlock, and says exactly how far.

mod kernel;

use std::env;
use std::path::PathBuf;

use anyhow::{Context, Result};
use tokio::process::Command;

use crate::config::Config;
use crate::project::{Project, Repository, with_home};
use kernel::Powers;

const TEMPORARY: [&str; 3] = ["/tmp", "/var/tmp", "/dev/shm"];
/// How programs word what the sandbox does to them.
const SIGNS_OF_A_BLOCK: [&str; 11] = [
    "permission denied",
    "operation not permitted",
    "eacces",
    "eperm",
    "cross-device link",
    "could not resolve",
    "couldn't resolve",
    "name resolution",
    "eai_again",
    "failed to connect",
    "couldn't connect",
];

#[derive(Clone, Debug)]
pub struct Sandbox {
    #[cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "only Landlock reads it"))]
    pub(super) root: PathBuf,
    pub(super) writable: Vec<PathBuf>,
    pub(super) has_network: bool,
    pub(super) powers: Powers,
}

impl Sandbox {
    /// `None` if it is not asked for. If it is, and cannot be had, that is an error.
    pub fn new(config: &Config, project: &Project) -> Result<Option<Self>> {
        let settings = &config.sandbox;
        if !settings.enabled {
            return Ok(None);
        }
        let powers = kernel::powers().context(
            "the sandbox was asked for, but this system has no \
             Landlock; it needs Linux 5.13 or later, with Landlock enabled",
        )?;
        let listed = settings
            .writable
            .iter()
            .chain(&config.extra_folders)
            .map(|folder| project.root.join(with_home(folder)));
        let temporary = TEMPORARY.map(PathBuf::from).into_iter().chain([env::temp_dir()]);
        let mut writable = Vec::new();
        // A linked work tree or a submodule has its git folder elsewhere.
        let in_git = project.repository.iter().flat_map(Repository::written_folders);
        let in_git = in_git.filter(|folder| !folder.starts_with(&project.root));
        for folder in
            [project.root.clone()].into_iter().chain(in_git).chain(temporary).chain(listed)
        {
            if !writable.contains(&folder) {
                writable.push(folder);
            }
        }
        Ok(Some(Self {
            root: project.root.clone(),
            writable,
            has_network: settings.network,
            powers,
        }))
    }

    pub fn confine(&self, command: &mut Command) -> Result<()> {
        kernel::confine(self, command).context("cannot set up the sandbox")
    }

    /// For the status line.
    pub fn summary(&self) -> &'static str {
        match self.powers {
            _ if self.has_network => "sandbox, network allowed",
            Powers { network: true, .. } => "sandbox, no network",
            Powers { tcp: true, .. } => "sandbox, no plain TCP",
            _ => "sandbox, network not blocked",
        }
    }

    pub fn describe(&self) -> String {
        let folders: Vec<String> =
            self.writable.iter().map(|folder| folder.display().to_string()).collect();
        let Powers { truncation, network, tcp, udp, signals, sockets } = self.powers;
        let network = [
            (tcp || network, "TCP"),
            (udp || network, "UDP"),
            (network, "MPTCP, TCP Fast Open and other protocols"),
            (sockets, "Unix sockets outside the project"),
        ];
        let others =
            [(signals, "signals to other processes"), (truncation, "truncating other files")];
        let wanted = network.into_iter().filter(|_| !self.has_network).chain(others);
        let (blocked, open): (Vec<_>, Vec<_>) = wanted.partition(|(is_blocked, _)| *is_blocked);
        let list = |lead: &str, items: Vec<(bool, &str)>| {
            let names: Vec<&str> = items.into_iter().map(|(_, name)| name).collect();
            if names.is_empty() { String::new() } else { format!(" {lead}: {}.", names.join(", ")) }
        };
        format!(
            "Commands can read all that you can, and write only in {}, \
             and to pseudo-terminals.{}{}{}",
            folders.join(", "),
            if self.has_network { " The network is allowed." } else { "" },
            list("Blocked", blocked),
            list("This kernel cannot block", open)
        )
    }

    /// Landlock does not report what it has refused, so this looks for a line of output that
    /// suggests it.
    pub fn sign_of_a_block<'a>(command: &str, output: &'a str) -> Option<&'a str> {
        // `curl -s` says nothing but its status.
        let is_silent_curl = |line: &str| {
            command.contains("curl") && ["[exit status 6]", "[exit status 7]"].contains(&line)
        };
        output.lines().rfind(|line| {
            let lower = line.to_lowercase();
            is_silent_curl(line) || SIGNS_OF_A_BLOCK.iter().any(|sign| lower.contains(sign))
        })
    }
}
