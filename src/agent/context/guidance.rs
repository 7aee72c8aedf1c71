//! Instructions that hold only for certain paths, which the model is given when it first touches one.

use std::path::Path;

use anyhow::Result;

use crate::agent::session::Session;
use crate::log::Body;
use crate::setup::{InstructionReader, Instructions};
use crate::text::sha256;

/// The topics of such notes start with this.
pub const TOPIC: &str = "instructions ";

/// The log says which the model has, so one is sent again after a rewind and not after a restart.
pub fn give_for(path: &Path, session: &mut Session) -> Result<()> {
    if session.instructions.is_none() {
        session.instructions =
            Some(InstructionReader::new(session.survey(), session.permissions.gate().ruling_on()));
    }
    let Session { instructions: Some(reader), journal, publisher, .. } = session else {
        return Ok(());
    };
    let known_files = reader.survey.inventory.files.len();
    for Instructions { source, text, .. } in reader.for_file(path) {
        let topic = format!("{TOPIC}{}", &sha256(text)[..16]);
        if !journal.state.notes.contains_key(&topic) {
            journal.record(Body::Note { topic, text: format!("Project instructions for the files that you have just touched, from {source}:\n{text}") })?;
            publisher.tell(format!("the model now has the instructions in {source}"));
        }
    }
    for (file, findings) in reader.survey.inventory.files.iter().skip(known_files) {
        findings.faults.iter().for_each(|fault| publisher.warn(fault));
        findings
            .left_out
            .iter()
            .for_each(|what| publisher.warn(format!("left out of {file}: {what}")));
    }
    Ok(())
}
