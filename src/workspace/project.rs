//! Where the project is, where crab keeps its state in it, and where a path really leads.

use std::path::{Component, Path, PathBuf};
use std::{env, fs, io};

use anyhow::{Context, Result};

use super::Attachments;
use crate::config::create_private_folder;

const STATE_FOLDER: &str = ".crab";
const CONTROL_NAMES: [&str; 6] =
    [STATE_FOLDER, ".mcp.json", ".git", ".gitconfig", ".githooks", ".husky"];
const STATE_GITIGNORE: &str = "\
# crab's logs and ledger are private. Settings that a team shares stay trackable.
/*
!/config.toml
!/skills/
!/commands/
";
/// As in Linux.
const MAX_LINKS: u32 = 40;

#[derive(Clone, Debug)]
pub struct Project {
    /// The enclosing git work tree, or else the working directory.
    pub root: PathBuf,
    pub cwd: PathBuf,
    /// The root whose ledger this one shares: the main work tree's, for a linked one.
    pub main_root: PathBuf,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Location {
    /// Absolute, with every link followed.
    pub path: PathBuf,
    /// Relative to the working directory, if it lies inside.
    pub shown: String,
    pub zone: Zone,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Zone {
    Project,
    /// git's and crab's own files, through which an edit could grant itself more.
    Control,
    Outside,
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

    pub fn locate(&self, written: &str) -> Location {
        self.locate_from(&self.cwd, &with_home(written))
    }

    /// `folder` must have had its links followed.
    pub fn locate_from(&self, folder: &Path, path: &Path) -> Location {
        let mut real = folder.into();
        follow(&mut real, path, &mut 0);
        self.place(real)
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

    /// The location of a path whose links have been followed.
    pub fn place(&self, path: PathBuf) -> Location {
        let is_control = |part: &std::ffi::OsStr| {
            CONTROL_NAMES.iter().any(|name| part.eq_ignore_ascii_case(name))
        };
        let zone = match path.strip_prefix(&self.root) {
            Ok(inside) if inside.iter().any(is_control) => Zone::Control,
            Ok(_) => Zone::Project,
            Err(_) => Zone::Outside,
        };
        let shown = path.strip_prefix(&self.cwd).unwrap_or(&path).to_string_lossy().into_owned();
        Location { shown: if shown.is_empty() { ".".into() } else { shown }, path, zone }
    }
}

/// With a leading `~` spelt out.
pub fn with_home(written: &str) -> PathBuf {
    let in_home = Path::new(written).strip_prefix("~").ok().zip(env::home_dir());
    in_home.map_or(written.into(), |(rest, home)| home.join(rest))
}

/// Like `canonicalize`, but for a path that need not exist yet.
fn follow(real: &mut PathBuf, path: &Path, links: &mut u32) {
    for component in path.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir => drop(real.pop()),
            _ => {
                real.push(component);
                if *links < MAX_LINKS
                    && let Ok(target) = real.read_link()
                {
                    *links += 1;
                    real.pop();
                    follow(real, &target, links);
                } else if real.is_symlink() {
                    // Never leave a link unjudged: nothing can be opened below a device.
                    *real = "/dev/null/too many links".into();
                }
            }
        }
    }
}

fn main_work_tree(root: &Path) -> Option<PathBuf> {
    let git_folder = path_in(&root.join(".git"), "gitdir:")?;
    let common = path_in(&git_folder.join("commondir"), "")?;
    Some(if common.ends_with(".git") { common.parent()?.into() } else { common })
}

/// The path that one of git's pointer files names.
fn path_in(file: &Path, label: &str) -> Option<PathBuf> {
    let text = fs::read_to_string(file).ok()?;
    file.parent()?.join(text.strip_prefix(label)?.trim()).canonicalize().ok()
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_path_is_judged_by_where_it_leads() {
        let scratch = tempfile::tempdir().unwrap();
        let root = scratch.path().join("project");
        fs::create_dir_all(root.join(".git")).unwrap();
        fs::create_dir(root.join("src")).unwrap();
        symlink("../..", root.join("src/up")).unwrap();
        symlink("../../missing", root.join("src/dangling")).unwrap();
        symlink("../.git", root.join("src/meta")).unwrap();
        symlink("loop", root.join("src/loop")).unwrap();
        let project = Project::at(&root.join("src")).unwrap();
        for (path, zone) in [
            ("new/../a.rs", Zone::Project),
            ("../README.md", Zone::Project),
            ("up/project/a", Zone::Project),
            ("../../project-2/a", Zone::Outside),
            ("up/a", Zone::Outside),
            ("new/../up/a", Zone::Outside),
            ("dangling", Zone::Outside),
            ("loop", Zone::Outside),
            ("meta/hooks/pre-commit", Zone::Control),
        ] {
            assert_eq!(project.locate(path).zone, zone, "{path}");
        }
        assert_eq!(project.locate("./new/../a.rs").shown, "a.rs");
    }
}
