//! The records of reviews, changes to files and commits.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::change::{Comment, Review};
use crate::checkpoints::Checkpoint;
use crate::project::{Landed, Project, WorkTree, from_fields, to_fields};
use crate::text::figures;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Decisions {
    pub hunks: Vec<HunkDecision>,
    /// Files whose proposal the user replaced with a version of their own.
    pub edited: Vec<String>,
    pub comments: Vec<Comment>,
    /// A command had already changed these files, which are named from the root.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub written: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HunkDecision {
    pub path: String,
    /// From 1, in the text with every hunk taken.
    pub line: usize,
    pub added: usize,
    pub removed: usize,
    pub accepted: bool,
    pub conflict: bool,
}

/// Files have changed, and the checkpoint store has both sides.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Changes {
    pub cause: ChangeCause,
    /// Format 1 did not say.
    #[serde(flatten, serialize_with = "to_fields", deserialize_with = "from_fields")]
    pub work_tree: Option<WorkTree>,
    /// For an undo, the first `changes` record of the turn that it reverses. In format 1, the
    /// latest turn.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub undoes: Option<Uuid>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub landed: Option<Box<Landed>>,
    /// The user has reviewed this before it was written.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_accepted: bool,
    #[serde(flatten)]
    pub checkpoint: Checkpoint,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ChangeCause {
    Tool,
    /// A task's changes were landed here.
    Land,
    /// Hunks that were taken back after the fact.
    Revert,
    /// Part of a turn was undone, and the rest still can be.
    PartialUndo,
    Undo,
    PartialRedo,
    Redo,
    /// Files went back to how they were at the prompt with this id.
    Rewind(Uuid),
}

impl Changes {
    pub fn new(cause: ChangeCause, checkpoint: Checkpoint, project: &Project) -> Self {
        Self {
            cause,
            work_tree: Some(project.work_tree.clone()),
            undoes: None,
            landed: None,
            is_accepted: false,
            checkpoint,
        }
    }
}

impl Decisions {
    pub fn of(review: &Review, project: &Project) -> Self {
        let hunks = review.files.iter().flat_map(|file| {
            file.hunks.iter().map(|hunk| {
                let blocks = file.blocks_of(hunk);
                HunkDecision {
                    path: file.location.shown.clone(),
                    line: blocks.first().map_or(0, |block| block.new.start) + 1,
                    added: blocks.iter().map(|block| block.new.len()).sum(),
                    removed: blocks.iter().map(|block| block.old.len()).sum(),
                    accepted: hunk.accepted == Some(true),
                    conflict: hunk.is_conflict,
                }
            })
        });
        let edited = review.files.iter().filter(|file| file.before_editing.is_some());
        let written = review.files.iter().filter(|_| review.is_written);
        Self {
            written: written.map(|file| project.name_of(&file.location.path)).collect(),
            hunks: hunks.collect(),
            edited: edited.map(|file| file.location.shown.clone()).collect(),
            comments: review.comments.clone(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Commit {
    pub commit: String,
    pub message: String,
    pub files: Vec<String>,
    /// It is on the branch that the task with this id has become.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub branch_of: Option<Uuid>,
}

impl Commit {
    pub fn describe(&self) -> String {
        let files = figures::plural(self.files.len() as u64, "file");
        let subject = self.message.lines().next().unwrap_or_default();
        format!(
            "committed {files} as {}: {subject}",
            self.commit.chars().take(8).collect::<String>()
        )
    }
}
