//! Watches how full the window is, before each call for a reply, and has room made in it.

use anyhow::{Result, ensure};
use chrono::Utc;

use super::compaction::{Compactor, Trigger};
use crate::agent::files::Recorder;
use crate::agent::hooks;
use crate::agent::session::Session;
use crate::config::HookEvent;
use crate::hook::{Details, StartCause};
use crate::log::{Body, Outcome, Replay};
use crate::message::weight;
use crate::text::figures::{self, exact_dollars};

const MOST_STEPS_TOO_LARGE: u32 = 3;
/// A prefix with this share of the window leaves a compaction little to work with.
const CROWDED: f64 = 0.6;
const NEARLY: f64 = 0.9;

#[derive(Default)]
pub struct Window {
    /// A compaction has been tried, and no count has yet shown whether it helped.
    is_on_trial: bool,
    /// The last compaction did not help, so the next waits until the prompt has grown past this.
    wait_until: u64,
    /// This many compactions in a row could not even keep the last step.
    steps_too_large: u32,
    /// This is the last scale that was measured, for while a cut history has no count of its own.
    bytes_per_token: Option<f64>,
    has_warned_of_window: bool,
    has_warned_of_prefix: bool,
    warned_of_tier: Option<u64>,
}

impl Window {
    /// Returns the outcome with which the turn must end, if it cannot go on.
    pub async fn make_room(
        &mut self,
        session: &mut Session,
        recorder: &mut Recorder,
    ) -> Result<Option<Outcome>> {
        self.warn_of_large_prefix(session);
        if self.is_over_threshold(session) {
            match self.compact(session, recorder, Trigger::Threshold).await? {
                Ok(()) => {}
                // The request may well still fit.
                Err(Outcome::Error(error)) => session.publisher.warn(error),
                Err(outcome) => return Ok(Some(outcome)),
            }
        }
        self.warn_of_window(session);
        self.warn_of_tier(session);
        Ok(None)
    }

    /// If the compaction does not happen, the inner error says why, and only its calls are logged.
    pub async fn compact(
        &mut self,
        session: &mut Session,
        recorder: &mut Recorder,
        trigger: Trigger,
    ) -> Result<Result<(), Outcome>> {
        self.is_on_trial = true;
        let focus = if let Trigger::User { focus } = &trigger { Some(focus.clone()) } else { None };
        let details = Details::Compaction { is_asked_for: focus.is_some(), focus: focus.flatten() };
        let of_hooks =
            hooks::fire(session, recorder, HookEvent::BeforeCompaction, details, None).await?;
        match () {
            () if session.cancel.is_cancelled() => return Ok(Err(Outcome::Aborted)),
            () if of_hooks.end_turn => return Ok(Err(Outcome::Denied)),
            () if of_hooks.blocks() => {
                return Ok(Err(Outcome::Error("a hook has blocked the compaction".into())));
            }
            () => {}
        }
        let state = &session.journal.state;
        let (window, scale, prefix_bytes) =
            (window_of(session), self.scale(state), state.prefix_bytes());
        let compaction =
            match (Compactor { session, window, scale, prefix_bytes }).run(trigger).await? {
                Ok(compaction) => compaction,
                Err(outcome) => return Ok(Err(outcome)),
            };
        // A model that keeps asking for more than fits would otherwise go round for ever.
        let keeps_last_step = compaction.first_kept.is_some();
        self.steps_too_large = if keeps_last_step { 0 } else { self.steps_too_large + 1 };
        ensure!(
            keeps_last_step || !self.steps_too_large.is_multiple_of(MOST_STEPS_TOO_LARGE),
            "the model keeps reading more than its window holds; use a larger window, or ask for smaller parts"
        );
        // A hook may put back what a summary leaves out. Shedding keeps all notes, so it needs none.
        let starts_afresh = compaction.summary.is_some() && session.role.is_none();
        session.journal.record(Body::Compaction(compaction.into()))?;
        if starts_afresh {
            hooks::fire(
                session,
                recorder,
                HookEvent::SessionStart,
                Details::Start { cause: StartCause::Compacted },
                None,
            )
            .await?;
        }
        Ok(Ok(()))
    }

    pub fn undo_compaction(&mut self, session: &mut Session) -> Result<()> {
        ensure!(session.journal.state.history.is_compacted(), "there is no compaction to undo");
        self.is_on_trial = true;
        session.journal.record(Body::CompactionUndone).map(drop)
    }

