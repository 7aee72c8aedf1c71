//! Carries what a task has changed over to the tree that it started from.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::Task;
use super::base::{Base, Fact, Kept};
use super::change::{Change, ChangedFile, why_unread};
use super::history::{History, Versions};
use super::leftovers;
use super::presence::{with_committed, with_landed};
use super::updating::conflicts_in;
use crate::change::{FileReview, Review, Version};
use crate::project::Project;
use crate::project::on_disk::{mode_of, version_once_cleared};
use crate::project::writing::Written;

pub struct Landing {
    /// This is what the receiving tree lacks of the task's change, made to that tree as it is now.
    pub review: Review,
    /// These have landed, and the user has since written over some of the task's lines in them.
    pub(super) written_over: Vec<PathBuf>,
    id: String,
    pub(super) task: Task,
    /// It was worked out from the base as this update has left it.
    update: Option<String>,
    /// These have the base less all that has landed, and the task's version.
    pub(super) files: Vec<(PathBuf, [Version; 2])>,
}

/// What the log says of a landing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Landed {
    pub task: Task,
    pub session_id: String,
    /// Format 2 told its landings apart by their bases.
    #[serde(alias = "base")]
    pub id: String,
}

impl Task {
    /// Says whether it has been landed or kept as a branch, and has nothing more that could be.
    pub fn is_landed(&self, project: &Project) -> bool {
        let judge = || -> Result<bool> {
            if self.is_kept_as_branch(project)? {
                return Ok(true);
            }
            let has_landed = !Base::open(&self.base_file(project))?.landed()?.is_empty();
            Ok(has_landed && Landing::of(self, &self.receiver(project)?)?.review.files.is_empty())
        };
        self.base_file(project).exists() && judge().unwrap_or(false)
    }
}

impl Landing {
    /// This also tidies up after a landing that was killed: it removes its temporary files, and
    /// notes what it had written.
    pub fn of(task: &Task, receiver: &Project) -> Result<Self> {
        let own = task.project(receiver)?;
        let mut stored = task.base(&own)?;
        let history = History::of(&own, receiver, &task.commit, &stored)?;
        let landed = stored.landed()?;
        let also = landed.keys().chain(history.merged_paths()).cloned().collect();
        let Change { files, left_out } = Change::of(&own.root, &stored, &receiver.root, &also)?;
        let versions = history.of_files(files.iter().map(|file| &file.path))?;
        let folders: HashSet<&Path> = files.iter().filter_map(|file| file.path.parent()).collect();
        for folder in folders {
            leftovers::clear(&receiver.root.join(folder));
        }

        let deleted = files.iter().filter(|file| file.wanted.is_none());
        let cleared: HashSet<PathBuf> = deleted.map(|it| receiver.root.join(&it.path)).collect();
        let mut landing = Self {
            review: Review { remarks: left_out, ..Review::default() },
            written_over: Vec::new(),
            id: Uuid::now_v7().to_string(),
            task: task.clone(),
            update: stored.fact(Fact::Update)?,
            files: Vec::new(),
        };
        let mut arrived = Vec::new();
        for mut file in files {
            let location = receiver.place(receiver.root.join(&file.path));
            let current = match version_once_cleared(&location.path, &cleared) {
                Ok(current) => current,
                // What is in the way of a file that the task no longer has is no concern of the
                // task's.
                Err(_) if file.wanted.is_none() && !location.path.is_file() => continue,
                Err(error) => {
                    landing.review.remarks.push(format!(
                        "{} is left out: {}",
                        location.shown,
                        why_unread(&error)
                    ));
                    continue;
                }
            };
            file.take_line_endings_of(&current);
            let landed = landed.get(&file.path).map_or(&[][..], Vec::as_slice);
            let base = unlanded_base(&file, &current, landed, &versions, receiver);
            let mode = mode_to_give(&file, &base, &current, &location.path);
            if !landed.is_empty() && file.wanted.is_some() && file.wanted != current {
                let absent = unlanded_base(&file, &current, &[], &versions, receiver);
                let wanted = file.wanted.clone();
                let lost = FileReview::onto(location.clone(), &absent, wanted, current.clone());
                if !lost.hunks.is_empty() {
                    landing.written_over.push(file.path.clone());
                }
            }
            let is_unresolved = conflicts_in(&file.wanted).len() > conflicts_in(&base).len();
            let mut review =
                FileReview::onto(location, &base, file.wanted.clone(), current).with_mode(mode);
            if is_unresolved {
                review = review.with_conflicts(|_| true);
            }
            if !review.hunks.is_empty() {
                landing.review.files.push(review);
                landing.files.push((file.path.clone(), [base, file.wanted.clone()]));
            } else if base != file.wanted {
                arrived.push((file.path, file.wanted));
            }
        }
        stored.note_landed(&landing.id, &arrived)?;
        landing.review.folders = landing.folders(&own.root, &receiver.root);
        Ok(landing)
    }

