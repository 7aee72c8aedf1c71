//! What crab reads of git's own files: the work trees, and where the hooks are.

use std::fs;
use std::path::{Path, PathBuf};

use super::{Project, with_home};

impl Project {
    /// Every work tree that writes to this project's ledger.
    pub fn work_trees(&self) -> Vec<Self> {
        let links =
            fs::read_dir(self.main_root.join(".git/worktrees")).into_iter().flatten().flatten();
        let linked = links
            .filter_map(|link| Some(path_in(&link.path().join("gitdir"), "")?.parent()?.into()));
        let mut roots: Vec<PathBuf> =
            linked.chain([self.main_root.clone(), self.root.clone()]).collect();
        roots.sort();
        roots.dedup();
        roots.into_iter().map(|root| Self { cwd: root.clone(), root, ..self.clone() }).collect()
    }

    /// Where git keeps its settings and looks for hooks, wherever those have been moved to.
    pub fn git_paths(&self) -> Vec<PathBuf> {
        let link = self.root.join(".git");
        let folders = [
            path_in(&link, "gitdir:"),
            link.canonicalize().ok(),
            Some(self.main_root.join(".git")),
        ];
        let folders: Vec<PathBuf> = folders.into_iter().flatten().collect();
        let settings: String = folders
            .iter()
            .filter_map(|folder| fs::read_to_string(folder.join("config")).ok())
            .collect();
        let entries = settings.lines().filter_map(|line| line.split_once('='));
        let hooks = entries
            .filter(|(key, _)| key.trim().eq_ignore_ascii_case("hookspath"))
            .map(|(_, path)| with_home(path.trim().trim_matches('"')));
        let inside = folders
            .iter()
            .flat_map(|folder| [folder.clone(), folder.join("hooks"), folder.join("config")]);
        let installed = folders
            .iter()
            .filter_map(|folder| folder.join("hooks").read_dir().ok())
            .flatten()
            .flatten()
            .map(|hook| hook.path());
        hooks
            .chain(inside)
            .chain(installed)
            .map(|path| self.locate_from(&self.root, &path).path)
            .collect()
    }
}

pub(super) fn main_work_tree(root: &Path) -> Option<PathBuf> {
    let git_folder = path_in(&root.join(".git"), "gitdir:")?;
    let common = path_in(&git_folder.join("commondir"), "")?;
    Some(if common.ends_with(".git") { common.parent()?.into() } else { common })
}

/// The path that one of git's pointer files names.
fn path_in(file: &Path, label: &str) -> Option<PathBuf> {
    let text = fs::read_to_string(file).ok()?;
    file.parent()?.join(text.strip_prefix(label)?.trim()).canonicalize().ok()
}
