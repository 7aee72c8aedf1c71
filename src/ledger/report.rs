//! Sums over the ledger. Days are the user's own.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use anyhow::Result;
use rusqlite::types::ValueRef;
use rust_decimal::Decimal;
use serde_json::{Map, Value};

use super::Ledger;
use super::cells::{count, dollars, rates, text, usage};
use super::days::{Days, day_of};
use crate::config::Peer;
use crate::log::parent_of;
use crate::pricing::Unpriced;
use crate::text::figures;

const BY_SESSION: &str = "
    SELECT day || 'T' || time || ':00Z' AS ts, model, session_id, unpriced, unpriced_why, turns,
           calls, prompt_tokens, completion_tokens, cache_read, cache_write, hit_tokens,
           counted_tokens, cost_pico, saved_pico, tool_calls, tool_errors, ''
    FROM daily WHERE day BETWEEN substr(?1, 1, 10) AND ?2 AND ts BETWEEN ?1 AND ?2";
/// This gives each row as the triggers in `schema.sql` add it to `daily`, and with its turn.
const BY_TURN: &str = "
    SELECT ts, model, session_id, iif(cost_usd IS NULL, coalesce(unpriced, 'no_price'), ''),
           iif(cost_usd IS NULL, coalesce(unpriced_why, ''), ''), 0,
           1, prompt_tokens, completion_tokens, cache_read, cache_write,
           iif(cache_read <= prompt_tokens, cache_read, 0),
           iif(cache_read <= prompt_tokens, prompt_tokens, 0),
           CAST(round(cost_usd * 1e12) AS INTEGER), CAST(round(saved_usd * 1e12) AS INTEGER),
           0, 0, turn_id
    FROM calls WHERE ts BETWEEN ?1 AND ?2
    UNION ALL
    SELECT ts, model, session_id, '', '', 1, 0, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, 0, 0, id
    FROM turns WHERE ts BETWEEN ?1 AND ?2
    UNION ALL
    SELECT ts, model, session_id, '', '', 0, 0, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL,
           1, outcome LIKE 'error%', turn_id
    FROM tools WHERE ts BETWEEN ?1 AND ?2";

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Grouping {
    Model,
    Day,
    Session,
    Project,
    Outcome,
}

/// Where some calls belong. Only a report by outcome knows their turn.
#[derive(Clone, Copy)]
pub struct Booking<'a> {
    pub day: &'a str,
    pub model: &'a str,
    pub session: &'a str,
    pub turn: &'a str,
}

/// Whose calls count.
#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub enum Whose {
    #[default]
    Crab,
    Claude,
    Codex,
    All,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Sums {
    pub turns: u64,
    pub calls: u64,
    pub prompt_tokens: Option<u64>,
    pub completion_tokens: Option<u64>,
    pub cache_read: Option<u64>,
    pub cache_write: Option<u64>,
    /// The cache reads and the prompts of calls that came with a usable cache count.
    pub hit_tokens: u64,
    pub counted_tokens: u64,
    pub cost: Option<Decimal>,
    /// The least that the unpriced calls have cost.
    pub floor: Option<Decimal>,
    pub saved: Option<Decimal>,
    pub tool_calls: u64,
    pub tool_errors: u64,
    pub unpriced_calls: u64,
    /// The part of `unpriced_calls` that no price could mend.
    pub usage_unknown_calls: u64,
}

#[derive(Clone)]
pub struct MetricsReport {
    pub grouping: Grouping,
    /// The ledger alone knows neither projects nor outcomes, so its reader says where calls go.
    pub group_of: Arc<dyn Fn(&Booking) -> String>,
    /// These are the sessions' titles, by their ids.
    pub titles: HashMap<String, String>,
    pub days: Days,
    pub whose: Whose,
    pub total: Sums,
    pub groups: BTreeMap<String, Sums>,
    pub by_day: BTreeMap<String, Sums>,
    /// How many calls the total leaves out, by model and reason.
    pub left_out: BTreeMap<(String, String), u64>,
    /// By cause: the calls, the tokens lost as `prompt_tokens`, and the extra cost.
    pub misses: BTreeMap<String, Sums>,
}

