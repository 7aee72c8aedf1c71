//! What one watched command has changed. Each file is noted, and saved, before the command writes
//! it, so whatever has no note is someone else's doing.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustix::fs::{FileType, Stat};

use super::CheckpointStore;
use super::checkpoint::{Checkpoint, Doubt, FileChange, Origin, SURE_FOR, hash_of};
use super::losses::{Loss, LossKind};
use super::saving::{Content, Saver, Unsaved};
use super::unlogged::Unlogged;
use crate::project::{Appraiser, Project, Worth, digest, is_folder, mode, was_born_before};

/// A call that has been noted may take this long to be carried out.
const TIME_TO_OPEN: Duration = Duration::from_secs(1);
/// A write whose end is not heard is the command's if it comes this soon after its call.
const TIME_TO_WRITE: Duration = Duration::from_millis(250);
/// This many sizes are kept of the files that a command has removed from unwatched places.
const MOST_REMOVALS: usize = 1_000;

/// Lists the files that a command's processes may write to, unless they have all ended.
pub type OpenFiles = Box<dyn Fn() -> Option<HashSet<PathBuf>> + Send>;

pub struct Notes {
    project: Project,
    command: String,
    appraiser: Appraiser,
    saver: Saver,
    unlogged: Unlogged,
    files: HashMap<PathBuf, Note>,
    /// Someone else has changed these files since, so the command's next write starts a new note.
    closed: Vec<(PathBuf, Note)>,
    /// Each has the mode that it had, or none if it was not there.
    folders: BTreeMap<PathBuf, Option<u32>>,
    /// By their sizes, these are the files that it has removed from places that are not watched.
    removed_elsewhere: HashMap<u64, PathBuf>,
    /// There is none once all of the command's processes have ended.
    open_files: Option<OpenFiles>,
    /// These were its changes when the last of them ended.
    last: Option<Watched>,
    started: SystemTime,
    may_lose: bool,
}

struct Note {
    before: Content,
    /// It has this inode, and perhaps other names.
    identity: Option<(u64, bool)>,
    worth: Worth,
    touched: SystemTime,
    /// The end of the command's write will be heard.
    is_followed: bool,
    /// Someone else may have written it while the command did.
    is_shared: bool,
    /// Once the command's write is complete, this is what it left, with a digest of its metadata.
    after: Option<(Content, Option<i64>)>,
}

/// A watched command's changes since they were last taken.
pub struct Watched {
    pub checkpoint: Checkpoint,
    /// git ignores these files of the checkpoint.
    pub ignored: HashSet<String>,
}

impl Note {
    fn age(&self) -> Duration {
        self.touched.elapsed().unwrap_or_default()
    }

    /// Judges a write as it ends. Nothing shows who has written a file that two programs hold open,
    /// such as a database, so the time must tell.
    fn judge(&mut self, now: Option<&Stat>) {
        let Some(now) = now else { return };
        let changed =
            UNIX_EPOCH + Duration::new(now.st_ctime.max(0) as u64, now.st_ctime_nsec as u32);
        let is_late = !self.is_followed && changed > self.touched + TIME_TO_WRITE;
        self.is_shared |= is_late || (self.before != Content::Absent && self.age() > SURE_FOR);
    }
}

impl Notes {
    /// Commands may write in the `roots`.
    pub fn new(
        project: &Project,
        store: Arc<Mutex<CheckpointStore>>,
        session_id: &str,
        command: &str,
        roots: Vec<(PathBuf, Worth)>,
    ) -> Self {
        Self {
            project: project.clone(),
            command: command.into(),
            appraiser: Appraiser::new(roots),
            saver: Saver::new(store),
            unlogged: Unlogged::new(project, session_id),
            files: HashMap::new(),
            closed: Vec::new(),
            folders: BTreeMap::new(),
            removed_elsewhere: HashMap::new(),
            open_files: None,
            last: None,
            started: SystemTime::now(),
            may_lose: false,
        }
    }

