//! Calls the model: it retries, mends and bills, and logs every attempt.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use chrono::Utc;
use rust_decimal::Decimal;
use tokio_util::sync::CancellationToken;

use super::budget::Budget;
use super::cache;
use super::current::CurrentModel;
use crate::agent::journal::Journal;
use crate::agent::shared::Shared;
use crate::agent::user::Questions;
use crate::bus::Publisher;
use crate::log::{Body, CallEnd, CallPurpose, CallStart, Counted, Excerpt, Outcome, parent_of};
use crate::pricing::{Basis, Bill, Call};
use crate::protocol::Activity;
use crate::provider::{Accumulator, Connection, Failure, FailureKind, Mend, Mender, Shape};
use crate::secrets::Author;
use crate::text::{figures, sha256};

const KEEP_WARM_OUTPUT: u64 = 16;

/// This is the call that succeeded, or else the outcome with which the turn must end and the kind of
/// failure behind it.
pub type Called = Result<Arc<CallEnd>, (Outcome, Option<FailureKind>)>;

pub struct Caller {
    pub model: CurrentModel,
    pub budget: Budget,
    shared: Arc<Shared>,
    publisher: Publisher,
}

impl Caller {
    pub fn new(
        shared: Arc<Shared>,
        publisher: Publisher,
        model: CurrentModel,
        budget: Budget,
    ) -> Self {
        Self { model, budget, shared, publisher }
    }

    /// Tries until a call succeeds, is aborted, or has spent its retries.
    pub async fn call(
        &mut self,
        journal: &mut Journal,
        questions: &mut Questions,
        purpose: CallPurpose,
        excerpt: Option<Excerpt>,
        cancel: &CancellationToken,
    ) -> Result<Called> {
        let (mut mender, mut retries, mut may_renew_key) = (Mender::default(), 0, true);
        let most_retries = self.shared.settings.config.max_retries;
        self.prepare(journal)?;
        while !cancel.is_cancelled() {
            self.shared.prices.take_up_edits();
            let model = self.model.get()?;
            let checking = self.budget.check(model.profile(), &journal.state, questions, cancel);
            if let Some(outcome) = checking.await {
                return Ok(Err((outcome, None)));
            }
            self.publisher.show(Activity::Calling);
            let shape = self.shape(journal)?.mended(mender.guess.clone());
            let failure = match self
                .attempt(journal, &shape, purpose, excerpt.clone(), cancel)
                .await?
            {
                (call, None) => return self.log_mends(journal, mender.guess).map(|()| Ok(call)),
                (call, _) if call.outcome == Outcome::Aborted => break,
                (_, Some(failure)) => failure,
            };
            if let Some(mends) =
                journal.with_request(&shape, excerpt.as_ref(), |it| mender.mend(&failure, it))
            {
                self.log_mends(journal, mends)?;
                continue;
            }
            if failure.cause == FailureKind::Key
                && std::mem::take(&mut may_renew_key)
                && self.model.renew_key(cancel).await?
            {
                continue;
            }
            let Some(delay) = failure.delay(retries).filter(|_| retries < most_retries) else {
                let advice = advise(&failure, &self.model.get()?.connection);
                return Ok(Err((Outcome::Error(advice), Some(failure.cause))));
            };
            retries += 1;
            let wait = figures::duration(milliseconds(delay));
            self.publisher.warn(format!("{failure} (retry {retries} of {most_retries} in {wait})"));
            self.publisher.show(Activity::Retrying { at: Utc::now() + delay });
            cancel.run_until_cancelled(tokio::time::sleep(delay)).await;
        }
        Ok(Err((Outcome::Aborted, None)))
    }

    /// Sends the last request again, for a few tokens of output, each time that the cache is about to
    /// expire. It stops once that is no longer worth its cost, or a call has failed or missed.
    pub async fn keep_warm(
        &mut self,
        journal: &mut Journal,
        cancel: &CancellationToken,
    ) -> Result<()> {
        let (cap, mut spent) = (self.shared.settings.config.cache.keep_warm_usd, Decimal::ZERO);
        while let (Some(cap), Ok(model)) = (cap, self.model.get())
            && let Some(at) = cache::refresh_time(&journal.state, model.profile(), cap, spent)
            && let Some(Counted { start, messages, .. }) = journal.state.counted.clone()
        {
            cancel
                .run_until_cancelled(tokio::time::sleep(
                    (at - Utc::now()).to_std().unwrap_or_default(),
                ))
                .await;
            if !self.budget.has_room(cancel).await || cancel.is_cancelled() {
                break;
            }
            let shape = Shape { max_output: Some(KEEP_WARM_OUTPUT), ..start.shape.clone() };
            let excerpt = Excerpt { messages: 0..messages, ..Excerpt::default() };
            let (call, _) =
                self.attempt(journal, &shape, CallPurpose::KeepWarm, Some(excerpt), cancel).await?;
            let Some(cost) = call.bill.cost_usd.filter(|_| call.usage.cache_read > Some(0)) else {
                break;
            };
            spent += cost;
        }
        Ok(())
    }

