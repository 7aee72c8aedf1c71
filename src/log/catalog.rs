//! The logs in a project's store.

use std::cmp::Reverse;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use chrono::{DateTime, Utc};

use super::file::{self, Log, parent_of};
use super::reader::{LogContents, backwards, backwards_among, visit};
use super::record::{Body, CheckVerdict, ChecksRun, ModelChoice, Outcome, Record, Topic};
use crate::config::Limits;
use crate::project::{Project, Task, WorkTree};

#[derive(Clone, Debug)]
pub struct StoredLog {
    pub id: String,
    pub path: PathBuf,
    /// The file's own time, which a copy changes. The records say when the session was last used.
    pub modified: DateTime<Utc>,
    pub length: u64,
}

/// In order of id, which is the order in which they were started.
pub fn list(folder: &Path) -> Vec<StoredLog> {
    let listing = |path: PathBuf| {
        let metadata = path.metadata().ok().filter(|metadata| metadata.is_file())?;
        let modified = metadata.modified().ok()?.into();
        (path.extension()? == "jsonl").then(|| StoredLog {
            id: file::id_of(&path),
            path,
            modified,
            length: metadata.len(),
        })
    };
    let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut listings: Vec<StoredLog> = paths.filter_map(listing).collect();
    listings.sort_by(|a, b| a.id.cmp(&b.id));
    listings
}