impl Whose {
    pub fn of(peer: Option<Peer>) -> Self {
        match peer {
            None => Self::Crab,
            Some(Peer::Claude) => Self::Claude,
            Some(Peer::Codex) => Self::Codex,
        }
    }

    fn includes(self, model: &str) -> bool {
        self == Self::All || self == Self::of(Peer::of_model(model))
    }
}

impl Sums {
    /// All that is known to have been spent.
    pub fn at_least(&self) -> Option<Decimal> {
        figures::sum_of_known([self.cost, self.floor])
    }

    pub fn cost_text(&self) -> String {
        figures::partial_dollars(self.cost, self.floor, self.calls, self.unpriced_calls)
    }

    pub fn add(&mut self, other: &Self) {
        fn known<T: std::ops::Add<Output = T>>(sum: &mut Option<T>, more: Option<T>) {
            *sum = sum.take().into_iter().chain(more).reduce(T::add);
        }
        self.turns += other.turns;
        self.calls += other.calls;
        known(&mut self.prompt_tokens, other.prompt_tokens);
        known(&mut self.completion_tokens, other.completion_tokens);
        known(&mut self.cache_read, other.cache_read);
        known(&mut self.cache_write, other.cache_write);
        self.hit_tokens += other.hit_tokens;
        self.counted_tokens += other.counted_tokens;
        known(&mut self.cost, other.cost);
        known(&mut self.floor, other.floor);
        known(&mut self.saved, other.saved);
        self.tool_calls += other.tool_calls;
        self.tool_errors += other.tool_errors;
        self.unpriced_calls += other.unpriced_calls;
        self.usage_unknown_calls += other.usage_unknown_calls;
    }

    pub(super) fn leave_unpriced(&mut self, reason: &str) {
        self.unpriced_calls = self.calls;
        self.usage_unknown_calls =
            if reason == <&str>::from(Unpriced::UsageUnknown) { self.calls } else { 0 };
    }
}

impl MetricsReport {
    pub fn new(grouping: Grouping, days: Days) -> Self {
        Self {
            grouping,
            group_of: Arc::new(move |call| match grouping {
                Grouping::Model => call.model.into(),
                Grouping::Day => call.day.into(),
                _ => parent_of(call.session).unwrap_or(call.session).into(),
            }),
            titles: HashMap::new(),
            days,
            whose: Whose::default(),
            total: Sums::default(),
            groups: BTreeMap::new(),
            by_day: BTreeMap::new(),
            left_out: BTreeMap::new(),
            misses: BTreeMap::new(),
        }
    }

    /// Returns a report with the same groups, and nothing in them.
    pub fn emptied(&self) -> Self {
        Self {
            group_of: self.group_of.clone(),
            whose: self.whose,
            ..Self::new(self.grouping, self.days)
        }
    }

    pub fn add_ledger(&mut self, ledger: &Ledger) -> Result<()> {
        let sql = if self.grouping == Grouping::Outcome { BY_TURN } else { BY_SESSION };
        let mut statement = ledger.connection.prepare(sql)?;
        let mut rows = statement.query(self.days.bounds())?;
        while let Some(row) = rows.next()? {
            let whole = |column| count(row, column).unwrap_or(0);

            let mut sums = Sums {
                turns: whole(5),
                calls: whole(6),
                prompt_tokens: count(row, 7),
                completion_tokens: count(row, 8),
                cache_read: count(row, 9),
                cache_write: count(row, 10),
                hit_tokens: whole(11),
                counted_tokens: whole(12),
                cost: dollars(row, 13),
                saved: dollars(row, 14),
                tool_calls: whole(15),
                tool_errors: whole(16),
                ..Sums::default()
            };
            if !text(row, 3).is_empty() {
                sums.leave_unpriced(text(row, 3));
            }
            self.add(
                [&day_of(text(row, 0)), text(row, 1), text(row, 2), text(row, 17)],
                &sums,
                text(row, 4),
            );
        }
        self.add_floors(ledger)
    }

