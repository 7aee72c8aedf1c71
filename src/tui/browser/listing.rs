//! Keeps the list of stored sessions up to date as any process writes.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Duration;

use tokio::task::spawn_blocking;
use uuid::Uuid;

use super::BrowserMessage;
use crate::history::{SessionIndex, StoredSession};
use crate::project::{Project, Task};
use crate::sys::FileWatch;
use crate::tui::effect::{Effect, EffectSender};

/// A busy session appends many times a second, and the list need not follow each.
const PAUSE: Duration = Duration::from_millis(500);

#[derive(PartialEq)]
pub enum TaskState {
    Landed,
    /// It was dropped, and none of its work had landed.
    Dropped,
}

/// A task that is still open, and has not landed, is not among them.
pub type TaskStates = HashMap<Uuid, TaskState>;

struct Listing {
    project: Project,
    watch: Option<FileWatch>,
    /// A watch that was set before the sessions' folder existed does not see into it.
    sees_into_folder: bool,
    is_watch_stale: bool,
}

/// Runs for as long as the workbench is open.
pub async fn keep_up(project: Project, effects_out: EffectSender) -> Option<()> {
    let mut listing =
        Listing { project, watch: None, sees_into_folder: false, is_watch_stale: false };
    loop {
        let effects_out = effects_out.clone();
        let list = move || {
            effects_out.send((None, listing.list())).ok()?;
            Some(listing)
        };
        listing = spawn_blocking(list).await.ok()??;
        tokio::time::sleep(PAUSE).await;
        if !listing.is_watch_stale {
            let watch = listing.watch.as_ref()?;
            watch.changed().await;
            watch.take_change();
        }
    }
}

impl Listing {
    /// This blocks.
    fn list(&mut self) -> Effect {
        let folder = self.project.sessions_folder();
        if !self.sees_into_folder {
            self.sees_into_folder = folder.exists();
            let above = folder.ancestors().take(4).map(PathBuf::from);
            self.watch = FileWatch::new(&Vec::from_iter(above.chain([folder.join("*")]))).ok();
        }
        let index = SessionIndex::open(&self.project);
        self.is_watch_stale = !self.sees_into_folder && self.project.sessions_folder().exists();
        match index {
            Ok(index) => {
                let tasks = self.task_states(&index.entries);
                Effect::ToBrowser(BrowserMessage::Listed(index.entries, tasks))
            }
            Err(error) => Effect::complain(error),
        }
    }

    fn task_states(&self, sessions: &[StoredSession]) -> TaskStates {
        let mut states = TaskStates::new();
        for task in sessions.iter().filter_map(|session| session.summary.task.as_ref()) {
            states.insert(task.id, TaskState::Dropped);
        }
        if !states.is_empty() {
            for task in Task::all(&self.project) {
                states.remove(&task.id);
            }
        }
        for id in sessions.iter().flat_map(|session| &session.summary.landed_tasks) {
            states.insert(*id, TaskState::Landed);
        }
        states
    }
}
