//! The work tree that a session is in.

use anyhow::{Result, ensure};

use crate::config::{Config, Limits};
use crate::project::{Project, SecretFiles, Stage, StartFolder, Task};
use crate::sandbox::Sandbox;
use crate::shell::Jobs;

/// The sessions in one work tree share its jobs and its sandbox, and each has limits of its own.
#[derive(Clone)]
pub struct Workplace {
    pub project: Project,
    pub start: StartFolder,
    pub task: Option<Task>,
    pub sandbox: Sandbox,
    pub jobs: Jobs,
    pub secret_files: SecretFiles,
    pub limits: Limits,
}

impl Workplace {
    pub fn new(project: Project, config: &Config, limits: Limits) -> Result<Self> {
        let task = Task::at(&project);
        Sandbox::check(&limits.confining(config).sandbox)?;
        let sandbox = Sandbox::new(&project, &config.sandbox);
        let secret_files = SecretFiles::new(&project);
        let start = StartFolder::hold(&project.cwd);
        Ok(Self { project, start, task, sandbox, jobs: Jobs::default(), secret_files, limits })
    }

    /// Returns the task if its work tree is still being got ready, with how far that has got.
    pub fn unready_task(&self) -> Option<(Task, Stage)> {
        let task = self.task.clone()?;
        task.stage(&self.project).filter(|&stage| stage < Stage::Ready).map(|stage| (task, stage))
    }

    /// Ends all that commands have left running here.
    pub async fn stop_commands(&self) {
        self.jobs.shut_down().await;
        self.sandbox.close();
    }

    /// Fails if a task's work tree has gone, since an edit would otherwise make its folder again.
    pub fn check(&self) -> Result<()> {
        if let Some(task) = &self.task {
            ensure!(task.is_there(&self.project), task.gone());
        }
        Ok(())
    }
}
