//! No history that crab can build leaves a session unable to go on, with any provider.

use base64::prelude::{BASE64_STANDARD, Engine};
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::{Config, TestRunner};
use rustix::process::{Pid, Signal, kill_process};

use crate::rig::*;

#[derive(Clone, Debug)]
struct Turn {
    provider: &'static str,
    /// Each reply, by its reasoning, its text, and the places of its calls in [`calls`].
    replies: Vec<(&'static str, &'static str, Vec<usize>)>,
    ending: Ending,
}

#[derive(Clone, Copy, Debug)]
enum Ending {
    Answer,
    Silence,
    OnlyReasoning,
    CutOff,
    Refusal,
    BrokenStream,
    Overflow,
    InStream(Signal),
    InTool(Signal),
}

fn schemas() -> Vec<Value> {
    let schemas = [
        json!({
            "anyOf": [
                {"properties": {"a": {"type": "string"}}, "required": ["a"]},
                {"type": "null"},
            ],
        }),
        json!({
            "type": "object",
            "allOf": [{"$ref": "#/$defs/a"}],
            "$defs": {"a": {"oneOf": [{"$ref": "#"}]}},
        }),
        json!({"type": "object", "properties": {"a": {"type": "array", "nullable": true}}}),
        json!({"type": "string"}),
        json!({"properties": {"a": {"type": "quaternion"}}}),
        json!({"properties": {"b": {"items": {"type": "quaternion"}}}}),
    ];
    let named = |(n, schema)| {
        json!({
            "name": format!("odd name.{}", "x".repeat(n * 15)),
            "inputSchema": schema,
        })
    };
    schemas.into_iter().enumerate().map(named).collect()
}

fn calls() -> Vec<(&'static str, Value)> {
    let image = |bytes: &[u8]| {
        json!({
            "type": "image",
            "mimeType": "image/png",
            "data": BASE64_STANDARD.encode(bytes),
        })
    };
    let result = |is_error: bool, content: Vec<Value>| {
        ("mcp__odd__give", json!({"result": {"isError": is_error, "content": content}}))
    };
    vec![
        ("read", json!({"path": "good.png"})),
        ("read", json!({"path": "half.png"})),
        ("read", json!({"path": "absent"})),
        ("read", json!("{\"path\": \"bro")),
        ("read", json!("[1]")),
        ("bash", json!({"command": "true"})),
        ("no such.tool", json!({})),
        result(true, vec![image(PNG)]),
        result(true, Vec::new()),
        result(false, vec![json!({"type": "text", "text": ""}), image(&PNG[..45])]),
        result(false, (0..8).map(|n| image(&png(3_000, n))).collect()),
    ]
}

fn turn() -> impl Strategy<Value = Turn> {
    use Ending::*;
    let calls = prop::collection::vec(0..calls().len(), 1..4);
    let reply = (select(&["", "Hm."][..]), select(&["", "\n", "Now this."][..]), calls);
    let mut endings = vec![Answer, Silence, OnlyReasoning, CutOff, Refusal, BrokenStream, Overflow];
    endings
        .extend([Signal::INT, Signal::KILL].into_iter().flat_map(|it| [InStream(it), InTool(it)]));
    let provider = prop_oneof![Just("anthropic"), select(&PROVIDERS[..]), select(&PROVIDERS[..])];
    (provider, prop::collection::vec(reply, 0..4), select(endings))
        .prop_map(|(provider, replies, ending)| Turn { provider, replies, ending })
}

fn play(project: &Project, Turn { provider, replies, ending }: &Turn) {
    for (reasoning, text, places) in replies {
        let add = |reply: Reply, &place: &usize| {
            let (name, arguments) = calls().swap_remove(place);
            reply.and_call(name, arguments)
        };
        project.server.then([places.iter().fold(Reply::text(text).thinking(reasoning), add)]);
    }
    let long = Reply::text("One two three").thinking("So.").and_call("read", json!({"path": "a"}));
    let waits = "echo > ../started; while kill -0 $PPID; do sleep 0.02; done";
    project.server.then([match ending {
        Ending::Answer => Reply::text("There.").thinking("Well."),
        Ending::Silence => Reply::text(""),
        Ending::OnlyReasoning => Reply::text("").thinking("Well."),
        Ending::CutOff => Reply { cut_off: true, ..long },
        Ending::Refusal => Reply::error(400, "", "No."),
        Ending::Overflow => Reply::error(400, "", "prompt is too long"),
        Ending::BrokenStream => Reply { cut_after: Some(5), ..long },
        Ending::InStream(_) => Reply { stall_after: Some(5), ..long },
        Ending::InTool(_) => {
            Reply::bash(waits).thinking("So.").and_call("bash", json!({"command": "true"}))
        }
    }]);
    let mut crab = project.spawn(&["run", "--continue", "--model", &format!("{provider}/m"), "go"]);
    if let Ending::InStream(signal) | Ending::InTool(signal) = ending {
        let started = project.outside("started");
        let mut has_come = || match ending {
            // The same failing call over and over ends a turn early.
            _ if crab.try_wait().unwrap().is_some() => true,
            Ending::InTool(_) => std::fs::remove_file(&started).is_ok(),
            _ => project.server.is_played_out(),
        };
        assert!(eventually(&mut has_come));
        if crab.try_wait().unwrap().is_none() {
            kill_process(Pid::from_child(&crab), *signal).unwrap();
        }
    }
    crab.wait().unwrap();
    project.server.forget_script();
}

#[test]
fn a_session_can_always_go_on() {
    let config = Config {
        cases: trials(4) as u32,
        max_shrink_iters: 0,
        failure_persistence: None,
        ..Config::default()
    };
    let history = (subsequence(schemas(), 0..=6), prop::collection::vec(turn(), 2..6));
    let outcome = TestRunner::new_with_rng(config, random()).run(&history, |(mut tools, turns)| {
        tools.push(json!({"name": "give", "inputSchema": {}}));
        let project = Project::with_strict_providers("anthropic/m", tools);
        project.write("good.png", PNG);
        project.write("half.png", &PNG[..50]);
        project.ok(&["run", "start"]);
        for turn in turns.iter() {
            play(&project, turn);
        }
        for provider in PROVIDERS {
            let ran =
                project.ok(&["run", "--continue", "--model", &format!("{provider}/m"), "and now?"]);
            assert_eq!(ran.stdout, "Done.\n");
        }
        project.ok(&["audit"]);
        Ok(())
    });
    outcome.unwrap();
}
