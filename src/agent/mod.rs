//! One session's agent. Its inbox takes requests at any time. The agent itself does one piece of work
//! after another, on a thread of its own, so that its file work holds up no other session.

mod calls;
mod context;
mod diagnostics;
mod files;
mod hooks;
mod inbox;
mod journal;
mod model;
mod permissions;
mod session;
mod shared;
mod subagents;
mod turn;
mod user;
mod workplace;

use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, bail, ensure};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::bus::{Publisher, Responder};
use crate::gate::scripts_of;
use crate::hook::StartCause;
use crate::log::{Body, Log, Outcome, ShellLine};
use crate::output::Output;
use crate::project::Stage;
use crate::protocol::{Activity, Chore, Op, Work};
use crate::setup::NamedAgent;
use crate::shell::ShellCommand;
use crate::sys::lock;
use crate::tools::Action;
use context::{PrefixSources, Trigger, Window};
pub use files::commit_process::{COMMIT_ARGUMENT, serve_commit};
use files::{Committer, Recorder, Restorer, UndoOffers};
use hooks::Hooks;
use inbox::{Assignment, Ending, Inbox};
use journal::Journal;
pub use model::Model;
use model::{Budget, Caller, CurrentModel, Purse};
use permissions::Permissions;
use session::Session;
pub use shared::{Settings, Shared, Terms, current_config};
pub use turn::ReplySchema;
use turn::Turn;
use user::Questions;
pub use workplace::Workplace;

pub struct Setup {
    pub shared: Arc<Shared>,
    pub workplace: Workplace,
    pub publisher: Publisher,
    pub log: Log,
    pub model: Option<Model>,
    /// A stored session then goes on with the model that it last had, and not with `model`.
    pub follows_logged_model: bool,
    /// A subagent has its parent's family, and perhaps a name.
    pub parent: Option<(Family, Option<NamedAgent>)>,
}

/// What a session's subagents have in common with it.
#[derive(Clone)]
pub struct Family {
    permissions: Permissions,
    purse: Purse,
}

/// Dropping `inbox` aborts the session's work and closes it.
pub struct Handle {
    pub inbox: mpsc::UnboundedSender<(Op, Responder)>,
    pub model: CurrentModel,
    pub family: Family,
    pub task: JoinHandle<()>,
}

struct Agent {
    session: Session,
    sources: PrefixSources,
    window: Window,
    recorder: Recorder,
    undo_offers: UndoOffers,
    /// The inbox aborts the chore under way through this.
    chore: Arc<Mutex<CancellationToken>>,
}

pub fn spawn(setup: Setup) -> Handle {
    let Setup { shared, workplace, publisher, log, model, follows_logged_model, parent } = setup;
    let model = CurrentModel::new(shared.clone(), publisher.clone(), model);
    let Family { permissions, purse } = match &parent {
        Some((family, agent)) => Family {
            permissions: family.permissions.for_subagent(agent.as_ref()),
            ..family.clone()
        },
        None => Family {
            permissions: Permissions::new(shared.clone(), publisher.clone(), &workplace),
            purse: Purse::default(),
        },
    };
    let family = Family { permissions: permissions.clone(), purse: purse.clone() };
    let (assignments, assigned) = mpsc::unbounded_channel();
    let (endings, ended) = mpsc::unbounded_channel();
    let (answers, answered) = mpsc::unbounded_channel();
    let inbox = Inbox::new(&shared, &publisher, &permissions, &workplace, assignments, answers);
    let hooks = Hooks::new(&shared, &publisher, &permissions, &workplace.project);
    let budget = Budget::new(shared.clone(), publisher.clone(), purse, workplace.limits.budget_usd);
    let agent = Agent {
        chore: inbox.chore.clone(),
        sources: PrefixSources::default(),
        window: Window::default(),
        recorder: Recorder::new(workplace.project.clone()),
        undo_offers: UndoOffers::new(),
        session: Session {
            journal: Journal::new(log, &shared, &workplace, &publisher),
            caller: Caller::new(shared.clone(), publisher.clone(), model.clone(), budget),
            questions: Questions::new(shared.clone(), publisher.clone(), hooks.clone(), answered),
            instructions: None,
            role: parent.map(|(_, agent)| agent.map(|agent| agent.text).unwrap_or_default()),
            cancel: CancellationToken::new(),
            shared,
            workplace,
            publisher,
            permissions,
            hooks,
        },
    };
    let thread = tokio::task::spawn_blocking(move || {
        tokio::runtime::Handle::current().block_on(agent.serve(
            follows_logged_model,
            assigned,
            endings,
        ))
    });
    let (requests, requested) = mpsc::unbounded_channel();
    Handle {
        inbox: requests,
        model,
        family,
        task: tokio::spawn(inbox.serve(requested, ended, thread)),
    }
}

