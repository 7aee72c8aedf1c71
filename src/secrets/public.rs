//! What only looks like a secret: text that git tracks, and text that the model has made up.

use std::collections::HashSet;
use std::sync::Arc;

use super::finder::{Finder, Finding, Ground};

/// The files that git tracks in a work tree.
pub trait TrackedFiles: Send + Sync {
    /// Hands over each file that has changed since the last call, or each one if `again` is set.
    fn read(&self, again: bool, take: &mut dyn FnMut(TrackedFile));
}

pub struct TrackedFile<'a> {
    pub on_disk: &'a [u8],
    /// This asks git for the file as it was last added.
    pub in_git: &'a dyn Fn() -> Vec<u8>,
}

#[derive(Default)]
pub struct Public {
    trees: Vec<Tree>,
    phrases: HashSet<Vec<u8>>,
    /// A file of secrets has these too. A command may have copied one to a tracked file, so only
    /// git's own version of that file counts.
    kept_values: HashSet<Vec<u8>>,
}

struct Tree {
    files: Arc<dyn TrackedFiles>,
    /// Its files may have changed since they were read.
    is_stale: bool,
    /// Other values are known than when they were read.
    is_outdated: bool,
}

impl Public {
    pub fn add_tree(&mut self, files: Arc<dyn TrackedFiles>) {
        self.trees.push(Tree { files, is_stale: true, is_outdated: true });
    }

    pub fn note_changes(&mut self, has_learned: bool) {
        for tree in &mut self.trees {
            tree.is_stale = true;
            tree.is_outdated |= has_learned;
        }
    }

    pub fn add_made_up(&mut self, text: &[u8]) {
        self.phrases.insert(text.into());
        self.kept_values.insert(text.into());
    }

    /// Tracked files are read only once something has been found that they could vouch for.
    pub fn covers(&mut self, finding: &Finding, text: &[u8], finder: &Finder) -> bool {
        if finding.ground == Ground::Key {
            return false;
        }
        let phrase = &text[finding.phrase.clone()];
        loop {
            let vouched =
                if finding.ground == Ground::Kept { &self.kept_values } else { &self.phrases };
            if vouched.contains(phrase) {
                return true;
            }
            let Some(at) = self.trees.iter().position(|tree| tree.is_stale) else { return false };
            self.read_tree(at, finder);
        }
    }

    fn read_tree(&mut self, at: usize, finder: &Finder) {
        let tree = &mut self.trees[at];
        tree.is_stale = false;
        tree.files.read(std::mem::take(&mut tree.is_outdated), &mut |file| {
            let findings = finder.find(file.on_disk, false);
            for finding in &findings {
                self.phrases.insert(file.on_disk[finding.phrase.clone()].into());
                self.phrases.insert(file.on_disk[finding.secret.clone()].into());
            }
            if findings.iter().any(|finding| finding.ground == Ground::Kept) {
                let added = (file.in_git)();
                for finding in finder.find(&added, false) {
                    self.kept_values.insert(added[finding.secret].into());
                }
            }
        });
    }
}
