//! What the other sessions in a work tree have been doing, as their logs tell it.

use std::sync::Arc;

use chrono::{DateTime, TimeDelta, Utc};

use super::catalog::{list, work_tree_of};
use super::file::{Log, parent_of};
use super::reader::backwards;
use super::record::{Body, Changes};
use crate::message::tool_calls;
use crate::project::Project;

/// No command runs for longer, so an older log has nothing under way.
const LONGEST_COMMAND: TimeDelta = TimeDelta::days(1);
/// A write is logged just before it is made, and a file's time lags the clock.
const SLACK: TimeDelta = TimeDelta::seconds(2);

pub struct OtherSession {
    pub session_id: String,
    /// Oldest first.
    pub changes: Vec<(DateTime<Utc>, Arc<Changes>)>,
    /// Commands that no `changes` record accounts for: those still running, and the user's own.
    pub commands: Vec<OtherCommand>,
}

pub struct OtherCommand {
    pub text: String,
    pub started: DateTime<Utc>,
    pub ended: Option<DateTime<Utc>>,
}

/// A session and its subagents account for their changes together.
fn family_of(session_id: &str) -> &str {
    parent_of(session_id).unwrap_or(session_id)
}

/// Returns each other session that is open in this work tree, or has been used in it since then.
pub fn others_since(project: &Project, own_id: &str, since: DateTime<Utc>) -> Vec<OtherSession> {
    let logs = list(&project.sessions_folder()).into_iter();
    let logs = logs.filter(|log| {
        family_of(&log.id) != family_of(own_id) && log.modified > since - LONGEST_COMMAND
    });
    logs.filter_map(|log| {
        let is_open = Log::is_held(&log.path);
        let was_used = log.modified >= since - SLACK
            && backwards(&log.path).next().is_some_and(|last| last.ts >= since);
        if !(is_open || was_used) || work_tree_of(&log.path) != project.work_tree {
            return None;
        }
        let mut activity =
            OtherSession { session_id: log.id, changes: Vec::new(), commands: Vec::new() };
        let mut running = None;
        let mut line_ended = None;
        for (from_end, record) in backwards(&log.path).enumerate() {
            match &record.body {
                Body::Changes(changes) => activity.changes.insert(0, (record.ts, changes.clone())),
                Body::ToolStart { call_id, .. } if from_end == 0 && is_open => {
                    running = Some((call_id.clone(), record.ts));
                }
                Body::CallEnd(call) if let Some((id, started)) = running.take() => {
                    let call = tool_calls(&call.content)
                        .find(|call| call.id == id && call.runs_a_program());
                    activity.commands.extend(call.map(|call| OtherCommand {
                        text: call.arguments.replace("\\n", " "),
                        started,
                        ended: None,
                    }));
                }
                Body::Shell(_) => line_ended = Some(record.ts),
                Body::ShellStart { command } if is_open || line_ended.is_some() => {
                    let text = command.clone();
                    let ended = line_ended.take();
                    activity.commands.push(OtherCommand { text, started: record.ts, ended });
                }
                _ => {}
            }
            if record.ts < since - SLACK && running.is_none() {
                break;
            }
        }
        Some(activity)
    })
    .collect()
}
