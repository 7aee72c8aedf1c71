//! The store: the folder with all that crab keeps for a project, and the links to it in `.crab/`.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result};
use rustix::fs::Access;
use strum::IntoEnumIterator;

use super::Repository;
use crate::config::{create_private_folder, reserve_private};

pub const CRAB_FOLDER: &str = ".crab";
const FOLDER_IN_GIT: &str = "crab";
const GITIGNORE: &str = "\
# crab's logs and ledger are private. Settings that a team shares stay trackable.
/*
!/config.toml
!/skills/
!/commands/
!/agents/
";

#[derive(Clone, Debug)]
pub struct Store {
    /// The work tree's `.crab/`. Without git, that is the store itself.
    pub crab_folder: PathBuf,
    /// The repository, if the store is inside it. Clones share it, since one can appear later.
    repository: Arc<OnceLock<Repository>>,
}

/// A file or a folder in the store.
#[derive(Clone, Copy, Debug, PartialEq, strum::EnumIter)]
pub enum Part {
    Ledger,
    Checkpoints,
    Attachments,
    Output,
    Edits,
    Prompts,
    SearchIndex,
    Sessions,
}

impl Part {
    pub fn name(self) -> &'static str {
        match self {
            Self::Ledger => "metrics.sqlite",
            Self::Checkpoints => "checkpoints.sqlite",
            Self::Attachments => "attachments",
            Self::Output => "output",
            Self::Edits => "edits",
            Self::Prompts => "prompts.json",
            Self::SearchIndex => "search-1.sqlite",
            Self::Sessions => "sessions",
        }
    }

    pub fn is_folder(self) -> bool {
        !self.name().contains('.')
    }
}

impl Store {
    pub(super) fn of(root: &Path, repository: Option<&Repository>) -> Self {
        let crab_folder = root.join(CRAB_FOLDER);
        let is_writable = |folder: &Path| rustix::fs::access(folder, Access::WRITE_OK).is_ok();
        let repository = repository.cloned().filter(|repository| {
            let folder = repository.common.join(FOLDER_IN_GIT);
            if folder.symlink_metadata().is_ok() {
                return is_writable(&folder) || !is_writable(root);
            }
            // A user who has made `.crab` a link has already chosen a place that git leaves alone.
            let main = repository.main_root().join(CRAB_FOLDER);
            is_writable(&repository.common) && !(main.is_symlink() && main.is_dir())
        });
        Self {
            crab_folder,
            repository: Arc::new(repository.map(OnceLock::from).unwrap_or_default()),
        }
    }

    pub fn folder(&self) -> PathBuf {
        let in_git = self.repository.get().map(|repository| repository.common.join(FOLDER_IN_GIT));
        in_git.unwrap_or(self.crab_folder.clone())
    }

    pub fn is_in_git(&self) -> bool {
        self.repository.get().is_some()
    }

    pub fn path(&self, part: Part) -> PathBuf {
        self.folder().join(part.name())
    }

    /// The name under `.crab/` of a path in the store, which is the name that rules go by.
    pub fn alias(&self, path: &Path) -> Option<PathBuf> {
        Some(self.crab_folder.join(path.strip_prefix(self.folder()).ok()?))
    }

    /// The path to tell a person or the model: the one under `.crab/`, if that leads to the file.
    pub fn public_path(&self, path: &Path) -> PathBuf {
        let leads_there = |alias: &PathBuf| alias.canonicalize().is_ok_and(|real| real == path);
        self.alias(path).filter(leads_there).unwrap_or(path.into())
    }

    /// Called before a write, so that looking at a project leaves nothing in it.
    pub fn prepare(&self) -> Result<()> {
        // Whatever cannot be moved now is moved at the next start, which says what is wrong.
        self.follow_git_init().ok();
        self.create().with_context(|| format!("cannot write to {}", self.folder().display()))?;
        // The links are only a convenience, and `crab doctor` names any that is missing.
        if !self.missing_links().is_empty() && !self.links_are_stashed() {
            self.link().ok();
        }
        Ok(())
    }

    /// Moves into a repository that was made while crab ran, before a `git clean` can take it all.
    /// Each part is renamed, so the files that are open stay good.
    pub fn follow_git_init(&self) -> io::Result<()> {
        let Some(root) = self.crab_folder.parent().filter(|_| !self.is_in_git()) else {
            return Ok(());
        };
        let moved = Self::of(root, Repository::at(root).as_ref());
        let Some(repository) = moved.repository.get() else { return Ok(()) };
        if !moved.folder().exists() && self.path(Part::Sessions).is_dir() {
            create_private_folder(&moved.folder())?;
            // A database goes last, so that the next start brings it to its journal after a kill.
            let names = Part::iter().flat_map(|part| {
                ["-wal", "-shm", ""].map(|ending| format!("{}{ending}", part.name()))
            });
            for name in names.filter(|name| self.crab_folder.join(name).exists()) {
                fs::rename(self.crab_folder.join(&name), moved.folder().join(&name))?;
            }
        }
        if moved.folder().exists()
            && (self.has_own_link(Part::Sessions) || !self.path(Part::Sessions).exists())
        {
            self.repository.set(repository.clone()).ok();
            self.create()?;
            self.link()?;
        }
        Ok(())
    }

    /// Makes the store, with no links to it.
    pub fn create(&self) -> io::Result<()> {
        // A `.git` of crab's making would be in the way of the real one when that is moved back.
        if self.repository.get().is_some_and(|repository| !repository.common.join("HEAD").exists())
        {
            return Err(io::Error::other(
                "git's folder has been moved or deleted; put it back, or start crab again",
            ));
        }
        create_private_folder(&self.folder())?;
        if !self.is_in_git() {
            // These would lead to a store that has gone with its repository, or is out of reach.
            let mut links = Part::iter().filter(|&part| self.has_own_link(part));
            links.try_for_each(|part| fs::remove_file(self.path(part)))?;
            // From here on, a ledger that is missing has been deleted.
            reserve_private(&self.path(Part::Ledger));
            return self.hide_from_git();
        }
        // Every part exists from the start, because a dangling link trips up other programs.
        for part in Part::iter() {
            if part.is_folder() {
                create_private_folder(&self.path(part))?;
            } else {
                reserve_private(&self.path(part));
            }
        }
        Ok(())
    }

    /// Keeps other processes from setting up or rearranging the store until the file is dropped.
    pub fn lock(&self) -> io::Result<File> {
        let folder = File::open(self.folder())?;
        // A file system without locks is no reason to refuse the store.
        folder.lock().ok();
        Ok(folder)
    }

    /// The parts that `.crab/` has no working link to.
    pub fn missing_links(&self) -> Vec<Part> {
        let is_linked = |part: Part| {
            self.crab_folder.join(part.name()).read_link().is_ok_and(|to| to == self.target(part))
        };
        let has_links = self.is_in_git() && !self.crab_folder.is_symlink();
        Part::iter().filter(|&part| has_links && !is_linked(part)).collect()
    }

    /// Makes the missing links. Whatever else has a link's name stays as it is.
    pub fn link(&self) -> io::Result<()> {
        for part in self.missing_links() {
            create_private_folder(&self.crab_folder)?;
            self.hide_from_git()?;
            let link = self.crab_folder.join(part.name());
            if self.has_own_link(part) {
                fs::remove_file(&link)?;
            }
            match symlink(self.target(part), link) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                made => made?,
            }
        }
        Ok(())
    }

    /// After `git stash --all`, new links would make `git stash pop` fail.
    pub fn links_are_stashed(&self) -> bool {
        self.repository.get().is_some_and(|repository| {
            let in_stash = format!("refs/stash^3:{CRAB_FOLDER}/.gitignore");
            !self.crab_folder.join(".gitignore").exists()
                && ["refs/stash", "logs/refs/stash", "reftable"]
                    .iter()
                    .any(|name| repository.common.join(name).exists())
                && repository.ask(&["cat-file", "-e", &in_stash]).is_some()
        })
    }

    /// Whether `.crab/` has a link for the part that crab made, wherever that leads by now.
    pub fn has_own_link(&self, part: Part) -> bool {
        let ending = Path::new(FOLDER_IN_GIT).join(part.name());
        let target = self.crab_folder.join(part.name()).read_link();
        target.is_ok_and(|target| target.is_relative() && target.ends_with(ending))
    }

    fn target(&self, part: Part) -> PathBuf {
        pathdiff::diff_paths(self.path(part), &self.crab_folder).unwrap_or(self.path(part))
    }

    fn hide_from_git(&self) -> io::Result<()> {
        let file = self.crab_folder.join(".gitignore");
        if file.symlink_metadata().is_ok() { Ok(()) } else { fs::write(file, GITIGNORE) }
    }
}
