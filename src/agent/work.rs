//! Hands each request that the inbox assigns to the part of the agent that carries it out.

use anyhow::{Result, anyhow};

use super::Agent;
use super::context::{Compacted, Trigger};
use super::files::{Committer, Lander, Restorer};
use super::halt::{Flow, Halt};
use super::inbox::WorkEnding;
use super::task_start::TaskStart;
use super::turn::{Turn, TurnCause};
use super::users_line::UsersLine;
use crate::log::{self, Body, Outcome};
use crate::protocol::{Deferred, Prompt, Work};

impl Agent {
    pub(super) async fn work(&mut self, work: Work) -> WorkEnding {
        let earlier_prompts = self.journal.state.timeline.prompts.len();
        let is_line = matches!(work, Work::Shell(_));
        let halt = match self.try_work(work).await {
            Ok(ending) => return ending,
            Err(halt) => halt,
        };
        let Halt::Failed(error) = &halt else { return halt.outcome().into() };
        self.live.complain(error);
        let state = &self.journal.state;
        let is_logged = if is_line {
            state.running_line.is_some()
        } else {
            state.timeline.prompts.len() > earlier_prompts
        };
        WorkEnding { is_unsent: !is_logged, ..halt.outcome().into() }
    }

    async fn try_work(&mut self, mut work: Work) -> Flow<WorkEnding> {
        self.workplace.check()?;
        if work == Work::Retry
            && let Some(prompt) = self.prompt_of_unstarted_task()
        {
            work = Work::Prompt(Prompt::typed(prompt));
        }
        match self.prepare_task(&work).await {
            Err(Halt::Aborted) => return Ok(WorkEnding::unsent(Outcome::Aborted)),
            prepared => prepared?,
        }
        self.toolbox.look_for_secrets();
        if work != Work::Check {
            self.reader.publish(None);
        }
        self.files.record_jobs(&mut self.journal).await?;
        self.start_hooks().await;
        match work {
            Work::Prompt(prompt) => return self.turn().run(TurnCause::Prompt(prompt.into())).await,
            Work::Command(invocation) => return self.turn().run_command(invocation).await,
            Work::Retry => return self.turn().run(TurnCause::Retry).await,
            Work::Wake => return self.turn().run(TurnCause::EndOfJob).await,
            Work::Compact { focus } => return Ok(self.compact(focus).await?.into()),
            Work::Shell(line) => {
                let line = UsersLine::typed(line);
                return Ok(line.run(&self.toolbox, &self.live, &mut self.journal).await?.into());
            }
            Work::Commit { message } => self.committer().commit(message).await?,
            Work::Restore(what) => self.restorer().restore(what).await?,
            Work::Check => self.checks.run_or_offer(&mut self.user, &mut self.journal).await?,
            Work::Review { base } => self.reader.read_written(base, &mut self.journal).await?,
            Work::Update { comments } => return Box::pin(self.turn().update_task(comments)).await,
            Work::Prepare => {}
        }
        Ok(Outcome::Ok.into())
    }

    pub(super) async fn carry_out(&mut self, deferred: Deferred) -> Result<()> {
        match self.try_deferred(deferred).await {
            Ok(()) | Err(Halt::Aborted) => Ok(()),
            Err(Halt::Failed(error)) => Err(error),
            Err(halt) => Err(anyhow!("{}", halt.outcome())),
        }
    }

    async fn try_deferred(&mut self, deferred: Deferred) -> Flow {
        match deferred {
            Deferred::Revert { marks, changes } => self.restorer().revert(marks, changes).await?,
            Deferred::Land(order) => {
                self.workplace.check()?;
                self.lander().land(*order).await?;
            }
            Deferred::UndoCompaction => self.window.undo_compaction(&mut self.journal)?,
            Deferred::Label(label) => {
                self.journal.record(Body::from(label))?;
            }
            Deferred::Reload => self.prefix.reload(&self.journal.state, &mut self.guidance).await,
            Deferred::SetModel(name) => {
                self.model.current.switch_to(name).await?;
                self.journal.log_model_if_started(self.model.current.get()?.choice())?;
            }
            Deferred::SetEffort(effort) => {
                self.model.current.set_effort(effort)?;
                self.journal.log_model_if_started(self.model.current.get()?.choice())?;
            }
        }
        Ok(())
    }