/// The session whose id, or its random part, starts or ends with `wanted`, or else the one that had
/// such an id in another agent. With none, it is this work tree's latest that is not archived.
pub fn find(project: &Project, wanted: Option<&str>) -> Result<StoredLog> {
    let Some(wanted) = wanted else { return Ok(latest(project)?.0) };
    let folder = project.sessions_folder();
    let mut listings = list(&folder);
    let wanted = file::id_of(Path::new(wanted));
    let is_exact = listings.iter().any(|listing| listing.id == wanted);
    listings.retain(|StoredLog { id, .. }| {
        if is_exact {
            *id == wanted
        } else {
            id.starts_with(&wanted)
                || id.ends_with(&wanted)
                || id.rsplit_once('-').is_some_and(|(_, random)| random.starts_with(&wanted))
        }
    });
    if listings.is_empty() {
        listings = list(&folder);
        let fits = |id: String| id.starts_with(&wanted) || id.ends_with(&wanted);
        listings.retain(|listing| id_before_import(&listing.path).is_some_and(fits));
    }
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

fn id_before_import(log: &Path) -> Option<String> {
    let mut id = None;
    let read = visit(log, 0..Log::FIRST_LINE_BYTES, |record, _| {
        if let Body::Session { origin: Some(origin), .. } = record.body {
            id = Some(origin.session_id);
        }
    });
    read.ok().and(id)
}

/// Finds a session as [`find`] does, for one who will go on with it.
pub fn find_standing(project: &Project, wanted: Option<&str>) -> Result<(StoredLog, Standing)> {
    if wanted.is_none() {
        return latest(project);
    }
    let log = find(project, wanted)?;
    let standing = Standing::of(&log.path);
    Ok((log, standing))
}

/// The work tree that a session was last used in.
pub fn work_tree_of(log: &Path) -> WorkTree {
    backwards_among(log, &["session", "continued", "turn_start"])
        .find_map(|record| record.body.work_tree().cloned())
        .unwrap_or_default()
}

/// What must be known of a session to go on with it.
pub struct Standing {
    work_tree: WorkTree,
    is_archived: bool,
    pub task: Option<Task>,
    /// These are its latest turn's.
    pub limits: Limits,
}

impl Standing {
    /// All of it is at the start of the last turn, which may be megabytes back, so it is read once.
    pub fn of(log: &Path) -> Self {
        let mut work_tree = None;
        let mut is_archived = None;
        let mut limits = None;
        let types = ["session", "continued", "turn_start", "user", "archive"];
        for record in backwards_among(log, &types) {
            work_tree = work_tree.or(record.body.work_tree().cloned());
            is_archived = is_archived.or(record.body.archives());
            if let Body::TurnStart { limits: own, .. } = record.body {
                limits.get_or_insert(own);
            }
            if work_tree.is_some() && is_archived.is_some() && limits.is_some() {
                break;
            }
        }
        let work_tree = work_tree.unwrap_or_default();
        Self {
            task: task_in(&work_tree, log),
            work_tree,
            is_archived: is_archived == Some(true),
            limits: limits.unwrap_or_default(),
        }
    }
}

/// Returns the session's own records of these types, the latest first. A fork's copies of its
/// parent's are left out.
pub fn own_among(log: &Path, types: &[&str]) -> impl Iterator<Item = Record> + use<> {
    let records = backwards_among(log, &[types, &["session"]].concat());
    records.take_while(|record| !matches!(record.body, Body::Session { .. }))
}

/// Returns how a session's latest turn has ended. One that has not counts as interrupted.
pub fn last_outcome(log: &Path) -> Option<Outcome> {
    own_among(log, &["turn_start", "turn_end"]).find_map(|record| match record.body {
        Body::TurnStart { .. } => Some(Outcome::Interrupted),
        Body::TurnEnd(end) => Some(end.outcome),
        _ => None,
    })
}

/// Returns the latest checks of a session's work tree, and whether its files have changed since.
pub fn last_checks(log: &Path) -> Option<(Arc<ChecksRun>, bool)> {
    let mut has_changed = false;
    for record in own_among(log, &["checks", "changes", "note"]) {
        match record.body {
            Body::Checks(run) if !run.is_of_review => return Some((run, has_changed)),
            Body::Changes(changes) => has_changed |= changes.checkpoint.is_change(),
            Body::Note { topic: Topic::Update, .. } => has_changed = true,
            _ => {}
        }
    }
    None
}

pub fn last_verdict(log: &Path) -> Option<CheckVerdict> {
    let (run, has_changed) = last_checks(log)?;
    Some(if has_changed { CheckVerdict::Stale } else { run.verdict() })
}

/// Returns the task that a session belongs to.
pub fn task_of(log: &Path) -> Option<Task> {
    task_in(&work_tree_of(log), log)
}

/// Only the log of a linked work tree is read back to its header.
fn task_in(work_tree: &WorkTree, log: &Path) -> Option<Task> {
    if !work_tree.is_linked() {
        return None;
    }
    backwards_among(log, &["session"]).find_map(|record| match record.body {
        Body::Session { task, .. } => Some(task.map(|task| *task)),
        _ => None,
    })?
}

fn latest(project: &Project) -> Result<(StoredLog, Standing)> {
    let mut listings = list(&project.sessions_folder());
    let last_use =
        |listing: &StoredLog| backwards(&listing.path).find(|record| record.body.is_use());
    listings.sort_by_cached_key(|listing| {
        Reverse((
            last_use(listing).map_or(listing.modified, |record| record.ts),
            listing.id.clone(),
        ))
    });
    let if_own = |listing: StoredLog| {
        let is_imported = || last_use(&listing).is_some_and(|record| record.is_imported());
        if parent_of(&listing.id).is_some() || is_imported() {
            return None;
        }
        let standing = Standing::of(&listing.path);
        let is_own = !standing.is_archived
            && standing.work_tree == project.work_tree
            && standing.task.as_ref().is_none_or(|task| task.stage(project).is_some());
        is_own.then_some((listing, standing))
    };
    let place = if project.work_tree == WorkTree::default() { "project" } else { "work tree" };
    listings.into_iter().find_map(if_own).with_context(|| {
        format!(
            "this {place} has no session yet, or only archived or imported ones; \
             start one with `crab`"
        )
    })
}

/// The model and the effort that a session last had. Its end nearly always tells.
pub fn last_choice(log: &Path, tail: &LogContents) -> Result<Option<ModelChoice>> {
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
