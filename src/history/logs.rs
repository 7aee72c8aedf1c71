//! Merges a log from an earlier place into the store's logs, by the ids of the session and of its
//! records.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::path::Path;

use anyhow::{Result, ensure};
use uuid::Uuid;

use crate::log::{self, Body, Log, Record, StoredLog};
use crate::project::WorkTree;
use crate::sys::reserve_private;
use crate::text::sha256;

/// Afterwards the store has every record of `old`, which is only read.
pub fn merge(old: &StoredLog, folder: &Path, work_tree: &WorkTree) -> Result<()> {
    let same_id = folder.join(format!("{}.jsonl", old.id));
    // A log of format 1 does not say where it was used, and is taken for the main work tree's.
    let whereabouts = (log::work_tree_of(&old.path) == WorkTree::default()
        && work_tree.is_linked())
    .then(|| Body::continued(work_tree));
    if !same_id.exists() {
        return copy(old, &same_id, whereabouts);
    }
    let [found, stored] = [record_ids(&old.path)?, record_ids(&same_id)?];
    if found.is_subset(&stored) {
        return Ok(());
    }
    if stored.is_subset(&found) {
        ensure!(!Log::is_held(&same_id), "the session {} is open in another crab", old.id);
        return copy(old, &same_id, whereabouts);
    }
    // Both have gone on, so this one becomes a fork. Its id is the same at every attempt.
    let last = found.iter().max().copied().unwrap_or_default();
    let start = old.id.rsplit_once('-').map_or(&*old.id, |(start, _)| start);
    let id = format!("{start}-{}", &sha256(last)[..8]);
    let fork = folder.join(format!("{id}.jsonl"));
    if fork.exists() { Ok(()) } else { copy(old, &fork, Some(Body::header(&id, work_tree, None))) }
}

fn record_ids(log: &Path) -> Result<HashSet<Uuid>> {
    let mut ids = HashSet::new();
    log::visit(log, 0..u64::MAX, |record, _| {
        if !matches!(record.body, Body::Continued { .. }) {
            ids.insert(record.id);
        }
    })?;
    Ok(ids)
}

/// The copy appears whole or not at all.
fn copy(old: &StoredLog, new: &Path, last: Option<Body>) -> Result<()> {
    let folder = new.parent().unwrap_or(new);
    // The name is fixed, so that the next attempt takes over what a kill leaves behind.
    let unfinished = folder.join(".moving");
    reserve_private(&unfinished);
    let mut copy = File::create(&unfinished)?;
    io::copy(&mut File::open(&old.path)?, &mut copy)?;
    if let Some(body) = last {
        let mut log = Log::open(&unfinished)?.0;
        log.append(&Record::new(None, body))?;
    }
    copy.set_modified(old.modified.into())?;
    crate::sys::sync(&copy)?;
    fs::rename(unfinished, new)?;
    Ok(crate::sys::sync(&File::open(folder)?)?)
}
