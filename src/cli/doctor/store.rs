//! What `crab doctor` says of this project's store, and of the stores whose project has gone.

use anyhow::{Context, Result};
use rusqlite::{Connection, OpenFlags};

use super::Checklist;
use crate::cli::output;
use crate::config::Home;
use crate::history::{self, Abandoned};
use crate::ledger::Ledger;
use crate::project::{Part, Project, Store, Task};
use crate::sys::check_integrity;
use crate::text::figures;

pub fn check(project: &Project, checks: &mut Checklist) {
    let store = &project.store;
    checks.pass("store", store.folder().to_string_lossy());
    for (name, bytes, cap) in history::usage(store) {
        checks.lines.push(format!("  {name:<19}{:>9}  {cap}", figures::size(bytes)));
    }
    let ledger = project.ledger_file();
    if let Some(Some(_)) = checks.require("ledger", Ledger::read(&ledger)) {
        checks.pass("ledger", ledger.to_string_lossy());
    }
    let mut sound = Vec::new();
    for part in Part::DATABASES.into_iter().filter(|&part| store.path(part).exists()) {
        if checks.require("store", check_database(store, part)).is_some() {
            sound.push(part.name());
        }
    }
    if !sound.is_empty() {
        checks.pass("store", format!("sound: {}", sound.join(", ")));
    }
    for Task { name, root, .. } in Task::all(project) {
        checks.pass("task", format!("{}, kept until `crab drop {name}`", root.display()));
    }
    if project.repository.as_ref().is_some_and(|git| git.ask(&["--version"]).is_none()) {
        checks.warn(
            "store",
            "git is not installed, so tracked files that a pattern ignores are missed",
        );
    }
    if store.folder().exists() && !project.has_ledger_link() {
        let why = if project.is_ledger_link_stashed() { ", since a stash holds it" } else { "" };
        checks.warn("store", format!(".crab/ has no link to the ledger{why}"));
    }
}

pub fn list_abandoned(home: &Home, checks: &mut Checklist) {
    for abandoned in Abandoned::all(home) {
        let name = abandoned.store.name();
        let advice = format!(
            "Run crab where it is now, or delete the store: crab doctor --delete-store {name}"
        );
        checks.warn("gone", format!("{}. {advice}", abandoned.describe()));
    }
}

pub fn delete(name: &str, home: &Home) -> Result<()> {
    let abandoned = Abandoned::named(name, home)?;
    let tasks = abandoned.tasks();
    abandoned.delete()?;
    output::paragraph(&format!("Deleted the store {name}."))?;
    for Task { name, root, .. } in tasks.iter().filter(|task| task.root.exists()) {
        output::paragraph(&format!("The files of its task {name} stay in {}.", root.display()))?;
    }
    Ok(())
}

fn check_database(store: &Store, part: Part) -> Result<()> {
    let path = store.path(part);
    let remedy = match part {
        Part::Ledger => "`crab audit --repair` rebuilds it from the logs",
        Part::Checkpoints => "deleting it loses only the ability to undo earlier turns",
        _ => "it is only a cache, and can be deleted",
    };
    let check =
        || check_integrity(&Connection::open_with_flags(&path, OpenFlags::SQLITE_OPEN_READ_WRITE)?);
    check().with_context(|| format!("{} is damaged or cannot be read ({remedy})", path.display()))
}
