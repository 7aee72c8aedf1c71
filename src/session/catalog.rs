//! The logs in a project's folder.

use std::cmp::Reverse;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use chrono::{DateTime, Utc};

use super::{Body, Choice, Contents, Record, Summary, log, read_tail, visit};
use crate::workspace::Project;

#[derive(Clone, Debug)]
pub struct Listing {
    pub id: String,
    pub path: PathBuf,
    pub modified: DateTime<Utc>,
    pub length: u64,
}

/// Newest first.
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
    listings.sort_by_key(|listing| Reverse((listing.modified, listing.id.clone())));
    listings
}

/// The session whose id, or its random part, starts or ends with `wanted`; with none, the newest
/// that is not archived.
pub fn find(project: &Project, wanted: Option<&str>) -> Result<Listing> {
    let Some(wanted) = wanted else {
        return list(&project.sessions_folder())
            .into_iter()
            .find(|listing| !is_archived(&listing.path))
            .context(
                "this project has no session yet, or only archived ones; start one with `crab`",
            );
    };
    let folder = project.sessions_folder();
    let mut listings = list(&folder);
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
    match &listings[..] {
        [only] => Ok(only.clone()),
        [] => bail!("there is no session `{wanted}` in {}", folder.display()),
        [first, second, ..] => {
            bail!("`{wanted}` fits several sessions, such as {} and {}", first.id, second.id)
        }
    }
}

/// Archiving is the last thing that happens to a log, or nearly.
fn is_archived(log: &Path) -> bool {
    let mut summary = Summary::default();
    read_tail(log, 10)
        .iter()
        .flat_map(|tail| &tail.records)
        .for_each(|record| summary.apply(record));
    summary.is_archived
}

/// The model and the effort that a session last had. Its end nearly always tells.
pub fn last_choice(log: &Path, tail: &Contents) -> Result<Option<Choice>> {
    let choice_in = |record: &Record| match &record.body {
        Body::Model(choice) => Some(choice.clone()),
        Body::CallStart(call) => {
            Some(Choice { model: call.shape.model.clone(), effort: call.shape.effort.clone() })
        }
        _ => None,
    };
    let mut last = tail.records.iter().rev().find_map(|record| choice_in(record));
    if last.is_none() {
        visit(log, 0..tail.start, |record, _| last = choice_in(&record).or(last.take()))?;
    }
    Ok(last)
}
