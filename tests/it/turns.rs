//! The six steps, the tools and the gate, through `crab run`.

use std::fs;
use std::io::Write;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};

use crate::rig::*;

pub fn has_ended(pid: &str) -> bool {
    let state =
        std::process::Command::new("ps").args(["-o", "stat=", "-p", pid]).output().unwrap().stdout;
    matches!(state.trim_ascii().first(), None | Some(b'Z'))
}

#[test]
fn a_turn_uses_every_tool_on_every_wire() {
    for wire in WIRES {
        let project = Project::on(
            wire,
            [
                Reply::write("src/a.txt", "one\n")
                    .and_edit("src/a.txt", "one", "two")
                    .thinking("Hmm."),
                Reply::call("read", json!({"path": "src/a.txt"}))
                    .and_call("grep", json!({"pattern": "tw."}))
                    .and_call("glob", json!({"pattern": "*.txt"}))
                    .and_call("bash", json!({"command": "cat src/a.txt"})),
                Reply::text("All done."),
            ],
        );
        let ran = project.ok(&["run", "--mode", "auto", "go"]);
        assert_eq!(ran.stdout, "All done.\n");
        assert_has(ran.stderr, "✓ bash cat src/a.txt");
        assert_eq!(
            project.server.request(2).ending(4),
            ["1\ttwo\n", "src/a.txt:1:two\n", "src/a.txt\n", "two"]
        );
        assert_has(project.server.request(1).raw, "Hmm.");
        project.server.assert_each_request_extends_the_last();
        assert_eq!(
            project.query("SELECT calls, tool_calls, tool_errors, outcome FROM turns"),
            ["3|6|0|ok"]
        );
    }
}

#[test]
fn the_system_prompt_is_the_base_then_agents_md_then_the_flag() {
    let project = Project::playing([]);
    project.write("AGENTS.md", "\u{feff}Use tabs.\r\nAlways.\r\n");
    project.ok(&["run", "--system", "Be terse.", "hi"]);
    let body = project.server.request(0).body;
    let system = body["messages"][0]["content"].as_str().unwrap();
    assert!(system.starts_with("You are crab") && !system.contains(project.root.to_str().unwrap()));
    assert!(
        system
            .ends_with("# Project instructions, from AGENTS.md\n\nUse tabs.\nAlways.\n\nBe terse."),
        "{system}"
    );
    assert_has(&body["messages"][1]["content"], project.root.to_str().unwrap());
}

#[test]
fn a_failed_tool_goes_back_to_the_model_and_is_counted() {
    for wire in WIRES {
        let broken =
            Reply::call("read", json!("{\"path\": \"a")).and_call("read", json!({"path": "nope"}));
        let project = Project::on(wire, [broken.and_call("bash", json!({"command": "exit 7"}))]);
        project.ok(&["run", "--mode", "auto", "go"]);
        let results = project.server.request(1).ending(3);
        assert!(results[0].ends_with("You sent:\n{\"path\": \"a"), "{results:?}");
        assert_eq!(results[1..], ["Error: there is no file nope", "[exit status 7]"]);
        assert_eq!(project.trace("tool_call")[0]["arguments"], "{\"path\": \"a");
        assert_eq!(project.query("SELECT tool_errors FROM turns"), ["3"]);
    }
}

#[test]
fn a_call_cut_off_by_the_output_limit_never_runs() {
    for wire in WIRES {
        let cut_off = Reply { cut_off: true, ..Reply::bash("touch marker") };
        let project = Project::on(wire, vec![cut_off; 5]);
        assert_has(
            project.crab(&["run", "--mode", "auto", "go"]).exits(1).stderr,
            "3 replies in a row",
        );
        assert_has(project.server.request(1).last(), "cut off by the output limit");
        assert_eq!(project.read("marker"), None);
    }
}

#[test]
fn without_a_user_whatever_would_ask_is_denied() {
    for (mode, outcomes) in [
        ("plan", ["ok", "denied", "denied", "denied", "denied", "denied"]),
        ("ask", ["ok", "denied", "denied", "denied", "denied", "denied"]),
        ("edits", ["ok", "ok", "denied", "denied", "denied", "denied"]),
        ("auto", ["ok"; 6]),
    ] {
        let project = Project::playing([Reply::call("glob", json!({"pattern": "*"}))
            .and_call("write", json!({"path": "inside", "content": "x"}))
            .and_call("write", json!({"path": "link", "content": "x"}))
            .and_call("write", json!({"path": ".git/config", "content": "x"}))
            .and_call("read", json!({"path": "../secret"}))
            .and_call("bash", json!({"command": "touch marker"}))]);
        fs::write(project.outside("secret"), "hidden").unwrap();
        std::os::unix::fs::symlink("../planted", project.root.join("link")).unwrap();
        project.ok(&["run", "--mode", mode, "go"]);
        assert_eq!(project.outcomes("tool_call"), outcomes, "{mode}");
        assert_eq!(project.read("inside").is_some(), outcomes[1] == "ok");
        let escaped = [
            project.outside("planted").exists(),
            project.read("marker").is_some(),
            project.server.request(1).raw.contains("hidden"),
        ];
        assert_eq!(escaped, [mode == "auto"; 3]);
        assert_eq!(project.query("SELECT tool_errors FROM turns"), ["0"]);
    }
}

