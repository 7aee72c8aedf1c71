//! The user's MCP servers: starting and stopping them, and keeping them in one order.

mod connection;
mod results;
mod server;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use connection::State;
pub use server::Server;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::Launcher;
use crate::config::{Secrets, ServerSettings};
use crate::text::excerpt;

const LONGEST_FAILURE: usize = 700;

#[derive(Default)]
pub struct Servers {
    /// In order of name.
    pub all: Vec<Server>,
    tasks: JoinSet<()>,
    stop: CancellationToken,
}

/// Tells the user that a server has failed.
pub type Complain = Arc<dyn Fn(String) + Send + Sync>;

impl Servers {
    pub fn new(settings: &BTreeMap<String, ServerSettings>) -> Self {
        let server = |(name, settings): (&String, &ServerSettings)| Server {
            name: name.clone(),
            state: watch::Sender::new(State::Starting),
            settings: settings.clone(),
        };
        Self {
            all: settings.iter().filter(|(_, settings)| !settings.disabled).map(server).collect(),
            ..Self::default()
        }
    }

    /// Starts them all the first time, and later those that have failed and are wanted. It does not wait for them.
    pub fn start(
        &mut self,
        launcher: &Launcher,
        secrets: &Secrets,
        complain: &Complain,
        is_wanted: impl Fn(&Server) -> bool,
    ) {
        let is_first_time = self.tasks.is_empty();
        for server in self
            .all
            .iter()
            .filter(|server| is_first_time || (is_wanted(server) && server.failure().is_some()))
        {
            server.state.send_replace(State::Starting);
            let (server, launcher, complain, stop) =
                (server.clone(), launcher.clone(), complain.clone(), self.stop.clone());
            let secrets = secrets.clone();
            self.tasks.spawn(async move {
                if let Err(error) =
                    connection::serve(server.settings, &launcher, &secrets, &server.state, &stop)
                        .await
                {
                    let why = excerpt(&secrets.mask(&format!("{error:#}")), LONGEST_FAILURE);
                    complain(format!("the MCP server {} has failed: {why}", server.name));
                    server.state.send_replace(State::Failed(why));
                }
            });
        }
    }

    pub async fn shut_down(&mut self) {
        self.stop.cancel();
        while self.tasks.join_next().await.is_some() {}
    }
}
