//! Where a path really leads, and whether that is in the project.

use std::env;
use std::path::{Component, Path, PathBuf};

use super::Project;
use super::crab_folder::CRAB_FOLDER;
use crate::change::{Location, Zone};
use crate::foreign;

const CONTROL_NAMES: [&str; 5] = [CRAB_FOLDER, ".git", ".gitconfig", ".githooks", ".husky"];

/// As in Linux.
const MAX_LINKS: u32 = 40;

/// Returns the zone of a path from the root of a folder that the model may work in.
pub fn zone_of(inside: &Path) -> Zone {
    let is_control =
        |part: &std::ffi::OsStr| CONTROL_NAMES.iter().any(|name| part.eq_ignore_ascii_case(name));
    if inside.iter().any(is_control) || foreign::is_settings_file(inside) {
        Zone::Control
    } else {
        Zone::Project
    }
}

impl Project {
    pub fn locate(&self, written: &str) -> Location {
        self.locate_from(&self.cwd, &with_home(written))
    }

    /// `folder` must have had its links followed.
    pub fn locate_from(&self, folder: &Path, path: &Path) -> Location {
        let mut real = folder.into();
        follow(&mut real, path, &mut 0);
        self.place(real)
    }

    /// The location of a path whose links have been followed.
    pub fn place(&self, path: PathBuf) -> Location {
        let zone = match path.strip_prefix(&self.root) {
            // The stores are no part of a project, even of one that has crab's home folder in it.
            Ok(inside) if !path.starts_with(self.store.parent()) => zone_of(inside),
            _ => Zone::Outside,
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

/// Like `canonicalize`, but for an absolute path that need not exist yet.
pub(super) fn resolve(path: &Path) -> PathBuf {
    let mut real = PathBuf::new();
    follow(&mut real, path, &mut 0);
    real
}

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
                } else if cfg!(target_os = "macos")
                    && let Ok(as_stored) = real.canonicalize()
                {
                    // Its file systems ignore case, and one file must have one name to the gate.
                    *real = as_stored;
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;
    use crate::change::Zone;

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
        let project = Project::scratch(&root.join("src"));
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
