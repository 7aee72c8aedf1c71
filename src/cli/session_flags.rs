//! The options that `crab` and `crab run` share, and the host's set-up that follows from them.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use rust_decimal::Decimal;

use super::{all_stores, project, trust};
use crate::agent::{FrontEnd, Model, Settings, Workplace};
use crate::config::{Config, Home, Limits, Mode, ModelName, Rule, parse_dollars};
use crate::host::HostSetup;
use crate::log::{self, Log};
use crate::project::{Project, Task, check_name};
use crate::protocol::SessionId;
use crate::provider::Connection;
use crate::remote::RunFolder;
use crate::sandbox::Sandbox;
use crate::tools::Registry;

#[derive(clap::Args, Clone, Default, PartialEq)]
pub struct SessionFlags {
    /// The model to use
    #[arg(long, short, value_name = "PROVIDER/MODEL")]
    model: Option<ModelName>,
    /// How hard the model should reason, such as low or high
    #[arg(long, value_name = "LEVEL")]
    effort: Option<String>,
    /// What may happen without asking
    #[arg(long)]
    mode: Option<Mode>,
    /// Confine commands in every mode, and in `crab run`
    #[arg(long)]
    sandbox: bool,
    /// Text to add to the system prompt, for this run
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    system: Option<String>,
    /// Go on with this project's latest session
    #[arg(long = "continue", short)]
    continue_latest: bool,
    /// Go on with a session, by its id or either end of it; alone, choose from the list
    #[arg(long, value_name = "SESSION", conflicts_with = "continue_latest")]
    pub resume: Option<Option<String>>,
    /// Work as a task, in a git work tree of this name; it is made if there is none
    #[arg(long, value_name = "NAME", value_parser = check_name, conflicts_with = "resume")]
    worktree: Option<String>,
    /// Stop before a call once the session has cost this much
    #[arg(long, value_name = "USD", value_parser = parse_dollars)]
    budget: Option<Decimal>,
    /// Go on without the --sandbox, --budget and --deny that the session had
    #[arg(long)]
    drop_limits: bool,
    #[arg(skip)]
    pub denied: Vec<Rule>,
    /// Let the model work in this folder too; may be repeated
    #[arg(long, value_name = "DIR")]
    pub add_dir: Vec<PathBuf>,
}

impl SessionFlags {
    pub fn names_a_model(&self) -> bool {
        self.model.is_some() || self.continue_latest || self.stored_session().is_some()
    }

    pub fn wants_the_list(&self) -> bool {
        self.resume == Some(None)
    }

    fn stored_session(&self) -> Option<&str> {
        self.resume.as_ref()?.as_deref()
    }

    /// Sets up for a user at the terminal, who is first asked about any new settings.
    pub fn set_up(&self) -> Result<(HostSetup, Option<anyhow::Error>)> {
        let home = Home::locate()?;
        let project = project()?;
        let config = trust::ask_about_new_files(&home, &project)?;
        self.set_up_to_go_on(project, home, config)
    }

    /// Sets up a host whose sessions can outlast the terminal. A task comes back with its mode.
    pub fn set_up_to_go_on(
        &self,
        project: Project,
        home: Home,
        config: Config,
    ) -> Result<(HostSetup, Option<anyhow::Error>)> {
        let (mut setup, problem) = self.set_up_in(project, home, config, true)?;
        setup.settings.front_end.goes_on = true;
        let Workplace { task, project, .. } = &setup.workplace;
        let kept = task
            .as_ref()
            .filter(|_| setup.resumed.is_some())
            .and_then(|task| task.settings(project));
        setup.mode = self.mode.or(kept.map(|kept| kept.mode));
        Ok((setup, problem))
    }

    pub fn for_task(model: Option<ModelName>, mode: Option<Mode>, budget: Option<Decimal>) -> Self {
        Self { model, mode, budget, ..Self::default() }
    }

    /// Goes on with a task's session, or opens its first.
    pub fn in_task(name: String, session: Option<SessionId>, mode: Mode) -> Self {
        let worktree = session.is_none().then_some(name);
        Self { resume: session.map(Some), worktree, mode: Some(mode), ..Self::default() }
    }

