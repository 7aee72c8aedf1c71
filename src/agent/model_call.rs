//! Gets one reply from the model. Every attempt is logged and billed.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio_util::sync::CancellationToken;

use super::compaction::Trigger;
use super::model::NO_MODEL;
use super::{Activity, Agent, Level, cache};
use crate::message::Stop;
use crate::pricing::{Basis, Bill, Call};
use crate::provider::{
    Accumulator, Connection, Failure, FailureKind, Mend, Mender, Request, Shape,
};
use crate::session::request;
use crate::session::{Body, CallEnd, CallPurpose, CallStart, Excerpt, Outcome};
use crate::text::figures;
use crate::text::sha256;

/// What a call is for, and what it sends if that is not the whole history.
#[derive(Default)]
pub struct Errand {
    pub purpose: CallPurpose,
    pub excerpt: Option<Excerpt>,
}

/// The call that succeeded, or else the outcome with which the turn must end and any failure's cause.
type Called = Result<Arc<CallEnd>, (Outcome, Option<FailureKind>)>;

impl Agent {
    /// Why the model stopped, or else the outcome with which the turn must end.
    pub(super) async fn reply(&mut self) -> Result<Result<Stop, Outcome>> {
        self.take_waiting_commands();
        self.take_window().await;
        self.note_mode()?;
        self.note_ended_jobs()?;
        if let Some(outcome) = self.make_room().await? {
            return Ok(Err(outcome));
        }
        let mut called = self.call(Errand::default()).await?;
        if let Err((_, Some(FailureKind::Overflow))) = called {
            match self.compact(Trigger::Overflow).await? {
                Ok(()) => called = self.call(Errand::default()).await?,
                Err(Outcome::Error(error)) => self.warn([error]),
                Err(outcome) => return Ok(Err(outcome)),
            }
        }
        Ok(called.map(|call| call.stop.unwrap_or(Stop::EndTurn)).map_err(|(outcome, _)| outcome))
    }

    /// Tries until it succeeds, is aborted, or has spent its retries.
    pub(super) async fn call(&mut self, errand: Errand) -> Result<Called> {
        let (cancel, mut mender) = (self.cancel.clone(), Mender::default());
        let (mut retries, mut may_renew_key) = (0, true);
        self.mend_for_known_limits()?;
        while !cancel.is_cancelled() {
            if let Some(outcome) = self.stop_for_budget().await? {
                return Ok(Err((outcome, None)));
            }
            self.show(Activity::Calling);
            let shape = self.shape()?.mended(mender.guess.clone());
            let failure = match self.attempt(&shape, &errand, &cancel).await? {
                (call, None) => return self.record_mends(mender.guess).map(|()| Ok(call)),
                (call, _) if call.outcome == Outcome::Aborted => break,
                (_, Some(failure)) => failure,
            };
            let (state, attachments) = (&self.journal.state, self.project.attachments());
            let mend = |request: &Request| mender.mend(&failure, request);
            if let Some(mends) =
                request::with(state, &shape, errand.excerpt.as_ref(), &attachments, mend)
            {
                self.record_mends(mends)?;
                continue;
            }
            if failure.cause == FailureKind::Key
                && std::mem::take(&mut may_renew_key)
                && self.renew_key().await?
            {
                continue;
            }
            let Some(delay) = failure.delay(retries).filter(|_| retries < self.config.max_retries)
            else {
                return Ok(Err((
                    Outcome::Error(advise(&failure, &self.selected()?.connection)),
                    Some(failure.cause),
                )));
            };
            retries += 1;
            self.wait_to_retry(delay, retries, &failure).await;
        }
        Ok(Err((Outcome::Aborted, None)))
    }

