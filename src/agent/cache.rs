//! Explains a cache miss from the log, and keeps the cache warm while a question waits.

use anyhow::Result;
use chrono::{DateTime, TimeDelta, Utc};
use rust_decimal::Decimal;

use super::Agent;
use super::model_call::Errand;
use crate::message::Usage;
use crate::provider::{Profile, Shape};
use crate::session::{CallEnd, CallPurpose, Counted, Excerpt, Miss, MissCause, Replay};
use crate::text::figures;

/// Providers cache in blocks, so a few tokens at the end are never read back.
const UNCACHED_TAIL: u64 = 256;
const KEEP_WARM_OUTPUT: u64 = 16;

/// `None` unless the call read markedly less from the cache than the last one left there.
pub fn diagnose(state: &Replay, shape: &Shape, call: &CallEnd, profile: &Profile) -> Option<Miss> {
    let (previous, prompt, read) =
        (state.counted.as_ref()?, call.usage.prompt?, call.usage.cache_read?);
    let offered = previous.prompt.min(prompt);
    let tokens = offered.checked_sub(read).filter(|&lost| lost > offered / 20)?;
    let (old, idle) = (&previous.start.shape, call.sent_at - previous.used_at);
    let cause = |cause, detail: &str| Some((cause, detail.to_string()));
    let changed = match () {
        () if (&old.model, old.wire) != (&shape.model, shape.wire) => {
            cause(MissCause::ModelChanged, &format!("model changed from {}", old.model))
        }
        () if old.effort != shape.effort => cause(MissCause::EffortChanged, "effort changed"),
        () if !state.breaks.is_empty() => state
            .breaks
            .iter()
            .find(|(cause, _)| *cause == MissCause::PrefixChanged)
            .or(state.breaks.last())
            .cloned(),
        () if call.purpose == CallPurpose::Summary => cause(MissCause::Compaction, "compaction"),
        () if old.mends != shape.mends => {
            cause(MissCause::SettingsChanged, "the request was mended")
        }
        () if *old
            != Shape { encoder: old.encoder, max_output: old.max_output, ..shape.clone() } =>
        {
            cause(MissCause::SettingsChanged, "the provider's settings changed")
        }
        () => None,
    };
    let unchanged = || match (profile.cache_seconds, profile.cache_minimum) {
        (_, Some(minimum)) if previous.prompt < minimum => (
            MissCause::BelowMinimum,
            format!("below the provider's minimum of {} tokens", figures::count(Some(minimum))),
        ),
        (Some(seconds), _) if idle > TimeDelta::seconds(seconds.into()) => {
            (MissCause::Expired, format!("expired after {} min", idle.num_minutes()))
        }
        _ => (MissCause::ProviderMissed, "request unchanged: the provider missed".into()),
    };
    let (cause, detail) = changed.or_else(|| (tokens > UNCACHED_TAIL).then(unchanged))?;
    let unwritten = |written: Option<u64>| written.map(|written| written.saturating_sub(tokens));
    let had_it_hit = Usage {
        cache_read: Some(offered),
        cache_write: unwritten(call.usage.cache_write),
        cache_write_long: unwritten(call.usage.cache_write_long),
        ..call.usage
    };
    let extra_cost_usd = call.bill.price.as_ref().and_then(|price| {
        price.rates.cost(&call.usage).ok()?.checked_sub(price.rates.cost(&had_it_hit).ok()?)
    });
    Some(Miss { cause, detail, tokens, extra_cost_usd })
}

impl Agent {
    /// When to refresh the cache next, if that is still cheaper than the miss and within the cap.
    /// `spent` is what refreshing has cost during this wait.
    pub(super) fn keep_warm_time(&self, spent: Decimal) -> Option<DateTime<Utc>> {
        let (state, selection) = (&self.journal.state, self.selection.as_ref()?);
        let Counted { start, end, used_at, .. } =
            state.counted.as_ref().filter(|_| state.breaks.is_empty() && state.turn.is_some())?;
        let lifetime = TimeDelta::seconds(selection.connection.profile.cache_seconds?.into());
        let [warm, cold] = end.resend_costs()?;
        let is_worth_it = spent + warm <= self.config.cache.keep_warm_usd?.min(cold - warm);
        // A thinking budget needs an output cap above it, which would make a refresh a whole reply.
        let can_be_short = start
            .shape
            .dialect
            .fields
            .get("thinking")
            .is_none_or(|thinking| thinking["budget_tokens"].is_null());
        let is_same_model = selection.choice().model == end.model;
        (is_worth_it && can_be_short && is_same_model && Utc::now() < *used_at + lifetime)
            .then(|| *used_at + lifetime * 9 / 10)
    }

    /// Sends the last request again, for a few tokens of output. Returns the cost, if it is known.
    pub(super) async fn keep_warm(&mut self) -> Result<Option<Decimal>> {
        let Some(Counted { start, messages, .. }) = self.journal.state.counted.clone() else {
            return Ok(None);
        };
        if self.is_over_budget().await {
            return Ok(None);
        }
        let shape = Shape { max_output: Some(KEEP_WARM_OUTPUT), ..start.shape.clone() };
        let errand = Errand {
            purpose: CallPurpose::KeepWarm,
            excerpt: Some(Excerpt { messages: 0..messages, ..Excerpt::default() }),
        };
        let (call, _) = self.attempt(&shape, &errand, &self.cancel.clone()).await?;
        Ok(call.bill.cost_usd.filter(|_| call.usage.cache_read.is_some_and(|read| read > 0)))
    }
}
