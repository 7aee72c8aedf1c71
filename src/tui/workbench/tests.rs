//! The whole workbench under a stopped clock, with the test in the host's place.

use crate::protocol::{Account, Prompt, Reply, RequestId};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use std::sync::Arc;
use tempfile::TempDir;
use tokio::runtime::Runtime;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use std::time::Duration;

use super::*;
use crate::change::{FileReview, Location, Review, Text, Zone};
use crate::config::{Config, RuleSource};
use crate::project::Project;
use crate::protocol::{
    Answer, Ask, Control, Form, Op, Purpose, Question, Remembering, Request, Status, Subject,
};
use crate::tui::input::{Key, clock};

const SESSION: &str = "session";
/// The clock moves on by this many milliseconds at a time.
const STEP: u64 = 10;

struct Desk {
    workbench: Workbench,
    requests: UnboundedReceiver<Request>,
    /// Each of these is asked when so many more milliseconds have passed.
    coming: Vec<(u64, Option<Subject>)>,
    last_question: u64,
    runtime: Runtime,
    _folder: TempDir,
}

impl Desk {
    fn new() -> Self {
        clock::stop();
        let folder = tempfile::tempdir().unwrap();
        let project = Project::scratch(folder.path());
        let config = Arc::new(Config::from_text("").unwrap());
        let home = project.home().clone();
        let appearance = Appearance::load(&config, &home).unwrap();
        let view = SessionView::new(SESSION.into(), &project, &[], true);
        let (requester, requests) = Requester::new();
        let place = Place { home, project, config };
        Self {
            workbench: Workbench::new(place, appearance, view, requester, unbounded_channel().0),
            requests,
            coming: Vec::new(),
            last_question: 0,
            runtime: tokio::runtime::Builder::new_current_thread().build().unwrap(),
            _folder: folder,
        }
    }

    /// Returns a desk at which the question has been waiting long enough to have the focus.
    fn asked(subject: Subject) -> Self {
        let mut desk = Self::new();
        desk.coming.push((0, Some(subject)));
        desk.wait(700);
        assert_eq!(desk.workbench.panes.focus, Pane::Review);
        desk
    }

    fn wait(&mut self, milliseconds: u64) {
        let _entered = self.runtime.enter();
        for _ in 0..milliseconds / STEP {
            clock::skip(Duration::from_millis(STEP));
            for (wait, _) in &mut self.coming {
                *wait = wait.saturating_sub(STEP);
            }
            for (_, subject) in self.coming.extract_if(.., |(wait, _)| *wait == 0) {
                self.last_question += 1;
                let id = self.last_question;
                let question = subject.map(|subject| Arc::new(Question { id, subject }));
                let status =
                    Status { question: question.as_ref().map(|it| it.id), ..Status::default() };
                for kind in [EventKind::Question(question), EventKind::Status(status.into())] {
                    self.workbench.on_event(Event { session: Some(SESSION.into()), kind });
                }
            }
            self.workbench.on_silence();
            self.workbench.settle();
        }
    }

    fn press(&mut self, key: &str) {
        let _entered = self.runtime.enter();
        let key = Key::parse(key).unwrap();
        self.workbench.on_key(key, false);
        assert!(self.workbench.settle().is_none(), "{key} has taken the terminal");
        self.workbench.layout(Vec2::new(160, 40));
    }

    fn type_text(&mut self, text: &str, gaps: &[u64]) {
        for (character, &gap) in text.chars().zip(gaps.iter().cycle()) {
            self.press(&character.to_string());
            self.wait(gap);
        }
    }

    /// Leaves out the requests that only ask a language server for its opinion.
    fn sent(&mut self) -> Vec<Op> {
        let all = std::iter::from_fn(|| self.requests.try_recv().ok()).map(|request| request.op);
        all.filter(|op| !matches!(op, Op::Control(Control::CheckRest { .. }))).collect()
    }

    fn answers(&mut self) -> Vec<Answer> {
        let answer = |op| match op {
            Op::Control(Control::Answer { answer, .. }) => answer,
            other => panic!("{other:?} is no answer"),
        };
        self.sent().into_iter().map(answer).collect()
    }

