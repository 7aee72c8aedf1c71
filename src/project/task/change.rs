//! How a task's tree differs from its base, and which part of that can land.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::Result;
use bstr::ByteSlice;
use rustix::fs::{FileType, Stat};
use rustix::io::Errno;
use walkdir::WalkDir;

use super::base::{Base, BaseFile, Kept, Role};
use super::listing::Listing;
use crate::change::{Text, Version};
use crate::project::generated::{is_output_file, is_output_folder};
use crate::project::git::{Git, Repository};
use crate::project::on_disk::read_version_here;
use crate::project::stamp;
use crate::sys;

#[derive(Default)]
pub struct Change {
    pub files: Vec<ChangedFile>,
    /// Each names some work that cannot land, and that the receiving tree does not have.
    pub left_out: Vec<String>,
}

pub struct ChangedFile {
    pub path: PathBuf,
    pub base: Kept,
    pub base_mode: Option<u32>,
    pub wanted: Version,
    pub mode: Option<u32>,
}

/// One look at a task's tree.
struct Comparison<'a> {
    root: &'a Path,
    receiver: &'a Path,
    base: &'a Base,
    entries: HashMap<PathBuf, BaseFile>,
    taken_at: SystemTime,
    /// These files are looked at even if they are as in the base.
    also: &'a HashSet<PathBuf>,
    repositories: HashSet<PathBuf>,
    change: Change,
}

impl Change {
    /// Covers every path that is in the base or is not ignored now. `also` are taken as changed in
    /// any case.
    pub fn of(root: &Path, base: &Base, receiver: &Path, also: &HashSet<PathBuf>) -> Result<Self> {
        let listing = Listing::of(root);
        let mut comparison = Comparison {
            root,
            receiver,
            base,
            entries: base.entries()?,
            taken_at: base.taken_at()?,
            also,
            repositories: listing.repositories.iter().cloned().collect(),
            change: Self::default(),
        };
        for (folder, error) in &listing.unreadable {
            comparison.leave_out(folder, &error.to_string());
        }
        let visible: HashSet<&PathBuf> = listing.files.iter().collect();
        let in_base = comparison.entries.iter().filter(|(_, entry)| is_file(entry));
        let mut paths: BTreeSet<PathBuf> = in_base.map(|(path, _)| path.clone()).collect();
        paths.extend(listing.files.iter().chain(&listing.ignored_files).chain(also).cloned());
        for path in &paths {
            comparison.compare_file(path, visible.contains(path))?;
        }
        for folder in &listing.ignored_folders {
            comparison.look_into_ignored(folder, &paths);
        }
        for folder in &listing.repositories {
            comparison.compare_repository(folder)?;
        }
        Ok(comparison.change)
    }
}

impl ChangedFile {
    /// Where the receiving file has CRLF and the task's never had, every line would otherwise be a
    /// conflict.
    pub fn take_line_endings_of(&mut self, current: &Version) {
        let Kept::Whole(Some(base)) = &self.base else { return };
        let Some(wanted) = &self.wanted else { return };
        let is_plain = |text: &Text| text.goes_by_line() && !text.bytes.contains(&b'\r');
        if Text::of(current).is_all_crlf && is_plain(base) && is_plain(wanted) {
            let with_crlf = |text: &Text| Some(Text::new(text.bytes.replace("\n", "\r\n")));
            self.base = Kept::Whole(with_crlf(base));
            self.wanted = with_crlf(wanted);
        }
    }
}

