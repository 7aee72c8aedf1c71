//! The host keeps what sessions share, opens sessions, and routes each request to the one that it
//! is for.

mod accounts;
mod connection;
mod draining;
mod listener;
mod servers;
mod sessions;
mod stored;
mod tasks;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use anyhow::{Context, Result};
use tokio::runtime::Handle;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::{JoinSet, spawn_blocking};

use crate::agent::{Live, Model, Settings, Shared, Workplace};
use crate::bus::{Bus, Client, Requester, Responder};
use crate::config::{Config, Home, Inventory, Mode};
use crate::gate::Gate;
use crate::log::{Log, LogContents};
use crate::project::{Dropped, Project, Task, Unseen};
use crate::protocol::{
    Control, Deferred, HostOp, Level, Op, Reply, Request, SessionId, Status, TaskOrder,
};
use crate::secrets::Secrets;
use crate::setup::Survey;
use crate::tools::Registry;
use draining::{Course, Drain};
use listener::Listener;
use sessions::{Announced, Sessions};
pub use tasks::{remove_task, task_of};

pub struct HostSetup {
    pub settings: Settings,
    pub registry: Registry,
    /// The first session is in this work tree, and has this model.
    pub workplace: Workplace,
    pub model: Option<Model>,
    /// The first session goes on with this log, of which the contents are the end. Otherwise it is
    /// new.
    pub resumed: Option<(Log, LogContents)>,
    /// The first session has this mode, and not that of the settings.
    pub mode: Option<Mode>,
}

struct Host {
    shared: Arc<Shared>,
    sessions: Sessions,
    /// Slow work runs on other threads, and each piece returns what the host is to do next.
    background: JoinSet<Next>,
    listener: Option<Listener>,
    /// There is one once the terminal has gone.
    drain: Option<Drain>,
}

enum Next {
    /// Opens a fork that has just been made, like the session that asked for it.
    Open {
        session: SessionId,
        like: SessionId,
        responder: Responder,
    },
    /// Opens a session in each task that has just been made.
    Start {
        created: Vec<tasks::CreatedTask>,
        starter: SessionId,
        order: TaskOrder,
        responder: Responder,
    },
    Drop(Task, Dropped, Responder),
    Nothing,
}

/// Ends the events however the host stops, so that no front end waits for one that has panicked.
impl Drop for Host {
    fn drop(&mut self) {
        self.shared.bus.close();
    }
}

/// Starts a host with one session open. That session's first event is there when this returns.
pub fn start(setup: HostSetup) -> Client {
    start_with(setup, |bus, setup| {
        let HostSetup { settings, workplace, model, resumed, mode, .. } = setup;
        let status = Status { mode: mode.unwrap_or(settings.config.mode), ..Status::default() };
        Some(sessions::announce(
            bus,
            &settings.config,
            workplace,
            resumed.take(),
            model.clone(),
            status,
        ))
    })
}

/// Starts a host that opens sessions only as it is asked to.
pub fn start_empty(setup: HostSetup) -> Client {
    start_with(setup, |_, _| None)
}

fn start_with(
    mut setup: HostSetup,
    first: impl FnOnce(&Bus, &mut HostSetup) -> Option<Announced>,
) -> Client {
    let secrets = Secrets::default();
    let (requests, requested) = Requester::new();
    let (bus, events) = Bus::new(secrets.clone());
    let first = first(&bus, &mut setup);
    let session = first.as_ref().map(Announced::id).unwrap_or_default();
    let own_requests = requests.downgrade();
    let HostSetup { settings, registry, workplace, model, .. } = setup;
    // The host reads and writes files, so it has a thread of its own.
    spawn_blocking(move || {
        let key = model.as_ref().and_then(Model::key);
        let shared = Arc::new(Shared::start(settings, registry, key, secrets, &bus, own_requests));
        let mut sessions = Sessions::new(shared.clone(), workplace, model);
        if let Some(first) = first {
            sessions.start(first, false, None);
        }
        let listener = Listener::start(&shared).inspect_err(|error| {
            let text = format!("{error:#}; so no other crab can list, join or stop this one");
            bus.notice(Level::Warning, &text);
        });
        let listener = listener.ok();
        let host = Host { shared, sessions, background: JoinSet::new(), listener, drain: None };
        Handle::current().block_on(host.serve(requested));
    });
    Client { session, requests, events }
}

