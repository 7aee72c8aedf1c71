//! Builds the part of a request before the history. It is read once and frozen until `/reload`.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;

use super::omissions;
use crate::agent::session::Session;
use crate::log::{Prefix, PrefixPart, Replay};
use crate::mcp::{LOOKUP_TOOLS, Server, Servers};
use crate::message::ToolSpec;
use crate::protocol::Activity;
use crate::secrets::Author;
use crate::setup::{InstructionReader, Instructions, NamedAgent, Skill};
use crate::sys::FileWatch;
use crate::text::figures::{count, dollars};
use crate::text::first_few;

const BASE_PROMPT: &str = include_str!("base_prompt.md");
const MOST_NAMED_PARTS: usize = 8;
const LONGEST_SERVER_INSTRUCTIONS: usize = 4_000;
/// The first prompt waits this long for the servers, since tools that join later cost the whole cache.
const FIRST_PROMPT_WAIT: Duration = Duration::from_secs(10);

/// Where the prefix comes from. The prefix in force is in the session's status.
#[derive(Default)]
pub struct PrefixSources {
    watch: Option<FileWatch>,
    /// This is what is on disk, as the user was last told.
    announced: Arc<Prefix>,
    /// The servers offered these tools at the last turn, if there has been one.
    server_tools: Option<Vec<ToolSpec>>,
}

impl PrefixSources {
    pub fn load(&mut self, session: &mut Session) {
        let (prefix, skills, reader) = self.read(session);
        let paths = skills.iter().flat_map(|skill| skill.file.ancestors().take(2));
        session
            .permissions
            .allow_skills(paths.filter_map(|path| path.canonicalize().ok()).collect());
        self.announced = prefix.clone();
        session.publisher.change_status(|status| status.prefix = prefix);
        omissions::line(&reader.survey.inventory, &session.shared)
            .inspect(|line| session.publisher.warn(line));
        session.instructions = Some(reader);
    }

    pub async fn reload(&mut self, session: &mut Session) {
        let servers = session.shared.servers.clone();
        let refreshed =
            session.cancel.run_until_cancelled(join_all(servers.all.iter().map(Server::refresh)));
        let failures: Vec<_> = refreshed.await.into_iter().flatten().zip(&servers.all).collect();
        servers.revive_all(&session.context()).await;
        // One that is starting again has already been reported.
        let failures = failures.into_iter().filter(|(_, server)| !server.is_starting());
        failures
            .filter_map(|(refreshed, _)| refreshed.err())
            .for_each(|error| session.publisher.complain(&error));
        wait_for_servers(session).await;
        let old = session.publisher.status().prefix.clone();
        self.load(session);
        session.publisher.tell(
            match first_few(&old.differences(&self.announced), MOST_NAMED_PARTS).as_str() {
                "" => "the instructions, skills and tools are unchanged".into(),
                parts => format!("reloaded {parts}{}", cost_of_a_miss(&session.journal.state)),
            },
        );
    }

    /// Waits until one of the files changes. Cancelling the wait loses nothing.
    pub async fn changed(&self) {
        FileWatch::change_in(self.watch.as_ref()).await
    }

    pub fn announce_change_on_disk(&mut self, session: &Session) {
        let ((on_disk, ..), in_force) =
            (self.read(session), session.publisher.status().prefix.clone());
        if std::mem::replace(&mut self.announced, on_disk.clone()) != on_disk && on_disk != in_force
        {
            let (parts, cost) =
                (in_force.differences(&on_disk).join(", "), cost_of_a_miss(&session.journal.state));
            session
                .publisher
                .tell(format!("changed on disk: {parts}. /reload takes that up{cost}"));
        }
    }

    /// Says so if the prefix that has just been loaded is not the one in the session's log.
    pub fn announce_change_since_logged(&self, session: &Session) {
        let state = &session.journal.state;
        let Some(logged) = state.prefix.as_ref().filter(|&it| *it != self.announced) else {
            return;
        };
        // The difference may be only that the logged one is masked.
        session.look_for_secrets();
        let masked = session.shared.secrets.mask_fields(self.announced.clone(), Author::Other);
        let now = masked.unwrap_or_else(|_| self.announced.clone());
        if now != *logged {
            let parts = logged.differences(&now).join(", ");
            session.publisher.warn(format!(
                "the prefix has changed since this session last ran ({parts}){}",
                cost_of_a_miss(state)
            ));
        }
    }

    /// The first turn takes up the servers' tools. After that the prefix is frozen, and the user is only told.
    pub async fn take_up_server_tools(&mut self, session: &mut Session) {
        let servers = session.shared.servers.all.clone();
        if servers.is_empty() {
            return;
        }
        if self.server_tools.is_none() || session.journal.state.last_call.is_none() {
            wait_for_servers(session).await;
            self.load(session);
            self.announce_change_since_logged(session);
            for Server { name, .. } in servers.iter().filter(|server| server.is_starting()) {
                session.publisher.warn(format!(
                    "the MCP server {name} is still starting, so this turn goes on without it"
                ));
            }
        }
        let tools = server_tools(session);
        let has_changed =
            self.server_tools.replace(tools.clone()).is_some_and(|last| last != tools);
        if has_changed && !session.publisher.status().prefix.tools.ends_with(&tools) {
            let cost = cost_of_a_miss(&session.journal.state);
            session
                .publisher
                .tell(format!("the MCP servers' tools have changed. /reload takes that up{cost}"));
        }
    }

