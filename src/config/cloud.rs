//! A cloud's address and surcharge, which follow from the region, resource or project of an
//! account.

use std::collections::BTreeMap;
use std::env;

use anyhow::{Context, Result, ensure};
use indexmap::IndexMap;
use reqwest::Url;
use rust_decimal::Decimal;
use serde::Deserialize;

use super::provider::{Gateway, Provider};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Cloud {
    /// The provider whose models it hosts, and whose settings for each model hold here too.
    /// Default: none.
    pub maker: String,
    /// The models to offer, by the cloud's own ids. Default: none.
    pub offers: Vec<String>,
    /// The start of the address, by region or `*`. `{region}`, `{resource}` and `{project}` stand
    /// for those settings. Default: none.
    hosts: IndexMap<String, String>,
    /// A variable that holds the start of the address instead, as the cloud's SDK has it. Default:
    /// none.
    host_env: Option<String>,
    /// The rest of the address. Default: nothing.
    path: String,
    /// The variables for each of `region`, `resource` and `project`. Default: none.
    env: BTreeMap<String, Vec<String>>,
    /// What it charges as a multiple of the maker's prices, by region or `*`. Default: unknown.
    price_factors: IndexMap<String, Decimal>,
}

impl Provider {
    /// What comes before each endpoint's path.
    pub fn url(&self) -> Result<Url> {
        if let Some(Gateway { env, path }) = &self.gateway
            && let Some(given) = variable(env)
        {
            // The variable may hold the path already.
            let address = given.trim_end_matches('/').trim_end_matches(path).to_string() + path;
            return http_url(&address).with_context(|| format!("{env} does not hold a URL"));
        }
        if let Some(url) = &self.base_url {
            return Ok(url.clone());
        }
        let cloud = self.cloud.as_ref().context("it has no base_url")?;
        let given = cloud.host_env.iter().find_map(|name| variable(name));
        let host = given.or(self.by_region(&cloud.hosts).cloned()).context("it has no base_url")?;
        // The variable may hold the path already.
        let mut address =
            host.trim_end_matches('/').trim_end_matches(&cloud.path).to_string() + &cloud.path;
        for (name, variables) in &cloud.env {
            let placeholder = format!("{{{name}}}");
            if address.contains(&placeholder) {
                let ways =
                    variables.iter().chain(cloud.host_env.iter().filter(|_| name == "resource"));
                let ways = ways.cloned().collect::<Vec<_>>().join(" or ");
                let value = self
                    .setting(name)
                    .with_context(|| format!("set {ways}, or `{name}` in config.toml"))?;
                let is_plain = |c: char| {
                    c.is_ascii_alphanumeric() || c == '-' || (name == "project" && ".:".contains(c))
                };
                ensure!(value.chars().all(is_plain), "`{value}` is not the name of a {name}");
                address = address.replace(&placeholder, &value);
            }
        }
        http_url(&address).with_context(|| {
            format!("{} does not hold a URL", cloud.host_env.as_deref().unwrap_or("its host"))
        })
    }

    /// What it charges as a multiple of the maker's prices. `None` if that cannot be known from
    /// here.
    pub fn price_factor(&self) -> Option<Decimal> {
        self.price_factor.or_else(|| self.by_region(&self.cloud.as_ref()?.price_factors).copied())
    }

    fn by_region<'a, T>(&self, table: &'a IndexMap<String, T>) -> Option<&'a T> {
        let region = self.setting("region").unwrap_or_default();
        let fits = |key: &str| {
            key.strip_suffix('*').map_or(key == region, |start| region.starts_with(start))
        };
        table.iter().find(|(key, _)| fits(key)).map(|(_, value)| value)
    }

    fn setting(&self, name: &str) -> Option<String> {
        let own = match name {
            "region" => &self.region,
            "resource" => &self.resource,
            _ => &self.project,
        };
        own.clone()
            .or_else(|| self.cloud.as_ref()?.env.get(name)?.iter().find_map(|name| variable(name)))
    }
}

/// The maker's id for a cloud's, such as `us.anthropic.claude-x-v1:0` or `claude-x@20251001`.
pub fn makers_id(id: &str) -> &str {
    let id = ["anthropic.", "openai."]
        .iter()
        .find_map(|maker| id.split_once(maker))
        .map_or(id, |(_, id)| id);
    let id = id.split_once('@').map_or(id, |(id, _)| id);
    ["-v1:0", "-v1"].iter().find_map(|version| id.strip_suffix(version)).unwrap_or(id)
}

fn http_url(address: &str) -> Option<Url> {
    Url::parse(address).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
}

pub(super) fn variable(name: &str) -> Option<String> {
    Some(env::var(name).ok()?.trim().to_string()).filter(|value| !value.is_empty())
}
