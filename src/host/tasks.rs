//! Starting, landing and removing tasks.

use anyhow::{Context, Result, ensure};
use tokio::runtime::Handle;

use super::{Host, Next};
use crate::agent::{Shared, current_config};
use crate::bus::Responder;
use crate::config::{Mode, ModelName};
use crate::log::{self, Log, StoredLog};
use crate::project::{DropCheck, Dropped, Project, Task, name_for};
use crate::protocol::{Deferred, LandingOrder, Prompt, Reply, SessionId, TaskOrder, Work};
use crate::provider::Profile;

const MOST_RACERS: usize = 8;

pub struct CreatedTask {
    work_tree: Project,
    /// With none, it has its starter's.
    model: Option<ModelName>,
    /// This session has been made for it, with its starter's conversation.
    handed_off: Option<SessionId>,
}

impl Host {
    pub(super) fn create_tasks(
        &mut self,
        order: TaskOrder,
        starter: SessionId,
        responder: Responder,
    ) {
        let shared = self.shared.clone();
        let from = self.sessions.workplace_of(&starter).project;
        self.background.spawn_blocking(move || match create(&shared, &from, &order, &starter) {
            Ok(created) => Next::Start { created, starter, order, responder },
            Err(error) => Next::reply(responder, Err(error)),
        });
    }

    pub(super) fn start_tasks(
        &mut self,
        created: Vec<CreatedTask>,
        starter: &str,
        order: &TaskOrder,
    ) -> Result<Vec<SessionId>> {
        let mode = order.mode.unwrap_or(match self.sessions.status_like(starter).mode {
            // Its landing is its review.
            Mode::Ask => Mode::Edits,
            Mode::Plan if order.takes_conversation => Mode::Edits,
            other => other,
        });
        let mut started = Vec::new();
        for CreatedTask { work_tree, model, handed_off } in created {
            let stored = handed_off.map(|id| Log::open(&work_tree.log_of(&id))).transpose()?;
            let id = self.sessions.open_in(work_tree, starter, model, mode, stored)?;
            self.sessions.pass_on_rules(starter, &id);
            self.sessions.send_own(&id, Work::Prompt(Prompt::typed(order.prompt.clone())));
            started.push(id);
        }
        Ok(started)
    }

    /// The reply names the session that reviews the landing. It goes first, so that a client has
    /// joined that session before it says anything.
    pub(super) async fn land(
        &mut self,
        session: &str,
        into: Vec<SessionId>,
        mode: Mode,
        wants_reader: bool,
        responder: Responder,
    ) {
        match self.open_for_landing(session, into, mode).await {
            Ok((id, task, task_session)) => {
                let landing =
                    self.shared.bus.publisher(&id).own_responder().also_for(&task_session);
                responder.reply(Ok(Reply::Opened(id.clone())));
                if let Some(live) = self.sessions.live_of(&id).filter(|live| live.is_busy()) {
                    live.tell(format!("the review of {} comes when this turn ends", task.name));
                }
                let order = LandingOrder {
                    task,
                    task_session,
                    is_forced: false,
                    message: None,
                    wants_reader,
                };
                self.sessions.send(&id, Deferred::Land(order.into()).into(), landing);
            }
            Err(error) => responder.reply(Err(error)),
        }
    }

    /// Returns the session that is to land the task, the task, and the task's session.
    async fn open_for_landing(
        &mut self,
        session: &str,
        into: Vec<SessionId>,
        mode: Mode,
    ) -> Result<(SessionId, Task, SessionId)> {
        let sessions = &mut self.sessions;
        let task = sessions.task_of(session).await?;
        ensure!(
            !sessions.is_at_work_in(&task),
            "the task {} is still working; let it finish or abort it first",
            task.name
        );
        let receiver = task.receiver(&self.shared.settings.project)?;
        // The task's own session must be open, to be sent any comments.
        let like = into.first().map_or(session, |id| id);
        let task_session = sessions.open(Some(session.into()), like).await?;
        let is_suitable = |id: &SessionId| {
            sessions.is_open(id)
                && log::parent_of(id).is_none()
                && sessions.workplace_of(id).project.root == receiver.root
        };
        let id = match into.into_iter().find(is_suitable) {
            Some(id) => id,
            // What the task may do in its own tree is no leave for the user's.
            None => sessions.open_in(receiver, session, None, mode, None)?,
        };
        Ok((id, task, task_session))
    }

