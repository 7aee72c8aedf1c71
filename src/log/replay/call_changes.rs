//! Which changes to files each tool call has made.

use std::collections::HashMap;
use std::sync::Arc;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::checkpoints::{FileChange, Origin};
use crate::log::record::{Body, Changes, Record, Wrote};

/// A checkpoint is logged between the start and the end of the calls that it belongs to.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CallChanges {
    running: IndexMap<String, Vec<Arc<Changes>>>,
    /// These go by the id of the call's `tool_end`.
    ended: HashMap<Uuid, Ended>,
}

type Ended = (Vec<Arc<Changes>>, Option<Box<Wrote>>);

impl CallChanges {
    pub(super) fn apply(&mut self, record: &Record) {
        match &record.body {
            Body::ToolStart { call_id, .. } => {
                self.running.entry(call_id.clone()).or_default();
            }
            Body::Changes(changes)
                if changes.checkpoint.is_change() && !changes.checkpoint.is_of_job =>
            {
                // A set of edits is written as one, and then each has its hooks in turn.
                let owners =
                    if changes.checkpoint.origin == Some(Origin::Command) { 1 } else { usize::MAX };
                for own in self.running.values_mut().take(owners) {
                    own.push(changes.clone());
                }
            }
            Body::ToolEnd(tool) => {
                if let Some(own) = self.running.shift_remove(&tool.call_id)
                    && !own.is_empty()
                {
                    self.ended.insert(record.id, (own, tool.wrote.clone()));
                }
            }
            Body::TurnEnd(_) => self.running.clear(),
            _ => {}
        }
    }

    /// Returns the checkpoints of the call that ended with this record, cut down to its own part of
    /// them.
    pub fn of(&self, tool_end: Uuid) -> Vec<Arc<Changes>> {
        let Some((checkpoints, Some(wrote))) = self.ended.get(&tool_end) else {
            return self
                .ended
                .get(&tool_end)
                .map(|(checkpoints, _)| checkpoints.clone())
                .unwrap_or_default();
        };
        let own_part = |changes: &Arc<Changes>| {
            let mut changes = Changes::clone(changes);
            if changes.checkpoint.origin == Some(Origin::Command) {
                return wrote.lines.is_none().then(|| changes.into());
            }
            let own = changes.checkpoint.files.drain(..).filter(|file| file.path == wrote.name);
            changes.checkpoint.files =
                own.map(|file| FileChange { only_lines: wrote.lines.clone(), ..file }).collect();
            changes
                .checkpoint
                .folders
                .retain(|folder, _| std::path::Path::new(&wrote.name).starts_with(folder));
            Some(changes.into())
        };
        checkpoints.iter().filter_map(own_part).collect()
    }
}
