//! The files that hold commands' whole output, within a cap on all of them together.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use uuid::Uuid;

use crate::config::{Secrets, create_private_folder};
use crate::workspace::{Part, Store};

#[derive(Clone)]
pub struct OutputFiles {
    store: Store,
    /// These are masked in the files.
    pub secrets: Secrets,
    /// The id goes into each name, so that deleting the session finds its files.
    pub session_id: String,
}

impl OutputFiles {
    pub const MAX_FILE_BYTES: u64 = 16_000_000;
    pub const MAX_TOTAL_BYTES: u64 = 200_000_000;
    const MOST_FILES: usize = 1_000;

    pub fn new(store: Store, secrets: Secrets, session_id: String) -> Self {
        Self { store, secrets, session_id }
    }

    /// Returns a new file, and the path to give the model. The file is locked, so that it stays while it is open.
    pub fn create(&self) -> io::Result<(File, PathBuf)> {
        let folder = self.store.path(Part::Output);
        self.store.prepare().map_err(io::Error::other)?;
        create_private_folder(&folder)?;
        self.make_room()?;
        let path = folder.join(format!("{}.{}.txt", Uuid::now_v7(), self.session_id));
        let file = File::options().write(true).create_new(true).mode(0o600).open(&path)?;
        file.lock_shared().ok();
        Ok((file, self.store.public_path(&path)))
    }

    /// Removes the oldest files until one more of the largest size fits.
    fn make_room(&self) -> io::Result<()> {
        let entries = fs::read_dir(self.store.path(Part::Output))?.flatten();
        let mut files: Vec<_> = entries
            .filter_map(|entry| Some((entry.path(), entry.metadata().ok()?.len())))
            .collect();
        // A name starts with its time.
        files.sort();
        let (mut bytes, mut count) = (files.iter().map(|(_, size)| size).sum::<u64>(), files.len());
        for (path, size) in files {
            if bytes + Self::MAX_FILE_BYTES <= Self::MAX_TOTAL_BYTES && count < Self::MOST_FILES {
                break;
            }
            let is_open = File::open(&path)
                .is_ok_and(|file| matches!(file.try_lock(), Err(TryLockError::WouldBlock)));
            if !is_open && fs::remove_file(path).is_ok() {
                (bytes, count) = (bytes - size, count - 1);
            }
        }
        Ok(())
    }
}
