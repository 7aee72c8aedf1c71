//! Works out, in the background, what a session has changed.

use std::sync::{Arc, Mutex};

use anyhow::anyhow;

use super::message::ViewMessage;
use super::review::ChangesScope;
use crate::change::Review;
use crate::checkpoints::{NetChange, NetChangeCache};
use crate::log::{ChangeSelection, Timeline};
use crate::project::{self, Project};
use crate::sys::lock;
use crate::tui::effect::{Effect, LatestJob};

#[derive(Default)]
pub struct ChangesLoader {
    /// The changes are loaded only for a session that shows.
    pub is_stale: bool,
    /// The lines were last counted for this many of the session's checkpoints.
    counted_checkpoints: usize,
    loading: LatestJob,
    counting: LatestJob,
    cache: Arc<Mutex<NetChangeCache>>,
}

pub struct LoadedChanges {
    pub asked_for: ChangesScope,
    /// This differs from the scope that was asked for once the main branch has a name.
    pub scope: ChangesScope,
    pub selection: ChangeSelection,
    pub changes: Review,
}

impl ChangesLoader {
    pub fn load(
        &mut self,
        asked_for: ChangesScope,
        timeline: &Timeline,
        project: Project,
    ) -> Effect {
        self.is_stale = false;
        let cache = self.cache.clone();
        let selection = match asked_for {
            ChangesScope::LastTurn => timeline.last_turn(),
            ChangesScope::Session => timeline.whole_session(),
            ChangesScope::Call(call) => ChangeSelection::Call(call),
            ChangesScope::Since(_) | ChangesScope::MainBranch => ChangeSelection::Nothing,
        };
        let checkpoints = timeline.select(selection);
        self.loading.run(move || {
            // git is to be asked about the session's own work tree.
            let project =
                if asked_for.is_of_git() { project.work_tree_at(&project.root) } else { project };
            let scope = with_branch_named(&asked_for, &project);
            let changes = match &scope {
                ChangesScope::Since(branch) => project::changes_since(&project, branch),
                ChangesScope::MainBranch => {
                    Err(anyhow!("there is no main branch here; /diff BRANCH names one"))
                }
                _ => lock(&cache).changes(&project, checkpoints.iter().map(|it| &it.checkpoint)),
            };
            let changes = changes.unwrap_or_else(|error| Review {
                remarks: vec![format!("{error:#}")],
                ..Review::default()
            });
            let loaded = LoadedChanges { asked_for, scope, selection, changes };
            Effect::ToView(ViewMessage::ChangesLoaded(loaded.into()))
        })
    }

    pub fn has_counted(&self, timeline: &Timeline) -> bool {
        self.counted_checkpoints == timeline.all.len()
    }

    pub fn count_lines(&mut self, timeline: &Timeline, project: Project) -> Effect {
        self.counted_checkpoints = timeline.all.len();
        let checkpoints = timeline.all.clone();
        self.counting.run(move || {
            // The Changes pane reports a store that cannot be read.
            let changes = NetChange::of(&project, checkpoints.iter().map(|it| &it.checkpoint))
                .map(NetChange::changes);
            let files = changes.iter().flat_map(|review| &review.files);
            let mut added = 0;
            let mut removed = 0;
            for block in files.filter(|file| !file.is_binary()).flat_map(|file| file.blocks.iter())
            {
                added += block.new.len();
                removed += block.old.len();
            }
            Effect::ToView(ViewMessage::LinesCounted { added, removed })
        })
    }
}

fn with_branch_named(scope: &ChangesScope, project: &Project) -> ChangesScope {
    if *scope == ChangesScope::MainBranch
        && let Some(branch) = project.repository.as_ref().and_then(project::main_branch)
    {
        return ChangesScope::Since(branch);
    }
    scope.clone()
}
