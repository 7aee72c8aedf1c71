//! The user's hooks: which of them an event sets off, and the log of what they did.

mod run;

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use futures::future::join_all;
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;

use super::calls::Permissions;
use super::files::Files;
use super::halt::{Flow, unless_aborted};
use super::journal::Journal;
use super::live::Live;
use super::options::SessionOptions;
use super::shared::Shared;
use crate::config::{Hook, HookDialect, HookEvent};
use crate::foreign::hook_dialect;
use crate::gate::Access;
use crate::hook::{Details, Occasion, Reaction, StartCause, Subagent};
use crate::log::{Body, Topic, parent_of};
use crate::project::Project;
use crate::protocol::Activity;
use crate::sys::lock;
use crate::text::first_few;
use run::{Finished, Run};

/// Hooks that run in the background get this long to finish once their session is closing.
const PARTING_TIME: Duration = Duration::from_millis(1_500);
/// With no terminal nobody waits, and a hook may be the only one to tell the user.
const UNWATCHED_PARTING_TIME: Duration = Duration::from_secs(20);
const MOST_NAMED_FILES: usize = 20;

/// Clones share one session's state.
#[derive(Clone)]
pub struct Hooks {
    shared: Arc<Shared>,
    options: Arc<SessionOptions>,
    live: Live,
    permissions: Permissions,
    project: Project,
    state: Arc<Mutex<State>>,
    has_news: Arc<Notify>,
    /// Each hook in the background holds a receiver of this, and stops when it changes.
    running: watch::Sender<()>,
}

#[derive(Default)]
struct State {
    has_started: bool,
    /// These are the places of the hooks that run once, and have.
    spent: HashSet<usize>,
    /// These wait for a turn, since a session that is only opened gets no log.
    unlogged: Vec<Body>,
}

impl Hooks {
    pub fn new(
        shared: &Arc<Shared>,
        options: &Arc<SessionOptions>,
        live: &Live,
        permissions: &Permissions,
        project: &Project,
    ) -> Self {
        Self {
            shared: shared.clone(),
            options: options.clone(),
            live: live.clone(),
            permissions: permissions.clone(),
            project: project.clone(),
            state: Arc::default(),
            has_news: Arc::default(),
            running: watch::Sender::default(),
        }
    }

    /// Runs an event's hooks side by side, logs them, and returns what they have decided together.
    /// What they change is checkpointed. After an abort they decide nothing.
    pub async fn fire(
        &self,
        event: HookEvent,
        details: Details,
        access: Option<Access<'_>>,
        journal: &mut Journal,
        files: &mut Files,
    ) -> Flow<Reaction> {
        let cancel = self.live.cancel_token();
        let mut together = Reaction::default();
        let runs = self.set_off(event, details, access, &cancel);
        if runs.is_empty() {
            return Ok(together);
        }
        let Some(baseline) = unless_aborted(files.take_baseline(journal).await)? else {
            return Ok(together);
        };
        let lines: Vec<String> = runs.iter().map(|run| run.hook.line()).collect();
        let mut finished = self.wait_for(runs, &cancel).await;
        let changes = files.record_command(baseline, &lines.join("; "), journal).await?;
        let changed: Vec<&str> = changes.files().map(|file| &*file.path).collect();
        if !changed.is_empty() {
            let names = first_few(&changed, MOST_NAMED_FILES);
            let others = if finished.len() > 1 { ", or another hook beside it did" } else { "" };
            finished[0].record.effects.push(format!("changed {names}{others}"));
            let text =
                format!("A hook of the user's changed {names}. Read them before you rely on them.");
            journal.tell_model(Topic::Files, text)?;
        }
        for run in finished {
            for body in run.records() {
                journal.record(body)?;
            }
            together.join(run.reaction);
        }
        Ok(together)
    }

    /// With this, a session that has no hooks does no work for them.
    pub fn listen_for(&self, event: HookEvent) -> bool {
        self.shared.settings.config.hooks.iter().any(|hook| hook.event == event)
    }

    /// Says whether the event has a hook that is waited for, and so can change what happens.
    pub fn would_wait_for(
        &self,
        event: HookEvent,
        details: Details,
        access: Option<Access>,
    ) -> bool {
        let occasion = self.occasion(event, details);
        let mut hooks = self.shared.settings.config.hooks.iter();
        hooks.any(|hook| {
            hook.event == event && !hook.background && self.is_meant(hook, &occasion, access)
        })
    }

    /// Runs the hooks of the session's start, unless they have run. No turn is there to undo what
    /// they change.
    pub async fn start_session(&self, cause: StartCause) {
        let cancel = &self.live.cancel_token();
        if std::mem::replace(&mut lock(&self.state).has_started, true) {
            return;
        }
        let runs = self.set_off(HookEvent::SessionStart, Details::Start { cause }, None, cancel);
        let finished = self.wait_for(runs, cancel).await;
        lock(&self.state).unlogged.extend(finished.iter().flat_map(Finished::records));
    }

