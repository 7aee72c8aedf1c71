//! Deletes a session: its log, and its text wherever else the store has it. Its cost stays booked.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use chrono::{DateTime, NaiveDateTime, Utc};
use serde::{Deserialize, Serialize};

use super::index::SessionIndex;
use crate::checkpoints::{self, Leftovers};
use crate::ledger::Ledger;
use crate::log::{self, Body, Log, StoredLog};
use crate::project::{Part, Project, SavedPrompts, Unseen};
use crate::text::was_typed;

/// The lengths of a record's id and of a content's hash.
const ID_LENGTHS: [usize; 2] = [36, 64];

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Deleted {
    id: String,
    /// The id of its own `session` record, which its forks have copied.
    header: String,
    /// These are the ids of each `session` record in its log, and of the session that it opens.
    headers: Vec<(String, String)>,
    /// Sessions that began as a copy of this one, and so keep its start.
    forks: Vec<String>,
    /// The ids in its log that another log has too.
    shared: HashSet<String>,
    /// Where its log lies in a work tree, because git tracks it or a link leads to it.
    copies: Vec<PathBuf>,
    /// All that the user typed in it.
    pub typed: Vec<String>,
    /// When each review was logged in which the user edited a file, with the time of the record
    /// before.
    editing_times: Vec<[DateTime<Utc>; 2]>,
}

/// The log goes last, so that a deletion which is cut short can simply be run again.
pub fn delete(project: &Project, log: &StoredLog) -> Result<Deleted> {
    let delete = || -> Result<Deleted> {
        let _held = Log::open(&log.path)?;
        // Its subagents' logs have its prompts and their results in them.
        let logs = log::list(&project.sessions_folder());
        for subagent in logs.iter().filter(|it| log::parent_of(&it.id) == Some(&log.id)) {
            delete(project, subagent)?;
        }
        let mut deleted = Deleted::reading(log)?;
        let mut own = ids_in(&log.path)?;
        for other in log::list(&project.sessions_folder()).iter().filter(|it| it.id != log.id) {
            let shared = ids_in(&other.path)?;
            if shared.contains(&deleted.header) {
                deleted.forks.push(other.id.clone());
            }
            deleted.shared.extend(shared.iter().filter_map(|id| own.take(id)));
        }
        project.prepare_store()?;
        Ledger::open(&project.ledger_file())?.book_for_good(&log.id, &log.path)?;
        checkpoints::forget(project, &own)?;
        for file in deleted.files(project, &own) {
            if file.is_dir() { fs::remove_dir_all(file) } else { fs::remove_file(file) }?;
        }
        SavedPrompts::forget(project, |text| was_typed(text, &deleted.typed))?;
        Leftovers::of(project, &log.id).remove();
        Unseen::take(&project.store, &log.id);
        fs::remove_file(&log.path)?;
        SessionIndex::purge(project)?;
        let in_tree = |tree: Project| {
            tree.crab_folder().join(Part::Sessions.name()).join(format!("{}.jsonl", log.id))
        };
        deleted.copies =
            project.work_trees().into_iter().map(in_tree).filter(|copy| copy.exists()).collect();
        Ok(deleted)
    };
    delete().with_context(|| format!("cannot delete the session {}", log.id))
}

impl Deleted {
    pub fn describe(&self) -> String {
        let forks = match &self.forks[..] {
            [] => String::new(),
            forks => format!(" What it shares with a fork stays in {}.", forks.join(", ")),
        };
        let copies = self.copies.iter().map(|copy| {
            format!(
                " {} is a copy that is not crab's to \
             remove, and brings it back: remove that, and delete the session again.",
                copy.display()
            )
        });
        format!(
            "Deleted the session {}. Its cost stays in the ledger.{forks}{}",
            self.id,
            copies.collect::<String>()
        )
    }

    fn reading(log: &StoredLog) -> Result<Self> {
        let mut deleted = Self { id: log.id.clone(), ..Self::default() };
        let mut previous = None;
        log::visit(&log.path, 0..u64::MAX, |record, _| {
            deleted.typed.extend(match &record.body {
                Body::User(prompt) => Some(prompt.text.clone()),
                Body::Shell(line) => Some(line.command.clone()),
                Body::ShellStart { command } => Some(command.clone()),
                Body::Title { text } => Some(text.clone()),
                Body::CallStart(call) => call.excerpt.clone().and_then(|excerpt| excerpt.after),
                _ => None,
            });
            if matches!(&record.body, Body::Review(review) if !review.edited.is_empty()) {
                deleted.editing_times.push([previous.unwrap_or(record.ts), record.ts]);
            }
            if let Body::Session { session_id, .. } = &record.body {
                deleted.headers.push((record.id.to_string(), session_id.clone()));
                if *session_id == log.id {
                    deleted.header = record.id.to_string();
                }
            }
            previous = Some(record.ts);
        })?;
        Ok(deleted)
    }

    /// Its images, its commands' output and the user's versions of its proposals.
    fn files(&self, project: &Project, own: &HashSet<String>) -> Vec<PathBuf> {
        // Format 1 named the folder of an edited file by its time alone.
        let was_edited_here = |name: &str| {
            let time = NaiveDateTime::parse_from_str(name, "%Y%m%d-%H%M%S");
            time.is_ok_and(|time| {
                let second = time.and_utc().timestamp();
                let is_within = |[from, to]: &[DateTime<Utc>; 2]| {
                    (from.timestamp()..=to.timestamp()).contains(&second)
                };
                self.editing_times.iter().any(is_within)
            })
        };
        let is_own = |name: &str| {
            let mut pieces = name.split('.');
            !pieces.clone().any(|piece| self.shared.contains(piece))
                && (pieces.any(|piece| piece == self.id || own.contains(piece))
                    || was_edited_here(name))
        };
        let folders = [Part::Attachments, Part::Output, Part::Edits];
        let entries = folders.into_iter().flat_map(|part| fs::read_dir(project.store.path(part)));
        let entries = entries.flatten().flatten();
        let own_entries = entries.filter(|it| is_own(&it.file_name().to_string_lossy()));
        let mut files: Vec<PathBuf> = own_entries.map(|it| it.path()).collect();
        // A session's output goes with the last log that has its header, which may be a fork's.
        for (header, session_id) in &self.headers {
            let output = project.store.output_of(session_id);
            let is_last = own.contains(header) && log::parent_of(session_id).is_none();
            if is_last && output.exists() && !files.contains(&output) {
                files.push(output);
            }
        }
        files
    }
}

/// Every id and hash in a log. It goes by the bytes, so a damaged line or a newer format counts
/// too.
fn ids_in(log: &Path) -> Result<HashSet<String>> {
    let mut ids = HashSet::new();
    for line in BufReader::new(File::open(log)?).split(b'\n') {
        let line = line?;
        let words = line.split(|&byte| !byte.is_ascii_hexdigit() && byte != b'-');
        let found = words.filter(|word| ID_LENGTHS.contains(&word.len()));
        ids.extend(found.map(|id| String::from_utf8_lossy(id).into_owned()));
    }
    Ok(ids)
}
