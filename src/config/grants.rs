//! What the user has decided about one project. It is kept outside the project, which cannot forge
//! it.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::home::Home;
use super::rule::{RuleEffect, Rules};
use super::user_file::UserFile;
use crate::sys::{FileWatch, write_private};
use crate::text::sha256;

/// A project's work trees share one of these, which goes by the main one's root.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Grants {
    /// Only for whoever reads the file.
    project: String,
    pub permissions: Rules,
    /// These have been offered for the project, each with whether the user has turned it on.
    pub language_servers: BTreeMap<String, bool>,
    /// This is the hash of what the user was last told that crab leaves out of their set-up.
    pub told_of: Option<String>,
    pub was_offered_import: bool,
    pub has_declined_setup: bool,
    /// By the path of a settings file from the main root. A linked work tree's has its whole path.
    trust: BTreeMap<PathBuf, Trust>,
}

/// An answer, which holds for a file with this name and content in any of the work trees.
#[derive(Debug, Serialize, Deserialize)]
struct Trust {
    sha256: String,
    is_trusted: bool,
}

impl Grants {
    pub fn load(home: &Home, main_root: &Path) -> Result<Self> {
        let file = UserFile::read(&path(home, main_root))?;
        file.map_or(Ok(Self::default()), |file| file.parse_toml())
    }

    pub fn change(home: &Home, main_root: &Path, change: impl FnOnce(&mut Self)) -> Result<()> {
        let project = main_root.display().to_string();
        let mut grants = Self { project, ..Self::load(home, main_root)? };
        change(&mut grants);
        write_private(&path(home, main_root), toml::to_string_pretty(&grants)?.as_bytes())
    }

    /// Any crab may save a rule. The first to do so makes the folder, so a watch is good for one
    /// change only.
    pub fn watch(home: &Home, main_root: &Path) -> Option<FileWatch> {
        let file = path(home, main_root);
        FileWatch::new(&[file.parent()?.into(), file]).ok()
    }

    /// Format 1 kept a linked work tree's grants apart. This adds them to the project's.
    pub fn share(home: &Home, root: &Path, main_root: &Path) -> Result<()> {
        if root == main_root || !path(home, root).exists() {
            return Ok(());
        }
        let mut own = Self::load(home, root)?;
        Self::change(home, main_root, |shared| {
            for effect in [RuleEffect::Allow, RuleEffect::Ask, RuleEffect::Deny] {
                let rules = shared.permissions.of(effect);
                own.permissions.of(effect).retain(|rule| !rules.contains(rule));
                rules.append(own.permissions.of(effect));
            }
            shared
                .trust
                .extend(own.trust.into_iter().map(|(name, trust)| (root.join(name), trust)));
        })?;
        Ok(fs::remove_file(path(home, root))?)
    }

    /// `None` if the user has not been asked. A no in any work tree outweighs a yes.
    pub fn trusts(&self, name: &str, sha256: &str) -> Option<bool> {
        let answers = self
            .trust
            .iter()
            .filter(|(file, trust)| file.ends_with(name) && trust.sha256 == sha256);
        answers.map(|(_, trust)| trust.is_trusted).min()
    }

    /// Says whether the user has been asked about a file of this name, whatever it held then.
    pub fn has_answer_about(&self, name: &str) -> bool {
        self.trust
            .keys()
            .any(|file| file.as_os_str() == name || (file.is_absolute() && file.ends_with(name)))
    }

    pub fn set_trust(&mut self, file: PathBuf, sha256: &str, is_trusted: bool) {
        let same_content = self.trust.values_mut().filter(|trust| trust.sha256 == sha256);
        for trust in same_content {
            trust.is_trusted = is_trusted;
        }
        self.trust.insert(file, Trust { sha256: sha256.into(), is_trusted });
    }
}

fn path(home: &Home, root: &Path) -> PathBuf {
    home.folder().join(format!("grants/{}.toml", &sha256(root.as_os_str().as_bytes())[..32]))
}
