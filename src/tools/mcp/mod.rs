//! The user's MCP servers, which all sessions share: starting and stopping them, and planning calls.

mod connection;
mod results;
mod server;

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context as _, Result};
pub use connection::State;
use futures::FutureExt;
use futures::future::{LocalBoxFuture, join_all};
use serde_json::{Map, Value};
pub use server::Server;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::{Action, Context, Launcher, Output, Plan, arguments};
use crate::config::{Secrets, ServerSettings};
use crate::gate::Access;
use crate::message::ToolCall;
use crate::text::excerpt;

const LONGEST_FAILURE: usize = 700;

#[derive(Clone, Default)]
pub struct Servers {
    /// The servers are in order of name.
    pub all: Vec<Server>,
    complain: Option<Complain>,
    /// Each server's task holds a receiver of this until it has finished.
    tasks: watch::Sender<()>,
    stop: CancellationToken,
}

/// Tells the user that a server has failed.
pub type Complain = Arc<dyn Fn(String) + Send + Sync>;

struct ServerCall {
    servers: Servers,
    server: Server,
    call: ToolCall,
    arguments: Map<String, Value>,
}

impl Servers {
    /// Starts the servers that are not disabled, and does not wait for them.
    pub fn start(
        settings: &BTreeMap<String, ServerSettings>,
        launcher: &Launcher,
        secrets: &Secrets,
        complain: Complain,
    ) -> Self {
        let server = |(name, settings): (&String, &ServerSettings)| Server {
            name: name.clone(),
            state: watch::Sender::new(State::Starting),
            settings: settings.clone(),
        };
        let all = settings.iter().filter(|(_, settings)| !settings.disabled).map(server).collect();
        let servers = Self { all, complain: Some(complain), ..Self::default() };
        servers.all.iter().for_each(|server| servers.launch(server, launcher, secrets));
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

    pub(super) fn plan(&self, call: &ToolCall) -> Result<Plan> {
        let server = self.all.iter().find(|server| server.owns(&call.name));
        let server = server.with_context(|| format!("there is no tool `{}`", call.name))?.clone();
        let (servers, arguments) = (self.clone(), arguments::fields(call)?);
        Ok(Plan::Action(Box::new(ServerCall { servers, server, call: call.clone(), arguments })))
    }

    async fn revive(&self, server: &Server, context: &Context) {
        context.cancel.run_until_cancelled(server.check()).await;
        // Two sessions may find it failed at once, and only one of them may start it.
        let claim = |state: &mut State| {
            matches!(state, State::Failed(_)).then(|| *state = State::Starting).is_some()
        };
        if server.state.send_if_modified(claim) {
            self.launch(server, &context.shell.launcher, &context.secrets);
        }
    }

    fn launch(&self, server: &Server, launcher: &Launcher, secrets: &Secrets) {
        let (Server { name, state, settings }, launcher) = (server.clone(), launcher.clone());
        let (secrets, complain) = (secrets.clone(), self.complain.clone());
        let (stop, task) = (self.stop.clone(), self.tasks.subscribe());
        tokio::spawn(async move {
            if let Err(error) =
                connection::serve(settings, &launcher, &secrets, &state, &stop).await
            {
                let why = excerpt(&secrets.mask(&format!("{error:#}")), LONGEST_FAILURE);
                complain.inspect(|tell| tell(format!("the MCP server {name} has failed: {why}")));
                state.send_replace(State::Failed(why));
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
            // A server that has crashed gets another chance with each call.
            self.servers.revive(&self.server, context).await;
            self.server.call(&self.call.name, self.arguments.clone(), context).await
        }
        .boxed_local()
    }
}
