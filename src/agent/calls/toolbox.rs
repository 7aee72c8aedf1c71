//! The tools of one session, and all that they can reach of it.

use std::sync::Arc;

use anyhow::{Result, ensure};

use super::permissions::Permissions;
use crate::agent::live::Live;
use crate::agent::model::CurrentModel;
use crate::agent::shared::Shared;
use crate::agent::workplace::Workplace;
use crate::config::SERVER_TOOL_PREFIX;
use crate::mcp::{LOOKUP_TOOLS, Servers};
use crate::message::{ToolCall, ToolSpec};
use crate::secrets::Secrets;
use crate::shell::{OutputFiles, Shell};
use crate::text::excerpt;
use crate::tools::{Context, Means, Plan};

#[derive(Clone)]
pub struct Toolbox {
    shared: Arc<Shared>,
    live: Live,
    permissions: Permissions,
    workplace: Workplace,
    model: CurrentModel,
}

impl Toolbox {
    pub fn new(
        shared: &Arc<Shared>,
        live: &Live,
        permissions: &Permissions,
        workplace: &Workplace,
        model: &CurrentModel,
    ) -> Self {
        Self {
            shared: shared.clone(),
            live: live.clone(),
            permissions: permissions.clone(),
            workplace: workplace.clone(),
            model: model.clone(),
        }
    }

    /// Returns a context that can ask nobody. The pipeline adds the ways to do that.
    pub fn context(&self) -> Context {
        let Workplace { project, jobs, secret_files, .. } = self.workplace.clone();
        let secrets = self.shared.secrets.clone();
        let session = self.live.session().clone();
        let output_files = OutputFiles::new(project.clone(), secrets.clone(), session);
        let live = self.live.clone();
        Context {
            shell: Shell {
                launcher: self.shared.launcher(&project),
                confinement: None,
                jobs,
                output_files,
                patience: Shell::USUAL_PATIENCE,
                wakes_model: self.shared.settings.front_end.wakes(self.live.session()),
            },
            unreadable: self.permissions.gate().unreadable(),
            show_output: Arc::new(move |text| live.change(|status| status.output = text.into())),
            moved_to: self.workplace.start.moved_to(),
            means: self.means(),
            search_web: None,
            subagents: None,
            ask_user: None,
            ask_gate: None,
            has_queue: self.live.watch_queue(),
            cancel: self.live.cancel_token(),
            project,
            secrets,
            secret_files,
        }
    }

    pub fn means(&self) -> Means {
        let settings = &self.shared.settings;
        let model = self.model.get().ok();
        let profile = model.as_ref().map(|model| model.profile());
        Means {
            writes_patches: profile.is_some_and(|it| it.writes_patches),
            can_search: profile.is_some_and(|it| it.can_search()),
            can_ask: settings.attended && !settings.front_end.stops_at_limits,
        }
    }

    /// Returns the call that the model means, so that rules and hooks see the real tool.
    pub fn translate(&self, call: &ToolCall, context: &Context) -> Result<ToolCall> {
        self.shared.registry.translate(&Servers::resolve(call)?, context)
    }

    /// Learns the secrets that files hold by now. This comes before anything that may show a file,
    /// and after anything that may have written one.
    pub fn look_for_secrets(&self) {
        self.workplace.secret_files.read_all(&self.shared.secrets);
    }

    /// Fails if a task's work tree has gone.
    pub fn check_work_tree(&self) -> Result<()> {
        self.workplace.check()
    }

    pub fn plan(&self, call: &ToolCall, context: &Context) -> Result<Plan> {
        // There is no telling where a program would put it.
        let has_mask = context.secrets.has_masked() && call.arguments.contains(Secrets::MASK);
        ensure!(
            !(has_mask && call.runs_a_program()),
            "{} stands for a key that you cannot see, so this did not run; \
             have the command take the key from where it is",
            Secrets::MASK
        );
        if !call.name.starts_with(SERVER_TOOL_PREFIX) {
            return self.shared.registry.plan(call, context);
        }
        // Unless the prefix lets the model look tools up, it can call only those that are in it.
        let offers =
            |tool: &ToolSpec| tool.name == call.name || LOOKUP_TOOLS.contains(&&*tool.name);
        let is_offered = self.live.prefix().tools.iter().any(offers);
        ensure!(is_offered, "there is no tool `{}`", excerpt(&call.name, 80));
        self.shared.servers.plan(call)
    }
}
