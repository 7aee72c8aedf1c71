//! When the user is wanted, in words for the terminal's title and its notices.

use std::collections::HashMap;

use crate::log::Outcome;
use crate::protocol::SessionId;
use crate::text::first_few;
use crate::tui::session::SessionView;

const MOST_NAMED: usize = 3;

#[derive(Default)]
pub struct Attention {
    /// These sessions were not idle at the last look. Each has its name.
    active: HashMap<SessionId, (Phase, String)>,
    /// This has happened since the user last looked.
    unseen: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Working,
    Asking(u64),
}

impl Attention {
    /// Returns what has just happened that wants the user, if anything has.
    pub fn update<'a>(
        &mut self,
        views: impl Iterator<Item = &'a SessionView>,
        is_watched: bool,
    ) -> Option<String> {
        let mut earlier = std::mem::take(&mut self.active);
        let mut calls = Vec::new();
        for view in views {
            let phase = match view.status.question {
                Some(id) => Some(Phase::Asking(id)),
                None => {
                    (view.is_busy() && view.status.agent_name.is_none()).then_some(Phase::Working)
                }
            };
            match (earlier.remove(&view.id), phase) {
                (Some(known), Some(phase)) if known.0 == phase => {
                    self.active.insert(view.id.clone(), known);
                }
                (_, Some(phase)) => {
                    if phase != Phase::Working {
                        calls.push(format!("{} needs you", view.name()));
                    }
                    self.active.insert(view.id.clone(), (phase, view.name()));
                }
                (Some((Phase::Working, _)), None) => {
                    let has_succeeded =
                        view.progress.last_outcome.as_ref().is_none_or(|it| *it == Outcome::Ok);
                    let verb = if has_succeeded { "finished" } else { "stopped" };
                    calls.push(format!("{} has {verb}", view.name()));
                }
                _ => {}
            }
        }
        // A host with no terminal closes a session as soon as it has ended.
        for (_, name) in earlier.into_values().filter(|(phase, _)| *phase == Phase::Working) {
            calls.push(format!("{name} has ended"));
        }
        let call = (!calls.is_empty()).then(|| first_few(&calls, MOST_NAMED));
        self.unseen = call.clone().or(self.unseen.take()).filter(|_| !is_watched);
        call
    }

    pub fn title(&self) -> String {
        let asking = self.active.values().filter(|(phase, _)| *phase != Phase::Working);
        let asking: Vec<&String> = asking.map(|(_, name)| name).collect();
        match (&asking[..], &self.unseen) {
            ([name], _) => format!("crab: {name} needs you"),
            ([_, ..], _) => format!("crab: {} need you", asking.len()),
            (_, Some(unseen)) => format!("crab: {unseen}"),
            _ if self.active.is_empty() => "crab".into(),
            _ => "crab: working".into(),
        }
    }
}
