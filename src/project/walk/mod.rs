//! Lists a project's files as git sees them. Links are not followed, since they may lead out of it.

mod git_view;
#[cfg(test)]
mod tests;

use std::ffi::OsString;
use std::fs::{self, FileType};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bstr::ByteSlice;
use gix_ignore::Search;

use super::Project;
use super::crab_folder::CRAB_FOLDER;
use super::git::Repository;
use crate::sys;
use git_view::GitView;

/// All else in a `.crab/` is crab's own, even where its ignore file has gone.
const SHARED_SETTINGS: [&str; 4] = ["config.toml", "skills", "commands", "agents"];

/// A folder, with the ignore rules that hold in it.
#[derive(Clone)]
pub struct Folder {
    pub path: PathBuf,
    /// The top of the repository or the project, which patterns are relative to.
    top: Arc<Path>,
    git: Arc<GitView>,
    /// From the ignore files at and above it, the nearest last.
    patterns: Vec<Arc<Search>>,
    /// A pattern names it or a folder above, so only tracked files in it count.
    is_excluded: bool,
}

pub struct FolderItem {
    pub name: OsString,
    pub path: PathBuf,
    pub kind: FileType,
    pub is_ignored: bool,
}

impl Folder {
    /// The top of a repository, or of a project that has none. No ignore file above it counts.
    pub fn top(path: &Path) -> Self {
        let git = Repository::at(path).map(|repository| GitView::of(&repository));
        let top = path.into();
        let git = git.unwrap_or_default();
        Self { path: path.into(), top, git, patterns: Vec::new(), is_excluded: false }
            .with_own_patterns()
    }

    /// Any folder, under the rules of the project or the repository that is nearest around it.
    pub fn at(project: &Project, path: &Path) -> Self {
        let mut enclosing = path.ancestors();
        let top = enclosing.find(|&folder| folder == project.root || folder.join(".git").exists());
        Self::top(top.unwrap_or(path)).descend(path)
    }

    /// The folder at `path`, which is at or below this one.
    pub fn descend(&self, path: &Path) -> Self {
        let names = path.strip_prefix(&self.path).into_iter().flatten();
        names.fold(self.clone(), |folder, name| folder.child(&folder.path.join(name)))
    }

    /// In order of name.
    pub fn entries(&self) -> io::Result<Vec<FolderItem>> {
        let is_crab_folder = self.path.ends_with(CRAB_FOLDER);
        let mut entries = Vec::new();
        for entry in fs::read_dir(&self.path)? {
            let entry = entry?;
            let name = entry.file_name();
            let path = entry.path();
            let Ok(kind) = entry.file_type() else { continue };
            let is_private =
                is_crab_folder && !SHARED_SETTINGS.iter().any(|shared| name == *shared);
            if !is_private || self.git.tracks(self.relative(&path)) {
                entries.push(FolderItem {
                    is_ignored: self.ignores(&path, kind.is_dir()),
                    name,
                    path,
                    kind,
                });
            }
        }
        entries.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(entries)
    }

    /// Says whether git tracks something in this folder, or anything below that.
    pub fn tracks(&self, path: &Path) -> bool {
        self.git.tracks(self.relative(path))
    }

    /// Changes whenever something other than an ignore file in the tree changes what is ignored.
    pub fn fingerprint(&self) -> u64 {
        self.git.fingerprint
    }

    fn child(&self, path: &Path) -> Self {
        let is_excluded = self.excludes(path, true);
        // A submodule, or any repository within this one, has rules of its own.
        if path.join(".git").exists() && !self.ignores(path, true) {
            return Self::top(path);
        }
        Self { path: path.into(), is_excluded, ..self.clone() }.with_own_patterns()
    }

    fn with_own_patterns(mut self) -> Self {
        let names: &[&str] =
            if self.git.is_repository { &[".gitignore"] } else { &[".gitignore", ".ignore"] };
        for file in names.iter().map(|name| self.path.join(name)) {
            let mut search = Search::default();
            // Like git, crab does not follow an ignore file that is a link.
            if let Ok(Some(bytes)) = sys::read(&file)
                && !file.is_symlink()
                && search
                    .add_patterns_buffer(&bytes, file, Some(&self.top), Default::default())
                    .is_ok()
            {
                self.patterns.push(search.into());
            }
        }
        self
    }

    /// Says whether a pattern names this folder, or one above it.
    pub fn is_excluded(&self) -> bool {
        self.is_excluded
    }

    /// `path` is an entry of this folder.
    pub fn ignores(&self, path: &Path, is_folder: bool) -> bool {
        self.excludes(path, is_folder) && !self.git.tracks(self.relative(path))
    }

    fn excludes(&self, path: &Path, is_folder: bool) -> bool {
        let relative = self.relative(path).as_bstr();
        let mut searches = self.patterns.iter().rev().map(|own| &**own).chain([&self.git.excludes]);
        let excluded_by = |search: &Search| {
            let found =
                search.pattern_matching_relative_path(relative, Some(is_folder), self.git.case());
            found.map(|found| !found.pattern.is_negative())
        };
        self.is_excluded || path.ends_with(".git") || searches.find_map(excluded_by) == Some(true)
    }

    fn relative<'a>(&self, path: &'a Path) -> &'a [u8] {
        path.strip_prefix(&self.top).unwrap_or(path).as_os_str().as_bytes()
    }
}

pub fn is_ignored(project: &Project, path: &Path) -> bool {
    let folder = path.parent().filter(|folder| folder.starts_with(&project.root));
    folder.is_some_and(|folder| Folder::top(&project.root).descend(folder).ignores(path, false))
}

/// Says whether the nearest repository around a file tracks it.
pub fn is_tracked(path: &Path) -> bool {
    let top = path.ancestors().skip(1).find(|folder| folder.join(".git").exists());
    top.is_some_and(|top| Folder::top(top).tracks(path))
}

/// All that is below the folder `start` and is not ignored, depth first and in order of name.
/// Whoever names an ignored folder gets everything in it.
pub fn walk(project: &Project, start: &Path) -> impl Iterator<Item = FolderItem> + use<> {
    walk_noting_ignored(project, start, |_| {})
}

/// The same, and `note` is shown each entry that is passed over.
pub fn walk_noting_ignored<F: FnMut(&FolderItem)>(
    project: &Project,
    start: &Path,
    mut note: F,
) -> impl Iterator<Item = FolderItem> + use<F> {
    let start = Folder::at(project, start);
    let takes_all = start.is_excluded && !start.git.tracks(start.relative(&start.path));
    let open = |folder: Folder| (folder.entries().unwrap_or_default().into_iter(), folder);
    let mut stack = vec![open(start)];
    std::iter::from_fn(move || {
        loop {
            let (entries, folder) = stack.last_mut()?;
            let Some(entry) = entries.next() else {
                stack.pop();
                continue;
            };
            if entry.is_ignored && (!takes_all || entry.name == ".git") {
                note(&entry);
                continue;
            }
            let below = entry.kind.is_dir().then(|| open(folder.child(&entry.path)));
            stack.extend(below);
            return Some(entry);
        }
    })
}