    /// Only reading shows what there is to watch. All is then read again, so that no change
    /// falls between the reading and the watching.
    fn read(&mut self, session: &Session) -> (Arc<Prefix>, Vec<Skill>, InstructionReader) {
        let look = || {
            let mut reader =
                InstructionReader::new(session.survey(), session.permissions.gate().ruling_on());
            (reader.survey.skills(), reader.survey.agents(), reader)
        };
        if session.shared.settings.attended {
            // Without a watch there is no notice, and `/reload` still works.
            self.watch = FileWatch::new(&look().2.survey.looked_at).ok();
        }
        let (skills, agents, mut reader) = look();
        let tools = server_tools(session);
        let system = system_parts(&reader, &skills, &agents, &tools, session);
        reader.survey.commands();
        (
            Prefix { system, tools: [session.shared.registry.specs(), tools].concat() }.into(),
            skills,
            reader,
        )
    }
}

async fn wait_for_servers(session: &Session) {
    session.publisher.show(Activity::AwaitingServers);
    let started = join_all(session.shared.servers.all.iter().map(Server::started));
    tokio::time::timeout(FIRST_PROMPT_WAIT, session.cancel.run_until_cancelled(started)).await.ok();
}

/// A server that is not ready keeps the tools that the session last had from it, so the cache holds.
fn server_tools(session: &Session) -> Vec<ToolSpec> {
    let (last, shared) = (last_prefix(session), &session.shared);
    let kept = |server: &Server| {
        last.tools
            .iter()
            .filter(|tool| server.owns(&tool.name) || LOOKUP_TOOLS.contains(&&*tool.name))
            .cloned()
            .collect()
    };
    let specs =
        shared.servers.all.iter().flat_map(|server| server.specs().unwrap_or_else(|| kept(server)));
    Servers::for_prefix(
        specs.filter_map(|spec| shared.secrets.mask_fields(spec, Author::Other).ok()).collect(),
    )
}

fn last_prefix(Session { journal, publisher, .. }: &Session) -> Arc<Prefix> {
    journal.state.prefix.clone().unwrap_or_else(|| publisher.status().prefix.clone())
}

fn cost_of_a_miss(state: &Replay) -> String {
    let Some(counted) = state.current_count() else { return String::new() };
    let extra = |[warm, cold]: [_; 2]| format!(", for up to {} more", dollars(Some(cold - warm)));
    let (tokens, cost) = (count(Some(counted.prompt)), counted.end.resend_costs().map(extra));
    format!("; the next call will then miss {tokens} cached tokens{}", cost.unwrap_or_default())
}

/// Nothing that varies may go in here: a changed byte costs the whole cache.
fn system_parts(
    reader: &InstructionReader,
    skills: &[Skill],
    agents: &[NamedAgent],
    server_tools: &[ToolSpec],
    session: &Session,
) -> Vec<PrefixPart> {
    let (shared, project) = (&session.shared, &session.workplace.project);
    let part = |source: &str, text: String| PrefixPart {
        source: source.into(),
        text: shared.secrets.mask(&text),
    };
    let listing = |source: &str, lead: &str, lines: Vec<String>| {
        (!lines.is_empty()).then(|| part(source, format!("{lead}\n- {}", lines.join("\n- "))))
    };

    let mut system = vec![part("the base prompt", BASE_PROMPT.trim().into())];
    for Instructions { source, text, .. } in reader.for_prefix() {
        system.push(part(source, format!("# Project instructions, from {source}\n\n{text}")));
    }
    let extra = shared.settings.system.clone().filter(|text| !text.trim().is_empty());
    system.extend(extra.map(|text| part("--system", text)));
    let skills = skills.iter().filter(|skill| skill.is_for_model);
    let skills = skills.map(|it| {
        format!("{}: {} ({})", it.name, it.description, project.place(it.file.clone()).shown)
    });
    system.extend(listing(
        "the skills",
        "# Skills\n\nWhen a task fits one, read its file first.",
        skills.collect(),
    ));
    let agents = agents.iter().map(|it| format!("{}: {}", it.name, it.description));
    system.extend(listing(
        "the agents",
        "# Agents\n\nThe agent tool takes these names.",
        agents.collect(),
    ));

    let servers = &shared.servers.all;
    let is_looked_up = server_tools.iter().any(|tool| LOOKUP_TOOLS.contains(&&*tool.name));
    let names = servers.iter().filter(|_| is_looked_up).map(|server| server.name.clone());
    system.extend(listing(
        "the MCP servers",
        "# MCP servers\n\nFind their tools with mcp__find.",
        names.collect(),
    ));
    for server in servers {
        let source = format!("the MCP server {}", server.name);
        let told = server.instructions().map(|text| {
            let (kept, rest) = text.split_at(text.floor_char_boundary(LONGEST_SERVER_INSTRUCTIONS));
            part(
                &source,
                format!(
                    "# From {source}\n\n{}{}",
                    kept.trim(),
                    if rest.is_empty() { "" } else { "\n[The rest is cut.]" }
                ),
            )
        });
        let kept = || last_prefix(session).system.iter().find(|it| it.source == source).cloned();
        system.extend(if server.specs().is_some() { told } else { kept() });
    }
    system
}
