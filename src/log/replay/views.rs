//! What the model has seen of each file: which version, and whether exactly.

use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::log::record::{Body, ChangeCause};
use crate::message::{Flaw, Seen};
use crate::project::Project;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Views {
    /// By the path from the project's root. Format 1 logged only whole paths.
    by_file: HashMap<String, View>,
    /// Each view that a later one has replaced, in order, for a rewind to go back to.
    replaced: Vec<(String, View)>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct View {
    pub sha256: String,
    flaw: Option<Flaw>,
    /// The lines that reading has yet to show, from 0. `None` if the view did not come of reading.
    unread: Option<Vec<Range<usize>>>,
}

impl View {
    /// Why the view is not the file as it was, if it is not.
    pub fn flaw(&self) -> Option<Flaw> {
        let has_unread = self.unread.as_ref().is_some_and(|unread| !unread.is_empty());
        self.flaw.or(has_unread.then_some(Flaw::Partial))
    }

    /// Readings of one version add up.
    fn after(&self, seen: &Seen) -> Self {
        let is_same_version = self.sha256 == seen.sha256;
        let Some([first, last, total]) = seen.lines else {
            return Self { sha256: seen.sha256.clone(), flaw: seen.flaw, unread: None };
        };
        let (flaw, unread) = match self.unread.clone() {
            _ if is_same_version && self.flaw().is_none() => return self.clone(),
            Some(unread) if is_same_version => (self.flaw.or(seen.flaw), unread),
            _ => (seen.flaw, Vec::from_iter(std::iter::once(0..total))),
        };
        let around = |lines: Range<usize>| {
            [lines.start..lines.end.min(first.saturating_sub(1)), lines.start.max(last)..lines.end]
        };
        let unread = unread.into_iter().flat_map(around).filter(|lines| !lines.is_empty());
        Self { sha256: seen.sha256.clone(), flaw, unread: Some(unread.collect()) }
    }
}

impl Views {
    /// `None` if the model has never seen the file.
    pub fn of(&self, project: &Project, path: &Path) -> Option<&View> {
        self.by_file.get(&project.name_of(path)).or(self.by_file.get(&*path.to_string_lossy()))
    }

    pub(super) fn apply(&mut self, body: &Body) {
        match body {
            Body::User(prompt) => {
                for seen in prompt.files.iter().flat_map(|file| &file.seen) {
                    self.see(seen);
                }
            }
            Body::ToolEnd(tool) => {
                for seen in tool.seen.as_deref().into_iter().chain(&tool.also_seen) {
                    self.see(seen);
                }
            }
            // The model takes a file that the user has restored to be as its own work left it.
            Body::Changes(changes) if changes.cause != ChangeCause::Tool => {
                for file in &changes.checkpoint.files {
                    let sha256 = file.before.as_ref().map(|saved| saved.sha256.clone());
                    let view = || View { sha256: sha256.unwrap_or_default(), ..View::default() };
                    self.by_file.entry(file.path.clone()).or_insert_with(view);
                }
            }
            _ => {}
        }
    }

    pub(super) fn bookmark(&self) -> usize {
        self.replaced.len()
    }

    /// A file that the model first saw after the bookmark keeps that first view, so that a change
    /// to it is still noticed.
    pub(super) fn rewind(&mut self, bookmark: usize) {
        let later = self.replaced.split_off(bookmark.min(self.replaced.len()));
        self.by_file.extend(later.into_iter().rev());
    }

    /// For when there is no bookmark left to go back to.
    pub(super) fn forget_replaced(&mut self) {
        self.replaced = Vec::new();
    }

    fn see(&mut self, seen: &Seen) {
        let name = seen.name.as_ref().unwrap_or(&seen.path);
        let view = self.by_file.get(name).cloned().unwrap_or_default().after(seen);
        if let Some(old) = self.by_file.insert(name.clone(), view) {
            self.replaced.push((name.clone(), old));
        }
    }
}
