//! What would have to be laid over the files for them to be as a review would leave them.

use std::path::PathBuf;

use super::location::Zone;
use super::review::Review;
use super::text::Version;

#[derive(Clone, Debug, PartialEq)]
pub struct LaidFile {
    pub path: PathBuf,
    pub version: Version,
    /// With none, it keeps the mode that it has.
    pub mode: Option<u32>,
}

impl Review {
    /// Returns each file of the project as it would be with all the hunks that are not refused.
    pub fn unrefused_files(&self) -> Vec<LaidFile> {
        let mut laid = Vec::new();
        for file in self.files.iter().filter(|file| file.location.zone != Zone::Outside) {
            let is_refused = file.hunks.iter().all(|hunk| hunk.accepted == Some(false));
            let version = file.unrefused();
            let mode = file.mode.filter(|_| !is_refused);
            let on_disk = if self.is_written { &file.after } else { &file.before };
            if version != *on_disk || mode.is_some() {
                laid.push(LaidFile { path: file.location.path.clone(), version, mode });
            }
        }
        laid
    }
}
