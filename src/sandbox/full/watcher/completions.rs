//! Hears when a command's write to a file is complete. What the file holds then is the command's,
//! and whatever comes after that is someone else's.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

/// Past this many new files, a command is unpacking or generating, and their times must do.
const MOST_NEW_FILES: usize = 200;

pub enum Heard {
    /// As many files have been closed as the command had opened, though perhaps not by it.
    Closed(PathBuf),
    Complete(PathBuf),
    /// Someone else has replaced or removed it in the middle of the command's write.
    Replaced(PathBuf),
}

/// Where this cannot be had, a write counts as complete only when the command has ended.
#[derive(Default)]
pub struct Completions {
    queue: Option<Arc<OwnedFd>>,
    /// By their watches.
    folders: HashMap<i32, PathBuf>,
    /// Each file's writes are complete once all of these have come.
    awaited: HashMap<PathBuf, Vec<ReadFlags>>,
    new_files: usize,
}

impl Completions {
    pub fn queue(&self) -> Option<Arc<OwnedFd>> {
        self.queue.clone()
    }

    /// `sign` is the event that the call will cause. Returns whether that will be heard, which an
    /// empty one never is.
    pub fn expect(&mut self, path: &Path, sign: ReadFlags, is_new: bool) -> bool {
        self.new_files += usize::from(is_new);
        if let Some(signs) = self.awaited.get_mut(path) {
            signs.push(sign);
        } else if (!is_new || self.new_files <= MOST_NEW_FILES) && self.watch(path).is_some() {
            self.awaited.insert(path.into(), vec![sign]);
        } else {
            return false;
        }
        !sign.is_empty()
    }

    /// A file that is renamed while it is open is closed under its new name.
    pub fn follow_rename(&mut self, old: &Path, new: &Path) {
        let Some(signs) = self.awaited.get_mut(old) else { return };
        let closes: Vec<_> = signs.extract_if(.., |sign| *sign == ReadFlags::CLOSE_WRITE).collect();
        if let Some(signs) = self.awaited.get_mut(new) {
            signs.extend(closes);
        }
    }

    pub fn take(&mut self) -> Vec<Heard> {
        let mut heard = Vec::new();
        let Some(queue) = &self.queue else { return heard };
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut events = inotify::Reader::new(&**queue, &mut buffer);
        while let Ok(event) = events.next() {
            let Some((folder, name)) = self.folders.get(&event.wd()).zip(event.file_name()) else {
                continue;
            };
            let path = folder.join(OsStr::from_bytes(name.to_bytes()));
            let Some(signs) = self.awaited.get_mut(&path) else { continue };
            let kind = event.events();
            if let Some(at) = signs.iter().position(|sign| kind.intersects(*sign)) {
                signs.remove(at);
            } else if kind
                .intersects(ReadFlags::MOVED_TO | ReadFlags::MOVED_FROM | ReadFlags::DELETE)
            {
                heard.push(Heard::Replaced(path.clone()));
            }
            if signs.is_empty() {
                self.awaited.remove(&path);
                let is_close = kind.contains(ReadFlags::CLOSE_WRITE);
                heard.push(if is_close { Heard::Closed(path) } else { Heard::Complete(path) });
            }
        }
        heard
    }

    fn watch(&mut self, file: &Path) -> Option<()> {
        if self.queue.is_none() {
            let queue = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()?;
            self.queue = Some(queue.into());
        }
        let signs = WatchFlags::CLOSE_WRITE
            | WatchFlags::ATTRIB
            | WatchFlags::CREATE
            | WatchFlags::DELETE
            | WatchFlags::MOVE;
        let folder = file.parent()?;
        let watch = inotify::add_watch(self.queue.as_deref()?, folder, signs).ok()?;
        self.folders.insert(watch, folder.into());
        Some(())
    }
}
