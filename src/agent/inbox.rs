//! Takes a session's requests while its agent is busy: it keeps the queue, aborts, and applies
//! controls.

use std::collections::VecDeque;
use std::pin::pin;

use anyhow::{Result, anyhow};
use chrono::{DateTime, Utc};
use futures::StreamExt;
use futures::future::join_all;
use indexmap::IndexSet;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};
use tokio::task::{JoinHandle, spawn_blocking};
use tokio_util::sync::CancellationToken;

use super::calls::Permissions;
use super::live::Live;
use super::shared::Shared;
use super::user::comments_as_prompt;
use super::workplace::Workplace;
use crate::bus::Responder;
use crate::config::Mode;
use crate::log::Outcome;
use crate::mcp::Servers;
use crate::protocol::{Answer, BUSY, Control, Deferred, EventKind, Op, Prompt, Reply, Work};
use crate::secrets::Secrets;

/// Jobs wake the model this many times in a row, before the user must speak again.
const MOST_WAKES: u32 = 3;

/// What the inbox gives the agent to do.
pub enum Assignment {
    Work(Work, CancellationToken),
    Deferred(Deferred, Responder),
}

/// How a piece of work has ended.
pub struct WorkEnding {
    pub outcome: Outcome,
    /// The work failed before the log had its text.
    pub is_unsent: bool,
    /// The turn gave way to the queue, and the model has yet to see its last results.
    pub has_yielded: bool,
    /// The model has said all that it had to say.
    pub has_answered: bool,
}

pub struct Inbox {
    live: Live,
    permissions: Permissions,
    workplace: Workplace,
    secrets: Secrets,
    servers: Servers,
    /// The inbox lets go of the agent once the session is closing.
    agent: Option<AgentChannels>,
    queue: VecDeque<Waiting>,
    running: Option<Running>,
    /// A turn that gave way to the queue goes on once the queue is empty.
    owes_continuation: bool,
    can_be_woken: bool,
    /// There are none once the user has stopped the session, or a turn has failed.
    wakes_left: u32,
}

struct AgentChannels {
    assignments: UnboundedSender<Assignment>,
    answers: UnboundedSender<(Control, Responder)>,
}

/// Work, with all who wait for its end. Work that crab itself has queued has nobody.
struct Waiting {
    work: Work,
    responders: Vec<Responder>,
}

struct Running {
    waiting: Waiting,
    since: DateTime<Utc>,
    cancel: CancellationToken,
    /// It has been aborted so that the queue can go at once.
    gives_way: bool,
}

impl From<Outcome> for WorkEnding {
    fn from(outcome: Outcome) -> Self {
        Self { outcome, is_unsent: false, has_yielded: false, has_answered: false }
    }
}

impl WorkEnding {
    pub fn unsent(outcome: Outcome) -> Self {
        Self { is_unsent: true, ..outcome.into() }
    }
}

impl Waiting {
    fn end(self, outcome: &Outcome) {
        for it in self.responders {
            it.reply(Ok(Reply::Ended(outcome.clone())));
        }
    }
}

impl Inbox {
    pub fn new(
        shared: &Shared,
        live: &Live,
        permissions: &Permissions,
        workplace: &Workplace,
        assignments: UnboundedSender<Assignment>,
        answers: UnboundedSender<(Control, Responder)>,
    ) -> Self {
        Self {
            live: live.clone(),
            permissions: permissions.clone(),
            workplace: workplace.clone(),
            secrets: shared.secrets.clone(),
            servers: shared.servers.clone(),
            agent: Some(AgentChannels { assignments, answers }),
            queue: VecDeque::new(),
            running: None,
            owes_continuation: false,
            can_be_woken: shared.settings.front_end.wakes(live.session()),
            wakes_left: 0,
        }
    }

    /// Runs until the agent has stopped, and then announces that the session is closed.
    pub async fn serve(
        mut self,
        mut requests: UnboundedReceiver<(Op, Responder)>,
        mut endings: UnboundedReceiver<WorkEnding>,
        agent: JoinHandle<Result<()>>,
    ) {
        let mut jobs = pin!(self.workplace.jobs.changes());
        let mut server_changes = self.servers.changes();
        if !self.servers.all.is_empty() {
            server_changes.mark_changed();
        }
        loop {
            tokio::select! {
                biased;
                ending = endings.recv() => match ending {
                    Some(ending) => self.finish(ending),
                    None => break,
                },
                request = requests.recv(), if self.agent.is_some() => match request {
                    Some((op, responder)) => self.take(op, responder).await,
                    None => {
                        self.abort();
                        self.agent = None;
                    }
                },
                Ok(()) = server_changes.changed() => {
                    let offers = self.servers.offers().into();
                    self.live.change(|status| status.server_offers = offers);
                }
                Some(()) = jobs.next() => match self.running {
                    None if self.agent.is_some() => self.start_next(),
                    _ => self.publish(),
                },
            }
        }
        let stopped = agent.await.unwrap_or_else(|panic| {
            Err(anyhow!("this session has met a bug in crab, and can be resumed: {panic}"))
        });
        requests.close();
        if let Some(running) = self.running.take() {
            self.queue.push_front(running.waiting);
        }
        while let Ok((op, responder)) = requests.try_recv() {
            if let Op::Work(work) = op {
                self.queue.push_back(Waiting { work, responders: vec![responder] });
            }
        }
        let problem = stopped.err().map(|error| self.secrets.mask(&format!("{error:#}")));
        self.give_back(0, &problem.clone().map_or(Outcome::Aborted, Outcome::Error));
        if !self.live.unsent_texts().is_empty() {
            self.live.mark_unseen(&self.workplace.project, &self.secrets);
        }
        self.live.publisher().publish(EventKind::Closed { problem });
    }

