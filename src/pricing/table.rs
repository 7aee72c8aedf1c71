//! Every model's versions, and the way from a model's name to them.

use std::collections::BTreeMap;

use anyhow::Result;
use chrono::{DateTime, Utc};
use rust_decimal::Decimal;

use super::file;
use super::rates::Price;
use super::version::{PriceSource, PriceVersion};
use crate::config::{Config, Home, ModelName, UserFile, makers_id, undated};

const BUILT_IN: &str = include_str!("../../pricing.default.toml");

#[derive(Clone, Debug, Default)]
pub struct Table {
    /// Each entry's versions, oldest first.
    pub(super) entries: BTreeMap<String, Vec<PriceVersion>>,
    pub(super) aliases: BTreeMap<String, String>,
    /// The providers that charge a multiple of the makers' prices, each with that factor if it is
    /// known.
    resellers: BTreeMap<String, Option<Decimal>>,
    /// This is what each provider charges for 1,000 web searches.
    pub(super) search_prices: BTreeMap<String, Decimal>,
}

impl Table {
    pub fn built_in() -> Self {
        let mut table = Self::default();
        let file = UserFile::embedded("pricing.default.toml", BUILT_IN);
        let warnings = file::merge(&file, PriceSource::BuiltIn, &mut table);
        debug_assert!(warnings.as_ref().is_ok_and(Vec::is_empty), "{warnings:?}");
        table
    }

    /// The built-in table under the user's, and warnings about what was skipped in theirs.
    pub fn try_load(home: &Home, config: &Config) -> Result<(Self, Vec<String>)> {
        let (table, warnings) =
            Self::over_built_in(UserFile::read(&home.pricing_file())?.as_ref())?;
        Ok((table.with_resellers(config), warnings))
    }

    pub fn with_resellers(self, config: &Config) -> Self {
        let resellers = config
            .providers
            .iter()
            .filter(|(_, it)| it.cloud.is_some() || it.price_factor().is_some());
        let providers = config.providers.iter();
        let search_prices =
            providers.filter_map(|(name, it)| Some((name.clone(), it.web_search_price?)));
        Self {
            search_prices: search_prices.collect(),
            resellers: resellers.map(|(name, it)| (name.clone(), it.price_factor())).collect(),
            ..self
        }
    }

    /// The price as this provider charges it. An entry that is the provider's own needs no factor.
    pub fn as_resold(&self, price: Price, asked: &ModelName) -> Price {
        let is_own =
            price.entry.split_once('/').is_some_and(|(provider, _)| provider == asked.provider);
        // Bedrock's global routes have no regional surcharge.
        let factor = self.resellers.get(&asked.provider).copied().flatten();
        match factor
            .filter(|&factor| factor != Decimal::ONE && !is_own && !asked.id.starts_with("global."))
        {
            Some(factor) => {
                Price { rates: price.rates.times(factor), factor: Some(factor), ..price }
            }
            None => price,
        }
    }

    /// Whether the provider's prices cannot be told from the makers'.
    pub fn lacks_factor(&self, provider: &str) -> bool {
        self.resellers.get(provider) == Some(&None)
    }

    pub fn over_built_in(file: Option<&UserFile>) -> Result<(Self, Vec<String>)> {
        let mut table = Self::built_in();
        let warnings =
            file.map(|file| file::merge(file, PriceSource::User, &mut table)).transpose()?;
        Ok((table, warnings.unwrap_or_default()))
    }

    /// A file that cannot be read at all is one more warning.
    pub fn load(home: &Home, config: &Config) -> (Self, Vec<String>) {
        Self::try_load(home, config).unwrap_or_else(|error| {
            (
                Self::built_in().with_resellers(config),
                vec![format!("{error:#}; only the built-in prices are in force")],
            )
        })
    }

    pub fn entries(&self) -> impl Iterator<Item = &str> {
        self.entries.keys().map(String::as_str)
    }

    pub fn aliases_of(&self, entry: &str) -> Vec<&str> {
        let aliases = self.aliases.iter().filter(|(_, target)| *target == entry);
        aliases.map(|(alias, _)| alias.as_str()).collect()
    }

    pub fn versions(&self, entry: &str) -> &[PriceVersion] {
        self.entries.get(entry).map_or(&[], Vec::as_slice)
    }

    pub fn version_at(&self, entry: &str, at: DateTime<Utc>) -> Option<&PriceVersion> {
        self.versions(entry).iter().rfind(|version| version.since <= at)
    }

    /// What a call with this much prompt would be charged at.
    pub fn price_now(
        &self,
        asked: &ModelName,
        served: Option<&str>,
        now: DateTime<Utc>,
        prompt: u64,
    ) -> Option<Price> {
        let entry = self.entry_for(asked, served, now)?;
        Some(self.as_resold(self.version_at(entry, now)?.price(entry, now, prompt), asked))
    }

    /// The entry of the model that answered. Names match exactly, never by likeness.
    pub fn entry_for(
        &self,
        asked: &ModelName,
        served: Option<&str>,
        at: DateTime<Utc>,
    ) -> Option<&str> {
        let of = |id: &str| {
            let makers = match self.resellers.get(&asked.provider) {
                None => self.exact(id),
                Some(factor) => factor
                    .and_then(|_| self.exact(makers_id(id)).or(self.exact(undated(makers_id(id))))),
            };
            self.first_in_force([self.exact(&format!("{}/{id}", asked.provider)), makers], at)
        };
        let is_asked_for = |served: &str| {
            served == asked.id
                || (self.resellers.contains_key(&asked.provider)
                    && undated(makers_id(served)) == undated(makers_id(&asked.id)))
        };
        let Some(served) = served.filter(|&served| !is_asked_for(served)) else {
            return of(&asked.id);
        };
        of(served).or_else(|| {
            let snapshot_of = undated(served);
            of(&asked.id).filter(|&entry| snapshot_of == asked.id || of(snapshot_of) == Some(entry))
        })
    }

    /// The entry that a user means by `name`, with or without its provider.
    pub fn entry_named(&self, name: &str, at: DateTime<Utc>) -> Option<&str> {
        let mut by_one_host =
            self.entries().filter(|entry| entry.split_once('/').is_some_and(|(_, id)| id == name));
        self.first_in_force(
            [self.exact(name), name.parse().ok().and_then(|name| self.entry_for(&name, None, at))],
            at,
        )
        .or_else(|| by_one_host.next().filter(|_| by_one_host.next().is_none()))
    }

    /// An entry that is only scheduled does not hide one that has a price already.
    fn first_in_force<'a>(
        &self,
        entries: [Option<&'a str>; 2],
        at: DateTime<Utc>,
    ) -> Option<&'a str> {
        entries.into_iter().flatten().min_by_key(|entry| self.version_at(entry, at).is_none())
    }

    fn exact(&self, name: &str) -> Option<&str> {
        let own = self.entries.get_key_value(name).map(|(entry, _)| entry);
        own.or_else(|| self.aliases.get(name)).map(String::as_str)
    }
}
