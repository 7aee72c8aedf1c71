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
use crate::agent::halt::{Flow, Halt};
use crate::agent::journal::Journal;
use crate::agent::live::Live;
use crate::agent::shared::Shared;
use crate::agent::user::User;
use crate::log::{Body, CallEnd, CallPurpose, CallStart, Counted, Excerpt, Outcome, Replay};
use crate::message::Stop;
use crate::pricing::{Basis, Bill, CallToBill, PriceVersion};
use crate::protocol::Activity;
use crate::provider::{
    Accumulator, Connection, Failure, FailureKind, Mend, Mender, ModelRequest, SearchShape, Shape,
    WebFindings,
};
use crate::secrets::Author;
use crate::text::{figures, sha256};

const KEEP_WARM_OUTPUT: u64 = 16;
const MOST_PAUSES: usize = 3;

/// Clones share the model and the budget.
#[derive(Clone)]
pub struct ModelClient {
    pub current: CurrentModel,
    pub budget: Budget,
    shared: Arc<Shared>,
    live: Live,
}

/// What has come over the wire for one request.
struct Streamed {
    reply: Accumulator,
    first_token: Option<Instant>,
    is_aborted: bool,
}

impl ModelClient {
    pub fn new(shared: &Arc<Shared>, live: &Live, current: CurrentModel, budget: Budget) -> Self {
        Self { current, budget, shared: shared.clone(), live: live.clone() }
    }

    /// Calls the model with the history, or with an excerpt of it. It tries until a call succeeds,
    /// is aborted, or has spent its retries.
    pub async fn call(
        &self,
        purpose: CallPurpose,
        excerpt: Option<Excerpt>,
        journal: &mut Journal,
        user: &mut User,
    ) -> Flow<Arc<CallEnd>> {
        self.call_for(purpose, excerpt, None, journal, user).await
    }

    /// Has the provider search the web, in a call that sees only the query.
    pub async fn search(
        &self,
        query: String,
        journal: &mut Journal,
        user: &mut User,
    ) -> Flow<WebFindings> {
        let excerpt = Some(Excerpt { after: Some(query), ..Excerpt::default() });
        let mut search = SearchShape::default();
        let mut stop = Some(Stop::Paused);
        for _ in 0..=MOST_PAUSES {
            if stop == Some(Stop::Paused) {
                let purpose = CallPurpose::Search;
                let call =
                    self.call_for(purpose, excerpt.clone(), Some(&search), journal, user).await?;
                search.paused.extend_from_slice(&call.content);
                stop = call.stop;
            }
        }
        self.live.show(Activity::RunningTool);
        let is_unfinished = stop != Some(Stop::EndTurn);
        Ok(WebFindings { is_unfinished, ..WebFindings::of(&search.paused) })
    }

    async fn call_for(
        &self,
        purpose: CallPurpose,
        excerpt: Option<Excerpt>,
        search: Option<&SearchShape>,
        journal: &mut Journal,
        user: &mut User,
    ) -> Flow<Arc<CallEnd>> {
        let cancel = self.live.cancel_token();
        let mut mender = Mender::default();
        let mut retries = 0;
        let mut has_renewed_key = false;
        self.mend_for_stated_limits(journal)?;
        loop {
            self.live.check_abort()?;
            self.shared.prices.take_up_edits();
            self.budget.check(self.current.get()?.profile(), &journal.state, user).await?;
            self.live.show(Activity::Calling);
            let mut shape = self.shape(&journal.state)?.mended(mender.guess.clone());
            shape.search = search.cloned();
            let (call, failure) =
                self.attempt(&shape, purpose, excerpt.clone(), journal, &cancel).await?;
            let Some(failure) = failure else {
                self.log_mends(mender.guess, journal)?;
                return Ok(call);
            };
            if call.outcome == Outcome::Aborted {
                return Err(Halt::Aborted);
            }
            let mend = |request: &ModelRequest| mender.mend(&failure, request);
            // A mend lasts for the session, and a refused search says nothing of its requests.
            if search.is_none()
                && let Some(mends) = journal.with_request(&shape, excerpt.as_ref(), mend)
            {
                self.log_mends(mends, journal)?;
                continue;
            }
            if failure.cause == FailureKind::Key && !has_renewed_key {
                has_renewed_key = true;
                if self.current.renew_key().await? {
                    continue;
                }
            }
            self.wait_to_retry(&failure, retries).await?;
            retries += 1;
        }
    }

    /// Sends the last request again, for a few tokens of output, each time that the cache is about
    /// to expire. It stops once that is no longer worth its cost, or a call has failed or missed.
    pub async fn keep_warm(&self, journal: &mut Journal, stop: &CancellationToken) -> Result<()> {
        let Some(cap) = self.shared.settings.config.cache.keep_warm_usd else { return Ok(()) };
        let mut spent = Decimal::ZERO;
        while let Ok(model) = self.current.get()
            && let Some(at) = cache::refresh_time(&journal.state, model.profile(), cap, spent)
            && let Some(Counted { start, messages, .. }) = journal.state.counted.clone()
        {
            let wait = (at - Utc::now()).to_std().unwrap_or_default();
            stop.run_until_cancelled(tokio::time::sleep(wait)).await;
            // With no terminal, the answer may be hours away.
            if self.live.is_detached() {
                break;
            }
            let has_room = stop.run_until_cancelled(self.budget.has_room()).await;
            if has_room != Some(true) || stop.is_cancelled() {
                break;
            }
            let shape = Shape { max_output: Some(KEEP_WARM_OUTPUT), ..start.shape.clone() };
            let excerpt = Some(Excerpt { messages: 0..messages, ..Excerpt::default() });
            let (call, _) =
                self.attempt(&shape, CallPurpose::KeepWarm, excerpt, journal, stop).await?;
            let Some(cost) = call.bill.cost_usd.filter(|_| call.usage.cache_read > Some(0)) else {
                break;
            };
            spent += cost;
        }
        Ok(())
    }

