//! Brings the receiving tree's newer changes into a task, and moves its base on to match.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::Result;
use bstr::ByteSlice;

use super::base::{Base, BaseFile, Kept, MovedFile, Role};
use super::change::{Change, ChangedFile, are_alike, why_unread};
use super::history::History;
use super::landing::unlanded_base;
use super::listing::Listing;
use super::{Task, git_of};
use crate::change::{self, FileReview, Review, Text, Version};
use crate::project::on_disk::{mode_of, version_once_cleared};
use crate::project::{Project, Writer, stamp};

const OPENING_MARKER: &str = "<<<<<<< this task";
const CLOSING_MARKER: &str = ">>>>>>> the user's tree";

/// What an update has done. Files are named from the root.
#[derive(Default)]
pub struct Update {
    pub written: Vec<String>,
    /// These now have both sides of each conflict, between markers.
    pub conflicted: Vec<String>,
    /// Each names a file that one side has deleted and the other has changed, and says which is
    /// there now.
    pub disputed: Vec<String>,
    /// Each names a file that stays as the task has it, and says why.
    pub left_out: Vec<String>,
}

/// A file of the receiving tree that may not be as in the base.
struct Newer {
    path: PathBuf,
    version: Version,
    mode: Option<u32>,
}

struct Updater<'a> {
    task: &'a Task,
    own: &'a Project,
    receiver: Project,
    base: Base,
    entries: HashMap<PathBuf, BaseFile>,
    update: Update,
}

impl Task {
    /// The files are written before the base moves, so a kill never leaves the user's changes
    /// looking as if the task had taken them back.
    pub fn update(&self, own: &Project) -> Result<Update> {
        let base = self.base(own)?;
        let mut entries = base.entries()?;
        entries.retain(|_, entry| matches!(entry.role, Role::File | Role::IgnoredFile));
        let receiver = self.receiver(own)?;
        Updater { task: self, own, receiver, base, entries, update: Update::default() }.run()
    }

    fn started_at(&self) -> SystemTime {
        let (seconds, nanoseconds) = self.id.get_timestamp().map_or((0, 0), |time| time.to_unix());
        SystemTime::UNIX_EPOCH + Duration::new(seconds, nanoseconds)
    }
}

/// Returns each conflict that an update has marked in the text, and nobody has resolved.
pub fn conflicts_in(version: &Version) -> Vec<&[u8]> {
    let bytes = &Text::of(version).bytes;
    let mut conflicts = Vec::new();
    for start in bytes.find_iter(OPENING_MARKER).filter(|&at| at == 0 || bytes[at - 1] == b'\n') {
        let rest = &bytes[start..];
        let end = rest.find(CLOSING_MARKER).map_or(rest.len(), |at| at + CLOSING_MARKER.len());
        conflicts.push(&rest[..end]);
    }
    conflicts
}

