//! What a provider and its models are, as data: a preset and a user's entry have the same keys.

use std::collections::BTreeMap;
use std::num::NonZeroU64;

use indexmap::IndexMap;
use reqwest::Url;
use rust_decimal::Decimal;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};

use super::cloud::{Cloud, variable};
use super::model_name::undated;

/// Top-level fields of a request body.
pub type Fields = Map<String, Value>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Wire {
    #[default]
    Chat,
    Anthropic,
    Responses,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Provider {
    /// The built-in provider that this one starts from.
    pub preset: Option<String>,
    pub wire: Wire,
    #[serde(deserialize_with = "http_url")]
    pub base_url: Option<Url>,
    pub gateway: Option<Gateway>,
    #[serde(deserialize_with = "one_or_many")]
    pub api_key_env: Vec<String>,
    pub api_key_command: Option<String>,
    pub api_key_optional: bool,
    /// Carries the bare key, in place of the wire's usual header.
    pub api_key_header: Option<String>,
    pub bearer: Bearer,
    /// This one of `api_key_env` holds a bearer token, which is sent beside any key.
    pub bearer_env: Option<String>,
    /// This variable holds more headers, as a `Name: value` on each line.
    pub headers_env: Option<String>,
    pub cloud: Option<Cloud>,
    pub region: Option<String>,
    pub resource: Option<String>,
    pub project: Option<String>,
    /// What it charges as a multiple of the prices that the models' makers list.
    #[serde(deserialize_with = "factor")]
    pub(super) price_factor: Option<Decimal>,
    /// It searches the web when a request asks it to.
    pub web_search: bool,
    /// It charges this many dollars for 1,000 searches, on top of their tokens.
    #[serde(deserialize_with = "price")]
    pub web_search_price: Option<Decimal>,
    /// These models get `apply_patch` in place of `edit` and `write`. With no list, the other
    /// providers' lists hold.
    pub patch_models: Option<Vec<String>>,
    pub max_tools: Option<usize>,
    pub headers: BTreeMap<String, String>,
    pub free: bool,
    /// Where on the server to ask for the context window, before trying the model list.
    pub window_path: Option<String>,
    /// Other addresses at which the connect screen looks for this server.
    pub also_at: Vec<String>,
    pub context_window: Option<NonZeroU64>,
    pub max_output: Option<NonZeroU64>,
    pub images: Option<bool>,
    pub efforts: Option<Vec<String>>,
    pub effort_fields: BTreeMap<String, Fields>,
    pub dialect: DialectSettings,
    pub cache: CacheRules,
    /// By id, or by the start of an id followed by `*`.
    pub models: IndexMap<String, ModelSettings>,
}

/// Where the vendor's own SDK is told to send its requests, in place of the vendor's address.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Gateway {
    pub env: String,
    /// The SDK adds this to what the variable holds.
    pub path: String,
}

/// When a key is sent as `Authorization: Bearer`, if that is not the wire's own way.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Bearer {
    #[default]
    ByWire,
    ForTokens,
    Always,
}

/// What a model sets apart from its provider.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ModelSettings {
    pub context_window: Option<NonZeroU64>,
    pub max_output: Option<NonZeroU64>,
    pub images: Option<bool>,
    pub efforts: Option<Vec<String>>,
    /// By level of effort, or `any`: the fields that ask for it, with `$effort` for the level.
    pub effort_fields: BTreeMap<String, Fields>,
    pub fields: Fields,
    pub cache: CacheRules,
}

/// How a provider's prompt cache behaves, as far as that is known.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CacheRules {
    /// How long an entry lasts after its last use; 0 for unknown.
    pub seconds: Option<u32>,
    pub long_seconds: Option<u32>,
    /// The request fields that ask for the long lifetime.
    pub long_fields: Fields,
    /// The smallest prompt that is cached.
    pub minimum: Option<u64>,
}

