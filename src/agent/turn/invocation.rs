//! A custom command's turn: its prompt, and the model and the rules that hold only for that turn.

use anyhow::{Context, Result};

use super::Opening;
use crate::agent::calls::Pipeline;
use crate::agent::files::Recorder;
use crate::agent::session::Session;
use crate::agent::shared::current_config;
use crate::config::Permission;
use crate::foreign::SESSION_VARIABLE;
use crate::log::ModelChoice;
use crate::protocol::{Invocation, Prompt};
use crate::setup::Piece;

/// What a command has changed for its turn.
#[derive(Default)]
pub struct Loan {
    rules: Vec<Permission>,
    earlier_model: Option<ModelChoice>,
}

/// Returns what the turn opens with. The loan is to be ended once the turn has.
pub async fn begin(
    Invocation { name, arguments, rest }: Invocation,
    session: &mut Session,
    recorder: &mut Recorder,
) -> Result<(Opening, Loan)> {
    let (shared, typed) =
        (session.shared.clone(), format!("/{name} {arguments}").trim_end().to_string());
    let commands = session.survey().commands();
    let (mut pieces, mut images, mut paths, mut loan) =
        (Vec::new(), Vec::new(), Vec::new(), Loan::default());
    if let Some(command) = commands.iter().find(|command| command.is_called(&name)) {
        pieces = command.fill(&arguments)?;
        for Piece::Text(text) | Piece::Shell(text) in &mut pieces {
            *text = text.replace(SESSION_VARIABLE, &session.publisher.session);
        }
        // Only what the user or the command's author wrote can mention a file, and no output can.
        let texts = pieces
            .iter()
            .filter_map(|piece| if let Piece::Text(text) = piece { Some(&**text) } else { None });
        paths = Prompt::typed(texts.collect::<Vec<_>>().join(" ")).paths;
        if let Some(wish) = &command.model {
            loan.earlier_model = switch_model(wish, &name, session).await?;
        }
        // The settings are read again, so that `crab trust` in another terminal counts at once.
        let config = current_config(&shared);
        loan.rules = command
            .trusted_rules(&config)
            .inspect_err(|why| session.publisher.warn(why.to_string()))
            .unwrap_or_default()
            .into();
        session.permissions.lend(&loan.rules, true);
    } else {
        let mut pipeline = Pipeline::new(session, recorder);
        let context = pipeline.context();
        let asking = shared.servers.get_prompt(&name, &arguments, &context);
        let content =
            pipeline.attending(asking).await?.with_context(|| format!("there is no /{name}"))??;
        pieces.push(Piece::Text(content.text));
        images = content.images;
    }
    pieces.extend((!rest.text.is_empty()).then(|| Piece::Text(format!("\n\n{}", rest.text))));
    paths.extend(rest.paths);
    Ok((Opening { typed, pieces, paths, images, embedded: rest.embedded }, loan))
}

/// Returns the model to go back to, if it has changed.
async fn switch_model(
    wish: &str,
    command: &str,
    session: &mut Session,
) -> Result<Option<ModelChoice>> {
    let earlier = session.caller.model.get()?.choice();
    match session.shared.settings.config.model_like(wish, &earlier.model.provider) {
        Some(model) if model == earlier.model => return Ok(None),
        Some(model) => {
            session.publisher.tell(format!("/{command} runs on {model}"));
            session
                .caller
                .model
                .connect(ModelChoice { model, effort: earlier.effort.clone() }, &session.cancel)
                .await?;
            return Ok(Some(earlier));
        }
        None => session.publisher.warn(format!(
            "/{command} asks for the model {wish}, which {} does not offer, so it runs on {}",
            earlier.model.provider, earlier.model
        )),
    }
    Ok(None)
}

impl Loan {
    pub async fn end(self, session: &mut Session) -> Result<()> {
        session.permissions.lend(&self.rules, false);
        let Some(earlier) = self.earlier_model else { return Ok(()) };
        // The turn may have been aborted, and this must still happen.
        session.caller.model.connect(earlier, &Default::default()).await?;
        session.log_model_if_started()
    }
}
