//! Tells from its metadata whether a file may have changed.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::time::{Duration, SystemTime};

use rustix::fs::{Mode, Stat};

/// How far a file's times may lag the clock, and on a file system that keeps only seconds.
pub const TICK: Duration = Duration::from_millis(20);
const COARSE_TICK: Duration = Duration::from_secs(2);

/// A digest of metadata. A file that had only just changed may change again within the same
/// tick of the clock, so its stamp is not trusted.
#[derive(Clone, Copy, Default)]
pub struct Stamp {
    pub digest: i64,
    pub is_trusted: bool,
}

impl Stamp {
    pub fn of(stat: &Stat, now: SystemTime) -> Self {
        Self { digest: digest(stat), is_trusted: !may_have_changed_since(stat, now) }
    }

    pub fn holds_for(self, stat: &Stat) -> bool {
        self.is_trusted && self.digest == digest(stat)
    }
}

pub fn digest(stat: &Stat) -> i64 {
    let mut hasher = DefaultHasher::new();
    (
        stat.st_ino,
        stat.st_size,
        stat.st_mtime,
        stat.st_mtime_nsec,
        stat.st_ctime,
        stat.st_ctime_nsec,
    )
        .hash(&mut hasher);
    hasher.finish() as i64
}

pub fn may_have_changed_since(stat: &Stat, moment: SystemTime) -> bool {
    let tick = if stat.st_ctime_nsec == 0 { COARSE_TICK } else { TICK };
    let changed = Duration::new(stat.st_ctime.max(0) as u64, stat.st_ctime_nsec as u32);
    moment.duration_since(SystemTime::UNIX_EPOCH).is_ok_and(|moment| changed + tick >= moment)
}

/// False on a file system that does not keep the time of a file's birth.
pub fn was_born_before(path: &Path, moment: SystemTime) -> bool {
    path.symlink_metadata().and_then(|file| file.created()).is_ok_and(|born| born + TICK < moment)
}

pub fn mode(stat: &Stat) -> u32 {
    Mode::from_raw_mode(stat.st_mode).bits() as _
}
