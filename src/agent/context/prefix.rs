//! Where the prefix comes from. It is read once, and frozen until `/reload`.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;

use super::guidance::Guidance;
use super::omissions;
use super::system_prompt::SystemPrompt;
use crate::agent::calls::{Permissions, Toolbox};
use crate::agent::live::Live;
use crate::agent::shared::Shared;
use crate::log::{Prefix, Replay};
use crate::mcp::{LOOKUP_TOOLS, McpServer, Servers};
use crate::message::ToolSpec;
use crate::project::Project;
use crate::protocol::Activity;
use crate::secrets::Author;
use crate::setup::{InstructionReader, NamedAgent, Skill};
use crate::sys::FileWatch;
use crate::text::figures::{count, dollars};
use crate::text::first_few;

const MOST_NAMED_PARTS: usize = 8;
/// The first prompt waits this long for the servers, since tools that join later cost the cache.
const FIRST_PROMPT_WAIT: Duration = Duration::from_secs(10);

/// The prefix that is in force is in [`Live`].
pub struct PrefixSources {
    shared: Arc<Shared>,
    live: Live,
    permissions: Permissions,
    toolbox: Toolbox,
    project: Project,
    watch: Option<FileWatch>,
    /// This is what is on disk, as the user was last told.
    announced: Arc<Prefix>,
    /// The servers offered these tools at the last turn, if there has been one.
    server_tools: Option<Vec<ToolSpec>>,
    /// The session began where nobody could answer. One more tool is not worth its cache.
    does_without_asking: bool,
}

/// One look at the set-up's files.
struct Found {
    skills: Vec<Skill>,
    agents: Vec<NamedAgent>,
    reader: InstructionReader,
}

impl PrefixSources {
    pub fn new(
        shared: &Arc<Shared>,
        live: &Live,
        permissions: &Permissions,
        toolbox: &Toolbox,
        project: &Project,
    ) -> Self {
        Self {
            shared: shared.clone(),
            live: live.clone(),
            permissions: permissions.clone(),
            toolbox: toolbox.clone(),
            project: project.clone(),
            watch: None,
            announced: Arc::default(),
            server_tools: None,
            does_without_asking: false,
        }
    }

    /// Loads the prefix as a session opens.
    pub fn open(&mut self, state: &Replay, guidance: &mut Guidance) {
        self.does_without_asking = true;
        let without_asking = self.own_tools();
        self.does_without_asking =
            state.prefix.as_ref().is_some_and(|logged| has_own_tools(logged, &without_asking));
        self.load(state, guidance);
        self.announce_change_since_logged(state);
    }

    pub fn load(&mut self, state: &Replay, guidance: &mut Guidance) {
        let (prefix, Found { skills, reader, .. }) = self.read(state);
        let paths = skills.iter().flat_map(|skill| skill.file.ancestors().take(2));
        self.permissions.allow_skills(paths.filter_map(|path| path.canonicalize().ok()).collect());
        self.announced = prefix.clone();
        self.live.set_prefix(prefix);
        if let Some(line) = omissions::line(&reader.survey.inventory, &self.shared) {
            self.live.warn(line);
        }
        guidance.go_on_with(reader);
    }

    pub async fn reload(&mut self, state: &Replay, guidance: &mut Guidance) {
        let servers = &self.shared.servers;
        let refreshing = join_all(servers.all.iter().map(McpServer::refresh));
        let refreshed = self.live.until_abort(refreshing).await.unwrap_or_default();
        servers.revive_all(&self.toolbox.context()).await;
        for (refreshed, server) in refreshed.into_iter().zip(&servers.all) {
            // One that is starting again has already been reported.
            if let Err(error) = refreshed
                && !server.is_starting()
            {
                self.live.complain(&error);
            }
        }
        self.wait_for_servers().await;
        let old = self.live.prefix();
        self.does_without_asking = false;
        self.load(state, guidance);
        let parts = first_few(&old.differences(&self.announced), MOST_NAMED_PARTS);
        if parts.is_empty() {
            self.live.tell("the instructions, skills and tools are unchanged");
        } else {
            self.live.tell(format!("reloaded {parts}{}", cost_of_a_miss(state)));
        }
    }

    /// Another model may need other tools, and has no cache to lose. All else stays as it is.
    pub fn fit_to_model(&mut self) {
        let own = self.own_tools();
        let fitted = |prefix: &Prefix| {
            let of_servers = prefix.tools.iter().filter(|tool| tool.is_a_servers());
            let tools = own.iter().chain(of_servers).cloned().collect();
            Arc::new(Prefix { system: prefix.system.clone(), tools })
        };
        let in_force = self.live.prefix();
        if !has_own_tools(&in_force, &own) {
            self.announced = fitted(&self.announced);
            self.live.set_prefix(fitted(&in_force));
        }
    }

    /// Waits until one of the files changes. Cancelling the wait loses nothing.
    pub async fn changed(&self) {
        FileWatch::change_in(self.watch.as_ref()).await
    }

    /// Says so if what is on disk is new, and is not what is in force.
    pub fn announce_change(&mut self, state: &Replay) {
        self.fit_to_model();
        let (on_disk, _) = self.read(state);
        let in_force = self.live.prefix();
        if on_disk != self.announced && on_disk != in_force {
            let parts = in_force.differences(&on_disk).join(", ");
            let cost = cost_of_a_miss(state);
            self.live.tell(format!("changed on disk: {parts}. /reload takes that up{cost}"));
        }
        self.announced = on_disk;
    }

