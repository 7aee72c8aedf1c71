//! One session's agent. Its inbox takes requests at any time. The agent itself does one piece of
//! work after another, on a thread of its own, so that its file work holds up no other session.

mod calls;
mod checks;
mod context;
mod diagnostics;
mod files;
mod halt;
mod hooks;
mod inbox;
mod journal;
mod live;
mod model;
mod options;
mod second_reader;
mod shared;
mod subagents;
mod task_start;
mod turn;
mod user;
mod users_line;
mod work;
mod workplace;

use std::sync::Arc;

use anyhow::Result;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::bus::Responder;
use crate::hook::StartCause;
use crate::log::{Log, Outcome};
use crate::protocol::{Activity, Op};
use calls::{Permissions, Toolbox, WayOutSender, WaysOut};
use checks::Checks;
use context::{Guidance, PrefixSources, RepositoryNote, Window};
pub use files::{COMMIT_ARGUMENT, serve_commit};
use files::{Files, JobNotes};
use halt::Halt;
use hooks::Hooks;
use inbox::{Assignment, Inbox, WorkEnding};
use journal::Journal;
pub use live::Live;
pub use model::Model;
use model::{Budget, CurrentModel, ModelClient, SessionSpending};
use options::SessionOptions;
pub use options::{FrontEnd, SessionRole, Settings};
use second_reader::SecondReader;
pub use shared::{Shared, current_config};
pub use turn::ReplySchema;
use user::User;
pub use workplace::Workplace;

pub struct AgentSetup {
    pub shared: Arc<Shared>,
    pub workplace: Workplace,
    pub live: Live,
    pub log: Log,
    pub model: Option<Model>,
    /// A stored session then goes on with the model that it last had, and not with `model`.
    pub follows_logged_model: bool,
    pub role: SessionRole,
    /// A subagent has its parent's.
    pub family: Option<Family>,
}

/// What a session's subagents have in common with it.
#[derive(Clone)]
pub struct Family {
    permissions: Permissions,
    spending: SessionSpending,
    ways_out: WayOutSender,
    job_notes: JobNotes,
}

impl Family {
    /// A task is not asked again about what its starter has been allowed for the session.
    pub fn inherit_rules_from(&self, starter: &Self) {
        self.permissions.inherit_from(&starter.permissions);
    }
}

/// Dropping `inbox` aborts the session's work and closes it.
pub struct AgentHandle {
    pub inbox: UnboundedSender<(Op, Responder)>,
    pub live: Live,
    pub model: CurrentModel,
    pub family: Family,
    pub task: JoinHandle<()>,
}

/// All the parts of a session. Only a turn is lent them all.
struct Agent {
    options: Arc<SessionOptions>,
    shared: Arc<Shared>,
    workplace: Workplace,
    live: Live,
    journal: Journal,
    user: User,
    model: ModelClient,
    permissions: Permissions,
    toolbox: Toolbox,
    hooks: Hooks,
    files: Files,
    checks: Checks,
    reader: SecondReader,
    prefix: PrefixSources,
    guidance: Guidance,
    repository: RepositoryNote,
    window: Window,
    ways_out: WaysOut,
}

pub fn spawn(setup: AgentSetup) -> AgentHandle {
    let AgentSetup { shared, workplace, live, log, model, follows_logged_model, role, family } =
        setup;
    let options = Arc::new(SessionOptions::new(&shared.settings, role));
    let mut ways_out = WaysOut::new(&live);
    let family = match family {
        Some(parents) => Family {
            permissions: parents.permissions.for_subagent(options.named_agent()),
            ..parents
        },
        None => Family {
            permissions: Permissions::new(shared.clone(), live.clone(), &workplace),
            spending: SessionSpending::default(),
            ways_out: ways_out.sender.clone(),
            job_notes: JobNotes::default(),
        },
    };
    ways_out.sender = family.ways_out.clone();
    let permissions = family.permissions.clone();
    let (assignments, assigned) = mpsc::unbounded_channel();
    let (endings, ended) = mpsc::unbounded_channel();
    let (answers, answered) = mpsc::unbounded_channel();
    let (requests, requested) = mpsc::unbounded_channel();
    let inbox = Inbox::new(&shared, &live, &permissions, &workplace, assignments, answers);

    let current = CurrentModel::new(shared.clone(), live.clone(), model);
    let budget = Budget::new(&shared, &options, &live, &family.spending, &workplace.limits);
    let model = ModelClient::new(&shared, &live, current.clone(), budget);
    let hooks = Hooks::new(&shared, &options, &live, &permissions, &workplace.project);
    let toolbox = Toolbox::new(&shared, &live, &permissions, &workplace, &current);
    let files = Files::new(&live, &workplace.project, family.job_notes.clone());
    let checks = Checks {
        shared: shared.clone(),
        live: live.clone(),
        permissions: permissions.clone(),
        toolbox: toolbox.clone(),
        ways_out: family.ways_out.clone(),
        project: workplace.project.clone(),
        checkpoints: files.checkpoints.clone(),
    };
    let reader = SecondReader::new(&shared, &live, &toolbox);
    let agent = Agent {
        journal: Journal::new(log, &shared, &workplace, &live),
        user: User::new(&shared, &live, &hooks, &model, &checks, &reader, answered),
        prefix: PrefixSources::new(&shared, &live, &permissions, &toolbox, &workplace.project),
        guidance: Guidance::new(&shared, &live, &permissions, &workplace.project),
        repository: RepositoryNote::default(),
        window: Window::new(&shared, &options, &live, &model, &hooks),
        live: live.clone(),
        options,
        shared,
        workplace,
        model,
        permissions,
        toolbox,
        hooks,
        files,
        checks,
        reader,
        ways_out,
    };
    let thread = tokio::task::spawn_blocking(move || {
        let serving = agent.serve(follows_logged_model, assigned, endings);
        tokio::runtime::Handle::current().block_on(serving)
    });
    let task = tokio::spawn(inbox.serve(requested, ended, thread));
    AgentHandle { inbox: requests, live, model: current, family, task }
}

