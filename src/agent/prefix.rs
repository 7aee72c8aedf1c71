//! Builds the part of a request before the history. It is read once and frozen until `/reload`.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;

use super::{Session, Settings};
use crate::config::{FileWatch, Secrets};
use crate::message::ToolSpec;
use crate::protocol::Activity;
use crate::session::{Prefix, PrefixPart, Replay};
use crate::text::figures::{count, dollars};
use crate::tools::Server;
use crate::workspace::{self, Instructions, Project, Skill};

const BASE_PROMPT: &str = include_str!("base_prompt.md");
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
    pub fn load(&mut self, session: &Session) {
        let (prefix, skills, warnings) = self.read(session);
        let paths = skills.iter().flat_map(|skill| skill.file.ancestors().take(2));
        session
            .permissions
            .allow_skills(paths.filter_map(|path| path.canonicalize().ok()).collect());
        self.announced = prefix.clone();
        session.publisher.change_status(|status| status.prefix = prefix);
        warnings.iter().for_each(|warning| session.publisher.warn(warning));
    }

    pub async fn reload(&mut self, session: &Session) {
        session.shared.registry.servers.revive_all(&session.context()).await;
        wait_for_servers(session).await;
        let old = session.publisher.status().prefix.clone();
        self.load(session);
        session.publisher.tell(match old.differences(&self.announced).join(", ").as_str() {
            "" => "the instructions, skills and tools are unchanged".into(),
            parts => format!("reloaded {parts}{}", cost_of_a_miss(&session.journal.state)),
        });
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
    pub fn announce_change_since_logged(&self, Session { journal, publisher, .. }: &Session) {
        if let Some(logged) =
            journal.state.prefix.as_ref().filter(|&logged| *logged != self.announced)
        {
            let (parts, cost) =
                (logged.differences(&self.announced).join(", "), cost_of_a_miss(&journal.state));
            publisher.warn(format!(
                "the prefix has changed since this session last ran ({parts}){cost}"
            ));
        }
    }

    /// The first turn takes up the servers' tools. After that the prefix is frozen, and the user is only told.
    pub async fn take_up_server_tools(&mut self, session: &Session) {
        let (servers, state) = (&session.shared.registry.servers.all, &session.journal.state);
        if servers.is_empty() {
            return;
        }
        if self.server_tools.is_none() || state.last_call.is_none() {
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
            let cost = cost_of_a_miss(state);
            session
                .publisher
                .tell(format!("the MCP servers' tools have changed. /reload takes that up{cost}"));
        }
    }

    /// The watch is set first, so that no change falls between the reading and the watching.
    fn read(&mut self, session: &Session) -> (Arc<Prefix>, Vec<Skill>, Vec<String>) {
        let (Settings { home, system, attended, .. }, project) =
            (&session.shared.settings, &session.workplace.project);
        if *attended {
            let mut paths = workspace::instruction_files(project, home);
            for folder in workspace::skill_folders(project, home) {
                paths.extend(workspace::skill_files(&folder));
                paths.extend(
                    folder
                        .parent()
                        .filter(|owner| owner.starts_with(&project.root))
                        .map(PathBuf::from),
                );
                paths.extend([folder.join("*"), folder]);
            }
            // Without a watch there is no notice, and `/reload` still works.
            self.watch = FileWatch::new(&paths).ok();
        }
        let unreadable = session.permissions.gate().unreadable();
        let (instructions, mut warnings) =
            workspace::instructions(project, home, |path| unreadable.covering(path).is_some());
        let (skills, skipped) = workspace::skills(project, home);
        warnings.extend(skipped);
        let mut system = system_parts(
            instructions,
            system.as_deref(),
            &skills,
            project,
            &session.shared.secrets,
        );
        let (agents, skipped) = workspace::named_agents(project, home);
        warnings.extend(skipped);
        let list: String =
            agents.iter().map(|it| format!("\n- {}: {}", it.name, it.description)).collect();
        let text = session
            .shared
            .secrets
            .mask(&format!("# Agents\n\nThe agent tool takes these names.{list}"));
        system.extend((!list.is_empty()).then(|| PrefixPart { source: "the agents".into(), text }));
        let tools = [session.shared.registry.specs(), server_tools(session)].concat();
        (Prefix { system, tools }.into(), skills, warnings)
    }
}

async fn wait_for_servers(session: &Session) {
    session.publisher.show(Activity::AwaitingServers);
    let started = join_all(session.shared.registry.servers.all.iter().map(Server::started));
    tokio::time::timeout(FIRST_PROMPT_WAIT, session.cancel.run_until_cancelled(started)).await.ok();
}

/// A server that is not ready keeps the tools that the session last had from it, so the cache holds.
fn server_tools(Session { shared, journal, publisher, .. }: &Session) -> Vec<ToolSpec> {
    let last = journal.state.prefix.clone().unwrap_or_else(|| publisher.status().prefix.clone());
    let kept = |server: &Server| {
        last.tools.iter().filter(|tool| server.owns(&tool.name)).cloned().collect()
    };
    let specs = shared
        .registry
        .servers
        .all
        .iter()
        .flat_map(|server| server.specs().unwrap_or_else(|| kept(server)));
    specs.filter_map(|spec| shared.secrets.mask_fields(spec).ok()).collect()
}

fn cost_of_a_miss(state: &Replay) -> String {
    let Some(counted) = state.current_count() else { return String::new() };
    let extra = |[warm, cold]: [_; 2]| format!(", for up to {} more", dollars(Some(cold - warm)));
    let (tokens, cost) = (count(Some(counted.prompt)), counted.end.resend_costs().map(extra));
    format!("; the next call will then miss {tokens} cached tokens{}", cost.unwrap_or_default())
}

/// Nothing that varies may go in here: a changed byte costs the whole cache.
fn system_parts(
    instructions: Vec<Instructions>,
    extra: Option<&str>,
    skills: &[Skill],
    project: &Project,
    secrets: &Secrets,
) -> Vec<PrefixPart> {
    let part = |source: &str, text: String| PrefixPart {
        source: source.into(),
        text: secrets.mask(&text),
    };
    let mut system = vec![part("the base prompt", BASE_PROMPT.trim().into())];
    for Instructions { source, text } in instructions {
        system.push(part(&source, format!("# Project instructions, from {source}\n\n{text}")));
    }
    system.extend(
        extra.filter(|text| !text.trim().is_empty()).map(|text| part("--system", text.into())),
    );
    let line = |Skill { name, description, file }: &Skill| {
        format!("\n- {name}: {description} ({})", project.place(file.clone()).shown)
    };
    let list: String = skills.iter().map(line).collect();
    system.extend((!list.is_empty()).then(|| {
        part("the skills", format!("# Skills\n\nWhen a task fits one, read its file first.{list}"))
    }));
    system
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fixed_prefix_is_small() {
        let project = Project::at(&std::env::temp_dir()).unwrap();
        let system = system_parts(Vec::new(), None, &[], &project, &Secrets::default());
        assert!(
            Prefix { system, tools: crate::tools::Registry::default().specs() }.weight() < 4_000
        );
    }
}
