//! A provider's server: how to address it, and what it says of its models.

use std::time::Duration;

use anyhow::{Context, Result};
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, HeaderValue};
use reqwest::Url;
use serde_json::Value;

use super::failure::{Failure, FailureKind};
use super::transport;
use crate::config::{ApiKey, Bearer, Home, Provider, Wire};
use crate::secrets::Secrets;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_LISTING_BYTES: usize = 16_000_000;

const MOST_PAGES: usize = 50;

/// Where servers state the window that is in force, which is not the one trained for.
const WINDOW_POINTERS: [&str; 8] = [
    "/default_generation_settings/n_ctx",
    "/meta/n_ctx",
    "/loaded_instances/0/config/context_length",
    "/max_model_len",
    "/max_input_tokens",
    "/context_length",
    "/context_window",
    "/capabilities/limits/max_prompt_tokens",
];

#[derive(Clone)]
pub struct Endpoint {
    pub base_url: Url,
    pub key: Option<ApiKey>,
    pub(super) headers: HeaderMap,
    window_path: Option<String>,
}

/// A model that a server lists.
#[derive(Clone, Debug, PartialEq)]
pub struct Offer {
    pub id: String,
    pub window: Option<u64>,
}

impl Endpoint {
    pub fn with_key(name: &str, provider: &Provider, home: &Home) -> Result<Self> {
        let failure = || format!("cannot use the provider {name}");
        // No key command is run for an address that cannot be had.
        provider.url().with_context(failure)?;
        Self::new(provider, ApiKey::find(name, provider, home)?).with_context(failure)
    }

    pub fn new(provider: &Provider, key: Option<ApiKey>) -> Result<Self> {
        let mut headers = HeaderMap::new();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        if provider.wire == Wire::Anthropic {
            // Look-alike servers know only this version; Anthropic's preset names the current one.
            headers.insert("anthropic-version", HeaderValue::from_static("2023-06-01"));
        }
        let mut add = |name: &str, value: &str| -> Result<()> {
            let mut value = HeaderValue::try_from(value)?;
            value.set_sensitive(true);
            headers.insert(HeaderName::try_from(name)?, value);
            Ok(())
        };
        if let Some(ApiKey { secret, source }) = &key {
            // A token from a sign-in is a JWT, where a key that was issued for an account is not.
            let is_bearer = match provider.bearer {
                _ if provider.bearer_env.as_ref() == Some(source) => true,
                Bearer::Always => true,
                Bearer::ForTokens if secret.starts_with("eyJ") => true,
                _ => provider.api_key_header.is_none() && provider.wire != Wire::Anthropic,
            };
            if is_bearer {
                add(AUTHORIZATION.as_str(), &format!("Bearer {secret}"))
            } else {
                add(provider.api_key_header.as_deref().unwrap_or("x-api-key"), secret)
            }
            .with_context(|| format!("the key from {source} cannot be sent"))?;
        }
        for (name, value) in &provider.all_headers() {
            add(name, value).with_context(|| format!("the header `{name}` cannot be sent"))?;
        }
        let base_url = provider.url()?;
        Ok(Self { base_url, key, headers, window_path: provider.window_path.clone() })
    }

    pub fn address(&self) -> String {
        transport::shown(&self.base_url)
    }

    pub(super) fn url(&self, path: &str) -> Url {
        let mut url = self.base_url.clone();
        url.set_path(&format!("{}/{path}", self.base_url.path().trim_end_matches('/')));
        url
    }

    pub async fn models(&self) -> Result<Vec<Offer>, Failure> {
        let mut url = self.url("models");
        let mut all = Vec::new();
        for _ in 0..MOST_PAGES {
            let page = self.get(url).await;
            let page = page
                .map_err(|failure| failure.fit_to_show(self.key.as_ref(), &Secrets::default()))?;
            all.extend(offers(&page));
            let Some(last) = page["last_id"].as_str().filter(|_| page["has_more"] == true) else {
                break;
            };
            url = self.url("models");
            url.query_pairs_mut().append_pair("after_id", last);
        }
        Ok(all)
    }

    pub async fn window(&self, model: &str) -> Option<u64> {
        let among = |offers: Vec<Offer>| {
            let is_it = |offer: &&Offer| {
                offer.id.strip_suffix(":latest").unwrap_or(&offer.id) == model || offer.id == model
            };
            offers.iter().find(is_it)?.window
        };
        if let Some(url) = self.window_path.as_ref().and_then(|path| self.base_url.join(path).ok())
            && let Ok(answer) = self.get(url).await
            && let Some(window) = window_in(&answer).or_else(|| among(offers(&answer)))
        {
            return Some(window);
        }
        let offers = self.models().await.ok()?;
        // A server with one model answers to any name.
        if let [only] = offers.as_slice() { only.window } else { among(offers) }
    }

    async fn get(&self, url: Url) -> Result<Value, Failure> {
        let address = transport::shown(&url);
        let request = transport::get(url, self.headers.clone(), MAX_LISTING_BYTES);
        let body = tokio::time::timeout(ANSWER_TIMEOUT, request).await.map_err(|_| {
            Failure::new(FailureKind::Temporary, format!("{address} did not answer"))
        })??;
        serde_json::from_str(&body).map_err(|_| {
            Failure::new(FailureKind::Permanent, format!("{address} did not send JSON"))
        })
    }
}

fn offers(listing: &Value) -> Vec<Offer> {
    let entries =
        [&listing["data"], &listing["models"], listing].into_iter().find_map(Value::as_array);
    let offer = |entry: &Value| {
        let id = ["id", "key", "model", "name"].iter().find_map(|key| entry[key].as_str())?;
        Some(Offer { id: id.into(), window: window_in(entry) })
    };
    entries.into_iter().flatten().filter_map(offer).collect()
}

fn window_in(entry: &Value) -> Option<u64> {
    // Mistral's name for its window is LM Studio's for the limit that a model was trained for.
    let is_hosted = entry.get("loaded_instances").is_none();
    let pointers = WINDOW_POINTERS.into_iter().chain(is_hosted.then_some("/max_context_length"));
    pointers.filter_map(|at| entry.pointer(at)?.as_u64()).find(|&window| window > 0)
}
