//! What one call cost, or why that is not known.

use std::fmt;

use chrono::{DateTime, Utc};
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

use super::rates::{Price, billable_tokens};
use super::table::Table;
use crate::config::ModelName;
use crate::message::Usage;
use crate::text::figures::{self, exact_dollars};

/// The facts that a bill depends on.
pub struct CallToBill<'a> {
    pub asked: &'a ModelName,
    pub served: Option<&'a str>,
    pub sent_at: DateTime<Utc>,
    pub usage: Usage,
    pub modes: &'a [String],
    pub provider_cost: Option<Decimal>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Bill {
    pub cost_usd: Option<Decimal>,
    pub basis: Basis,
    /// Why the table gave no cost. The provider's own figure may stand in for it.
    pub unpriced: Option<Unpriced>,
    pub price: Option<Price>,
    pub provider_cost_usd: Option<Decimal>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub modes: Vec<String>,
}

/// Where a cost comes from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Basis {
    Table,
    Provider,
    Free,
    Refused,
    #[default]
    None,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case", tag = "reason", content = "detail")]
#[strum(serialize_all = "snake_case")]
pub enum Unpriced {
    UsageUnknown,
    Contradictory,
    /// Holds the name that the table lacks.
    NoPrice(String),
    /// Holds the entry whose first version is later than the call.
    NoVersion(String),
    /// Holds the provider, whose prices are some unknown multiple of the makers'.
    NoFactor(String),
    MissingRate(String),
    NoSearchPrice,
    Mode(String),
}

impl fmt::Display for Unpriced {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::UsageUnknown => write!(f, "usage unknown: the provider sent no final counts"),
            Self::Contradictory => write!(f, "the provider's counts contradict each other"),
            Self::NoPrice(name) => {
                write!(f, "no price for {name}: add [[models.{name:?}.versions]] to pricing.toml")
            }
            Self::NoVersion(entry) => {
                write!(
                    f,
                    "no price for {entry} at that time: add an earlier version to pricing.toml"
                )
            }
            Self::NoFactor(provider) => write!(
                f,
                "what {provider} charges depends on your deployment: \
                 set price_factor under [providers.{provider}] in config.toml, \
                 to 1 for list prices"
            ),
            Self::MissingRate(rate) => {
                write!(f, "no `{rate}` rate: add it to the model's version in pricing.toml")
            }
            Self::NoSearchPrice => {
                write!(
                    f,
                    "no price for searches: set the provider's web_search_price in config.toml"
                )
            }
            Self::Mode(mode) => {
                write!(
                    f,
                    "it ran in the mode `{mode}`: add `modes.{mode} = FACTOR` to the model's \
                     version in pricing.toml"
                )
            }
        }
    }
}

impl Table {
    pub fn bill(&self, call: &CallToBill) -> Bill {
        let name = call.served.unwrap_or(&call.asked.id);
        let entry = self.entry_for(call.asked, call.served, call.sent_at).ok_or(name);
        let bill = self.bill_entry(entry, Some(call.asked), call.sent_at, &call.usage, call.modes);
        let (cost_usd, basis) = match (bill.cost_usd, call.provider_cost) {
            (None, Some(cost)) => (Some(cost), Basis::Provider),
            _ => (bill.cost_usd, bill.basis),
        };
        Bill { cost_usd, basis, provider_cost_usd: call.provider_cost, ..bill }
    }

