//! Runs the project's checks, on the work tree or with a review's hunks laid over it.

mod of_review;
mod suggesting;

use std::sync::{Arc, Mutex};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use tokio::task::spawn_blocking;

use super::calls::{CommandApprover, Permissions, Toolbox, WayOutSender};
use super::halt::{Flow, Halt};
use super::journal::Journal;
use super::live::Live;
use super::shared::{Shared, current_config};
use crate::change::{LaidFile, Review};
use crate::checkpoints::{CheckpointStore, Notes};
use crate::commit::as_committed;
use crate::config::CheckSettings;
use crate::log::{Body, CheckResult, ChecksRun, Outcome};
use crate::output::Output;
use crate::project::Project;
use crate::protocol::Activity;
use crate::sandbox::Confinement;
use crate::secrets::Author;
use crate::shell::ShellCommand;
use crate::sys::lock;
pub use of_review::ReviewChecking;

#[derive(Clone)]
pub struct Checks {
    pub shared: Arc<Shared>,
    pub live: Live,
    pub permissions: Permissions,
    pub toolbox: Toolbox,
    pub ways_out: WayOutSender,
    pub project: Project,
    pub checkpoints: Arc<Mutex<CheckpointStore>>,
}

impl Checks {
    /// They are read afresh, and from where crab was started, so that no task chooses its own.
    pub fn configured(&self) -> Vec<CheckSettings> {
        current_config(&self.shared).checks.clone()
    }

    pub async fn content_with(&self, laid: &Arc<[LaidFile]>) -> Result<String> {
        let checkpoints = self.checkpoints.clone();
        let laid = laid.clone();
        spawn_blocking(move || lock(&checkpoints).content_with(&laid)).await?
    }

    /// Runs them on the work tree as it is, and logs that.
    pub async fn run_here(
        &self,
        checks: &[CheckSettings],
        journal: &mut Journal,
    ) -> Flow<Arc<ChecksRun>> {
        self.live.show(Activity::Checking);
        let run = self
            .live
            .until_abort(self.run(checks, None))
            .await?
            .map(Arc::new)
            .map_err(Halt::Failed)?;
        journal.record(Body::Checks(run.clone()))?;
        Ok(run)
    }

    /// Runs them with the hunks that are not refused. For a commit, that is with HEAD and those.
    pub async fn run_on(&self, checks: &[CheckSettings], review: &Review) -> Result<ChecksRun> {
        let mut laid = review.unrefused_files();
        if review.is_against_head {
            let project = self.project.clone();
            laid = spawn_blocking(move || as_committed(&project, &laid)).await??;
        }
        self.run(checks, Some(laid.into())).await
    }

    /// Dropping the future kills the check that is running.
    async fn run(
        &self,
        checks: &[CheckSettings],
        of_review: Option<Arc<[LaidFile]>>,
    ) -> Result<ChecksRun> {
        let is_of_review = of_review.is_some();
        let laid = of_review.unwrap_or_default();
        let sandbox = self.permissions.sandbox().clone();
        if self.shared.settings.config.sandbox.enabled != Some(false) {
            spawn_blocking(move || sandbox.probe().is_ok()).await?;
        }
        let is_confined = self.permissions.gate().rights_of_check("", laid.clone()).is_some();
        ensure!(
            is_confined || laid.is_empty(),
            "without the full sandbox, checks run only on files that are written; /check does that"
        );
        let content = self.content_with(&laid).await.context("the files cannot be told apart")?;
        let mut results = Vec::new();
        for check in checks {
            let key = (content.clone(), check.command.clone());
            let mut result = CheckResult {
                name: check.name.clone(),
                command: check.command.clone(),
                outcome: Outcome::Ok,
                output: String::new(),
                duration_ms: None,
            };
            // A failure is not reused, since it may be of something that git ignores.
            if !lock(&self.shared.passed_checks).contains(&key) {
                let started = Instant::now();
                let ran = self.run_one(check, &laid).await;
                let Output { outcome, content, footnotes, .. } =
                    ran.unwrap_or_else(|error| Output::error(&error));
                if outcome != Outcome::Ok {
                    result.output = [vec![content.text], footnotes].concat().join("\n");
                }
                result.outcome = outcome;
                result.duration_ms = Some(started.elapsed().as_millis() as u64);
            }
            results.push(result);
        }
        // An unconfined check may well write files of its own.
        let has_held_still = !is_confined || self.content_with(&laid).await? == content;
        for result in results.iter().filter(|it| has_held_still && it.outcome == Outcome::Ok) {
            lock(&self.shared.passed_checks).insert((content.clone(), result.command.clone()));
        }
        let run = ChecksRun {
            content: has_held_still.then_some(content),
            is_of_review,
            is_superseded: false,
            is_confined,
            results,
        };
        self.shared.secrets.mask_fields(run, Author::Other).map_err(Into::into)
    }

    async fn run_one(&self, check: &CheckSettings, laid: &Arc<[LaidFile]>) -> Result<Output> {
        let line = &check.command;
        let mut context = self.toolbox.context();
        match self.permissions.gate().rights_of_check(line, laid.clone()) {
            Some(rights) => {
                let approver = CommandApprover::new(&self.ways_out, &self.permissions, line);
                // Nothing that it writes lasts, so there is nothing to note.
                let notes = Notes::new(
                    &self.project,
                    self.checkpoints.clone(),
                    self.live.session(),
                    line,
                    Vec::new(),
                );
                context.shell.confinement = Some(Confinement {
                    sandbox: self.permissions.sandbox().clone(),
                    rights,
                    approver: Arc::new(approver.without_questions()),
                    notes: Some(Arc::new(notes.into())),
                });
            }
            None => self.project.check_scripts("it", line, &self.project.root)?,
        }
        // The same checks hold wherever in the project crab was started.
        context.shell.launcher.cwd.clone_from(&self.project.root);
        self.toolbox.look_for_secrets();
        context.shell.run(&ShellCommand::within(line, check.seconds()), &context.cancel, drop).await
    }
}
