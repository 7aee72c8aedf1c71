//! Stores whose project is no longer where it was.

use std::fs;

use anyhow::{Context, Result, ensure};

use super::usage::usage;
use crate::config::Home;
use crate::log::{self, Log};
use crate::project::{Part, Project, Site, Store, Task};
use crate::text::figures::{plural, size};

pub struct Abandoned {
    pub store: Store,
    sites: Vec<Site>,
}

impl Abandoned {
    pub fn all(home: &Home) -> Vec<Self> {
        Store::all(home).into_iter().filter_map(|store| Self::of(store, home)).collect()
    }

    pub fn named(name: &str, home: &Home) -> Result<Self> {
        let found =
            Store::all(home).into_iter().find(|it| it.name() == name || it.folder() == name);
        let store = found.with_context(|| {
            format!("there is no store `{name}`; `crab doctor` lists those whose project has gone")
        })?;
        Self::of(store, home).with_context(|| format!("the project of {name} is still there"))
    }

    fn of(store: Store, home: &Home) -> Option<Self> {
        let sites = Site::all_of(&store);
        let is_there =
            |site: &Site| site.root.is_dir() && Project::rooted_at(&site.root, home).store == store;
        (!sites.iter().any(is_there)).then_some(Self { store, sites })
    }

    pub fn describe(&self) -> String {
        let places: Vec<_> = self.sites.iter().map(|site| site.root.to_string_lossy()).collect();
        let place = if places.is_empty() { "A project".into() } else { places.join(" and ") };
        let sessions = log::list(&self.store.path(Part::Sessions)).len() as u64;
        let bytes: u64 = usage(&self.store).iter().map(|(_, bytes, _)| bytes).sum();
        format!(
            "{place} has been moved or deleted. {} has {} and {} of it, in {}",
            self.store.folder().display(),
            plural(sessions, "session"),
            plural(self.tasks().len() as u64, "task"),
            size(bytes)
        )
    }

    pub fn tasks(&self) -> Vec<Task> {
        self.sites.iter().flat_map(|site| Task::all_at(site, &self.store)).collect()
    }

    /// Its tasks' work trees stay, since they may hold the only copy of some work.
    pub fn delete(self) -> Result<()> {
        let logs = log::list(&self.store.path(Part::Sessions));
        ensure!(
            !logs.iter().any(|log| Log::is_held(&log.path)),
            "another crab has one of its sessions open; quit that one first"
        );
        fs::remove_dir_all(self.store.folder())
            .with_context(|| format!("cannot delete {}", self.store.folder().display()))
    }
}
