//! Explains a cache miss from the log, and says when the cache is worth keeping warm.

use chrono::{DateTime, TimeDelta, Utc};
use rust_decimal::Decimal;

use crate::log::{CallEnd, CallPurpose, Counted, Miss, MissCause, Replay};
use crate::provider::{Profile, Shape};
use crate::text::figures;

/// Returns `None` unless the call read markedly less from the cache than the last one left there.
pub fn diagnose(state: &Replay, shape: &Shape, call: &CallEnd, profile: &Profile) -> Option<Miss> {
    let previous = state.counted.as_ref().filter(|_| call.purpose != CallPurpose::Search)?;
    let idle = call.sent_at - previous.used_at;
    let changed = what_changed(state, &previous.start.shape, shape, call.purpose);
    let unchanged = || match profile.cache_minimum {
        Some(minimum) if previous.prompt < minimum => (
            MissCause::BelowMinimum,
            format!("below the provider's minimum of {} tokens", figures::count(Some(minimum))),
        ),
        _ => Miss::expiry(idle, profile.cache_seconds).unwrap_or((
            MissCause::ProviderMissed,
            "request unchanged: the provider missed".into(),
        )),
    };
    Miss::of(call, previous.prompt, changed, unchanged)
}

/// Returns the difference between two requests that best explains a miss.
fn what_changed(
    state: &Replay,
    old: &Shape,
    new: &Shape,
    purpose: CallPurpose,
) -> Option<(MissCause, String)> {
    if old.model != new.model || old.wire != new.wire {
        return Some((MissCause::ModelChanged, format!("model changed from {}", old.model)));
    }
    if old.effort != new.effort {
        return Some((MissCause::EffortChanged, "effort changed".into()));
    }
    let of_prefix = state.breaks.iter().find(|(cause, _)| *cause == MissCause::PrefixChanged);
    if let Some(found) = of_prefix.or(state.breaks.last()) {
        return Some(found.clone());
    }
    if purpose == CallPurpose::Summary {
        return Some((MissCause::Compaction, "compaction".into()));
    }
    if old.mends != new.mends {
        return Some((MissCause::SettingsChanged, "the request was mended".into()));
    }
    if *old != (Shape { encoder: old.encoder, max_output: old.max_output, ..new.clone() }) {
        return Some((MissCause::SettingsChanged, "the provider's settings changed".into()));
    }
    None
}

/// Returns when to refresh the cache next, if that is cheaper than the miss and within `cap`.
/// `spent` is what refreshing has cost during this wait.
pub fn refresh_time(
    state: &Replay,
    profile: &Profile,
    cap: Decimal,
    spent: Decimal,
) -> Option<DateTime<Utc>> {
    let Counted { start, end, used_at, .. } =
        state.counted.as_ref().filter(|_| state.breaks.is_empty() && state.turn.is_some())?;
    let lifetime = TimeDelta::seconds(profile.cache_seconds?.into());
    let [warm, cold] = end.resend_costs()?;
    let is_worth_it = spent + warm <= cap.min(cold - warm);
    // A thinking budget needs an output cap above it, which would make a refresh a whole reply.
    let thinking = start.shape.dialect.fields.get("thinking");
    let can_be_short = thinking.is_none_or(|thinking| thinking["budget_tokens"].is_null());
    (is_worth_it && can_be_short && profile.name == end.model && Utc::now() < *used_at + lifetime)
        .then(|| *used_at + lifetime * 9 / 10)
}
