//! How a project finds its store: by the id that it is marked with, and failing that by its path.
//!
//! A *site* is one repository of a project or, without git, one folder. A copy is another site. The
//! store notes where each site last was, and so a copy can be told from a move.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::crab_folder::CRAB_FOLDER;
use super::git::Repository;
use super::store::Store;
use super::task::Task;
use crate::config::Home;
use crate::sys::{self, write_private};
use crate::text::sha256;

const MARK_IN_GIT: &str = "crab-id";
const MARK_WITHOUT_GIT: &str = "id";
const SITES_FOLDER: &str = "sites";
const ORIGINAL: &str = "original";
const ID_LENGTH: usize = 12;

#[derive(Clone, Debug, PartialEq)]
pub struct Site {
    /// This is `original`, or a copy's own id.
    pub id: String,
    /// The main work tree is here.
    pub root: PathBuf,
    mark_file: PathBuf,
    /// These are the device and the inode of the mark's folder, which a move keeps and a copy does
    /// not.
    identity: Option<(u64, u64)>,
}

/// What a site is marked with.
#[derive(PartialEq)]
struct Mark {
    project: String,
    site: String,
}

impl Site {
    /// Finds the store of the project at `root`, and which of its sites this is. Nothing is
    /// written.
    pub(super) fn find(root: &Path, repository: Option<&Repository>, home: &Home) -> (Store, Self) {
        let without_git = root.join(CRAB_FOLDER).join(MARK_WITHOUT_GIT);
        let mark_file = repository.map_or(without_git.clone(), |it| it.common.join(MARK_IN_GIT));
        // A folder keeps its history through `git init`.
        let mark = Mark::read(&mark_file).or_else(|| Mark::read(&without_git));
        let folder = mark_file.parent().and_then(|folder| folder.metadata().ok());
        let identity = folder.map(|folder| (folder.dev(), folder.ino()));
        let here = Self { id: ORIGINAL.into(), root: root.into(), mark_file, identity };
        let stores = Store::all(home);

        if let Some(mark) = &mark
            && let Some(store) = stores.iter().find(|store| store.id() == mark.project)
        {
            let id = if here.is_copy(mark, store) { new_id(root) } else { mark.site.clone() };
            // git does not say where the main work tree of a submodule or of a separate git folder
            // is.
            let is_main = |noted: &Self| {
                Repository::at(&noted.root).is_some_and(|main| main.own == here.root)
            };
            let root =
                Self::noted(store, &id).filter(is_main).map_or(here.root, |noted| noted.root);
            return (store.clone(), Self { id, root, ..here });
        }
        if let Some((store, id)) = last_at(root, &stores) {
            return (store, Self { id, ..here });
        }
        let project = mark.map_or_else(|| new_id(root), |mark| mark.project);
        (Store::named_after(root, &project, home), here)
    }

    /// Returns the sites that a store has notes of.
    pub fn all_of(store: &Store) -> Vec<Self> {
        let entries = fs::read_dir(store.folder().join(SITES_FOLDER)).into_iter().flatten();
        let ids = entries.flatten().filter_map(|entry| entry.file_name().into_string().ok());
        ids.filter(|id| is_id(id)).filter_map(|id| Self::noted(store, &id)).collect()
    }

    /// Returns the id of this site's main work tree, which is empty for the original's.
    pub fn tree_id(&self) -> &str {
        if self.id == ORIGINAL { "" } else { &self.id }
    }

    /// Notes in the store where this site is, and marks the site.
    pub(super) fn claim(&self, store: &Store, is_main_tree: bool) -> Result<()> {
        let is_noted = Self::noted(store, &self.id).is_some_and(|noted| {
            // A linked work tree cannot always tell where the main one is.
            noted.mark_file == self.mark_file
                && noted.identity == self.identity
                && (noted.root == self.root || !is_main_tree)
        });
        if !is_noted {
            let [root, mark] = [&self.root, &self.mark_file].map(|it| it.as_os_str().as_bytes());
            let identity = self.identity.map(|(device, inode)| format!("{device} {inode}"));
            let note = [root, mark, identity.unwrap_or_default().as_bytes()].join(&0);
            write_private(&note_file(store, &self.id), &note)?;
        }
        let mark = Mark { project: store.id().into(), site: self.id.clone() };
        // A project that cannot be marked is still found by its path.
        if Mark::read(&self.mark_file).as_ref() != Some(&mark) {
            mark.write(&self.mark_file).ok();
        }
        Ok(())
    }

    /// Says whether the site with this mark is another one. If that has moved, only its tasks make
    /// it matter.
    fn is_copy(&self, mark: &Mark, store: &Store) -> bool {
        Self::noted(store, &mark.site).is_some_and(|noted| {
            let identities = noted.identity.zip(self.identity);
            let is_another_on_its_disk = identities.is_some_and(|(a, b)| a.0 == b.0 && a.1 != b.1);
            noted.root != self.root
                && noted.mark_file != self.mark_file
                && (Mark::read(&noted.mark_file).as_ref() == Some(mark)
                    || (is_another_on_its_disk && !Task::all_at(&noted, store).is_empty()))
        })
    }

    fn noted(store: &Store, id: &str) -> Option<Self> {
        let note = fs::read(note_file(store, id)).ok()?;
        let mut paths = note.split(|&byte| byte == 0).map(OsStr::from_bytes);
        let root = paths.next()?.into();
        let mark_file = paths.next()?.into();
        let numbers = paths.next().and_then(|text| text.to_str()?.split_once(' '));
        let identity =
            numbers.and_then(|(device, inode)| device.parse().ok().zip(inode.parse().ok()));
        Some(Self { id: id.into(), root, mark_file, identity })
    }
}

impl Mark {
    fn read(file: &Path) -> Option<Self> {
        let text = String::from_utf8(sys::read(file).ok()??).ok()?;
        let (project, site) = text.trim().split_once(' ')?;
        (is_id(project) && is_id(site)).then(|| Self { project: project.into(), site: site.into() })
    }

    fn write(&self, file: &Path) -> Result<()> {
        // A `.git` of crab's making would be in the way of the real one when that is moved back.
        if file.parent().is_some_and(Path::is_dir) {
            sys::replace(file, format!("{} {}\n", self.project, self.site).as_bytes(), false)?;
        }
        Ok(())
    }
}

/// Returns the store and the id of the site that was most lately noted at this path.
fn last_at(root: &Path, stores: &[Store]) -> Option<(Store, String)> {
    let mut found = Vec::new();
    for store in stores {
        for site in Site::all_of(store).into_iter().filter(|site| site.root == root) {
            let noted_at = note_file(store, &site.id).metadata().and_then(|it| it.modified()).ok();
            found.push((noted_at, store, site.id));
        }
    }
    let (_, store, id) = found.into_iter().max_by_key(|(noted_at, ..)| *noted_at)?;
    Some((store.clone(), id))
}

/// The id comes from the folder's own birth, so that two crabs which start in it at once choose the
/// same.
fn new_id(root: &Path) -> String {
    let birth = root.metadata().ok().map(|folder| (folder.ino(), folder.created().ok()));
    sha256(format!("{root:?} {birth:?}"))[..ID_LENGTH].into()
}

fn is_id(text: &str) -> bool {
    text == ORIGINAL || (text.len() == ID_LENGTH && text.chars().all(|c| c.is_ascii_hexdigit()))
}

fn note_file(store: &Store, id: &str) -> PathBuf {
    store.folder().join(SITES_FOLDER).join(id)
}
