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
    /// A built-in provider to start from, for a gateway or a second account. Default: the one of
    /// this name, if any.
    pub preset: Option<String>,
    /// The API that it speaks: `chat` (Chat Completions), `anthropic` (Messages) or `responses`.
    /// Default: `chat`.
    pub wire: Wire,
    /// What comes before `/chat/completions`, `/messages` or `/responses`. A provider with no
    /// preset needs it. Default: none.
    #[serde(deserialize_with = "http_url")]
    pub base_url: Option<Url>,
    /// A variable that, when it is set, sends requests to another address. Setting `base_url` turns
    /// a preset's off.
    pub gateway: Option<Gateway>,
    /// The variable, or a list of variables, that holds the key. Default: none.
    #[serde(deserialize_with = "one_or_many")]
    pub api_key_env: Vec<String>,
    /// A shell line whose first line of output is the key, such as `pass show openai`. It is run
    /// again, once, when the key is refused. Default: none.
    pub api_key_command: Option<String>,
    /// Call the server even if no key is found. Default: `false`.
    pub api_key_optional: bool,
    /// A header for the bare key. Default: the API's usual one.
    pub api_key_header: Option<String>,
    /// When to send the key as a bearer token: `always`, `for_tokens` (only a JWT) or `by_wire` (as
    /// is usual for the API). Default: `by_wire`.
    pub bearer: Bearer,
    /// The one of `api_key_env` that holds a bearer token, which is sent beside any key. Default:
    /// none.
    pub bearer_env: Option<String>,
    /// A variable that holds more headers, with a `Name: value` on each line. Default: none.
    pub headers_env: Option<String>,
    /// How a cloud's address and prices follow from an account. The presets for Bedrock, Azure and
    /// Vertex fill this in.
    pub cloud: Option<Cloud>,
    /// A cloud's region. Default: from the cloud's variables.
    pub region: Option<String>,
    /// An Azure resource. Default: from the cloud's variables.
    pub resource: Option<String>,
    /// A Google Cloud project. Default: from the cloud's variables.
    pub project: Option<String>,
    /// What it charges, as a multiple of the prices that the models' makers list. Default: a
    /// cloud's own if that is known, and `1` for other providers.
    #[serde(deserialize_with = "factor")]
    pub(super) price_factor: Option<Decimal>,
    /// Offer the model the provider's own web search. The `chat` API has none. Default: `false`.
    pub web_search: bool,
    /// Dollars for 1,000 searches, on top of their tokens. Default: none, so a search has no price.
    #[serde(deserialize_with = "price")]
    pub web_search_price: Option<Decimal>,
    /// The models that get `apply_patch` in place of `edit` and `write`. An id may end in `*`, and
    /// `[]` means none. Default: those that any other provider lists.
    pub patch_models: Option<Vec<String>>,
    /// The most tools that it takes. The last ones are left out, with a warning. Default: no limit.
    pub max_tools: Option<usize>,
    /// More headers for every request. Default: none.
    pub headers: BTreeMap<String, String>,
    /// Count every call as a known $0. Default: `false`.
    pub free: bool,
    /// Where on a local server to ask for the context window. Default: its list of models.
    pub window_path: Option<String>,
    /// Other addresses at which `/connect` looks for this server. Default: none.
    pub also_at: Vec<String>,
    /// The context window of all its models, in tokens. crab warns below 16,000. Default: the
    /// model's own, or else the server is asked.
    pub context_window: Option<NonZeroU64>,
    /// The most tokens for one reply. Default: `16000` on the `anthropic` API, and otherwise none
    /// is sent.
    pub max_output: Option<NonZeroU64>,
    /// Whether its models take images. Default: `true`, until the provider refuses one.
    pub images: Option<bool>,
    /// The levels that `/effort` offers. Default: `none`, `low`, `medium`, `high`, `xhigh` and
    /// `max`.
    pub efforts: Option<Vec<String>>,
    /// For each level, the request fields that ask for it. `any` covers the other levels, with
    /// `"$effort"` for the level. Default: the API's usual field.
    pub effort_fields: BTreeMap<String, Fields>,
    /// How its requests differ from the usual.
    pub dialect: DialectSettings,
    /// What is known of its prompt cache.
    pub cache: CacheRules,
    /// What sets one model apart. The name is its id, in quotes, and may end in `*`.
    pub models: IndexMap<String, ModelSettings>,
}

/// Where the vendor's own SDK is told to send its requests, in place of the vendor's address.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Gateway {
    /// The variable that holds the address. Default: none.
    pub env: String,
    /// What to add to that address, as the vendor's SDK does. Default: nothing.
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
    /// Its context window in tokens, unless the provider sets one for all. Default: the server is
    /// asked.
    pub context_window: Option<NonZeroU64>,
    /// The most tokens for one reply. Default: the provider's.
    pub max_output: Option<NonZeroU64>,
    /// Whether it takes images. Default: the provider's.
    pub images: Option<bool>,
    /// The levels that `/effort` offers. Default: the provider's.
    pub efforts: Option<Vec<String>>,
    /// For each level, or `any`, the request fields that ask for it. Default: the provider's.
    pub effort_fields: BTreeMap<String, Fields>,
    /// Fields to add to its requests. Default: none.
    pub fields: Fields,
    /// What is known of its prompt cache, where that differs from the provider's.
    pub cache: CacheRules,
}

/// How a provider's prompt cache behaves, as far as that is known.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CacheRules {
    /// How long an entry lasts after its last use; 0 for unknown. Default: `300` on a paid
    /// `anthropic` API, and otherwise unknown.
    pub seconds: Option<u32>,
    /// The same for the long lifetime. Default: `3600` on a paid `anthropic` API, and otherwise
    /// none.
    pub long_seconds: Option<u32>,
    /// The request fields that ask for the long lifetime. Default: none.
    pub long_fields: Fields,
    /// The smallest prompt that is cached, in tokens. Default: unknown.
    pub minimum: Option<u64>,
}

/// How a provider wants requests shaped.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DialectSettings {
    /// On `chat`, the name of the field that limits a reply. Default: `max_tokens`.
    pub output_cap_field: Option<String>,
    /// On `chat`, leave out `stream_options`, for a server that refuses it. Default: `false`.
    pub omit_stream_options: bool,
    /// On `chat`, a field to send with every reply that has tool calls, empty if need be. Default:
    /// none.
    pub required_reasoning_field: Option<String>,
    /// On `chat`, fields to add to the tool calls that another model made. Default: none.
    pub unsigned_call_fields: Fields,
    /// Give tool calls ids of nine characters, as Mistral wants. Default: `false`.
    pub nine_character_ids: bool,
    /// On `chat`, never let a user's message follow a tool's, as Mistral wants. Default: `false`.
    pub assistant_after_tools: bool,
    /// Fields to add to every request, with `"$session"` for the session's id. Default: none.
    pub fields: Fields,
    /// The endpoint's path with `{model}` in it, for a server that takes the model there and not in
    /// the body. Default: none.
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
