//! Writes an accepted review, and saves what it takes to reverse that.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::Result;

use super::{Checkpoints, FileStep, Saved, Step, mode_of};
use crate::workspace::{FileReview, Location, Review, Version};

pub struct Written {
    /// An error here means that the files are written, but that this cannot be undone.
    pub step: Result<Step>,
    pub failures: Vec<(Location, anyhow::Error)>,
}

impl Checkpoints {
    /// Writes each file that has an accepted hunk, once.
    pub fn write(&mut self, review: &Review) -> Written {
        let root = self.project.root.clone();
        let name =
            |path: &Path| path.strip_prefix(&root).unwrap_or(path).to_string_lossy().into_owned();
        let (mut step, mut written, mut failures) = (Step::default(), Vec::new(), Vec::new());
        let accepted = review.files.iter().filter(|file| file.accepts_any());
        let (deletions, others): (Vec<_>, Vec<_>) = accepted.partition(|file| file.after.is_none());
        let mut write = |file: &FileReview, step: &mut Step| {
            let path = &file.location.path;
            let (mode, missing) = (
                mode_of(path),
                path.ancestors().skip(1).take_while(|folder| !folder.is_dir()).collect::<Vec<_>>(),
            );
            match file.write() {
                Ok(()) => written.push((file.clone(), mode)),
                Err(error) => failures.push((file.location.clone(), error)),
            }
            for folder in missing.into_iter().filter(|folder| folder.is_dir()) {
                step.folders.insert(name(folder), None);
                if let Some(mode) = review
                    .folders
                    .iter()
                    .find(|(path, _)| path == folder)
                    .and_then(|(_, mode)| *mode)
                {
                    fs::set_permissions(folder, Permissions::from_mode(mode)).ok();
                }
            }
        };
        // Deletions go first, since a file may be taking the place of a folder, or the reverse.
        deletions.iter().for_each(|file| write(file, &mut step));
        let unwanted = review
            .folders
            .iter()
            .rev()
            .filter(|(folder, mode)| mode.is_none() && !self.project.cwd.starts_with(folder));
        for (folder, _) in unwanted.filter(|_| !deletions.is_empty() || !others.is_empty()) {
            let mode = mode_of(folder);
            step.folders.extend(fs::remove_dir(folder).ok().map(|()| (name(folder), mode)));
        }
        others.iter().for_each(|file| write(file, &mut step));
        if written.is_empty() {
            return Written { step: Ok(step), failures };
        }
        let step = self.with_database(|database| {
            let mut saved = |version: &Version, mode: Option<u32>| -> Result<Option<Saved>> {
                version
                    .as_ref()
                    .map(|text| {
                        Ok(Saved {
                            sha256: database.put(&text.bytes)?,
                            mode: mode.unwrap_or(0o644),
                        })
                    })
                    .transpose()
            };
            for (file, mode_before) in written {
                let path = &file.location.path;
                let (before, after) =
                    (saved(&file.before, mode_before)?, saved(&file.outcome(), mode_of(path))?);
                step.files.push(FileStep { path: name(path), before, after });
            }
            Ok(step)
        });
        Written { step, failures }
    }
}
