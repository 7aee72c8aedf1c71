//! Follows the working directory when it is renamed, or removed, under a running session.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

#[derive(Clone)]
pub struct StartFolder {
    path: PathBuf,
    held: Option<Arc<File>>,
}

impl StartFolder {
    pub fn hold(path: &Path) -> Self {
        Self { path: path.into(), held: File::open(path).ok().map(Arc::new) }
    }

    /// Returns its new place or, if it has been removed, the nearest folder above that has not.
    pub fn moved_to(&self) -> Option<PathBuf> {
        if self.path.is_dir() {
            return None;
        }
        let renamed = self.held.as_deref().and_then(path_of).filter(|path| path.is_dir());
        renamed.or_else(|| Some(self.path.ancestors().find(|above| above.is_dir())?.into()))
    }
}

#[cfg(not(target_os = "macos"))]
fn path_of(folder: &File) -> Option<PathBuf> {
    use std::os::fd::AsRawFd;
    std::fs::read_link(format!("/proc/self/fd/{}", folder.as_raw_fd())).ok()
}

#[cfg(target_os = "macos")]
fn path_of(folder: &File) -> Option<PathBuf> {
    use std::os::unix::ffi::OsStringExt;
    Some(std::ffi::OsString::from_vec(rustix::fs::getpath(folder).ok()?.into_bytes()).into())
}
