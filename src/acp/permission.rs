//! Puts an agent's question to the editor's user, as one or more requests for permission.

use agent_client_protocol_schema::v1::PermissionOptionKind::{
    self, AllowAlways, AllowOnce, RejectOnce,
};
use agent_client_protocol_schema::v1::{
    Diff, PermissionOption, RequestPermissionOutcome, RequestPermissionRequest,
    RequestPermissionResponse, SessionNotification, SessionUpdate, ToolCall, ToolCallLocation,
    ToolCallStatus, ToolCallUpdate, ToolCallUpdateFields, ToolKind,
};
use bstr::ByteSlice;

use super::peer::Peer;
use super::updates::AnnouncedCall;
use crate::change::{Marks, Review, Text};
use crate::config::{Mode, RuleSource};
use crate::protocol::{Answer, Ask, Control, Form, Question, Remembering, Subject};

const YES: &str = "allow";
const ALWAYS: &str = "allow_always";
const NO: &str = "reject";

pub struct PermissionRequests {
    pub peer: Peer,
    pub session: String,
    /// These tool calls have been announced and have not ended.
    pub calls: Vec<AnnouncedCall>,
    /// The editor has said which it is. avante.nvim can be told from the others only by not
    /// saying so.
    pub is_named: bool,
}

impl PermissionRequests {
    /// Returns what to send the agent. If the editor gives no answer, the turn is aborted.
    pub async fn ask(self, question: Question) -> Vec<Control> {
        let id = question.id;
        let no = Answer::No { reason: String::new() };
        let mut controls = Vec::new();
        let answer = match question.subject {
            Subject::Ask(Ask { heading, text, form: Form::Permission(remembering) }) => {
                self.approve(heading, text, remembering).await
            }
            Subject::Review(_, review) => {
                self.review(std::sync::Arc::unwrap_or_clone(review), &mut controls).await
            }
            Subject::Ask(Ask { heading, text, form: Form::GoOn | Form::Offer | Form::Draft }) => {
                let options = [option(YES, "Go on", AllowOnce), option(NO, "Stop", RejectOnce)];
                let chosen = self.choose(aside(id, heading, text), options.into()).await;
                chosen.map(|chosen| if chosen == YES { Answer::Yes } else { no })
            }
            Subject::Ask(Ask {
                heading,
                mut text,
                form: Form::Input { choices } | Form::Choice { choices },
            }) => {
                if choices.is_empty() {
                    text.push_str("\n\nAn answer in words can be given only in crab's workbench.");
                }
                let options = choices
                    .iter()
                    .enumerate()
                    .map(|(at, it)| option(&at.to_string(), it, AllowOnce));
                let options = options.chain([option(NO, "Decline", RejectOnce)]).collect();
                let chosen = self.choose(aside(id, heading, text), options).await;
                chosen.map(|it| {
                    it.parse()
                        .ok()
                        .and_then(|at: usize| choices.get(at).cloned())
                        .map_or(no, Answer::Text)
                })
            }
            Subject::Buffers(_) => None,
        };
        controls
            .push(answer.map_or(Control::Abort, |answer| Control::Answer { question: id, answer }));
        controls
    }

    async fn approve(
        &self,
        question: String,
        text: String,
        Remembering { rules, is_possible, .. }: Remembering,
    ) -> Option<Answer> {
        let mut options = vec![option(YES, "Allow", AllowOnce), option(NO, "Refuse", RejectOnce)];
        if is_possible {
            let what = if rules.is_empty() { "this".into() } else { rules.join(", ") };
            options
                .insert(1, option(ALWAYS, &format!("Allow {what} for this session"), AllowAlways));
        }
        let call = self.call_that(|call| text.contains(&call.subject));
        let fields = ToolCallUpdateFields::new()
            .title(text.clone())
            .kind(call.map(|it| it.kind))
            .content(vec![format!("{question}\n```\n{text}\n```").into()]);
        let id = call.map_or("question".into(), |it| it.id.clone());
        Some(match &*self.choose(ToolCallUpdate::new(id, fields), options).await? {
            YES => Answer::Yes,
            ALWAYS if is_possible => Answer::Remember(RuleSource::Session),
            _ => Answer::No { reason: String::new() },
        })
    }

    /// The protocol has no hunks, so each file is decided as a whole.
    async fn review(&self, mut review: Review, controls: &mut Vec<Control>) -> Option<Answer> {
        for file in &mut review.files {
            if !controls.is_empty() {
                file.decide_rest(true);
                continue;
            }
            let path = &file.location.path;
            let text = |text: &Text| text.bytes.to_str_lossy().into_owned();
            let mut before = file.before.as_deref().map(text);
            if !self.is_named {
                // avante.nvim shows nothing of a file that has no old text.
                before.get_or_insert_default();
            }
            let diff = Diff::new(path, text(Text::of(&file.after))).old_text(before);
            let fields = ToolCallUpdateFields::new()
                .title(format!("edit {}", file.location.shown))
                .kind(ToolKind::Edit)
                .locations(vec![ToolCallLocation::new(path)])
                .content(vec![diff.into()]);
            let id = self
                .call_that(|call| call.kind == ToolKind::Edit && call.path.as_ref() == Some(path))
                .map_or("question".into(), |it| it.id.clone());
            let options = [
                option(YES, "Accept", AllowOnce),
                option(ALWAYS, "Accept, and stop asking about edits", AllowAlways),
                option(NO, "Refuse", RejectOnce),
            ];
            let chosen = self.choose(ToolCallUpdate::new(id, fields), options.into()).await?;
            if chosen == ALWAYS {
                controls.push(Control::SetMode(Mode::Edits));
            }
            file.decide_rest(chosen == YES || chosen == ALWAYS);
        }
        Some(Answer::Reviewed(Marks::of(&review)))
    }