impl Agent {
    /// Fails only if the session cannot be opened.
    async fn serve(
        mut self,
        follows_logged_model: bool,
        mut assignments: mpsc::UnboundedReceiver<Assignment>,
        endings: mpsc::UnboundedSender<Ending>,
    ) -> Result<()> {
        self.open(follows_logged_model).await?;
        // Without a user, a session may be open only to land a task, so its hooks wait for a prompt.
        if self.session.shared.settings.attended && self.session.workplace.unready_task().is_none()
        {
            *lock(&self.chore) = self.session.cancel.clone();
            self.start_hooks().await;
        }
        let (hooks, mut has_worked) = (self.session.hooks.clone(), false);
        let mut prices = self.session.shared.prices.subscribe();
        loop {
            tokio::select! {
                biased;
                assignment = assignments.recv() => match assignment {
                    Some(Assignment::Work(work, cancel)) => {
                        hooks.follow(&cancel);
                        (self.session.cancel, has_worked) = (cancel, true);
                        endings.send(self.work(work).await).ok();
                    }
                    Some(Assignment::Chore(chore, responder)) => {
                        self.session.cancel = CancellationToken::new();
                        *lock(&self.chore) = self.session.cancel.clone();
                        responder.finish(self.do_chore(chore).await);
                    }
                    None => {
                        hooks.end_session(&mut self.session.journal).await;
                        return Ok(());
                    }
                },
                () = self.sources.changed() => self.sources.announce_change_on_disk(&self.session),
                () = hooks.news(), if has_worked && self.session.journal.state.format.is_some() => {
                    let logged = hooks.log_finished(&mut self.session.journal);
                    logged.unwrap_or_else(|error| self.session.publisher.complain(&error));
                }
                Ok(()) = prices.changed() => {}
            }
            self.session.caller.publish_price(&self.session.journal);
            self.session.publisher.show(Activity::Idle);
        }
    }

    async fn open(&mut self, follows_logged_model: bool) -> Result<()> {
        let session = &mut self.session;
        session.journal.replay()?;
        match session.journal.close_what_a_crash_left() {
            Err(error) if session.shared.settings.attended => session.publisher.complain(&error),
            // With nobody there to see it fail, no prompt may go to a session that is in doubt.
            closed => closed?,
        }
        if session.role.is_some() {
            // A subagent has been given its parent's prefix, and spends from its parent's purse.
            return Ok(());
        }
        let lineage = session.journal.state.lineage.iter().chain([&session.publisher.session]);
        session.permissions.allow_output_of(lineage);
        session.caller.budget.purse.fill(session.journal.state.spent);
        session.caller.model.announce();
        let limits = &session.workplace.limits;
        if *limits != session.shared.settings.terms.limits {
            session.publisher.tell(format!(
                "this session keeps its limits: {}; resuming it with --drop-limits lifts them",
                limits.describe()
            ));
        }
        if follows_logged_model && let Err(error) = session.return_to_logged_model().await {
            session.publisher.complain(&error);
        }
        session.caller.publish_price(&session.journal);
        self.sources.load(session);
        self.sources.announce_change_since_logged(session);
        Ok(())
    }

    async fn start_hooks(&mut self) {
        let Session { hooks, journal, role, cancel, .. } = &self.session;
        if role.is_none() {
            hooks
                .start_session(
                    if journal.state.history.len() > 0 {
                        StartCause::Resumed
                    } else {
                        StartCause::New
                    },
                    cancel,
                )
                .await;
        }
    }

    async fn work(&mut self, work: Work) -> Ending {
        let earlier_prompts = self.session.journal.state.timeline.prompts.len();
        let is_line = matches!(work, Work::Shell(_));
        self.try_work(work).await.unwrap_or_else(|error| {
            self.session.publisher.complain(&error);
            let state = &self.session.journal.state;
            let is_logged = if is_line {
                state.running_line.is_some()
            } else {
                state.timeline.prompts.len() > earlier_prompts
            };
            Ending { is_unsent: !is_logged, ..Outcome::Error(format!("{error:#}")).into() }
        })
    }

    async fn try_work(&mut self, work: Work) -> Result<Ending> {
        self.session.workplace.check()?;
        if !self.prepare_task(&work).await? {
            return Ok(Ending { is_unsent: true, ..Outcome::Aborted.into() });
        }
        self.session.look_for_secrets();
        self.start_hooks().await;
        let Self { session, sources, window, recorder, undo_offers, .. } = self;
        match work {
            Work::Prompt(prompt) => {
                Turn { session, sources, window, recorder }.run(Some(prompt.into())).await
            }
            Work::Command(invocation) => {
                let (opening, loan) = turn::begin(invocation, session, recorder).await?;
                let ending = Turn { session, sources, window, recorder }.run(Some(opening)).await;
                loan.end(session).await.and(ending)
            }
            Work::Retry => Turn { session, sources, window, recorder }.run(None).await,
            Work::Commit { message } => {
                Committer { session, recorder }.commit(message).await.map(|()| Outcome::Ok.into())
            }
            Work::Prepare => Ok(Outcome::Ok.into()),
            Work::Shell(line) => self.run_users_line(line, true).await.map(Ending::from),
            Work::Compact { focus } => self.compact(focus).await.map(Ending::from),
            Work::Restore(what) => Restorer { session, recorder }
                .restore(what, undo_offers)
                .await
                .map(|()| Outcome::Ok.into()),
        }
    }

