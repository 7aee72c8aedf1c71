//! Runs a session's subagents. For that it is one more client of the host.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use futures::future::LocalBoxFuture;
use tokio::sync::mpsc::UnboundedSender;
use tokio_util::sync::CancellationToken;

use super::calls::Errand;
use super::shared::Shared;
use crate::bus::Subscription;
use crate::config::ModelName;
use crate::log::{Body, CallPurpose, Outcome, Totals};
use crate::message::visible_text;
use crate::output::{Detail, Output};
use crate::project::Project;
use crate::protocol::{Control, Event, EventKind, HostOp, Prompt, Reply, SessionId, Work};
use crate::setup::NamedAgent;
use crate::tools::Subagents;

const HOST_IS_CLOSING: &str = "crab is closing";

pub struct Delegator {
    pub shared: Arc<Shared>,
    pub project: Project,
    pub parent: SessionId,
    /// These go into the parent's log, which then has the whole cost and can undo the whole turn.
    pub errands: UnboundedSender<Errand>,
    pub cancel: CancellationToken,
}

/// A subagent's session, which is closed when this is dropped.
struct Child<'a> {
    id: SessionId,
    shared: &'a Shared,
    totals: Totals,
    last_reply: String,
    /// This says how its turn ended, if it did not simply finish.
    remark: Option<String>,
}

impl Subagents for Delegator {
    fn named(&self) -> Vec<NamedAgent> {
        self.shared.survey(&self.project).agents()
    }

    fn run<'a>(
        &'a self,
        prompt: &'a str,
        agent: Option<&'a NamedAgent>,
    ) -> LocalBoxFuture<'a, Result<Output>> {
        Box::pin(async move {
            if self.cancel.is_cancelled() {
                return Ok(Output::stopped(
                    Outcome::Aborted,
                    "The user aborted the turn before this ran.",
                ));
            }
            let mut events = self.shared.bus.subscribe();
            let name = agent.map(|agent| agent.name.clone());
            let mut child = self.open(name, None, &mut events).await?;
            let outcome = self.follow(&mut child, prompt, &mut events).await?;
            Ok(child.output(outcome))
        })
    }
}

impl Delegator {
    /// Asks an unnamed subagent, and once more if `read` complains of its reply.
    pub async fn consult<T>(
        &self,
        prompt: &str,
        model: Option<ModelName>,
        read: impl Fn(&str) -> Result<T, String>,
    ) -> Result<T> {
        let mut events = self.shared.bus.subscribe();
        let mut child = self.open(None, model, &mut events).await?;
        let mut prompt = prompt.to_string();
        let mut complaint = String::new();
        for _ in 0..2 {
            match self.follow(&mut child, &prompt, &mut events).await? {
                Outcome::Ok => {}
                Outcome::Error(why) => bail!(why),
                other => bail!(child.remark.clone().unwrap_or(other.to_string())),
            }
            match read(&child.last_reply) {
                Ok(value) => return Ok(value),
                Err(why) => complaint = why,
            }
            prompt = format!("That cannot be read: {complaint}. Send only what was asked for.");
        }
        bail!("its reply cannot be read: {complaint}")
    }

    async fn open(
        &self,
        name: Option<String>,
        model: Option<ModelName>,
        events: &mut Subscription,
    ) -> Result<Child<'_>> {
        let open = HostOp::OpenSubagent { name: name.clone(), model };
        let opening = self.shared.host.send(&self.parent, open).context(HOST_IS_CLOSING)?;
        let id = loop {
            match events.next().await.context(HOST_IS_CLOSING)?.kind {
                EventKind::Reply { request, reply } if request == opening => match reply {
                    Ok(Reply::Opened(id)) => break id,
                    other => bail!(other.err().unwrap_or_default()),
                },
                _ => {}
            }
        };
        self.errands.send(Errand::Record(Body::Subagent { session_id: id.clone(), name })).ok();
        Ok(Child {
            id,
            shared: &self.shared,
            totals: Totals::default(),
            last_reply: String::new(),
            remark: None,
        })
    }

    async fn follow(
        &self,
        child: &mut Child<'_>,
        prompt: &str,
        events: &mut Subscription,
    ) -> Result<Outcome> {
        // The prompt is the model's, so an `@` in it attaches nothing.
        let prompt = Work::Prompt(Prompt { text: prompt.into(), ..Prompt::default() });
        let turn = self.shared.host.send(&child.id, prompt).context(HOST_IS_CLOSING)?;
        let mut is_aborted = false;
        loop {
            let Event { session, kind } = tokio::select! {
                event = events.next() => event.context(HOST_IS_CLOSING)?,
                () = self.cancel.cancelled(), if !is_aborted => {
                    self.shared.host.send(&child.id, Control::Abort);
                    is_aborted = true;
                    continue;
                }
            };
            match kind {
                _ if session.as_ref() != Some(&child.id) => {}
                EventKind::Record(record) => {
                    if let Some(body) = child.take(&record.body) {
                        self.errands.send(Errand::Record(body)).ok();
                    }
                }
                EventKind::Reply { request, reply } if request == turn => {
                    return match reply {
                        Ok(Reply::Ended(outcome)) => Ok(outcome),
                        other => Err(anyhow!(other.err().unwrap_or_default())),
                    };
                }
                _ => {}
            }
        }
    }
}

impl Child<'_> {
    /// Returns what the parent's log needs of the record.
    fn take(&mut self, body: &Body) -> Option<Body> {
        self.totals.add(body);
        match body {
            Body::CallEnd(call) => {
                if call.purpose == CallPurpose::Reply && call.outcome == Outcome::Ok {
                    // It may give its findings beside a tool call, and end with no text.
                    let text = visible_text(&call.content);
                    if !text.trim().is_empty() {
                        self.last_reply = text;
                    }
                }
                return Some(Body::subagent_call(&self.id, call));
            }
            Body::Hook(run) if run.describe().is_some() => return Some(body.clone()),
            Body::Changes(_) => return Some(body.clone()),
            Body::TurnEnd(end) => self.remark = end.remark(),
            _ => {}
        }
        None
    }

    fn output(&self, outcome: Outcome) -> Output {
        let reply = self.last_reply.trim();
        let remark = self.remark.as_deref();
        let mut output = match outcome {
            Outcome::Ok if reply.is_empty() => {
                Output::error(&anyhow!("the subagent gave no reply"))
            }
            Outcome::Ok => {
                Output::ok(remark.map_or(reply.into(), |remark| format!("{reply}\n[{remark}]")), "")
            }
            Outcome::Aborted => {
                Output::stopped(outcome, "The user stopped the subagent before it finished.")
            }
            Outcome::Error(why) => Output::error(&anyhow!("the subagent failed: {why}")),
            other => Output::error(&anyhow!(
                "the subagent failed: {}",
                remark.map_or(other.to_string(), String::from)
            )),
        };
        output
            .details
            .push(Detail::Bill { calls: self.totals.calls, cost: self.totals.cost_text() });
        output
    }
}

impl Drop for Child<'_> {
    fn drop(&mut self) {
        self.shared.host.send(&self.id, HostOp::Close);
    }
}