    /// Runs the hooks of the session's end, if it has started.
    pub async fn end_session(&self, journal: &mut Journal) {
        let cancel = CancellationToken::new();
        let has_started = lock(&self.state).has_started;
        let runs = if has_started {
            self.set_off(HookEvent::SessionEnd, Details::End {}, None, &cancel)
        } else {
            Vec::new()
        };
        let parting_time =
            if self.live.is_detached() { UNWATCHED_PARTING_TIME } else { PARTING_TIME };
        let (finished, _) = tokio::join!(
            self.wait_for(runs, &cancel),
            tokio::time::timeout(parting_time, self.running.closed())
        );
        self.running.send_replace(());
        self.running.closed().await;
        let unlogged = std::mem::take(&mut lock(&self.state).unlogged);
        // The model has no more use for notes, and a session that was only opened still gets no
        // log.
        for body in unlogged.into_iter().chain(finished.iter().flat_map(Finished::records)) {
            let Body::Hook(run) = &body else { continue };
            let failure = run.describe().filter(|_| run.outcome.is_error());
            let is_logged = journal.state.format.is_some() && journal.record(body).is_ok();
            if !is_logged && let Some(failure) = failure {
                self.live.warn(failure);
            }
        }
    }

    /// Nothing waits for these hooks, since the user may answer at any moment.
    pub fn call_user(&self, message: String) {
        let cancel = self.live.cancel_token();
        self.set_off(HookEvent::NeedsUser, Details::Question { message }, None, &cancel);
    }

    /// The session is about to be closed, which must not abort these hooks.
    pub fn call_user_at_last(&self, message: String) {
        let details = Details::Question { message };
        self.set_off(HookEvent::NeedsUser, details, None, &CancellationToken::new());
    }

    /// Waits until a hook in the background has finished.
    pub async fn news(&self) {
        self.has_news.notified().await
    }

    pub fn log_finished(&self, journal: &mut Journal) -> Result<()> {
        let unlogged = std::mem::take(&mut lock(&self.state).unlogged);
        for body in unlogged {
            journal.record(body)?;
        }
        Ok(())
    }

    async fn wait_for(&self, runs: Vec<Run>, cancel: &CancellationToken) -> Vec<Finished> {
        if runs.is_empty() {
            return Vec::new();
        }
        let earlier = self.live.activity();
        self.live.show(Activity::RunningHook);
        let finished = join_all(runs.into_iter().map(|run| run.finish(cancel.clone()))).await;
        self.live.show(earlier);
        finished
    }

    /// Starts the event's hooks that run in the background, and returns the others.
    fn set_off(
        &self,
        event: HookEvent,
        details: Details,
        access: Option<Access>,
        cancel: &CancellationToken,
    ) -> Vec<Run> {
        if !self.listen_for(event) || cancel.is_cancelled() {
            return Vec::new();
        }
        let occasion = self.occasion(event, details);
        let mut due: Vec<&Hook> = Vec::new();
        for (at, hook) in self.options.config.hooks.iter().enumerate() {
            let is_same =
                |other: &&Hook| other.line() == hook.line() && other.subfolder == hook.subfolder;
            if hook.event != event
                || !self.is_meant(hook, &occasion, access)
                || due.iter().any(is_same)
            {
                continue;
            }
            if !hook.once || lock(&self.state).spent.insert(at) {
                due.push(hook);
            }
        }
        let runs = due.into_iter().map(|hook| Run {
            hook: hook.clone(),
            occasion: occasion.clone(),
            launcher: self.shared.launcher(&self.project),
            project: self.project.clone(),
            project_folder: self.project.root.iter().chain(&hook.subfolder).collect(),
            secrets: self.shared.secrets.clone(),
            is_in_background: hook.background || event == HookEvent::NeedsUser,
        });
        let (background, waited_for): (Vec<Run>, _) = runs.partition(|run| run.is_in_background);
        for run in background {
            self.spawn(run, cancel.child_token());
        }
        waited_for
    }

    fn spawn(&self, run: Run, cancel: CancellationToken) {
        let state = self.state.clone();
        let has_news = self.has_news.clone();
        let mut closing = self.running.subscribe();
        tokio::spawn(async move {
            let mut running = std::pin::pin!(run.finish(cancel.clone()));
            let finished = tokio::select! {
                finished = &mut running => finished,
                _ = closing.changed() => {
                    cancel.cancel();
                    running.await
                }
            };
            lock(&state).unlogged.extend(finished.records());
            has_news.notify_one();
        });
    }

    fn is_meant(&self, hook: &Hook, occasion: &Occasion, access: Option<Access>) -> bool {
        let is_covered = match &occasion.details {
            Details::Tool(call) if !hook.tools.is_empty() => {
                let gate = self.permissions.gate();
                let mut names = call.part_of.iter().chain([&call.tool]);
                names.any(|name| hook.tools.iter().any(|rule| gate.covers(rule, name, access)))
            }
            _ => hook.tools.is_empty(),
        };
        match &hook.dialect {
            HookDialect::Foreign { matcher } => {
                is_covered && hook_dialect::matches(matcher, occasion)
            }
            HookDialect::Own => is_covered,
        }
    }

    fn occasion(&self, event: HookEvent, details: Details) -> Occasion {
        let own = self.live.session();
        let parent = parent_of(own);
        let log_of = |id: &str| self.project.log_of(id).display().to_string();
        let name = self.options.named_agent().map(|agent| agent.name.clone());
        Occasion {
            session_id: parent.unwrap_or(own).into(),
            log: log_of(parent.unwrap_or(own)),
            cwd: self.project.cwd.display().to_string(),
            mode: self.live.mode(),
            subagent: parent.map(|_| Subagent { session_id: own.clone(), name, log: log_of(own) }),
            event,
            details,
        }
    }
}
