//! Gets a task's work tree ready: its files, the setup command, and its base.

use std::path::Path;

use anyhow::Context;

use super::calls::Toolbox;
use super::halt::{Flow, Halt};
use super::journal::Journal;
use super::live::Live;
use super::options::Settings;
use super::shared::{Shared, current_config};
use super::user::User;
use super::users_line::UsersLine;
use crate::config::{Config, Grants};
use crate::gate::scripts_of;
use crate::log::Outcome;
use crate::project::{Project, Stage, Task};
use crate::protocol::{Activity, Answer, Ask, Form};

/// Each has some files, a name for what they are about, and the line that installs it. The first
/// of a name wins. Cargo and Go fetch by themselves.
const INSTALLERS: [(&[&str], &str, &str); 15] = [
    (&["pnpm-lock.yaml"], "node", "pnpm install --frozen-lockfile"),
    (&["bun.lock"], "node", "bun install --frozen-lockfile"),
    (&["bun.lockb"], "node", "bun install --frozen-lockfile"),
    (&["yarn.lock", ".yarnrc.yml"], "node", "yarn install --immutable"),
    (&["yarn.lock"], "node", "yarn install --frozen-lockfile"),
    (&["package-lock.json"], "node", "npm ci"),
    (&["uv.lock"], "python", "uv sync --frozen"),
    (&["poetry.lock"], "python", "poetry install"),
    (&["pdm.lock"], "python", "pdm sync"),
    (&["Pipfile.lock"], "python", "pipenv sync --dev"),
    (
        &["requirements.txt", ".venv"],
        "python",
        "python3 -m venv .venv && .venv/bin/pip install -r requirements.txt",
    ),
    (&["pyproject.toml", ".venv"], "python", "python3 -m venv .venv && .venv/bin/pip install -e ."),
    (&["Gemfile.lock"], "ruby", "bundle install"),
    (&["composer.lock"], "php", "composer install"),
    (&["mix.lock"], "elixir", "mix deps.get"),
];

pub struct TaskStart<'a> {
    pub task: Task,
    pub project: &'a Project,
    pub shared: &'a Shared,
    pub live: &'a Live,
}

impl TaskStart<'_> {
    /// Goes on from this stage, and returns how the setup command has ended.
    pub async fn finish(
        self,
        stage: Stage,
        toolbox: &Toolbox,
        user: &mut User,
        journal: &mut Journal,
    ) -> Flow<Outcome> {
        if stage < Stage::CheckedOut {
            self.check_out().await?;
        }
        let mut outcome = Outcome::Ok;
        if let Some(line) = self.setup_line(user).await? {
            self.project.check_scripts("[worktree] setup", &line, &self.project.root)?;
            outcome = UsersLine::setup(line).run(toolbox, self.live, journal).await?;
        }
        if outcome == Outcome::Aborted {
            return Err(Halt::Aborted);
        }
        let task = self.task;
        let project = self.project.clone();
        tokio::task::spawn_blocking(move || task.get_ready(&project)).await??;
        Ok(outcome)
    }

    /// With none in the settings, the project's lock files suggest one, until the user declines.
    async fn setup_line(&self, user: &mut User) -> Flow<Option<String>> {
        let Settings { home, project, attended, .. } = &self.shared.settings;
        let _only_offer = self.live.until_abort(self.shared.setup_offer.lock()).await?;
        if let Some(line) = &current_config(self.shared).worktree.setup {
            return Ok(Some(line.clone()));
        }
        let Some(line) = suggested_in(&project.root) else { return Ok(None) };
        if Grants::load(home, &project.main_root)?.has_declined_setup {
            return Ok(None);
        }
        if !attended || self.live.is_detached() {
            self.live.warn(format!(
                "the task has none of your installed dependencies; \
                 for those, put setup = \"{line}\" under [worktree] in .crab/config.toml"
            ));
            return Ok(None);
        }
        let heading = "Install the dependencies in each new task?".into();
        let text = format!("{line}\n\nIt runs unconfined, and is kept in .crab/config.toml.");
        if user.ask_for_free(Ask { heading, text, form: Form::Offer }).await? != Answer::Yes {
            Grants::change(home, &project.main_root, |it| it.has_declined_setup = true)?;
            return Ok(None);
        }
        if let Err(error) = Config::save_setup(&line, home, &project.root, &project.main_root) {
            self.live.warn(format!("it runs only this once: {error:#}"));
        }
        Ok(Some(line))
    }

    async fn check_out(&self) -> Flow {
        self.live.show(Activity::CheckingOut);
        let task = self.task.clone();
        let project = self.project.clone();
        let copy = self.ignored_files_to_copy();
        let check_out = move || {
            let checked_out = task.check_out(&project, &copy);
            if checked_out.is_err() {
                // Half a task is of no use to anyone.
                task.remove(&project).ok();
            }
            checked_out
        };
        let checked_out = self.live.off_thread(check_out).await?;
        let name = &self.task.name;
        for warning in checked_out.with_context(|| format!("the task {name} cannot start"))? {
            self.live.warn(warning);
        }
        Ok(())
    }

    /// A hook that guards the main tree must not fail here for want of a script that git ignores.
    fn ignored_files_to_copy(&self) -> Vec<String> {
        let Settings { config, project: main, .. } = &self.shared.settings;
        let mut copy = config.worktree.copy.clone();
        for script in config.hooks.iter().flat_map(|hook| scripts_of(hook, main)) {
            if script.is_file()
                && let Ok(inside) = script.strip_prefix(&main.root)
                && let Some(name) = inside.to_str()
            {
                copy.push(name.into());
            }
        }
        copy
    }
}

fn suggested_in(root: &Path) -> Option<String> {
    let mut names = Vec::new();
    let mut lines = Vec::new();
    for (files, name, line) in INSTALLERS {
        if !names.contains(&name) && files.iter().all(|file| root.join(file).exists()) {
            names.push(name);
            lines.push(line);
        }
    }
    (!lines.is_empty()).then(|| lines.join(" && "))
}
