//! The front end for editors. It serves version 1 of the Agent Client Protocol.

mod buffers;
mod choices;
mod peer;
mod permission;
mod prompt;
mod session;
mod session_request;
mod updates;

use std::collections::HashMap;
use std::fs::File;
use std::path::Path;
use std::pin::pin;
use std::sync::Arc;

use agent_client_protocol_schema::ProtocolVersion;
use agent_client_protocol_schema::v1::{
    AgentCapabilities, Error, Implementation, InitializeRequest, InitializeResponse,
    ListSessionsResponse, McpCapabilities, PromptCapabilities,
    SessionAdditionalDirectoriesCapabilities, SessionCapabilities, SessionCloseCapabilities,
    SessionInfo, SessionListCapabilities, SessionResumeCapabilities,
};
use anyhow::Result;
use serde_json::json;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::task::JoinSet;

use crate::bus::Client;
use crate::config::{Config, Home};
use crate::history::SessionIndex;
use crate::log::parent_of;
use crate::project::Project;
use crate::protocol::SessionId;
use peer::{Incoming, Peer};
use session::EditorSession;
pub use session_request::SessionRequest;

/// A session that has just been opened, on a host of its own.
pub struct Opened {
    pub client: Client,
    pub project: Project,
    pub home: Home,
    pub config: Arc<Config>,
}

/// This may block.
pub type Opener = Arc<dyn Fn(SessionRequest) -> Result<Opened> + Send + Sync>;

/// Finds the project around a folder. This may block.
pub type Finder = fn(&Path) -> Result<Project>;

struct Server {
    peer: Peer,
    open: Opener,
    find: Finder,
    has_buffers: bool,
    /// The editor has said which it is.
    is_named: bool,
    /// A session closes once its sender has been dropped.
    sessions: HashMap<SessionId, UnboundedSender<Incoming>>,
    opening: JoinSet<(Incoming, Result<Opened>)>,
    running: JoinSet<()>,
}

/// Returns once the editor has gone or `stop` has ended, and every session has written up its log.
pub async fn serve(
    input: File,
    output: File,
    open: Opener,
    find: Finder,
    stop: impl Future<Output = ()>,
) {
    let (peer, mut messages) = Peer::start(input, output);

    let mut server = Server {
        peer,
        open,
        find,
        has_buffers: false,
        is_named: false,
        sessions: HashMap::new(),
        opening: JoinSet::new(),
        running: JoinSet::new(),
    };
    let mut stop = pin!(stop);
    loop {
        tokio::select! {
            message = messages.recv() => match message {
                Some(message) => server.take(message),
                None => break,
            },
            Some(Ok(opened)) = server.opening.join_next() => server.start(opened),
            () = &mut stop => break,
        }
    }
    while let Some(Ok(opened)) = server.opening.join_next().await {
        server.start(opened);
    }
    server.sessions.clear();
    server.running.join_all().await;
    server.peer.flush().await;
}

impl Server {
    fn take(&mut self, message: Incoming) {
        let id = message.params["sessionId"].as_str().unwrap_or_default().to_string();
        let open = self.sessions.get(&id).filter(|session| !session.is_closed());
        match (&*message.method, open) {
            ("initialize", _) => self.initialize(message),
            ("authenticate", _) => message.respond(Ok(json!({}))),
            ("session/list", _) => {
                let find = self.find;
                self.running.spawn_blocking(move || message.respond(list(&message, find)));
            }
            ("session/new", _) | ("session/load" | "session/resume", None) => {
                match SessionRequest::of(&message, self.has_buffers) {
                    Ok(wanted) => {
                        let open = self.open.clone();
                        self.opening.spawn_blocking(move || (message, open(wanted)));
                    }
                    Err(error) => message.fail(error),
                }
            }
            (method, _) if !session::METHODS.contains(&method) => {
                message.fail(Error::method_not_found().data(json!(method)))
            }
            (_, Some(session)) => {
                session.send(message).ok();
            }
            (_, None) => message.fail(peer::invalid(format!("the session `{id}` is not open"))),
        }
    }

    fn initialize(&mut self, message: Incoming) {
        let request = match message.parse::<InitializeRequest>() {
            Ok(request) => request,
            Err(error) => {
                message.fail(error);
                return;
            }
        };
        self.has_buffers = request.client_capabilities.fs.read_text_file;
        self.is_named = request.client_info.is_some();
        let sessions = SessionCapabilities::new()
            .list(SessionListCapabilities::new())
            .resume(SessionResumeCapabilities::new())
            .close(SessionCloseCapabilities::new())
            .additional_directories(SessionAdditionalDirectoriesCapabilities::new());
        let capabilities = AgentCapabilities::new()
            .load_session(true)
            .prompt_capabilities(PromptCapabilities::new().image(true).embedded_context(true))
            .mcp_capabilities(McpCapabilities::new().http(true))
            .session_capabilities(sessions);
        let about = Implementation::new("crab", env!("CARGO_PKG_VERSION"));
        message.respond(Ok(InitializeResponse::new(ProtocolVersion::V1)
            .agent_capabilities(capabilities)
            .agent_info(about)));
    }

    fn start(&mut self, (request, opened): (Incoming, Result<Opened>)) {
        match opened {
            Ok(opened) => {
                let (sender, messages) = unbounded_channel();
                self.sessions.insert(opened.client.session.clone(), sender);
                self.running.spawn(EditorSession::serve(
                    opened,
                    self.peer.clone(),
                    self.is_named,
                    request,
                    messages,
                ));
            }
            Err(error) => request.fail(peer::failure(error)),
        }
    }
}

fn list(request: &Incoming, find: Finder) -> Result<ListSessionsResponse, Error> {
    let cwd = request.params["cwd"].as_str();
    let project = find(cwd.unwrap_or(".").as_ref()).map_err(peer::invalid)?;
    let entries = SessionIndex::open(&project).map_err(peer::failure)?.entries.into_iter();
    let own = entries.filter(|it| {
        parent_of(&it.listing.id).is_none()
            && !it.summary.is_archived
            && it.summary.work_tree == project.work_tree
    });
    let sessions = own.map(|it| {
        SessionInfo::new(it.listing.id, cwd.map_or(project.cwd.clone(), Into::into))
            .title(it.summary.heading())
            .updated_at(it.summary.last_used.to_rfc3339())
    });
    Ok(ListSessionsResponse::new(sessions.collect()))
}