    /// `entry` is the table's entry, or else the name that has none.
    pub fn bill_entry(
        &self,
        entry: Result<&str, &str>,
        asked: Option<&ModelName>,
        at: DateTime<Utc>,
        usage: &Usage,
        modes: &[String],
    ) -> Bill {
        let unpriced = |name: &str| match asked.filter(|asked| self.lacks_factor(&asked.provider)) {
            Some(asked) => Unpriced::NoFactor(asked.provider.clone()),
            None => Unpriced::NoPrice(name.into()),
        };
        let price = entry.map_err(unpriced).and_then(|entry| {
            let version =
                self.version_at(entry, at).ok_or_else(|| Unpriced::NoVersion(entry.into()))?;
            let price = version.price(entry, at, usage.prompt.unwrap_or(0));
            let price = asked.into_iter().fold(price, |price, asked| self.as_resold(price, asked));
            let mut rates = version.rates_in_modes(price.rates, modes)?;
            if let Some(asked) = asked.filter(|_| usage.searches.is_some()) {
                rates.web_search = self.search_prices.get(&asked.provider).copied();
            }
            Ok(Price { rates, ..price })
        });
        // Counts come first: no entry in the table would mend a call that lacks them.
        let cost = billable_tokens(usage)
            .and_then(|_| price.as_ref().map_err(Clone::clone)?.rates.cost(usage));
        Bill {
            basis: if cost.is_ok() { Basis::Table } else { Basis::None },
            cost_usd: cost.as_ref().ok().copied(),
            unpriced: cost.err(),
            price: price.ok(),
            provider_cost_usd: None,
            modes: modes.into(),
        }
    }
}

impl Bill {
    /// A known $0.
    pub fn nothing(basis: Basis) -> Self {
        Self { cost_usd: Some(Decimal::ZERO), basis, ..Self::default() }
    }

    pub fn unpriced(why: Unpriced) -> Self {
        Self { unpriced: Some(why), ..Self::default() }
    }

    /// The least that an unpriced call has cost, such as one that was cut off after its input was
    /// counted.
    pub fn floor(&self, usage: &Usage) -> Option<Decimal> {
        self.price.as_ref().filter(|_| self.cost_usd.is_none())?.rates.known_part(usage)
    }

    /// The cost, or with `≥` its floor.
    pub fn cost_text(&self, usage: &Usage) -> String {
        match self.floor(usage) {
            None => figures::dollars(self.cost_usd),
            floor => format!("≥{}", figures::dollars(floor)),
        }
    }

    pub fn saving(&self, usage: &Usage) -> Option<Decimal> {
        self.price.as_ref()?.rates.saving(usage)
    }

    /// The arithmetic, line by line.
    pub fn explain(&self, usage: &Usage) -> Vec<String> {
        let mut lines = Vec::new();
        if let Some(price) = &self.price {
            lines.push(format!("Rates: {}", price.origin()));
            lines.extend(self.modes.iter().map(|mode| format!("Scaled for the mode `{mode}`.")));
            for term in billable_tokens(usage)
                .and_then(|tokens| price.rates.terms(tokens))
                .unwrap_or_default()
            {
                let remark = match term.rate_name {
                    "input" => "  (prompt − cache_read)",
                    "cache_write" | "cache_write_long" => "  (on top of input)",
                    _ => "",
                };
                lines.push(format!(
                    "  {:<16} {:>9} × {:>7}/M = {}{remark}",
                    term.rate_name,
                    figures::count(Some(term.tokens)),
                    exact_dollars(term.rate),
                    exact_dollars(term.dollars()),
                ));
            }
            if let Some(rate) = price.rates.web_search {
                lines.push(format!(
                    "  {:<16} {:>9} × {:>7}/k = {}",
                    "web_search",
                    figures::count(usage.searches),
                    exact_dollars(rate),
                    exact_dollars(price.rates.searches_cost(usage).unwrap_or_default()),
                ));
            }
        }
        let floor = self.floor(usage).map(|floor| format!("at least {}", exact_dollars(floor)));
        let cost = self.cost_usd.map(exact_dollars).or(floor).unwrap_or(figures::UNKNOWN.into());
        lines.push(match self.basis {
            Basis::Table | Basis::None => format!("Cost: {cost}"),
            Basis::Provider => format!("Cost: {cost}, the provider's own figure"),
            Basis::Free => format!("Cost: {cost}, because the provider is marked free"),
            Basis::Refused => format!("Cost: {cost}, because the request was refused"),
        });
        lines.extend(self.unpriced.iter().map(|why| format!("Not priced from the table: {why}")));
        if let Some(own) = self.provider_cost_usd.filter(|_| self.basis != Basis::Provider) {
            lines.push(format!("The provider's own figure: {}", exact_dollars(own)));
        }
        lines
    }
}
