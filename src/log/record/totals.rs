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

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::log::record::Record;

    fn body(kind: &str, fields: Value) -> Body {
        Record::sample(kind, fields).body
    }

    fn totals_of(bodies: &[Body], add: fn(&mut Totals, &Body)) -> Totals {
        let mut totals = Totals::default();
        for body in bodies {
            add(&mut totals, body);
        }
        totals
    }

    #[test]
    fn an_unknown_cost_is_never_taken_for_zero() {
        assert_eq!(Totals::default().cost_text(), "$0");
        let unpriced = body("call_end", json!({"bill": {"basis": "none"}}));
        let mut totals = Totals::default();
        totals.add(&unpriced);
        assert_eq!(totals.cost, None);
        assert_eq!(totals.cost_text(), "−");
        totals.add(&body("call_end", json!({})));
        assert_eq!(totals.cost_text(), "$0.0030 + 1 unpriced");
    }

    #[test]
    fn a_call_that_was_cut_short_costs_at_least_its_prompt() {
        let Body::CallEnd(whole) = body("call_end", json!({})) else { unreachable!() };
        let mut cut = CallEnd::clone(&whole);
        cut.usage.completion = None;
        cut.bill.cost_usd = None;
        let mut totals = Totals::default();
        totals.add_call(&whole);
        totals.add_call(&cut);
        assert_eq!(totals.floor, Some(Decimal::new(2, 3)));
        assert_eq!(totals.cost_text(), "at least $0.0050");
    }

    #[test]
    fn the_hit_rate_leaves_out_calls_with_no_usable_cache_count() {
        let calls = [json!(900), json!(0), json!(null), json!(1_001)]
            .map(|read| body("call_end", json!({"usage": {"prompt": 1_000, "cache_read": read}})));
        assert_eq!(totals_of(&calls, Totals::add).hit_rate(), "45%");
        assert_eq!(totals_of(&calls[2..], Totals::add).hit_rate(), "−");
    }

    #[test]
    fn a_budget_counts_subagents_but_not_imported_calls() {
        let bodies = [
            body("call_end", json!({})),
            body("subagent_call", json!({})),
            body("subagent_call", json!({})),
            body("call_end", json!({"model": "import:claude/m"})),
        ];
        assert_eq!(totals_of(&bodies, Totals::add).cost_text(), "$0.0060");
        assert_eq!(totals_of(&bodies, Totals::add_with_subagents).cost_text(), "$0.0120");
        assert_eq!(totals_of(&bodies, Totals::add_spending).cost_text(), "$0.0090");
    }

    #[test]
    fn a_fork_counts_from_its_own_header_and_a_refusal_is_no_error() {
        let bodies = [
            body("call_end", json!({})),
            body("tool_end", json!({"outcome": "error: the parent's"})),
            body("session", json!({})),
            body("tool_end", json!({"outcome": "error: exit status 1"})),
            body("tool_end", json!({"outcome": "refused"})),
            body("tool_end", json!({})),
        ];
        let expected = Totals { tool_calls: 3, tool_errors: 1, ..Totals::default() };
        assert_eq!(totals_of(&bodies, Totals::add), expected);
    }
}
