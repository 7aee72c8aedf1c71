//! Which changes to files each tool call has made.

use std::collections::HashMap;
use std::path::Path;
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

type Ended = (Vec<Arc<Changes>>, Vec<Wrote>);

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
                    let wrote = tool.wrote.as_deref().into_iter().chain(&tool.also_wrote);
                    self.ended.insert(record.id, (own, wrote.cloned().collect()));
                }
            }
            Body::TurnEnd(_) => self.running.clear(),
            _ => {}
        }
    }

    /// Returns the checkpoints of the call that ended with this record, cut down to its own part of
    /// them.
    pub fn of(&self, tool_end: Uuid) -> Vec<Arc<Changes>> {
        let Some((checkpoints, wrote)) = self.ended.get(&tool_end) else { return Vec::new() };
        if wrote.is_empty() {
            return checkpoints.clone();
        }
        let own_part = |changes: &Arc<Changes>| {
            let mut changes = Changes::clone(changes);
            if changes.checkpoint.origin == Some(Origin::Command) {
                return wrote.iter().all(|it| it.lines.is_none()).then(|| changes.into());
            }
            for file in std::mem::take(&mut changes.checkpoint.files) {
                let parts: Vec<&Wrote> = wrote.iter().filter(|it| it.name == file.path).collect();
                if !parts.is_empty() {
                    let lines: Option<Vec<_>> = parts.iter().map(|it| it.lines.clone()).collect();
                    let mut only_lines = lines.map(|lines| lines.concat());
                    if let Some(lines) = &mut only_lines {
                        lines.sort_by_key(|lines| lines.start);
                    }
                    changes.checkpoint.files.push(FileChange { only_lines, ..file });
                }
            }
            let holds_own =
                |folder: &str| wrote.iter().any(|it| Path::new(&it.name).starts_with(folder));
            changes.checkpoint.folders.retain(|folder, _| holds_own(folder));
            Some(changes.into())
        };
        checkpoints.iter().filter_map(own_part).collect()
    }
}
