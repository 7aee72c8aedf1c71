//! What one command, one accepted review or one reversal did to the files. This is logged.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::losses::Loss;
use crate::text::first_few;

pub const MOST_NAMED: usize = 5;
/// During a command that is not watched and takes longer, the user may well save a file.
pub const SURE_FOR: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Checkpoint {
    pub files: Vec<FileChange>,
    /// Files that changed in a way that cannot be reversed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub not_covered: Vec<String>,
    /// Folders that it removed, with the mode that they had, and those that it made, with none.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub folders: BTreeMap<String, Option<u32>>,
    /// Format 1 did not say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<Origin>,
    /// The shell line that changed the files.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    /// The command had returned by then, and something that it had started went on.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_of_job: bool,
    /// The gravest few of the contents that went without a checkpoint.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub losses: Vec<Loss>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unwatched: Option<Unwatched>,
    /// Why there is no checkpoint of it at all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gap: Option<String>,
    /// git's HEAD before and after, if it moved.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub head: Option<[String; 2]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    /// A program wrote it, so its files may hold anything.
    Command,
    /// crab wrote it, from text that was there to be reviewed.
    Review,
}

/// Ignored folders that are too large to compare for each command. An undo looks at their times.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Unwatched {
    pub folders: Vec<String>,
    pub since: DateTime<Utc>,
}

#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
pub struct FileChange {
    /// Relative to the project's root, if it lies inside.
    pub path: String,
    pub before: Option<Saved>,
    pub after: Option<Saved>,
    /// The inode that it had before, if other names had that too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shared_inode: Option<u64>,
    /// The inode that it had before, if it has gone and another name has got that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub moved_inode: Option<u64>,
    /// Another session, whose command was running too and may have made this change.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub disputed_with: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub doubt: Option<Doubt>,
    /// Only the changes at these lines of `after` are meant. One edit among several is picked out
    /// like this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub only_lines: Option<Vec<Range<usize>>>,
}

/// Why a change that came with a command may be the user's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Doubt {
    Slow,
    /// The command has taken an entry off git's stash.
    Stash,
    /// A watched command had the file open for long, or while something else wrote it.
    Shared,
}

#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize)]
pub struct Saved {
    pub sha256: String,
    pub mode: u32,
    /// The content is the target of a symbolic link.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_link: bool,
}

impl Checkpoint {
    pub fn gap(why: impl Into<String>) -> Self {
        Self { gap: Some(why.into()), ..Self::default() }
    }

    /// Whether an undo has something to reverse in it, or to say about it.
    pub fn is_change(&self) -> bool {
        !self.files.is_empty() || !self.not_covered.is_empty() || self.gap.is_some()
    }

    /// Whether it has nothing that this or another undo would need to know.
    pub fn is_empty(&self) -> bool {
        !self.is_change() && self.losses.is_empty() && self.head.is_none()
    }

    /// Says whether the file's old content is saved, and what took its place was too large to be.
    pub fn has_outgrown(&self, file: &FileChange) -> bool {
        file.after.is_none() && self.not_covered.contains(&file.path)
    }

    /// What the user should know at the time.
    pub fn warning(&self) -> Option<String> {
        match &self.gap {
            Some(why) => Some(format!("checkpoints are off, so this cannot be undone: {why}")),
            None => not_covered(&self.not_covered),
        }
    }
}

impl FileChange {
    pub fn new(path: String, before: Option<Saved>, after: Option<Saved>) -> Self {
        Self { path, before, after, ..Self::default() }
    }

    /// Returns any doubt about one file's changes. There is none about one that only brings back an
    /// earlier version.
    pub fn doubt_among<'a>(changes: impl Iterator<Item = &'a Self>) -> Option<Doubt> {
        let mut earlier = Vec::new();
        let mut doubt = None;
        for change in changes {
            if !earlier.contains(&&change.after) {
                doubt = doubt.max(change.doubt);
            }
            earlier.push(&change.before);
        }
        doubt
    }
}

impl Doubt {
    pub fn explain(self, names: &[impl AsRef<str>]) -> String {
        let why = match self {
            Self::Slow => "these changed while a slow command ran, so they may have edits of yours",
            Self::Stash => "these came off git's stash, so they may be your work",
            Self::Shared => "a command kept these open, so they may have edits of yours",
        };
        let names: Vec<&str> = names.iter().map(AsRef::as_ref).collect();
        format!(
            "{why}. They stay unless you accept them one by one: {}",
            first_few(&names, MOST_NAMED)
        )
    }
}

pub fn not_covered(paths: &[String]) -> Option<String> {
    let named = first_few(paths, MOST_NAMED);
    (!paths.is_empty()).then(|| {
        format!(
            "cannot be undone (ignored, too large, or perhaps the only copy of such a \
             file): {named}"
        )
    })
}

/// The hash of a version, or `None` for a file that is not there.
pub fn hash_of(saved: &Option<Saved>) -> Option<&str> {
    saved.as_ref().map(|saved| &*saved.sha256)
}
