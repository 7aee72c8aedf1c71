//! Gets one reply from the model. Every attempt is logged and billed.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio_util::sync::CancellationToken;

use super::compaction::Trigger;
use super::model::NO_MODEL;
use super::{Activity, Agent, Level, cache, request};
use crate::message::{Stop, sha256};
use crate::pricing::{Basis, Bill, Call};
use crate::provider::{Accumulator, Cause, Connection, Failure, Shape};
use crate::session::{Body, CallEnd, CallPurpose, CallStart, Excerpt, Outcome};
use crate::text::figures;

/// What a call is for, and what it sends if that is not the whole history.
#[derive(Default)]
pub struct Errand {
    pub purpose: CallPurpose,
    pub excerpt: Option<Excerpt>,
}

/// The call that succeeded, or else the outcome with which the turn must end and any failure's cause.
type Called = Result<Arc<CallEnd>, (Outcome, Option<Cause>)>;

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
        if let Err((_, Some(Cause::Overflow))) = called {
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
        let (session_id, cancel) = (self.journal.log.id.clone(), self.cancel.clone());
        let mut shape = self.selected()?.shape(&session_id);
        let last_shape = self.journal.state.last_call.as_ref().map(|call| &call.shape);
        shape.drop_stale_reasoning =
            last_shape.is_some_and(|last| last.drop_stale_reasoning && last.model == shape.model);
        let mut retries = 0;
        while !cancel.is_cancelled() {
            if let Some(outcome) = self.stop_for_budget().await? {
                return Ok(Err((outcome, None)));
            }
            self.show(Activity::Calling);
            let failure = match self.attempt(&shape, &errand, &cancel).await? {
                (call, None) => {
                    self.selected()?.connection.profile.takes_images = shape.images;
                    return Ok(Ok(call));
                }
                (call, _) if call.outcome == Outcome::Aborted => break,
                (_, Some(failure)) => failure,
            };
            if self.adapt(&mut shape, &failure) {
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

    /// Changes the request, once, if the provider has said what it objects to.
    fn adapt(&self, shape: &mut Shape, failure: &Failure) -> bool {
        let has_images = || {
            self.journal.state.history.messages().iter().any(|message| !message.images().is_empty())
        };
        match failure.cause {
            Cause::StaleReasoning if !shape.drop_stale_reasoning => {
                shape.drop_stale_reasoning = true
            }
            Cause::Images if shape.images && has_images() => {
                shape.images = false;
                self.warn([format!(
                    "{} refused an image, so images are left out ({failure})",
                    shape.model
                )]);
            }
            _ => return false,
        }
        true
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
        (Cause::Key, Some(key), _) => format!("check the key from {}", key.source),
        (Cause::Key, None, _) => {
            format!("no key was sent; set api_key_env for {provider} in config.toml")
        }
        (Cause::Credit, ..) => {
            format!("add credit to the {provider} account, or use another model")
        }
        (Cause::Overflow, ..) => {
            "shorten the prompt, start a new session, or use a model with a larger window".into()
        }
        (Cause::Temporary, _, Some(wait)) => {
            format!("it asks for a wait of {}", figures::duration(milliseconds(wait)))
        }
        _ if failure.message.starts_with("HTTP 404") => {
            "check the model's name and base_url; `crab doctor` lists what the server has".into()
        }
        _ => return failure.message.clone(),
    };
    format!("{failure} ({advice})")
}

fn milliseconds(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}
