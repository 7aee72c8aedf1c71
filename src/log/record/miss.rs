//! A call that read markedly less from the cache than the one before it had offered.

use chrono::TimeDelta;
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

use super::calls::CallEnd;
use crate::message::Usage;
use crate::text::figures;

/// Providers cache in blocks, so a few tokens at the end are never read back.
const UNCACHED_TAIL: u64 = 256;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Miss {
    pub cause: MissCause,
    /// The cause in words, with its particulars.
    pub detail: String,
    pub tokens: u64,
    pub extra_cost_usd: Option<Decimal>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum MissCause {
    ModelChanged,
    EffortChanged,
    PrefixChanged,
    Compaction,
    Rewind,
    SecretMasked,
    SettingsChanged,
    Expired,
    BelowMinimum,
    ProviderMissed,
    /// Another agent's log does not show why.
    Unknown,
}

type Why = (MissCause, String);

impl Miss {
    /// The cause is `change` if the request has changed, and otherwise `other_cause`.
    pub fn of(
        call: &CallEnd,
        previous_prompt: u64,
        change: Option<Why>,
        other_cause: impl FnOnce() -> Why,
    ) -> Option<Self> {
        let offered = previous_prompt.min(call.usage.prompt?);
        let tokens =
            offered.checked_sub(call.usage.cache_read?).filter(|&lost| lost > offered / 20)?;
        let (cause, detail) = change.or_else(|| (tokens > UNCACHED_TAIL).then(other_cause))?;
        let unwritten =
            |written: Option<u64>| written.map(|written| written.saturating_sub(tokens));
        let had_it_hit = Usage {
            cache_read: Some(offered),
            cache_write: unwritten(call.usage.cache_write),
            cache_write_long: unwritten(call.usage.cache_write_long),
            ..call.usage
        };
        let extra_cost_usd = call.bill.price.as_ref().and_then(|price| {
            price.rates.cost(&call.usage).ok()?.checked_sub(price.rates.cost(&had_it_hit).ok()?)
        });
        Some(Self { cause, detail, tokens, extra_cost_usd })
    }

    pub fn expiry(idle: TimeDelta, lifetime_seconds: Option<u32>) -> Option<Why> {
        (idle > TimeDelta::seconds(lifetime_seconds?.into()))
            .then(|| (MissCause::Expired, format!("expired after {} min", idle.num_minutes())))
    }

    pub fn describe(&self) -> String {
        let extra = self.extra_cost_usd.map(|cost| format!("  +{}", figures::dollars(Some(cost))));
        format!("{}{}", self.detail, extra.unwrap_or_default())
    }
}