    /// Says so if the prefix that has just been loaded is not the one in the session's log.
    fn announce_change_since_logged(&self, state: &Replay) {
        let Some(logged) = state.prefix.as_ref().filter(|&it| *it != self.announced) else {
            return;
        };
        // The difference may be only that the logged one is masked.
        self.toolbox.look_for_secrets();
        let masked = self.shared.secrets.mask_fields(self.announced.clone(), Author::Other);
        let now = masked.unwrap_or_else(|_| self.announced.clone());
        if now != *logged {
            let parts = logged.differences(&now).join(", ");
            let cost = cost_of_a_miss(state);
            self.live.warn(format!(
                "the prefix has changed since this session last ran ({parts}){cost}"
            ));
        }
    }

    /// The first turn takes up the servers' tools. After that, the user is only told of a change.
    pub async fn take_up_server_tools(&mut self, state: &Replay, guidance: &mut Guidance) {
        if self.shared.servers.all.is_empty() {
            return;
        }
        if self.server_tools.is_none() || state.last_call.is_none() {
            self.wait_for_servers().await;
            self.load(state, guidance);
            self.announce_change_since_logged(state);
            for server in self.shared.servers.all.iter().filter(|server| server.is_starting()) {
                let name = &server.name;
                self.live.warn(format!(
                    "the MCP server {name} is still starting, so this turn goes on without it"
                ));
            }
        }
        let tools = self.tools_of_servers(&self.last_prefix(state));
        let has_changed = self.server_tools.as_ref().is_some_and(|last| *last != tools);
        if has_changed && !self.live.prefix().tools.ends_with(&tools) {
            let cost = cost_of_a_miss(state);
            self.live
                .tell(format!("the MCP servers' tools have changed. /reload takes that up{cost}"));
        }
        self.server_tools = Some(tools);
    }

    /// Only reading shows what there is to watch. All is then read again, so that no change
    /// falls between the reading and the watching.
    fn read(&mut self, state: &Replay) -> (Arc<Prefix>, Found) {
        if self.shared.settings.attended {
            // Without a watch there is no notice, and `/reload` still works.
            self.watch = FileWatch::new(&self.look().reader.survey.looked_at).ok();
        }
        let mut found = self.look();
        let last = self.last_prefix(state);
        let server_tools = self.tools_of_servers(&last);
        let mut system = SystemPrompt::new(&self.shared.secrets);
        system.add_instructions(&found.reader, self.shared.settings.system.as_deref());
        system.add_skills(&found.skills, &self.project);
        system.add_agents(&found.agents);
        system.add_servers(&self.shared.servers.all, &server_tools, &last);
        found.reader.survey.commands();
        let tools = [self.own_tools(), server_tools].concat();
        (Arc::new(Prefix { system: system.finish(), tools }), found)
    }

    fn own_tools(&self) -> Vec<ToolSpec> {
        let mut means = self.toolbox.means();
        means.can_ask &= !self.does_without_asking;
        self.shared.registry.specs(means)
    }

    fn look(&self) -> Found {
        let survey = self.shared.survey(&self.project);
        let mut reader = InstructionReader::new(survey, self.permissions.gate().ruling_on());
        Found { skills: reader.survey.skills(), agents: reader.survey.agents(), reader }
    }

    async fn wait_for_servers(&self) {
        self.live.show(Activity::AwaitingServers);
        let started = join_all(self.shared.servers.all.iter().map(McpServer::started));
        tokio::time::timeout(FIRST_PROMPT_WAIT, self.live.until_abort(started)).await.ok();
    }

    /// A server that is not ready keeps the tools that it last had, so that the cache holds.
    fn tools_of_servers(&self, last: &Prefix) -> Vec<ToolSpec> {
        let mut tools = Vec::new();
        for server in &self.shared.servers.all {
            let is_kept =
                |tool: &&ToolSpec| server.owns(&tool.name) || LOOKUP_TOOLS.contains(&&*tool.name);
            let kept = || last.tools.iter().filter(is_kept).cloned().collect();
            for spec in server.specs().unwrap_or_else(kept) {
                tools.extend(self.shared.secrets.mask_fields(spec, Author::Other));
            }
        }
        Servers::for_prefix(tools)
    }

    fn last_prefix(&self, state: &Replay) -> Arc<Prefix> {
        state.prefix.clone().unwrap_or_else(|| self.live.prefix())
    }
}

fn cost_of_a_miss(state: &Replay) -> String {
    let Some(counted) = state.current_count() else { return String::new() };
    let tokens = count(Some(counted.prompt));
    let mut text = format!("; the next call will then miss {tokens} cached tokens");
    if let Some([warm, cold]) = counted.end.resend_costs() {
        text += &format!(", for up to {} more", dollars(Some(cold - warm)));
    }
    text
}

/// Says whether these are all of its tools but the servers'.
fn has_own_tools(prefix: &Prefix, own: &[ToolSpec]) -> bool {
    prefix.tools.iter().filter(|tool| !tool.is_a_servers()).eq(own)
}
