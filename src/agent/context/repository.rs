//! The note that says which changes are not the model's. No request waits for a slow git.

use std::collections::HashSet;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{MaybeDone, maybe_done};
use tokio::task::{JoinHandle, spawn_blocking};

use crate::agent::calls::Permissions;
use crate::log::Replay;
use crate::project::Project;
use crate::text::first_few;

/// In most repositories git has answered by now, and the note goes with the first prompt.
const SHORT_WAIT: Duration = Duration::from_millis(100);
/// With this set, the note's place does not depend on the machine's load.
const WAITED_FOR_BY_TESTS: &str = "CRAB_TEST_WAIT_FOR_GIT";
const MOST_NAMED_FILES: usize = 20;

/// This is the branch, and the files with changes.
type GitStatus = Option<(Option<String>, Vec<String>)>;

#[derive(Default)]
pub struct RepositoryNote {
    asking: Option<MaybeDone<JoinHandle<GitStatus>>>,
}

impl RepositoryNote {
    /// Asks git, if this is the session's first prompt.
    pub async fn ask(&mut self, project: &Project, state: &Replay) {
        let is_first = state.timeline.prompts.is_empty() && state.timeline.all.is_empty();
        let Some(repository) = project.repository.clone().filter(|_| is_first) else { return };
        let asking = self.asking.insert(maybe_done(spawn_blocking(move || repository.status())));
        if std::env::var_os(WAITED_FOR_BY_TESTS).is_some_and(|it| !it.is_empty()) {
            asking.await;
        } else {
            tokio::time::timeout(SHORT_WAIT, asking).await.ok();
        }
    }

    /// Returns the note once git has answered. The model may have changed files by then.
    pub fn take(
        &mut self,
        project: &Project,
        state: &Replay,
        permissions: &Permissions,
    ) -> Option<String> {
        self.asking.as_mut()?.now_or_never()?;
        let MaybeDone::Done(answer) = self.asking.take()? else { return None };
        let (branch, mut changed) = answer.ok()??;
        let own = state.timeline.all.iter().flat_map(|changes| &changes.checkpoint.files);
        let own: HashSet<&String> = own.map(|file| &file.path).collect();
        let unreadable = permissions.gate().unreadable();
        changed.retain(|path| {
            !own.contains(path) && unreadable.covering(&project.root.join(path)).is_none()
        });
        let mut text = format!("Git branch: {}.", branch.as_deref().unwrap_or("none"));
        if !changed.is_empty() {
            text += " Uncommitted before this session: ";
            text += &first_few(&changed, MOST_NAMED_FILES);
        }
        Some(text)
    }
}