/// Returns the account of a whole set-up.
pub fn inventory(project: &Project, home: &Home, config: &Config) -> Inventory {
    Survey::new(project, home, config).finish(Gate::new(config, home, project).ruling_on())
}

impl Host {
    async fn serve(mut self, mut requests: UnboundedReceiver<Request>) {
        loop {
            tokio::select! {
                biased;
                request = requests.recv() => match request {
                    Some(request) => self.route(request).await,
                    None => break,
                },
                Some(Ok(next)) = self.background.join_next() => self.go_on(next).await,
                () = self.shared.prices.edited() => self.shared.prices.take_up_edits(),
                course = Drain::change_in(self.drain.as_mut()) => {
                    if course == Course::End {
                        self.sessions.interrupt();
                        break;
                    }
                }
            }
            if let Some(drain) = &mut self.drain
                && drain.close_idle(&mut self.sessions, &self.shared, || !requests.is_empty())
                    == Course::End
            {
                break;
            }
        }
        self.sessions.close_all().await;
        while let Some(Ok(next)) = self.background.join_next().await {
            if matches!(next, Next::Drop(..)) {
                self.go_on(next).await;
            }
        }
        tokio::join!(self.sessions.stop_jobs(), self.shared.servers.shut_down());
        self.shared.books.flush().await;
        if let Some(listener) = self.listener.take() {
            listener.close().await;
        }
    }

    async fn route(&mut self, Request { id, session, op }: Request) {
        let responder = self.shared.bus.publisher(&session).responder(id);
        // This host may have closed it as idle, or another one may have.
        if op.reopens()
            && self.shared.settings.front_end.goes_on
            && !session.is_empty()
            && let Err(error) = self.sessions.open(Some(session.clone()), &session).await
        {
            return responder.reply(Err(error));
        }
        match (op, self.sessions.live_of(&session)) {
            (Op::Host(op), _) => self.obey(op, session, responder).await,
            // A session need not be open to be named or archived.
            (Op::Deferred(Deferred::Label(label)), None) => {
                let log = self.sessions.stored_log(&session).await;
                responder.finish(log.and_then(|log| Log::label(&log.path, label.into())));
            }
            // A session that is opened by the very next request takes its mode from this one.
            (Op::Control(Control::SetMode(mode)), Some(live)) => {
                live.change(|status| status.mode = mode);
                responder.finish(self.sessions.keep_task_settings(&session));
            }
            (Op::Control(Control::NextMode), Some(live)) => {
                live.change(|status| status.mode = status.mode.next());
                responder.finish(self.sessions.keep_task_settings(&session));
            }
            (op, _) => self.sessions.send(&session, op, responder),
        }
    }

