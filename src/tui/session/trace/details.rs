//! One call in full.

use chrono::Local;

use crate::log::CallEnd;
use crate::text::figures::{self, count};

/// A call's counts, speed and arithmetic.
pub fn describe_call(call: &CallEnd) -> Vec<String> {
    let CallEnd { usage, bill, .. } = call;
    let answered =
        call.other_model().map(|served| format!(", answered by {served}")).unwrap_or_default();
    let time =
        |milliseconds: Option<u64>| milliseconds.map_or(figures::UNKNOWN.into(), figures::duration);
    let streaming =
        call.duration_ms.zip(call.first_token_ms).and_then(|(all, first)| all.checked_sub(first));
    let speed = usage
        .completion
        .zip(streaming)
        .and_then(|(tokens, ms)| tokens.saturating_mul(1_000).checked_div(ms));
    let [prompt, read, written, completion] =
        [usage.prompt, usage.cache_read, usage.cache_write, usage.completion].map(count);
    let mut lines = vec![
        format!(
            "{}{answered}, at {}: {}",
            call.model,
            call.sent_at.with_timezone(&Local).format("%F %T"),
            call.outcome
        ),
        format!(
            "prompt {prompt} · cache_read {read} · cache_write {written} · completion {completion}"
        ),
        format!(
            "first token {} · in all {} · {} tokens a second",
            time(call.first_token_ms),
            time(call.duration_ms),
            count(speed)
        ),
        " ".into(),
    ];
    lines.extend(bill.explain(usage));
    if let Some(miss) = &call.miss {
        lines.push(format!(
            "Missed {} cached tokens: {}",
            count(Some(miss.tokens)),
            miss.describe()
        ));
    }
    if let Some(saving) = bill.saving(usage) {
        lines.push(format!("Saved by the cache: {}", figures::dollars(Some(saving))));
    }
    lines
}