    fn hear(&mut self, session: &str, kind: EventKind) {
        let _entered = self.runtime.enter();
        self.workbench.on_event(Event { session: Some(session.into()), kind });
    }

    /// Returns the id of the last request that the effect has led to.
    fn request_of(&mut self, effect: Effect) -> RequestId {
        self.workbench.carry_out(None, effect);
        std::iter::from_fn(|| self.requests.try_recv().ok()).last().unwrap().id
    }

    fn draft(&self) -> &str {
        self.workbench.panes.prompt.editor.text()
    }

    fn decisions(&self) -> Vec<Option<bool>> {
        let diffs = self.workbench.panes.view.review.diff().into_iter();
        diffs.flat_map(|diff| diff.review.hunks()).map(|hunk| hunk.accepted).collect()
    }
}

fn command() -> Subject {
    Subject::Ask(Ask {
        heading: "Run this command?".into(),
        text: "stub test".into(),
        form: Form::Permission(Remembering {
            rules: vec!["bash(stub test)".into()],
            is_possible: true,
            rule_to_edit: Some("bash(stub test)".into()),
        }),
    })
}

fn review(files: usize, hunks: usize) -> Subject {
    let text = |line: &str| Some(Text::new(format!("{line}\n{}", "=\n".repeat(9)).repeat(hunks)));
    let file = |at| {
        let shown = format!("f{at}");
        let location = Location { path: format!("/{shown}").into(), shown, zone: Zone::Project };
        FileReview::new(location, text("old"), text("new"))
    };
    Subject::Review(Purpose::Proposal, Review::of((0..files).map(file)).into())
}

fn any_subject() -> impl Strategy<Value = Option<Subject>> {
    let ask = |form| {
        Just(Some(Subject::Ask(Ask { heading: "Well?".into(), text: "Some text".into(), form })))
    };
    prop_oneof![
        3 => Just(Some(command())),
        6 => (1..4_usize, 1..4_usize).prop_map(|(files, hunks)| Some(review(files, hunks))),
        1 => ask(Form::GoOn),
        1 => ask(Form::Draft),
        1 => ask(Form::Input { choices: Vec::new() }),
        1 => Just(None),
    ]
}

/// Most first words are made of the pane's own keys, since those are the hard ones.
fn any_sentence() -> impl Strategy<Value = String> {
    let first = prop_oneof![
        4 => "[ynadADYuscelhvtbkjgGzqx1-4:<>]{1,6}",
        2 => "(Also|yes|Yes|no|and|add|A|a|Do|can|any|yyy|2|quick)",
        1 => "[A-Za-zé]{1,8}",
    ];
    (first, "( [a-zA-Z',]{1,7}){1,3}[.?]?").prop_map(|(first, rest)| first + &rest)
}

