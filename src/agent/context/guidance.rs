//! Instructions that hold only for certain paths. The model is given them when it first touches
//! one.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;

use crate::agent::calls::Permissions;
use crate::agent::journal::Journal;
use crate::agent::live::Live;
use crate::agent::shared::Shared;
use crate::log::Topic;
use crate::project::Project;
use crate::setup::{InstructionReader, Instructions};
use crate::text::sha256;

pub struct Guidance {
    shared: Arc<Shared>,
    live: Live,
    permissions: Permissions,
    project: Project,
    /// A subagent reads the instructions only once it touches a file.
    reader: Option<InstructionReader>,
}

impl Guidance {
    pub fn new(
        shared: &Arc<Shared>,
        live: &Live,
        permissions: &Permissions,
        project: &Project,
    ) -> Self {
        Self {
            shared: shared.clone(),
            live: live.clone(),
            permissions: permissions.clone(),
            project: project.clone(),
            reader: None,
        }
    }

    /// Takes the reader that has just given the prefix its instructions.
    pub fn go_on_with(&mut self, reader: InstructionReader) {
        self.reader = Some(reader);
    }

    /// The log says which the model has, so one is sent again after a rewind, and not a restart.
    pub fn give_for(&mut self, path: &Path, journal: &mut Journal) -> Result<()> {
        let reader = self.reader.get_or_insert_with(|| {
            let survey = self.shared.survey(&self.project);
            InstructionReader::new(survey, self.permissions.gate().ruling_on())
        });
        let known_files = reader.survey.inventory.files.len();
        for Instructions { source, text, .. } in reader.for_file(path) {
            let topic = Topic::Instructions(sha256(text)[..16].into());
            if !journal.state.notes.contains_key(&topic) {
                let text = format!(
                    "Project instructions for the files that you have just touched, \
                     from {source}:\n{text}"
                );
                journal.tell_model(topic, text)?;
                self.live.tell(format!("the model now has the instructions in {source}"));
            }
        }
        for (file, findings) in reader.survey.inventory.files.iter().skip(known_files) {
            for fault in &findings.faults {
                self.live.warn(fault);
            }
            for what in &findings.left_out {
                self.live.warn(format!("left out of {file}: {what}"));
            }
        }
        Ok(())
    }
}
