//! The host keeps what sessions share, opens sessions, and routes each request to the one that it
//! is for.

mod accounts;
mod sessions;
mod tasks;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use anyhow::{Result, anyhow};
use tokio::runtime::Handle;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::{JoinSet, spawn_blocking};

use crate::agent::{Live, Model, Settings, Shared, Workplace};
use crate::bus::{Bus, Client, Requester, Responder};
use crate::config::{Config, Home, Inventory, ModelName, Peer};
use crate::gate::Gate;
use crate::log::{self, Log, LogContents};
use crate::mcp::{self, McpServer};
use crate::pricing::Table;
use crate::project::{DropCheck, Dropped, Project, SavedPrompts, SecretFiles, Task};
use crate::protocol::{
    Control, Deferred, HostOp, Op, Reply, Request, ServerReport, ServerState, SessionId, Status,
};
use crate::secrets::Secrets;
use crate::setup::Survey;
use crate::tools::Registry;
use crate::{history, import};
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
        session: Result<SessionId>,
        like: SessionId,
        responder: Responder,
    },
    /// Opens a session in each task that has just been made.
    Start {
        made: Vec<tasks::Made>,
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

    let first = sessions::announce(
        &bus,
        &workplace,
        resumed,
        model.clone(),
        Status { mode: settings.config.mode, ..Status::default() },
    );
    let session = first.id();
    let own_requests = requests.downgrade();
    // The host reads and writes files, so it has a thread of its own.
    spawn_blocking(move || {
        let key = model.as_ref().and_then(Model::key);
        let shared = Arc::new(Shared::start(settings, registry, key, secrets, &bus, own_requests));
        let mut sessions = Sessions::new(shared.clone(), workplace);
        sessions.start(first, false, None);
        Handle::current()
            .block_on(Host { shared, sessions, background: JoinSet::new() }.serve(requested));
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
        match op {
            Op::Host(op) => self.obey(op, &session, responder).await,
            // A session need not be open to be named or archived.
            Op::Deferred(Deferred::Label(label)) if !self.sessions.is_open(&session) => {
                let log = self.sessions.stored_log(&session).await;
                responder.finish(log.and_then(|log| Log::label(&log.path, label.into())));
            }
            // A session that is opened by the very next request takes its mode from this one.
            Op::Control(Control::SetMode(mode))
                if let Some(live) = self.sessions.live_of(&session) =>
            {
                live.change(|status| status.mode = mode);
                responder.finish(Ok(()));
            }
            Op::Control(Control::NextMode) if let Some(live) = self.sessions.live_of(&session) => {
                live.change(|status| status.mode = status.mode.next());
                responder.finish(Ok(()));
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
            HostOp::OpenSubagent(agent) => {
                responder.reply(self.sessions.open_subagent(session, agent).map(Reply::Opened))
            }
            HostOp::Fork { parent, before } => {
                let project = project.clone();
                let like = session.into();
                self.background.spawn_blocking(move || Next::Open {
                    session: fork(&project, &parent, before),
                    like,
                    responder,
                });
            }
            HostOp::Delete(id) if self.sessions.is_busy(&id) => {
                responder.reply(Err(anyhow!("that session is working; abort it first")))
            }
            HostOp::Delete(id) => {
                self.sessions.close(&id);
                let log = self.sessions.stored_log(&id).await;
                let project = project.clone();
                self.background.spawn_blocking(move || {
                    let deleted = log.and_then(|log| history::delete(&project, &log));
                    responder.reply(deleted.map(|deleted| Reply::Deleted {
                        account: deleted.describe(),
                        typed: deleted.typed,
                    }));
                    Next::Nothing
                });
            }
            HostOp::Import => {
                let session = session.to_string();
                self.background.spawn_blocking(move || {
                    responder.finish(import(&shared, &session));
                    Next::Nothing
                });
            }
            HostOp::OfferImport => {
                let publisher = shared.bus.publisher(session);
                spawn_blocking(move || {
                    let Settings { home, project, .. } = &shared.settings;
                    if let Some(it) = import::offer(project, home) {
                        publisher.tell(it);
                    }
                    responder.finish(Ok(()));
                });
            }
            HostOp::StartTasks { prompt, models } => {
                let from = self.sessions.workplace_of(session).project;
                let starter = session.to_string();
                self.background.spawn_blocking(move || {
                    match tasks::create(&shared, &from, &prompt, models) {
                        Ok(made) => return Next::Start { made, starter, prompt, responder },
                        Err(error) => responder.reply(Err(error)),
                    }
                    Next::Nothing
                });
            }
            HostOp::Land { into } => responder.reply(
                tasks::land(&mut self.sessions, &shared, session, into).await.map(Reply::Opened),
            ),
            HostOp::Drop { is_forced } => {
                match self.sessions.task_of(session).await {
                    Ok(task) if is_forced => {
                        let dropped = Dropped::without_copies(&task.name);
                        self.go_on(Next::Drop(task, dropped, responder)).await
                    }
                    Ok(task) => {
                        let project = project.clone();
                        let session = session.to_string();
                        let is_busy = self.sessions.is_at_work_in(&task);
                        self.background.spawn_blocking(move || {
                            match if is_busy {
                                Ok(DropCheck::Loses("work under way".into()))
                            } else {
                                task.prepare_drop(&project)
                            } {
                                Ok(DropCheck::Safe(dropped)) => {
                                    return Next::Drop(task, dropped, responder);
                                }
                                Ok(DropCheck::Loses(loss)) => responder
                                    .reply(Ok(Reply::Unlanded { session, name: task.name, loss })),
                                Err(error) => responder.reply(Err(error)),
                            }
                            Next::Nothing
                        });
                    }
                    Err(error) => responder.reply(Err(error)),
                }
            }
            HostOp::SavePrompts { prompts, draft_at_start } => {
                responder.finish(self.save_prompts(prompts, &draft_at_start))
            }
            HostOp::ListServers => {
                responder.reply(Ok(Reply::Servers(self.report_servers(session))))
            }
            HostOp::SignIn(name) => {
                drop(tokio::spawn(sign_in(shared.clone(), name, session.into(), responder)))
            }
            HostOp::ListSetup => {
                let project = self.sessions.workplace_of(session).project;
                spawn_blocking(move || {
                    responder.reply(Ok(Reply::Setup(inventory(
                        &project,
                        &shared.settings.home,
                        &shared.settings.config,
                    ))))
                });
            }
            HostOp::ListLanguageServers => {
                spawn_blocking(move || {
                    responder.reply(Ok(Reply::LanguageServers {
                        found: shared.languages.found(),
                        configured: shared.languages.configured(),
                    }))
                });
            }
            HostOp::UseLanguageServer { name, is_on } => {
                responder.finish(shared.languages.set(&name, is_on))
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

    async fn go_on(&mut self, next: Next) {
        match next {
            Next::Open { session: Ok(id), like, responder } => {
                responder.reply(self.sessions.open(Some(id), &like).await.map(Reply::Opened))
            }
            Next::Open { session: Err(error), responder, .. } => responder.reply(Err(error)),
            Next::Start { made, starter, prompt, responder } => responder.reply(
                tasks::start(&mut self.sessions, &self.shared, &starter, &prompt, made)
                    .map(Reply::Started),
            ),
            Next::Drop(task, dropped, responder) => {
                self.shared.servers.leave(&task.root);
                let vacated = self.sessions.vacate(&task);
                let project = self.shared.settings.project.clone();
                self.background.spawn_blocking(move || {
                    Handle::current().block_on(vacated);
                    responder.reply(
                        tasks::remove_task(&task, &project).map(|()| Reply::Dropped(dropped)),
                    );
                    Next::Nothing
                });
            }
            Next::Nothing => {}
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
        stored.unwrap_or_else(|error| self.shared.bus.publisher(session).complain(&error));
        self.sessions.send(session, Deferred::SetModel(model).into(), responder);
    }

    fn save_prompts(&self, mut prompts: SavedPrompts, draft_at_start: &str) -> Result<()> {
        let texts = prompts.history.iter_mut().chain([&mut prompts.draft]);
        for text in texts {
            *text = self.shared.secrets.mask(text);
        }
        prompts.save(&self.shared.settings.project, draft_at_start)
    }

    fn report_servers(&self, session: &str) -> Vec<ServerReport> {
        let prefix = self.sessions.live_of(session).map(Live::prefix).unwrap_or_default();
        let report = |server: &McpServer| ServerReport {
            name: server.name.clone(),
            state: match (server.specs(), &*server.state.borrow()) {
                (Some(tools), _) => ServerState::Ready(tools),
                (_, mcp::ConnectionState::Failed(why)) => ServerState::Failed(why.clone()),
                _ => ServerState::Starting,
            },
            is_looked_up: prefix.tools.iter().any(|tool| mcp::LOOKUP_TOOLS.contains(&&*tool.name)),
            sent: prefix.tools.iter().filter(|tool| server.owns(&tool.name)).cloned().collect(),
        };
        self.shared.servers.all.iter().map(report).collect()
    }
}

/// Returns the account of a whole set-up.
pub fn inventory(project: &Project, home: &Home, config: &Config) -> Inventory {
    Survey::new(project, home, config).finish(Gate::new(config, home, project).ruling_on())
}

async fn sign_in(shared: Arc<Shared>, server: String, session: SessionId, responder: Responder) {
    let publisher = shared.bus.publisher(&session);
    let launcher = shared.launcher(&shared.settings.project);
    let show = |address: &str| {
        publisher.tell(format!("sign in to {server} in your browser, at {address}"))
    };
    let signed_in = shared.servers.sign_in(&server, &launcher, &shared.secrets, show).await;
    responder.finish(signed_in.map(|()| publisher.tell(format!("you are signed in to {server}"))));
}

fn import(shared: &Shared, session: &str) -> Result<()> {
    let Settings { home, project, config, .. } = &shared.settings;
    let publisher = shared.bus.publisher(session);
    let prices = &Table::load(home, config).0;
    let secrets = &shared.secrets;
    let peers = &Peer::ALL;
    SecretFiles::new(project).read_all(secrets);
    let request = import::ImportRequest { project, home, config, prices, secrets, peers };
    publisher.tell("importing; the sessions join the list as they are read");
    let account = import::import(&request, |_, _| {})?;
    for warning in account.warnings() {
        publisher.warn(warning);
    }
    publisher.tell(account.lines().join("\n"));
    Ok(())
}

/// A fork of a task's session is in that task, unless the task has gone.
fn fork(project: &Project, parent: &str, before: Option<uuid::Uuid>) -> Result<SessionId> {
    let log = log::find(project, Some(parent))?.path;
    let in_task = log::task_of(&log).and_then(|task| Some((task.project(project).ok()?, task)));
    let (own, task) = in_task.unzip();
    log::fork(&log, before, &own.as_ref().unwrap_or(project).work_tree, task.as_ref())
}