    pub fn start(&mut self, open_files: OpenFiles) {
        self.open_files = Some(open_files);
    }

    pub fn end(&mut self) {
        self.open_files = None;
        self.last = Some(self.collect());
    }

    pub fn is_running(&self) -> bool {
        self.open_files.is_some()
    }

    /// From now on, a file that cannot be saved does not hold the command up.
    pub fn allow_losses(&mut self) {
        self.may_lose = true;
    }

    /// Returns the files that have been noted since the changes were last taken.
    pub fn paths(&self) -> HashSet<PathBuf> {
        let ended = self.last.iter().flat_map(|last| &last.checkpoint.files);
        let ended = ended.map(|file| self.project.path_of(&file.path));
        self.files.keys().cloned().chain(ended).collect()
    }

    /// Saves a file that is about to change, and says whether it is one that is noted. It fails if
    /// the change `destroys` what cannot be saved.
    pub fn before_change(
        &mut self,
        path: &Path,
        found: Option<&Stat>,
        destroys: bool,
    ) -> Result<bool, Unsaved> {
        if !self.reopen(path, found) {
            let Some(worth) = self.appraiser.of_file(path).filter(|&it| it != Worth::Generated)
            else {
                return Ok(false);
            };
            self.add(path, found, worth);
        }
        match self.files.get(path).map(|note| &note.before) {
            Some(Content::Unsaved(why)) if destroys && !self.may_lose => {
                let unsaved = Unsaved { path: path.into(), why: why.clone() };
                self.files.remove(path);
                Err(unsaved)
            }
            _ => Ok(true),
        }
    }

    /// Says whether any file in the folder would be noted.
    pub fn keeps_folder(&mut self, path: &Path) -> bool {
        self.appraiser.keeps_folder(path)
    }

    /// Notes a folder that is about to be made or removed.
    pub fn before_folder_change(&mut self, path: &Path, found: Option<&Stat>) {
        // What a new folder is for shows only once something is in it.
        let judged = if found.is_some() { path } else { path.parent().unwrap_or(path) };
        if self.appraiser.keeps_folder(judged) {
            self.folders.entry(path.into()).or_insert(found.map(mode));
        }
    }

    /// Saves all that is in a folder which is about to be renamed, and notes where it is going.
    pub fn before_folder_move(&mut self, from: &Path, to: &Path) -> Result<(), Unsaved> {
        let mut folders = vec![(from.to_path_buf(), to.to_path_buf())];
        while let Some((from, to)) = folders.pop() {
            if !self.appraiser.keeps_folder(&from) && !self.appraiser.keeps_folder(&to) {
                continue;
            }
            for folder in [&from, &to] {
                self.before_folder_change(folder, rustix::fs::lstat(folder).ok().as_ref());
            }
            for entry in from.read_dir().into_iter().flatten().flatten() {
                let old = entry.path();
                let new = to.join(entry.file_name());
                let Ok(found) = rustix::fs::lstat(&old) else { continue };
                match FileType::from_raw_mode(found.st_mode) {
                    FileType::Directory => folders.push((old, new)),
                    FileType::RegularFile | FileType::Symlink => {
                        if !self.before_change(&old, Some(&found), true)? {
                            self.before_unwatched_removal(&old, &found);
                        }
                        self.before_change(&new, rustix::fs::lstat(&new).ok().as_ref(), true)?;
                    }
                    _ => {}
                }
            }
        }
        Ok(())
    }

    /// A new file of the same size may be all that is left of this one.
    pub fn before_unwatched_removal(&mut self, path: &Path, found: &Stat) {
        if found.st_size > 0
            && self.removed_elsewhere.len() < MOST_REMOVALS
            && was_born_before(path, self.started)
        {
            self.removed_elsewhere.insert(found.st_size as u64, path.into());
        }
    }

    /// The end of the write that has just been noted will be heard.
    pub fn follow(&mut self, path: &Path) {
        if let Some(note) = self.files.get_mut(path) {
            note.is_followed = true;
        }
    }

