//! The providers that the user could connect to, and their models.

use anyhow::Result;
use chrono::Utc;
use tokio::runtime::Handle;

use super::Host;
use crate::agent::{Shared, current_config};
use crate::bus::Responder;
use crate::config::{ApiKey, Config, ModelName, Provider};
use crate::protocol::{Account, Deferred, ModelOffer, Reply};
use crate::provider::{Endpoint, Offer, Profile};

impl Host {
    pub(super) fn store_key(
        &self,
        provider: String,
        key: &str,
        session: &str,
        responder: Responder,
    ) {
        if let Err(error) = self.shared.settings.home.store_key(&provider, key) {
            responder.reply(Err(error));
        } else if let Some(model) = first_model(&self.shared, provider) {
            self.connect(model, None, session, responder);
        } else {
            responder.reply(Ok(Reply::NeedsModel));
        }
    }

    /// A model that cannot be made the default is still used.
    pub(super) fn connect(
        &self,
        model: ModelName,
        base_url: Option<String>,
        session: &str,
        responder: Responder,
    ) {
        let home = &self.shared.settings.home;
        if let Err(error) = home.store_default_model(&model, base_url.as_deref()) {
            self.shared.bus.publisher(session).complain(&error);
        }
        self.sessions.send(session, Deferred::SetModel(model).into(), responder);
    }
}

pub fn list(shared: &Shared) -> Vec<Account> {
    let config = current_config(shared);
    let account = |(name, provider): (&String, &Provider)| {
        let by_command = provider.api_key_command.as_ref().map(|_| "api_key_command".into());
        let key_source = by_command.or_else(|| {
            Some(ApiKey::at_hand(name, provider, &shared.settings.home).next()?.source)
        });
        let lacks = provider.url().err().map(|error| error.to_string());
        let offer =
            |id: &String| offer(name, Offer { id: id.clone(), window: None }, &config, shared);
        Account {
            name: name.clone(),
            models: provider.model_ids().map(offer).collect(),
            is_usable: lacks.is_none() && (key_source.is_some() || !provider.needs_key()),
            key_variables: provider.api_key_env.clone(),
            also_at: provider.also_at.clone(),
            key_source,
            lacks,
        }
    };
    config.providers.iter().map(account).collect()
}

/// Blocks until the server has answered. One that is not running simply has no models.
pub fn ask_server(shared: &Shared, name: &str, base_url: Option<String>) -> Result<Reply> {
    let config = current_config(shared);
    let mut provider = config.provider(name)?.clone();
    provider.base_url = base_url.as_ref().and_then(|url| url.parse().ok()).or(provider.base_url);
    // Only a key that is at hand is used, since a password manager must not prompt over the
    // workbench.
    let server =
        Endpoint::new(&provider, ApiKey::at_hand(name, &provider, &shared.settings.home).next())?;
    let offers = Handle::current().block_on(server.models()).unwrap_or_default();
    let models = offers.into_iter().map(|listed| offer(name, listed, &config, shared)).collect();
    Ok(Reply::Models { models, address: server.address(), base_url })
}

fn first_model(shared: &Shared, provider: String) -> Option<ModelName> {
    let id = current_config(shared).providers.get(&provider)?.model_ids().next()?.clone();
    Some(ModelName { provider, id })
}

fn offer(
    provider: &str,
    Offer { id, window }: Offer,
    config: &Config,
    shared: &Shared,
) -> ModelOffer {
    let name = ModelName { provider: provider.into(), id };
    let profile = Profile::of(&name, config).ok();
    let price = shared.prices.table().price_now(&name, None, Utc::now(), 0);
    ModelOffer {
        window: profile.as_ref().and_then(|profile| profile.window).or(window),
        is_free: profile.is_some_and(|profile| profile.provider.free),
        rates: price.and_then(|price| price.rates.input.zip(price.rates.output)),
        name,
    }
}
