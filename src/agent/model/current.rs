//! Which model a session talks to, and changing it.

use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use tokio::task::{JoinHandle, spawn_blocking};
use tokio_util::sync::CancellationToken;

use crate::agent::live::Live;
use crate::agent::shared::Shared;
use crate::config::{ApiKey, ModelName};
use crate::log::ModelChoice;
use crate::protocol::ModelFacts;
use crate::provider::{Connection, Profile};
use crate::sys::lock;

/// A model that is ready to be called, with the effort that it is to use.
#[derive(Clone)]
pub struct Model {
    pub connection: Arc<Connection>,
    effort: Option<String>,
}

/// A session's model. Clones share it, and every change is published.
#[derive(Clone)]
pub struct CurrentModel {
    shared: Arc<Shared>,
    live: Live,
    model: Arc<Mutex<Option<Model>>>,
}

impl Model {
    /// An effort that the model does not have is left at the model's default.
    pub fn new(connection: Connection, effort: Option<String>) -> Self {
        let effort = effort.filter(|effort| connection.profile.check_effort(effort).is_ok());
        Self { connection: connection.into(), effort }
    }

    pub fn profile(&self) -> &Profile {
        &self.connection.profile
    }

    pub fn key(&self) -> Option<&ApiKey> {
        self.connection.server.key.as_ref()
    }

    pub fn choice(&self) -> ModelChoice {
        ModelChoice { model: self.profile().name.clone(), effort: self.effort.clone() }
    }

    pub fn facts(&self) -> Arc<ModelFacts> {
        let Profile { name, efforts, window, cache_seconds, cache_minimum, .. } =
            self.profile().clone();
        ModelFacts {
            name,
            effort: self.effort.clone(),
            efforts,
            window,
            cache_seconds,
            cache_minimum,
        }
        .into()
    }
}

impl CurrentModel {
    pub fn new(shared: Arc<Shared>, live: Live, model: Option<Model>) -> Self {
        Self { shared, live, model: Arc::new(model.into()) }
    }

    pub fn get(&self) -> Result<Model> {
        lock(&self.model).clone().context("no model is chosen; pick one with /connect")
    }

    /// Warns of a small window, or asks the server for one that is not known.
    pub fn announce(&self) {
        let warning = self.get().ok().and_then(|model| model.profile().window_warning());
        if let Some(warning) = warning {
            self.live.warn(warning);
        }
        self.ask_window();
    }

    /// The effort stays as it is, if the new model has it.
    pub async fn switch_to(&self, model: ModelName) -> Result<()> {
        let effort = match self.get() {
            Ok(current) => current.effort,
            Err(_) => self.shared.settings.config.effort.clone(),
        };
        self.connect(ModelChoice { model: model.clone(), effort }, &self.live.cancel_token())
            .await?;
        self.live.tell(format!("the model is now {model}"));
        Ok(())
    }

    /// Goes back to the model that a stored session last had.
    pub async fn return_to(&self, logged: &ModelChoice) -> Result<()> {
        if self.get().is_ok_and(|current| current.choice() == *logged) {
            return Ok(());
        }
        let connected = self.connect(logged.clone(), &self.live.cancel_token()).await;
        connected
            .with_context(|| format!("cannot go back to this session's model, {}", logged.model))
    }

    /// Reads the settings again, so that a provider or key that was added since the start is found.
    pub async fn connect(
        &self,
        ModelChoice { model, effort }: ModelChoice,
        cancel: &CancellationToken,
    ) -> Result<()> {
        let shared = self.shared.clone();
        let open = move || -> Result<_> {
            let home = &shared.settings.home;
            let project = &shared.settings.project;
            let config = project.config(home)?;
            let connection = Connection::open(&model, &config, home)?;
            shared.secrets.add_known(&config, home);
            shared.hide_keys(&config, connection.server.key.as_ref());
            shared.prices.take_up_resellers(config);
            Ok(connection)
        };
        let opened = cancel
            .run_until_cancelled(spawn_blocking(open))
            .await
            .context("the change of model was aborted")?;
        let model = Model::new(opened??, effort);
        self.change(|current| *current = Some(model));
        self.announce();
        Ok(())
    }

    pub fn set_effort(&self, effort: Option<String>) -> Result<()> {
        let model = self.get()?;
        if let Some(effort) = &effort {
            model.profile().check_effort(effort)?;
        }
        self.change(|current| {
            if let Some(model) = current {
                model.effort = effort;
            }
        });
        Ok(())
    }

    /// Asks the server in the background, unless the window is known. No turn has to wait for that.
    pub fn ask_window(&self) -> Option<JoinHandle<()>> {
        let asked = self.get().ok().filter(|model| model.profile().window.is_none())?.connection;
        let own = self.clone();
        Some(tokio::spawn(async move {
            let Some(window) = asked.server.window(&asked.profile.name.id).await else { return };
            let warning = own.change(|current| {
                let profile = &mut Arc::make_mut(&mut current.as_mut()?.connection).profile;
                if profile.name != asked.profile.name || profile.window.is_some() {
                    return None;
                }
                profile.window = Some(window);
                profile.window_warning()
            });
            if let Some(warning) = warning {
                own.live.warn(warning);
            }
        }))
    }

    /// Returns whether the key command has given another key, as it does once a token has expired.
    pub async fn renew_key(&self) -> Result<bool> {
        let connection = self.get()?.connection;
        let shared = self.shared.clone();
        let renewing = spawn_blocking(move || {
            let project = &shared.settings.project;
            if let Some(line) = &connection.profile.provider.api_key_command {
                project.check_scripts("api_key_command", line, &project.root)?;
            }
            connection.with_fresh_key(&shared.settings.home)
        });
        let cancel = self.live.cancel_token();
        let renewed = cancel.run_until_cancelled(renewing).await.transpose()?.unwrap_or(Ok(None));
        let renewed = renewed.inspect_err(|error| self.live.warn(format!("{error:#}")));
        let Ok(Some(server)) = renewed else { return Ok(false) };
        if let Some(key) = &server.key {
            self.shared.secrets.add(&key.secret);
        }
        self.change(|current| {
            if let Some(model) = current {
                Arc::make_mut(&mut model.connection).server = server;
            }
        });
        Ok(true)
    }

    fn change<T>(&self, change: impl FnOnce(&mut Option<Model>) -> T) -> T {
        let mut model = lock(&self.model);
        let result = change(&mut model);
        self.live.change(|status| status.model = model.as_ref().map(Model::facts));
        result
    }
}
