//! Drives a host through the protocol alone, with a script in place of a model.

use std::cell::RefCell;
use std::fs;
use std::time::Duration;

use futures::FutureExt;
use futures::future::LocalBoxFuture;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::*;
use crate::agent::{Settings, Workplace};
use crate::change::{Marks, Review};
use crate::config::{Config, Home, ToolFacts, ToolKind};
use crate::gate::Access;
use crate::log::{self, Body, Outcome};
use crate::message::{ToolCall, ToolSpec};
use crate::output::Output;
use crate::project::Project;
use crate::protocol::*;
use crate::provider::Connection;
use crate::tools::{Action, Context, Plan, Tool, arguments};

/// A prompt is either `talk`, or a tool's name and its arguments.
fn script(body: &str) -> Vec<String> {
    let body: Value = serde_json::from_str(body).unwrap();
    let last = body["messages"].as_array().unwrap().last().unwrap();
    let prompt = last["content"].as_str().unwrap().lines().last().unwrap();
    let frame = |delta: Value, stop: Option<&str>| {
        json!({"choices": [{"index": 0, "delta": delta, "finish_reason": stop}]}).to_string()
    };
    match prompt.split_once(' ') {
        _ if last["role"] == "tool" => vec![frame(json!({"content": "Done."}), Some("stop"))],
        Some((name, arguments)) => {
            let call =
                json!({"index": 0, "id": "c", "function": {"name": name, "arguments": arguments}});
            vec![frame(json!({"tool_calls": [call]}), Some("tool_calls"))]
        }
        None => vec![frame(json!({"content": "on and on "}), None); 100_000],
    }
}

fn through_json<T: Serialize + DeserializeOwned + PartialEq + std::fmt::Debug>(sent: T) -> T {
    let received: T = serde_json::from_str(&serde_json::to_string(&sent).unwrap()).unwrap();
    assert_eq!(received, sent);
    received
}

struct Rig {
    client: Client,
    project: Project,
    sent: RefCell<Vec<RequestId>>,
    seen: Vec<Event>,
    scratch: TempDir,
}

