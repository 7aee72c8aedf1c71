//! A model's price from one date on, with its windows of the day and its tiers.

use std::collections::BTreeMap;
use std::fmt;

use chrono::{DateTime, Datelike, FixedOffset, NaiveDate, NaiveDateTime, Timelike, Utc, Weekday};
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

use super::bill::Unpriced;
use super::rates::{Price, Rates};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
pub enum PriceSource {
    #[strum(to_string = "built in")]
    BuiltIn,
    #[strum(to_string = "pricing.toml")]
    User,
    #[strum(to_string = "built in, changed by pricing.toml")]
    Merged,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Period {
    Peak,
    Valley,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PriceVersion {
    /// Its offset is the "local" time of the windows.
    pub since: DateTime<FixedOffset>,
    pub source: PriceSource,
    pub rates: Rates,
    pub windows: Vec<Window>,
    pub tiers: Vec<Tier>,
    /// What a service mode such as `flex` multiplies every rate by.
    pub modes: BTreeMap<String, Decimal>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Window {
    /// Minutes since local midnight; `from` is included and `to` is not.
    pub from: u32,
    pub to: u32,
    /// Empty for every day. A window that passes midnight belongs to the day it starts on.
    pub days: Vec<Weekday>,
    pub except: Vec<NaiveDate>,
    pub rates: Rates,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tier {
    pub above: u64,
    pub rates: Rates,
}

impl PriceVersion {
    pub fn price(&self, entry: &str, at: DateTime<Utc>, prompt: u64) -> Price {
        let tier = self.tier(prompt);
        Price {
            factor: None,
            entry: entry.into(),
            since: self.since,
            source: self.source,
            window: self.window(at).map(Window::to_string),
            // A tier that sets the input rate leaves nothing of the time of day.
            period: self
                .period(self.rates_at(at, 0))
                .filter(|_| tier.is_none_or(|tier| tier.rates.input.is_none())),
            tier: tier.map(|tier| tier.above),
            rates: self.rates_at(at, prompt),
        }
    }

    pub fn rates_at(&self, at: DateTime<Utc>, prompt: u64) -> Rates {
        let by_time = self.window(at).map_or(self.rates, |window| window.rates.over(self.rates));
        self.tier(prompt).map_or(by_time, |tier| tier.rates.over(by_time))
    }

    fn window(&self, at: DateTime<Utc>) -> Option<&Window> {
        self.windows
            .iter()
            .find(|window| window.contains(at.with_timezone(self.since.offset()).naive_local()))
    }

    fn tier(&self, prompt: u64) -> Option<&Tier> {
        self.tiers.iter().filter(|tier| prompt > tier.above).max_by_key(|tier| tier.above)
    }

    pub fn rates_in_modes(&self, rates: Rates, modes: &[String]) -> Result<Rates, Unpriced> {
        modes.iter().try_fold(rates, |rates, mode| {
            let factor = self.modes.get(mode).ok_or_else(|| Unpriced::Mode(mode.clone()))?;
            Ok(rates.times(*factor))
        })
    }

    /// A window may be the dear part of the day or the cheap one.
    fn period(&self, in_force: Rates) -> Option<Period> {
        let level = |rates: Rates| (rates.input, rates.output);
        let by_window = self.windows.iter().map(|window| level(window.rates.over(self.rates)));
        let dearest = by_window.max()?.max(level(self.rates));
        Some(if level(in_force) < dearest { Period::Valley } else { Period::Peak })
    }
}

impl Window {
    fn contains(&self, local: NaiveDateTime) -> bool {
        let minute = local.hour() * 60 + local.minute();
        let wraps = self.to < self.from;
        let started_on = if minute >= self.from && (wraps || minute < self.to) {
            Some(local.date())
        } else {
            local.date().pred_opt().filter(|_| wraps && minute < self.to)
        };
        started_on.is_some_and(|day| {
            (self.days.is_empty() || self.days.contains(&day.weekday()))
                && !self.except.contains(&day)
        })
    }
}

impl fmt::Display for Window {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { from, to, .. } = self;
        write!(f, "{:02}:{:02}-{:02}:{:02}", from / 60, from % 60, to / 60, to % 60)
    }
}
