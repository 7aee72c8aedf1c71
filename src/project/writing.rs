//! Writes an accepted review: what it restores first, and what it deletes last.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use rustix::fs::{Access, AtFlags, CWD, RenameFlags, accessat, renameat_with};
use rustix::io::Errno;
use smallvec::SmallVec;

use super::Project;
use super::on_disk::{is_folder, mode_of, read_version};
use crate::change::{FileReview, Location, Review};
use crate::sys;

const OPEN_TO_OWNER: u32 = 0o700;

#[derive(Default)]
pub struct Written {
    /// The files, by their names in the log.
    pub files: HashSet<String>,
    /// As in a checkpoint.
    pub folders: BTreeMap<String, Option<u32>>,
    pub failures: Vec<(Location, anyhow::Error)>,
}

pub struct Writer<'a> {
    project: &'a Project,
    review: &'a Review,
    folder_modes: HashMap<&'a Path, Option<u32>>,
    /// In order, each with the mode that it had.
    done: Vec<(&'a FileReview, Option<u32>)>,
    /// These folders stay open to their owner while files are written, and get these modes last.
    last_modes: BTreeMap<&'a Path, u32>,
    /// These are to be deleted, and go by their inodes. One that was moved is renamed back.
    spare: HashMap<u64, SmallVec<[&'a FileReview; 1]>>,
    /// In `done`, each of these comes straight after the file that it has become.
    renamed: HashSet<&'a Path>,
    written: Written,
}

impl<'a> Writer<'a> {
    pub fn new(project: &'a Project, review: &'a Review) -> Self {
        let folder_modes = review.folders.iter().map(|(path, mode)| (&**path, *mode)).collect();
        Self {
            project,
            review,
            folder_modes,
            done: Vec::new(),
            last_modes: BTreeMap::new(),
            spare: HashMap::new(),
            renamed: HashSet::new(),
            written: Written::default(),
        }
    }

    /// Writes each file that has an accepted hunk, once. `go_on` is told how many are done and how
    /// many there are, and can stop it.
    pub fn write(mut self, mut go_on: impl FnMut(usize, usize) -> bool) -> Written {
        let accepted: Vec<_> = self.review.files.iter().filter(|file| file.accepts_any()).collect();
        let [free, blockers, blocked, deletions] = in_safe_order(&accepted);
        if accepted.is_empty() {
            return self.written;
        }
        self.open_folders_that_go();
        if self.is_all_or_nothing() {
            self.check_deletions(&deletions);
        }
        if accepted.iter().any(|file| file.moved_inode.is_some()) {
            for &file in &deletions {
                if let Ok(found) = file.location.path.symlink_metadata() {
                    self.spare.entry(found.ino()).or_default().push(file);
                }
            }
        }
        let mut write_all = |writer: &mut Self, files: Vec<&'a FileReview>, can_stop: bool| {
            files.into_iter().all(|file| {
                (go_on(writer.done.len(), accepted.len()) || !can_stop) && writer.put(file)
            })
        };
        // A file that is to go may be the old name of one that could not be written.
        let is_restored = self.written.failures.is_empty()
            && write_all(&mut self, free, true)
            && self.written.failures.is_empty()
            && write_all(&mut self, blockers, false)
            && {
                for file in blocked.iter() {
                    self.remove_empty_tree(&file.location.path);
                }
                write_all(&mut self, blocked, false)
            };
        if is_restored && self.written.failures.is_empty() {
            if self.review.is_reversal {
                self.restore_empty_folders();
            }
            write_all(&mut self, deletions, true);
            for (folder, mode) in self.review.folders.iter().rev() {
                if mode.is_none() {
                    self.remove_if_empty(folder);
                }
            }
            if self.review.is_indivisible && !self.written.failures.is_empty() {
                self.roll_back();
            }
        } else if self.is_all_or_nothing() && !self.written.failures.is_empty() {
            self.roll_back();
        }
        for (folder, &mode) in self.last_modes.iter().rev() {
            if is_folder(folder) && !sys::is_behind_link(folder) {
                set_mode(folder, mode).ok();
            }
        }
        let names = self.done.iter().map(|(file, _)| self.project.name_of(&file.location.path));
        Written { files: names.collect(), ..self.written }
    }

    fn is_all_or_nothing(&self) -> bool {
        self.review.is_reversal || self.review.is_indivisible
    }

    /// A read-only folder can be moved or made with its files, but they cannot be taken out of it.
    fn open_folders_that_go(&mut self) {
        for (folder, wanted) in &self.review.folders {
            if wanted.is_none()
                && let Some(mode) = mode_of(folder)
                && mode & OPEN_TO_OWNER != OPEN_TO_OWNER
                && is_folder(folder)
                && !sys::is_behind_link(folder)
                && set_mode(folder, mode | OPEN_TO_OWNER).is_ok()
            {
                self.last_modes.insert(folder, mode);
            }
        }
    }

    /// Deletions come last, so one that is bound to fail would leave a reversal half done.
    fn check_deletions(&mut self, deletions: &[&FileReview]) {
        let mut checked = HashSet::new();
        for file in deletions {
            if let Some(folder) = file.location.path.parent()
                && checked.insert(folder)
                && accessat(CWD, folder, Access::WRITE_OK, AtFlags::EACCESS) == Err(Errno::ACCESS)
            {
                let shown = &file.location.shown;
                let error = anyhow!("cannot delete {shown}: its folder is read-only");
                self.written.failures.push((file.location.clone(), error));
            }
        }
    }

    /// A folder that had files comes back with them, or not at all.
    fn restore_empty_folders(&mut self) {
        let mut with_files = HashSet::new();
        for file in &self.review.files {
            for folder in file.location.path.ancestors().skip(1) {
                if !with_files.insert(folder) {
                    break;
                }
            }
        }
        for (folder, mode) in &self.review.folders {
            if mode.is_some()
                && !with_files.contains(&**folder)
                && !sys::is_behind_link(folder)
                && fs::create_dir(folder).is_ok()
            {
                self.note_new_folder(folder);
            }
        }
    }

    fn note_new_folder(&mut self, folder: &'a Path) {
        self.written.folders.insert(self.project.name_of(folder), None);
        if let Some(&Some(mode)) = self.folder_modes.get(folder) {
            set_mode(folder, mode | OPEN_TO_OWNER).ok();
            self.last_modes.insert(folder, mode);
        }
    }

    /// Returns whether to go on. A reversal does not, since the next file may be the only copy of
    /// this one.
    fn put(&mut self, file: &'a FileReview) -> bool {
        let path = &file.location.path;
        if self.renamed.contains(&**path) {
            return true;
        }
        let missing: Vec<_> = path.ancestors().skip(1).take_while(|it| !it.is_dir()).collect();
        let mode = mode_of(path);
        let original = self.rename_to(file);
        let result = if original.is_some() { Ok(()) } else { write_outcome(file) };
        for folder in missing.into_iter().filter(|folder| folder.is_dir()) {
            self.note_new_folder(folder);
        }
        match result {
            Ok(()) => self.done.push((file, mode)),
            Err(error) => self.written.failures.push((file.location.clone(), error)),
        }
        if let Some((original, its_mode)) = original {
            self.done.push((original, Some(its_mode)));
            self.renamed.insert(&original.location.path);
        }
        !self.is_all_or_nothing() || self.written.failures.is_empty()
    }

    /// Restores a file that was moved by renaming it back, which keeps its owner and its links and
    /// is several times as quick. Returns the file that has gone, with the mode that it had.
    fn rename_to(&mut self, file: &FileReview) -> Option<(&'a FileReview, u32)> {
        let text = file.after.as_deref().filter(|_| file.before.is_none())?;
        let original = self.spare.get_mut(&file.moved_inode?)?.pop()?;
        let from = &original.location.path;
        let to = &file.location.path;
        let mode = mode_of(from)?;
        // An inode's number is given out again, so only the content shows that it is that file.
        let is_alike = original.before == file.after && read_version(from).ok()? == file.after;
        if !is_alike || sys::is_behind_link(to) {
            return None;
        }
        fs::create_dir_all(to.parent()?).ok()?;
        let new_mode = file.mode.filter(|&wanted| wanted != mode && !text.is_link);
        if let Some(new_mode) = new_mode {
            set_mode(from, new_mode).ok()?;
        }
        if rename(from, to).is_err() {
            if new_mode.is_some() {
                set_mode(from, mode).ok();
            }
            return None;
        }
        Some((original, mode))
    }

    /// Whatever cannot be taken back stays among the files that are written.
    fn roll_back(&mut self) {
        while let Some(&(file, mode)) = self.done.last() {
            let path = &file.location.path;
            if is_folder(path) {
                self.remove_empty_tree(path);
            }
            if self.renamed.contains(&**path)
                && let [.., (restored, _), _] = self.done[..]
                && rename(&restored.location.path, path).is_ok()
            {
                if let Some(mode) = mode.filter(|_| !path.is_symlink()) {
                    set_mode(path, mode).ok();
                }
                self.done.pop();
            } else if take_back(file, mode).is_err() {
                break;
            }
            self.done.pop();
        }
        for (name, mode) in self.written.folders.clone().iter().rev() {
            if mode.is_none() && fs::remove_dir(self.project.path_of(name)).is_ok() {
                self.written.folders.remove(name);
            }
        }
    }

    fn remove_empty_tree(&mut self, top: &Path) {
        let entries = walkdir::WalkDir::new(top).follow_root_links(false).contents_first(true);
        for entry in entries.into_iter().flatten() {
            self.remove_if_empty(entry.path());
        }
    }

    fn remove_if_empty(&mut self, folder: &Path) {
        let mode = self.last_modes.get(folder).copied().or_else(|| mode_of(folder));
        if !self.project.cwd.starts_with(folder) && fs::remove_dir(folder).is_ok() {
            self.written.folders.insert(self.project.name_of(folder), mode);
        }
    }
}

fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
    fs::set_permissions(path, Permissions::from_mode(mode))
}

fn rename(from: &Path, to: &Path) -> rustix::io::Result<()> {
    renameat_with(CWD, from, CWD, to, RenameFlags::NOREPLACE)
}

/// The files that can be written at once, new ones first; the deletions that make way for a file or
/// a folder; the files that take their place; and the other deletions.
fn in_safe_order<'a>(files: &[&'a FileReview]) -> [Vec<&'a FileReview>; 4] {
    let (deletions, others): (Vec<&FileReview>, Vec<_>) =
        files.iter().partition(|file| file.after.is_none());
    let deleted: HashSet<&Path> = deletions.iter().map(|file| &*file.location.path).collect();
    let (blocked, mut free): (Vec<_>, Vec<_>) = others.into_iter().partition(|file| {
        is_folder(&file.location.path)
            || file.location.path.ancestors().any(|above| deleted.contains(above))
    });
    free.sort_by_key(|file| file.before.is_some());
    let waiting: HashSet<&Path> = blocked.iter().map(|file| &*file.location.path).collect();
    let their_folders: HashSet<&Path> = waiting.iter().flat_map(|path| path.ancestors()).collect();
    let (blockers, deletions) = deletions.into_iter().partition(|file| {
        let path = &*file.location.path;
        their_folders.contains(path) || path.ancestors().any(|above| waiting.contains(above))
    });
    [free, blockers, blocked, deletions]
}