    /// Publishes the price of the model that last answered, from which a front end tells the rate in force.
    pub fn publish_price(&self, journal: &Journal) {
        let price = self.model.get().ok().filter(|model| !model.profile().provider.free).and_then(
            |model| {
                let (name, table, now) =
                    (&model.profile().name, self.shared.prices.table(), Utc::now());
                let last = journal.state.current_count().filter(|last| last.end.model == *name);
                let entry = table.entry_for(
                    name,
                    last.and_then(|it| it.end.served_model.as_deref()),
                    now,
                )?;
                table.version_at(entry, now).cloned().map(Arc::new)
            },
        );
        if price != self.publisher.status().price {
            self.publisher.change_status(|status| status.price = price);
        }
    }

    /// Deals with what is known before any call: a limit that the preset states.
    fn prepare(&mut self, journal: &mut Journal) -> Result<()> {
        let (model, state) = (self.model.get()?, &journal.state);
        let profile = model.profile();
        let tools = state.prefix.as_ref().map_or(0, |prefix| prefix.tools.len());
        let is_mended = state
            .mends_for(&profile.name)
            .iter()
            .any(|mend| matches!(mend, Mend::ToolCount { .. }));
        let most = profile.provider.max_tools.filter(|&most| tools > most && !is_mended);
        self.log_mends(journal, Vec::from_iter(most.map(|most| Mend::ToolCount { most })))
    }

    async fn attempt(
        &mut self,
        journal: &mut Journal,
        shape: &Shape,
        purpose: CallPurpose,
        excerpt: Option<Excerpt>,
        cancel: &CancellationToken,
    ) -> Result<(Arc<CallEnd>, Option<Failure>)> {
        journal.mask_history()?;
        self.shared.prices.take_up_edits();
        let (connection, prices) = (self.model.get()?.connection, self.shared.prices.table());
        let body = journal.with_request(shape, excerpt.as_ref(), |request| request.encode());
        let n = journal.state.last_number.saturating_add(1);
        let start = CallStart { n, sha256: sha256(&body), shape: shape.clone(), purpose, excerpt };
        let sent_at = journal.record(Body::CallStart(start.into()))?.ts;

        let started = Instant::now();
        let streaming = self.stream(connection.clone(), shape.clone(), body, cancel.clone());
        // The network is served by the workers, so reading there saves a change of thread for each chunk.
        let (reply, first_token, is_aborted) = tokio::spawn(streaming).await?;
        let mut reply = reply.finish();
        reply.ending = reply.ending.map_err(|failure| {
            failure.fit_to_show(connection.server.key.as_ref(), &self.shared.secrets)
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
            prices.bill(&Call {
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
            first_token_ms: first_token.map(|at| milliseconds(at - started)),
            duration_ms: Some(milliseconds(started.elapsed())),
        };

        end.miss = cache::diagnose(&journal.state, shape, &end, &connection.profile);
        self.budget.purse.pay(&end);
        let end = journal.end_call(end)?;
        self.publish_price(journal);
        Ok((end, reply.ending.err()))
    }

    /// Publishes a reply as it comes. Returns it, when its first token came, and whether it was aborted.
    fn stream(
        &self,
        connection: Arc<Connection>,
        shape: Shape,
        body: String,
        cancel: CancellationToken,
    ) -> impl Future<Output = (Accumulator, Option<Instant>, bool)> + use<> {
        let mut masks: [_; 3] = std::array::from_fn(|_| self.shared.secrets.stream(Author::Model));
        let publisher = self.publisher.clone();
        async move {
            let (mut reply, mut first_token) = (Accumulator::new(shape.wire), None);
            let streaming = connection.call(&shape, body, &mut reply, |channel, text| {
                first_token.get_or_insert_with(Instant::now);
                publisher.delta(channel, masks[channel as usize].push(&text));
            });
            let is_aborted = cancel.run_until_cancelled(streaming).await.is_none();
            (reply, first_token, is_aborted)
        }
    }

    /// Returns the model's shape, with all that it has been found to need in this session.
    fn shape(&self, journal: &Journal) -> Result<Shape> {
        let model = self.model.get()?;
        // Some providers route by the session's id, and a subagent must reach its parent's cache.
        let id = parent_of(&self.publisher.session).unwrap_or(&self.publisher.session);
        let shape = model.profile().shape(model.choice().effort.as_deref(), id);
        Ok(shape.mended(journal.state.mends_for(&model.profile().name).to_vec()))
    }

    fn log_mends(&self, journal: &mut Journal, mends: Vec<Mend>) -> Result<()> {
        let model = self.model.get()?.choice().model;
        mends.into_iter().try_for_each(|mend| {
            journal.record(Body::Mend { model: model.clone(), mend }).map(drop)
        })
    }
}

/// Returns the provider's words, and what to do about them.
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