    /// A task that was cut off as it started has its prompt only in its first title.
    fn prompt_of_unstarted_task(&self) -> Option<String> {
        self.workplace.task.as_ref()?;
        let log = self.workplace.project.log_of(self.live.session());
        let mut first_title = None;
        for record in log::own_among(&log, &["title", "user"]) {
            match record.body {
                Body::Title { text } => first_title = Some(text),
                Body::User(_) => return None,
                _ => {}
            }
        }
        first_title
    }

    /// Does what is left of a task's start, which a kill may have cut short.
    async fn prepare_task(&mut self, first_work: &Work) -> Flow {
        let Some((task, stage)) = self.workplace.unready_task() else { return Ok(()) };
        // With this in the log, a start that is killed can be found again, with its prompt.
        if self.journal.state.format.is_none()
            && let Some(text) = first_work.as_typed()
        {
            self.journal.record(Body::Title { text })?;
            if let Ok(model) = self.model.current.get() {
                self.journal.log_model(model.choice())?;
            }
        }
        let start = TaskStart {
            task,
            project: &self.workplace.project,
            shared: &self.shared,
            live: &self.live,
        };
        let setup = start.finish(stage, &self.toolbox, &mut self.user, &mut self.journal).await?;
        self.prefix.load(&self.journal.state, &mut self.guidance);
        if let Outcome::Error(why) = setup {
            return Err(Halt::failed(format!(
                "[worktree] setup failed ({why}), so nothing was sent; \
                 sending the prompt again goes on without it"
            )));
        }
        Ok(())
    }

    /// `/compact` gets a turn of its own, so that its cost has a row.
    async fn compact(&mut self, focus: Option<String>) -> Flow<Outcome> {
        if self.journal.state.history.len() <= 1 {
            return Err(Halt::failed("there is nothing to compact yet"));
        }
        self.journal.start_turn(self.model.current.get()?.choice())?;
        let trigger = Trigger::User { focus };
        let compacting =
            self.window.compact(trigger, &mut self.journal, &mut self.user, &mut self.files);
        let outcome = match compacting.await {
            Ok(Compacted::Done) => Outcome::Ok,
            Ok(Compacted::Skipped(why)) => Outcome::Error(why),
            Err(halt) => halt.outcome(),
        };
        self.journal.end_turn(outcome.clone())?;
        Ok(outcome)
    }

    fn turn(&mut self) -> Turn<'_> {
        Turn {
            options: &self.options,
            shared: &self.shared,
            workplace: &self.workplace,
            live: &self.live,
            model: &self.model,
            permissions: &self.permissions,
            toolbox: &self.toolbox,
            hooks: &self.hooks,
            checks: &self.checks,
            journal: &mut self.journal,
            user: &mut self.user,
            files: &mut self.files,
            prefix: &mut self.prefix,
            guidance: &mut self.guidance,
            repository: &mut self.repository,
            window: &mut self.window,
            ways_out: &mut self.ways_out,
        }
    }

    fn restorer(&mut self) -> Restorer<'_> {
        Restorer {
            shared: &self.shared,
            live: &self.live,
            toolbox: &self.toolbox,
            journal: &mut self.journal,
            user: &mut self.user,
            files: &mut self.files,
        }
    }

    fn committer(&mut self) -> Committer<'_> {
        Committer {
            shared: &self.shared,
            live: &self.live,
            model: &self.model,
            toolbox: &self.toolbox,
            journal: &mut self.journal,
            user: &mut self.user,
            files: &mut self.files,
        }
    }

    fn lander(&mut self) -> Lander<'_> {
        Lander {
            shared: &self.shared,
            live: &self.live,
            checks: &self.checks,
            model: &self.model,
            toolbox: &self.toolbox,
            is_attended: self.options.is_attended,
            journal: &mut self.journal,
            user: &mut self.user,
            files: &mut self.files,
        }
    }
}
