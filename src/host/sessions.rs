//! The sessions that are open and the work trees that they are in, and opening and closing them.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::future::join_all;
use tokio::task::JoinHandle;

use super::tasks::task_of;
use crate::agent::{
    self, AgentHandle, AgentSetup, Family, Live, Model, SessionRole, Shared, Workplace,
    current_config,
};
use crate::bus::{Bus, Responder};
use crate::config::{Config, Limits, Mode, ModelName};
use crate::log::{self, Log, LogContents, StoredLog};
use crate::project::{Project, Task, TaskSettings, Unseen};
use crate::protocol::{Deferred, Op, SessionId, Status, Unsent};
use crate::provider::Connection;
use crate::setup::NamedAgent;

/// Requests are not routed while the host waits for a session to let go of its log.
const CLOSING_WAIT: Duration = Duration::from_secs(2);

pub struct Sessions {
    shared: Arc<Shared>,
    /// The host started in the first of these.
    workplaces: Vec<Workplace>,
    open: HashMap<SessionId, (AgentHandle, Workplace)>,
    /// These have been told to close, and may still hold their logs.
    closing: HashMap<SessionId, JoinHandle<()>>,
    /// A session that is opened like one that has closed gets this model.
    last_model: Option<Model>,
    is_detached: bool,
}

/// A session that front ends have been told of, and whose agent has yet to start.
pub struct Announced {
    log: Log,
    workplace: Workplace,
    live: Live,
    model: Option<Model>,
}

/// The end of a log is published before anything else is done, since a long one takes a while to
/// replay.
pub fn announce(
    bus: &Bus,
    config: &Config,
    workplace: &Workplace,
    stored: Option<(Log, LogContents)>,
    model: Option<Model>,
    status: Status,
) -> Announced {
    let Workplace { project, task, sandbox, limits, .. } = workplace;
    let (log, tail) =
        stored.unwrap_or_else(|| (Log::new(&project.sessions_folder()), LogContents::default()));
    let is_forced = limits.confining(config).sandbox.is_forced();
    let summary = sandbox.summary(sandbox.enforcement(false));
    let status = Status {
        cwd: project.cwd.clone(),
        root: project.root.clone(),
        task: task.clone().map(Arc::new),
        model: model.as_ref().map(Model::facts),
        sandbox: summary.or(is_forced.then_some("sandbox")).map(String::from),
        is_sandbox_forced: is_forced,
        budget: limits.budget_usd,
        ..status
    };
    let live = Live::new(bus.open(&log, &tail, status.clone()), status);
    Announced { live, workplace: workplace.clone(), log, model }
}

impl Announced {
    pub fn id(&self) -> SessionId {
        self.log.id.clone()
    }
}

impl Sessions {
    pub fn new(shared: Arc<Shared>, workplace: Workplace, model: Option<Model>) -> Self {
        Self {
            shared,
            workplaces: vec![workplace],
            open: HashMap::new(),
            closing: HashMap::new(),
            last_model: model,
            is_detached: false,
        }
    }

    pub fn is_open(&self, id: &str) -> bool {
        self.live_of(id).is_some()
    }

    pub fn is_busy(&self, id: &str) -> bool {
        self.live_of(id).is_some_and(Live::is_busy)
    }

    pub fn is_at_work_in(&self, task: &Task) -> bool {
        self.open
            .iter()
            .any(|(id, (_, workplace))| workplace.project.root == task.root && self.is_busy(id))
    }

    /// Returns `None` unless the session is open.
    pub fn live_of(&self, id: &str) -> Option<&Live> {
        let (handle, _) = self.open.get(id)?;
        (!handle.inbox.is_closed()).then_some(&handle.live)
    }

    /// Returns the open sessions that are no subagents.
    pub fn main_ones(&self) -> Vec<Live> {
        let main = self.open.keys().filter(|id| log::parent_of(id).is_none());
        main.filter_map(|id| self.live_of(id)).cloned().collect()
    }

    pub fn detach(&mut self) {
        self.is_detached = true;
        for (handle, _) in self.open.values() {
            handle.live.change(|status| status.is_detached = true);
        }
    }

    pub fn interrupt(&self) {
        for live in self.main_ones() {
            live.interrupt();
        }
    }

    pub fn pass_on_rules(&self, starter: &str, task: &str) {
        if let Some(((starter, _), (task, _))) = self.open.get(starter).zip(self.open.get(task)) {
            task.family.inherit_rules_from(&starter.family);
        }
    }

    /// A task comes back with these, in whichever crab opens it next.
    pub fn keep_task_settings(&self, id: &str) -> Result<()> {
        let Some((handle, Workplace { task: Some(task), project, limits, .. })) = self.open.get(id)
        else {
            return Ok(());
        };
        task.keep_settings(
            &TaskSettings { mode: handle.live.mode(), limits: limits.clone() },
            project,
        )
    }

