//! Makes a task's copy of a submodule, or of any repository within its own, work as the original.
//!
//! The copy has the files as a filter such as git-crypt gives them back. Without that filter, a
//! commit would store them in the clear.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::Path;

use anyhow::Result;
use bstr::ByteSlice;

use crate::project::git::{Git, Repository};
use crate::sys;

/// Settings that start like this tell how the original is laid out, or are read already.
const OWN_SETTINGS: [&str; 8] = [
    "core.bare",
    "core.repositoryformatversion",
    "core.sparsecheckout",
    "core.worktree",
    "extensions.",
    "include.",
    "includeif.",
    "index.sparse",
];
/// What starts like this in git's folder is the state of one repository. LFS finds the original's
/// objects by way of the alternates, and could prune them if it shared the folder.
const OWN_ENTRIES: [&str; 23] = [
    "branches",
    "commondir",
    "config",
    "crab",
    "description",
    "fsmonitor",
    "gc.",
    "gitdir",
    "hooks",
    "index",
    "info",
    "lfs",
    "logs",
    "modules",
    "objects",
    "packed-refs",
    "rebase-",
    "ref",
    "rr-cache",
    "sequencer",
    "shallow",
    "sharedindex.",
    "worktrees",
];

/// The copy is at the same commit, and borrows the original's objects.
pub fn imitate(source: &Repository, copy: &Repository) -> Result<()> {
    let from = Git::of(source);
    let to = Git::of(copy);
    let format = from.run(&["rev-parse", "--show-object-format"])?;
    to.run(&["init", "--quiet", &format!("--object-format={format}")])?;
    let objects = source.common.join("objects");
    sys::write(&copy.own.join("objects/info/alternates"), objects.as_os_str().as_bytes())?;
    copy_settings(&from, &to)?;
    for name in ["shallow", "info/attributes", "info/exclude"] {
        copy_if_there(&source.common.join(name), &copy.own.join(name))?;
    }
    // LFS uploads its objects from a hook.
    for hook in fs::read_dir(source.common.join("hooks")).into_iter().flatten().flatten() {
        if !hook.file_name().as_bytes().ends_with(b".sample") {
            copy_if_there(&hook.path(), &copy.own.join("hooks").join(hook.file_name()))?;
        }
    }
    link_what_tools_keep(&source.own, &copy.own)?;
    link_what_tools_keep(&source.common, &copy.own)?;
    if let Some(commit) = from.head() {
        to.run(&["update-ref", "--no-deref", "HEAD", &commit])?;
    }
    Ok(())
}

fn copy_settings(from: &Git, to: &Git) -> Result<()> {
    let listing = from.feed(&["config", "-z", "--list", "--show-scope"], b"")?;
    let fields: Vec<&[u8]> = listing.split(|&byte| byte == 0).collect();
    for pair in fields.chunks_exact(2) {
        let (key, value) = pair[1].split_once_str("\n").unwrap_or((pair[1], b"true"));
        if is_needed(pair[0], key) {
            let command: [&[u8]; 5] = [b"config", b"--local", b"--add", key, value];
            to.run(&command.map(OsStr::from_bytes))?;
        }
    }
    Ok(())
}

fn is_needed(scope: &[u8], key: &[u8]) -> bool {
    match scope {
        // The copy has no branches, so a push to a mirror would delete them all there.
        b"local" | b"worktree" => {
            !starts_with_any(key, &OWN_SETTINGS) && !key.ends_with(b".mirror")
        }
        // These may come from an `includeIf` that holds only in the original's folder.
        b"global" | b"system" => key.starts_with(b"filter.") || key == b"core.attributesfile",
        _ => false,
    }
}

/// Filters keep their keys and scripts in git's folder, each under a name of its own.
fn link_what_tools_keep(from: &Path, to: &Path) -> Result<()> {
    for entry in fs::read_dir(from)? {
        let name = entry?.file_name();
        let bytes = name.as_bytes();
        let is_gits = starts_with_any(bytes, &OWN_ENTRIES)
            || bytes.first().is_some_and(u8::is_ascii_uppercase)
            || bytes.ends_with(b".lock");
        if !is_gits && to.join(&name).symlink_metadata().is_err() {
            symlink(from.join(&name), to.join(&name))?;
        }
    }
    Ok(())
}

fn copy_if_there(from: &Path, to: &Path) -> Result<()> {
    if from.is_file() {
        fs::create_dir_all(to.parent().unwrap_or(to))?;
        // A template may have put a link here, which must not be written through.
        sys::remove_all(to)?;
        fs::copy(from, to)?;
    }
    Ok(())
}

fn starts_with_any(text: &[u8], starts: &[&str]) -> bool {
    starts.iter().any(|start| text.starts_with(start.as_bytes()))
}
