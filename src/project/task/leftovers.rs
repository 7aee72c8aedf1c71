//! Clears away the temporary files of a crab that was killed as it wrote.

use std::ffi::OsStr;
use std::fs;
use std::path::Path;

use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};

use crate::sys;

/// Returns the process that made it, if this is a name that [`sys::write`] gives for a moment.
pub fn maker_of(name: &OsStr) -> Option<Pid> {
    let middle = name.to_str()?.strip_prefix(".crab-")?.strip_suffix(".tmp")?;
    let (process, _) = middle.split_once('-')?;
    Pid::from_raw(process.parse().ok()?)
}

pub fn clear(folder: &Path) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let Some(maker) = maker_of(&entry.file_name()) else { continue };
        if test_kill_process(maker) == Err(Errno::SRCH) && !sys::is_behind_link(&entry.path()) {
            fs::remove_file(entry.path()).ok();
        }
    }
}
