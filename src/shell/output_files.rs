//! The files that hold commands' whole output, within a cap on all of them together.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::PathBuf;

use walkdir::WalkDir;

use crate::project::{MAX_STORED_OUTPUT_BYTES, Part, Project};
use crate::secrets::Secrets;
use crate::sys::create_private_folder;

#[derive(Clone)]
pub struct OutputFiles {
    project: Project,
    /// These are masked in the files.
    pub secrets: Secrets,
    /// Each session has a folder, which the model may read and which goes when the session is
    /// deleted.
    pub session_id: String,
}

impl OutputFiles {
    pub const MAX_FILE_BYTES: u64 = 16_000_000;
    const MOST_FILES: usize = 1_000;

    pub fn new(project: Project, secrets: Secrets, session_id: String) -> Self {
        Self { project, secrets, session_id }
    }

    /// Returns a new file, and the path to give the model. The file is locked, so that it stays
    /// while it is open.
    pub fn create(&self) -> io::Result<(File, PathBuf)> {
        self.project.prepare_store().map_err(io::Error::other)?;
        self.make_room();
        let folder = self.project.store.output_of(&self.session_id);
        create_private_folder(&folder)?;
        // A name is never used again, since the history may still have it after its file has gone.
        let file = tempfile::Builder::new().prefix("").suffix(".txt").tempfile_in(folder)?;
        let (file, path) = file.keep()?;
        file.lock_shared().ok();
        Ok((file, path))
    }

    /// Removes the oldest files until one more of the largest size fits.
    fn make_room(&self) {
        let mut files = Vec::new();
        for entry in WalkDir::new(self.project.store.path(Part::Output)).into_iter().flatten() {
            if let Some(file) = entry.metadata().ok().filter(|it| it.is_file()) {
                files.push((file.modified().ok(), entry.into_path(), file.len()));
            }
        }
        files.sort();
        let mut bytes: u64 = files.iter().map(|(.., size)| size).sum();
        let mut count = files.len();
        for (_, path, size) in files {
            if bytes + Self::MAX_FILE_BYTES <= MAX_STORED_OUTPUT_BYTES && count < Self::MOST_FILES {
                break;
            }
            let is_open = File::open(&path)
                .is_ok_and(|file| matches!(file.try_lock(), Err(TryLockError::WouldBlock)));
            if !is_open && fs::remove_file(path).is_ok() {
                bytes -= size;
                count -= 1;
            }
        }
    }
}
