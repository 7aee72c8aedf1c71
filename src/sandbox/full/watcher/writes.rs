//! Decides what must happen before a command's call changes a file.

use std::collections::HashSet;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use rustix::fs::inotify::ReadFlags;
use rustix::fs::{AtFlags, FileType, statat};
use rustix::io::Errno;

use super::Hold;
use super::caller::{Caller, Named, Target};
use super::calls::{FileCall, WRITING_FLAGS};
use super::completions::{Completions, Heard};
use crate::checkpoints::Notes;
use crate::gate::{Rights, WriteRules};
use crate::project::{Appraiser, Project, Worth, is_output_file, steers_git};
use crate::sandbox::full::blocks::Block;
use crate::sandbox::full::passage::Passage;
use crate::sandbox::full::view::{Kind, Plan, View};
use crate::sys::lock;

pub struct Writes {
    project: Project,
    rules: WriteRules,
    view: Arc<View>,
    /// Its scratch layer, if it has one, lasts as long as this.
    plan: Plan,
    notes: Arc<Mutex<Notes>>,
    passage: Arc<Passage>,
    completions: Completions,
    appraiser: Appraiser,
    /// The command is a check, which may write anything to its scratch layer.
    is_check: bool,
    /// The command has made these in a scratch layer.
    scratch_folders: HashSet<PathBuf>,
    /// The last file was opened in this folder of build output, and the next one usually is too.
    output_folder: Option<(PathBuf, OwnedFd)>,
}

impl Writes {
    pub fn new(
        project: &Project,
        rights: &Rights,
        plan: Plan,
        view: &Arc<View>,
        notes: Arc<Mutex<Notes>>,
        passage: &Arc<Passage>,
    ) -> Self {
        if rights.may_lose {
            lock(&notes).allow_losses();
        }
        Self {
            project: project.clone(),
            rules: rights.writes.clone(),
            view: view.clone(),
            plan,
            notes,
            passage: passage.clone(),
            completions: Completions::default(),
            appraiser: Appraiser::new(vec![(project.root.clone(), Worth::Ordinary)]),
            is_check: rights.laid.is_some(),
            scratch_folders: HashSet::new(),
            output_folder: None,
        }
    }

    pub fn completions(&self) -> Option<Arc<OwnedFd>> {
        self.completions.queue()
    }

    pub fn take_completions(&mut self) {
        let mut notes = lock(&self.notes);
        for heard in self.completions.take() {
            match heard {
                Heard::Closed(path) if notes.is_held_open(&path) => {
                    notes.doubt(&path);
                    self.completions.expect(&path, ReadFlags::CLOSE_WRITE, false);
                }
                Heard::Closed(path) | Heard::Complete(path) => notes.after_change(&path),
                Heard::Replaced(path) => notes.doubt(&path),
            }
        }
    }

    pub fn name_of(&self, path: &Path) -> String {
        self.project.place(path.into()).shown
    }