    pub fn landed(&self, session_id: String) -> Landed {
        Landed { task: self.task.clone(), session_id, id: self.id.clone() }
    }

    /// Notes what has been written, so that the user can change it without its being offered again.
    pub fn note(&self, reviewed: &Review, written: &Written, receiver: &Project) -> Result<()> {
        let by_path: HashMap<_, _> =
            reviewed.files.iter().map(|file| (&file.location.path, file)).collect();
        let mut landed: Vec<(PathBuf, Version)> = Vec::new();
        for (path, [base, wanted]) in &self.files {
            let target = receiver.root.join(path);
            let Some(part) = by_path.get(&target) else { continue };
            if !written.files.contains(&receiver.name_of(&target)) {
                continue;
            }
            let version = if part.accepts_all() {
                wanted.clone()
            } else {
                FileReview::onto(part.location.clone(), &part.before, part.outcome(), base.clone())
                    .unrefused()
            };
            landed.push((path.clone(), version));
        }
        let mut base = Base::open(&self.task.base_file(receiver))?;
        // These versions would mean something else beside a base that has moved on.
        if base.fact(Fact::Update)? != self.update {
            return Ok(());
        }
        base.note_landed(&self.id, &landed)
    }

    /// A folder that the task has removed goes once it is empty, and a new one gets the task's
    /// mode.
    fn folders(&self, own: &Path, receiver: &Path) -> Vec<(PathBuf, Option<u32>)> {
        let mut folders = BTreeMap::new();
        for (path, _) in &self.files {
            for folder in path.ancestors().skip(1) {
                let in_task = own.join(folder);
                folders
                    .entry(receiver.join(folder))
                    .or_insert_with(|| mode_of(&in_task).filter(|_| in_task.is_dir()));
            }
        }
        folders.into_iter().collect()
    }
}

impl Landed {
    /// Makes the landed changes count as unlanded, whatever the user writes in their place.
    pub fn take_back(&self, project: &Project) -> Result<()> {
        let file = self.task.base_file(project);
        if self.task.stage(project).is_some() && file.exists() {
            Base::open(&file)?.forget_landing(&self.id)?;
        }
        Ok(())
    }
}

/// Returns the file's base with all of the task's change that the receiving tree or its history
/// has.
pub(super) fn unlanded_base(
    file: &ChangedFile,
    current: &Version,
    landed: &[Kept],
    versions: &Versions,
    receiver: &Project,
) -> Version {
    let known = [current, &file.wanted];
    let mut base = file.base.among(&known);
    let like = base.clone().or(file.wanted.clone());
    if let Some([start, shared]) = versions.merged(&file.path, &like) {
        let base_now = file.base.among(&[&start, current, &file.wanted]);
        let location = receiver.place(file.path.clone());
        base = FileReview::onto(location, &start, shared, base_now).unrefused();
    }
    for version in landed {
        base = with_landed(&base, &version.among(&known), current);
    }
    if base != file.wanted && *current != file.wanted {
        for commit in versions.committed(&file.path, &like) {
            base = with_committed(&base, &file.wanted, &commit);
        }
    }
    base
}

/// Only the bits that the task has changed are changed in a file that is there.
fn mode_to_give(
    file: &ChangedFile,
    base: &Version,
    current: &Version,
    target: &Path,
) -> Option<u32> {
    let mode = file.mode? & 0o777;
    let now = current.as_ref().filter(|text| !text.is_link).and_then(|_| mode_of(target));
    let Some(now) = now else { return (*base != file.wanted).then_some(mode) };
    let was = file.base_mode? & 0o777;
    Some((now & !(was & !mode)) | (mode & !was)).filter(|&new| new != now)
}