    /// Goes on to drop the session's task, unless that would lose work.
    pub(super) async fn check_drop(
        &mut self,
        session: SessionId,
        is_forced: bool,
        responder: Responder,
    ) {
        let task = match self.sessions.task_of(&session).await {
            Ok(task) => task,
            Err(error) => {
                responder.reply(Err(error));
                return;
            }
        };
        let name = task.name.clone();
        let project = self.shared.settings.project.clone();
        if is_forced {
            self.background.spawn_blocking(move || {
                let dropped = task.prepare_forced_drop(&project);
                Next::Drop(task, dropped, responder)
            });
            return;
        }
        if self.sessions.is_at_work_in(&task) {
            responder.reply(Ok(Reply::Unlanded { session, name, loss: "work under way".into() }));
            return;
        }
        self.background.spawn_blocking(move || match task.prepare_drop(&project) {
            Ok(DropCheck::Safe(dropped)) => Next::Drop(task, dropped, responder),
            Ok(DropCheck::Loses(loss)) => {
                Next::reply(responder, Ok(Reply::Unlanded { session, name, loss }))
            }
            Err(error) => Next::reply(responder, Err(error)),
        });
    }

    pub(super) fn drop_task(&mut self, task: Task, dropped: Dropped, responder: Responder) {
        self.shared.servers.leave(&task.root);
        let vacated = self.sessions.vacate(&task);
        let project = self.shared.settings.project.clone();
        self.change_off_thread(responder, move || {
            Handle::current().block_on(vacated);
            remove_task(&task, &project)?;
            Ok(Reply::Dropped(dropped))
        });
    }
}

/// Makes a task for each model, or else one with the starter's. If one cannot be made, none is.
fn create(
    shared: &Shared,
    from: &Project,
    TaskOrder { prompt, models, name, takes_conversation, .. }: &TaskOrder,
    starter: &str,
) -> Result<Vec<CreatedTask>> {
    ensure!(models.len() <= MOST_RACERS, "a race takes at most {MOST_RACERS} models");
    let config = current_config(shared);
    for model in models {
        Profile::of(model, &config)?;
    }
    let mut models: Vec<Option<ModelName>> = models.iter().cloned().map(Some).collect();
    if models.is_empty() {
        models.push(None);
    }
    let mut tasks: Vec<Task> = Vec::new();
    for model in &models {
        let source = model.as_ref().map_or(prompt, |model| &model.id);
        let name = name.clone().unwrap_or_else(|| name_for(source));
        match Task::create(&name, from, &shared.settings.home) {
            Ok(task) => tasks.push(task),
            Err(error) => {
                for task in &tasks {
                    task.remove(from)?;
                }
                return Err(error);
            }
        }
    }
    let mut created = Vec::new();
    for (task, model) in tasks.iter().zip(models) {
        let work_tree = task.project(from)?;
        let log = from.log_of(starter);
        let mut handed_off = None;
        if *takes_conversation && log.exists() {
            let title = shared.secrets.mask(prompt);
            let copied = log::hand_off(&log, &work_tree.work_tree, task, title);
            handed_off = Some(copied.inspect_err(|_| drop(task.remove(from)))?);
        }
        created.push(CreatedTask { work_tree, model, handed_off });
    }
    Ok(created)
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
    ensure!(
        !log::list(&project.sessions_folder()).iter().any(is_in_use),
        "the task {} is open in another crab; /drop it in a workbench, or quit that crab first",
        task.name
    );
    task.remove(project)
}
