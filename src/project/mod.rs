//! Where the project is, which work tree of it this is, and where its store is.

mod attachments;
mod crab_folder;
mod generated;
mod git;
mod locating;
mod on_disk;
mod saved_prompts;
mod scripts;
mod secret_files;
mod site;
mod stamp;
mod start_folder;
mod store;
mod task;
mod unseen;
mod walk;
mod work_tree;
mod worth;
mod writing;

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::config::{Config, Home};
use crate::foreign;
use crate::message::Seen;
use crate::text::sha256;
pub use attachments::Attachments;
pub use crab_folder::{CRAB_FOLDER, WAY_THROUGH_GIT};
pub use generated::{is_cache, is_output_file};
pub use git::{
    Conversion, Git, GitEntry, Pair, Repository, changes_since, main_branch, patch, path_list,
    paths_in, store_blobs, uncommitted_paths,
};
pub use locating::{with_home, zone_of};
pub use on_disk::{is_folder, mode_of, read_version, read_version_here, version_once_cleared};
pub use saved_prompts::SavedPrompts;
pub use secret_files::{SecretFiles, kind_of};
pub use site::Site;
pub use stamp::{Stamp, digest, may_have_changed_since, mode, was_born_before};
pub use start_folder::StartFolder;
pub use store::{MAX_STORED_OUTPUT_BYTES, Part, Store};
pub use task::{
    DropCheck, Dropped, Landed, Landing, Stage, Task, TaskSettings, Update, WholeChange,
    check_name, conflicts_in, name_for,
};
pub use unseen::Unseen;
pub use walk::{Folder, is_ignored, is_tracked, walk, walk_noting_ignored};
pub use work_tree::{WorkTree, from_fields, to_fields};
pub use worth::{Appraiser, Worth, steers_git};
#[cfg(test)]
pub use writing::write_outcome;
pub use writing::{Writer, Written};

/// In the log, a byte of a name that is not UTF-8 is this much higher, among the characters for
/// private use.
const ODD_BYTES: u32 = 0x10_fe00;

#[derive(Clone, Debug)]
pub struct Project {
    /// The enclosing git work tree, or else the working directory.
    pub root: PathBuf,
    pub cwd: PathBuf,
    /// The root that the project's rules and trust go by: the main work tree's, for a linked one.
    pub main_root: PathBuf,
    pub work_tree: WorkTree,
    pub repository: Option<Repository>,
    pub store: Store,
    pub site: Site,
    home: Home,
}

impl Project {
    pub fn here(home: &Home) -> Result<Self> {
        Self::at(Path::new("."), home).context("cannot find the working directory")
    }

    pub fn at(cwd: &Path, home: &Home) -> io::Result<Self> {
        let cwd = cwd.canonicalize()?;
        let root = cwd.ancestors().find(|folder| folder.join(".git").exists()).unwrap_or(&cwd);
        let project = Self::of(root, Repository::at(root), home);
        Ok(Self { cwd, ..project })
    }

    /// The project with exactly this root, whatever encloses it.
    pub fn rooted_at(root: &Path, home: &Home) -> Self {
        Self::of(root, Repository::at(root).or_else(|| Repository::bare(root)), home)
    }

    fn of(root: &Path, repository: Option<Repository>, home: &Home) -> Self {
        let main_root = repository.as_ref().map_or(root, Repository::main_root);
        let (store, site) = Site::find(main_root, repository.as_ref(), home);
        Self {
            root: root.into(),
            cwd: root.into(),
            main_root: site.root.clone(),
            work_tree: WorkTree::of(repository.as_ref(), &site),
            home: home.clone(),
            repository,
            store,
            site,
        }
    }

    /// Returns the name by which the user knows it.
    pub fn name(&self) -> String {
        self.main_root.file_name().unwrap_or(self.main_root.as_os_str()).to_string_lossy().into()
    }

    /// Returns the home folder that holds the store.
    pub fn home(&self) -> &Home {
        &self.home
    }

    /// Returns another work tree of this repository, with the same store whatever has happened
    /// since.
    pub fn work_tree_at(&self, root: &Path) -> Self {
        let repository = Repository::at(root).or_else(|| Repository::bare(root));
        Self {
            root: root.into(),
            cwd: root.into(),
            work_tree: WorkTree::of(repository.as_ref(), &self.site),
            repository,
            ..self.clone()
        }
    }

    /// Called before a write, so that looking at a project leaves nothing behind.
    pub fn prepare_store(&self) -> Result<()> {
        let failure = || format!("cannot write to {}", self.store.folder().display());
        self.store.create().with_context(failure)?;
        self.point_at_store()
    }