impl Updater<'_> {
    fn run(mut self) -> Result<Update> {
        let history = History::of(self.own, &self.receiver, &self.task.commit, &self.base)?;
        let landed = self.base.landed()?;
        let newer = self.find_newer(history.merged_paths().cloned().collect())?;
        let versions = history.of_files(newer.iter().map(|file| &file.path))?;
        let deleted = newer.iter().filter(|file| file.version.is_none());
        let cleared: HashSet<PathBuf> = deleted.map(|it| self.own.root.join(&it.path)).collect();

        let mut files = Vec::new();
        let mut moves = Vec::new();
        for Newer { path, version: users, mode: users_mode } in newer {
            let location = self.own.place(self.own.root.join(&path));
            let on_disk = match version_once_cleared(&location.path, &cleared) {
                Ok(version) => version,
                Err(_) if users.is_none() && !location.path.is_file() => None,
                Err(error) => {
                    self.leave_out(&path, &why_unread(&error));
                    continue;
                }
            };
            let entry = self.entries.get(&path);
            let mut file = ChangedFile {
                base: self.base.content_of(entry)?,
                base_mode: entry.map(|entry| entry.mode),
                wanted: on_disk.clone(),
                mode: file_mode(&location.path, &on_disk),
                path,
            };
            file.take_line_endings_of(&users);
            let landed = landed.get(&file.path).map_or(&[][..], Vec::as_slice);
            let shared = unlanded_base(&file, &users, landed, &versions, &self.receiver);
            let merged = merge(&shared, &file.wanted, &users, &location);
            let Some(merged) = merged.or_else(|| self.keep_the_survivor(&file, &users)) else {
                let why = "both have changed it, and it has no lines to merge. \
                    To settle that, copy one version over the other";
                self.leave_out(&file.path, why);
                continue;
            };
            let takes_mode = file.mode.is_none() || file.mode == file.base_mode;
            let mode = if takes_mode { users_mode } else { file.base_mode.or(users_mode) };
            let new_mode = users_mode.filter(|_| takes_mode && users_mode != file.mode);
            files.push(FileReview::new(location, on_disk, merged).with_mode(new_mode));
            let unlanded = unlanded_base(&file, &users, &[], &versions, &self.receiver);
            let kept = next_base(&file, &unlanded, &shared, &users);
            let mode = mode.or(file.base_mode).unwrap_or_default();
            moves.push(MovedFile { path: file.path, kept, mode, landed: users });
        }

        let unwritten = self.write(Review::of(files));
        moves.retain(|moved| !unwritten.contains(&self.own.root.join(&moved.path)));
        self.base.move_on(&moves, self.follow_history()?.as_deref())?;
        // An earlier update may have left some too.
        for file in
            Change::of(&self.own.root, &self.base, &self.receiver.root, &HashSet::new())?.files
        {
            if conflicts_in(&file.wanted).len() > conflicts_in(&file.base.among(&[])).len() {
                self.update.conflicted.push(self.own.name_of(&self.own.root.join(file.path)));
            }
        }
        Ok(self.update)
    }

    /// Where one side has deleted a file, the other's version loses nothing.
    fn keep_the_survivor(&mut self, file: &ChangedFile, users: &Version) -> Option<Version> {
        let what = match (&file.wanted, users) {
            (Some(_), None) => "the user has deleted or moved it, and it is still as you left it",
            (None, Some(_)) => "you deleted or moved it, and it is back with the user's change",
            _ => return None,
        };
        self.update.disputed.push(format!("{}: {what}", file.path.display()));
        Some(file.wanted.clone().or(users.clone()))
    }

    /// `also` are taken even if they are as in the base.
    fn find_newer(&mut self, also: HashSet<PathBuf>) -> Result<Vec<Newer>> {
        let set_up = self.base.set_up_files()?;
        let mut paths = BTreeSet::from_iter(Listing::of(&self.receiver.root).files);
        let in_base = self.entries.iter().filter(|(_, entry)| entry.role == Role::File);
        paths.extend(in_base.map(|(path, _)| path).chain(&also).cloned());
        let mut newer = Vec::new();
        for path in paths {
            let file = self.receiver.root.join(&path);
            let started = self.task.started_at();
            let is_touched = |stat| stamp::may_have_changed_since(&stat, started);
            // The base differs there through the setup command, and not through the user.
            if set_up.contains(&path) && !rustix::fs::lstat(&file).is_ok_and(is_touched) {
                continue;
            }
            let version = match version_once_cleared(&file, &HashSet::new()) {
                Ok(version) => version,
                Err(_) if !file.is_file() => None,
                Err(_) if are_alike(&file, &self.own.root.join(&path)).unwrap_or(false) => continue,
                Err(error) => {
                    self.leave_out(&path, &why_unread(&error));
                    continue;
                }
            };
            let entry = self.entries.get(&path);
            let mode = file_mode(&file, &version);
            let is_same = self.base.content_of(entry)?.among(&[&version]) == version
                && mode.is_none_or(|mode| entry.is_some_and(|entry| entry.mode == mode));
            if !is_same || also.contains(&path) {
                newer.push(Newer { path, version, mode });
            }
        }
        Ok(newer)
    }

    /// Returns the files that it has failed to write.
    fn write(&mut self, mut review: Review) -> HashSet<PathBuf> {
        review.decide_rest(true);
        let written = Writer::new(self.own, &review).write(|_, _| true);
        let why = written.failures.first().map(|(_, error)| format!("{error:#}"));
        let mut unwritten = HashSet::new();
        for file in &review.files {
            let name = self.own.name_of(&file.location.path);
            if !written.files.contains(&name) {
                self.leave_out(name.as_ref(), why.as_deref().unwrap_or("it was not written"));
                unwritten.insert(file.location.path.clone());
                continue;
            }
            self.update.written.push(name);
        }
        unwritten
    }

    /// Moves the task's branch up to the user's, unless it has commits of its own. git then shows
    /// the agent no more than it did at the start. Returns the last commit that the two share.
    fn follow_history(&self) -> Result<Option<String>> {
        let git = git_of(self.own)?;
        let Some((own, users)) = git.head().zip(git_of(&self.receiver)?.head()) else {
            return Ok(None);
        };
        let shared = git.run(&["merge-base", &own, &users]).ok();
        let is_behind = shared.as_ref() == Some(&own) && own != users;
        if is_behind && git.run(&["read-tree", "-m", "-i", &own, &users]).is_ok() {
            git.run(&["update-ref", "-m", "crab update", "HEAD", &users, &own])?;
            git.output(&["update-index", "-q", "--refresh"], b"")?;
            return Ok(Some(users));
        }
        Ok(shared)
    }

    fn leave_out(&mut self, path: &Path, why: &str) {
        self.update.left_out.push(format!("{} is left out: {why}", path.display()));
    }
}

/// Returns `None` if both have changed the file, and it cannot be merged by line.
fn merge(
    shared: &Version,
    tasks: &Version,
    users: &Version,
    location: &change::Location,
) -> Option<Version> {
    if users == shared || users == tasks {
        return Some(tasks.clone());
    }
    if tasks == shared {
        return Some(users.clone());
    }
    // Where both have made the file, they start from an empty one.
    let shared = shared.clone().or(Some(Text::new("")));
    if ![&shared, tasks, users].into_iter().all(has_lines) {
        return None;
    }
    let merged = FileReview::onto(location.clone(), &shared, users.clone(), tasks.clone());
    Some(Some(Text::new(merged.with_markers(OPENING_MARKER, CLOSING_MARKER))))
}

/// The base takes the user's changes, and not what has only landed. That is still offered again if
/// it goes from the user's tree.
fn next_base(file: &ChangedFile, unlanded: &Version, shared: &Version, users: &Version) -> Kept {
    if users == shared && *unlanded == file.base.among(&[users, &file.wanted]) {
        return file.base.clone();
    }
    if unlanded == shared {
        return Kept::of(users.clone());
    }
    if [unlanded, shared, users].into_iter().all(has_lines) {
        let (text, _) = change::merge(Text::of(shared), Text::of(unlanded), Text::of(users));
        return Kept::of(Some(text));
    }
    // The task has made the file, so all of it is there only through the landing.
    Kept::of(if unlanded.is_none() { None } else { users.clone() })
}

fn has_lines(version: &Version) -> bool {
    version.as_ref().is_some_and(|text| text.goes_by_line())
}

fn file_mode(path: &Path, version: &Version) -> Option<u32> {
    version.as_ref().filter(|text| !text.is_link).and_then(|_| mode_of(path))
}
