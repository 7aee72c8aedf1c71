//! A work tree's `.crab/`, which has the settings that a team shares and a link to the ledger.

use std::fs::{self, DirBuilder};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use super::{Part, Project, files};

pub const CRAB_FOLDER: &str = ".crab";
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
        self.ledger_link().read_link().is_ok_and(|target| target == self.ledger_file())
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
        if link.is_symlink() || !link.exists() {
            files::replace(&link, self.ledger_file().as_os_str().as_bytes(), true)?;
        }
        Ok(())
    }

    fn ledger_link(&self) -> PathBuf {
        self.crab_folder().join(Part::Ledger.name())
    }
}
