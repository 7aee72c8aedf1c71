//! Takes from a command what would let it change its view, or look into another process.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use landlock::{
    ABI, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreatedAttr,
    RulesetStatus, Scope, path_beneath_rules,
};
use rustix::thread::{CapabilitySet, CapabilitySets};

use crate::sandbox::full::view::Mount;

const NEEDS_LANDLOCK: &str = "it needs Landlock enabled, on Linux 5.19 or later";
/// Root's commands expect to act on any file that they can reach, and to change their user.
const KEPT_BY_ROOT: CapabilitySet = CapabilitySet::CHOWN
    .union(CapabilitySet::DAC_OVERRIDE)
    .union(CapabilitySet::FOWNER)
    .union(CapabilitySet::FSETID)
    .union(CapabilitySet::KILL)
    .union(CapabilitySet::SETGID)
    .union(CapabilitySet::SETUID)
    .union(CapabilitySet::NET_BIND_SERVICE);

pub fn drop_capabilities() -> Result<()> {
    let kept =
        if rustix::process::geteuid().is_root() { KEPT_BY_ROOT } else { CapabilitySet::empty() };
    let sets =
        CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() };
    rustix::thread::set_capabilities(None, sets)?;
    // With this, no program that it starts can get any of them back.
    Ok(rustix::thread::set_no_new_privs(true)?)
}

/// The mounts already limit writing. Landlock also forbids new mounts, and tracing other commands.
pub fn restrict_writing(mounts: &[Mount], has_network: bool) -> Result<()> {
    let writing = AccessFs::from_write(ABI::V2);
    let strict = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    let ruleset = strict.handle_access(writing).ok().context(NEEDS_LANDLOCK)?;
    // With the machine's own network, these would reach its display and its session bus.
    let ruleset = ruleset.set_compatibility(CompatLevel::BestEffort);
    let ruleset = if has_network { ruleset.scope(Scope::AbstractUnixSocket)? } else { ruleset };
    let writable = mounts.iter().filter(|mount| mount.kind.is_writable());
    let mut paths: Vec<&Path> = writable.map(|mount| &*mount.path).collect();
    paths.push("/dev".as_ref());
    // Root could change the kernel's settings there.
    if !rustix::process::geteuid().is_root() {
        paths.push("/proc".as_ref());
    }
    let granted = writing & !(AccessFs::MakeChar | AccessFs::MakeBlock);
    let status =
        ruleset.create()?.add_rules(path_beneath_rules(paths, granted))?.restrict_self()?;
    ensure!(status.ruleset != RulesetStatus::NotEnforced, NEEDS_LANDLOCK);
    Ok(())
}
