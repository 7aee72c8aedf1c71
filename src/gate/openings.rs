//! Judges the ways out of the sandbox. No mode opens one: it takes a rule, a setting or the user.

use std::fmt;
use std::net::SocketAddr;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use reqwest::Url;

use super::{Gate, PathRules, Verdict, hosts};
use crate::config::{Mode, Permission, Rule, RuleEffect, ToolKind};

const THIS_MACHINE: [&str; 3] = ["localhost", "127.0.0.1", "[::1]"];

#[derive(Clone, Debug, PartialEq)]
pub enum Opening {
    /// A connection to this address's host.
    Host(Url),
    /// A connection to an address on a private network.
    PrivateAddress(SocketAddr),
    /// A connection to a port of this machine.
    Port(u16),
    /// The path has had its links followed.
    Read(PathBuf),
    Write(PathBuf),
    /// Connections from this machine to a port in the sandbox.
    Visit(u16),
    /// The loss of a file that cannot be saved.
    Loss(PathBuf),
}

impl Opening {
    /// Returns each address by which a `fetch` rule may name it.
    fn addresses(&self) -> Vec<Url> {
        let url = |authority: String| Url::parse(&format!("any://{authority}")).ok();
        match self {
            Self::Host(url) => vec![url.clone()],
            Self::PrivateAddress(address) => Vec::from_iter(url(address.to_string())),
            Self::Port(port) => {
                THIS_MACHINE.iter().filter_map(|host| url(format!("{host}:{port}"))).collect()
            }
            _ => Vec::new(),
        }
    }
}

impl fmt::Display for Opening {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Host(url) => f.write_str(url.authority()),
            Self::PrivateAddress(address) => address.fmt(f),
            Self::Port(port) => write!(f, "port {port} of this machine"),
            Self::Visit(port) => write!(f, "port {port} of the sandbox"),
            Self::Read(path) | Self::Write(path) | Self::Loss(path) => path.display().fmt(f),
        }
    }
}

impl Gate {
    pub(super) fn judge_opening(&self, opening: &Opening) -> Verdict {
        if let Some(denial) = self.rule_against(RuleEffect::Deny, opening) {
            return Verdict::denied_by(&denial);
        }
        let addresses = opening.addresses();
        // A rule for the whole web is not meant to open the user's own network, nor one for a page
        // on this machine all of its services.
        let is_meant = |allowed: &Permission| {
            let pattern = allowed.rule.pattern.as_deref().unwrap_or("*");
            match opening {
                Opening::Port(port) => pattern.trim_end_matches('/').ends_with(&format!(":{port}")),
                Opening::PrivateAddress(_) => !pattern.starts_with('*'),
                _ => true,
            }
        };
        let mut allowed = self.rules_for(RuleEffect::Allow, &[ToolKind::Fetch]);
        if let Some(allowed) =
            allowed.find(|it| is_meant(it) && addresses.iter().any(|url| hosts::covers(it, url)))
        {
            return Verdict::allowed_by(allowed);
        }
        match opening {
            Opening::Port(port) if self.sandbox.ports.iter().any(|open| open.get() == *port) => {
                Verdict::Allow("the sandbox's ports".into())
            }
            Opening::Read(path) => self.judge_folder(path, ToolKind::Read),
            Opening::Write(path) => self.judge_folder(path, ToolKind::Edit),
            _ => {
                let rule = |url| Rule::for_kind(ToolKind::Fetch, hosts::name_of(url));
                Verdict::Ask(Vec::from_iter(addresses.first().map(rule)))
            }
        }
    }

    /// Returns a deny rule or an ask rule that covers it.
    pub(super) fn rule_against(&self, effect: RuleEffect, opening: &Opening) -> Option<Permission> {
        let (path, kinds): (_, &[ToolKind]) = match opening {
            Opening::Read(path) => (path, ToolKind::READING),
            Opening::Write(path) => (path, &[ToolKind::Read, ToolKind::Edit]),
            _ => {
                let addresses = opening.addresses();
                let covers = |permission: &&Permission| {
                    let denial = Permission { effect: RuleEffect::Deny, ..(*permission).clone() };
                    addresses.iter().any(|url| hosts::covers(&denial, url))
                };
                return self.rules_for(effect, &[ToolKind::Fetch]).find(covers).cloned();
            }
        };
        PathRules::new(self.path_rules(effect, kinds), &self.project).covering(path).cloned()
    }

    fn judge_folder(&self, path: &Path, kind: ToolKind) -> Verdict {
        let deny = |why: &str| Verdict::Deny { by: "sandbox".into(), why: why.into() };
        let is_writing = kind == ToolKind::Edit;
        let is_reader = self.subagent.as_ref().is_some_and(|limits| !limits.may_change_files);
        if is_writing && (self.mode == Mode::Plan || is_reader) {
            return deny("commands may only read here");
        }
        if is_writing && self.is_protected(path) {
            return deny("the sandbox never opens a protected file; that takes `unconfined`");
        }
        let is_in_project = path.starts_with(&self.project.root);
        let home = self.project.locate_from(&self.project.root, self.project.home().folder());
        if !is_in_project && path.starts_with(home.path) {
            return deny("the sandbox never opens crab's own folder");
        }
        let [readable, writable] = &self.opened;
        let is_listed = |list: &[PathBuf]| list.iter().any(|opened| opened == path);
        if is_listed(writable) || (!is_writing && is_listed(readable)) {
            return Verdict::Allow("the sandbox's settings".into());
        }
        // All that there is to open in the project is a socket.
        let is_socket = path.metadata().is_ok_and(|found| found.file_type().is_socket());
        if is_in_project && !(is_writing && is_socket) {
            return Verdict::Allow("the project".into());
        }
        let kinds = if is_writing { &[ToolKind::Edit] } else { ToolKind::READING };
        match self.allowed(kinds).covering(path) {
            Some(allowed) => Verdict::allowed_by(allowed),
            None => {
                Verdict::Ask(vec![Rule::for_kind(kind, globset::escape(&path.to_string_lossy()))])
            }
        }
    }
}
