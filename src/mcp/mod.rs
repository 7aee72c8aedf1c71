//! The user's MCP servers, which all sessions share: starting and stopping them, and planning
//! calls.

mod connection;
mod exchange;
mod form;
mod lookup;
mod offer;
mod requests;
mod results;
mod server;
mod sign_in;

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::{Context as _, Result};
use futures::FutureExt;
use futures::future::{LocalBoxFuture, join_all};
use serde_json::{Map, Value};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::config::{Home, ServerSettings};
use crate::gate::Access;
use crate::message::{Content, ToolCall, ToolSpec};
use crate::output::Output;
use crate::project::Project;
use crate::secrets::Secrets;
use crate::shell::Launcher;
use crate::sys::lock;
use crate::text::excerpt;
use crate::tools::{Action, Context, Plan, arguments};
use connection::Connection;
pub use connection::ConnectionState;
pub use lookup::LOOKUP_TOOLS;
pub use server::McpServer;
pub use sign_in::sign_in_by_browser;

const LONGEST_FAILURE: usize = 700;
/// Past this many bytes of definitions, the servers' tools stay out of the prefix.
const MOST_LISTED_BYTES: usize = 10_000;

#[derive(Clone, Default)]
pub struct Servers {
    /// The servers are in order of name.
    pub all: Vec<McpServer>,
    /// With any servers there is a base.
    base: Option<Base>,
    changes: watch::Sender<()>,
    /// Each server's task holds a receiver of this until it has finished.
    tasks: watch::Sender<()>,
    stop: CancellationToken,
    /// A program works in its own folder, so another work tree gets one of its own for its calls.
    elsewhere: Arc<Mutex<HashMap<(PathBuf, String), Self>>>,
}

/// What every start of a server needs.
#[derive(Clone)]
struct Base {
    /// A server starts where crab did, whichever session finds that it has stopped.
    project: Project,
    home: Home,
    complain: Complain,
}

/// Tells the user that a server has failed.
pub type Complain = Arc<dyn Fn(String) + Send + Sync>;

struct ServerCall {
    servers: Servers,
    server: McpServer,
    call: ToolCall,
    arguments: Map<String, Value>,
}

impl Servers {
    /// Starts the servers that are not disabled, and does not wait for them.
    pub fn start(
        settings: &BTreeMap<String, ServerSettings>,
        project: &Project,
        launcher: &Launcher,
        secrets: &Secrets,
        home: &Home,
        complain: Complain,
    ) -> Self {
        let changes = watch::Sender::new(());
        let server = |(name, settings): (&String, &ServerSettings)| McpServer {
            name: name.clone(),
            state: watch::Sender::new(ConnectionState::Starting),
            settings: settings.clone(),
            callers: Default::default(),
            changes: changes.clone(),
        };
        let all = settings.iter().filter(|(_, settings)| !settings.disabled).map(server).collect();
        let servers = Self {
            all,
            base: Some(Base { project: project.clone(), home: home.clone(), complain }),
            changes,
            ..Self::default()
        };
        for server in &servers.all {
            servers.launch(server, launcher, secrets);
        }
        servers
    }

    /// Starts again each server that has failed or gone.
    pub async fn revive_all(&self, context: &Context) {
        join_all(self.all.iter().map(|server| self.revive(server, context))).await;
    }

    pub async fn shut_down(&self) {
        self.stop.cancel();
        self.tasks.closed().await;
    }

    /// Stops the servers that were started for this work tree.
    pub fn leave(&self, root: &Path) {
        for (_, servers) in lock(&self.elsewhere).extract_if(|(own, _), _| own == root) {
            servers.stop.cancel();
        }
    }

    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    pub fn named(&self, name: &str) -> Option<&McpServer> {
        self.all.iter().find(|server| server.name == name)
    }

    /// Returns the tools that go into the prefix: these, or the two that look them up if they are
    /// too many.
    pub fn for_prefix(tools: Vec<ToolSpec>) -> Vec<ToolSpec> {
        let is_looked_up = tools.iter().any(|tool| LOOKUP_TOOLS.contains(&&*tool.name));
        if is_looked_up
            || serde_json::to_string(&tools).is_ok_and(|json| json.len() > MOST_LISTED_BYTES)
        {
            lookup::specs()
        } else {
            tools
        }
    }

    /// Returns the call that this one stands for, which is usually itself.
    pub fn resolve(call: &ToolCall) -> Result<ToolCall> {
        if call.name == lookup::CALL { lookup::unwrapped(call) } else { Ok(call.clone()) }
    }

    /// Returns each prompt and resource as it is typed, with a description.
    pub fn offers(&self) -> Vec<(String, String)> {
        let mut all = Vec::new();
        for (server, offer) in self.all.iter().filter_map(|server| Some((server, server.offer()?)))
        {
            for prompt in &offer.prompts {
                let hints: String = prompt
                    .arguments
                    .iter()
                    .flatten()
                    .map(|argument| format!("[{}] ", argument.name))
                    .collect();
                all.push((
                    format!("/{}", server.command_for(prompt)),
                    excerpt(&(hints + prompt.description.as_deref().unwrap_or_default()), 100),
                ));
            }
            all.extend(
                offer
                    .resources
                    .iter()
                    .map(|(uri, what)| (format!("@{}:{uri}", server.name), excerpt(what, 100))),
            );
        }
        all
    }

    /// Returns `None` if the command is no server's.
    pub async fn get_prompt(
        &self,
        command: &str,
        arguments: &str,
        context: &Context,
    ) -> Option<Result<Content>> {
        let server = self.all.iter().find(|server| server.owns(command))?;
        self.revive(server, context).await;
        Some(requests::get_prompt(server, command, arguments, context).await)
    }

