//! Gets a task's work tree ready: its files, the setup command, and its base.

use anyhow::Context;

use super::calls::Toolbox;
use super::halt::{Flow, Halt};
use super::journal::Journal;
use super::live::Live;
use super::options::Settings;
use super::users_line::UsersLine;
use crate::gate::scripts_of;
use crate::log::Outcome;
use crate::project::{Project, Stage, Task};
use crate::protocol::Activity;

pub struct TaskStart<'a> {
    pub task: Task,
    pub project: &'a Project,
    pub settings: &'a Settings,
    pub live: &'a Live,
}

impl TaskStart<'_> {
    /// Goes on from this stage, and returns how the setup command has ended.
    pub async fn finish(
        self,
        stage: Stage,
        toolbox: &Toolbox,
        journal: &mut Journal,
    ) -> Flow<Outcome> {
        if stage < Stage::CheckedOut {
            self.check_out().await?;
        }
        let mut outcome = Outcome::Ok;
        if let Some(line) = self.settings.config.worktree.setup.clone() {
            if let Some(name) = self.project.changed_script(&line, &self.project.root)? {
                return Err(Halt::failed(format!(
                    "[worktree] setup was not run, since {name} has changed; see `crab trust`"
                )));
            }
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
        let Settings { config, project: main, .. } = self.settings;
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