    pub(super) async fn attempt(
        &mut self,
        shape: &Shape,
        errand: &Errand,
        cancel: &CancellationToken,
    ) -> Result<(Arc<CallEnd>, Option<Failure>)> {
        self.refresh_prices();
        let (purpose, excerpt) = (errand.purpose, errand.excerpt.clone());
        let body = request::body(
            &self.journal.state,
            shape,
            excerpt.as_ref(),
            &self.project.attachments(),
        );
        let n = self.journal.state.last_call.as_ref().map_or(1, |call| call.n.saturating_add(1));
        let start = CallStart { n, sha256: sha256(&body), shape: shape.clone(), purpose, excerpt };
        let sent_at = self.journal.record(Body::CallStart(start.into()))?.ts;

        let connection = &self.selection.as_ref().context(NO_MODEL)?.connection;
        let (started, mut first_token, mut reply) =
            (Instant::now(), None, Accumulator::new(shape.wire));
        let mut masks: [_; 3] = std::array::from_fn(|_| self.journal.secrets.stream());
        let streaming = connection.call(shape, body, &mut reply, |channel, text| {
            first_token.get_or_insert_with(|| started.elapsed());
            self.bus.delta(channel, masks[channel as usize].push(&text));
        });
        let is_aborted = cancel.run_until_cancelled(streaming).await.is_none();
        let mut reply = reply.finish();
        reply.ending = reply.ending.map_err(|failure| {
            failure.fit_to_show(connection.server.key.as_ref(), &self.journal.secrets)
        });

        let mut metering = reply.metering;
        if shape.long_cache {
            // Where a server does not split its writes by lifetime, they have the one asked for.
            metering.usage.cache_write_long =
                metering.usage.cache_write_long.or(metering.usage.cache_write);
        }
        let bill = if connection.profile.provider.free {
            Bill::nothing(Basis::Free)
        } else if reply.ending.as_ref().is_err_and(|failure| failure.refused) {
            Bill::nothing(Basis::Refused)
        } else {
            self.prices.bill(&Call {
                asked: &shape.model,
                served: reply.served_model.as_deref(),
                sent_at,
                usage: metering.usage,
                modes: &metering.modes,
                provider_cost: metering.provider_cost,
            })
        };
        let mut end = CallEnd {
            n,
            sent_at,
            model: shape.model.clone(),
            wire: shape.wire,
            served_model: reply.served_model,
            outcome: match &reply.ending {
                Ok(_) => Outcome::Ok,
                Err(_) if is_aborted => Outcome::Aborted,
                Err(failure) => Outcome::Error(failure.message.clone()),
            },
            stop: reply.ending.as_ref().ok().copied(),
            content: reply.blocks.into(),
            usage: metering.usage,
            raw_usage: metering.raw,
            bill,
            purpose,
            miss: None,
            first_token_ms: first_token.map(milliseconds),
            duration_ms: Some(milliseconds(started.elapsed())),
        };
        end.miss = cache::diagnose(&self.journal.state, shape, &end, &connection.profile);
        self.warn_if_budget_is_blind(&end);
        Ok((self.journal.end_call(end)?, reply.ending.err()))
    }

    /// The selected model's shape, with all that it has been found to need in this session.
    fn shape(&mut self) -> Result<Shape> {
        let session_id = self.journal.log.id.clone();
        let shape = self.selected()?.shape(&session_id);
        let mends = self.journal.state.mends_for(&shape.model).to_vec();
        Ok(shape.mended(mends))
    }

    /// A limit that the preset states needs no refusal to be learned.
    fn mend_for_known_limits(&mut self) -> Result<()> {
        let (tools, profile) = (
            self.prefix.tools.len(),
            &self.selection.as_ref().context(NO_MODEL)?.connection.profile,
        );
        let mends = self.journal.state.mends_for(&profile.name);
        let is_mended = mends.iter().any(|mend| matches!(mend, Mend::ToolCount { .. }));
        let most = profile.provider.max_tools.filter(|&most| tools > most && !is_mended);
        self.record_mends(Vec::from_iter(most.map(|most| Mend::ToolCount { most })))
    }

    fn record_mends(&mut self, mends: Vec<Mend>) -> Result<()> {
        let model = self.selected()?.choice().model;
        mends.into_iter().try_for_each(|mend| {
            self.journal.record(Body::Mend { model: model.clone(), mend }).map(drop)
        })
    }

    async fn wait_to_retry(&mut self, delay: Duration, retry: u8, failure: &Failure) {
        let (wait, most) = (figures::duration(milliseconds(delay)), self.config.max_retries);
        let notice = format!("{failure} (retry {retry} of {most} in {wait})");
        self.bus.notice(Level::Warning, notice);
        self.show(Activity::Retrying { at: Instant::now() + delay });
        self.cancel.run_until_cancelled(tokio::time::sleep(delay)).await;
    }
}

/// The provider's words, and what to do about them.
fn advise(failure: &Failure, connection: &Connection) -> String {
    let provider = &connection.profile.name.provider;
    let advice = match (failure.cause, &connection.server.key, failure.retry_after) {
        (FailureKind::Key, Some(key), _) => format!("check the key from {}", key.source),
        (FailureKind::Key, None, _) => {
            format!("no key was sent; set api_key_env for {provider} in config.toml")
        }
        (FailureKind::Credit, ..) => {
            format!("add credit to the {provider} account, or use another model")
        }
        (FailureKind::Overflow, ..) => {
            "shorten the prompt, start a new session, or use a model with a larger window".into()
        }
        (FailureKind::Temporary, _, Some(wait)) => {
            format!("it asks for a wait of {}", figures::duration(milliseconds(wait)))
        }
        (FailureKind::NotFound, ..) => {
            "check the model's name and base_url; `crab doctor` lists what the server has".into()
        }
        _ => return failure.message.clone(),
    };
    format!("{failure} ({advice})")
}

fn milliseconds(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}