    /// A session that is not open counts as being in the work tree that the host started in.
    pub fn workplace_of(&self, id: &str) -> Workplace {
        self.open.get(id).map_or(&self.workplaces[0], |(_, workplace)| workplace).clone()
    }

    pub async fn task_of(&mut self, id: &str) -> Result<Task> {
        match self.open.get(id) {
            Some((_, workplace)) => {
                workplace.task.clone().context("this session is no task; /task PROMPT starts one")
            }
            None => task_of(&self.stored_log(id).await?),
        }
    }

    /// A request for a session that is not open is dropped, and its responder then says so.
    pub fn send(&self, id: &str, op: Op, responder: Responder) {
        if let Some((handle, _)) = self.open.get(id) {
            handle.inbox.send((op, responder)).ok();
        }
    }

    /// Sends a request of crab's own, of which the user hears only if it fails.
    pub fn send_own(&self, id: &str, op: impl Into<Op>) {
        self.send(id, op.into(), self.shared.bus.publisher(id).own_responder());
    }

    /// Opens a stored session or a new one, with the mode and the model of the session `like`.
    pub async fn open(&mut self, stored: Option<SessionId>, like: &str) -> Result<SessionId> {
        let here = self.shared.settings.project.clone();
        let Some(id) = stored else {
            let own = self.open.get(like).map(|(_, it)| it).filter(|it| it.check().is_ok());
            return self.open_in(
                own.map_or_else(|| self.home_project(), |it| it.project.clone()),
                like,
                None,
                self.status_like(like).mode,
                None,
            );
        };
        if self.is_open(&id) {
            return Ok(id);
        }
        ensure!(
            log::parent_of(&id).is_none(),
            "that is a subagent's session; fork it to go on with it"
        );
        let log = self.stored_log(&id).await?.path;
        let log::Standing { task, mut limits, .. } = log::Standing::of(&log);
        let project = task.map_or_else(|| Ok(self.home_project()), |task| task.project(&here))?;
        let mut status = self.status_like(like);
        if let Some(kept) = Task::at(&project).and_then(|task| task.settings(&project)) {
            limits = limits.on_top_of(kept.limits);
            status.mode = kept.mode;
        }
        let limits = self.shared.settings.front_end.limits.on_top_of(limits);
        let workplace = self.workplace_at(project, limits)?;
        let stored = Log::open(&log)?;
        let announced = announce(
            &self.shared.bus,
            &self.shared.settings.config,
            &workplace,
            Some(stored),
            self.model_of(like),
            status,
        );
        Ok(self.start(announced, true, None))
    }

    /// Opens a new or a handed-off session in a work tree, with the limits of `like`. With a model
    /// of its own, it never falls back on that of `like`.
    pub fn open_in(
        &mut self,
        project: Project,
        like: &str,
        model: Option<ModelName>,
        mode: Mode,
        stored: Option<(Log, LogContents)>,
    ) -> Result<SessionId> {
        let workplace = self.workplace_at(project, self.workplace_of(like).limits)?;
        let inherited = self.model_of(like).filter(|_| model.is_none());
        let id = self.start(
            announce(
                &self.shared.bus,
                &self.shared.settings.config,
                &workplace,
                stored,
                inherited,
                Status { mode, ..self.status_like(like) },
            ),
            false,
            None,
        );
        self.set_model(&id, model);
        Ok(id)
    }

    pub fn open_subagent(
        &mut self,
        parent: &str,
        name: Option<String>,
        model: Option<ModelName>,
    ) -> Result<SessionId> {
        let (handle, workplace) = self.open.get(parent).context("the parent session has closed")?;
        let mut agent = None;
        if let Some(name) = &name {
            let agents = self.shared.survey(&workplace.project).agents();
            let found = agents.into_iter().find(|agent| agent.name == *name);
            agent = Some(found.with_context(|| format!("there is no agent `{name}`"))?);
        }
        let parents_model = handle.model.get()?;
        let usual = &parents_model.profile().name;
        let mut own_model = model.filter(|model| model != usual);
        if let Some(model) = &own_model {
            // The session would otherwise only say that it has no model.
            Connection::open(model, &current_config(&self.shared), &self.shared.settings.home)?;
        }
        if let Some(wanted) = agent.as_ref().and_then(|agent| agent.model.as_ref()) {
            match self.shared.settings.config.model_like(wanted, &usual.provider) {
                Some(model) => own_model = Some(model).filter(|model| model != usual),
                None => handle.live.warn(format!(
                    "the agent asks for the model {wanted}, which {} does not offer, \
                     so it runs on {usual}",
                    usual.provider
                )),
            }
        }
        let inherited = own_model.is_none().then_some(parents_model);
        let status =
            Status { agent_name: Some(name.unwrap_or_default()), ..self.status_like(parent) };
        let log = Log::of_subagent(parent, &workplace.project.sessions_folder());
        let stored = Some((log, LogContents::default()));
        let announced = announce(
            &self.shared.bus,
            &self.shared.settings.config,
            workplace,
            stored,
            inherited,
            status,
        );
        announced.live.set_prefix(handle.live.prefix());
        announced.live.set_cache_id(handle.live.cache_id());
        let id = self.start(announced, false, Some((handle.family.clone(), agent)));
        self.set_model(&id, own_model);
        Ok(id)
    }

