//! One session of an editor's: it passes the editor's requests to the host, and the host's events
//! back.

use crate::bus::Subscription;
use std::collections::HashMap;
use std::io::Write;
use std::sync::Arc;

use agent_client_protocol_schema::v1::{
    AvailableCommandsUpdate, ConfigOptionUpdate, CurrentModeUpdate, Error, NewSessionResponse,
    PromptRequest, PromptResponse, SessionUpdate, StopReason,
};
use serde_json::json;
use tempfile::TempDir;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio_util::task::AbortOnDropHandle;

use super::buffers::Buffers;
use super::choices::{self, Choices};
use super::peer::{Incoming, Peer, failure, invalid};
use super::permission::PermissionRequests;
use super::updates::Updates;
use super::{Opened, prompt};
use crate::bus::{Client, Requester};
use crate::log::{self, Body, Outcome};
use crate::message::Stop;
use crate::project::Project;
use crate::protocol::{
    Control, Event, EventKind, HostOp, Level, Op, Question, Reply, RequestId, SessionId, Status,
    Subject,
};
use crate::setup::Survey;

pub const METHODS: [&str; 7] = [
    "session/prompt",
    "session/cancel",
    "session/set_mode",
    "session/set_config_option",
    "session/load",
    "session/resume",
    "session/close",
];

pub struct EditorSession {
    id: SessionId,
    project: Project,
    peer: Peer,
    /// Once this has gone, the host aborts the work and closes.
    requests: Option<Requester>,
    status: Arc<Status>,
    updates: Updates,
    choices: Choices,
    buffers: Buffers,
    is_named: bool,
    waiting: HashMap<RequestId, WaitingRequest>,
    /// The session and each of its subagents may have one question with the editor.
    questions: HashMap<SessionId, (u64, AbortOnDropHandle<()>)>,
    /// This is why the last turn's last reply stopped.
    last_stop: Option<Stop>,
}

/// A request of the editor's that waits for the host's reply.
struct WaitingRequest {
    request: Incoming,
    is_cancelled: bool,
    _images: Vec<TempDir>,
}

/// The editor must learn of a session before it is sent anything about it, so these are held back.
#[derive(Default)]
struct EarlyEvents {
    held: Vec<Event>,
    choices: Choices,
    status: Arc<Status>,
}

impl EarlyEvents {
    /// Returns once the log has been replayed and the request for the accounts answered.
    async fn gather(events: &mut Subscription, listing: RequestId) -> Result<Self, Error> {
        let mut early = Self::default();
        let mut is_listed = false;
        let mut is_replayed = false;
        while !(is_listed && is_replayed) {
            let event = events.next().await.ok_or_else(|| failure("crab is closing"))?;
            match &event.kind {
                EventKind::Opened { status, .. } => early.status = status.clone(),
                EventKind::Closed { problem } => {
                    return Err(failure(problem.as_deref().unwrap_or("the session has closed")));
                }
                EventKind::Reply { request, reply: Ok(Reply::Accounts(accounts)) }
                    if *request == listing =>
                {
                    early.choices.add_models(accounts);
                    is_listed = true;
                }
                EventKind::Replayed { .. } => is_replayed = true,
                _ => {}
            }
            early.held.push(event);
        }
        Ok(early)
    }
}

impl EditorSession {
    pub async fn serve(
        opened: Opened,
        peer: Peer,
        is_named: bool,
        opening: Incoming,
        mut messages: UnboundedReceiver<Incoming>,
    ) {
        let Opened { client, project, home, config } = opened;
        let Client { session: id, requests, mut events } = client;
        let listing = requests.send(&id, HostOp::ListAccounts);
        let EarlyEvents { held, mut choices, status } =
            match EarlyEvents::gather(&mut events, listing).await {
                Ok(early) => early,
                Err(error) => {
                    opening.fail(error);
                    return;
                }
            };
        let commands = Survey::new(&project, &home, &config).commands();
        choices.commands = commands.into_iter().map(|it| (it.name, it.description)).collect();
        let mut updates = Updates::new(peer.clone(), id.clone(), project.clone());
        updates.window = status.model.as_ref().and_then(|model| model.window);
        let buffers = Buffers::new(project.clone());
        let mut session = Self {
            id,
            project,
            peer,
            requests: Some(requests),
            status,
            updates,
            choices,
            buffers,
            is_named,
            waiting: HashMap::new(),
            questions: HashMap::new(),
            last_stop: None,
        };
        session.introduce(&opening);
        for event in held {
            session.on_event(event);
        }
        let mut closing = None;
        loop {
            tokio::select! {
                message = messages.recv(), if session.requests.is_some() => match message {
                    Some(message) if message.method != "session/close" => {
                        session.on_message(message);
                    }
                    last => {
                        session.cancel();
                        session.requests = None;
                        closing = last;
                    }
                },
                event = events.next() => match event {
                    Some(event) => session.on_event(event),
                    None => break,
                },
            }
        }
        messages.close();
        if let Some(request) = &closing {
            request.respond(Ok(json!({})));
        }
        while let Ok(late) = messages.try_recv() {
            late.fail(failure("the session has closed"));
        }
    }

