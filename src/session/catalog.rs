//! The logs in a project's store.

use std::cmp::Reverse;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use chrono::{DateTime, Utc};

use super::{
    Body, Contents, ModelChoice, Record, backwards, backwards_among, log, parent_of, visit,
};
use crate::workspace::{Project, Task, WorkTree};

#[derive(Clone, Debug)]
pub struct Listing {
    pub id: String,
    pub path: PathBuf,
    /// The file's own time, which a copy changes. The records say when the session was last used.
    pub modified: DateTime<Utc>,
    pub length: u64,
}

/// In order of id, which is the order in which they were started.
pub fn list(folder: &Path) -> Vec<Listing> {
    let listing = |path: PathBuf| {
        let metadata = path.metadata().ok().filter(|metadata| metadata.is_file())?;
        let modified = metadata.modified().ok()?.into();
        (path.extension()? == "jsonl").then(|| Listing {
            id: log::id_of(&path),
            path,
            modified,
            length: metadata.len(),
        })
    };
    let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut listings: Vec<Listing> = paths.filter_map(listing).collect();
    listings.sort_by(|a, b| a.id.cmp(&b.id));
    listings
}

/// The session whose id, or its random part, starts or ends with `wanted`; with none, this work
/// tree's latest that is not archived.
pub fn find(project: &Project, wanted: Option<&str>) -> Result<Listing> {
    let folder = project.sessions_folder();
    let mut listings = list(&folder);
    let Some(wanted) = wanted else { return latest(project, listings) };
    let wanted = log::id_of(Path::new(wanted));
    let is_exact = listings.iter().any(|listing| listing.id == wanted);
    listings.retain(|Listing { id, .. }| {
        if is_exact {
            *id == wanted
        } else {
            id.starts_with(&wanted)
                || id.ends_with(&wanted)
                || id.rsplit_once('-').is_some_and(|(_, random)| random.starts_with(&wanted))
        }
    });
    // Whatever fits a parent's id fits its subagents' too.
    if listings.iter().any(|listing| parent_of(&listing.id).is_none()) {
        listings.retain(|listing| parent_of(&listing.id).is_none());
    }
    match &listings[..] {
        [only] => Ok(only.clone()),
        [] => bail!("there is no session `{wanted}` in {}", folder.display()),
        [first, second, ..] => {
            bail!("`{wanted}` fits several sessions, such as {} and {}", first.id, second.id)
        }
    }
}

/// What a session's last records say of it. They may lie a whole turn back, so one pass reads them all.
struct Standing {
    work_tree: WorkTree,
    is_archived: bool,
}

impl Standing {
    fn of(log: &Path) -> Self {
        let (mut work_tree, mut is_archived) = (None, None);
        let types = ["session", "continued", "turn_start", "user", "archive"];
        for Record { body, .. } in backwards_among(log, &types) {
            work_tree = work_tree.or_else(|| body.work_tree().cloned());
            is_archived = is_archived.or(body.archives());
            if work_tree.is_some() && is_archived.is_some() {
                break;
            }
        }
        Self { work_tree: work_tree.unwrap_or_default(), is_archived: is_archived == Some(true) }
    }

    /// Only the log of a linked work tree is read back to its header.
    fn task(&self, log: &Path) -> Option<Task> {
        self.work_tree.linked_name()?;
        backwards_among(log, &["session"]).find_map(|record| match record.body {
            Body::Session { task, .. } => Some(task.map(|task| *task)),
            _ => None,
        })?
    }
}

/// The work tree that a session was last used in.
pub fn work_tree_of(log: &Path) -> WorkTree {
    Standing::of(log).work_tree
}

/// Returns the task that a session belongs to.
pub fn task_of(log: &Path) -> Option<Task> {
    Standing::of(log).task(log)
}

fn latest(project: &Project, mut listings: Vec<Listing>) -> Result<Listing> {
    let last_use = |listing: &Listing| backwards(&listing.path).find(|record| record.body.is_use());
    listings.sort_by_cached_key(|listing| {
        Reverse((
            last_use(listing).map_or(listing.modified, |record| record.ts),
            listing.id.clone(),
        ))
    });
    let may_be_own = |listing: &Listing| {
        parent_of(&listing.id).is_none()
            && !last_use(listing).is_some_and(|record| record.is_imported())
    };
    let is_own = |listing: &Listing| {
        let standing = Standing::of(&listing.path);
        !standing.is_archived
            && standing.work_tree == project.work_tree
            && standing.task(&listing.path).is_none_or(|task| task.stage(project).is_some())
    };
    let place = if project.work_tree.linked_name().is_some() { "work tree" } else { "project" };
    listings.into_iter().filter(may_be_own).find(is_own).with_context(|| {
        format!("this {place} has no session yet, or only archived or imported ones; start one with `crab`")
    })
}

/// The model and the effort that a session last had. Its end nearly always tells.
pub fn last_choice(log: &Path, tail: &Contents) -> Result<Option<ModelChoice>> {
    let choice_in = |record: &Record| match &record.body {
        Body::Model(choice) => Some(choice.clone()),
        Body::CallStart(call) => {
            Some(ModelChoice { model: call.shape.model.clone(), effort: call.shape.effort.clone() })
        }
        _ => None,
    };
    let mut last = tail.records.iter().rev().find_map(|record| choice_in(record));
    if last.is_none() {
        visit(log, 0..tail.start, |record, _| last = choice_in(&record).or(last.take()))?;
    }
    Ok(last)
}