#[test]
fn a_write_is_refused_if_the_file_has_changed_since_the_model_saw_it() {
    let project = Project::playing([
        Reply::call("read", json!({"path": "a"})),
        Reply::text("Seen."),
        Reply::write("a", "model's"),
    ]);
    project.write("a", "old");
    project.ok(&["run", "look"]);
    project.write("a", "user's");
    project.ok(&["run", "--continue", "--mode", "edits", "write"]);
    assert_has(project.server.request(3).last(), "has changed since you last saw it");
    assert_eq!(project.read("a").unwrap(), "user's");
}

#[test]
fn an_abort_in_a_batch_kills_the_command_and_answers_every_call() {
    for wire in WIRES {
        let batch = Reply::bash("sleep 60 & echo $! > pid; wait")
            .and_call("bash", json!({"command": "touch marker"}));
        let project = Project::on(wire, [batch.and_call("read", json!({"path": "pid"}))]);
        let child = project.spawn(&["run", "--mode", "auto", "go"]);
        let sleeper = project.line_in("pid");
        kill_process(Pid::from_child(&child), Signal::INT).unwrap();
        Ran::of(child).exits(130);
        assert!(eventually(|| has_ended(&sleeper)));
        assert_eq!(project.outcomes("tool_call"), ["aborted"; 3]);
        project.ok(&["run", "--continue", "again"]);
        assert_eq!(
            (project.read("marker"), project.outcomes("turn_end")),
            (None, vec!["aborted".into(), "ok".into()])
        );
    }
}

#[test]
fn a_background_job_can_be_read_and_ends_with_crab() {
    let job = json!({"command": "echo $$ > pid; echo serving; sleep 60", "background": true});
    let project = Project::playing([
        Reply::call("bash", job),
        Reply::bash(&format!("until grep -hr serving {STORE}/output; do sleep 0.05; done")),
    ]);
    project.ok(&["run", "--mode", "auto", "go"]);
    assert_eq!(project.server.request(2).last(), "serving");
    assert!(eventually(|| has_ended(&project.line_in("pid"))));
}

#[test]
fn piped_input_joins_the_prompt_and_json_prints_the_log() {
    let project = Project::playing([]);
    let mut child =
        project.command(&["run", "--json", "Review:"]).stdin(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(b"+ a line\n").unwrap();
    assert_eq!(Ran::of(child).exits(0).stdout, fs::read_to_string(&project.logs()[0]).unwrap());
    assert!(project.server.request(0).last().ends_with("Review:\n\n+ a line"));
    project.crab(&["run"]).exits(2);
}

#[test]
fn an_image_reaches_the_model_from_a_prompt_or_from_read() {
    for wire in WIRES {
        let project = Project::on(wire, [Reply::call("read", json!({"path": "dot.png"}))]);
        project.write("dot.png", PNG);
        project.ok(&["run", "What is in @dot.png?"]);
        let images = |n| project.server.request(n).raw.matches("iVBORw0KGgo").count();
        assert_eq!([images(0), images(1)], [1, 2]);
        assert!(!fs::read_to_string(&project.logs()[0]).unwrap().contains("iVBORw0KGgo"));
        project.ok(&["audit"]);
    }
}

#[test]
fn a_model_that_refuses_an_image_gets_a_note_instead() {
    let project = Project::playing([Reply::error(400, "", "unknown variant `image_url`")]);
    project.write("dot.png", PNG);
    assert_has(project.ok(&["run", "--image", "dot.png", "look"]).stderr, "refused an image");
    assert!(
        project
            .server
            .request(1)
            .last()
            .ends_with("[dot.png is left out: this model takes no images]")
    );
    project.write("fake.png", "text");
    assert_has(
        project.crab(&["run", "--image", "fake.png", "look"]).exits(1).stderr,
        "fake.png is not a PNG",
    );
}
