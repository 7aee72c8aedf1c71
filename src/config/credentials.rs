//! Finds the keys, tokens and passwords in the settings and the environment.

use std::collections::BTreeMap;
use std::env;
use std::path::Path;

use reqwest::Url;

use super::Config;
use super::home::Home;
use super::keys::ApiKey;
use super::provider::Provider;
use super::server::ServerSettings;

pub const MASK: &str = "[redacted key]";
/// A name that ends in one of these is a credential's.
const ENDINGS: [&str; 9] =
    ["key", "token", "secret", "password", "passwd", "auth", "authorization", "cookie", "_pat"];
/// The environment is not the user's word that something is a key, so more is asked of it.
const SHORTEST_IN_ENVIRONMENT: usize = 16;

/// Placeholders such as `ollama` are no secret, and masking them would mangle ordinary text.
pub fn is_worth_masking(secret: &str) -> bool {
    secret.len() >= if has_digit(secret) { 8 } else { 12 }
}

pub fn of_providers<'a>(
    providers: impl Iterator<Item = (&'a String, &'a Provider)>,
    home: &Home,
) -> Vec<String> {
    let mut found = Vec::new();
    for (name, provider) in providers {
        found.extend(ApiKey::at_hand(name, provider, home).map(|key| key.secret));
        found.extend(in_headers(&provider.all_headers()));
        found.extend(provider.url().iter().flat_map(in_url));
    }
    found
}

/// Returns those of the servers, and of the variables that commands are given.
pub fn of_servers(config: &Config) -> Vec<String> {
    let expanded = config
        .mcp_servers
        .values()
        .map(|it| it.clone().expanded(&config.env).unwrap_or(it.clone()));
    let in_variables = config.env.iter().filter_map(|(name, value)| named(name, value));
    expanded.flat_map(of_server).chain(in_variables).collect()
}

/// Returns a variable's value as it may be shown.
pub fn shown_value(name: &str, value: &str) -> String {
    masked(value.into(), Vec::from_iter(named(name, value)))
}

/// A reference to a variable is left as it is, since the user must see which one would be sent.
pub fn masked(text: String, credentials: Vec<String>) -> String {
    let secrets = credentials
        .iter()
        .filter(|it| is_worth_masking(it) && !it.contains(['$', '`', ';', '|', '&']));
    secrets.fold(text, |text, secret| text.replace(secret, MASK))
}

pub fn of_server(ServerSettings { args, env, url, headers, .. }: ServerSettings) -> Vec<String> {
    let mut found = Vec::new();
    found.extend(in_headers(&headers));
    found.extend(env.iter().filter_map(|(name, value)| named(name, value)));
    // As in `--api-key X`, `--token=X` and `--header "Authorization: Bearer X"`.
    let options = args.windows(2).filter(|pair| pair[0].starts_with('-'));
    found.extend(options.filter_map(|pair| named(&pair[0], &pair[1])));
    let joined = args.iter().filter_map(|argument| argument.split_once(['=', ':']));
    found.extend(joined.filter_map(|(name, value)| named(name, value)));
    let urls = url.iter().chain(&args).chain(env.values()).filter_map(|it| it.parse().ok());
    found.extend(urls.flat_map(|url| in_url(&url)));
    found
}

pub fn in_environment() -> Vec<String> {
    let values = env::vars_os().filter_map(|(name, value)| named(name.to_str()?, value.to_str()?));
    values.filter(|value| value.len() >= SHORTEST_IN_ENVIRONMENT && has_digit(value)).collect()
}

fn in_headers(headers: &BTreeMap<String, String>) -> impl Iterator<Item = String> {
    let is_credential = |name: &str| {
        let name = name.to_lowercase();
        ENDINGS.iter().any(|word| name.contains(word))
    };
    let credentials =
        headers.iter().filter(move |(name, value)| is_credential(name) || is_bearer(value));
    credentials.map(|(_, value)| without_scheme(value))
}

fn in_url(url: &Url) -> Vec<String> {
    let in_query = url.query_pairs().filter_map(|(name, value)| named(&name, &value));
    in_query.chain(url.password().map(String::from)).collect()
}

/// The value, if its name or its form says that it is a credential. A path only leads to one.
fn named(name: &str, value: &str) -> Option<String> {
    let name = name.to_lowercase();
    let is_named = ENDINGS.iter().any(|ending| name.ends_with(ending));
    let is_path = || value.starts_with("~/") || Path::new(value).exists();
    ((is_named && !is_path()) || is_bearer(value)).then(|| without_scheme(value))
}

fn is_bearer(value: &str) -> bool {
    value.trim_start().get(..7).is_some_and(|start| start.eq_ignore_ascii_case("bearer "))
}

fn without_scheme(value: &str) -> String {
    value.split_whitespace().next_back().unwrap_or_default().into()
}

fn has_digit(text: &str) -> bool {
    text.contains(|character: char| character.is_ascii_digit())
}