    /// Answers a request to start, load or resume this session.
    fn introduce(&mut self, request: &Incoming) {
        let log = self.project.log_of(&self.id);
        if request.method == "session/load" && log.exists() {
            let replayed = log::visit(&log, 0..u64::MAX, |record, _| self.updates.replay(&record));
            if let Err(error) = replayed {
                request.fail(failure(error));
                return;
            }
        }
        let response =
            NewSessionResponse::new(self.id.clone()).modes(choices::modes(self.status.mode));
        request.respond(Ok(response.config_options(self.choices.settings(&self.status))));
        self.send_commands();
    }

    fn on_message(&mut self, request: Incoming) {
        let text = |key: &str| request.params[key].as_str().unwrap_or_default();
        let op = match &*request.method {
            "session/prompt" => request.parse::<PromptRequest>().and_then(|it| {
                let (work, images) = prompt::work(it.prompt, &self.choices).map_err(invalid)?;
                Ok((Op::Work(work), images))
            }),
            "session/set_mode" => {
                choices::change("mode", text("modeId")).map(|op| (op, Vec::new()))
            }
            "session/set_config_option" => {
                choices::change(text("configId"), text("value")).map(|op| (op, Vec::new()))
            }
            "session/cancel" => {
                self.cancel();
                request.respond(Ok(json!({})));
                return;
            }
            _ => {
                self.introduce(&request);
                return;
            }
        };
        match (op, &self.requests) {
            (Ok((op, _images)), Some(requests)) => {
                self.waiting.insert(
                    requests.send(&self.id, op),
                    WaitingRequest { request, is_cancelled: false, _images },
                );
            }
            (op, _) => request.fail(op.err().unwrap_or(failure("the session has closed"))),
        }
    }

    fn cancel(&mut self) {
        for waiting in self.waiting.values_mut() {
            waiting.is_cancelled = true;
        }
        if let Some(requests) = &self.requests {
            requests.send(&self.id, Control::Abort);
        }
    }

    fn on_event(&mut self, Event { session, kind }: Event) {
        let session = session.unwrap_or(self.id.clone());
        let is_own = session == self.id;
        match kind {
            EventKind::Question(question) => self.follow_question(session, question.as_deref()),
            EventKind::Notice(notice) if notice.level == Level::Info => {
                writeln!(std::io::stderr(), "{}", notice.text).ok();
            }
            EventKind::Notice(notice) => self.updates.remark(&notice.text),
            EventKind::Reply { request, reply } => {
                if let Some(waiting) = self.waiting.remove(&request) {
                    self.answer(&waiting, reply);
                }
            }
            _ if !is_own => {}
            EventKind::Status(status) => self.follow_status(status),
            EventKind::Replayed { totals, .. } => {
                self.updates.totals = totals;
                if totals.calls > 0 {
                    self.updates.send_usage();
                }
            }
            EventKind::Delta { channel, offset, text } => {
                self.updates.stream(channel, offset, &text)
            }
            EventKind::Record(record) => {
                self.updates.apply(&record);
                if let Body::TurnEnd(end) = &record.body {
                    self.last_stop = end.stop;
                }
            }
            EventKind::Closed { problem } => {
                if let Some(problem) = &problem {
                    self.updates.remark(problem);
                }
                self.requests = None;
            }
            EventKind::Opened { .. } | EventKind::Returned(_) => {}
        }
    }