    pub fn start(
        &mut self,
        announced: Announced,
        follows_logged_model: bool,
        parent: Option<(Family, Option<NamedAgent>)>,
    ) -> SessionId {
        let id = announced.id();
        let Announced { log, workplace, live, model } = announced;
        let (family, agent) = parent.unzip();
        let handle = agent::spawn(AgentSetup {
            shared: self.shared.clone(),
            workplace: workplace.clone(),
            live,
            log,
            model,
            follows_logged_model,
            role: agent.map_or(SessionRole::Main, SessionRole::Subagent),
            family,
        });
        let live = handle.live.clone();
        if self.shared.settings.front_end.goes_on {
            live.keep(Unsent { texts: Unseen::take(&workplace.project.store, &id), marks: None });
        }
        self.open.insert(id.clone(), (handle, workplace));
        if log::parent_of(&id).is_none()
            && let Err(error) = self.keep_task_settings(&id)
        {
            live.complain(&error);
        }
        id
    }

    pub fn close(&mut self, id: &str) {
        self.closing.retain(|_, task| !task.is_finished());
        if let Some((id, (handle, _))) = self.open.remove_entry(id) {
            self.last_model = handle.model.get().ok().or(self.last_model.take());
            self.closing.insert(id, handle.task);
        }
    }

    /// Closes the sessions in a task's work tree. The future ends once they and their jobs have
    /// gone.
    pub fn vacate(&mut self, task: &Task) -> impl Future<Output = ()> + use<> {
        let inside =
            self.open.iter().filter(|(_, (_, workplace))| workplace.project.root == task.root);
        let ids: Vec<SessionId> = inside.map(|(id, _)| id.clone()).collect();
        let mut close = |id: &SessionId| {
            self.close(id);
            self.closing.remove(id)
        };
        let closing: Vec<_> = ids.iter().filter_map(&mut close).collect();
        let workplace = self.workplaces.iter().find(|it| it.task.as_ref() == Some(task)).cloned();
        async move {
            join_all(closing).await;
            join_all(workplace.iter().map(|workplace| workplace.stop_commands())).await;
        }
    }

    /// Finds a session's log, once any agent that is closing has let go of it.
    pub async fn stored_log(&mut self, id: &str) -> Result<StoredLog> {
        if let Some(task) = self.closing.get_mut(id) {
            tokio::time::timeout(CLOSING_WAIT, task)
                .await
                .ok()
                .context("that session is still closing")?
                .ok();
            self.closing.remove(id);
        }
        log::find(&self.shared.settings.project, Some(id))
    }

    pub async fn close_all(&mut self) {
        self.closing.extend(self.open.drain().map(|(id, (handle, _))| (id, handle.task)));
        join_all(self.closing.drain().map(|(_, task)| task)).await;
    }

    pub async fn stop_jobs(&self) {
        join_all(self.workplaces.iter().map(|workplace| workplace.stop_commands())).await;
    }

    /// Returns the folder that crab was started in or, if that was a task's and has gone, the main
    /// work tree.
    fn home_project(&self) -> Project {
        let project = &self.shared.settings.project;
        if project.root.join(".git").exists() || project.root == project.main_root {
            project.clone()
        } else {
            project.work_tree_at(&project.main_root)
        }
    }

    fn workplace_at(&mut self, project: Project, limits: Limits) -> Result<Workplace> {
        let new = Workplace::new(project, &self.shared.settings.config, limits)?;
        let key = |it: &Workplace| -> (PathBuf, Option<Task>) {
            (it.project.root.clone(), it.task.clone())
        };
        if let Some(known) = self.workplaces.iter().find(|known| key(known) == key(&new)) {
            return Ok(Workplace { limits: new.limits, ..known.clone() });
        }
        self.workplaces.push(new.clone());
        Ok(new)
    }

    pub fn status_like(&self, id: &str) -> Status {
        let mode = self.live_of(id).map_or(self.shared.settings.config.mode, Live::mode);
        Status { mode, is_detached: self.is_detached, ..Status::default() }
    }

    fn model_of(&self, id: &str) -> Option<Model> {
        self.open.get(id).map_or(self.last_model.clone(), |(handle, _)| handle.model.get().ok())
    }

    fn set_model(&self, id: &str, model: Option<ModelName>) {
        if let Some(model) = model {
            self.send_own(id, Deferred::SetModel(model));
        }
    }
}
