//! The append-only file of one session, held by one process at a time.

use std::fs::{File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use chrono::Utc;
use uuid::Uuid;

use super::reader::{LogContents, TAIL_RECORDS, read_tail, visit};
use super::record::{Body, Record};
use crate::sys::create_private_folder;

const SUBAGENT_MARK: &str = "_sub";
/// Another crab may only be looking whether the log is held, or be in the middle of dying.
const LOCK_WAIT: Duration = Duration::from_millis(300);

pub struct Log {
    pub id: String,
    pub path: PathBuf,
    /// A new session has no file until it has a record.
    file: Option<File>,
}

impl Log {
    pub const FIRST_LINE_BYTES: u64 = 4_096;

    pub fn new(folder: &Path) -> Self {
        let random = Uuid::now_v7().simple().to_string();
        let id = format!("{}-{}", Utc::now().format("%Y%m%d-%H%M%S"), &random[24..]);
        Self { path: folder.join(format!("{id}.jsonl")), id, file: None }
    }

    /// A subagent's id begins with its parent's, so the ledger knows whose cost it is even without
    /// the logs.
    pub fn subagent_id(parent: &str, own_part: &str) -> String {
        format!("{parent}{SUBAGENT_MARK}{own_part}")
    }

    pub fn of_subagent(parent: &str, folder: &Path) -> Self {
        let id = Self::subagent_id(parent, &Uuid::now_v7().simple().to_string()[26..]);
        Self { path: folder.join(format!("{id}.jsonl")), id, file: None }
    }

    /// Returns only the end of it, which is what a user first looks at.
    pub fn open(path: &Path) -> Result<(Self, LogContents)> {
        let id = id_of(path);
        let file = File::options().read(true).append(true).open(path);
        let file = file.with_context(|| format!("cannot open {}", path.display()))?;
        let started = Instant::now();
        // A file system without locks is no reason to refuse the session.
        while let Err(TryLockError::WouldBlock) = file.try_lock() {
            ensure!(
                started.elapsed() < LOCK_WAIT,
                "the session {id} is open in another crab; quit that one, or start a new session"
            );
            std::thread::sleep(LOCK_WAIT / 50);
        }
        // A newer format is refused by its first line.
        visit(path, 0..Self::FIRST_LINE_BYTES, |_, _| {})?;
        Ok((Self { id, path: path.into(), file: Some(file) }, read_tail(path, TAIL_RECORDS)?))
    }

    /// Adds a title or the like to a session that is not open.
    pub fn label(path: &Path, label: Body) -> Result<()> {
        Self::open(path)?.0.append(&Record::new(None, label)).map(drop)
    }

    pub fn is_stored(&self) -> bool {
        self.file.is_some()
    }

    pub fn is_held(path: &Path) -> bool {
        File::open(path)
            .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    /// Whether the log is known to be this long, and nobody's to write.
    pub fn is_left_at(path: &Path, length: u64) -> bool {
        File::open(path).is_ok_and(|file| {
            file.try_lock_shared().is_ok() && file.metadata().is_ok_and(|it| it.len() == length)
        })
    }

    /// Returns the length of the file afterwards.
    pub fn append(&mut self, record: &Record) -> Result<u64> {
        self.write(record)
            .with_context(|| format!("cannot write the session log {}", self.path.display()))
    }

    /// Makes what has been appended survive a power cut as well as a crash.
    pub fn sync(&self) -> io::Result<()> {
        self.file.as_ref().map_or(Ok(()), crate::sys::sync)
    }

    fn write(&mut self, record: &Record) -> io::Result<u64> {
        let file = match &mut self.file {
            Some(file) => file,
            absent => absent.insert(create(&self.path)?),
        };
        let metadata = file.metadata()?;
        if metadata.nlink() == 0 {
            return Err(io::Error::other("it has been deleted; start a new session with /new"));
        }
        // After a crash or a full disk the last line may be unfinished.
        let mut last_byte = [b'\n'];
        if let Some(at) = metadata.len().checked_sub(1) {
            file.read_exact_at(&mut last_byte, at)?;
        }
        let mut line = if last_byte == [b'\n'] { Vec::new() } else { vec![b'\n'] };
        serde_json::to_writer(&mut line, record)?;
        line.push(b'\n');
        file.write_all(&line)?;
        Ok(metadata.len() + line.len() as u64)
    }
}

fn create(path: &Path) -> io::Result<File> {
    create_private_folder(path.parent().unwrap_or(path))?;
    let file = File::options().read(true).append(true).create_new(true).mode(0o600).open(path)?;
    file.lock().ok();
    Ok(file)
}

pub fn parent_of(session_id: &str) -> Option<&str> {
    session_id.rsplit_once(SUBAGENT_MARK).map(|(parent, _)| parent)
}

pub fn id_of(path: &Path) -> String {
    path.file_stem().unwrap_or_default().to_string_lossy().into()
}
