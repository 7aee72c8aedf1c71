//! Running sums over a turn or a session.

use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

use super::Body;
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
            Body::CallEnd(call) => {
                self.calls += 1;
                match call.bill.cost_usd {
                    Some(cost) => {
                        self.cost = Some(self.cost.unwrap_or_default().saturating_add(cost))
                    }
                    None => self.unpriced_calls += 1,
                }
                self.floor = figures::sum_of_known([self.floor, call.bill.floor(&call.usage)]);
                if let Some(saving) = call.bill.saving(&call.usage) {
                    self.saved = Some(self.saved.unwrap_or_default().saturating_add(saving));
                }
                let counts = call.usage.prompt.zip(call.usage.cache_read);
                if let Some((prompt, read)) = counts.filter(|(prompt, read)| read <= prompt) {
                    self.counted_prompt = self.counted_prompt.saturating_add(prompt);
                    self.cache_read = self.cache_read.saturating_add(read);
                }
            }
            Body::ToolEnd(tool) => {
                self.tool_calls += 1;
                self.tool_errors += u64::from(tool.outcome.is_error());
            }
            _ => {}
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
