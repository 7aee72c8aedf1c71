//! A call that changes several files goes through the pipeline in parts, and has one result.

use super::Settled;
use super::call::PendingCall;
use crate::log::Outcome;
use crate::output::Output;
use crate::tools::Plan;

const NOTHING_APPLIED: &str = "None of this call's changes was made.";

/// Stops every part of a call of which one part has been stopped.
pub fn stop_together(calls: &[PendingCall], plans: &mut [Result<Plan, Settled>]) {
    for at in 0..plans.len() {
        let Err(stopped) = &plans[at] else { continue };
        let stopped = stopped.clone();
        for (call, plan) in calls.iter().zip(&mut *plans) {
            if call.as_run.id == calls[at].as_run.id && plan.is_ok() {
                *plan = Err(stopped.clone());
            }
        }
    }
}

/// Returns the result of the whole call. Parts that fail together have said the same.
pub fn join(parts: Vec<Settled>) -> Settled {
    let outcomes = || parts.iter().map(|part| &part.output.outcome);
    let has_written = parts.iter().any(|part| !part.output.wrote.is_empty());
    let outcome = match outcomes().find(|outcome| **outcome != Outcome::Ok) {
        None => Outcome::Ok,
        Some(_) if has_written => Outcome::PartlyApplied,
        Some(failure) => failure.clone(),
    };
    let mut whole = Output { outcome, ..Output::ok("", "") };
    let mut texts = Vec::new();
    let mut headlines = Vec::new();
    let mut decided_by = None;
    for Settled { output, decided_by: by } in parts {
        if !texts.contains(&output.content.text) {
            texts.push(output.content.text);
            headlines.push(output.headline);
        }
        for detail in output.details {
            if !whole.details.contains(&detail) {
                whole.details.push(detail);
            }
        }
        whole.footnotes.extend(output.footnotes);
        whole.seen.extend(output.seen);
        whole.wrote.extend(output.wrote);
        decided_by = decided_by.or(by);
    }
    if whole.outcome != Outcome::Ok && !has_written {
        whole.footnotes.push(NOTHING_APPLIED.into());
    }
    whole.content.text = texts.join("\n");
    whole.headline = headlines.join(", ");
    Settled { output: whole, decided_by }
}
