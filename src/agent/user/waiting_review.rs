//! A review that waits for the user while its files may change, on disk or in their editor.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use chrono::Utc;

use crate::agent::live::Live;
use crate::change::{FileReview, Marks, Review, Text};
use crate::project::{Part, Project, read_version};
use crate::sys::write_private;
use crate::text::first_few;

const MOST_NAMED_FILES: usize = 5;

pub struct WaitingReview {
    pub latest: Arc<Review>,
    /// An answer may cross with a change, so replaced files are kept, by their place and revision.
    earlier: HashMap<(usize, usize), FileReview>,
    live: Live,
}

impl WaitingReview {
    pub fn new(review: Arc<Review>, live: Live) -> Self {
        Self { latest: review, earlier: HashMap::new(), live }
    }

    /// Carries the change over to what each file holds now. Returns whether any file has changed.
    pub fn rebase(&mut self) -> bool {
        let mut names = Vec::new();
        if self.latest.is_against_head || self.latest.is_written {
            return false;
        }
        for at in 0..self.latest.files.len() {
            let file = &self.latest.files[at];
            if let Some(current) =
                read_version(&file.location.path).ok().filter(|it| *it != file.before)
            {
                names.push(file.location.shown.clone());
                self.replace(at, file.rebased(current));
            }
        }
        if !names.is_empty() {
            let verb = if names.len() == 1 { "has" } else { "have" };
            let names = first_few(&names, MOST_NAMED_FILES);
            self.live
                .warn(format!("{names} {verb} changed on disk; the review now keeps that change"));
        }
        !names.is_empty()
    }

    /// Takes the user's own version of a file, which they made from the revision that they saw.
    pub fn edit(
        &mut self,
        at: usize,
        revision: usize,
        text: Vec<u8>,
        project: &Project,
    ) -> Result<()> {
        anyhow::ensure!(!self.latest.is_written, "this change is on disk; edit the file itself");
        let seen = self.file(at, revision)?;
        // The review can still be aborted, or its write fail, and this is the user's own work.
        let folder = format!("{}.{}", Utc::now().format("%Y%m%d-%H%M%S"), self.live.session());
        let name = seen.location.path.file_name().unwrap_or_default();
        let copy = project.store.path(Part::Edits).join(folder).join(name);
        let saved = write_private(&copy, &text);
        self.replace(at, seen.edited(Text::new(text)));
        saved?;
        self.live.tell(format!("a copy of your version is in {}", project.place(copy).shown));
        Ok(())
    }

    /// Returns the review as the user saw it, with their decisions.
    pub fn marked(&self, marks: Marks) -> Result<Review> {
        let seen =
            marks.files.iter().enumerate().map(|(at, file)| self.file(at, file.revision).cloned());
        let files = seen.collect::<Result<Vec<_>>>()?;
        anyhow::ensure!(files.len() == self.latest.files.len(), "the decisions leave out a file");
        marks.put_on(self.latest.with_files(files))
    }

    fn file(&self, at: usize, revision: usize) -> Result<&FileReview> {
        let latest = self.latest.files.get(at).filter(|file| file.revision == revision);
        latest.or(self.earlier.get(&(at, revision))).context("the review has no such file")
    }

    fn replace(&mut self, at: usize, mut file: FileReview) {
        file.revision = self.latest.files[at].revision + 1;
        let old = std::mem::replace(&mut Arc::make_mut(&mut self.latest).files[at], file);
        self.earlier.insert((at, old.revision), old);
    }
}