    /// Does what is left of a task's start, which a kill may have cut short. Returns false if it is aborted.
    async fn prepare_task(&mut self, first_work: &Work) -> Result<bool> {
        let Some((task, stage)) = self.session.workplace.unready_task() else { return Ok(true) };
        let (session, own) = (&mut self.session, task.clone());
        let (project, config) =
            (session.workplace.project.clone(), session.shared.settings.config.clone());
        // With this in the log, a start that is killed can be found again, and its prompt is not lost.
        if session.journal.state.format.is_none()
            && let Some(text) = first_work.as_typed()
        {
            session.journal.record(Body::Title { text })?;
            session.log_model_if_any()?;
        }
        if stage < Stage::CheckedOut {
            session.publisher.show(Activity::CheckingOut);
            // A hook that guards the main tree must not fail here for want of a script that git ignores.
            let main = &session.shared.settings.project;
            let scripts = config.hooks.iter().flat_map(|hook| scripts_of(hook, main));
            let scripts = scripts
                .filter(|it| it.is_file())
                .filter_map(|it| Some(it.strip_prefix(&main.root).ok()?.to_str()?.into()));
            let copy: Vec<String> = config.worktree.copy.iter().cloned().chain(scripts).collect();
            let project = project.clone();
            let checking_out = tokio::task::spawn_blocking(move || {
                // Half a task is of no use to anyone.
                own.check_out(&project, &copy).inspect_err(|_| drop(own.remove(&project)))
            });
            let Some(warnings) = session.cancel.run_until_cancelled(checking_out).await else {
                return Ok(false);
            };
            let warnings =
                warnings?.with_context(|| format!("the task {} cannot start", task.name))?;
            warnings.iter().for_each(|warning| session.publisher.warn(warning));
        }
        let outcome = match config.worktree.setup.clone() {
            Some(command) => {
                if let Some(name) = project.changed_script(&command, &project.root)? {
                    bail!(
                        "[worktree] setup was not run, since {name} has changed; see `crab trust`"
                    );
                }
                self.run_users_line(command, false).await?
            }
            None => Outcome::Ok,
        };
        if outcome == Outcome::Aborted {
            return Ok(false);
        }
        tokio::task::spawn_blocking(move || task.get_ready(&project)).await??;
        self.sources.load(&mut self.session);
        if let Outcome::Error(why) = outcome {
            bail!(
                "[worktree] setup failed ({why}), so nothing was sent; sending the prompt again goes on without it"
            );
        }
        Ok(true)
    }

    async fn do_chore(&mut self, chore: Chore) -> Result<()> {
        let session = &mut self.session;
        match chore {
            Chore::Revert { marks, checkpoints } => {
                Restorer { session, recorder: &mut self.recorder }.revert(marks, &checkpoints).await
            }
            Chore::Land { task, task_session } => {
                files::land(session, &mut self.recorder, task, task_session).await
            }
            Chore::UndoCompaction => self.window.undo_compaction(session),
            Chore::Label(label) => session.journal.record(label.into()).map(drop),
            Chore::Reload => {
                self.sources.reload(session).await;
                Ok(())
            }
            Chore::SetModel(name) => session.set_model(name).await,
            Chore::SetEffort(effort) => session.set_effort(effort),
        }
    }

    /// The user's own command needs no approval and no sandbox, and is no change of the model's to undo.
    /// A task's setup is not typed, and its output is not worth the model's tokens unless it fails.
    async fn run_users_line(&mut self, command: String, is_typed: bool) -> Result<Outcome> {
        let (mut context, session) = (self.session.context(), &mut self.session);
        context.shell.sandbox = None;
        context.project.prepare_store()?;
        session.journal.record(Body::ShellStart { command: command.clone() })?;
        session.publisher.show(if is_typed { Activity::RunningTool } else { Activity::SettingUp });
        let output = ShellCommand::unhurried(&command).run(&context).await;
        session.look_for_secrets();
        let Output { outcome, mut content, summary, .. } =
            output.unwrap_or_else(|error| Output::error(&error));
        if !is_typed && outcome == Outcome::Ok {
            content.text = "[exit status 0]".into();
        }
        let line = ShellLine {
            command,
            outcome: outcome.clone(),
            result: content.into(),
            summary,
            is_inline: false,
        };
        session.journal.record(Body::Shell(line.into())).map(|_| outcome)
    }

    /// `/compact` gets a turn of its own, so that its cost has a row.
    async fn compact(&mut self, focus: Option<String>) -> Result<Outcome> {
        let session = &mut self.session;
        ensure!(session.journal.state.history.len() > 1, "there is nothing to compact yet");
        session.start_turn()?;
        let outcome =
            match self.window.compact(session, &mut self.recorder, Trigger::User { focus }).await {
                Ok(compacted) => compacted.err().unwrap_or(Outcome::Ok),
                Err(error) => Outcome::Error(format!("{error:#}")),
            };
        session.journal.end_turn(outcome.clone()).map(|()| outcome)
    }
}