impl Rig {
    fn new(registry: Registry) -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let home = Home::at(scratch.path().join("home"));
        let root = scratch.path().join("project");
        fs::create_dir(&root).unwrap();
        let project = Project::rooted_at(&root.canonicalize().unwrap(), &home);
        let config = Config::from_text(
            "[providers.p]\nbase_url = 'http://scripted.invalid'\ncontext_window = 99_000",
        );
        let config = Arc::new(config.unwrap());
        let mut connection = Connection::open(&"p/m".parse().unwrap(), &config, &home).unwrap();
        connection.script = Some(script);
        let workplace = Workplace::new(project.clone(), &config, Default::default()).unwrap();
        let settings = Settings {
            home,
            project: project.clone(),
            config,
            system: None,
            attended: true,
            front_end: Default::default(),
        };
        let model = Some(Model::new(connection, None));
        let client =
            start(HostSetup { settings, registry, workplace, model, resumed: None, mode: None });
        Self { client, project, sent: RefCell::default(), seen: Vec::new(), scratch }
    }

    fn send(&self, session: &str, op: impl Into<Op>) -> RequestId {
        let Request { session, op, .. } =
            through_json(Request { id: 0, session: session.into(), op: op.into() });
        let id = self.client.requests.send(&session, op);
        self.sent.borrow_mut().push(id);
        id
    }

    fn prompt(&self, session: &str, text: &str) -> RequestId {
        self.send(session, Work::Prompt(Prompt::typed(text.into())))
    }

    /// Returns what `find` makes of the first of a session's events that suits it.
    async fn find<T>(&mut self, session: &str, find: impl Fn(&EventKind) -> Option<T>) -> T {
        for at in 0.. {
            if at == self.seen.len() {
                let next = tokio::time::timeout(Duration::from_secs(60), self.client.events.next());
                self.seen.push(through_json(next.await.unwrap().unwrap()));
            }
            let Event { session: of, kind } = &self.seen[at];
            if let Some(found) = find(kind).filter(|_| of.as_deref() == Some(session)) {
                return found;
            }
        }
        unreachable!()
    }

    async fn reply(&mut self, session: &str, id: RequestId) -> Result<Reply, String> {
        self.find(session, |event| match event {
            EventKind::Reply { request, reply } if *request == id => Some(reply.clone()),
            _ => None,
        })
        .await
    }

    async fn ask(&mut self, session: &str, op: impl Into<Op>) -> Result<Reply, String> {
        self.reply(session, self.send(session, op)).await
    }

    async fn question(
        &mut self,
        session: &str,
        is_it: impl Fn(&Question) -> bool,
    ) -> Arc<Question> {
        self.find(session, |event| match event {
            EventKind::Question(question) => question.clone().filter(|question| is_it(question)),
            _ => None,
        })
        .await
    }

    async fn review(&mut self, session: &str, revision: usize) -> (u64, Review) {
        let is_it = |question: &Question| match &question.subject {
            Subject::Review(_, review) => review.files[0].revision == revision,
            _ => false,
        };
        let Question { id, subject: Subject::Review(_, review) } =
            &*self.question(session, is_it).await
        else {
            panic!()
        };
        (*id, Review::clone(review))
    }

    /// Stops the host, and holds it to one reply for each request.
    async fn finish(mut self) -> (Project, TempDir) {
        self.send("none", Control::Abort);
        drop(self.client.requests);
        while let Some(event) = self.client.events.next().await {
            self.seen.push(event);
        }
        let request = |event: &Event| {
            if let EventKind::Reply { request, .. } = event.kind { Some(request) } else { None }
        };
        let mut answered: Vec<_> = self.seen.iter().filter_map(request).collect();
        answered.sort_unstable();
        assert_eq!(answered, self.sent.take());
        (self.project, self.scratch)
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn one_session_is_reviewed_while_another_is_aborted() {
    let mut rig = Rig::new(Registry::default());
    let editing = rig.client.session.clone();
    let file = rig.project.root.join("f");
    let Ok(Reply::Opened(talking)) = rig.ask(&editing, HostOp::Open(None)).await else { panic!() };
    fs::write(&file, b"a\nb\nc\n\xff\n").unwrap();
    let talk = rig.prompt(&talking, "talk");
    let edit = rig.prompt(
        &editing,
        r#"edit {"path": "f", "old_string": "a\nb\nc", "new_string": "A\nb\nC"}"#,
    );
    let (question, mut review) = rig.review(&editing, 0).await;
    rig.find(&talking, |event| matches!(event, EventKind::Delta { .. }).then_some(())).await;

    let queued = rig.prompt(&talking, "later");
    assert_eq!(rig.ask(&talking, Work::Retry).await, Err(BUSY.into()));
    review.files[0].split(0);
    review.files[0].hunks[1].decide(true);
    let answer = Control::Answer { question, answer: Answer::Reviewed(Marks::of(&review)) };
    assert_eq!(rig.ask(&talking, answer.clone()).await, Ok(Reply::TooLate));
    rig.send(&talking, Control::Abort);
    rig.send(&editing, answer);

    assert_eq!(rig.reply(&talking, talk).await, Ok(Reply::Ended(Outcome::Aborted)));
    assert_eq!(rig.reply(&talking, queued).await, Ok(Reply::Ended(Outcome::Aborted)));
    rig.find(&talking, |event| (*event == EventKind::Returned(vec!["later".into()])).then_some(()))
        .await;
    assert_eq!(rig.reply(&editing, edit).await, Ok(Reply::Ended(Outcome::Ok)));
    assert_eq!(fs::read(&file).unwrap(), b"a\nb\nC\n\xff\n");
    rig.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_agent_merges_an_edited_proposal_with_what_has_changed_on_disk() {
    let mut rig = Rig::new(Registry::default());
    let session = rig.client.session.clone();
    let file = rig.project.root.join("f");
    fs::write(&file, "a\nb\nc\n").unwrap();
    let turn = rig.prompt(&session, r#"edit {"path": "f", "old_string": "a", "new_string": "A"}"#);
    let (question, _) = rig.review(&session, 0).await;
    fs::write(rig.project.root.join("new"), "a\nb\ndisk\n").unwrap();
    fs::rename(rig.project.root.join("new"), &file).unwrap();
    rig.review(&session, 1).await;
    // The user's editor was opened before the file changed.
    rig.send(
        &session,
        Control::EditFile { question, file: 0, revision: 0, text: b"own\nb\nc\n".into() },
    );
    let (_, mut review) = rig.review(&session, 3).await;
    assert!(rig.ask(&session, Control::Answer { question, answer: Answer::Yes }).await.is_err());
    review.decide_rest(true);
    rig.send(&session, Control::Answer { question, answer: Answer::Reviewed(Marks::of(&review)) });
    rig.reply(&session, turn).await.unwrap();
    assert_eq!(fs::read_to_string(&file).unwrap(), "own\nb\ndisk\n");
    rig.finish().await;
}

struct Stamp;

impl Tool for Stamp {
    fn facts(&self) -> ToolFacts {
        ToolFacts { name: "stamp", kind: ToolKind::Other, subject: "" }
    }

    fn spec(&self) -> ToolSpec {
        arguments::spec(self.facts().name, "Leave a mark.", &[])
    }

    fn plan(&self, _: &ToolCall, _: &Context) -> Result<Plan> {
        Ok(Plan::Action(Box::new(Self)))
    }
}

impl Action for Stamp {
    fn access(&self) -> Access<'_> {
        Access::Tool("stamp")
    }

    fn question(&self) -> (String, String) {
        ("Stamp it?".into(), "stamp".into())
    }

    fn run<'a>(&'a self, context: &'a Context) -> LocalBoxFuture<'a, Result<Output>> {
        async {
            Ok(fs::write(context.project.root.join("mark"), "")
                .map(|()| Output::ok("Stamped.", "stamped"))?)
        }
        .boxed_local()
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_tool_in_the_registry_is_gated_logged_and_booked() {
    let mut rig = Rig::new(Registry::default().with(&Stamp));
    let session = rig.client.session.clone();
    let mut question = 0;
    for answer in [Answer::No { reason: String::new() }, Answer::Yes] {
        let turn = rig.prompt(&session, "stamp {}");
        question = rig.question(&session, |it| it.id > question).await.id;
        assert!(!rig.project.root.join("mark").exists());
        rig.send(&session, Control::Answer { question, answer });
        rig.reply(&session, turn).await.unwrap();
    }
    let (project, _scratch) = rig.finish().await;
    assert!(project.root.join("mark").exists());
    let records = log::read(&project.log_of(&session)).unwrap().records;
    let logged = records.iter().filter_map(|record| match &record.body {
        Body::Prefix(prefix) => Some(format!("offered {}", prefix.tools.last()?.name)),
        Body::ToolStart { name, .. } => Some(format!("started {name}")),
        Body::ToolEnd(end) => Some(format!("{} by {}", end.outcome, end.decided_by.as_ref()?)),
        _ => None,
    });
    assert_eq!(
        Vec::from_iter(logged),
        ["offered stamp", "refused by user", "started stamp", "ok by user"]
    );
    let ledger = rusqlite::Connection::open(project.ledger_file()).unwrap();
    let booked =
        ledger.query_one("SELECT count(*) FROM tools WHERE name = 'stamp'", [], |row| row.get(0));
    assert_eq!(booked, Ok(2));
}

struct Faulty;

impl Tool for Faulty {
    fn facts(&self) -> ToolFacts {
        ToolFacts { name: "faulty", kind: ToolKind::Other, subject: "" }
    }

    fn spec(&self) -> ToolSpec {
        arguments::spec(self.facts().name, "Has a bug.", &[])
    }

    fn plan(&self, _: &ToolCall, _: &Context) -> Result<Plan> {
        panic!("on purpose")
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_session_that_panics_closes_alone_and_can_be_resumed() {
    let mut rig = Rig::new(Registry::default().with(&Faulty));
    let sound = rig.client.session.clone();
    let Ok(Reply::Opened(faulty)) = rig.ask(&sound, HostOp::Open(None)).await else { panic!() };
    rig.prompt(&faulty, "faulty {}");
    let closed = |event: &EventKind| {
        if let EventKind::Closed { problem } = event { problem.clone() } else { None }
    };
    assert!(rig.find(&faulty, closed).await.contains("on purpose"));
    rig.ask(&sound, HostOp::Open(Some(faulty.clone()))).await.unwrap();
    for session in [&sound, &faulty] {
        let turn = rig.prompt(session, r#"glob {"pattern": "*"}"#);
        assert_eq!(rig.reply(session, turn).await, Ok(Reply::Ended(Outcome::Ok)));
    }
    rig.finish().await;
}