    /// Brings the link and the marks up to date, as after a move or a `git clean`.
    pub fn point_at_store(&self) -> Result<()> {
        // The project may have been moved while crab runs, and must not be noted where it was.
        if !self.root.is_dir() {
            return Ok(());
        }
        // The link is only a convenience, and `crab doctor` says if it is missing.
        self.link_ledger().ok();
        self.claim_store()
    }

    /// Marks the project and this work tree, and notes in the store where they are.
    pub fn claim_store(&self) -> Result<()> {
        if let Some(repository) = self.repository.as_ref().filter(|_| self.work_tree.is_linked()) {
            WorkTree::mark(repository, self.work_tree.id()).ok();
        }
        self.site.claim(&self.store, !self.work_tree.is_linked())
    }

    pub fn log_of(&self, session_id: &str) -> PathBuf {
        self.sessions_folder().join(format!("{session_id}.jsonl"))
    }

    /// Every work tree of the repository, the main one first.
    pub fn work_trees(&self) -> Vec<Self> {
        let linked = self.repository.iter().flat_map(Repository::linked_work_trees);
        let mut roots = vec![self.main_root.clone()];
        for root in linked.chain([self.root.clone()]) {
            roots.extend(Some(root).filter(|root| !roots.contains(root)));
        }
        roots.iter().map(|root| self.work_tree_at(root)).collect()
    }

    /// Returns this repository's work trees, and those of the project's copies.
    pub fn work_trees_of_all_sites(&self) -> Vec<Self> {
        let mut trees = self.work_trees();
        for site in Site::all_of(&self.store) {
            let copy = Self::rooted_at(&site.root, &self.home);
            if site.id != self.site.id && site.root.is_dir() && copy.store == self.store {
                trees.extend(copy.work_trees());
            }
        }
        trees
    }

    /// Returns `None` if other agents' files are turned off.
    pub fn other_agents(&self, home: &Home, config: &Config) -> Option<foreign::Folders> {
        config.other_agents.then(|| self.other_agents_folders(home))
    }

    pub fn other_agents_folders(&self, home: &Home) -> foreign::Folders {
        foreign::Folders::new(home, self.folders_down_to(&self.cwd), &self.root, &self.main_root)
    }

    /// Returns the root, and each folder from there down to this one.
    pub fn folders_down_to(&self, folder: &Path) -> Vec<PathBuf> {
        let mut folders: Vec<_> = folder
            .ancestors()
            .take_while(|it| it.starts_with(&self.root))
            .map(PathBuf::from)
            .collect();
        folders.reverse();
        folders
    }

    /// A path as the log names it: from the root, if it lies inside.
    pub fn name_of(&self, path: &Path) -> String {
        let mut name = String::new();
        for chunk in
            path.strip_prefix(&self.root).unwrap_or(path).as_os_str().as_bytes().utf8_chunks()
        {
            name += chunk.valid();
            let stand_in = |&byte| char::from_u32(ODD_BYTES + u32::from(byte));
            name.extend(chunk.invalid().iter().filter_map(stand_in));
        }
        name
    }

    /// Returns the whole path of a file that the log names.
    pub fn path_of(&self, name: &str) -> PathBuf {
        self.root.join(Self::path_named(name))
    }

    /// The same, but from the root if it lies inside.
    pub fn path_named(name: &str) -> PathBuf {
        let mut bytes = Vec::new();
        for character in name.chars() {
            match u32::from(character).checked_sub(ODD_BYTES).and_then(|it| u8::try_from(it).ok()) {
                Some(byte) if !byte.is_ascii() => bytes.push(byte),
                _ => bytes.extend(character.encode_utf8(&mut [0; 4]).as_bytes()),
            }
        }
        OsString::from_vec(bytes).into()
    }

    /// An exact view of a file with this content.
    pub fn seen(&self, path: &Path, content: &[u8]) -> Seen {
        let name = Some(self.name_of(path));
        let sha256 = sha256(content);
        Seen { path: path.to_string_lossy().into(), name, sha256, ..Seen::default() }
    }

    pub fn sessions_folder(&self) -> PathBuf {
        self.store.path(Part::Sessions)
    }

    pub fn attachments(&self) -> Attachments {
        Attachments::in_folder(self.store.path(Part::Attachments))
    }

    pub fn ledger_file(&self) -> PathBuf {
        self.store.path(Part::Ledger)
    }
}

#[cfg(any(test, fuzzing))]
impl Project {
    /// Returns a project whose home folder is hidden inside it, so that both go together.
    pub fn scratch(root: &Path) -> Self {
        Self::at(root, &Home::at(root.join(".crab/home"))).unwrap()
    }
}
