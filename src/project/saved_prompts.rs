//! The draft and the latest prompts, kept from one run of the workbench to the next.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::Project;
use super::store::Part;
use crate::sys::write_private;

/// The oldest go once there is more than this, since the file is read before the first frame.
const MOST_BYTES: usize = 200_000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SavedPrompts {
    pub draft: String,
    /// Oldest first.
    pub history: Vec<String>,
}

impl SavedPrompts {
    pub const MOST_PROMPTS: usize = 200;

    pub fn load(project: &Project) -> Self {
        let bytes = fs::read(path(project)).unwrap_or_default();
        serde_json::from_slice(&bytes).unwrap_or_default()
    }

    /// Adds the prompts in another file of this kind.
    pub fn absorb(project: &Project, other: &Path) -> Result<()> {
        serde_json::from_slice::<Self>(&fs::read(other)?).unwrap_or_default().merge(project, "")
    }

    pub fn forget(project: &Project, is_unwanted: impl Fn(&str) -> bool) -> Result<()> {
        let mut stored = Self::load(project);
        stored.history.retain(|text| !is_unwanted(text));
        if is_unwanted(&stored.draft) {
            stored.draft.clear();
        }
        write_private(&path(project), &serde_json::to_vec(&stored)?)
    }

    /// Adds to what is there now. A draft that another process has left goes into the history.
    pub fn save(self, project: &Project, draft_at_start: &str) -> Result<()> {
        if self.history.is_empty() && self.draft == draft_at_start {
            return Ok(());
        }
        project.prepare_store()?;
        self.merge(project, draft_at_start)
    }

    fn merge(self, project: &Project, draft_at_start: &str) -> Result<()> {
        let stored = Self::load(project);
        let others_draft =
            Some(stored.draft).filter(|draft| draft != draft_at_start && *draft != self.draft);
        let (draft, displaced) = match others_draft {
            Some(other) if self.draft.is_empty() => (other, None),
            other => (self.draft, other),
        };
        let mut history = Vec::new();
        let mut bytes = 0;
        for text in stored.history.into_iter().chain(self.history).chain(displaced).rev() {
            let fits = history.is_empty()
                || (history.len() < Self::MOST_PROMPTS && bytes + text.len() <= MOST_BYTES);
            if fits && !text.is_empty() && !history.contains(&text) {
                bytes += if history.is_empty() { 0 } else { text.len() };
                history.insert(0, text);
            }
        }
        write_private(&path(project), &serde_json::to_vec(&Self { draft, history })?)
    }
}

fn path(project: &Project) -> PathBuf {
    project.store.path(Part::Prompts)
}
