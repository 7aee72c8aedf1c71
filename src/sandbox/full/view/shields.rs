//! Finds the protected and the denied files in the folders that a command may work in. A folder is
//! listed again only if its own metadata has changed.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::config::Permission;
use crate::gate::Rights;
use crate::project::{Appraiser, Stamp, Worth};

#[derive(Default)]
pub struct Shields {
    /// What is known was found by these rules.
    rules: [Vec<Permission>; 2],
    known: HashMap<PathBuf, Listed>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shield {
    AgainstWriting,
    AgainstReading,
}

#[derive(Default)]
struct Listed {
    stamp: Stamp,
    /// Programs make all that is in it, and nothing there is protected by its name.
    is_generated: bool,
    subfolders: Vec<(PathBuf, bool)>,
    found: Vec<(PathBuf, Shield)>,
}

impl Shields {
    pub fn find(&mut self, roots: &[PathBuf], rights: &Rights) -> Vec<(PathBuf, Shield)> {
        let rules = [&rights.unreadable, &rights.writes.denied]
            .map(|rules| rules.permissions().cloned().collect::<Vec<_>>());
        if rules != self.rules {
            self.known.clear();
            self.rules = rules;
        }
        let has_rules = self.rules.iter().any(|rules| !rules.is_empty());
        let mut appraiser =
            Appraiser::new(roots.iter().map(|root| (root.clone(), Worth::Ordinary)).collect());
        let mut earlier = std::mem::take(&mut self.known);
        let mut folders: Vec<_> = roots.iter().map(|root| (root.clone(), false)).collect();
        let mut found = Vec::new();
        while let Some((folder, is_generated)) = folders.pop() {
            if (is_generated && !has_rules) || self.known.contains_key(&folder) {
                continue;
            }
            let Ok(stat) = rustix::fs::lstat(&folder) else { continue };
            let listed = match earlier.remove(&folder) {
                Some(it) if it.stamp.holds_for(&stat) && it.is_generated == is_generated => it,
                _ => {
                    let stamp = Stamp::of(&stat, SystemTime::now());
                    let mut listed = Listed { stamp, is_generated, ..Listed::default() };
                    listed.fill(&folder, rights, &mut appraiser);
                    listed
                }
            };
            folders.extend_from_slice(&listed.subfolders);
            found.extend_from_slice(&listed.found);
            self.known.insert(folder, listed);
        }
        found
    }
}

impl Listed {
    fn fill(&mut self, folder: &Path, rights: &Rights, appraiser: &mut Appraiser) {
        for entry in folder.read_dir().into_iter().flatten().flatten() {
            let path = entry.path();
            let is_folder = entry.file_type().is_ok_and(|kind| kind.is_dir());
            if rights.unreadable.covering(&path).is_some() {
                self.found.push((path, Shield::AgainstReading));
                continue;
            }
            let is_protected = !self.is_generated && rights.writes.is_protected(&path);
            if is_protected || rights.writes.denied.covering(&path).is_some() {
                self.found.push((path.clone(), Shield::AgainstWriting));
                // Only a file that must be hidden is still worth finding in there.
                if rights.unreadable.is_empty() || path.ends_with(".git") {
                    continue;
                }
            }
            if is_folder {
                let is_generated = self.is_generated || !appraiser.keeps_folder(&path);
                self.subfolders.push((path, is_generated));
            }
        }
    }
}