    /// Whatever may take long is left to another thread, so that requests keep being routed.
    async fn obey(&mut self, op: HostOp, session: SessionId, responder: Responder) {
        let shared = self.shared.clone();
        match op {
            HostOp::Open(stored) => self.open(stored, &session, responder).await,
            HostOp::OpenSubagent { name, model } => {
                let opened = self.sessions.open_subagent(&session, name, model);
                responder.reply(opened.map(Reply::Opened));
            }
            HostOp::Close => {
                self.sessions.close(&session);
                responder.finish(Ok(()));
            }
            HostOp::Detach => responder.finish(self.detach()),
            HostOp::Interrupt => {
                self.sessions.interrupt();
                responder.finish(Ok(()));
            }

            HostOp::Fork { parent, before } => self.fork(parent, before, session, responder),
            HostOp::Delete(id) => self.delete(id, responder).await,
            HostOp::Import => {
                self.change_off_thread(responder, move || stored::import(&shared, &session))
            }
            HostOp::OfferImport => {
                look_off_thread(responder, move || stored::offer_import(&shared, &session))
            }
            HostOp::SavePrompts { prompts, draft_at_start } => {
                responder.finish(stored::save_prompts(&shared, prompts, &draft_at_start));
            }
            HostOp::SaveDraft { root, text } => {
                let project = Project::rooted_at(&root, &shared.settings.home);
                responder.finish(Unseen::mark(
                    &project,
                    &session,
                    vec![shared.secrets.mask(&text)],
                ));
            }

            HostOp::StartTasks(order) => self.create_tasks(order, session, responder),
            HostOp::Land { into, mode, wants_reader } => {
                self.land(&session, into, mode, wants_reader, responder).await
            }
            HostOp::Drop { is_forced } => self.check_drop(session, is_forced, responder).await,

            HostOp::ListServers => {
                let prefix = self.sessions.live_of(&session).map(Live::prefix).unwrap_or_default();
                responder.reply(Ok(Reply::Servers(servers::report(&shared, &prefix))));
            }
            HostOp::SignIn(name) => {
                tokio::spawn(async move {
                    responder.finish(servers::sign_in(&shared, &name, &session).await);
                });
            }
            HostOp::ListSetup => {
                let project = self.sessions.workplace_of(&session).project;
                look_off_thread(responder, move || {
                    let Settings { home, config, .. } = &shared.settings;
                    Ok(Reply::Setup(inventory(&project, home, config)))
                });
            }
            HostOp::ListLanguageServers => look_off_thread(responder, move || {
                let found = shared.languages.found();
                Ok(Reply::LanguageServers { found, configured: shared.languages.configured() })
            }),
            HostOp::UseLanguageServer { name, is_on } => {
                responder.finish(shared.languages.set(&name, is_on));
            }

            HostOp::ListAccounts => responder.reply(Ok(Reply::Accounts(accounts::list(&shared)))),
            HostOp::ListModels { provider, base_url } => {
                look_off_thread(responder, move || {
                    accounts::ask_server(&shared, &provider, base_url)
                });
            }
            HostOp::StoreKey { provider, key } => {
                self.store_key(provider, &key, &session, responder)
            }
            HostOp::Connect { model, base_url } => {
                self.connect(model, base_url, &session, responder)
            }
        }
    }

    fn detach(&mut self) -> Result<()> {
        let listener = self.listener.as_ref().context("nobody could join it again")?;
        if self.drain.is_none() {
            self.drain = Some(Drain::start(&self.shared, listener.path())?);
            self.sessions.detach();
        }
        Ok(())
    }

    async fn go_on(&mut self, next: Next) {
        match next {
            Next::Open { session, like, responder } => {
                self.open(Some(session), &like, responder).await
            }
            Next::Start { created, starter, order, responder } => {
                let started = self.start_tasks(created, &starter, &order);
                responder.reply(started.map(Reply::Started));
            }
            Next::Drop(task, dropped, responder) => self.drop_task(task, dropped, responder),
            Next::Nothing => {}
        }
    }

    async fn open(&mut self, stored: Option<SessionId>, like: &str, responder: Responder) {
        responder.reply(self.sessions.open(stored, like).await.map(Reply::Opened));
    }

    /// The host does not close before this work has ended.
    fn change_off_thread(
        &mut self,
        responder: Responder,
        work: impl FnOnce() -> Result<Reply> + Send + 'static,
    ) {
        self.background.spawn_blocking(move || Next::reply(responder, work()));
    }
}

impl Next {
    fn reply(responder: Responder, reply: Result<Reply>) -> Self {
        responder.reply(reply);
        Self::Nothing
    }
}

/// The host may close without waiting for this work.
fn look_off_thread(responder: Responder, work: impl FnOnce() -> Result<Reply> + Send + 'static) {
    spawn_blocking(move || responder.reply(work()));
}
