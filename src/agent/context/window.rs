//! Watches how full the window is, before each call for a reply, and has room made in it.

use std::sync::Arc;

use anyhow::{Result, ensure};
use chrono::Utc;
use rust_decimal::Decimal;

use super::compaction::{Compactor, Trigger};
use super::sizing::Sizes;
use crate::agent::files::Files;
use crate::agent::halt::{Flow, Halt};
use crate::agent::hooks::Hooks;
use crate::agent::journal::Journal;
use crate::agent::live::Live;
use crate::agent::model::ModelClient;
use crate::agent::options::SessionOptions;
use crate::agent::shared::Shared;
use crate::agent::user::User;
use crate::config::HookEvent;
use crate::hook::{Details, StartCause};
use crate::log::{Body, Replay};
use crate::message::weight;
use crate::text::figures::{self, exact_dollars};

const MOST_STEPS_TOO_LARGE: u32 = 3;
/// A prefix with this share of the window leaves a compaction little to work with.
const CROWDED: f64 = 0.6;
const NEARLY: f64 = 0.9;
const OVERFLOWING: f64 = 0.97;
/// No text has fewer bytes to a token, so a lower scale comes of a wrong count.
const LEAST_BYTES_PER_TOKEN: f64 = 1.5;
const USUAL_BYTES_PER_TOKEN: f64 = 4.0;
const READS_TOO_MUCH: &str = "the model keeps reading more than its window holds; \
    use a larger window, or ask for smaller parts";

pub struct Window {
    shared: Arc<Shared>,
    options: Arc<SessionOptions>,
    live: Live,
    model: ModelClient,
    hooks: Hooks,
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

pub enum Compacted {
    Done,
    /// The history is as it was, for this reason. Only the calls are logged.
    Skipped(String),
}

/// A higher price that applies above some number of tokens.
struct PriceStep {
    tokens: u64,
    below: Decimal,
    above: Decimal,
}

impl Window {
    pub fn new(
        shared: &Arc<Shared>,
        options: &Arc<SessionOptions>,
        live: &Live,
        model: &ModelClient,
        hooks: &Hooks,
    ) -> Self {
        Self {
            shared: shared.clone(),
            options: options.clone(),
            live: live.clone(),
            model: model.clone(),
            hooks: hooks.clone(),
            is_on_trial: false,
            wait_until: 0,
            steps_too_large: 0,
            bytes_per_token: None,
            has_warned_of_window: false,
            has_warned_of_prefix: false,
            warned_of_tier: None,
        }
    }

    pub async fn make_room(
        &mut self,
        journal: &mut Journal,
        user: &mut User,
        files: &mut Files,
    ) -> Flow {
        self.warn_of_large_prefix(&journal.state);
        if self.is_over_threshold(&journal.state) {
            let compacted = self.compact(Trigger::Threshold, journal, user, files).await?;
            // The request may well still fit.
            if let Compacted::Skipped(why) = compacted {
                self.live.warn(why);
            }
        }
        self.warn_of_window(&journal.state);
        self.warn_of_price_step(&journal.state);
        Ok(())
    }

    pub async fn compact(
        &mut self,
        trigger: Trigger,
        journal: &mut Journal,
        user: &mut User,
        files: &mut Files,
    ) -> Flow<Compacted> {
        self.is_on_trial = true;
        let is_asked_for = matches!(trigger, Trigger::User { .. });
        let details =
            Details::Compaction { is_asked_for, focus: trigger.focus().map(String::from) };
        let event = HookEvent::BeforeCompaction;
        let of_hooks = self.hooks.fire(event, details, None, journal, files).await?;
        self.live.check_abort()?;
        if of_hooks.end_turn {
            return Err(Halt::Denied);
        }
        if of_hooks.blocks() {
            return Ok(Compacted::Skipped("a hook has blocked the compaction".into()));
        }

        let sizes = Sizes {
            window: self.size(),
            bytes_per_token: self.scale(&journal.state),
            prefix_bytes: journal.state.prefix_bytes,
            request_bytes: journal.state.next_request_bytes(),
            threshold: self.options.config.auto_compact_threshold,
        };
        let secrets = &self.shared.secrets;
        let mut compactor =
            Compactor { live: &self.live, model: &self.model, secrets, journal, user, sizes };
        let compaction = match compactor.run(&trigger).await {
            Ok(Some(compaction)) => compaction,
            Ok(None) => {
                let why = "compaction would free nothing, so the history is as it was; \
                    /context shows what fills the window";
                return Ok(Compacted::Skipped(why.into()));
            }
            Err(Halt::NoReply { advice, .. }) => {
                let why = format!("the summary failed, so the history is as it was: {advice}");
                return Ok(Compacted::Skipped(why));
            }
            Err(halt) => return Err(halt),
        };

        // A model that keeps asking for more than fits would otherwise go round for ever.
        if compaction.first_kept.is_some() {
            self.steps_too_large = 0;
        } else {
            self.steps_too_large += 1;
            if self.steps_too_large.is_multiple_of(MOST_STEPS_TOO_LARGE) {
                return Err(Halt::failed(READS_TOO_MUCH));
            }
        }
        // A hook may put back what a summary leaves out. Shedding keeps all notes.
        let starts_afresh = compaction.summary.is_some() && self.options.is_main();
        journal.record(Body::Compaction(compaction.into()))?;
        if starts_afresh {
            let details = Details::Start { cause: StartCause::Compacted };
            self.hooks.fire(HookEvent::SessionStart, details, None, journal, files).await?;
        }
        Ok(Compacted::Done)
    }

