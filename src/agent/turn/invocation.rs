//! A custom command's turn: its prompt, and the model and the rules that hold only for that turn.

use anyhow::{Context, Result};
use tokio_util::sync::CancellationToken;

use super::Turn;
use super::opening::{TurnCause, TurnOpening};
use crate::agent::halt::Flow;
use crate::agent::inbox::WorkEnding;
use crate::agent::shared::current_config;
use crate::config::Permission;
use crate::foreign::SESSION_VARIABLE;
use crate::log::ModelChoice;
use crate::protocol::{Invocation, Prompt};
use crate::setup::{CustomCommand, Piece};

/// What a command has changed for its turn.
#[derive(Default)]
struct Overrides {
    rules: Vec<Permission>,
    earlier_model: Option<ModelChoice>,
}

impl Turn<'_> {
    pub async fn run_command(&mut self, invocation: Invocation) -> Flow<WorkEnding> {
        let Invocation { name, arguments, rest } = invocation;
        let commands = self.shared.survey(&self.workplace.project).commands();
        let mut overrides = Overrides::default();
        let mut opening;
        if let Some(command) = commands.iter().find(|command| command.is_called(&name)) {
            opening = self.fill_in(command, &arguments)?;
            overrides = self.override_for(command, &name).await?;
        } else {
            opening = self.ask_server(&name, &arguments).await?;
        }
        opening.typed = format!("/{name} {arguments}").trim_end().into();
        if !rest.text.is_empty() {
            opening.pieces.push(Piece::Text(format!("\n\n{}", rest.text)));
        }
        opening.paths.extend(rest.paths);
        opening.embedded = rest.embedded;

        let ending = self.run(TurnCause::Prompt(opening)).await;
        self.end_overrides(overrides).await?;
        ending
    }

    fn fill_in(&self, command: &CustomCommand, arguments: &str) -> Result<TurnOpening> {
        let mut pieces = command.fill(arguments)?;
        // Only what the user or the command's author wrote can mention a file, and no output can.
        let mut written = Vec::new();
        for piece in &mut pieces {
            let (Piece::Text(text) | Piece::Shell(text)) = piece;
            *text = text.replace(SESSION_VARIABLE, self.live.session());
            if let Piece::Text(text) = piece {
                written.push(text.clone());
            }
        }
        let paths = Prompt::typed(written.join(" ")).paths;
        Ok(TurnOpening { pieces, paths, ..TurnOpening::default() })
    }

    async fn ask_server(&mut self, name: &str, arguments: &str) -> Flow<TurnOpening> {
        let servers = &self.shared.servers;
        let mut pipeline = self.pipeline();
        let context = pipeline.context();
        let prompt = pipeline.attending(servers.get_prompt(name, arguments, &context)).await?;
        let content = prompt.with_context(|| format!("there is no /{name}"))??;
        let pieces = vec![Piece::Text(content.text)];
        Ok(TurnOpening { pieces, images: content.images, ..TurnOpening::default() })
    }

    async fn override_for(&self, command: &CustomCommand, name: &str) -> Result<Overrides> {
        let mut overrides = Overrides::default();
        if let Some(wanted) = &command.model {
            overrides.earlier_model = self.switch_model(wanted, name).await?;
        }
        // The settings are read again, so that `crab trust` in another terminal counts at once.
        match command.trusted_rules(&current_config(self.shared)) {
            Ok(rules) => overrides.rules = rules.into(),
            Err(why) => self.live.warn(why.to_string()),
        }
        self.permissions.add_for_turn(&overrides.rules);
        Ok(overrides)
    }

    /// Returns the model to go back to, if it has changed.
    async fn switch_model(&self, wanted: &str, command: &str) -> Result<Option<ModelChoice>> {
        let earlier = self.model.current.get()?.choice();
        let usual = &earlier.model;
        let Some(model) = self.options.config.model_like(wanted, &usual.provider) else {
            self.live.warn(format!(
                "/{command} asks for the model {wanted}, which {} does not offer, \
                 so it runs on {usual}",
                usual.provider
            ));
            return Ok(None);
        };
        if model == *usual {
            return Ok(None);
        }
        self.live.tell(format!("/{command} runs on {model}"));
        let choice = ModelChoice { model, effort: earlier.effort.clone() };
        self.model.current.connect(choice, &self.live.cancel_token()).await?;
        Ok(Some(earlier))
    }

    async fn end_overrides(&mut self, overrides: Overrides) -> Result<()> {
        self.permissions.end_for_turn(&overrides.rules);
        let Some(earlier) = overrides.earlier_model else { return Ok(()) };
        // The turn may have been aborted, and this must still happen.
        self.model.current.connect(earlier, &CancellationToken::new()).await?;
        self.journal.log_model_if_started(self.model.current.get()?.choice())
    }
}
