//! One session of an editor's: it passes the editor's requests to the host, and the host's events
//! back.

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
use super::permission::Asker;
use super::updates::Updates;
use super::{Opened, prompt};
use crate::bus::{Client, Requester};
use crate::log::{self, Body, Outcome, TurnEnd};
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

pub struct Session {
    id: SessionId,
    project: Project,
    peer: Peer,
    /// Once this has gone, the host aborts the work and closes.
    requests: Option<Requester>,
    status: Arc<Status>,
    updates: Updates,
    choices: Choices,
    buffers: Buffers,
    waiting: HashMap<RequestId, Waiting>,
    /// The session and each of its subagents may have one question with the editor.
    questions: HashMap<SessionId, (u64, AbortOnDropHandle<()>)>,
    last_turn: Option<TurnEnd>,
}

/// A request of the editor's that waits for the host's reply.
struct Waiting {
    request: Incoming,
    is_cancelled: bool,
    _images: Vec<TempDir>,
}

impl Session {
    pub async fn serve(
        opened: Opened,
        peer: Peer,
        opening: Incoming,
        mut messages: UnboundedReceiver<Incoming>,
    ) {
        let Opened { client: Client { session: id, requests, mut events }, project, home, config } =
            opened;
        // The editor must learn of the session before it is sent anything about it.
        let listing = requests.send(&id, HostOp::ListAccounts);
        let mut early = Vec::new();
        let mut choices = Choices::default();
        let mut status = Arc::<Status>::default();
        let mut is_listed = false;
        let mut is_replayed = false;
        while !(is_listed && is_replayed) {
            let Some(event) = events.next().await else {
                return opening.fail(failure("crab is closing"));
            };
            match &event.kind {
                EventKind::Opened { status: first, .. } => status = first.clone(),
                EventKind::Closed { problem } => {
                    return opening
                        .fail(failure(problem.as_deref().unwrap_or("the session has closed")));
                }
                EventKind::Reply { request, reply: Ok(Reply::Accounts(accounts)) }
                    if *request == listing =>
                {
                    choices.add_models(accounts);
                    is_listed = true;
                }
                EventKind::Replayed { .. } => is_replayed = true,
                _ => {}
            }
            early.push(event);
        }
        let commands = Survey::new(&project, &home, &config).commands();
        choices.commands = commands.into_iter().map(|it| (it.name, it.description)).collect();
        let mut updates = Updates::new(peer.clone(), id.clone(), project.clone());
        updates.window = status.model.as_ref().and_then(|model| model.window);
        let (buffers, waiting, questions, last_turn) = Default::default();
        let requests = Some(requests);
        let mut session = Self {
            id,
            project,
            peer,
            requests,
            status,
            updates,
            choices,
            buffers,
            waiting,
            questions,
            last_turn,
        };
        session.introduce(&opening);
        for event in early {
            session.on_event(event);
        }
        let mut closing = None;
        loop {
            tokio::select! {
                message = messages.recv(), if session.requests.is_some() => match message {
                    Some(message) if message.method != "session/close" => session.on_message(message),
                    last => {
                        session.cancel();
                        (session.requests, closing) = (None, last);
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
                return request.fail(failure(error));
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
                return request.respond(Ok(json!({})));
            }
            _ => return self.introduce(&request),
        };
        match (op, &self.requests) {
            (Ok((op, _images)), Some(requests)) => {
                self.waiting.insert(
                    requests.send(&self.id, op),
                    Waiting { request, is_cancelled: false, _images },
                );
            }
            (op, _) => request.fail(op.err().unwrap_or(failure("the session has closed"))),
        }
    }

    fn cancel(&mut self) {
        for waiting in self.waiting.values_mut() {
            waiting.is_cancelled = true;
        }
        self.requests.as_ref().map(|requests| requests.send(&self.id, Control::Abort));
    }

    fn on_event(&mut self, Event { session, kind }: Event) {
        let session = session.unwrap_or(self.id.clone());
        let is_own = session == self.id;
        match kind {
            EventKind::Question(question) => self.follow_question(session, question.as_deref()),
            EventKind::Notice(notice) if notice.level == Level::Info => {
                _ = writeln!(std::io::stderr(), "{}", notice.text)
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
                    self.last_turn = Some(end.clone());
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
        Waiting { request, is_cancelled, .. }: &Waiting,
        reply: Result<Reply, String>,
    ) {
        match reply {
            Ok(Reply::Ended(_)) if *is_cancelled => {
                request.respond(Ok(PromptResponse::new(StopReason::Cancelled)))
            }
            Ok(Reply::Ended(outcome)) => {
                request.respond(self.stop_reason(outcome).map(PromptResponse::new))
            }
            Ok(_) if request.method == "session/set_mode" => request.respond(Ok(json!({}))),
            Ok(_) => {
                request.respond(Ok(ConfigOptionUpdate::new(self.choices.settings(&self.status))))
            }
            Err(error) => request.fail(failure(error)),
        }
    }

    fn stop_reason(&self, outcome: Outcome) -> Result<StopReason, Error> {
        Ok(match (outcome, self.last_turn.as_ref().and_then(|turn| turn.stop)) {
            (Outcome::Error(error), _) => return Err(failure(error)),
            (Outcome::Aborted, _) => StopReason::Cancelled,
            (Outcome::OverBudget | Outcome::OutOfSteps, _) => StopReason::MaxTurnRequests,
            (Outcome::Ok, Some(Stop::Length)) => StopReason::MaxTokens,
            (Outcome::Ok, Some(Stop::Refusal)) => StopReason::Refusal,
            _ => StopReason::EndTurn,
        })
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
        let (Some(question), Some(requests)) = (question.cloned(), &self.requests) else {
            return drop(self.questions.remove(&asking));
        };
        let id = question.id;
        if self.questions.get(&asking).is_some_and(|(earlier, _)| *earlier == id) {
            return;
        }
        let asker = Asker {
            peer: self.peer.clone(),
            session: self.id.clone(),
            calls: self.updates.calls.clone(),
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