fn take_back(file: &FileReview, mode: Option<u32>) -> Result<()> {
    let mut back =
        FileReview::new(file.location.clone(), file.outcome(), file.before.clone()).with_mode(mode);
    back.decide_rest(true);
    write_outcome(&back)
}

/// Writes a file's outcome, unless someone has changed the file since it was reviewed.
pub fn write_outcome(file: &FileReview) -> Result<()> {
    try_write_outcome(file).with_context(|| format!("cannot write {}", file.location.shown))
}

fn try_write_outcome(file: &FileReview) -> Result<()> {
    let path = &file.location.path;
    let current = read_version(path)?;
    let outcome = file.outcome();
    // Another name of the same file may just have been written.
    let is_untouched = (current == file.before || current == outcome) && !sys::is_behind_link(path);
    ensure!(is_untouched, "it changed on disk during the review, so nothing was written");
    let found = path.symlink_metadata().ok();
    let shared = found.filter(|it| it.is_file() && it.nlink() > 1 && !file.keeps_hard_links);
    let mode = file.mode.or(shared.as_ref().map(|it| it.mode()));
    let Some(text) = &outcome else {
        if current.is_some() {
            fs::remove_file(path)?;
        }
        return Ok(());
    };
    if outcome != current {
        if text.is_link || current.is_none_or(|it| it.is_link) || shared.is_some() {
            sys::replace_with_mode(path, &text.bytes, text.is_link, mode.unwrap_or(0o666))?;
        } else {
            sys::write(path, &text.bytes)?;
        }
    }
    if let Some(mode) = mode.filter(|_| !text.is_link) {
        set_mode(path, mode)?;
    }
    Ok(())
}
