//! The MCP servers in `.mcp.json`, in Claude Code's `~/.claude.json`, and in Codex's `config.toml`.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::folders::Folders;
use crate::config::{Config, Owner, ServerSettings, UserFile};

/// Claude Code keeps its own state in the same file.
const MAX_STATE_BYTES: u64 = 200_000_000;
const SHARED_FILE: &str = ".mcp.json";

type Entries = BTreeMap<String, Value>;
/// This turns one key of a server into keys of crab's, or returns `None` if crab has none for it.
type Translation = fn(&str, Value) -> Option<Value>;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClaudeFile {
    #[serde(alias = "servers")]
    mcp_servers: Entries,
    disabled_mcp_servers: Vec<String>,
    disabled_mcpjson_servers: Vec<String>,
    allowed_tools: Vec<Value>,
    projects: BTreeMap<String, ClaudeFile>,
}

/// A plugin's `.mcp.json` has its servers at the top, and people copy that.
#[derive(Default, Deserialize)]
#[serde(default)]
struct SharedFile {
    #[serde(alias = "mcpServers", alias = "servers")]
    mcp_servers: Entries,
    #[serde(flatten)]
    rest: Entries,
}

/// One file's servers, as they are written.
struct Listed<'a> {
    name: String,
    owner: Owner,
    entries: Entries,
    translation: Translation,
    /// The servers start in this folder, unless they name one.
    folder: &'a Path,
}

/// Of two servers with one name, the one that is nearer to the project is used.
pub fn add(config: &mut Config, folders: &Folders, disabled: &[String]) {
    let root = &*folders.root;
    let mut disabled = disabled.to_vec();
    let state_name = folders
        .claude_state
        .as_ref()
        .map(|path| folders.name_of(path, Owner::Home))
        .unwrap_or_default();
    let state = folders
        .claude_state
        .as_ref()
        .map(|path| read(config, &state_name, path, MAX_STATE_BYTES, UserFile::parse_json));
    let mut state: ClaudeFile = state.flatten().map(|(_, state)| state).unwrap_or_default();
    for folder in folders.in_project.iter().rev().chain([&folders.main_root]) {
        let Some(own) = state.projects.remove(&*folder.to_string_lossy()) else { continue };
        if !own.allowed_tools.is_empty() {
            config.inventory.leave_out(
                &state_name,
                "this project's allowedTools",
                "put them in .claude/settings.local.json",
            );
        }
        disabled.extend(own.disabled_mcp_servers.into_iter().chain(own.disabled_mcpjson_servers));
        let name = format!("entry in {state_name}");
        Listed {
            name,
            owner: Owner::Project,
            entries: own.mcp_servers,
            translation: from_claude,
            folder,
        }
        .add_to(config, &disabled, None);
    }
    for folder in folders.in_project.iter().rev() {
        let path = folder.join(SHARED_FILE);
        let name = folders.name_of(&path, Owner::Project);
        if let Some((file, SharedFile { mcp_servers: mut entries, rest })) =
            read(config, &name, &path, UserFile::MAX_BYTES, UserFile::parse_json)
        {
            for (key, value) in rest {
                if value.get("command").or(value.get("url")).is_some() {
                    entries.entry(key).or_insert(value);
                } else if !key.starts_with(['$', '_', '/']) && key != "inputs" {
                    let problem = format!("{name}: `{key}` is no server; put them in `mcpServers`");
                    config.inventory.fault(&name, problem);
                }
            }
            Listed { name, owner: Owner::Project, entries, translation: from_claude, folder }
                .add_to(config, &disabled, Some(&file.text));
        }
    }
    Listed {
        name: state_name,
        owner: Owner::Home,
        entries: state.mcp_servers,
        translation: from_claude,
        folder: root,
    }
    .add_to(config, &disabled, None);
    let in_project =
        Some(root.join(".codex")).filter(|folder| folders.codex.as_ref() != Some(folder));
    for (codex, owner) in [(in_project, Owner::Project), (folders.codex.clone(), Owner::Home)] {
        if let Some(codex) = &codex {
            add_codex(config, folders, codex, owner);
        }
    }
}

fn add_codex(config: &mut Config, folders: &Folders, codex: &Path, owner: Owner) {
    for (file, why) in [
        ("hooks.json", "crab runs Claude Code's hooks and its own"),
        ("rules", "crab reads Claude Code's rules and its own"),
    ] {
        if codex.join(file).exists() {
            config.inventory.leave_out(
                &folders.name_of(&codex.join(file), owner),
                "all of it",
                why,
            );
        }
    }
    let path = codex.join("config.toml");
    let name = folders.name_of(&path, owner);
    let Some((_, mut table)) =
        read::<Map<String, Value>>(config, &name, &path, UserFile::MAX_BYTES, UserFile::parse_toml)
    else {
        return;
    };
    let entries = table
        .shift_remove("mcp_servers")
        .and_then(|it| serde_json::from_value(it).ok())
        .unwrap_or_default();
    if !table.is_empty() {
        config.inventory.leave_out(
            &name,
            table.keys().cloned().collect::<Vec<_>>().join(", "),
            "crab takes only the MCP servers",
        );
    }
    Listed { name, owner, entries, translation: from_codex, folder: &folders.root }.add_to(
        config,
        &[],
        None,
    );
}

