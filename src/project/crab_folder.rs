//! A work tree's `.crab/`, which has the settings that a team shares and a link to the ledger.

use std::fs::{self, DirBuilder};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use super::Project;
use super::store::Part;
use crate::sys;

pub const CRAB_FOLDER: &str = ".crab";
/// A source archive may take the link along, and Python refuses to unpack one that leads out of the
/// archive. So it leads to this link, which no archive has.
pub const WAY_THROUGH_GIT: &str = ".git/crab-ledger";
const GITIGNORE: &str = "\
# Settings that a team shares stay trackable. The rest is for this machine alone.
/*
!/config.toml
!/skills/
!/commands/
!/agents/
";

impl Project {
    pub fn crab_folder(&self) -> PathBuf {
        self.root.join(CRAB_FOLDER)
    }

    pub fn has_ledger_link(&self) -> bool {
        self.links().iter().all(|(link, target)| link.read_link().is_ok_and(|it| it == *target))
    }

    /// After `git stash --all`, a new link would make `git stash pop` fail.
    pub fn is_ledger_link_stashed(&self) -> bool {
        let Some(repository) = &self.repository else { return false };
        let signs_of_a_stash = ["refs/stash", "logs/refs/stash", "reftable"];
        if !signs_of_a_stash.iter().any(|name| repository.common.join(name).exists()) {
            return false;
        }
        // Each line is an entry and its parents, of which the third has the untracked files.
        let entries =
            repository.ask(&["rev-list", "--walk-reflogs", "--parents", "refs/stash", "--"]);
        let entries = String::from_utf8_lossy(&entries.unwrap_or_default()).into_owned();
        let link = format!("{CRAB_FOLDER}/{}", Part::Ledger.name());
        let mut untracked = entries.lines().filter_map(|entry| entry.split(' ').nth(3));
        untracked.any(|commit| {
            repository.ask(&["cat-file", "-e", &format!("{commit}:{link}")]).is_some()
        })
    }

    /// Makes the link, or points it at the ledger again. A real file of its name stays as it is.
    pub(super) fn link_ledger(&self) -> io::Result<()> {
        let link = self.ledger_link();
        if self.has_ledger_link() || (!link.is_symlink() && self.is_ledger_link_stashed()) {
            return Ok(());
        }
        match DirBuilder::new().mode(0o700).create(self.crab_folder()) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            made => made?,
        }
        let ignore_file = self.crab_folder().join(".gitignore");
        if ignore_file.symlink_metadata().is_err() {
            fs::write(ignore_file, GITIGNORE)?;
        }
        for (step, target) in self.links() {
            if step != link || link.is_symlink() || !link.exists() {
                sys::replace(&step, target.as_os_str().as_bytes(), true)?;
            }
        }
        Ok(())
    }

    /// Returns each link on the way to the ledger with its target, the last first.
    fn links(&self) -> Vec<(PathBuf, PathBuf)> {
        let is_plain = |folder: &Path| folder.is_dir() && !folder.is_symlink();
        if !is_plain(&self.root.join(".git")) || self.crab_folder().is_symlink() {
            return vec![(self.ledger_link(), self.ledger_file())];
        }
        vec![
            (self.root.join(WAY_THROUGH_GIT), self.ledger_file()),
            (self.ledger_link(), Path::new("..").join(WAY_THROUGH_GIT)),
        ]
    }

    fn ledger_link(&self) -> PathBuf {
        self.crab_folder().join(Part::Ledger.name())
    }
}
