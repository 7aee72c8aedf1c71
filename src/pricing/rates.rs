//! Rates, and the formula that turns token counts into dollars.

use chrono::{DateTime, FixedOffset};
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

use super::bill::Unpriced;
use super::version::{Period, PriceSource};
use crate::message::Usage;

/// Dollars per million tokens. A write rate is what a write costs on top of input.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rates {
    pub input: Option<Decimal>,
    pub output: Option<Decimal>,
    pub cache_read: Option<Decimal>,
    pub cache_write: Option<Decimal>,
    pub cache_write_long: Option<Decimal>,
    /// This is for 1,000 searches, and only a call that made some has it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub web_search: Option<Decimal>,
}

/// The rates that applied to one call, and where they came from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Price {
    /// The table's entry, which may be reached through an alias.
    pub entry: String,
    pub since: DateTime<FixedOffset>,
    pub source: PriceSource,
    pub window: Option<String>,
    pub period: Option<Period>,
    /// The prompt size above which these rates apply.
    pub tier: Option<u64>,
    pub rates: Rates,
    /// The provider's `price_factor`, which is in the rates already.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub factor: Option<Decimal>,
}

/// One term of the formula.
pub struct Term {
    pub rate_name: &'static str,
    pub tokens: u64,
    pub rate: Decimal,
}

impl Term {
    pub fn dollars(&self) -> Decimal {
        (Decimal::from(self.tokens) * Decimal::new(1, 6)).saturating_mul(self.rate).normalize()
    }
}

impl Rates {
    pub const NAMES: [&str; 5] =
        ["input", "output", "cache_read", "cache_write", "cache_write_long"];

    pub fn from_array(rates: [Option<Decimal>; 5]) -> Self {
        let [input, output, cache_read, cache_write, cache_write_long] = rates;
        Self { input, output, cache_read, cache_write, cache_write_long, web_search: None }
    }

    pub fn to_array(self) -> [Option<Decimal>; 5] {
        [self.input, self.output, self.cache_read, self.cache_write, self.cache_write_long]
    }

    pub fn times(self, factor: Decimal) -> Self {
        Self::from_array(self.to_array().map(|rate| Some(rate?.saturating_mul(factor).normalize())))
    }

    /// These rates, with `base`'s for any that they omit.
    pub fn over(self, base: Self) -> Self {
        let own = self.to_array();
        let base = base.to_array();
        Self::from_array(std::array::from_fn(|at| own[at].or(base[at])))
    }

    /// The terms that have tokens. A rate is needed only for those.
    pub fn terms(&self, tokens: [u64; 5]) -> Result<Vec<Term>, Unpriced> {
        let kinds = Self::NAMES.into_iter().zip(tokens).zip(self.to_array());
        let term = |((rate_name, tokens), rate): ((&'static str, u64), Option<Decimal>)| {
            let rate = rate.ok_or_else(|| Unpriced::MissingRate(rate_name.into()))?;
            Ok(Term { rate_name, tokens, rate })
        };
        kinds.filter(|((_, tokens), _)| *tokens > 0).map(term).collect()
    }

    pub fn cost(&self, usage: &Usage) -> Result<Decimal, Unpriced> {
        Ok(self
            .cost_of(billable_tokens(usage)?)?
            .saturating_add(self.searches_cost(usage)?)
            .normalize())
    }

    pub fn searches_cost(&self, usage: &Usage) -> Result<Decimal, Unpriced> {
        let Some(searches) = usage.searches else { return Ok(Decimal::ZERO) };
        let rate = self.web_search.ok_or(Unpriced::NoSearchPrice)?;
        Ok((Decimal::from(searches) * Decimal::new(1, 3)).saturating_mul(rate).normalize())
    }

    /// What the counts and the rates that are known come to, if that is anything.
    pub fn known_part(&self, usage: &Usage) -> Option<Decimal> {
        let counts = Usage { completion: usage.completion.or(Some(0)), ..*usage };
        let mut rates = Self::from_array(self.to_array().map(|rate| rate.or(Some(Decimal::ZERO))));
        rates.web_search = self.web_search.or(Some(Decimal::ZERO));
        rates.cost(&counts).ok().filter(|cost| !cost.is_zero())
    }

    pub fn cost_of(&self, tokens: [u64; 5]) -> Result<Decimal, Unpriced> {
        Ok(self
            .terms(tokens)?
            .iter()
            .map(Term::dollars)
            .fold(Decimal::ZERO, Decimal::saturating_add)
            .normalize())
    }

    /// What the same call would have cost with no cache, less what it did cost.
    pub fn saving(&self, usage: &Usage) -> Option<Decimal> {
        let uncached =
            Usage { cache_read: None, cache_write: None, cache_write_long: None, ..*usage };
        self.cost(&uncached).ok()?.checked_sub(self.cost(usage).ok()?)
    }
}

/// Tokens in the order of [`Rates::NAMES`]. A cache count that was not sent is priced as none.
pub fn billable_tokens(usage: &Usage) -> Result<[u64; 5], Unpriced> {
    let (prompt, completion) = usage.prompt.zip(usage.completion).ok_or(Unpriced::UsageUnknown)?;
    let [read, written, written_long] =
        [usage.cache_read, usage.cache_write, usage.cache_write_long].map(|n| n.unwrap_or(0));
    let billed_input = prompt.checked_sub(read).filter(|&input| written <= input);
    let written_short = written.checked_sub(written_long);
    let (billed_input, written_short) =
        billed_input.zip(written_short).ok_or(Unpriced::Contradictory)?;
    Ok([billed_input, completion, read, written_short, written_long])
}

impl Price {
    pub fn origin(&self) -> String {
        let mut origin =
            format!("{}, {} since {}", self.entry, self.source, self.since.to_rfc3339());
        origin.extend(self.period.map(|period| format!(", {period} rate")));
        origin.extend(self.window.iter().map(|window| format!(", window {window}")));
        origin.extend(self.tier.map(|tier| format!(", tier above {tier} tokens")));
        origin.extend(self.factor.map(|factor| format!(", times {factor} at this provider")));
        origin
    }
}