    /// Returns the session that is asked for, if another crab has it open and it can be joined
    /// there. Any other option would have no effect on it.
    pub fn session_to_join(&self) -> Option<SessionId> {
        let others = Self { continue_latest: false, resume: None, ..self.clone() };
        if others != Self::default() || !(self.continue_latest || self.stored_session().is_some()) {
            return None;
        }
        let others = RunFolder::of(&Home::locate().ok()?);
        if others.sockets().is_empty() {
            return None;
        }
        let project = project().ok()?;
        let log =
            log::find(&project, self.stored_session()).ok().filter(|it| Log::is_held(&it.path))?;
        others.holder_of(&log.id)?.hello.is_joinable().then_some(log.id)
    }

    pub fn chooses_a_session(&self) -> bool {
        self.continue_latest || self.resume.is_some() || self.worktree.is_some()
    }

    /// The set-up has no model if none can be used, and the error beside it says why.
    pub fn set_up_in(
        &self,
        project: Project,
        home: Home,
        mut config: Config,
        attended: bool,
    ) -> Result<(HostSetup, Option<anyhow::Error>)> {
        for folder in &self.add_dir {
            let real = folder.canonicalize().ok().filter(|real| real.is_dir());
            let real = real.with_context(|| format!("there is no folder {}", folder.display()))?;
            config.extra_folders.push(real.to_string_lossy().into());
        }
        config.mode = self.mode.unwrap_or(config.mode);
        if config.budget.has_period() {
            // What older releases have booked in other projects counts too.
            all_stores(&home);
        }
        let given =
            Limits { sandbox: self.sandbox, budget_usd: self.budget, denied: self.denied.clone() };
        // A sandbox that cannot be had is reported before any work tree is made.
        Sandbox::check(&given.confining(&config).sandbox)?;
        let task = |name: &String| Task::named(name, &project, &home)?.project(&project);
        let mut own = match &self.worktree {
            Some(name) if self.continue_latest => task(name)?,
            _ => project.clone(),
        };
        let mut resumed = None;
        let mut limits = given.clone();
        if self.continue_latest || self.stored_session().is_some() {
            let (log, standing) = log::find_standing(&own, self.stored_session())?;
            ensure!(
                log::parent_of(&log.id).is_none(),
                "{} is a subagent's session; fork it in the workbench to go on with it",
                log.id
            );
            if let Some(task) = standing.task.filter(|task| task.root != own.root) {
                own = task.project(&project)?;
            }
            if !self.drop_limits {
                limits = given.on_top_of(standing.limits);
            }
            resumed = Some(Log::open(&log.path)?);
        }
        let logged = resumed
            .as_ref()
            .map(|(log, tail)| log::last_choice(&log.path, tail))
            .transpose()?
            .flatten();
        let logged = logged.as_ref();
        let name =
            self.model.as_ref().or(logged.map(|choice| &choice.model)).or(config.model.as_ref());
        let effort = self
            .effort
            .clone()
            .or(logged.map_or(config.effort.clone(), |choice| choice.effort.clone()));
        let connection = name
            .with_context(|| no_model(&home))
            .and_then(|name| Connection::open(name, &config, &home));
        let (model, problem) = match connection {
            Ok(connection) => {
                let is_configured_model = logged.is_none() && self.model.is_none();
                if let Some(effort) =
                    effort.as_ref().filter(|_| self.effort.is_some() || is_configured_model)
                {
                    connection.profile.check_effort(effort)?;
                }
                (Some(Model::new(connection, effort)), None)
            }
            Err(problem) => (None, Some(problem)),
        };
        // A run that cannot go ahead leaves no work tree behind.
        if let Some(name) = self.worktree.as_ref().filter(|_| attended || problem.is_none()) {
            own = task(name)?;
        }
        let workplace = Workplace::new(own, &config, limits)?;
        let config = config.into();
        let system = self.system.clone();
        let front_end = FrontEnd { limits: given, ..FrontEnd::default() };
        let settings = Settings { home, project, config, system, attended, front_end };
        Ok((
            HostSetup {
                settings,
                registry: Registry::default(),
                workplace,
                model,
                resumed,
                mode: None,
            },
            problem,
        ))
    }
}

pub fn no_model(home: &Home) -> String {
    format!(
        "no model is chosen; run `crab` to connect one, pass --model PROVIDER/MODEL, \
         or set `model` in {}",
        home.config_file().display()
    )
}