impl Agent {
    /// Fails only if the session cannot be opened.
    async fn serve(
        mut self,
        follows_logged_model: bool,
        mut assignments: UnboundedReceiver<Assignment>,
        endings: UnboundedSender<WorkEnding>,
    ) -> Result<()> {
        self.open(follows_logged_model).await?;
        // Without a user, a session may be open only to land a task, so its hooks wait for work.
        if self.options.is_attended && self.workplace.unready_task().is_none() {
            self.start_hooks().await;
        }
        let mut has_worked = false;
        let mut prices = self.shared.prices.subscribe();
        loop {
            let has_log = self.journal.state.format.is_some();
            tokio::select! {
                biased;
                assignment = assignments.recv() => match assignment {
                    Some(Assignment::Work(work, cancel)) => {
                        has_worked = true;
                        self.live.begin(cancel);
                        let ending = self.work(work).await;
                        // A later abort must not reach the hooks that this has left running.
                        self.live.begin(CancellationToken::new());
                        self.call_absent_user(&ending);
                        endings.send(ending).ok();
                    }
                    Some(Assignment::Deferred(deferred, responder)) => {
                        self.live.begin(CancellationToken::new());
                        responder.finish(self.carry_out(deferred).await);
                    }
                    None => break,
                },
                Some(waiting) = self.ways_out.next() => {
                    self.live.begin(CancellationToken::new());
                    let asked = waiting.ask(&mut self.user, &mut self.journal).await;
                    if let Err(Halt::Failed(error)) = asked {
                        self.live.complain(&error);
                    }
                }
                () = self.prefix.changed() => self.prefix.announce_change(&self.journal.state),
                () = self.hooks.news(), if has_worked && has_log => {
                    if let Err(error) = self.hooks.log_finished(&mut self.journal) {
                        self.live.complain(&error);
                    }
                }
                Ok(()) = prices.changed() => {}
            }
            self.model.publish_price(&self.journal.state);
            self.live.show(Activity::Idle);
        }
        if let Err(error) = self.files.record_jobs(&mut self.journal).await {
            self.live.complain(&error);
        }
        self.hooks.end_session(&mut self.journal).await;
        Ok(())
    }

    async fn open(&mut self, follows_logged_model: bool) -> Result<()> {
        self.journal.replay()?;
        match self.journal.close_what_a_crash_left() {
            Err(error) if self.options.is_attended => self.live.complain(&error),
            // With nobody there to see it fail, no prompt may go to a session that is in doubt.
            closed => closed?,
        }
        if !self.options.is_main() {
            // A subagent has been given its parent's prefix, and spends from its parent's budget.
            return Ok(());
        }
        if self.journal.state.format.is_some()
            && let Err(error) = self.files.record_leftovers(&mut self.journal)
        {
            self.live.complain(&error);
        }
        let state = &self.journal.state;
        self.permissions.allow_output_of(state.lineage.iter().chain([self.live.session()]));
        if let Some(first) = state.lineage.first() {
            self.live.set_cache_id(first.clone());
        }
        if self.workplace.task.as_ref().is_some_and(|it| it.is_landed(&self.workplace.project)) {
            self.live.change(|status| status.is_landed = true);
        }
        self.model.budget.spending.start_at(state.spent);
        self.model.current.announce();
        let limits = &self.workplace.limits;
        if *limits != self.shared.settings.front_end.limits {
            self.live.tell(format!(
                "this session keeps its limits: {}; resuming it with --drop-limits lifts them",
                limits.describe()
            ));
        }
        if follows_logged_model
            && let Some(logged) = &state.choice
            && let Err(error) = self.model.current.return_to(logged).await
        {
            self.live.complain(&error);
        }
        self.model.publish_price(state);
        self.prefix.open(state, &mut self.guidance);
        Ok(())
    }

    /// With no terminal, only a hook can say that the work is over.
    fn call_absent_user(&self, ending: &WorkEnding) {
        let goes_on =
            ending.has_yielded || (ending.outcome == Outcome::Ok && self.live.has_queue());
        if !self.live.is_detached() || !self.options.is_main() || goes_on {
            return;
        }
        let name = self.workplace.task.as_ref().map_or("crab", |task| &task.name);
        match &ending.outcome {
            Outcome::Ok => self.hooks.call_user_at_last(format!("{name} has finished")),
            Outcome::Aborted => {}
            other => self.hooks.call_user_at_last(format!("{name} has stopped: {other}")),
        }
    }

    async fn start_hooks(&self) {
        if self.options.is_main() {
            let is_new = self.journal.state.history.len() == 0;
            let cause = if is_new { StartCause::New } else { StartCause::Resumed };
            self.hooks.start_session(cause).await;
        }
    }
}
