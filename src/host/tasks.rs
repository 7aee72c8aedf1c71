//! Starting, landing and removing tasks.

use anyhow::{Context, Result, bail, ensure};

use super::sessions::Sessions;
use crate::agent::{Shared, current_config};
use crate::config::ModelName;
use crate::log::{self, Log, StoredLog};
use crate::project::{Project, Task, name_for};
use crate::protocol::{Deferred, Prompt, SessionId, Work};
use crate::provider::Profile;

const MOST_RACERS: usize = 8;

/// A new task's work tree, and any model of its own.
pub struct Made(Project, Option<ModelName>);

/// Makes a task for each model, or else one with the starter's. If one cannot be made, none is.
/// This blocks.
pub fn create(
    shared: &Shared,
    from: &Project,
    prompt: &str,
    models: Vec<ModelName>,
) -> Result<Vec<Made>> {
    ensure!(models.len() <= MOST_RACERS, "a race takes at most {MOST_RACERS} models");
    let config = current_config(shared);
    models.iter().try_for_each(|model| Profile::of(model, &config).map(drop))?;
    let models =
        if models.is_empty() { vec![None] } else { models.into_iter().map(Some).collect() };
    let mut tasks = Vec::new();
    for model in &models {
        let name = name_for(model.as_ref().map_or(prompt, |model| &model.id));
        match Task::create(&name, from, &shared.settings.home) {
            Ok(task) => tasks.push(task),
            Err(error) => {
                return tasks.iter().try_for_each(|task| task.remove(from)).and(Err(error));
            }
        }
    }
    tasks.iter().zip(models).map(|(task, model)| Ok(Made(task.project(from)?, model))).collect()
}

pub fn start(
    sessions: &mut Sessions,
    shared: &Shared,
    starter: &str,
    prompt: &str,
    made: Vec<Made>,
) -> Result<Vec<SessionId>> {
    let begin = |Made(project, model)| {
        let id = sessions.open_in(project, starter, model)?;
        let prompt = Work::Prompt(Prompt::typed(prompt.into()));
        sessions.send(&id, prompt.into(), shared.bus.publisher(&id).own_responder());
        Ok(id)
    };
    made.into_iter().map(begin).collect()
}

/// Returns the session that reviews the landing.
pub async fn land(
    sessions: &mut Sessions,
    shared: &Shared,
    session: &str,
    into: Vec<SessionId>,
) -> Result<SessionId> {
    let task = sessions.task_of(session).await?;
    ensure!(
        !sessions.is_at_work_in(&task),
        "the task {} is still working; let it finish or abort it first",
        task.name
    );
    let receiver = task.receiver(&shared.settings.project)?;
    // The task's own session must be open, to be sent any comments.
    let task_session =
        sessions.open(Some(session.into()), into.first().map_or(session, |id| id)).await?;
    let is_suitable = |id: &SessionId| {
        sessions.is_open(id)
            && log::parent_of(id).is_none()
            && sessions.workplace_of(id).project.root == receiver.root
    };
    let id = match into.into_iter().find(is_suitable) {
        Some(id) => id,
        None => sessions.open_in(receiver, session, None)?,
    };
    sessions.send(
        &id,
        Deferred::Land { task, task_session }.into(),
        shared.bus.publisher(&id).own_responder(),
    );
    Ok(id)
}

pub fn task_of(log: &StoredLog) -> Result<Task> {
    log::task_of(&log.path).with_context(|| {
        format!("the session {} is no task; /task and --worktree start one", log.id)
    })
}

/// Fails if another crab is working in the task.
pub fn remove_task(task: &Task, project: &Project) -> Result<()> {
    let is_in_use =
        |log: &StoredLog| Log::is_held(&log.path) && log::task_of(&log.path).as_ref() == Some(task);
    if let Some(log) = log::list(&project.sessions_folder()).into_iter().find(is_in_use) {
        bail!("the session {} is open in another crab; quit that one first", log.id);
    }
    task.remove(project)
}
