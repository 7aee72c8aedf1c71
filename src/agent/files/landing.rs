//! Lands a task's changes in this session's work tree.

use anyhow::{Result, ensure};
use tokio::task::spawn_blocking;

use super::Recorder;
use crate::agent::session::Session;
use crate::agent::user::comments_as_prompt;
use crate::change::{Marks, Review};
use crate::checkpoints::Checkpoint;
use crate::log::{Body, ChangeCause, Changes, LANDING_TOPIC};
use crate::project::{Landing, Task};
use crate::protocol::{Prompt, Purpose, SessionId, Work};
use crate::text::figures::plural;
use crate::text::first_few;

const MOST_NAMED_FILES: usize = 20;

pub async fn land(
    session: &mut Session,
    recorder: &mut Recorder,
    task: Task,
    task_session: SessionId,
) -> Result<()> {
    session.workplace.check()?;
    let (name, project) = (task.name.clone(), session.workplace.project.clone());
    let comparing = spawn_blocking(move || Landing::of(&task, &project));
    let Some(landing) = session.cancel.run_until_cancelled(comparing).await else { return Ok(()) };
    let (landing, project) = (landing??, session.workplace.project.clone());
    let Some(review) = decide(session, landing.review.clone(), &name).await? else { return Ok(()) };
    if let Some(comments) = comments_as_prompt(&Marks::of(&review), &session.shared.secrets) {
        session.shared.host.send(&task_session, Work::Prompt(Prompt::typed(comments)));
        session.publisher.tell(format!("your comments have gone to the task {name}"));
    }
    // A landing from the shell has a session to itself, with no prompt to be named after.
    if !session.shared.settings.attended {
        session.journal.record(Body::Title { text: format!("Landed {name}") })?;
    }
    let landed = Some(landing.landed(task_session).into());
    let template =
        Changes { landed, ..Changes::new(ChangeCause::Land, Checkpoint::default(), &project) };
    let (written, _) = recorder.write_accepted(session, &review, template).await?;
    landing.note(&review, &written, &project)?;
    let mut files: Vec<&str> = written.files.iter().map(String::as_str).collect();
    files.sort();
    if files.is_empty() {
        session.publisher.tell(format!("nothing of {name} is landed"));
    } else {
        let (count, names) =
            (plural(files.len() as u64, "file"), first_few(&files, MOST_NAMED_FILES));
        let text = format!(
            "landed {count} from {name}, uncommitted: {names}\nThe user brought these in from another agent. Read them before you rely on them."
        );
        session.journal.record(Body::Note { topic: LANDING_TOPIC.into(), text })?;
    }
    let conflicts: Vec<&str> = review
        .files
        .iter()
        .filter(|file| file.has_conflict())
        .map(|file| &*file.location.shown)
        .collect();
    if !conflicts.is_empty() {
        let names = first_few(&conflicts, MOST_NAMED_FILES);
        session.publisher.warn(format!("not landed, because of a conflict: hunks of {names}. Land again, and edit those to merge them"));
    }
    let failures: Vec<String> =
        written.failures.iter().map(|(_, error)| format!("{error:#}")).collect();
    ensure!(
        failures.is_empty(),
        "{}; landing again brings the rest",
        first_few(&failures, MOST_NAMED_FILES)
    );
    Ok(())
}

/// Returns `None` if there is nothing to decide, or the user aborts.
async fn decide(session: &mut Session, mut review: Review, name: &str) -> Result<Option<Review>> {
    if !session.shared.settings.attended {
        let conflicts = review.files.iter().filter(|file| file.has_conflict());
        let conflicts =
            conflicts.map(|file| format!("{} has changed here too", file.location.shown));
        let conflicts = first_few(&conflicts.collect::<Vec<_>>(), MOST_NAMED_FILES);
        ensure!(
            conflicts.is_empty(),
            "nothing is landed, because of a conflict: {conflicts}. /land in the workbench lets you decide by hunk"
        );
    }
    let is_reviewed = session.shared.settings.attended && !review.files.is_empty();
    if !is_reviewed && !review.remarks.is_empty() {
        session.publisher.warn(first_few(&review.remarks, MOST_NAMED_FILES));
    }
    if review.files.is_empty() {
        session.publisher.tell(format!("the task {name} has nothing to land"));
        return Ok(None);
    }
    if session.shared.settings.attended {
        return session.review(Purpose::Land(name.into()), review).await;
    }
    review.decide_rest(true);
    Ok(Some(review))
}
