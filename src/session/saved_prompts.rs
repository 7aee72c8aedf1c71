//! The draft and the latest prompts, kept from one run of the workbench to the next.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::config::write_private;
use crate::workspace::Project;

const MOST_PROMPTS: usize = 200;
/// The oldest go once there is more than this, since the file is read before the first frame.
const MOST_BYTES: usize = 200_000;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SavedPrompts {
    pub draft: String,
    /// Oldest first.
    pub history: Vec<String>,
}

impl SavedPrompts {
    pub fn load(project: &Project) -> Self {
        let bytes = fs::read(path(project)).unwrap_or_default();
        serde_json::from_slice(&bytes).unwrap_or_default()
    }

    /// Adds to what is there now. A draft that another process has left goes into the history.
    pub fn save(self, project: &Project, draft_at_start: &str) -> Result<()> {
        let stored = Self::load(project);
        if self.history.is_empty() && self.draft == draft_at_start {
            return Ok(());
        }
        let others_draft = Some(stored.draft).filter(|draft| draft != draft_at_start);
        let (draft, displaced) = match others_draft {
            Some(other) if self.draft.is_empty() => (other, None),
            other => (self.draft, other),
        };
        let (mut history, mut bytes) = (Vec::new(), 0);
        for text in stored.history.into_iter().chain(self.history).chain(displaced).rev() {
            let fits = history.is_empty()
                || (history.len() < MOST_PROMPTS && bytes + text.len() <= MOST_BYTES);
            if fits && !text.is_empty() && !history.contains(&text) {
                bytes += if history.is_empty() { 0 } else { text.len() };
                history.insert(0, text);
            }
        }
        project.prepare_state()?;
        write_private(&path(project), &serde_json::to_vec(&Self { draft, history })?)
    }
}

fn path(project: &Project) -> PathBuf {
    project.state_folder().join("prompts.json")
}
