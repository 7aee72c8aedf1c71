//! The host keeps what sessions share, opens sessions, and routes each request to the one that it is for.

mod accounts;
mod sessions;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use anyhow::Result;
use sessions::Sessions;
use tokio::runtime::Handle;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::spawn_blocking;

pub use crate::agent::{Model, Settings};
use crate::agent::{Shared, Workplace};
use crate::config::{ModelName, Secrets};
use crate::protocol::{
    Bus, Chore, Client, HostOp, Op, Reply, Request, Requester, Responder, ServerReport, ServerState,
};
use crate::session::{self, Contents, Log, SavedPrompts};
use crate::storage;
use crate::tools::{self, Jobs, Registry, Sandbox, Server};

pub struct Setup {
    pub settings: Settings,
    pub registry: Registry,
    pub sandbox: Option<Sandbox>,
    /// The first session has this model.
    pub model: Option<Model>,
    /// The first session goes on with this log, of which the contents are the end. Otherwise it is new.
    pub resumed: Option<(Log, Contents)>,
}

struct Host {
    shared: Arc<Shared>,
    bus: Bus,
    sessions: Sessions,
}

/// Starts a host with one session open. That session's first event is there when this returns.
pub fn start(Setup { settings, registry, sandbox, model, resumed }: Setup) -> Client {
    let (secrets, (requests, requested)) = (Secrets::default(), Requester::new());
    let (bus, events) = Bus::new(secrets.clone());
    let workplace = Workplace { project: settings.project.clone(), sandbox, jobs: Jobs::default() };
    let first = sessions::announce(&bus, &workplace, resumed, model.clone(), settings.config.mode);
    let session = first.id();
    // The host reads and writes files, so it has a thread of its own.
    spawn_blocking(move || {
        let key = model.as_ref().and_then(Model::key);
        let shared = Arc::new(Shared::start(settings, registry, key, secrets, &bus));
        let mut sessions = Sessions::new(shared.clone(), bus.clone(), workplace);
        sessions.start(first, false);
        Handle::current().block_on(Host { shared, bus, sessions }.serve(requested));
    });
    Client { session, requests, events }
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
                () = self.shared.prices.edited() => self.shared.prices.take_up_edits(),
            }
        }
        self.sessions.close_all().await;
        tokio::join!(self.sessions.stop_jobs(), self.shared.registry.servers.shut_down());
        self.shared.books.flush().await;
        self.bus.close();
    }

    async fn route(&mut self, Request { id, session, op }: Request) {
        let responder = self.bus.publisher(&session).responder(id);
        match op {
            Op::Host(op) => self.obey(op, &session, responder).await,
            // A session need not be open to be named or archived.
            Op::Chore(Chore::Label(label)) if !self.sessions.is_open(&session) => {
                let log = self.sessions.stored_log(&session).await;
                responder.finish(log.and_then(|log| Log::label(&log.path, label.into())));
            }
            op => self.sessions.send(&session, op, responder),
        }
    }

    /// Whatever may take long is left to another thread, so that requests keep being routed.
    async fn obey(&mut self, op: HostOp, session: &str, responder: Responder) {
        let shared = self.shared.clone();
        let Settings { home, project, .. } = &shared.settings;
        match op {
            HostOp::Open(stored) => {
                responder.reply(self.sessions.open(stored, session).await.map(Reply::Opened))
            }
            HostOp::Close => {
                self.sessions.close(session);
                responder.finish(Ok(()));
            }
            HostOp::Fork { parent, before } => {
                let forked = session::find(project, Some(&parent))
                    .and_then(|parent| session::fork(&parent.path, before, &project.work_tree));
                responder.reply(match forked {
                    Ok(id) => self.sessions.open(Some(id), session).await.map(Reply::Opened),
                    Err(error) => Err(error),
                });
            }
            HostOp::Delete(id) => {
                let (log, project) = (self.sessions.stored_log(&id).await, project.clone());
                spawn_blocking(move || {
                    let deleted = log.and_then(|log| storage::delete(&project, &log));
                    responder.reply(deleted.map(|deleted| Reply::Deleted(deleted.into())))
                });
            }
            HostOp::SavePrompts { prompts, draft_at_start } => {
                responder.finish(self.save_prompts(prompts, &draft_at_start))
            }
            HostOp::ListServers => {
                responder.reply(Ok(Reply::Servers(self.report_servers(session))))
            }
            HostOp::ListAccounts => responder.reply(Ok(Reply::Accounts(accounts::list(&shared)))),
            HostOp::ListModels { provider, base_url } => {
                spawn_blocking(move || {
                    responder.reply(accounts::ask_server(&shared, &provider, base_url))
                });
            }
            HostOp::StoreKey { provider, key } => match home.store_key(&provider, &key) {
                Ok(()) => match accounts::first_model(&shared, provider) {
                    Some(model) => self.connect(model, None, session, responder),
                    None => responder.reply(Ok(Reply::NeedsModel)),
                },
                Err(error) => responder.reply(Err(error)),
            },
            HostOp::Connect { model, base_url } => {
                self.connect(model, base_url, session, responder)
            }
        }
    }

    /// A model that cannot be made the default is still used.
    fn connect(
        &self,
        model: ModelName,
        base_url: Option<String>,
        session: &str,
        responder: Responder,
    ) {
        let stored = self.shared.settings.home.store_default_model(&model, base_url.as_deref());
        stored.unwrap_or_else(|error| self.bus.publisher(session).complain(&error));
        self.sessions.send(session, Chore::SetModel(model).into(), responder);
    }

    fn save_prompts(&self, mut prompts: SavedPrompts, draft_at_start: &str) -> Result<()> {
        let texts = prompts.history.iter_mut().chain([&mut prompts.draft]);
        texts.for_each(|text| *text = self.shared.secrets.mask(text));
        prompts.save(&self.shared.settings.project, draft_at_start)
    }

    fn report_servers(&self, session: &str) -> Vec<ServerReport> {
        let prefix = self.bus.publisher(session).status().prefix.clone();
        let report = |server: &Server| ServerReport {
            name: server.name.clone(),
            state: match (server.specs(), &*server.state.borrow()) {
                (Some(tools), _) => ServerState::Ready(tools),
                (_, tools::ServerState::Failed(why)) => ServerState::Failed(why.clone()),
                _ => ServerState::Starting,
            },
            sent: prefix.tools.iter().filter(|tool| server.owns(&tool.name)).cloned().collect(),
        };
        self.shared.registry.servers.all.iter().map(report).collect()
    }
}
