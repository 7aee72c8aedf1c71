//! Runs a command that the gate has placed in the sandbox, and has what it changed reviewed.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::actions::{MOST_FILES_FOR_THE_MODEL, name_changes};
use super::admission::{Admission, PermissionQuestion};
use super::ways_out::CommandApprover;
use super::{Pipeline, Settled};
use crate::agent::files::{CommandChanges, Restorer};
use crate::agent::halt::{Flow, Halt};
use crate::gate::{Access, Enforcement, Opening, Rights};
use crate::log::{Body, Topic};
use crate::output::{Detail, Output};
use crate::sandbox::Confinement;
use crate::text::first_few;
use crate::tools::{Action, Context};

const RAN_PARTLY_CONFINED: &str = "It ran in a sandbox, which limits writes outside the project, \
    and the network. If that is why it failed, set `unconfined`, which asks the user.";

impl Pipeline<'_> {
    /// The result's `decided_by` has only what has let the command out.
    pub(super) async fn run_confined(
        &mut self,
        start: Body,
        action: &dyn Action,
        mut rights: Rights,
        context: &Context,
    ) -> Flow<Settled> {
        let line = action.program().unwrap_or_default();
        let is_full = self.permissions.gate().enforcement == Enforcement::Full;
        let approver = CommandApprover::new(&self.ways_out.sender, self.permissions, line);
        for opening in action.openings(&context.project) {
            // A partial sandbox lets everything be read.
            if is_full || matches!(opening, Opening::Write(_)) {
                match self.ask_to_open(&opening, line).await? {
                    Admission::Stopped(settled) => return Ok(settled),
                    Admission::Granted { by } => approver.add_ground(&opening, &by),
                }
                rights.open(opening);
            }
        }
        let notes = is_full.then(|| self.files.start_notes(line, &rights));
        let writes_git = rights.writes_git;
        let mut context = context.clone();
        context.shell.confinement = Some(Confinement {
            sandbox: self.permissions.sandbox().clone(),
            rights,
            approver: Arc::new(approver.clone()),
            notes: notes.clone(),
        });
        let mut output = match notes {
            None => self.run_partly_confined(start, action, &context).await?,
            Some(notes) => {
                self.files.take_baseline(self.journal).await?;
                self.journal.record(start)?;
                let ran = self.attending(action.run(&context)).await?;
                let mut output = ran.unwrap_or_else(|error| Output::error(&error));
                self.toolbox.look_for_secrets();
                if output.job().is_some() {
                    self.files.leave_to_job(notes);
                } else {
                    let changes =
                        self.files.record_watched(notes, writes_git, self.journal).await?;
                    self.follow_changes(changes, &context, &mut output).await?;
                }
                output
            }
        };
        output.footnotes.dedup();
        let grounds = approver.grounds();
        Ok(Settled { output, decided_by: (!grounds.is_empty()).then(|| grounds.join("; ")) })
    }

    /// Before the model goes on, its jobs' questions are asked and their changes are reviewed.
    pub async fn catch_up_with_jobs(&mut self) -> Flow {
        self.ways_out.ask_all(self.user, self.journal).await?;
        self.files.record_jobs(self.journal).await?;
        let changes = self.files.take_unreviewed();
        if changes.is_empty() {
            return Ok(());
        }
        let rules = self.permissions.gate().write_rules();
        if let Some(report) = self.restorer().review_written(&changes, &rules).await? {
            self.journal.tell_model(Topic::Files, format!("A job has changed files. {report}"))?;
        }
        self.live.check_abort()
    }

    async fn ask_to_open(&mut self, opening: &Opening, line: &str) -> Flow<Admission> {
        let heading = match opening {
            Opening::Write(_) => format!("Let this command read and change {opening}?"),
            _ => format!("Let this command read {opening}?"),
        };
        let question = PermissionQuestion {
            permissions: self.permissions,
            access: Access::Opening(opening),
            heading,
            text: line.into(),
            needless: CancellationToken::new(),
        };
        question.settle(self.user, self.journal).await?.ok_or(Halt::Aborted)
    }

    async fn run_partly_confined(
        &mut self,
        start: Body,
        action: &dyn Action,
        context: &Context,
    ) -> Flow<Output> {
        let mut output = self.run_alone(start, action, context).await?;
        if output.outcome.is_error() {
            output.footnotes.push(RAN_PARTLY_CONFINED.into());
        }
        Ok(output)
    }

    async fn follow_changes(
        &mut self,
        changes: CommandChanges,
        context: &Context,
        output: &mut Output,
    ) -> Flow {
        name_changes(changes.files(), context, output);
        if !changes.can_be_undone {
            output.details.push(Detail::CannotBeUndone);
        }
        if !changes.not_covered().is_empty() {
            let mut names = changes.not_covered().to_vec();
            names.retain(|it| context.unreadable.covering(&context.project.path_of(it)).is_none());
            let names = first_few(&names, MOST_FILES_FOR_THE_MODEL);
            output.footnotes.push(format!("It changed files too large to review or undo: {names}"));
        }
        if changes.files().next().is_some() {
            let rules = self.permissions.gate().write_rules();
            output.footnotes.extend(self.restorer().review_written(&[changes], &rules).await?);
        }
        Ok(())
    }

    fn restorer(&mut self) -> Restorer<'_> {
        Restorer {
            shared: self.shared,
            live: self.live,
            toolbox: self.toolbox,
            journal: self.journal,
            user: self.user,
            files: self.files,
        }
    }
}
