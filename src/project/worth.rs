//! Says how much a file in a folder that commands write to is worth keeping.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::generated::{is_output_file, is_output_folder, is_surely_generated};
use super::walk::Folder;

/// These files of a repository's folder can make git run a program.
const GIT_SETTINGS: [&str; 4] = ["config", "config.worktree", "commondir", "gitdir"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Worth {
    /// A cache or build output, which programs make again.
    Generated,
    /// git ignores it, so there may well be no other copy.
    Ignored,
    Ordinary,
}

/// It goes by each folder's ignore rules as they were when it first looked at that folder.
#[derive(Default)]
pub struct Appraiser {
    /// Each has the most that a file in it can be worth.
    roots: Vec<(PathBuf, Worth)>,
    folders: HashMap<PathBuf, Place>,
}

#[derive(Clone)]
enum Place {
    Generated,
    /// This is the `.git` of a repository that is not ignored, or a folder in that.
    InGit,
    Listed(Folder),
}

impl Appraiser {
    pub fn new(mut roots: Vec<(PathBuf, Worth)>) -> Self {
        // The nearest one decides.
        roots.sort_by(|a, b| b.0.cmp(&a.0));
        Self { roots, folders: HashMap::new() }
    }

    /// Returns one with the same roots, which reads the ignore rules afresh.
    pub fn renewed(&self) -> Self {
        Self::new(self.roots.clone())
    }

    /// Returns `None` for a file that lies in none of the roots.
    pub fn of_file(&mut self, path: &Path) -> Option<Worth> {
        let (root, most) = self.root_of(path)?;
        if most == Worth::Generated || path == root {
            return Some(most);
        }
        Some(match self.place(&root, path.parent()?) {
            Place::Generated => Worth::Generated,
            Place::InGit if steers_git(path) => most,
            Place::InGit => Worth::Generated,
            Place::Listed(folder) if most == Worth::Ordinary && !folder.ignores(path, false) => {
                Worth::Ordinary
            }
            Place::Listed(_) if is_output_file(path) => Worth::Generated,
            Place::Listed(_) => Worth::Ignored,
        })
    }

    /// Says whether the folder lies in a root, and may hold files that are not generated.
    pub fn keeps_folder(&mut self, path: &Path) -> bool {
        self.root_of(path).is_some_and(|(root, most)| {
            most != Worth::Generated && !matches!(self.place(&root, path), Place::Generated)
        })
    }

    fn root_of(&self, path: &Path) -> Option<(PathBuf, Worth)> {
        self.roots.iter().find(|(root, _)| path.starts_with(root)).cloned()
    }

    fn place(&mut self, root: &Path, folder: &Path) -> &Place {
        if !self.folders.contains_key(folder) {
            let place = match folder.parent().filter(|_| folder != root) {
                Some(parent) => self.place(root, parent).below(folder),
                None => Place::Listed(Folder::top(root)),
            };
            self.folders.insert(folder.into(), place);
        }
        &self.folders[folder]
    }
}

impl Place {
    fn below(&self, path: &Path) -> Self {
        let Self::Listed(parent) = self else { return self.clone() };
        if path.ends_with(".git") {
            return if parent.is_excluded() { Self::Generated } else { Self::InGit };
        }
        let is_generated = if parent.ignores(path, true) {
            is_output_folder(path)
        } else {
            !parent.tracks(path) && is_surely_generated(path)
        };
        if is_generated { Self::Generated } else { Self::Listed(parent.descend(path)) }
    }
}

/// Says whether a file in a repository's folder is one of its settings or hooks.
pub fn steers_git(path: &Path) -> bool {
    let folder = path.parent().unwrap_or(path);
    let mut inside = folder.iter().rev().take_while(|name| *name != ".git");
    // A branch may have any name.
    if inside.any(|name| name == "refs") {
        return false;
    }
    let is_sample = path.extension().is_some_and(|ending| ending == "sample");
    GIT_SETTINGS.iter().chain(&["hooks"]).any(|name| path.ends_with(name))
        || (folder.ends_with("hooks") && !is_sample)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn only_what_programs_make_again_is_worth_nothing() {
        let scratch = tempfile::tempdir().unwrap();
        let root = scratch.path().join("project");
        let data = scratch.path().join("data");
        fs::create_dir_all(root.join("env")).unwrap();
        fs::write(root.join("env/pyvenv.cfg"), "").unwrap();
        fs::write(root.join(".gitignore"), "/target\n/notes\n.env\n*.log\n").unwrap();
        let mut appraiser =
            Appraiser::new(vec![(root.clone(), Worth::Ordinary), (data, Worth::Ignored)]);
        for (path, worth) in [
            ("src/a.rs", Some(Worth::Ordinary)),
            ("build/a.sh", Some(Worth::Ordinary)),
            (".env", Some(Worth::Ignored)),
            ("notes/deep/a.md", Some(Worth::Ignored)),
            ("a.log", Some(Worth::Generated)),
            ("target/debug/a", Some(Worth::Generated)),
            ("src/__pycache__/a.pyc", Some(Worth::Generated)),
            ("node_modules/a/index.js", Some(Worth::Generated)),
            ("env/lib/a.py", Some(Worth::Generated)),
            ("clone/.git/objects/ab/cd", Some(Worth::Generated)),
            ("clone/.git/refs/heads/config", Some(Worth::Generated)),
            ("clone/.git/hooks/pre-commit.sample", Some(Worth::Generated)),
            ("clone/.git/hooks/pre-commit", Some(Worth::Ordinary)),
            ("clone/.git/config", Some(Worth::Ordinary)),
        ] {
            assert_eq!(appraiser.of_file(&root.join(path)), worth, "{path}");
        }
        assert_eq!(appraiser.of_file(&scratch.path().join("data/a.csv")), Some(Worth::Ignored));
        assert_eq!(appraiser.of_file(&scratch.path().join("elsewhere")), None);
    }
}