    /// Returns the bytes to a token, from the provider's last count and the size of the request that it counted.
    fn scale(&self, state: &Replay) -> Option<f64> {
        let Some(counted) = state.current_count().filter(|counted| counted.prompt > 0) else {
            return self.bytes_per_token;
        };
        let bytes =
            state.prefix_bytes() + weight(state.history.messages().get(..counted.messages)?);
        Some(bytes as f64 / counted.prompt as f64)
    }

    /// Scales the last count by what has been added since, if the scale is one that text can have.
    fn projected_prompt(&self, state: &Replay) -> Option<f64> {
        Some(state.next_request_bytes() as f64 / self.scale(state).filter(|&ratio| ratio >= 1.5)?)
    }

    fn is_over_threshold(&mut self, session: &Session) -> bool {
        let threshold = session.shared.settings.config.auto_compact_threshold;
        let Some(window) = window_of(session).filter(|_| threshold > 0.0) else { return false };
        self.bytes_per_token = self.scale(&session.journal.state);
        let would_overflow = self
            .projected_prompt(&session.journal.state)
            .is_some_and(|next| next >= window as f64 * 0.97);
        let Some(prompt) = session.journal.state.current_count().map(|counted| counted.prompt)
        else {
            return would_overflow;
        };
        let is_over = prompt as f64 >= window as f64 * threshold;
        if std::mem::take(&mut self.is_on_trial) {
            self.wait_until = if is_over { prompt + window / 20 } else { 0 };
        }
        would_overflow || (is_over && prompt >= self.wait_until)
    }

    fn warn_of_large_prefix(&mut self, session: &Session) {
        let Some((window, prefix)) = window_of(session).zip(session.journal.state.prefix.as_ref())
        else {
            return;
        };
        // Measuring takes a pass over the history, which a prefix this small does not deserve.
        let may_crowd = prefix.weight() as f64 > window as f64 * CROWDED;
        let ratio = may_crowd.then(|| {
            self.scale(&session.journal.state).filter(|&ratio| ratio >= 1.5).unwrap_or(4.0)
        });
        let tokens = ratio.map_or(0.0, |ratio| prefix.weight() as f64 / ratio);
        if tokens > window as f64 * CROWDED
            && !std::mem::replace(&mut self.has_warned_of_prefix, true)
        {
            let mut parts: Vec<_> =
                prefix.system.iter().map(|part| (part.text.len(), &*part.source)).collect();
            parts.push((prefix.tools_weight(), "the tools"));
            parts.sort();
            let largest = parts
                .iter()
                .rev()
                .take(3)
                .map(|(bytes, name)| format!("{name} {}", figures::size(*bytes as u64)));
            session.publisher.warn(format!(
                "the instructions and tools fill about {} of the window, and no compaction can shrink them: {}",
                figures::percent(tokens as u64, window),
                largest.collect::<Vec<_>>().join(", ")
            ));
        }
    }

    /// Counting characters only ever warns.
    fn warn_of_window(&mut self, session: &Session) {
        let is_near = window_of(session).is_some_and(|window| {
            session.journal.state.next_request_bytes() as f64 / 4.0 >= window as f64 * NEARLY
        });
        if !std::mem::replace(&mut self.has_warned_of_window, is_near) && is_near {
            session.publisher.warn("the context window is about to run out; /compact makes room");
        }
    }

    fn warn_of_tier(&mut self, session: &Session) {
        let near = || {
            let (counted, model) =
                (session.journal.state.current_count()?, session.caller.model.get().ok()?);
            let next =
                self.projected_prompt(&session.journal.state).unwrap_or(counted.prompt as f64)
                    / NEARLY;
            let price = |prompt| {
                session.shared.prices.table().price_now(
                    &model.profile().name,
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
        let already = std::mem::replace(&mut self.warned_of_tier, near.map(|(tier, ..)| tier));
        if let Some((tier, cheap, dear)) = near.filter(|(tier, ..)| already != Some(*tier)) {
            let (tier, cheap, dear) =
                (figures::count(Some(tier)), exact_dollars(cheap), exact_dollars(dear));
            session.publisher.warn(format!("the prompt is nearing {tier} tokens, above which input costs {dear} a million instead of {cheap}; /compact keeps it below"));
        }
    }
}

fn window_of(session: &Session) -> Option<u64> {
    session.caller.model.get().ok()?.profile().window
}
