//! What an editor asks for when it opens a session.

use std::path::PathBuf;

use agent_client_protocol_schema::v1::{Error, McpServer, NewSessionRequest};

use super::peer::{Incoming, invalid};
use crate::config::ServerSettings;

pub struct SessionRequest {
    pub cwd: PathBuf,
    /// With this, the session goes on from a log.
    pub stored: Option<String>,
    pub extra_folders: Vec<PathBuf>,
    pub servers: Vec<(String, ServerSettings)>,
    pub has_buffers: bool,
}

impl SessionRequest {
    pub(super) fn of(request: &Incoming, has_buffers: bool) -> Result<Self, Error> {
        // The requests to load and to resume have these same fields, and an id.
        let mut params = request.params.clone();
        if let Some(fields) = params.as_object_mut() {
            fields.entry("mcpServers").or_insert(serde_json::json!([]));
        }
        let NewSessionRequest { cwd, additional_directories, mcp_servers, .. } =
            serde_json::from_value(params).map_err(invalid)?;
        if !cwd.is_absolute() {
            return Err(invalid("`cwd` must be an absolute path"));
        }
        let stored = match request.params["sessionId"].as_str().filter(|id| !id.is_empty()) {
            _ if request.method == "session/new" => None,
            Some(id) => Some(id.into()),
            None => return Err(invalid("`sessionId` is missing")),
        };
        let servers = mcp_servers.into_iter().map(server).collect::<Result<_, _>>()?;
        Ok(Self { cwd, stored, extra_folders: additional_directories, servers, has_buffers })
    }
}

fn server(server: McpServer) -> Result<(String, ServerSettings), Error> {
    let usual = ServerSettings::default();
    match server {
        McpServer::Stdio(it) => {
            let env = it.env.into_iter().map(|it| (it.name, it.value)).collect();
            let command = Some(it.command.to_string_lossy().into());
            Ok((it.name, ServerSettings { command, args: it.args, env, ..usual }))
        }
        McpServer::Http(it) => {
            let headers = it.headers.into_iter().map(|it| (it.name, it.value)).collect();
            Ok((it.name, ServerSettings { url: Some(it.url), headers, ..usual }))
        }
        _ => Err(invalid("crab reaches MCP servers only by stdio and HTTP")),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::acp::peer::FakeEditor;

    fn parsed(method: &str, params: Value) -> Result<SessionRequest, Error> {
        let line = json!({"method": method, "params": params}).to_string();
        SessionRequest::of(&FakeEditor::new().write(&line)[0], false)
    }

    #[test]
    fn only_a_stored_session_needs_an_id_and_any_needs_a_whole_path() {
        let named = json!({"cwd": "/a", "sessionId": "s"});
        assert_eq!(parsed("session/new", named.clone()).unwrap().stored, None);
        assert_eq!(parsed("session/load", named).unwrap().stored.as_deref(), Some("s"));
        assert!(parsed("session/resume", json!({"cwd": "/a", "sessionId": ""})).is_err());
        assert!(parsed("session/new", json!({"cwd": "a"})).is_err());
        assert!(parsed("session/new", Value::Null).is_err());
    }
}