    /// Someone else has written a file in the middle of the command's write.
    pub fn doubt(&mut self, path: &Path) {
        if let Some(note) = self.files.get_mut(path) {
            note.is_shared = true;
        }
    }

    pub fn is_held_open(&self, path: &Path) -> bool {
        self.open_files.as_ref().and_then(|list| list()).is_some_and(|open| open.contains(path))
    }

    /// Saves what the command has left in a file. Any later change to it is someone else's, unless
    /// it is noted again.
    pub fn after_change(&mut self, path: &Path) {
        if let Some(note) = self.files.get_mut(path).filter(|note| note.after.is_none()) {
            let found = rustix::fs::lstat(path).ok();
            note.judge(found.as_ref());
            let after = self.saver.save_result(path, found.as_ref(), &note.before, note.worth);
            note.after = Some((after, found.as_ref().map(digest)));
            self.saver.commit();
        }
    }

    pub fn take(&mut self) -> Watched {
        let watched = self.last.take().unwrap_or_else(|| self.collect());
        self.unlogged.clear();
        for (path, note) in &self.files {
            if let Content::Saved(saved) = &note.before {
                self.unlogged.add(&self.project.name_of(path), saved);
            }
        }
        watched
    }

    fn collect(&mut self) -> Watched {
        let mut noted = std::mem::take(&mut self.closed);
        noted.extend(self.files.drain());
        noted.sort_by(|a, b| a.0.cmp(&b.0));
        let still_open = self.still_open(&noted);
        // The command may have written ignore rules, or marked its new folders as caches.
        self.appraiser = self.appraiser.renewed();
        let mut watched = Watched { checkpoint: Checkpoint::default(), ignored: HashSet::new() };
        let mut inodes = HashSet::new();
        for (path, mut note) in noted {
            if note.before == Content::Absent {
                note.worth = self.worth_of_new(&path, note.worth);
            }
            if note.worth != Worth::Generated {
                let found = rustix::fs::lstat(&path).ok();
                inodes.extend(found.as_ref().map(|found| found.st_ino));
                self.account_for(&path, note, found.as_ref(), &mut watched);
            }
        }
        self.saver.commit();
        self.finish(&mut watched.checkpoint, &inodes);
        self.saver.renew_allowance();
        for (path, worth) in still_open {
            self.add(&path, rustix::fs::lstat(&path).ok().as_ref(), worth);
        }
        watched
    }

    /// A tool may make a folder that ignores itself, but no command hides a file from the review by
    /// a rule that it has just written elsewhere.
    fn worth_of_new(&mut self, path: &Path, at_first: Worth) -> Worth {
        let ignores_itself = |folder: &Path| {
            self.folders.get(folder) == Some(&None) && folder.join(".gitignore").exists()
        };
        match self.appraiser.of_file(path) {
            Some(Worth::Ignored) if !path.ancestors().any(ignores_itself) => at_first,
            worth => worth.unwrap_or(Worth::Generated),
        }
    }

    /// Says whether the file has a note, which then covers the next write too.
    fn reopen(&mut self, path: &Path, found: Option<&Stat>) -> bool {
        let Some(note) = self.files.get_mut(path) else { return false };
        if note.after.as_ref().is_some_and(|(_, left)| *left != found.map(digest)) {
            self.closed.extend(self.files.remove_entry(path));
            return false;
        }
        note.after = None;
        note.is_followed = false;
        note.touched = SystemTime::now();
        true
    }

    fn add(&mut self, path: &Path, found: Option<&Stat>, worth: Worth) {
        let before = self.saver.save_original(path, found);
        if let Content::Saved(saved) = &before {
            self.unlogged.add(&self.project.name_of(path), saved);
        }
        let identity = found.map(|found| (found.st_ino, found.st_nlink > 1));
        let note = Note {
            before,
            identity,
            worth,
            touched: SystemTime::now(),
            is_followed: false,
            is_shared: false,
            after: None,
        };
        self.files.insert(path.into(), note);
    }

