//! What a task's agent may do, which it keeps from one crab to the next.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::Task;
use crate::config::{Limits, Mode};
use crate::project::Project;
use crate::sys::write_private;

#[derive(Serialize, Deserialize)]
pub struct TaskSettings {
    pub mode: Mode,
    /// Its log has these too, but only from its first turn on.
    pub limits: Limits,
}

impl Task {
    pub fn settings(&self, project: &Project) -> Option<TaskSettings> {
        serde_json::from_slice(&fs::read(self.settings_file(project)).ok()?).ok()
    }

    pub fn keep_settings(&self, settings: &TaskSettings, project: &Project) -> Result<()> {
        write_private(&self.settings_file(project), &serde_json::to_vec(settings)?)
    }

    pub(super) fn settings_file(&self, project: &Project) -> PathBuf {
        self.base_file(project).with_extension("settings")
    }
}