    /// From the counts and the rates in each unpriced call's own row.
    fn add_floors(&mut self, ledger: &Ledger) -> Result<()> {
        let mut statement = ledger.connection.prepare(
            "SELECT ts, model, session_id,
                    prompt_tokens, completion_tokens, cache_read, cache_write, cache_write_long,
                    input_rate, output_rate, cache_read_rate, cache_write_rate, \
                        cache_write_long_rate, turn_id
             FROM calls WHERE cost_usd IS NULL AND ts BETWEEN ?1 AND ?2 AND session_id IN (
               SELECT session_id FROM daily
               WHERE day BETWEEN substr(?1, 1, 10) AND ?2
                 AND unpriced IN ('usage_unknown', 'missing_rate', 'no_search_price')
                 AND prompt_tokens > 0
             )",
        )?;
        let mut rows = statement.query(self.days.bounds())?;
        while let Some(row) = rows.next()? {
            let sums = Sums { floor: rates(row, 8).known_part(&usage(row, 3)), ..Sums::default() };
            self.add([&day_of(text(row, 0)), text(row, 1), text(row, 2), text(row, 13)], &sums, "");
        }
        Ok(())
    }

    pub fn add_misses(&mut self, ledger: &Ledger) -> Result<()> {
        let mut statement = ledger.connection.prepare(
            "SELECT miss_cause, count(*), sum(miss_tokens), \
                    sum(CAST(round(miss_usd * 1e12) AS INTEGER)),
                    count(*) - count(miss_usd), model
             FROM calls WHERE miss_cause IS NOT NULL AND ts BETWEEN ? AND ? GROUP BY 1, model",
        )?;
        let mut rows = statement.query(self.days.bounds())?;
        while let Some(row) = rows.next()? {
            if !self.whose.includes(text(row, 5)) {
                continue;
            }
            let [calls, unpriced_calls] = [1, 4].map(|column| count(row, column).unwrap_or(0));
            let sums = Sums {
                calls,
                unpriced_calls,
                prompt_tokens: count(row, 2),
                cost: dollars(row, 3),
                ..Sums::default()
            };
            self.misses.entry(text(row, 0).into()).or_default().add(&sums);
        }
        Ok(())
    }

    pub(super) fn add(
        &mut self,
        [day, model, session, turn]: [&str; 4],
        sums: &Sums,
        why_unpriced: &str,
    ) {
        if !self.whose.includes(model) {
            return;
        }
        let group = (self.group_of)(&Booking { day, model, session, turn });
        self.total.add(sums);
        self.groups.entry(group).or_default().add(sums);
        self.by_day.entry(day.into()).or_default().add(sums);
        if sums.unpriced_calls > 0 {
            *self.left_out.entry((model.into(), why_unpriced.into())).or_default() +=
                sums.unpriced_calls;
        }
    }

    /// Hands over each row of `turns`, oldest first, under the ledger's column names.
    pub fn each_turn(
        &self,
        ledger: &Ledger,
        mut take: impl FnMut(&Map<String, Value>) -> Result<()>,
    ) -> Result<()> {
        let mut statement = ledger
            .connection
            .prepare("SELECT * FROM turns WHERE ts BETWEEN ? AND ? ORDER BY ts")?;
        let mut turn: Map<_, _> =
            statement.column_names().map(|name| (name.into(), Value::Null)).collect();
        let mut rows = statement.query(self.days.bounds())?;
        while let Some(row) = rows.next()? {
            for (column, value) in turn.values_mut().enumerate() {
                *value = match row.get_ref(column)? {
                    ValueRef::Integer(number) => number.into(),
                    ValueRef::Real(number) => number.into(),
                    ValueRef::Text(text) => String::from_utf8_lossy(text).into(),
                    ValueRef::Null | ValueRef::Blob(_) => Value::Null,
                };
            }
            if self.whose.includes(turn["model"].as_str().unwrap_or_default()) {
                take(&turn)?;
            }
        }
        Ok(())
    }
}