    /// Publishes the price of the model that last answered, from which a front end tells the rate.
    pub fn publish_price(&self, state: &Replay) {
        let price = self.price(state).map(Arc::new);
        self.live.change(|status| status.price = price);
    }

    fn price(&self, state: &Replay) -> Option<PriceVersion> {
        let model = self.current.get().ok().filter(|model| !model.profile().provider.free)?;
        let name = &model.profile().name;
        let table = self.shared.prices.table();
        let now = Utc::now();
        let last = state.current_count().filter(|last| last.end.model == *name);
        let served = last.and_then(|last| last.end.served_model.as_deref());
        table.version_at(table.entry_for(name, served, now)?, now).cloned()
    }

    /// Fails if the failure is not worth another try, or there have been enough.
    async fn wait_to_retry(&self, failure: &Failure, retries: u8) -> Flow {
        let most = self.shared.settings.config.max_retries;
        let Some(delay) = failure.delay(retries).filter(|_| retries < most) else {
            let advice = advise(failure, &self.current.get()?.connection);
            return Err(Halt::NoReply { kind: failure.cause, advice });
        };
        let wait = figures::duration(milliseconds(delay));
        self.live.warn(format!("{failure} (retry {} of {most} in {wait})", retries + 1));
        self.live.show(Activity::Retrying { at: Utc::now() + delay });
        self.live.until_abort(tokio::time::sleep(delay)).await
    }

    /// A limit that the preset states need not be found out by a refusal.
    fn mend_for_stated_limits(&self, journal: &mut Journal) -> Result<()> {
        let model = self.current.get()?;
        let profile = model.profile();
        let tools = journal.state.prefix.as_ref().map_or(0, |prefix| prefix.tools.len());
        let mends = journal.state.mends_for(&profile.name);
        let is_mended = mends.iter().any(|mend| matches!(mend, Mend::ToolCount { .. }));
        match profile.provider.max_tools {
            Some(most) if tools > most && !is_mended => {
                self.log_mends(vec![Mend::ToolCount { most }], journal)
            }
            _ => Ok(()),
        }
    }

    /// Sends one request, and logs its start and its end.
    async fn attempt(
        &self,
        shape: &Shape,
        purpose: CallPurpose,
        excerpt: Option<Excerpt>,
        journal: &mut Journal,
        cancel: &CancellationToken,
    ) -> Result<(Arc<CallEnd>, Option<Failure>)> {
        journal.mask_history()?;
        // A question about the budget, or the wait to keep the cache warm, may have been long.
        self.shared.prices.take_up_edits();
        let connection = self.current.get()?.connection;
        let prices = self.shared.prices.table();
        let body = journal.with_request(shape, excerpt.as_ref(), |request| request.encode());
        let n = journal.state.last_number.saturating_add(1);
        let start = CallStart { n, sha256: sha256(&body), shape: shape.clone(), purpose, excerpt };
        let sent_at = journal.record(Body::CallStart(start.into()))?.ts;

        let started = Instant::now();
        let streaming = self.stream(connection.clone(), shape.clone(), body, cancel.clone());
        // The workers serve the network, so reading there saves a change of thread for each chunk.
        let Streamed { reply, first_token, is_aborted } = tokio::spawn(streaming).await?;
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
            prices.bill(&CallToBill {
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
        self.budget.spending.add(&end);
        let end = journal.end_call(end)?;
        self.publish_price(&journal.state);
        Ok((end, reply.ending.err()))
    }

    /// Publishes a reply as it comes.
    fn stream(
        &self,
        connection: Arc<Connection>,
        shape: Shape,
        body: String,
        cancel: CancellationToken,
    ) -> impl Future<Output = Streamed> + use<> {
        let mut masks: [_; 3] = std::array::from_fn(|_| self.shared.secrets.stream(Author::Model));
        let publisher = self.live.publisher().clone();
        async move {
            let mut reply = Accumulator::new(shape.wire);
            reply.is_search = shape.search.is_some();
            let mut first_token = None;
            let on_delta = |channel, text: String| {
                first_token.get_or_insert_with(Instant::now);
                publisher.delta(channel, masks[channel as usize].push(&text));
            };
            let on_pause = || publisher.pause();
            let streaming = connection.call(&shape, body, &mut reply, on_delta, on_pause);
            let is_aborted = cancel.run_until_cancelled(streaming).await.is_none();
            Streamed { reply, first_token, is_aborted }
        }
    }

    /// Returns the model's shape, with all that it has been found to need in this session.
    fn shape(&self, state: &Replay) -> Result<Shape> {
        let model = self.current.get()?;
        let shape = model.profile().shape(model.choice().effort.as_deref(), &self.live.cache_id());
        Ok(shape.mended(state.mends_for(&model.profile().name).to_vec()))
    }

    fn log_mends(&self, mends: Vec<Mend>, journal: &mut Journal) -> Result<()> {
        let model = self.current.get()?.choice().model;
        for mend in mends {
            journal.record(Body::Mend { model: model.clone(), mend })?;
        }
        Ok(())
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