    /// A call that is bound to fail is not noted, since nothing would say that it is complete.
    pub fn before(&mut self, call: FileCall, caller: &Caller) -> Result<(), Hold> {
        let existing = |path: &Named, follows| {
            Ok::<_, Errno>(caller.locate(path, follows)?.filter(|target| target.found.is_some()))
        };
        let missing = |path: &Named| {
            Ok::<_, Errno>(caller.locate(path, false)?.filter(|target| target.found.is_none()))
        };
        if !matches!(call, FileCall::Open { .. }) {
            // Its path may lead elsewhere after this.
            self.output_folder = None;
        }
        match call {
            FileCall::Open { path, flags } => self.before_open(&path, flags, caller)?,
            FileCall::Truncate(path) => {
                if let Some(target) = existing(&path, true)? {
                    self.before_change(&target, ReadFlags::empty(), true)?;
                }
            }
            FileCall::ChangeMode(path) => {
                if let Some(target) = existing(&path, true)? {
                    self.before_change(&target, ReadFlags::ATTRIB, false)?;
                }
            }
            FileCall::Remove(path) => {
                if let Some(target) = existing(&path, false)? {
                    self.before_removal(&target)?;
                }
            }
            FileCall::MakeFolder(path) => {
                if let Some(target) = missing(&path)? {
                    self.before_making_folder(&target)?;
                }
            }
            FileCall::Link { old, new } => {
                let Some(new) = missing(&new)? else { return Ok(()) };
                let is_noted = self.before_change(&new, ReadFlags::CREATE, false)?;
                // Under its new name, the file could be changed unseen.
                if let Some(old) = old.filter(|_| !is_noted)
                    && let Some(old) = existing(&old, false)?
                    && *self.view.kind_at(&old.path) == Kind::Write
                {
                    self.before_change(&old, ReadFlags::empty(), false)?;
                }
            }
            FileCall::Rename { old, new, flags } => {
                let Some((old, new)) = existing(&old, false)?.zip(caller.locate(&new, false)?)
                else {
                    return Ok(());
                };
                if flags & libc::RENAME_NOREPLACE == 0 || new.found.is_none() {
                    self.before_rename(&old, &new)?;
                }
                if flags & libc::RENAME_EXCHANGE != 0 && new.kind() == Some(FileType::Directory) {
                    self.before_rename(&new, &old)?;
                }
            }
        }
        Ok(())
    }

    fn before_open(&mut self, path: &Named, flags: i32, caller: &Caller) -> Result<(), Hold> {
        if flags & WRITING_FLAGS == 0 || path.path == Path::new("/dev/null") {
            return Ok(());
        }
        let has = |flag: i32| flags & flag != 0;
        let follows = !has(libc::O_NOFOLLOW | libc::O_EXCL);
        let Some(path) = caller.whole_path(path)? else { return Ok(()) };
        if self.is_new_output(&path) {
            return Ok(());
        }
        let Some(target) = caller.locate(&path.into(), follows)? else { return Ok(()) };
        let writes = has(libc::O_WRONLY | libc::O_RDWR);
        let is_change = match target.kind() {
            None => has(libc::O_CREAT),
            Some(_) if has(libc::O_EXCL) && has(libc::O_CREAT) => false,
            Some(kind) => kind == FileType::RegularFile && (writes || has(libc::O_TRUNC)),
        };
        if is_change {
            let sign = if writes { ReadFlags::CLOSE_WRITE } else { ReadFlags::CREATE };
            let destroys = has(libc::O_TRUNC) || !has(libc::O_APPEND);
            if !self.before_change(&target, sign, destroys)?
                && target.found.is_none()
                && let Some(folder) = target.path.parent()
                && self.is_output_folder(folder)
            {
                self.output_folder = caller.open_folder(folder)?.map(|(open, path)| (path, open));
            }
        }
        Ok(())
    }

    fn is_new_output(&self, path: &Path) -> bool {
        let Some((folder, open)) = &self.output_folder else { return false };
        let Some((parent, name)) = path.parent().zip(path.file_name()) else { return false };
        parent.as_os_str() == folder.as_os_str()
            && statat(open, name, AtFlags::SYMLINK_NOFOLLOW).is_err_and(|it| it == Errno::NOENT)
    }

    fn is_output_folder(&self, folder: &Path) -> bool {
        folder.starts_with(&self.project.root)
            && *self.view.kind_at(folder) == Kind::Write
            && !folder.iter().any(|part| part == ".git")
            && !lock(&self.notes).keeps_folder(folder)
    }

    fn before_removal(&mut self, target: &Target) -> Result<(), Hold> {
        if target.kind() == Some(FileType::Directory) {
            if self.check(&target.path)? {
                lock(&self.notes).before_folder_change(&target.path, target.found.as_ref());
            }
        } else if !self.before_change(target, ReadFlags::DELETE, true)?
            && !target.path.starts_with(&self.project.root)
        {
            self.before_unwatched_removal(target);
        }
        Ok(())
    }

