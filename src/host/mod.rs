//! The host keeps what sessions share, opens sessions, and routes each request to the one that it
//! is for.

mod accounts;
mod servers;
mod sessions;
mod stored;
mod tasks;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use anyhow::Result;
use tokio::runtime::Handle;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::{JoinSet, spawn_blocking};

use crate::agent::{Live, Model, Settings, Shared, Workplace};
use crate::bus::{Bus, Client, Requester, Responder};
use crate::config::{Config, Home, Inventory};
use crate::gate::Gate;
use crate::log::{Log, LogContents};
use crate::project::{Dropped, Project, Task};
use crate::protocol::{Control, Deferred, HostOp, Op, Reply, Request, SessionId, Status};
use crate::secrets::Secrets;
use crate::setup::Survey;
use crate::tools::Registry;
use sessions::Sessions;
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
}

struct Host {
    shared: Arc<Shared>,
    sessions: Sessions,
    /// Slow work runs on other threads, and each piece returns what the host is to do next.
    background: JoinSet<Next>,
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
        prompt: String,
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
pub fn start(HostSetup { settings, registry, workplace, model, resumed }: HostSetup) -> Client {
    let secrets = Secrets::default();
    let (requests, requested) = Requester::new();
    let (bus, events) = Bus::new(secrets.clone());

    let status = Status { mode: settings.config.mode, ..Status::default() };
    let first =
        sessions::announce(&bus, &settings.config, &workplace, resumed, model.clone(), status);
    let session = first.id();
    let own_requests = requests.downgrade();
    // The host reads and writes files, so it has a thread of its own.
    spawn_blocking(move || {
        let key = model.as_ref().and_then(Model::key);
        let shared = Arc::new(Shared::start(settings, registry, key, secrets, &bus, own_requests));
        let mut sessions = Sessions::new(shared.clone(), workplace);
        sessions.start(first, false, None);
        let host = Host { shared, sessions, background: JoinSet::new() };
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
    }

    async fn route(&mut self, Request { id, session, op }: Request) {
        let responder = self.shared.bus.publisher(&session).responder(id);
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
                responder.finish(Ok(()));
            }
            (Op::Control(Control::NextMode), Some(live)) => {
                live.change(|status| status.mode = status.mode.next());
                responder.finish(Ok(()));
            }
            (op, _) => self.sessions.send(&session, op, responder),
        }
    }

    /// Whatever may take long is left to another thread, so that requests keep being routed.
    async fn obey(&mut self, op: HostOp, session: SessionId, responder: Responder) {
        let shared = self.shared.clone();
        match op {
            HostOp::Open(stored) => self.open(stored, &session, responder).await,
            HostOp::OpenSubagent(name) => {
                responder.reply(self.sessions.open_subagent(&session, name).map(Reply::Opened));
            }
            HostOp::Close => {
                self.sessions.close(&session);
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

            HostOp::StartTasks { prompt, models } => {
                self.create_tasks(prompt, models, session, responder)
            }
            HostOp::Land { into } => {
                responder.reply(self.land(&session, into).await.map(Reply::Opened))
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

    async fn go_on(&mut self, next: Next) {
        match next {
            Next::Open { session, like, responder } => {
                self.open(Some(session), &like, responder).await
            }
            Next::Start { created, starter, prompt, responder } => {
                responder.reply(self.start_tasks(created, &starter, &prompt).map(Reply::Started));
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
