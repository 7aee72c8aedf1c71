//! What Landlock and seccomp can enforce without namespaces. A forced sandbox makes do with this.

#[cfg(target_os = "linux")]
pub use linux::{confine, powers};

/// What can be blocked, besides writing.
#[derive(Clone, Copy, Debug)]
pub struct Powers {
    pub truncation: bool,
    /// Every kind of network socket. Landlock knows only plain TCP and UDP.
    pub network: bool,
    pub tcp: bool,
    pub udp: bool,
    pub signals: bool,
    pub sockets: bool,
}

impl Powers {
    pub fn summary(self) -> &'static str {
        match self {
            Self { network: true, .. } => "partial sandbox, no network",
            Self { tcp: true, .. } => "partial sandbox, no plain TCP",
            _ => "partial sandbox, network not blocked",
        }
    }

    pub fn describe(self, has_network: bool) -> String {
        let Self { truncation, network, tcp, udp, signals, sockets } = self;
        let mut limits = Vec::new();
        let mut text = "Commands can read all that you can, and write only in the project, \
            temporary and listed folders, and to pseudo-terminals."
            .to_string();
        if has_network {
            text += " The network is allowed.";
        } else {
            limits.push((tcp || network, "TCP"));
            limits.push((udp || network, "UDP"));
            limits.push((network, "MPTCP, TCP Fast Open and other protocols"));
            limits.push((sockets, "Unix sockets outside the project"));
        }
        limits.push((signals, "signals to other processes"));
        limits.push((truncation, "truncating other files"));
        for (lead, are_blocked) in [("Blocked", true), ("This kernel cannot block", false)] {
            let meant = limits.iter().filter(|(is_blocked, _)| *is_blocked == are_blocked);
            let names: Vec<&str> = meant.map(|(_, name)| *name).collect();
            if !names.is_empty() {
                text += &format!(" {lead}: {}.", names.join(", "));
            }
        }
        text
    }
}

#[cfg(not(target_os = "linux"))]
pub fn powers() -> Option<Powers> {
    None
}

#[cfg(not(target_os = "linux"))]
pub fn confine(
    _: &std::path::Path,
    _: &[std::path::PathBuf],
    _: bool,
    _: &mut tokio::process::Command,
) -> anyhow::Result<()> {
    anyhow::bail!("it needs Linux")
}

#[cfg(target_os = "linux")]
mod linux {
    use std::env::consts::ARCH;
    use std::io;
    use std::path::{Path, PathBuf};

    use anyhow::Result;
    use landlock::{
        ABI, Access, AccessFs, AccessNet, CompatLevel, Compatible, Ruleset, RulesetAttr,
        RulesetCreatedAttr, RulesetError, RulesetStatus, Scope, path_beneath_rules,
    };
    use seccompiler::{
        BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
        SeccompRule,
    };
    use tokio::process::Command;

    use super::Powers;

    /// A command has no terminal of its own, so `/dev/tty` can only be one that it has made.
    const DEVICES: [&str; 6] =
        ["/dev/null", "/dev/zero", "/dev/full", "/dev/ptmx", "/dev/pts", "/dev/tty"];

    pub fn powers() -> Option<Powers> {
        let strict = || Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
        let works =
            |ruleset: Result<Ruleset, RulesetError>| ruleset.and_then(Ruleset::create).is_ok();
        works(strict().handle_access(AccessFs::WriteFile)).then(|| Powers {
            truncation: works(strict().handle_access(AccessFs::Truncate)),
            network: can_filter_sockets(),
            tcp: works(strict().handle_access(AccessNet::ConnectTcp)),
            udp: works(strict().handle_access(AccessNet::ConnectSendUdp)),
            signals: works(strict().scope(Scope::Signal)),
            sockets: works(strict().handle_access(AccessFs::ResolveUnix)),
        })
    }

    pub fn confine(
        root: &Path,
        writable: &[PathBuf],
        has_network: bool,
        command: &mut Command,
    ) -> Result<()> {
        let writing = AccessFs::from_write(ABI::V3);
        let mut ruleset = Ruleset::default().handle_access(writing)?.scope(Scope::Signal)?;
        // A socket such as Docker's or tmux's would run anything, outside the sandbox.
        if !has_network {
            ruleset = ruleset
                .handle_access(AccessNet::from_all(ABI::V10))?
                .handle_access(AccessFs::ResolveUnix)?
                .scope(Scope::AbstractUnixSocket)?;
        }
        // With a device file of its own, root could write to any disk.
        let granted = writing & !(AccessFs::MakeChar | AccessFs::MakeBlock);
        let ruleset = ruleset
            .create()?
            .add_rules(path_beneath_rules(writable, granted))?
            .add_rules(path_beneath_rules(DEVICES, granted))?
            .add_rules(path_beneath_rules((!has_network).then_some(root), AccessFs::ResolveUnix))?;
        let mut ruleset = Some(ruleset);
        let filter = (!has_network && can_filter_sockets()).then(local_sockets_only).transpose()?;
        let restrict = move || match ruleset.take().map(|ruleset| ruleset.restrict_self()) {
            Some(Ok(status)) if status.ruleset != RulesetStatus::NotEnforced => {
                let filtered = filter.as_deref().map_or(Ok(()), seccompiler::apply_filter);
                filtered.map_err(|_| io::ErrorKind::Unsupported.into())
            }
            _ => Err(io::ErrorKind::Unsupported.into()),
        };
        // SAFETY: it makes a few system calls and closes a descriptor, and allocates nothing.
        unsafe { command.pre_exec(restrict) };
        Ok(())
    }

    fn can_filter_sockets() -> bool {
        Path::new("/proc/sys/kernel/seccomp").exists() && local_sockets_only().is_ok()
    }

    /// io_uring can open a socket without the system call, so it is refused too.
    fn local_sockets_only() -> Result<BpfProgram> {
        let is_not = |family: i32| {
            SeccompCondition::new(0, SeccompCmpArgLen::Dword, SeccompCmpOp::Ne, family as u64)
        };
        let is_remote = SeccompRule::new(vec![is_not(libc::AF_UNIX)?, is_not(libc::AF_NETLINK)?])?;
        let rules = [(libc::SYS_socket, vec![is_remote]), (libc::SYS_io_uring_setup, Vec::new())];
        let refusal = SeccompAction::Errno(libc::EPERM as u32);
        let machine = ARCH.try_into()?;
        Ok(SeccompFilter::new(rules.into(), SeccompAction::Allow, refusal, machine)?.try_into()?)
    }
}