    fn before_making_folder(&mut self, target: &Target) -> Result<(), Hold> {
        // Build tools make their folders under passing names, and only then say what they are for.
        if matches!(self.view.kind_at(&target.path), Kind::Scratch(_)) {
            self.scratch_folders.insert(target.path.clone());
        } else if self.check(&target.path)? {
            lock(&self.notes).before_folder_change(&target.path, None);
        }
        Ok(())
    }

    fn before_rename(&mut self, old: &Target, new: &Target) -> Result<(), Hold> {
        let parents =
            [old, new].map(|it| self.view.mount_of(it.path.parent().unwrap_or(&it.path)).0);
        // Between two mounts it fails, and the program copies and removes instead.
        if parents[0] != parents[1] || old.path == new.path {
            return Ok(());
        }
        if old.kind() == Some(FileType::Directory) {
            if self.scratch_folders.contains(&old.path) {
                self.scratch_folders.insert(new.path.clone());
            }
            if self.check(&old.path)? & self.check(&new.path)? {
                lock(&self.notes).before_folder_move(&old.path, &new.path)?;
            }
            return Ok(());
        }
        self.check(&old.path)?;
        let arrives = self.before_change(new, ReadFlags::MOVED_TO, true)?;
        if !self.before_change(old, ReadFlags::MOVED_FROM, true)? && arrives {
            self.before_unwatched_removal(old);
        }
        self.completions.follow_rename(&old.path, &new.path);
        Ok(())
    }

    fn before_unwatched_removal(&self, target: &Target) {
        if let Some(found) = &target.found {
            lock(&self.notes).before_unwatched_removal(&target.path, found);
        }
    }

    /// Says whether the file is noted. `sign` will show that the change is complete.
    fn before_change(
        &mut self,
        target: &Target,
        sign: ReadFlags,
        destroys: bool,
    ) -> Result<bool, Hold> {
        let Target { path, found } = target;
        let is_file =
            matches!(target.kind(), None | Some(FileType::RegularFile | FileType::Symlink));
        if !self.check(path)? || !is_file {
            return Ok(false);
        }
        let is_noted = lock(&self.notes).before_change(path, found.as_ref(), destroys)?;
        if is_noted && self.completions.expect(path, sign, found.is_none()) {
            lock(&self.notes).follow(path);
        }
        Ok(is_noted)
    }

    /// Fails if the path must not change. Otherwise it says whether a change there would last.
    fn check(&mut self, path: &Path) -> Result<bool, Hold> {
        let view = self.view.clone();
        let is_refused = match view.kind_at(path) {
            Kind::Write if !self.is_kept_from(path) => {
                return Ok(!self.plan.open_caches.iter().any(|cache| path.starts_with(cache)));
            }
            Kind::Scratch(_) if self.may_be_thrown_away(path) => return Ok(false),
            Kind::Private(_) | Kind::Layered(_) | Kind::Devices | Kind::Processes => {
                return Ok(false);
            }
            // A mount over a file goes if the user's editor replaces that file.
            Kind::Write | Kind::Scratch(_) | Kind::Shielded | Kind::Masked => true,
            _ => false,
        };
        self.passage.block(Block::Write(path.into()));
        if is_refused { Err(Errno::ROFS.into()) } else { Ok(false) }
    }

    /// A protected file that is not there yet has no mount to shield it. A command's is reviewed,
    /// but a job's could be acted on first, and so could one in git's own folder.
    fn is_kept_from(&mut self, path: &Path) -> bool {
        let mut in_git = self.project.repository.iter().flat_map(|it| [&it.own, &it.common]);
        if in_git.any(|folder| path.starts_with(folder)) {
            return steers_git(path);
        }
        self.passage.is_job.is_cancelled()
            && self.rules.is_protected(path)
            && self.appraiser.of_file(path) != Some(Worth::Generated)
    }

    /// Builds and tests may write what they like to, but a write to a source must not seem to work.
    fn may_be_thrown_away(&mut self, path: &Path) -> bool {
        self.is_check
            || path.ancestors().any(|folder| self.scratch_folders.contains(folder))
            || is_output_file(path)
            || self.appraiser.of_file(path) != Some(Worth::Ordinary)
    }
}
