//! Finds the data that earlier formats kept inside a project, and has it moved into the store.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use strum::IntoEnumIterator;

use super::old_place::OldPlace;
use crate::config::{Grants, Home};
use crate::project::{Part, Project, Site, WAY_THROUGH_GIT, WorkTree, paths_in};

/// Format 2 had these in git's common folder.
const STORE_IN_GIT: &str = "crab";
const TASKS_IN_GIT: &str = "crab-tasks";

/// Moves any older data of a project into its store, and notes where the project now is. Returns
/// the project as it then is. It fails if an older crab has the data open.
pub fn migrate(project: Project, warn: &mut dyn FnMut(String)) -> Result<Project> {
    let mut trees = project.work_trees();
    for tree in &trees {
        if let Err(error) = Grants::share(project.home(), &tree.root, &project.main_root) {
            warn(format!("{error:#}"));
        }
    }
    if old_places(&project, &trees).is_empty() {
        if project.store.folder().exists() {
            // A store that cannot be written can still be read, and the first write says what is
            // wrong.
            project.point_at_store().ok();
            for tree in &trees {
                remove_old_links(tree);
            }
        }
        return Ok(project);
    }

    let failure = || format!("cannot write to {}", project.store.folder().display());
    project.store.create().with_context(failure)?;
    // Whatever is open once another crab's move has ended can only be an older crab's.
    let _lock = project.store.lock().with_context(failure)?;
    if Site::all_of(&project.store).is_empty() {
        keep_names(&trees);
    }
    trees = project.work_trees();
    let places = old_places(&project, &trees);
    for place in &places {
        place.check_unused()?;
    }

    let mut own = project.work_tree_at(&project.root);
    own.cwd.clone_from(&project.cwd);
    own.claim_store()?;
    for place in places {
        place.move_into(&own, warn);
    }
    for tree in trees.iter().filter(|tree| tree.root == own.root || tree.crab_folder().is_dir()) {
        remove_old_links(tree);
        tree.prepare_store()?;
    }
    Ok(own)
}

/// Migrates the projects that an older crab has listed, each in a file that holds its path.
pub fn migrate_others(home: &Home, warn: &mut dyn FnMut(String)) {
    for entry in fs::read_dir(home.stores_folder()).into_iter().flatten().flatten() {
        let Ok(listed) = fs::read(entry.path()) else { continue };
        let root = PathBuf::from(OsString::from_vec(listed));
        // One that is away, as on a disk that is not mounted, stays listed.
        if !root.is_absolute() || !root.is_dir() {
            continue;
        }
        match migrate(Project::rooted_at(&root, home), warn) {
            Ok(_) => _ = fs::remove_file(entry.path()),
            Err(error) => warn(format!("{} is left out: {error:#}", root.display())),
        }
    }
}

fn old_places(project: &Project, trees: &[Project]) -> Vec<OldPlace> {
    let mut places = Vec::new();
    if let Some(repository) = &project.repository {
        let store = repository.common.join(STORE_IN_GIT);
        if store.is_dir() {
            places.push(OldPlace::whole_store(store));
        }
        let tasks = repository.common.join(TASKS_IN_GIT);
        if tasks.is_dir() {
            places.push(OldPlace::Tasks(tasks));
        }
    }
    places.extend(trees.iter().filter_map(place_in_work_tree));
    places
}

/// Format 1 kept everything in `.crab/`, and so did format 2 without git.
fn place_in_work_tree(tree: &Project) -> Option<OldPlace> {
    let folder = tree.crab_folder();
    let is_old = |&part: &Part| {
        let path = folder.join(part.name());
        part != Part::Tasks && path.exists() && !is_crabs_link(&path, part)
    };
    let parts: Vec<Part> = Part::iter().filter(is_old).collect();
    if parts.is_empty() {
        return None;
    }
    let listed = tree.repository.as_ref().and_then(|git| git.ask(&["ls-files", "-z", ".crab"]));
    let tracked = paths_in(&listed.unwrap_or_default());
    let tracked: HashSet<PathBuf> = tracked.iter().map(|path| tree.root.join(path)).collect();
    // A link can come with a clone and lead anywhere, so it is followed only to what crab has made.
    let is_a_store = folder.join(".gitignore").exists() && parts.contains(&Part::Sessions);
    let folder = if !folder.is_symlink() {
        folder
    } else if is_a_store && !tracked.contains(&folder) {
        folder.canonicalize().ok()?
    } else {
        return None;
    };
    Some(OldPlace::InWorkTree { folder, parts, tracked, work_tree: tree.work_tree.clone() })
}

/// Earlier logs know a linked work tree by its name alone, so those that are there now get no id.
fn keep_names(trees: &[Project]) {
    for tree in trees.iter().filter(|tree| tree.work_tree.is_linked()) {
        if let Some(repository) = &tree.repository {
            WorkTree::mark(repository, "").ok();
        }
    }
}

fn remove_old_links(tree: &Project) {
    for part in Part::iter().filter(|&part| part != Part::Ledger) {
        let link = tree.crab_folder().join(part.name());
        if is_crabs_link(&link, part) {
            fs::remove_file(link).ok();
        }
    }
}

/// Says whether this is format 2's link to a part, or a link to the ledger in some store.
fn is_crabs_link(link: &Path, part: Part) -> bool {
    let Ok(target) = link.read_link() else { return false };
    if target.is_relative() {
        return target.ends_with(Path::new(STORE_IN_GIT).join(part.name()))
            || (part == Part::Ledger && target.ends_with(WAY_THROUGH_GIT));
    }
    part == Part::Ledger && target.ends_with(part.name()) && target.with_file_name("sites").is_dir()
}