    /// A subagent's question goes with the call that started it, which is the first that is open.
    fn call_that(&self, fits: impl Fn(&&AnnouncedCall) -> bool) -> Option<&AnnouncedCall> {
        self.calls.iter().find(fits).or(self.calls.first())
    }

    /// Returns the option that the user has chosen. One that was not offered is a refusal.
    async fn choose(
        &self,
        mut about: ToolCallUpdate,
        mut options: Vec<PermissionOption>,
    ) -> Option<String> {
        // avante.nvim takes one "always" as leave to approve all that follows, commands too.
        options.retain(|option| self.is_named || option.kind != AllowAlways);
        let waiting = Waiting::show(self, &about);
        about.fields.status = Some(ToolCallStatus::Pending);
        let request = RequestPermissionRequest::new(self.session.clone(), about, options.clone());
        let response: RequestPermissionResponse =
            self.peer.ask("session/request_permission", request).await?;
        if !waiting.is_aside {
            waiting.set(ToolCallStatus::InProgress);
        }
        let RequestPermissionOutcome::Selected(chosen) = response.outcome else { return None };
        let is_offered = options.iter().any(|option| option.option_id == chosen.option_id);
        Some(if is_offered { chosen.option_id.to_string() } else { NO.into() })
    }

    fn send(&self, update: SessionUpdate) {
        self.peer.notify("session/update", SessionNotification::new(self.session.clone(), update));
    }
}

/// A tool call that is shown as pending. That is a new call's status anyway, but avante.nvim draws
/// a request's buttons only under calls for which it has been spelt out.
struct Waiting<'a> {
    requests: &'a PermissionRequests,
    id: String,
    /// It is no real call, so nothing else will end it.
    is_aside: bool,
}

impl<'a> Waiting<'a> {
    fn show(requests: &'a PermissionRequests, about: &ToolCallUpdate) -> Self {
        let id = about.tool_call_id.to_string();
        let is_aside = !requests.calls.iter().any(|call| call.id == id);
        if is_aside {
            let title = about.fields.title.clone().unwrap_or_default();
            requests.send(SessionUpdate::ToolCall(ToolCall::new(id.clone(), title)));
        }
        let waiting = Self { requests, id, is_aside };
        waiting.set(ToolCallStatus::Pending);
        waiting
    }

    fn set(&self, status: ToolCallStatus) {
        let update =
            ToolCallUpdate::new(self.id.clone(), ToolCallUpdateFields::new().status(status));
        self.requests.send(SessionUpdate::ToolCallUpdate(update));
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        if self.is_aside {
            self.set(ToolCallStatus::Completed);
        }
    }
}

fn option(id: &str, name: &str, kind: PermissionOptionKind) -> PermissionOption {
    PermissionOption::new(id.to_string(), name, kind)
}

/// The protocol asks only about tool calls, so any other question poses as one.
fn aside(question: u64, heading: String, text: String) -> ToolCallUpdate {
    let fields =
        ToolCallUpdateFields::new().title(heading).kind(ToolKind::Other).content(vec![text.into()]);
    ToolCallUpdate::new(format!("question-{question}"), fields)
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use serde_json::{Value, json};

    use super::*;
    use crate::acp::peer::FakeEditor;

    /// Returns what the agent is sent once the editor has answered with this outcome.
    fn answered(form: Form, outcome: Value) -> Vec<Control> {
        let editor = FakeEditor::new();
        let requests = PermissionRequests {
            peer: editor.peer.clone(),
            session: "s".into(),
            calls: Vec::new(),
            is_named: true,
        };
        let ask = Ask { heading: "Well?".into(), text: "ls".into(), form };
        let mut asking = requests.ask(Question { id: 4, subject: Subject::Ask(ask) }).boxed();
        assert_eq!((&mut asking).now_or_never(), None);
        let id = &editor.read().pop().unwrap()["id"];
        editor.write(&json!({"id": id, "result": {"outcome": outcome}}).to_string());
        asking.now_or_never().unwrap()
    }

    #[test]
    fn only_an_option_that_was_offered_grants_anything() {
        let permission =
            |is_possible| Form::Permission(Remembering { is_possible, ..Remembering::default() });
        let choice = || Form::Input { choices: vec!["tea".into()] };
        let no = || Answer::No { reason: String::new() };
        for (form, chosen, answer) in [
            (permission(false), YES, Answer::Yes),
            (permission(true), ALWAYS, Answer::Remember(RuleSource::Session)),
            (permission(false), ALWAYS, no()),
            (Form::GoOn, "maybe", no()),
            (choice(), "0", Answer::Text("tea".into())),
            (choice(), "1", no()),
        ] {
            let controls = answered(form, json!({"outcome": "selected", "optionId": chosen}));
            assert_eq!(controls, [Control::Answer { question: 4, answer }]);
        }
    }

    #[test]
    fn a_question_that_is_cancelled_aborts_the_turn() {
        assert_eq!(answered(Form::GoOn, json!({"outcome": "cancelled"})), [Control::Abort]);
    }
}
