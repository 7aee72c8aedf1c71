//! What `grep` and `glob` share: the files worth looking at, and a bounded list of results.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::Context;
use super::filter::NameFilter;
use crate::change::Location;
use crate::output::{MAX_OUTPUT_BYTES, Output};
use crate::project::{walk, walk_noting_ignored};
use crate::text::{figures, first_few};

const MOST_NAMES: usize = 10;

/// The files at or under a path that fit a filter, and are neither ignored nor denied.
pub struct Files<'a> {
    at: &'a Location,
    filter: NameFilter,
    context: &'a Context,
}

impl<'a> Files<'a> {
    pub fn new(at: &'a Location, filter: NameFilter, context: &'a Context) -> Result<Self> {
        ensure!(at.path.exists(), "there is no file or folder {}", at.shown);
        Ok(Self { at, filter, context })
    }

    /// They come in order of name.
    pub fn paths(&self) -> impl Iterator<Item = PathBuf> {
        let base = &self.at.path;
        let below = walk(&self.context.project, base);
        below
            .take_while(|_| !self.context.cancel.is_cancelled())
            .filter(|entry| entry.kind.is_file() && self.fits(&entry.path))
            .map(|entry| entry.path)
            .chain(base.is_file().then(|| base.clone()))
            .filter(|path| self.is_readable(path))
    }

    fn fits(&self, path: &Path) -> bool {
        path.strip_prefix(&self.at.path).is_ok_and(|path| self.filter.takes(path))
    }

    fn is_readable(&self, path: &Path) -> bool {
        self.context.unreadable.covering(path).is_none()
    }

    /// Says what a search that has found nothing did not look at.
    pub fn left_out(&self) -> Vec<String> {
        let project = &self.context.project;
        let name = |path: &Path| project.place(path.into()).shown;
        let mut ignored = Vec::new();
        let entries = walk_noting_ignored(project, &self.at.path, |entry| {
            let is_candidate = entry.kind.is_dir() || self.fits(&entry.path);
            if is_candidate && entry.name != ".git" && self.is_readable(&entry.path) {
                ignored.push((entry.kind.is_dir(), name(&entry.path)));
            }
        });
        let mut links = Vec::new();
        let mut unfit = 0;
        let mut hidden = 0;
        for entry in entries.take_while(|_| !self.context.cancel.is_cancelled()) {
            if !self.is_readable(&entry.path) {
                hidden += 1;
            } else if entry.kind.is_symlink() {
                links.push((entry.path.is_file(), name(&entry.path)));
            } else if entry.kind.is_file() && !self.fits(&entry.path) {
                unfit += 1;
            }
        }

        let mut notes = Vec::new();
        if unfit > 0 {
            let Self { at, filter, .. } = self;
            let files = figures::plural(unfit, "file");
            notes.push(format!("`{}` leaves out {files} under {}.", filter.written, at.shown));
        }
        let lists = [
            (ignored, "These are ignored; give one as `path` to search it"),
            (links, "These links were not followed; give one as `path` to search it"),
        ];
        for (mut list, lead) in lists.into_iter().filter(|(list, _)| !list.is_empty()) {
            list.sort();
            let names: Vec<String> = list.into_iter().map(|(_, name)| name).collect();
            notes.push(format!("{lead}: {}", first_few(&names, MOST_NAMES)));
        }
        if hidden > 0 {
            notes.push("The user's rules hide some files from searches.".into());
        }
        notes
    }
}

pub struct Results {
    text: String,
    /// This many are yet to be passed over.
    to_skip: usize,
    count: usize,
    limit: usize,
    overflowed: bool,
}

impl Results {
    pub fn up_to(limit: usize) -> Self {
        Self { text: String::new(), to_skip: 0, count: 0, limit, overflowed: false }
    }

    pub fn after(self, to_skip: usize) -> Self {
        Self { to_skip, ..self }
    }

    /// Returns whether there was room.
    pub fn push(&mut self, line: &str) -> bool {
        if self.to_skip > 0 {
            self.to_skip -= 1;
            return true;
        }
        self.overflowed |= self.count == self.limit;
        self.count += usize::from(self.push_uncounted(line));
        !self.overflowed
    }

    pub fn push_uncounted(&mut self, line: &str) -> bool {
        self.overflowed |= self.text.len() + line.len() > MAX_OUTPUT_BYTES;
        if !self.overflowed && self.to_skip == 0 {
            self.text.extend([line, "\n"]);
        }
        !self.overflowed
    }

    pub fn has_any(&self) -> bool {
        self.count > 0
    }

    pub fn is_full(&self) -> bool {
        self.overflowed
    }

    /// `why_none` is asked only if there are none.
    pub fn into_output(self, noun: &str, why_none: impl FnOnce() -> Vec<String>) -> Output {
        let found = figures::plural(self.count as u64, noun);
        if self.overflowed {
            let advice = format!("[Stopped after {found}. For the rest, narrow the search.]");
            return Output::ok(self.text + &advice, format!("over {found}"));
        }
        if self.count > 0 {
            return Output::ok(self.text, found);
        }
        Output { footnotes: why_none(), ..Output::ok(format!("Found {found}."), found) }
    }
}
