//! Finds what is installed around the folders on the path. Version managers work through shims, so
//! the folder alone is seldom enough.

use std::path::{Path, PathBuf};

const PROGRAM_FOLDERS: [&str; 3] = ["bin", "sbin", "shims"];
/// These folders of a home have much in them besides what is installed there.
const SHARED_FOLDERS: [&str; 9] = [
    ".cache",
    ".config",
    ".local",
    ".local/share",
    ".local/state",
    "Desktop",
    "Documents",
    "Downloads",
    "go",
];
/// What is installed has one of these beside its programs. The user's own dotfiles do not.
const SIGNS_OF_INSTALLATION: [&str; 10] = [
    "conda-meta",
    "lib",
    "lib64",
    "libexec",
    "node_modules",
    "package.json",
    "pkg",
    "pyvenv.cfg",
    "share",
    "shims",
];
/// Links are followed out of a folder with no more entries than this.
const MOST_LINKS: usize = 300;

/// Returns the folder that a folder of programs belongs to, or else that folder itself.
pub fn install_root<'a>(programs: &'a Path, home: Option<&Path>) -> &'a Path {
    let is_usual = PROGRAM_FOLDERS.iter().any(|name| programs.ends_with(name));
    let Some(root) = programs.parent().filter(|_| is_usual) else { return programs };
    let is_shared = home.is_some_and(|home| {
        home.starts_with(root) || SHARED_FOLDERS.iter().any(|name| home.join(name) == root)
    });
    // Some version managers are installed as clones. Any other clone is one of the user's projects.
    let is_project = root.join(".git").exists() && !root.join("shims").exists();
    let is_installed = SIGNS_OF_INSTALLATION.iter().any(|name| root.join(name).exists());
    if is_shared || is_project || !is_installed { programs } else { root }
}

/// Returns each link in a folder of programs, with what must be there for it to run.
pub fn linked_programs(programs: &Path, home: Option<&Path>) -> Vec<(PathBuf, PathBuf)> {
    let mut linked = Vec::new();
    for entry in programs.read_dir().into_iter().flatten().flatten().take(MOST_LINKS) {
        if entry.file_type().is_ok_and(|kind| kind.is_symlink())
            && let Ok(program) = entry.path().canonicalize()
            && program.is_file()
            && let Some(folder) = program.parent()
        {
            let root = install_root(folder, home);
            let needed = if root == folder { program.clone() } else { root.into() };
            linked.push((entry.path(), needed));
        }
    }
    linked
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_toolchain_is_opened_whole_and_the_users_own_folders_are_not() {
        let scratch = tempfile::tempdir().unwrap();
        let home = scratch.path();
        for folder in [".env-manager/.git", ".env-manager/shims", "dotfiles/.git", "sdk/v1/lib"] {
            fs::create_dir_all(home.join(folder)).unwrap();
        }
        for (programs, root) in [
            (".env-manager/shims", ".env-manager"),
            ("sdk/v1/bin", "sdk/v1"),
            ("bin", "bin"),
            (".local/bin", ".local/bin"),
            ("dotfiles/bin", "dotfiles/bin"),
            ("synced/bin", "synced/bin"),
            ("notes/scripts", "notes/scripts"),
        ] {
            assert_eq!(install_root(&home.join(programs), Some(home)), home.join(root));
        }
    }
}
