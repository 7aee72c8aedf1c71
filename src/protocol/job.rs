//! A command that goes on in the background.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::log::Outcome;
use crate::text::excerpt;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Job {
    /// The id is that of the job's process group.
    pub id: i32,
    pub command: String,
    #[serde(with = "crate::text::encoded_path")]
    pub output: PathBuf,
    /// This session started it, or a subagent of this one did.
    pub session: String,
    pub ending: Option<JobEnding>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobEnding {
    pub outcome: Outcome,
    pub text: String,
}

impl Job {
    /// The line is real shell, but crab knows it and needs no approval to carry it out.
    pub fn stop_line(&self) -> String {
        format!("kill -- -{}", self.id)
    }

    /// Tells a model how to read and stop it.
    pub fn handling(&self) -> String {
        let output = self.output.display();
        format!("Read its output in {output}. Stop it with exactly: {}", self.stop_line())
    }

    pub fn reminder(&self) -> String {
        let command = excerpt(&self.command, 80);
        format!("Job {}, `{command}`, is still running. {}", self.id, self.handling())
    }
}