    /// Returns the files that the command may write to again without another call to be noted.
    fn still_open(&self, noted: &[(PathBuf, Note)]) -> Vec<(PathBuf, Worth)> {
        let mut unfinished = noted.iter().filter(|(_, note)| note.after.is_none()).peekable();
        let Some(list) = self.open_files.as_ref().filter(|_| unfinished.peek().is_some()) else {
            return Vec::new();
        };
        let Some(open) = list() else { return Vec::new() };
        unfinished
            .filter(|(path, note)| open.contains(path) || note.age() < TIME_TO_OPEN)
            .map(|(path, note)| (path.clone(), note.worth))
            .collect()
    }

    fn account_for(&mut self, path: &Path, mut note: Note, now: Option<&Stat>, all: &mut Watched) {
        if note.after.is_none() {
            note.judge(now);
        }
        let name = self.project.name_of(path);
        let checkpoint = &mut all.checkpoint;
        let after = match note.after {
            Some((after, _)) => after,
            None => self.saver.save_result(path, now, &note.before, note.worth),
        };
        if note.before == after && !matches!(after, Content::Unsaved(_)) {
            return;
        }
        let is_saved = !matches!(note.before, Content::Unsaved(_));
        if !is_saved && self.may_lose {
            let kind = if now.is_some() { LossKind::Overwritten } else { LossKind::Removed };
            checkpoint.losses.push(Loss::new(name.clone(), kind));
        }
        let source = now.and_then(|now| self.removed_elsewhere.get(&(now.st_size as u64)));
        if let Some(source) = source {
            checkpoint.losses.push(Loss::new(self.project.name_of(source), LossKind::Overwritten));
        }
        let is_whole = is_saved && !matches!(after, Content::Unsaved(_));
        // Nobody expects to undo a large ignored file's making, or a line that was added to one.
        let is_missed = note.worth == Worth::Ordinary
            || matches!(note.before, Content::Saved(_))
            || (!is_saved && self.may_lose);
        if !is_whole && is_missed {
            checkpoint.not_covered.push(name.clone());
        }
        // If only the old content is saved, it comes back once the new file is out of the way.
        let mut change = FileChange::new(name.clone(), note.before.saved(), after.saved());
        if !is_saved || change.before == change.after {
            return;
        }
        change.doubt = note.is_shared.then_some(Doubt::Shared);
        if let Some((inode, has_other_names)) = note.identity {
            change.shared_inode = has_other_names.then_some(inode);
            change.moved_inode = now.is_none().then_some(inode);
        }
        // Only its owner or its times have changed between two writes, so those are one.
        let goes_on = |earlier: &mut FileChange| {
            earlier.path == name && hash_of(&earlier.after) == hash_of(&change.before)
        };
        if let Some(earlier) = checkpoint.files.pop_if(goes_on) {
            change.before = earlier.before;
            change.doubt = change.doubt.max(earlier.doubt);
            change.shared_inode = earlier.shared_inode;
        }
        if change.before == change.after {
            return;
        }
        checkpoint.files.push(change);
        if note.worth == Worth::Ignored {
            all.ignored.insert(name);
        }
    }

    /// `inodes` are those that the noted files have now.
    fn finish(&mut self, checkpoint: &mut Checkpoint, inodes: &HashSet<u64>) {
        for file in &mut checkpoint.files {
            file.moved_inode = file.moved_inode.filter(|inode| inodes.contains(inode));
        }
        for (path, mode) in std::mem::take(&mut self.folders) {
            if mode.is_some() != is_folder(&path) && self.appraiser.keeps_folder(&path) {
                checkpoint.folders.insert(self.project.name_of(&path), mode);
            }
        }
        self.removed_elsewhere.clear();
        Loss::keep_gravest(&mut checkpoint.losses);
        checkpoint.origin = Some(Origin::Command);
        checkpoint.command = Some(self.command.clone());
    }
}
