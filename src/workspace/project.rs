//! Where the project is, which work tree of it this is, and where its store is.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::{Attachments, Part, Repository, Store, Survey};
use crate::config::{Config, Home};
use crate::foreign;
use crate::message::Seen;
use crate::text::sha256;

#[derive(Clone, Debug)]
pub struct Project {
    /// The enclosing git work tree, or else the working directory.
    pub root: PathBuf,
    pub cwd: PathBuf,
    /// The root that the project's rules and trust go by: the main work tree's, for a linked one.
    pub main_root: PathBuf,
    pub work_tree: WorkTree,
    pub repository: Option<Repository>,
    pub store: Store,
}

/// A work tree by git's name for it, which survives a move or a copy. The main one is `.`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct WorkTree(String);

impl Project {
    pub fn here() -> Result<Self> {
        Self::at(Path::new(".")).context("cannot find the working directory")
    }

    pub fn at(cwd: &Path) -> io::Result<Self> {
        let cwd = cwd.canonicalize()?;
        let root = cwd.ancestors().find(|folder| folder.join(".git").exists()).unwrap_or(&cwd);
        let project = Self::of(root, Repository::at(root));
        Ok(Self { cwd, ..project })
    }

    /// The project with exactly this root, whatever encloses it.
    pub fn rooted_at(root: &Path) -> Self {
        Self::of(root, Repository::at(root).or_else(|| Repository::bare(root)))
    }

    fn of(root: &Path, repository: Option<Repository>) -> Self {
        let linked_name = repository.as_ref().and_then(Repository::linked_name);
        Self {
            root: root.into(),
            cwd: root.into(),
            main_root: repository.as_ref().map_or(root, Repository::main_root).into(),
            work_tree: linked_name.map(WorkTree).unwrap_or_default(),
            store: Store::of(root, repository.as_ref()),
            repository,
        }
    }

    pub fn log_of(&self, session_id: &str) -> PathBuf {
        self.sessions_folder().join(format!("{session_id}.jsonl"))
    }

    /// Every work tree of the repository, the main one first.
    pub fn work_trees(&self) -> Vec<Self> {
        let linked = self.repository.iter().flat_map(Repository::linked_work_trees);
        let mut roots = vec![self.main_root.clone()];
        for root in linked.chain([self.root.clone()]) {
            roots.extend(Some(root).filter(|root| !roots.contains(root)));
        }
        roots.iter().map(|root| Self::rooted_at(root)).collect()
    }

    pub fn config(&self, home: &Home) -> Result<Config> {
        let mut config = Config::for_project(home, &self.root, &self.main_root)?;
        if let Some(others) = self.other_agents(home, &config) {
            foreign::add_settings(&mut config, &others);
        }
        for command in Survey::new(self, home, &config).commands() {
            command.ask_trust(&mut config);
        }
        Ok(config)
    }

    /// Returns `None` if other agents' files are turned off.
    pub fn other_agents(&self, home: &Home, config: &Config) -> Option<foreign::Folders> {
        config.other_agents.then(|| self.other_agents_folders(home))
    }

    pub fn other_agents_folders(&self, home: &Home) -> foreign::Folders {
        foreign::Folders::new(home, self.folders_down_to(&self.cwd), &self.root, &self.main_root)
    }

    /// Returns the root, and each folder from there down to this one.
    pub fn folders_down_to(&self, folder: &Path) -> Vec<PathBuf> {
        let mut folders: Vec<_> = folder
            .ancestors()
            .take_while(|it| it.starts_with(&self.root))
            .map(PathBuf::from)
            .collect();
        folders.reverse();
        folders
    }

    /// A path as the log names it: from the root, if it lies inside.
    pub fn name_of(&self, path: &Path) -> String {
        path.strip_prefix(&self.root).unwrap_or(path).to_string_lossy().into()
    }

    /// An exact view of a file with this content.
    pub fn seen(&self, path: &Path, content: &[u8]) -> Seen {
        let (name, sha256) = (Some(self.name_of(path)), sha256(content));
        Seen { path: path.to_string_lossy().into(), name, sha256, ..Seen::default() }
    }

    pub fn sessions_folder(&self) -> PathBuf {
        self.store.path(Part::Sessions)
    }

    pub fn attachments(&self) -> Attachments {
        Attachments::in_folder(self.store.path(Part::Attachments))
    }

    pub fn ledger_file(&self) -> PathBuf {
        self.store.path(Part::Ledger)
    }
}

impl WorkTree {
    pub fn linked_name(&self) -> Option<&str> {
        Some(&*self.0).filter(|&name| name != ".")
    }
}

impl Default for WorkTree {
    fn default() -> Self {
        Self(".".into())
    }
}
