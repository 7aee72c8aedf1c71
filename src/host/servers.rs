//! What the user asks about the MCP servers, which all sessions share.

use anyhow::Result;

use crate::agent::Shared;
use crate::log::Prefix;
use crate::mcp::{ConnectionState, LOOKUP_TOOLS};
use crate::protocol::{ServerReport, ServerState};

pub fn report(shared: &Shared, prefix: &Prefix) -> Vec<ServerReport> {
    let is_looked_up = prefix.tools.iter().any(|tool| LOOKUP_TOOLS.contains(&&*tool.name));
    let mut reports = Vec::new();
    for server in &shared.servers.all {
        let state = match (server.specs(), &*server.state.borrow()) {
            (Some(tools), _) => ServerState::Ready(tools),
            (_, ConnectionState::Failed(why)) => ServerState::Failed(why.clone()),
            _ => ServerState::Starting,
        };
        let sent = prefix.tools.iter().filter(|tool| server.owns(&tool.name)).cloned().collect();
        reports.push(ServerReport { name: server.name.clone(), state, sent, is_looked_up });
    }
    reports
}

pub async fn sign_in(shared: &Shared, server: &str, session: &str) -> Result<()> {
    let publisher = shared.bus.publisher(session);
    let launcher = shared.launcher(&shared.settings.project);
    let show = |address: &str| {
        publisher.tell(format!("sign in to {server} in your browser, at {address}"));
    };
    shared.servers.sign_in(server, &launcher, &shared.secrets, show).await?;
    publisher.tell(format!("you are signed in to {server}"));
    Ok(())
}