    fn answer(
        &mut self,
        WaitingRequest { request, is_cancelled, .. }: &WaitingRequest,
        reply: Result<Reply, String>,
    ) {
        match reply {
            Ok(Reply::Ended(_)) if *is_cancelled => {
                request.respond(Ok(PromptResponse::new(StopReason::Cancelled)))
            }
            Ok(Reply::Ended(outcome)) => {
                request.respond(stop_reason(outcome, self.last_stop).map(PromptResponse::new))
            }
            Ok(_) if request.method == "session/set_mode" => request.respond(Ok(json!({}))),
            Ok(_) => {
                request.respond(Ok(ConfigOptionUpdate::new(self.choices.settings(&self.status))))
            }
            Err(error) => request.fail(failure(error)),
        }
    }

    fn follow_status(&mut self, status: Arc<Status>) {
        let earlier = std::mem::replace(&mut self.status, status);
        self.updates.window = self.status.model.as_ref().and_then(|model| model.window);
        if earlier.mode != self.status.mode {
            self.updates.send(SessionUpdate::CurrentModeUpdate(CurrentModeUpdate::new(
                self.status.mode.to_string(),
            )));
        }
        if (earlier.mode, &earlier.model) != (self.status.mode, &self.status.model) {
            self.updates.send(SessionUpdate::ConfigOptionUpdate(ConfigOptionUpdate::new(
                self.choices.settings(&self.status),
            )));
        }
        if earlier.server_offers != self.status.server_offers {
            self.send_commands();
        }
    }

    fn send_commands(&self) {
        let commands = AvailableCommandsUpdate::new(self.choices.available_commands(&self.status));
        self.updates.send(SessionUpdate::AvailableCommandsUpdate(commands));
    }

    fn follow_question(&mut self, asking: SessionId, question: Option<&Question>) {
        let Some((question, requests)) = question.cloned().zip(self.requests.as_ref()) else {
            self.questions.remove(&asking);
            return;
        };
        let id = question.id;
        if self.questions.get(&asking).is_some_and(|(earlier, _)| *earlier == id) {
            return;
        }
        let asker = PermissionRequests {
            peer: self.peer.clone(),
            session: self.id.clone(),
            calls: self.updates.calls.clone(),
            is_named: self.is_named,
        };
        let requests = requests.downgrade();
        let buffers = self.buffers.clone();
        let target = asking.clone();
        let task = tokio::spawn(async move {
            let own = asker.session.clone();
            let controls = match question.subject {
                Subject::Buffers(files) => {
                    vec![Control::Answer {
                        question: id,
                        answer: buffers.check(asker.peer, asker.session, files).await,
                    }]
                }
                _ => asker.ask(question).await,
            };
            for control in controls {
                // A subagent has its parent's mode, and stops with its parent.
                requests.send(
                    if matches!(control, Control::Answer { .. }) { &target } else { &own },
                    control,
                );
            }
        });
        self.questions.insert(asking, (id, AbortOnDropHandle::new(task)));
    }
}

fn stop_reason(outcome: Outcome, stop: Option<Stop>) -> Result<StopReason, Error> {
    Ok(match (outcome, stop) {
        (Outcome::Error(error), _) => return Err(failure(error)),
        (Outcome::Aborted, _) => StopReason::Cancelled,
        (Outcome::OverBudget | Outcome::OutOfSteps, _) => StopReason::MaxTurnRequests,
        (Outcome::Ok, Some(Stop::Length)) => StopReason::MaxTokens,
        (Outcome::Ok, Some(Stop::Refusal)) => StopReason::Refusal,
        _ => StopReason::EndTurn,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_turn_that_did_not_simply_finish_says_why() {
        for (outcome, stop, reason) in [
            (Outcome::Ok, Some(Stop::EndTurn), StopReason::EndTurn),
            (Outcome::Ok, Some(Stop::Length), StopReason::MaxTokens),
            (Outcome::Ok, Some(Stop::Refusal), StopReason::Refusal),
            (Outcome::Aborted, Some(Stop::Length), StopReason::Cancelled),
            (Outcome::OverBudget, None, StopReason::MaxTurnRequests),
        ] {
            assert_eq!(stop_reason(outcome, stop).unwrap(), reason);
        }
        assert_eq!(
            stop_reason(Outcome::Error("no key".into()), None).unwrap_err().message,
            "no key"
        );
    }
}