    pub async fn read_resource(
        &self,
        server: &McpServer,
        uri: &str,
        context: &Context,
    ) -> Result<Output> {
        self.revive(server, context).await;
        requests::read_resource(server, uri, context).await
    }

    /// `show` is given the address at which the user signs in. The server then starts afresh.
    pub async fn sign_in(
        &self,
        name: &str,
        launcher: &Launcher,
        secrets: &Secrets,
        show: impl FnOnce(&str),
    ) -> Result<()> {
        let (server, base) = self
            .named(name)
            .zip(self.base.as_ref())
            .with_context(|| format!("there is no MCP server `{name}`"))?;
        let signing_in = sign_in_by_browser(
            server.settings.clone().expanded(&launcher.variables)?,
            &base.home,
            secrets,
            show,
        );
        self.stop.run_until_cancelled(signing_in).await.context("crab is closing")??;
        let state = server.state.borrow().clone();
        if let ConnectionState::Ready { is_lost, .. } = state {
            is_lost.cancel();
            server.stopped().await;
        }
        self.launch_if_failed(server, launcher, secrets);
        Ok(())
    }

    pub(super) fn plan(&self, call: &ToolCall) -> Result<Plan> {
        if call.name == lookup::FIND {
            let query = arguments::fields(call)?
                .get("query")
                .and_then(Value::as_str)
                .unwrap_or_default()
                .into();
            return Ok(Plan::Action(Box::new(lookup::Search { servers: self.clone(), query })));
        }
        let server = self.all.iter().find(|server| server.owns(&call.name));
        let server = server.with_context(|| format!("there is no tool `{}`", call.name))?.clone();
        let servers = self.clone();
        let arguments = arguments::fields(call)?;
        Ok(Plan::Action(Box::new(ServerCall { servers, server, call: call.clone(), arguments })))
    }

    /// Returns the server as it runs in the caller's work tree, and the set that it belongs to
    /// there.
    fn for_caller(&self, server: &McpServer, context: &Context) -> (Self, McpServer) {
        let Context { project, shell, secrets, .. } = context;
        let is_elsewhere = |base: &&Base| {
            server.settings.command.is_some() && !base.project.cwd.starts_with(&project.root)
        };
        let Some(base) = self.base.as_ref().filter(is_elsewhere) else {
            return (self.clone(), server.clone());
        };
        let mut elsewhere = lock(&self.elsewhere);
        let own =
            elsewhere.entry((project.root.clone(), server.name.clone())).or_insert_with(|| {
                let state = watch::Sender::new(ConnectionState::Starting);
                let own = Self {
                    all: vec![McpServer { state, callers: Default::default(), ..server.clone() }],
                    base: Some(Base { project: project.clone(), ..base.clone() }),
                    stop: self.stop.child_token(),
                    elsewhere: Arc::default(),
                    ..self.clone()
                };
                own.launch(&own.all[0], &shell.launcher, secrets);
                own
            });
        (own.clone(), own.all[0].clone())
    }

    async fn revive(&self, server: &McpServer, context: &Context) {
        context.cancel.run_until_cancelled(server.check()).await;
        self.launch_if_failed(server, &context.shell.launcher, &context.secrets);
    }

    fn launch_if_failed(&self, server: &McpServer, launcher: &Launcher, secrets: &Secrets) {
        // Two sessions may find it failed at once, and only one of them may start it.
        let claim = |state: &mut ConnectionState| {
            matches!(state, ConnectionState::Failed(_))
                .then(|| *state = ConnectionState::Starting)
                .is_some()
        };
        if server.state.send_if_modified(claim) {
            self.launch(server, launcher, secrets);
        }
    }

    fn launch(&self, server: &McpServer, launcher: &Launcher, secrets: &Secrets) {
        let Some(Base { project, home, complain }) = self.base.clone() else { return };
        let server = server.clone();
        let launcher = Launcher { cwd: project.cwd.clone(), ..launcher.clone() };
        let secrets = secrets.clone();
        let stop = self.stop.clone();
        let connection = Connection { server, project, launcher, secrets, home, complain, stop };
        let task = self.tasks.subscribe();
        tokio::spawn(async move {
            if let Err(error) = connection.serve().await {
                let Connection { server, secrets, complain, .. } = connection;
                let why = excerpt(&secrets.mask(&format!("{error:#}")), LONGEST_FAILURE);
                complain(format!("the MCP server {} has failed: {why}", server.name));
                server.set_state(ConnectionState::Failed(why));
            }
            drop(task);
        });
    }
}

impl Action for ServerCall {
    fn access(&self) -> Access<'_> {
        Access::Tool(&self.call.name)
    }

    fn question(&self) -> (String, String) {
        let text = format!("{} {:#}", self.call.name, Value::from(self.arguments.clone()));
        (format!("Call this tool of the server {}?", self.server.name), text)
    }

    /// A server can change files, as a command can.
    fn program(&self) -> Option<&str> {
        Some(&self.call.arguments)
    }

    fn run<'a>(&'a self, context: &'a Context) -> LocalBoxFuture<'a, Result<Output>> {
        async {
            let (servers, server) = self.servers.for_caller(&self.server, context);
            // A server that has crashed gets another chance with each call.
            servers.revive(&server, context).await;
            requests::call_tool(&server, &self.call.name, &self.arguments, context).await
        }
        .boxed_local()
    }
}
