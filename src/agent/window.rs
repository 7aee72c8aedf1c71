//! Watches how full the window is, before each call for a reply.

use anyhow::{Result, ensure};
use chrono::Utc;

use super::Agent;
use super::compaction::Trigger;
use crate::message::weight;
use crate::session::Outcome;
use crate::text::figures::{self, exact_dollars};

const MOST_STEPS_TOO_LARGE: u32 = 3;
/// A prefix with this share of the window leaves a compaction little to work with.
const CROWDED: f64 = 0.6;
const NEARLY: f64 = 0.9;

#[derive(Default)]
pub struct WindowWatch {
    /// A compaction has been tried, and no count has yet shown whether it helped.
    is_on_trial: bool,
    /// The last one did not, so the next waits until the prompt has grown past this.
    wait_until: u64,
    /// How many in a row could not even keep the last step.
    steps_too_large: u32,
    /// The last scale measured, for while a cut history has no count of its own.
    bytes_per_token: Option<f64>,
    has_warned_of_window: bool,
    has_warned_of_prefix: bool,
    warned_of_tier: Option<u64>,
}

impl WindowWatch {
    /// A model that keeps asking for more than fits would otherwise go round for ever.
    pub fn note_kept(&mut self, kept_last_step: bool) -> Result<()> {
        self.steps_too_large = if kept_last_step { 0 } else { self.steps_too_large + 1 };
        ensure!(
            !self.steps_too_large.is_multiple_of(MOST_STEPS_TOO_LARGE) || kept_last_step,
            "the model keeps reading more than its window holds; use a larger window, or ask for smaller parts"
        );
        Ok(())
    }

    pub fn note_compaction(&mut self) {
        self.is_on_trial = true;
    }
}

impl Agent {
    /// The outcome with which the turn must end, if it cannot go on.
    pub(super) async fn make_room(&mut self) -> Result<Option<Outcome>> {
        self.warn_of_large_prefix();
        if self.is_over_threshold() {
            match self.compact(Trigger::Threshold).await? {
                Ok(()) => {}
                // The request may well still fit.
                Err(Outcome::Error(error)) => self.warn([error]),
                Err(outcome) => return Ok(Some(outcome)),
            }
        }
        self.warn_of_window();
        self.warn_of_tier();
        Ok(None)
    }

    pub(super) fn window(&self) -> Option<u64> {
        self.selection.as_ref()?.connection.profile.window
    }

    /// From the provider's last count, and the size of the request that it counted.
    pub(super) fn bytes_per_token(&self) -> Option<f64> {
        let Some(counted) = self.journal.state.current_count().filter(|counted| counted.prompt > 0)
        else {
            return self.window_watch.bytes_per_token;
        };
        let messages = self.journal.state.history.messages();
        Some(
            (self.prefix.weight() + weight(messages.get(..counted.messages)?)) as f64
                / counted.prompt as f64,
        )
    }

    pub(super) fn next_request_bytes(&self) -> usize {
        self.prefix.weight() + weight(&self.journal.state.history.messages())
    }

    /// The last count, scaled by what has been added since, if the scale is one that text can have.
    fn projected_prompt(&self) -> Option<f64> {
        Some(
            self.next_request_bytes() as f64
                / self.bytes_per_token().filter(|&ratio| ratio >= 1.5)?,
        )
    }

    fn is_over_threshold(&mut self) -> bool {
        let threshold = self.config.auto_compact_threshold;
        let Some(window) = self.window().filter(|_| threshold > 0.0) else { return false };
        self.window_watch.bytes_per_token = self.bytes_per_token();
        let would_overflow =
            self.projected_prompt().is_some_and(|next| next >= window as f64 * 0.97);
        let Some(prompt) = self.journal.state.current_count().map(|counted| counted.prompt) else {
            return would_overflow;
        };
        let is_over = prompt as f64 >= window as f64 * threshold;
        if std::mem::take(&mut self.window_watch.is_on_trial) {
            self.window_watch.wait_until = if is_over { prompt + window / 20 } else { 0 };
        }
        would_overflow || (is_over && prompt >= self.window_watch.wait_until)
    }

    fn warn_of_large_prefix(&mut self) {
        let Some(window) = self.window() else { return };
        // Measuring takes a pass over the history, which a prefix this small does not deserve.
        let may_crowd = self.prefix.weight() as f64 > window as f64 * CROWDED;
        let ratio =
            may_crowd.then(|| self.bytes_per_token().filter(|&ratio| ratio >= 1.5).unwrap_or(4.0));
        let tokens = ratio.map_or(0.0, |ratio| self.prefix.weight() as f64 / ratio);
        if tokens > window as f64 * CROWDED
            && !std::mem::replace(&mut self.window_watch.has_warned_of_prefix, true)
        {
            let mut parts: Vec<_> =
                self.prefix.system.iter().map(|part| (part.text.len(), &*part.source)).collect();
            parts.push((self.prefix.tools_weight(), "the tools"));
            parts.sort();
            let largest = parts
                .iter()
                .rev()
                .take(3)
                .map(|(bytes, name)| format!("{name} {}", figures::size(*bytes as u64)));
            self.warn([format!(
                "the instructions and tools fill about {} of the window, and no compaction can shrink them: {}",
                figures::percent(tokens as u64, window),
                largest.collect::<Vec<_>>().join(", ")
            )]);
        }
    }

    /// Counting characters only ever warns.
    fn warn_of_window(&mut self) {
        let is_near = self
            .window()
            .is_some_and(|window| self.next_request_bytes() as f64 / 4.0 >= window as f64 * NEARLY);
        if !std::mem::replace(&mut self.window_watch.has_warned_of_window, is_near) && is_near {
            self.warn(["the context window is about to run out; /compact makes room".into()]);
        }
    }

    fn warn_of_tier(&mut self) {
        let near = || {
            let (counted, profile) =
                (self.journal.state.current_count()?, &self.selection.as_ref()?.connection.profile);
            let next = self.projected_prompt().unwrap_or(counted.prompt as f64) / NEARLY;
            let price = |prompt| {
                self.prices.price_now(
                    &profile.name,
                    counted.end.served_model.as_deref(),
                    Utc::now(),
                    prompt,
                )
            };
            let (now, then) = (price(counted.prompt)?, price(next as u64)?);
            let (tier, [cheap, dear]) = (
                then.tier.filter(|_| then.tier != now.tier)?,
                [now.rates.input?, then.rates.input?],
            );
            (dear > cheap).then_some((tier, cheap, dear))
        };
        let near = near();
        let already =
            std::mem::replace(&mut self.window_watch.warned_of_tier, near.map(|(tier, ..)| tier));
        self.warn(near.filter(|(tier, ..)| already != Some(*tier)).map(|(tier, cheap, dear)| {
            let (tier, cheap, dear) = (figures::count(Some(tier)), exact_dollars(cheap), exact_dollars(dear));
            format!("the prompt is nearing {tier} tokens, above which input costs {dear} a million instead of {cheap}; /compact keeps it below")
        }));
    }
}
