//! What every part of an agent works with: the log, the model, the user and the gate.

use std::sync::Arc;

use anyhow::{Context as _, Result};
use futures::{FutureExt, TryFutureExt};
use tokio_util::sync::CancellationToken;

use super::hooks::Hooks;
use super::journal::Journal;
use super::model::{Called, Caller};
use super::permissions::Permissions;
use super::shared::Shared;
use super::user::{Questions, comments_as_prompt};
use super::workplace::Workplace;
use crate::bus::Publisher;
use crate::change::{Location, Marks, Review};
use crate::config::ModelName;
use crate::log::{Body, CallPurpose, Decisions, Excerpt, ModelChoice, Prefix};
use crate::protocol::{Answer, EventKind, Purpose, Subject};
use crate::secrets::{Author, KeyHashes};
use crate::setup::{InstructionReader, Survey};
use crate::shell::{OutputFiles, Shell};
use crate::tools::Context;

pub struct Session {
    pub shared: Arc<Shared>,
    pub workplace: Workplace,
    pub publisher: Publisher,
    pub journal: Journal,
    pub caller: Caller,
    pub questions: Questions,
    pub permissions: Permissions,
    pub hooks: Hooks,
    /// A subagent reads these only once it touches a file.
    pub instructions: Option<InstructionReader>,
    /// A subagent has this text for its role, which is empty if it is unnamed.
    pub role: Option<String>,
    /// This is cancelled when the work under way is aborted.
    pub cancel: CancellationToken,
}

impl Session {
    pub fn context(&self) -> Context {
        let Workplace { project, sandbox, jobs, secret_files, .. } = self.workplace.clone();
        let (secrets, publisher) = (self.shared.secrets.clone(), self.publisher.clone());
        let output_files =
            OutputFiles::new(project.clone(), secrets.clone(), publisher.session.clone());
        Context {
            shell: Shell { launcher: self.shared.launcher(&project), sandbox, jobs, output_files },
            unreadable: self.permissions.gate().unreadable(),
            show_output: Arc::new(move |text| {
                publisher.change_status(|it| it.output = text.into())
            }),
            subagents: None,
            ask_user: None,
            ask_gate: None,
            cancel: self.cancel.clone(),
            project,
            secrets,
            secret_files,
        }
    }

    /// Learns the secrets that files hold by now. This comes before anything that may show a file, and after
    /// anything that may have written one.
    pub fn look_for_secrets(&self) {
        self.workplace.secret_files.read_all(&self.shared.secrets);
    }

    pub fn survey(&self) -> Survey {
        Survey::new(
            &self.workplace.project,
            &self.shared.settings.home,
            &self.shared.settings.config,
        )
    }

    /// Returns the prefix as it would be logged and sent.
    pub fn masked_prefix(&self) -> Result<Arc<Prefix>> {
        let prefix = self.publisher.status().prefix.clone();
        Ok(self.shared.secrets.mask_fields(prefix, Author::Other)?)
    }

    /// Logs the prefix and the model if they are new to the log, and then the start of a turn.
    pub fn start_turn(&mut self) -> Result<()> {
        let model = self.caller.model.get()?.choice().model;
        let prefix = self.masked_prefix()?;
        if self.journal.state.prefix.as_ref() != Some(&prefix) {
            self.journal.record(Body::Prefix(prefix))?;
        }
        self.log_model()?;
        let (home, project) = (&self.shared.settings.home, &self.workplace.project);
        // Without this, an export only fails to know keys that have since been replaced.
        KeyHashes::remember(home, &self.shared.secrets).ok();
        // An open log reports its own failure to be written.
        project.prepare_store().ok();
        let work_tree = project.work_tree.clone();
        let limits = self.workplace.limits.clone();
        self.journal.record(Body::TurnStart { model, work_tree, limits }).map(drop)
    }

    /// Calls the model with the history, or with an excerpt of it.
    pub async fn call(&mut self, purpose: CallPurpose, excerpt: Option<Excerpt>) -> Result<Called> {
        self.caller
            .call(&mut self.journal, &mut self.questions, purpose, excerpt, &self.cancel)
            .await
    }

