//! What a command sees of the files: a set of mounts, in which a deeper one outweighs the others.
//! All else is simply not there, which programs take better than a refusal.

mod planning;
mod settings;
mod shields;
mod toolchains;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::channel::{Order, Overlay};
pub use planning::{Plan, Planner};
pub use shields::Shields;

#[derive(Clone, Debug, Default)]
pub struct View(BTreeMap<PathBuf, Kind>);

#[derive(Debug, Serialize, Deserialize)]
pub struct Mount {
    #[serde(with = "crate::text::encoded_path")]
    pub path: PathBuf,
    pub kind: Kind,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    /// A folder with nothing in it but deeper mounts.
    Blank,
    /// The machine's own file or folder.
    Read,
    Write,
    /// What is there already, made read-only.
    Shielded,
    /// A file that cannot be opened.
    Masked,
    Link(OsString),
    Text(String),
    Devices,
    Processes,
    /// This folder of the store takes its place.
    Private(OsString),
    /// The keeper's layer with this number.
    Layered(usize),
    /// A layer that is thrown away.
    Scratch(Overlay),
}

impl Kind {
    pub fn is_writable(&self) -> bool {
        matches!(self, Self::Write | Self::Private(_) | Self::Layered(_) | Self::Scratch(_))
    }

    /// Says whether the machine's own files can be seen through it.
    pub fn shows_host(&self) -> bool {
        matches!(
            self,
            Self::Read | Self::Write | Self::Shielded | Self::Layered(_) | Self::Scratch(_)
        )
    }
}

impl View {
    pub fn bare() -> Self {
        Self([("/dev".into(), Kind::Devices), ("/proc".into(), Kind::Processes)].into())
    }

    /// Returns the mount that a path lies in, and that mount's own path.
    pub fn mount_of<'a>(&self, path: &'a Path) -> (&'a Path, &Kind) {
        let nearest = path.ancestors().find_map(|place| Some((place, self.0.get(place)?)));
        nearest.unwrap_or((Path::new("/"), &Kind::Blank))
    }

    pub fn kind_at(&self, path: &Path) -> &Kind {
        self.mount_of(path).1
    }

    /// Says whether something of the machine's is hidden there, and no mount lies deeper.
    pub fn hides(&self, path: &Path) -> bool {
        let is_on_the_way = self.0.range(path.to_path_buf()..).any(|(deeper, kind)| {
            deeper.starts_with(path) && (kind.shows_host() || matches!(kind, Kind::Link(_)))
        });
        matches!(self.kind_at(path), Kind::Blank | Kind::Masked) && !is_on_the_way
    }

    /// The order has no command in it yet.
    pub fn order(&self, cwd: &Path, has_network: bool) -> Order {
        let mount =
            |(path, kind): (&PathBuf, &Kind)| Mount { path: path.clone(), kind: kind.clone() };
        Order {
            mounts: self.0.iter().map(mount).collect(),
            pinned: self.pinned().into_iter().map(OsString::from).collect(),
            has_network,
            cwd: cwd.into(),
            arguments: Vec::new(),
            variables: Vec::new(),
        }
    }

    fn set(&mut self, path: &Path, kind: Kind) {
        self.0.insert(path.into(), kind);
    }

    /// Returns the folders that could be renamed, with a mount below them. The next command's view
    /// would otherwise miss what that mount covers.
    fn pinned(&self) -> BTreeSet<&Path> {
        let mut pinned = BTreeSet::new();
        for parent in self.0.keys().filter_map(|path| path.parent()) {
            if let (top, Kind::Write) = self.mount_of(parent) {
                pinned.extend(parent.ancestors().take_while(|folder| *folder != top));
            }
        }
        pinned
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_deepest_mount_decides_and_the_way_to_it_is_pinned() {
        let mut view = View::default();
        view.set("/tmp".as_ref(), Kind::Write);
        view.set("/tmp/a/home".as_ref(), Kind::Blank);
        view.set("/tmp/a/home/b/project".as_ref(), Kind::Write);
        view.set("/tmp/a/home/b/project/c/d/.git".as_ref(), Kind::Shielded);
        assert_eq!(view.kind_at("/tmp/a/other".as_ref()), &Kind::Write);
        assert_eq!(view.kind_at("/tmp/a/home/b/project/c/d/.git/HEAD".as_ref()), &Kind::Shielded);
        for (path, is_hidden) in [("/srv", true), ("/tmp/a/home/e", true), ("/tmp/a/home/b", false)]
        {
            assert_eq!(view.hides(path.as_ref()), is_hidden, "{path}");
        }
        let pinned = ["/tmp/a", "/tmp/a/home/b/project/c", "/tmp/a/home/b/project/c/d"];
        assert_eq!(Vec::from_iter(view.pinned()), pinned.map(Path::new));
    }
}