fn runs() -> ProptestConfig {
    ProptestConfig {
        cases: 400,
        rng_seed: RngSeed::Fixed(25),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

proptest! {
    #![proptest_config(runs())]

    #[test]
    fn a_sentence_grants_nothing_and_ends_up_whole_in_the_prompt(
        sentence in any_sentence(),
        gaps in prop::collection::vec(20..390_u64, 1..8),
        start in 0..2_500_u64,
        questions in prop::collection::vec((0..3_000_u64, any_subject()), 1..4),
    ) {
        let mut desk = Desk::new();
        desk.coming = questions;
        desk.wait(start);
        desk.type_text(&sentence, &gaps);
        desk.wait(3_000);
        prop_assert_eq!(desk.sent(), []);
        prop_assert_eq!(desk.draft(), sentence);
        prop_assert!(desk.decisions().iter().all(Option::is_none));
        prop_assert!(desk.workbench.is_in_prompt());
    }
}

#[test]
fn a_key_alone_answers_and_enter_spares_the_wait() {
    let no = Answer::No { reason: String::new() };
    for (keys, wait, answer) in [
        (&["y"][..], 400, Answer::Yes),
        (&["n"], 400, no),
        (&["A"], 1_000, Answer::Remember(RuleSource::Saved)),
        (&["y", "Enter"], 0, Answer::Yes),
        (&["y", "y", "y"], 400, Answer::Yes),
        (&["j", "j", "a"], 650, Answer::Remember(RuleSource::Session)),
        (&["y", "Tab"], 0, Answer::Yes),
    ] {
        let mut desk = Desk::asked(command());
        for key in keys.iter() {
            desk.press(key);
        }
        desk.wait(wait);
        assert_eq!((desk.answers(), desk.draft()), (vec![answer], ""), "{keys:?}");
    }
}

#[test]
fn hunks_are_decided_at_once_and_only_the_last_key_waits() {
    let mut desk = Desk::asked(review(1, 3));
    desk.type_text("ynn", &[100]);
    assert_eq!((desk.decisions(), desk.sent()), (vec![Some(true), Some(false), None], vec![]));
    desk.wait(300);
    assert!(matches!(desk.answers()[..], [Answer::Reviewed(_)]));
}

#[test]
fn a_sentence_leaves_the_decisions_from_before_it() {
    let mut desk = Desk::asked(review(2, 2));
    desk.type_text("yn", &[800]);
    desk.type_text("undo it", &[100]);
    assert_eq!(desk.decisions(), [Some(true), Some(false), None, None]);
    assert_eq!((desk.sent(), desk.draft()), (vec![], "undo it"));
}

#[test]
fn a_held_key_goes_with_its_question_a_slip_or_an_abort() {
    let mut desk = Desk::asked(command());
    desk.coming.push((100, Some(command())));
    desk.type_text("y", &[3_000]);
    assert_eq!((desk.sent(), desk.draft()), (vec![], ""));

    desk.press("A");
    desk.press("Backspace");
    desk.wait(3_000);
    assert_eq!((desk.sent(), desk.draft()), (vec![], ""));

    desk.press("A");
    desk.press("Esc");
    desk.wait(3_000);
    assert_eq!(desk.sent(), [Control::Abort.into()]);
}

#[test]
fn one_word_and_enter_is_a_prompt_even_if_each_letter_is_a_key() {
    let mut desk = Desk::asked(review(3, 1));
    desk.type_text("add", &[100]);
    desk.press("Enter");
    desk.wait(3_000);
    // With no model yet, a prompt leads to the list of accounts, and is kept meanwhile.
    assert_eq!((desk.sent(), desk.draft()), (vec![HostOp::ListAccounts.into()], "add"));
    assert_eq!(desk.decisions(), [None; 3]);
}

#[test]
fn a_refused_prompt_goes_back_to_the_session_that_sent_it() {
    let mut desk = Desk::new();
    let request = desk.request_of(Effect::request(Work::Prompt(Prompt::typed("hello".into()))));
    desk.hear(
        "other",
        EventKind::Opened { records: [].into(), is_whole: true, status: Arc::default() },
    );
    desk.workbench.carry_out(None, Effect::Switch("other".into()));
    desk.hear(SESSION, EventKind::Reply { request, reply: Err("no".into()) });
    assert_eq!(desk.draft(), "");
    desk.workbench.carry_out(None, Effect::Switch(SESSION.into()));
    assert_eq!(desk.draft(), "hello");
}

#[test]
fn a_list_of_models_takes_only_the_reply_to_its_own_request() {
    let mut desk = Desk::new();
    let earlier = desk.request_of(connect::open(None));
    let latest = desk.request_of(connect::open_models(""));
    // A list that takes this account goes on to ask its server for models.
    let account = Account {
        name: "local".into(),
        models: Vec::new(),
        is_usable: true,
        key_source: None,
        key_variables: Vec::new(),
        lacks: None,
        also_at: Vec::new(),
    };
    let reply = Ok(Reply::Accounts(vec![account]));
    desk.hear(SESSION, EventKind::Reply { request: earlier, reply: reply.clone() });
    assert_eq!(desk.sent(), []);
    desk.hear(SESSION, EventKind::Reply { request: latest, reply });
    assert!(matches!(desk.sent()[..], [Op::Host(HostOp::ListModels { .. })]));
}