fn read<T>(
    config: &mut Config,
    name: &str,
    path: &Path,
    most_bytes: u64,
    parse: fn(&UserFile) -> Result<T>,
) -> Option<(UserFile, T)> {
    let parsed = UserFile::read_up_to(path, most_bytes)
        .transpose()?
        .and_then(|file| parse(&file).map(|parsed| (file, parsed)));
    let (file, parsed) = parsed
        .inspect_err(|error| {
            config.inventory.fault(name, format!("{error:#}; that file is ignored"))
        })
        .ok()?;
    config.inventory.of(name).faults.extend(file.encoding_warning());
    Some((file, parsed))
}

impl Listed<'_> {
    /// Trust goes by the file's `text` if that is given, and otherwise by its servers alone, since
    /// the rest of such a file changes all the time.
    fn add_to(self, config: &mut Config, disabled: &[String], text: Option<&str>) {
        let translate = |(name, entry): (&String, &Value)| {
            Some((name.clone(), self.translate(name, entry, config)?))
        };
        let servers: Vec<(String, ServerSettings)> =
            self.entries.iter().filter_map(translate).collect();
        if servers.is_empty() {
            return;
        }
        let asks_for = servers
            .iter()
            .map(|(name, server)| format!("the MCP server {name}: {}\n", server.describe()))
            .collect();
        let is_trusted = config.ask_trust(
            &self.name,
            self.owner,
            asks_for,
            text.unwrap_or(&json!(self.entries).to_string()),
        );
        if !is_trusted && text.is_some() {
            return config.warn_of_distrust("servers");
        }
        for (name, mut server) in servers {
            let what = format!("the MCP server {name}");
            server.cwd =
                Some(self.folder.join(server.cwd.unwrap_or_default()).display().to_string());
            if !is_trusted {
                config.inventory.leave_out(&self.name, what, "see `crab trust`");
            } else if server.disabled || disabled.contains(&name) {
                config.inventory.take(&self.name, what + ", which is turned off");
            } else if config.mcp_servers.contains_key(&name) {
                let why = "another file has a server of that name";
                config.inventory.leave_out(&self.name, what, why);
            } else {
                config.inventory.take(&self.name, what);
                config.mcp_servers.insert(name, server);
            }
        }
    }

    fn translate(&self, name: &str, entry: &Value, config: &mut Config) -> Option<ServerSettings> {
        let file = &*self.name;
        let inventory = &mut config.inventory;
        let mut ours = Map::new();
        if let Some(kind) =
            entry["type"].as_str().filter(|kind| matches!(*kind, "ws" | "sdk" | "claudeai-proxy"))
        {
            inventory.leave_out(
                file,
                format!("the MCP server {name}"),
                format!("crab has no {kind} transport"),
            );
            return None;
        }
        for (key, value) in
            entry.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null())
        {
            let Some(Value::Object(keys)) = (self.translation)(key, value.clone()) else {
                inventory.leave_out(
                    file,
                    format!("`{key}` of the MCP server {name}"),
                    "crab has no such setting",
                );
                continue;
            };
            for (key, value) in keys {
                match (ours.get_mut(&key), value) {
                    (Some(Value::Object(earlier)), Value::Object(more)) => earlier.extend(more),
                    (_, value) => drop(ours.insert(key, value)),
                }
            }
        }
        let parsed = serde_json::from_value(ours.into());
        parsed
            .inspect_err(|error| {
                inventory.fault(file, format!("{file}: the server {name} is left out: {error}"))
            })
            .ok()
    }
}

fn from_claude(key: &str, value: Value) -> Option<Value> {
    Some(match key {
        "type" | "description" => json!({}),
        "env" => json!({key: as_texts(value)}),
        "command" | "args" | "url" | "headers" | "disabled" | "cwd" => json!({key: value}),
        "oauth" => {
            json!({key: {"client_id": value["clientId"], "callback_port": value["callbackPort"]}})
        }
        _ => return None,
    })
}

fn from_codex(key: &str, value: Value) -> Option<Value> {
    let seconds = || value.as_f64().map(|seconds| seconds.ceil().max(1.0) as u32);
    let from_environment =
        |name: &Value| json!(format!("${{{}:-}}", name.as_str().unwrap_or_default()));
    Some(match key {
        "command" | "args" | "env" | "url" | "cwd" | "enabled_tools" | "disabled_tools" => {
            json!({key: value})
        }
        "enabled" => json!({"disabled": value == false}),
        "http_headers" => json!({"headers": value}),
        "env_http_headers" => {
            let names = value.as_object()?.iter();
            let headers = names.map(|(header, name)| (header, from_environment(name)));
            json!({"headers": Value::from_iter(headers)})
        }
        "bearer_token_env_var" => {
            json!({"headers": {"Authorization": format!("Bearer ${{{}}}", value.as_str()?)}})
        }
        "env_vars" => {
            let names = value.as_array()?.iter();
            let env = names.filter_map(|name| Some((name.as_str()?, from_environment(name))));
            json!({"env": Value::from_iter(env)})
        }
        "tool_timeout_sec" => json!({"timeout_seconds": seconds()}),
        "startup_timeout_sec" => json!({"start_timeout_seconds": seconds()}),
        _ => return None,
    })
}

/// People write a port or a flag without quotes.
fn as_texts(mut variables: Value) -> Value {
    let values = variables.as_object_mut().into_iter().flat_map(Map::values_mut);
    for value in values.filter(|value| value.is_number() || value.is_boolean()) {
        *value = json!(value.to_string());
    }
    variables
}