    async fn take(&mut self, op: Op, responder: Responder) {
        match op {
            Op::Work(work) if self.running.is_some() && work.as_typed().is_none() => {
                responder.reply(Err(anyhow!(BUSY)))
            }
            Op::Work(work) => {
                if matches!(work, Work::Prompt(_) | Work::Command(_) | Work::Retry) {
                    self.wakes_left = MOST_WAKES;
                }
                self.enqueue(Waiting { work, responders: vec![responder] });
            }
            Op::Deferred(deferred) => {
                let comments = match &deferred {
                    Deferred::Revert { marks, .. } => comments_as_prompt(marks, &self.secrets),
                    _ => None,
                };
                self.assign(Assignment::Deferred(deferred, responder));
                if let Some(text) = comments {
                    let work = Work::Prompt(Prompt::typed(text));
                    self.enqueue(Waiting { work, responders: Vec::new() });
                }
            }
            Op::Control(control) => self.control(control, responder).await,
            Op::Host(_) => responder.reply(Err(anyhow!("that request is for the host"))),
        }
    }

    async fn control(&mut self, control: Control, responder: Responder) {
        let permissions = self.permissions.clone();
        match control {
            Control::Abort => self.abort(),
            Control::SendNow if self.queue.is_empty() => {}
            Control::SendNow => {
                self.abort();
                self.wakes_left = MOST_WAKES;
                if let Some(running) = &mut self.running {
                    running.gives_way = true;
                }
            }
            Control::TakeBack(count) => {
                self.give_back(self.queue.len().saturating_sub(count), &Outcome::Aborted);
                self.publish();
            }
            Control::SetMode(_) | Control::NextMode => {
                return responder.reply(Err(anyhow!("that request is for the host")));
            }
            Control::ShowPrefix => return responder.reply(Ok(Reply::Prefix(self.live.prefix()))),
            Control::StopJob(id) => {
                let jobs = self.workplace.jobs.clone();
                tokio::spawn(async move { jobs.stop(id).await });
            }
            Control::Stop => {
                self.give_back(0, &Outcome::Aborted);
                self.abort();
                let jobs = self.workplace.jobs.clone();
                let own = jobs.of(self.live.session());
                tokio::spawn(async move {
                    join_all(own.iter().map(|job| jobs.stop(job.id))).await;
                    responder.finish(Ok(()));
                });
                return;
            }
            Control::SetLanded(is_landed) => self.live.change(|it| it.is_landed = is_landed),
            Control::KeepUnsent(unsent) => self.live.keep(unsent),
            Control::TakeUnsent => {
                return responder.reply(Ok(Reply::Unsent(self.live.take_unsent())));
            }
            Control::ListRules => {
                spawn_blocking(move || {
                    let sandbox = permissions.describe_sandbox();
                    responder.reply(Ok(Reply::Rules { rules: permissions.gate().rules, sandbox }))
                });
                return;
            }
            Control::AddRule(rule) => {
                spawn_blocking(move || responder.finish(permissions.add(rule))).await.ok();
                return;
            }
            Control::RemoveRule(rule) => {
                spawn_blocking(move || responder.finish(permissions.remove(&rule))).await.ok();
                return;
            }
            Control::Answer { .. }
            | Control::EditFile { .. }
            | Control::CheckRest { .. }
            | Control::Read { .. }
            | Control::RunChecks { .. } => {
                return self.pass_to_question(control, responder);
            }
        }
        responder.finish(Ok(()));
    }

    /// Comments in an answer that comes too late go back to the user.
    fn pass_to_question(&self, control: Control, responder: Responder) {
        if let Some(agent) = &self.agent
            && control.question() == self.live.waiting_question()
        {
            agent.answers.send((control, responder)).ok();
            return;
        }
        if let Control::Answer { answer: Answer::Reviewed(marks), .. } = &control
            && let Some(comments) = comments_as_prompt(marks, &self.secrets)
        {
            self.live.give_back(vec![comments]);
        }
        responder.reply(Ok(Reply::TooLate));
    }