    pub fn undo_compaction(&mut self, journal: &mut Journal) -> Result<()> {
        ensure!(journal.state.history.is_compacted(), "there is no compaction to undo");
        self.is_on_trial = true;
        journal.record(Body::CompactionUndone)?;
        Ok(())
    }

    /// Returns the window in tokens, if it is known.
    fn size(&self) -> Option<u64> {
        self.model.current.get().ok()?.profile().window
    }

    /// Returns the bytes to a token, from the provider's last count and the request that it
    /// counted.
    fn scale(&self, state: &Replay) -> Option<f64> {
        let Some(counted) = state.current_count().filter(|counted| counted.prompt > 0) else {
            return self.bytes_per_token;
        };
        let history = weight(state.history.messages().get(..counted.messages)?);
        Some((state.prefix_bytes + history) as f64 / counted.prompt as f64)
    }

    fn plausible_scale(&self, state: &Replay) -> Option<f64> {
        self.scale(state).filter(|&scale| scale >= LEAST_BYTES_PER_TOKEN)
    }

    /// Scales the last count by what has been added since.
    fn projected_prompt(&self, state: &Replay) -> Option<f64> {
        Some(state.next_request_bytes() as f64 / self.plausible_scale(state)?)
    }

    fn is_over_threshold(&mut self, state: &Replay) -> bool {
        let threshold = self.options.config.auto_compact_threshold;
        let Some(window) = self.size().filter(|_| threshold > 0.0) else { return false };
        self.bytes_per_token = self.scale(state);
        let projected = self.projected_prompt(state);
        let would_overflow = projected.is_some_and(|next| next >= window as f64 * OVERFLOWING);
        let Some(counted) = state.current_count() else { return would_overflow };
        let is_over = counted.prompt as f64 >= window as f64 * threshold;
        if self.is_on_trial {
            self.is_on_trial = false;
            self.wait_until = if is_over { counted.prompt + window / 20 } else { 0 };
        }
        would_overflow || (is_over && counted.prompt >= self.wait_until)
    }

    fn warn_of_large_prefix(&mut self, state: &Replay) {
        let Some(window) = self.size() else { return };
        let Some(prefix) = &state.prefix else { return };
        let crowding = window as f64 * CROWDED;
        let bytes = prefix.weight() as f64;
        // Measuring takes a pass over the history, which a small prefix does not deserve.
        if self.has_warned_of_prefix || bytes <= crowding {
            return;
        }
        let tokens = bytes / self.plausible_scale(state).unwrap_or(USUAL_BYTES_PER_TOKEN);
        if tokens <= crowding {
            return;
        }
        self.has_warned_of_prefix = true;
        let mut parts: Vec<_> =
            prefix.system.iter().map(|it| (it.text.len(), &*it.source)).collect();
        parts.push((prefix.tools_weight(), "the tools"));
        parts.sort();
        let mut largest = Vec::new();
        for (bytes, name) in parts.into_iter().rev().take(3) {
            largest.push(format!("{name} {}", figures::size(bytes as u64)));
        }
        self.live.warn(format!(
            "the instructions and tools fill about {} of the window, \
             and no compaction can shrink them: {}",
            figures::percent(tokens as u64, window),
            largest.join(", ")
        ));
    }

    /// Counting characters only ever warns.
    fn warn_of_window(&mut self, state: &Replay) {
        let is_near = self.size().is_some_and(|window| {
            state.next_request_bytes() as f64 / USUAL_BYTES_PER_TOKEN >= window as f64 * NEARLY
        });
        if is_near && !self.has_warned_of_window {
            self.live.warn("the context window is about to run out; /compact makes room");
        }
        self.has_warned_of_window = is_near;
    }

    fn warn_of_price_step(&mut self, state: &Replay) {
        let step = self.nearing_price_step(state);
        if let Some(PriceStep { tokens, below, above }) = step
            && self.warned_of_tier != Some(tokens)
        {
            self.live.warn(format!(
                "the prompt is nearing {} tokens, above which input costs {} a million \
                 instead of {}; /compact keeps it below",
                figures::count(Some(tokens)),
                exact_dollars(above),
                exact_dollars(below)
            ));
        }
        self.warned_of_tier = step.map(|step| step.tokens);
    }

    fn nearing_price_step(&self, state: &Replay) -> Option<PriceStep> {
        let counted = state.current_count()?;
        let model = self.model.current.get().ok()?;
        let soon = self.projected_prompt(state).unwrap_or(counted.prompt as f64) / NEARLY;
        let table = self.shared.prices.table();
        let served = counted.end.served_model.as_deref();
        let price_of = |prompt| table.price_now(&model.profile().name, served, Utc::now(), prompt);
        let now = price_of(counted.prompt)?;
        let then = price_of(soon as u64)?;
        let tokens = then.tier.filter(|_| then.tier != now.tier)?;
        let step = PriceStep { tokens, below: now.rates.input?, above: then.rates.input? };
        (step.above > step.below).then_some(step)
    }
}