impl Comparison<'_> {
    fn compare_file(&mut self, path: &Path, is_visible: bool) -> Result<()> {
        let file = self.root.join(path);
        let entry = self.entries.get(path).filter(|entry| is_file(entry));
        let is_wanted = self.also.contains(path);
        let stat = match stat_of_file(&file, is_visible) {
            Ok(stat) => stat,
            Err(error) => {
                self.leave_out(path, &error.to_string());
                return Ok(());
            }
        };
        let is_untouched = match (entry, &stat) {
            (Some(entry), Some(stat)) => entry.stamp == stamp::digest(stat),
            // It was ignored at the start, and only its rule has gone.
            (None, Some(stat)) => self.is_within(path, Role::IgnoredFolder) && self.is_old(stat),
            (entry, None) => entry.is_none(),
        };
        if is_untouched && (!is_wanted || (entry.is_none() && stat.is_some())) {
            return Ok(());
        }

        let is_ignored =
            !is_visible && !is_wanted && entry.is_none_or(|it| it.role == Role::IgnoredFile);
        if is_ignored && (stat.is_none() || is_output_file(&file)) {
            return Ok(());
        }
        let is_in_new_repository = entry.is_none()
            && path.ancestors().any(|above| {
                self.repositories.contains(above) && !self.is_within(above, Role::Repository)
            });
        if is_in_new_repository {
            return Ok(());
        }
        let wanted = match stat.map_or(Ok(None), |_| read_version_here(&file)) {
            Ok(wanted) => wanted,
            Err(error) => {
                self.leave_out_unless_copied(path, &why_unread(&error));
                return Ok(());
            }
        };
        let base = self.base.content_of(entry)?;
        let is_link = |version: &Version| version.as_ref().is_some_and(|text| text.is_link);
        let base_mode = entry.map(|it| it.mode).filter(|_| !is_link(&base.among(&[])));
        let mode = stat.as_ref().map(stamp::mode).filter(|_| !is_link(&wanted));
        if !is_wanted && base.among(&[&wanted]) == wanted && base_mode == mode {
            return Ok(());
        }
        if self.is_within(path, Role::Repository) {
            self.leave_out_unless_copied(path, "it is in a repository of its own");
        } else if is_ignored {
            self.leave_out_unless_copied(path, "git ignores it");
        } else {
            self.change.files.push(ChangedFile {
                path: path.into(),
                base,
                base_mode,
                wanted,
                mode,
            });
        }
        Ok(())
    }

    /// `compared` are the files that have been dealt with.
    fn look_into_ignored(&mut self, folder: &Path, compared: &BTreeSet<PathBuf>) {
        let walk = WalkDir::new(self.root.join(folder)).sort_by_file_name().into_iter();
        for entry in
            walk.filter_entry(|it| !it.file_type().is_dir() || !is_output_folder(it.path()))
        {
            let entry = match entry {
                Ok(entry) => entry,
                Err(error) => return self.leave_out(folder, &error.to_string()),
            };
            let path = entry.path().strip_prefix(self.root).unwrap_or(entry.path());
            let Ok(Some(stat)) = stat_of_file(entry.path(), true) else { continue };
            // A folder that was moved here keeps the times of its files.
            let was_there = self.is_old(&stat) && self.is_within(path, Role::IgnoredFolder);
            if !was_there && !compared.contains(path) && !is_output_file(entry.path()) {
                self.leave_out_unless_copied(path, "git ignores it");
            }
        }
    }

    fn compare_repository(&mut self, folder: &Path) -> Result<()> {
        let entry = self.entries.get(folder).filter(|entry| entry.role == Role::Repository);
        let commit = Kept::commit_at(&self.root.join(folder));
        let at_start = self.base.content_of(entry)?;
        let is_known = entry.is_some()
            && (commit == at_start || commit == Kept::commit_at(&self.receiver.join(folder)));
        if !is_known || self.has_own_commits(folder, &at_start.among(&[])) {
            self.leave_out(folder, "it is a repository of its own");
        }
        Ok(())
    }

    /// Whether a repository within the task has a branch or a stash that would go with it.
    fn has_own_commits(&self, folder: &Path, at_start: &Version) -> bool {
        let git_in = |root: &Path| Repository::at(&root.join(folder)).as_ref().map(Git::of);
        let start = at_start.as_ref().map(|id| String::from_utf8_lossy(&id.bytes));
        let mut command = vec!["rev-list", "--all", "--not", "--remotes"];
        command.extend(start.as_deref());
        let Some(Ok(commits)) = git_in(self.root).map(|git| git.run(&command)) else { return true };
        let receiver = git_in(self.receiver);
        let is_copied =
            |id| receiver.as_ref().is_some_and(|git| git.run(&["cat-file", "-e", id]).is_ok());
        !commits.lines().all(is_copied)
    }

    /// Whether the base has something of this role at the path or above it.
    fn is_within(&self, path: &Path, role: Role) -> bool {
        path.ancestors().any(|above| self.entries.get(above).is_some_and(|it| it.role == role))
    }

    fn is_old(&self, stat: &Stat) -> bool {
        !stamp::may_have_changed_since(stat, self.taken_at)
    }

    fn leave_out_unless_copied(&mut self, path: &Path, why: &str) {
        if !are_alike(&self.root.join(path), &self.receiver.join(path)).unwrap_or(false) {
            self.leave_out(path, why);
        }
    }

    fn leave_out(&mut self, path: &Path, why: &str) {
        self.change.left_out.push(format!("{} is left out: {why}", path.display()));
    }
}

fn is_file(entry: &BaseFile) -> bool {
    matches!(entry.role, Role::File | Role::IgnoredFile)
}

/// Returns `None` only if the file is gone. One that a walk `has_found` is behind no link.
fn stat_of_file(file: &Path, has_found: bool) -> io::Result<Option<Stat>> {
    match rustix::fs::lstat(file) {
        Err(Errno::NOENT | Errno::NOTDIR) => Ok(None),
        _ if !has_found && sys::is_behind_link(file) => Ok(None),
        Ok(stat) => {
            let kind = FileType::from_raw_mode(stat.st_mode);
            Ok((kind.is_file() || kind.is_symlink()).then_some(stat))
        }
        Err(error) => Err(error.into()),
    }
}

/// The advice after the semicolon is for the model.
pub fn why_unread(error: &dyn std::fmt::Display) -> String {
    error.to_string().split(';').next().unwrap_or_default().into()
}

/// Compares files of any size.
pub fn are_alike(one: &Path, other: &Path) -> io::Result<bool> {
    const PIECE_BYTES: u64 = 1 << 20;
    let Some((found, other_found)) = one.symlink_metadata().ok().zip(other.symlink_metadata().ok())
    else {
        return Ok(one.symlink_metadata().is_err() && other.symlink_metadata().is_err());
    };
    if !found.is_file() || !other_found.is_file() || found.len() != other_found.len() {
        return Ok(one.read_link()? == other.read_link()?);
    }
    let mut files = [File::open(one)?, File::open(other)?];
    loop {
        let mut pieces = [Vec::new(), Vec::new()];
        for (file, piece) in files.iter_mut().zip(&mut pieces) {
            file.take(PIECE_BYTES).read_to_end(piece)?;
        }
        if pieces[0] != pieces[1] || pieces[0].is_empty() {
            return Ok(pieces[0] == pieces[1]);
        }
    }
}
