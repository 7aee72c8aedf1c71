//! Where the project is, and where crab keeps its state in it.

use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result};

use super::Attachments;
use super::git::main_work_tree;
use crate::config::create_private_folder;

pub(super) const STATE_FOLDER: &str = ".crab";
const STATE_GITIGNORE: &str = "\
# crab's logs and ledger are private. Settings that a team shares stay trackable.
/*
!/config.toml
!/skills/
!/commands/
";

#[derive(Clone, Debug)]
pub struct Project {
    /// The enclosing git work tree, or else the working directory.
    pub root: PathBuf,
    pub cwd: PathBuf,
    /// The root whose ledger this one shares: the main work tree's, for a linked one.
    pub main_root: PathBuf,
}

impl Project {
    pub fn here() -> Result<Self> {
        Self::at(Path::new(".")).context("cannot find the working directory")
    }

    pub fn at(cwd: &Path) -> io::Result<Self> {
        let cwd = cwd.canonicalize()?;
        let root = cwd.ancestors().find(|folder| folder.join(".git").exists()).unwrap_or(&cwd);
        let main_root = main_work_tree(root).unwrap_or(root.into());
        Ok(Self { root: root.into(), main_root, cwd })
    }

    pub fn state_folder(&self) -> PathBuf {
        self.root.join(STATE_FOLDER)
    }

    pub fn sessions_folder(&self) -> PathBuf {
        self.state_folder().join("sessions")
    }

    pub fn attachments(&self) -> Attachments {
        Attachments::in_folder(self.state_folder().join("attachments"))
    }

    pub fn ledger_file(&self) -> PathBuf {
        self.main_root.join(STATE_FOLDER).join("metrics.sqlite")
    }

    /// Called before the first write, so that looking at a project leaves nothing in it.
    pub fn prepare_state(&self) -> Result<()> {
        let prepare = |folder: &Path| {
            create_private_folder(folder)?;
            let ignore_file = folder.join(".gitignore");
            if ignore_file.exists() { Ok(()) } else { fs::write(ignore_file, STATE_GITIGNORE) }
        };
        // If the main work tree is out of reach, only the ledger suffers, and it says so itself.
        prepare(&self.main_root.join(STATE_FOLDER)).ok();
        let folder = self.state_folder();
        prepare(&folder).with_context(|| format!("cannot write to {}", folder.display()))
    }
}
