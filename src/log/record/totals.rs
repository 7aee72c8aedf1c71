//! Running sums over a turn or a session.

use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

use super::Body;
use super::calls::CallEnd;
use crate::text::figures;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Totals {
    pub calls: u64,
    pub unpriced_calls: u64,
    pub tool_calls: u64,
    pub tool_errors: u64,
    /// The sum of the priced calls, if there are any.
    pub cost: Option<Decimal>,
    /// The least that the unpriced calls have cost.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub floor: Option<Decimal>,
    pub saved: Option<Decimal>,
    cache_read: u64,
    /// The prompts of calls that came with a cache count.
    counted_prompt: u64,
}

impl Totals {
    pub fn add(&mut self, body: &Body) {
        match body {
            // What a fork has copied was spent by its parent.
            Body::Session { .. } => *self = Self::default(),
            Body::CallEnd(call) => self.add_call(call),
            Body::ToolEnd(tool) => {
                self.tool_calls += 1;
                self.tool_errors += u64::from(tool.outcome.is_error());
            }
            _ => {}
        }
    }

    pub fn add_with_subagents(&mut self, body: &Body) {
        match body {
            Body::SubagentCall { call, .. } => self.add_call(call),
            own => self.add(own),
        }
    }

    /// Adds only what counts against the session's budget.
    pub fn add_spending(&mut self, body: &Body) {
        match body {
            Body::CallEnd(call) | Body::SubagentCall { call, .. }
                if call.model.imported_from().is_some() => {}
            other => self.add_with_subagents(other),
        }
    }

    pub fn add_call(&mut self, CallEnd { bill, usage, .. }: &CallEnd) {
        let counts = usage.prompt.zip(usage.cache_read).filter(|(prompt, read)| read <= prompt);
        let (counted_prompt, cache_read) = counts.unwrap_or_default();
        *self = self.plus(Self {
            calls: 1,
            unpriced_calls: bill.cost_usd.is_none().into(),
            cost: bill.cost_usd,
            floor: bill.floor(usage),
            saved: bill.saving(usage),
            cache_read,
            counted_prompt,
            ..Self::default()
        });
    }

    pub fn plus(self, other: Self) -> Self {
        Self {
            calls: self.calls.saturating_add(other.calls),
            unpriced_calls: self.unpriced_calls.saturating_add(other.unpriced_calls),
            tool_calls: self.tool_calls.saturating_add(other.tool_calls),
            tool_errors: self.tool_errors.saturating_add(other.tool_errors),
            cost: figures::sum_of_known([self.cost, other.cost]),
            floor: figures::sum_of_known([self.floor, other.floor]),
            saved: figures::sum_of_known([self.saved, other.saved]),
            cache_read: self.cache_read.saturating_add(other.cache_read),
            counted_prompt: self.counted_prompt.saturating_add(other.counted_prompt),
        }
    }

    pub fn hit_rate(&self) -> String {
        figures::percent(self.cache_read, self.counted_prompt)
    }

    /// All that is known to have been spent.
    pub fn at_least(&self) -> Option<Decimal> {
        figures::sum_of_known([self.cost, self.floor])
    }

    pub fn cost_text(&self) -> String {
        figures::partial_dollars(self.cost, self.floor, self.calls, self.unpriced_calls)
    }
}
