//! Which model the agent talks to, and changing it in mid-session.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::task::JoinHandle;

use super::{Agent, Level, Status};
use crate::config::ModelName;
use crate::pricing::Table;
use crate::provider::{Connection, Shape};
use crate::session::{Body, ModelChoice};

pub const NO_MODEL: &str = "no model is chosen; pick one with /connect";

const LOADED_WINDOW_WAIT: Duration = Duration::from_secs(1);

pub struct Selection {
    pub(super) connection: Connection,
    effort: Option<String>,
    /// The server's answer about its window. No turn waits for it.
    window_request: Option<JoinHandle<Option<u64>>>,
}

impl Selection {
    /// An effort that the model does not have is left at the model's default.
    pub fn new(connection: Connection, effort: Option<String>) -> Self {
        let effort = effort.filter(|effort| connection.profile.check_effort(effort).is_ok());
        Self { connection, effort, window_request: None }
    }

    pub(super) fn choice(&self) -> ModelChoice {
        ModelChoice { model: self.connection.profile.name.clone(), effort: self.effort.clone() }
    }

    pub(super) fn shape(&self, session_id: &str) -> Shape {
        self.connection.profile.shape(self.effort.as_deref(), session_id)
    }

    pub(super) fn describe(selection: Option<&Self>, status: &mut Status) {
        status.profile = selection.map(|selection| selection.connection.profile.clone().into());
        status.effort = selection.and_then(|selection| selection.effort.clone());
    }

    pub(super) fn request_window(&mut self) {
        let Connection { profile, server, .. } = &self.connection;
        if profile.window.is_none() && self.window_request.is_none() {
            let (server, model) = (server.clone(), profile.name.id.clone());
            self.window_request = Some(tokio::spawn(async move { server.window(&model).await }));
        }
    }

    /// Never returns unless a request is under way. Cancelling it loses nothing.
    pub(super) async fn ask_window(selection: &mut Option<Self>) -> Option<u64> {
        let Some(Self { window_request: request @ Some(_), .. }) = selection else {
            return pending().await;
        };
        let window = request.as_mut()?.await;
        *request = None;
        window.ok().flatten()
    }
}

impl Agent {
    pub(super) fn selected(&mut self) -> Result<&mut Selection> {
        self.selection.as_mut().context(NO_MODEL)
    }

    pub(super) fn select(&mut self, selection: Option<Selection>) {
        self.journal.secrets.add_known(&self.config, &self.home);
        self.selection = selection;
        self.selection.iter_mut().for_each(Selection::request_window);
        let key = self.selection.as_ref().and_then(|it| it.connection.server.key.as_ref());
        key.inspect(|key| self.journal.secrets.add(&key.secret));
        self.shell.launcher.hidden_variables = self.config.key_variables(&self.home, key);
        self.publish_selection();
    }

    pub(super) fn learn_window(&mut self, window: Option<u64>) {
        if let Some((selection, window)) = self.selection.as_mut().zip(window) {
            selection.connection.profile.window = Some(window);
            self.publish_selection();
        }
    }

    /// Some local servers know their window only once a call has made them load the model.
    pub(super) async fn learn_loaded_window(&mut self) {
        let Some(selection) = &mut self.selection else { return };
        let profile = &selection.connection.profile;
        if profile.window.is_none() && profile.provider.window_path.is_some() {
            selection.window_request = None;
            selection.request_window();
            let asking =
                self.cancel.run_until_cancelled(Selection::ask_window(&mut self.selection));
            let window = tokio::time::timeout(LOADED_WINDOW_WAIT, asking).await;
            self.learn_window(window.ok().flatten().flatten());
        }
    }

    /// Returns whether the key command has given another key, as it does once a token has expired.
    pub(super) async fn renew_key(&mut self) -> Result<bool> {
        let (connection, home) = (self.selected()?.connection.clone(), self.home.clone());
        let renewing = tokio::task::spawn_blocking(move || connection.with_fresh_key(&home));
        let Some(renewed) = self.cancel.run_until_cancelled(renewing).await else {
            return Ok(false);
        };
        let Some(server) =
            renewed?.inspect_err(|error| self.warn([format!("{error:#}")])).unwrap_or_default()
        else {
            return Ok(false);
        };
        server.key.iter().for_each(|key| self.journal.secrets.add(&key.secret));
        self.selected()?.connection.server = server;
        Ok(true)
    }

    /// Takes the server's answer if it has come, for use in mid-turn.
    pub(super) async fn take_window(&mut self) {
        let request =
            self.selection.as_ref().and_then(|selection| selection.window_request.as_ref());
        if request.is_some_and(JoinHandle::is_finished) {
            let window = Selection::ask_window(&mut self.selection).await;
            self.learn_window(window);
        }
    }

    pub(super) async fn set_model(&mut self, name: ModelName) -> Result<()> {
        let effort =
            self.selection.as_ref().map_or(self.config.effort.clone(), |s| s.effort.clone());
        self.connect(ModelChoice { model: name.clone(), effort }).await?;
        self.bus.notice(Level::Info, format!("the model is now {name}"));
        self.log_choice_if_started()
    }

    pub(super) fn set_effort(&mut self, effort: Option<String>) -> Result<()> {
        let selection = self.selected()?;
        effort.iter().try_for_each(|effort| selection.connection.profile.check_effort(effort))?;
        selection.effort = effort;
        self.bus.status(|status| Selection::describe(self.selection.as_ref(), status));
        self.log_choice_if_started()
    }

    /// A resumed session goes on with the model and effort that it last had.
    pub(super) async fn restore_choice(&mut self) -> Result<()> {
        let current = self.selection.as_ref().map(Selection::choice);
        let Some(logged) =
            self.journal.state.choice.clone().filter(|logged| Some(logged) != current.as_ref())
        else {
            return Ok(());
        };
        let name = logged.model.clone();
        self.connect(logged)
            .await
            .with_context(|| format!("cannot go back to this session's model, {name}"))
    }

    pub(super) fn log_choice(&mut self) -> Result<()> {
        let choice = self.selected()?.choice();
        if self.journal.state.choice.as_ref() != Some(&choice) {
            self.journal.record(Body::Model(choice))?;
        }
        Ok(())
    }

    fn log_choice_if_started(&mut self) -> Result<()> {
        if self.journal.state.format.is_some() { self.log_choice() } else { Ok(()) }
    }

    /// Reads the settings again, so that a provider or key added since the start is found.
    async fn connect(&mut self, ModelChoice { model, effort }: ModelChoice) -> Result<()> {
        let (home, project) = (self.home.clone(), self.project.clone());
        let open = move || -> Result<_> {
            let config = project.config(&home)?;
            Ok((Connection::open(&model, &config, &home)?, config.providers))
        };
        let (connection, providers) = tokio::task::spawn_blocking(open).await??;
        Arc::make_mut(&mut self.config).providers = providers;
        self.use_prices(Table::clone(&self.prices).with_resellers(&self.config), Vec::new());
        self.select(Some(Selection::new(connection, effort)));
        Ok(())
    }

    fn publish_selection(&self) {
        self.bus.status(|status| {
            Selection::describe(self.selection.as_ref(), status);
            status.config = self.config.clone();
        });
        self.warn(
            self.selection
                .as_ref()
                .and_then(|selection| selection.connection.profile.window_warning()),
        );
    }
}