    /// Returns `None` if the work is aborted first.
    pub async fn ask(&mut self, subject: Subject) -> Result<Option<Answer>> {
        self.keeping_warm(async |questions, cancel| questions.ask(subject, cancel).await).await
    }

    /// Returns the review with the user's decisions in it, or `None` if the work is aborted first.
    pub async fn review(&mut self, purpose: Purpose, review: Review) -> Result<Option<Review>> {
        let project = self.workplace.project.clone();
        // A proposal's comments go back in its result, and a landing's to its task.
        let returns_comments = !matches!(purpose, Purpose::Proposal | Purpose::Land(_));
        let wait = async |questions: &mut Questions, cancel: &CancellationToken| {
            questions.review(purpose, review, &project, cancel).await
        };
        let Some(review) = self.keeping_warm(wait).await? else { return Ok(None) };
        if returns_comments
            && !review.comments.is_empty()
            && let Some(comments) = comments_as_prompt(&Marks::of(&review), &self.shared.secrets)
        {
            self.publisher.publish(EventKind::Returned(vec![comments]));
        }
        self.journal.record(Body::Review(Decisions::of(&review).into()))?;
        Ok(Some(review))
    }

    /// Returns the accepted files that an editor holds unsaved, or `None` if the work is aborted first.
    pub async fn unsaved(&mut self, review: &Review) -> Result<Option<Vec<Location>>> {
        let accepted = review.files.iter().filter(|file| file.accepts_any());
        let files: Vec<_> =
            accepted.map(|file| (file.location.clone(), file.before.clone())).collect();
        if files.is_empty() || !self.shared.settings.terms.has_buffers {
            return Ok(Some(Vec::new()));
        }
        Ok(match self.ask(Subject::Buffers(files)).await? {
            Some(Answer::Unsaved(files)) => Some(files),
            _ => None,
        })
    }

    pub async fn set_model(&mut self, model: ModelName) -> Result<()> {
        let configured = || self.shared.settings.config.effort.clone();
        let effort = self.caller.model.get().map_or_else(|_| configured(), |it| it.choice().effort);
        self.caller
            .model
            .connect(ModelChoice { model: model.clone(), effort }, &self.cancel)
            .await?;
        self.publisher.tell(format!("the model is now {model}"));
        self.log_model_if_started()
    }

    pub fn set_effort(&mut self, effort: Option<String>) -> Result<()> {
        self.caller.model.set_effort(effort)?;
        self.log_model_if_started()
    }

    pub async fn return_to_logged_model(&mut self) -> Result<()> {
        let current = self.caller.model.get().ok().map(|model| model.choice());
        let logged = self.journal.state.choice.clone().filter(|it| Some(it) != current.as_ref());
        let Some(logged) = logged else { return Ok(()) };
        let failure = format!("cannot go back to this session's model, {}", logged.model);
        self.caller.model.connect(logged, &self.cancel).await.context(failure)
    }

    /// The answer ends any call that is keeping the cache warm, so that it never has to wait.
    async fn keeping_warm<T>(
        &mut self,
        wait: impl AsyncFnOnce(&mut Questions, &CancellationToken) -> Option<T>,
    ) -> Result<Option<T>> {
        let is_over = self.cancel.child_token();
        let (answer, warmed) = tokio::join!(
            wait(&mut self.questions, &is_over).inspect(|_| is_over.cancel()),
            self.caller.keep_warm(&mut self.journal, &is_over).inspect_err(|_| is_over.cancel())
        );
        // No answer can come once the session is closing, so the work must end.
        if answer.is_none() && warmed.is_ok() {
            self.cancel.cancel();
        }
        warmed.map(|()| answer)
    }

    pub fn log_model_if_any(&mut self) -> Result<()> {
        if self.caller.model.get().is_ok() { self.log_model() } else { Ok(()) }
    }

    fn log_model(&mut self) -> Result<()> {
        let choice = self.caller.model.get()?.choice();
        if self.journal.state.choice.as_ref() != Some(&choice) {
            self.journal.record(Body::Model(choice))?;
        }
        Ok(())
    }

    /// A session that has not been used has no log yet, and choosing a model does not give it one.
    pub fn log_model_if_started(&mut self) -> Result<()> {
        if self.journal.state.format.is_some() { self.log_model() } else { Ok(()) }
    }
}
