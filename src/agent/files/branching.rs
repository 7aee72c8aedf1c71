//! Commits a task's whole change in its own work tree, and gives that a branch of the user's.

use anyhow::Result;

use super::commit_process;
use crate::agent::halt::{Flow, Halt};
use crate::agent::journal::Journal;
use crate::agent::live::Live;
use crate::agent::shared::Shared;
use crate::checkpoints::CheckpointStore;
use crate::commit::{Order, PendingCommit};
use crate::log::{Body, Commit};
use crate::project::{Project, Repository, Task, WholeChange};
use crate::protocol::Activity;
use crate::text::first_few;
use crate::text::printable::printable;

const MOST_NAMED_FILES: usize = 20;

struct Prepared {
    change: WholeChange,
    /// There is none if the agent has committed it all.
    order: Option<Order>,
    left_out: Vec<String>,
}

/// Returns whether the branch has all of the task's work.
pub async fn keep(
    task: &Task,
    message: String,
    shared: &Shared,
    live: &Live,
    journal: &mut Journal,
) -> Flow<bool> {
    live.show(Activity::Committing);
    let project = shared.settings.project.clone();
    let subject = message.clone();
    let own_task = task.clone();
    let Prepared { change, order, left_out } =
        live.off_thread(move || prepare(&own_task, &project, &message)).await??;
    if let Some(order) = order {
        let launcher = shared.launcher(&change.own);
        let report = commit_process::run(&order, &launcher, &live.cancel_token()).await?;
        for warning in &report.warnings {
            live.warn(warning);
        }
        if report.commit.is_none() {
            let output = printable(&report.output);
            return Err(Halt::failed(format!(
                "there is no branch, as the commit failed:\n{output}"
            )));
        }
    }
    let branch = task.start_branch(&change, left_out.is_empty())?;
    let commit = change.own.repository.as_ref().and_then(Repository::head).unwrap_or_default();
    let files = change.review.files.iter().map(|file| change.own.name_of(&file.location.path));
    let commit =
        Commit { commit, message: subject, files: files.collect(), branch_of: Some(task.id) };
    journal.record(Body::Commit(commit.into()))?;
    if left_out.is_empty() {
        live.tell(format!("the task {} is now the branch {branch}", task.name));
    } else {
        let named = first_few(&left_out, MOST_NAMED_FILES);
        live.warn(format!("the branch {branch} lacks some work, so the task stays: {named}"));
    }
    Ok(left_out.is_empty())
}

fn prepare(task: &Task, project: &Project, message: &str) -> Result<Prepared> {
    let change = task.whole_change(project)?;
    let checkpoint = CheckpointStore::new(change.own.clone()).save(&change.review)?;
    let pending = PendingCommit::of(&change.own, [&checkpoint].into_iter())?;
    let mut review = pending.review.clone();
    review.decide_rest(true);
    let mut left_out = [change.review.remarks.clone(), review.remarks.clone()].concat();
    for name in review.conflicted_names() {
        left_out.push(format!("{name} builds on edits that you have not committed"));
    }
    let has_any = review.hunks().any(|hunk| hunk.accepted == Some(true));
    let order = has_any.then(|| pending.order(&review, message)).transpose()?;
    Ok(Prepared { change, order, left_out })
}
