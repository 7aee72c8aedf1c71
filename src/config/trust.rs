//! Files that ask for more than text, and whether the user has said yes to them.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;

use super::Config;
use super::grants::Grants;
use super::home::Home;
use crate::text::sha256;

#[derive(Clone, Debug)]
pub struct FileToTrust {
    pub name: String,
    pub owner: Owner,
    /// This is what needs trust, without the comments and spacing that could hide some of it.
    pub asks_for: String,
    sha256: String,
    /// This is `None` if the user has not been asked about the file as it now is.
    pub is_trusted: Option<bool>,
    /// The start of a session has a line of its own for this file, so none else need name it.
    pub has_warning: bool,
}

/// An answer about a file of the home folder holds in every project.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Owner {
    Project,
    Home,
}

#[derive(Clone, Debug, Default)]
pub struct Answers {
    pub project: Arc<Grants>,
    pub home: Arc<Grants>,
}

impl FileToTrust {
    pub fn new(name: &str, owner: Owner, content: &str) -> Self {
        Self {
            name: name.into(),
            owner,
            asks_for: String::new(),
            sha256: sha256(content),
            is_trusted: None,
            has_warning: false,
        }
    }

    pub fn store_answer(
        &self,
        is_trusted: bool,
        home: &Home,
        root: &Path,
        main_root: &Path,
    ) -> Result<()> {
        let (file, holder) = match self.owner {
            Owner::Home => (self.name.clone().into(), home.folder()),
            Owner::Project if root == main_root => (self.name.clone().into(), main_root),
            Owner::Project => (root.join(&self.name), main_root),
        };
        Grants::change(home, holder, |grants| grants.set_trust(file, &self.sha256, is_trusted))
    }
}

impl Config {
    /// Lists a file among those that need trust, and returns whether it has it. The answer holds
    /// for as long as `content` stays the same.
    pub fn ask_trust(&mut self, name: &str, owner: Owner, asks_for: String, content: &str) -> bool {
        let is_trusted = self.answer_about(name, owner, content);
        let file = FileToTrust { asks_for, is_trusted, ..FileToTrust::new(name, owner, content) };
        self.files_to_trust.push(file);
        is_trusted == Some(true)
    }

    pub fn answer_about(&self, name: &str, owner: Owner, content: &str) -> Option<bool> {
        let grants = if owner == Owner::Home { &self.answers.home } else { &self.answers.project };
        grants.trusts(name, &sha256(content))
    }

    /// Says at every start that these keys of the latest file to need trust are ignored.
    pub fn warn_of_distrust(&mut self, keys: &str) {
        let Some(file) = self.files_to_trust.last_mut() else { return };
        file.has_warning = true;
        self.warnings.push(format!(
            "{} is not trusted, so crab ignores its {keys}; see `crab trust`",
            file.name
        ));
        self.inventory.leave_out(&file.name, format!("its {keys}"), "see `crab trust`");
    }
}