    fn abort(&mut self) {
        self.wakes_left = 0;
        // Work that has been assigned may not have begun yet.
        if let Some(running) = &mut self.running {
            running.gives_way = false;
            running.cancel.cancel();
        }
        self.live.abort();
        self.publish();
    }

    fn enqueue(&mut self, waiting: Waiting) {
        self.queue.push_back(waiting);
        if self.running.is_none() { self.start_next() } else { self.publish() }
    }

    /// After a failure, an abort or a restore, what was queued may no longer be wanted, so it goes
    /// back to the user.
    fn finish(&mut self, WorkEnding { outcome, is_unsent, has_yielded, has_answered }: WorkEnding) {
        let Some(Running { waiting, cancel, gives_way, .. }) = self.running.take() else { return };
        let queue_goes_on = match waiting.work {
            _ if gives_way && !is_unsent => true,
            _ if is_unsent || cancel.is_cancelled() => false,
            Work::Shell(_) => true,
            Work::Restore(_) => false,
            _ => outcome == Outcome::Ok,
        };
        self.owes_continuation = queue_goes_on && (self.owes_continuation || has_yielded);
        if !queue_goes_on {
            self.wakes_left = 0;
        }
        if is_unsent {
            self.queue.push_front(waiting);
        } else {
            waiting.end(&outcome);
        }
        if !queue_goes_on {
            self.give_back(0, &outcome);
        }
        self.start_next();
        if queue_goes_on && has_answered && self.running.is_none() {
            self.live.change(|status| status.has_plan = status.mode == Mode::Plan);
        }
    }

    fn start_next(&mut self) {
        let continuation = || Waiting { work: Work::Retry, responders: Vec::new() };
        let next = self.next_in_queue().or_else(|| self.owes_continuation.then(continuation));
        let Some(waiting) = next.or_else(|| self.next_wake()) else { return self.publish() };
        self.owes_continuation &= matches!(waiting.work, Work::Shell(_));
        let work = waiting.work.clone();
        let cancel = CancellationToken::new();
        self.running =
            Some(Running { waiting, since: Utc::now(), cancel: cancel.clone(), gives_way: false });
        self.publish();
        self.assign(Assignment::Work(work, cancel));
    }

    fn has_reason_to_wake(&self) -> bool {
        self.can_be_woken
            && self.wakes_left > 0
            && self.workplace.jobs.has_news_for(self.live.session())
    }

    fn next_wake(&mut self) -> Option<Waiting> {
        if !self.has_reason_to_wake() {
            return None;
        }
        self.wakes_left -= 1;
        if self.wakes_left == 0 {
            self.live.tell(format!(
                "jobs have now woken the model {MOST_WAKES} times; the next waits for your prompt"
            ));
        }
        Some(Waiting { work: Work::Wake, responders: Vec::new() })
    }

    /// Prompts in a row go as one.
    fn next_in_queue(&mut self) -> Option<Waiting> {
        let mut next = self.queue.pop_front()?;
        while let Work::Prompt(prompt) = &mut next.work
            && let Some(Waiting { work: Work::Prompt(later), responders }) =
                self.queue.pop_front_if(|later| matches!(later.work, Work::Prompt(_)))
        {
            prompt.text.extend(["\n\n", &later.text]);
            prompt.paths =
                Vec::from_iter(prompt.paths.drain(..).chain(later.paths).collect::<IndexSet<_>>());
            prompt.embedded.extend(later.embedded);
            next.responders.extend(responders);
        }
        Some(next)
    }

    /// Returns the queue from this place on to the user.
    fn give_back(&mut self, from: usize, outcome: &Outcome) {
        let returned: Vec<Waiting> = self.queue.drain(from..).collect();
        let typed: Vec<String> = returned.iter().filter_map(|it| it.work.as_typed()).collect();
        if !typed.is_empty() {
            self.live.give_back(typed);
        }
        for waiting in returned {
            waiting.end(outcome);
        }
    }

    fn assign(&self, assignment: Assignment) {
        // If the agent has stopped, `serve` is about to find out.
        if let Some(agent) = &self.agent {
            agent.assignments.send(assignment).ok();
        }
    }

    /// A job goes from the status in the same change as brings the turn that its end has started.
    fn publish(&self) {
        let jobs = self.workplace.jobs.of(self.live.session()).into_iter();
        let jobs = jobs.filter(|job| job.session == *self.live.session());
        let (running, ended): (Vec<_>, Vec<_>) = jobs.partition(|job| job.ending.is_none());
        let is_about_to_wake = self.running.is_none() && self.has_reason_to_wake();
        self.live.change(|status| {
            if !is_about_to_wake {
                status.jobs = running.into();
                status.ended_jobs = ended.into();
            }
            status.busy_since = self.running.as_ref().map(|running| running.since);
            status.is_aborting = self.running.as_ref().is_some_and(|it| it.cancel.is_cancelled());
            status.queue =
                self.queue.iter().filter_map(|waiting| waiting.work.as_typed()).collect();
            status.has_plan &= self.running.is_none();
        });
    }
}
