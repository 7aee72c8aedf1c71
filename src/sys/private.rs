//! Files and folders that only their owner may read.

use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

use anyhow::{Context, Result};
use tempfile::TempDir;

pub fn create_private_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Returns a temporary folder that others cannot look into, so that no copy in it is more open than
/// its source.
pub fn private_scratch() -> io::Result<TempDir> {
    tempfile::Builder::new().prefix("crab-").permissions(Permissions::from_mode(0o700)).tempdir()
}

/// Replaces a file in one step, readable by its owner alone.
pub fn write_private(path: &Path, bytes: &[u8]) -> Result<()> {
    let write = || -> io::Result<()> {
        let folder = path.parent().unwrap_or(path);
        create_private_folder(folder)?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(bytes)?;
        file.persist(path)?;
        Ok(())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// Makes an empty file for SQLite, which would not make it private. One that exists is never
/// opened: closing it would drop the locks that SQLite holds on it in this process.
pub fn reserve_private(path: &Path) {
    fs::File::options().write(true).create_new(true).mode(0o600).open(path).ok();
}