/// How a provider wants requests shaped.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DialectSettings {
    /// Chat: the name of the output cap, if it is not `max_tokens`.
    pub output_cap_field: Option<String>,
    pub omit_stream_options: bool,
    /// Chat: a field that each reply with tool calls must carry, even if it is empty.
    pub required_reasoning_field: Option<String>,
    /// Chat: added to tool calls where the model has not signed them itself.
    pub unsigned_call_fields: Fields,
    pub nine_character_ids: bool,
    /// Chat: a user message may not follow a tool's.
    pub assistant_after_tools: bool,
    /// Added to every request, with `$session` for the session's id.
    pub fields: Fields,
    /// The endpoint's path with `{model}` in it, for a server that takes the model there and not in
    /// the body.
    pub model_path: Option<String>,
}

impl Provider {
    pub fn model(&self, id: &str) -> Option<&ModelSettings> {
        let matches = |pattern: &str| pattern.strip_suffix('*').is_some_and(|p| id.starts_with(p));
        let by_pattern =
            || self.models.iter().find(|(key, _)| matches(key)).map(|(_, model)| model);
        self.models.get(id).or_else(|| self.models.get(undated(id))).or_else(by_pattern)
    }

    pub fn model_ids(&self) -> impl Iterator<Item = &String> {
        let own = self.models.keys().filter(|id| !id.ends_with('*'));
        own.chain(
            self.cloud
                .iter()
                .flat_map(|cloud| &cloud.offers)
                .filter(|id| !self.models.contains_key(*id)),
        )
    }

    /// Returns the headers for every request, besides the key's.
    pub fn all_headers(&self) -> BTreeMap<String, String> {
        let mut headers = BTreeMap::new();
        // Settings that name their own variables for the key are for another account.
        let token_variable =
            self.bearer_env.as_ref().filter(|name| self.api_key_env.contains(name));
        if let Some(token) = token_variable.and_then(|name| variable(name)) {
            headers.insert("authorization".into(), format!("Bearer {token}"));
        }
        let listed = self.headers_env.as_deref().and_then(variable).unwrap_or_default();
        for (name, value) in listed.lines().filter_map(|line| line.split_once(':')) {
            headers.insert(name.trim().to_lowercase(), value.trim().into());
        }
        headers
            .extend(self.headers.iter().map(|(name, value)| (name.to_lowercase(), value.clone())));
        headers
    }

    pub fn needs_key(&self) -> bool {
        !self.api_key_optional && (!self.api_key_env.is_empty() || self.api_key_command.is_some())
    }
}

fn factor<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Decimal>, D::Error> {
    let factor = Decimal::try_from(f64::deserialize(deserializer)?).ok();
    let factor = factor.filter(|factor| *factor > Decimal::ZERO && *factor <= Decimal::ONE_HUNDRED);
    factor
        .map(Some)
        .ok_or_else(|| D::Error::custom("price_factor must be a number such as 1 or 1.1"))
}

fn price<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Decimal>, D::Error> {
    let price = Decimal::try_from(f64::deserialize(deserializer)?).ok();
    let price = price.filter(|price| (Decimal::ZERO..=Decimal::ONE_THOUSAND).contains(price));
    price.map(Some).ok_or_else(|| D::Error::custom("web_search_price must be from 0 to 1000"))
}

fn http_url<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Url>, D::Error> {
    match Url::parse(&String::deserialize(deserializer)?) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(Some(url)),
        _ => Err(D::Error::custom("base_url must be a URL such as http://127.0.0.1:8080/v1")),
    }
}

fn one_or_many<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected the name of a variable, or a list of them")]
    enum Names {
        One(String),
        Many(Vec<String>),
    }
    let names = match Names::deserialize(deserializer)? {
        Names::One(name) => vec![name],
        Names::Many(names) => names,
    };
    // A key pasted here by mistake would otherwise be shown in "set the variable …".
    if names.iter().any(|name| !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')) {
        return Err(D::Error::custom("api_key_env takes the name of a variable, not the key"));
    }
    Ok(names.into_iter().filter(|name| !name.is_empty()).collect())
}
