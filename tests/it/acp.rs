//! `crab acp`, as editors use it.

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::rig::*;

const CRAB: &str = env!("CARGO_BIN_EXE_crab");
const CHECKOUT: &str = env!("CARGO_MANIFEST_DIR");

fn about_to_edit() -> Project {
    let project =
        Project::playing([Reply::text("Mending. ").thinking("Hm.").and_edit("f", "old", "new")]);
    project.write("f", "old\n");
    project
}

#[test]
fn an_approved_edit_is_an_ordinary_session_that_can_be_listed_loaded_and_resumed() {
    let project = about_to_edit();
    let mut editor = Editor::start(&project);
    let session = editor.open(&project.root);
    editor.prompt(&session, "mend it");
    let question = editor.next();
    let diff = json!({
        "type": "diff",
        "path": project.root.join("f"),
        "oldText": "old\n",
        "newText": "new\n",
    });
    assert_eq!(question["params"]["toolCall"]["content"][0], diff);
    assert_eq!(
        question["params"]["toolCall"]["toolCallId"],
        editor.updates_of("tool_call")[0]["toolCallId"]
    );
    assert_eq!(project.read("f").unwrap(), "old\n");
    editor.choose(&question, "allow");
    editor.expect_stop("end_turn");
    assert_eq!(project.read("f").unwrap(), "new\n");
    assert_eq!(editor.text_of("agent_message_chunk"), "Mending. Done.");
    assert_eq!(editor.text_of("agent_thought_chunk"), "Hm.");
    assert_eq!(editor.updates_of("tool_call_update").pop().unwrap()["status"], "completed");
    assert_eq!(
        editor.updates_of("usage_update").pop().unwrap()["cost"],
        json!({"amount": 0.006, "currency": "USD"})
    );
    editor.quit();
    assert_eq!(project.query("SELECT count(*) FROM calls"), ["2"]);

    let mut editor = Editor::start(&project);
    let listed =
        &editor.call("session/list", json!({"cwd": project.root}))["result"]["sessions"][0];
    assert_eq!([&listed["sessionId"], &listed["title"]], [&*session, "mend it"]);
    editor
        .call("session/load", json!({"sessionId": session, "cwd": project.root, "mcpServers": []}));
    assert_eq!(editor.text_of("user_message_chunk"), "mend it");
    assert_eq!(editor.text_of("agent_message_chunk"), "Mending. Done.");
    editor.prompt(&session, "more");
    editor.expect_stop("end_turn");
    editor.quit();
    project.server.assert_each_request_extends_the_last();
    project.workbench(&["--continue"]).wait_for("Mending.");
    project.ok(&["audit"]);
}

#[test]
fn a_refused_edit_or_command_changes_nothing() {
    let project = about_to_edit();
    project.server.then([Reply::bash("touch made")]);
    let mut editor = Editor::start(&project);
    let session = editor.open(&project.root);
    editor.prompt(&session, "go");
    for _ in 0..2 {
        let question = editor.next();
        editor.choose(&question, "reject");
    }
    editor.expect_stop("end_turn");
    assert_eq!((project.read("f").unwrap(), project.read("made")), ("old\n".into(), None));
}

#[test]
fn no_mode_writes_over_an_unsaved_buffer() {
    for (held, on_disk) in [("old\nmine\n", "old\n"), ("\u{feff}old\r\n", "new\n")] {
        let project = about_to_edit();
        let mut editor = Editor::start(&project);
        editor.buffers.push(("/f".into(), held.into()));
        let session = editor.open(&project.root);
        editor.call("session/set_mode", json!({"sessionId": session, "modeId": "auto"}));
        editor.prompt(&session, "go");
        editor.expect_stop("end_turn");
        assert_eq!(project.read("f").unwrap(), on_disk);
        assert_eq!(project.server.request(1).last().contains("unsaved"), on_disk == "old\n");
    }
}

#[test]
fn a_buffer_that_a_command_has_left_stale_is_not_unsaved() {
    for (held, on_disk) in [("first", "new\n"), ("first, and mine", "old\n")] {
        let project = Project::playing([
            Reply::bash("echo old > f"),
            Reply::default().and_edit("f", "old", "new"),
        ]);
        project.configure("model = 'chat/m'\nmode = 'auto'");
        project.write("f", "first\n");
        let mut editor = Editor::start(&project);
        editor.buffers.push(("/f".into(), held.into()));
        let session = editor.open(&project.root);
        editor.prompt(&session, "go");
        editor.expect_stop("end_turn");
        assert_eq!(project.read("f").unwrap(), on_disk);
    }
}

#[test]
fn the_call_that_is_asked_about_and_no_other_is_spelt_out_as_pending() {
    let project =
        Project::playing([Reply::bash("touch a").and_call("bash", json!({"command": "touch b"}))]);
    let mut editor = Editor::start(&project);
    let session = editor.open(&project.root);
    editor.prompt(&session, "go");
    for _ in 0..2 {
        let question = editor.next();
        let call = &question["params"]["toolCall"];
        assert_eq!(call["status"], "pending");
        let pending = editor.updates.iter().filter(|it| it["status"] == "pending");
        assert_eq!(pending.map(|it| &it["toolCallId"]).collect::<Vec<_>>(), [&call["toolCallId"]]);
        editor.updates.clear();
        editor.choose(&question, "allow");
    }
    editor.expect_stop("end_turn");
}

#[test]
fn an_editor_without_a_name_is_shown_a_new_file_as_a_diff_and_cannot_allow_for_always() {
    for is_named in [true, false] {
        let project = Project::playing([Reply::write("f", "new\n")]);
        let about = is_named.then(|| json!({"name": "e", "version": "1"}));
        let mut editor = Editor::start_as(&project, json!(about));
        let session = editor.open(&project.root);
        editor.prompt(&session, "go");
        let question = editor.next();
        assert_eq!(question["params"]["toolCall"]["content"][0]["oldText"].is_null(), is_named);
        assert_eq!(question.to_string().contains("allow_always"), is_named);
        editor.choose(&question, "allow_always");
        editor.expect_stop("end_turn");
        assert_eq!(project.read("f").is_some(), is_named);
    }
}

#[test]
fn each_block_of_a_prompt_keeps_its_place() {
    let project = Project::playing([]);
    project.configure("model = 'chat/m'\n[permissions]\ndeny = ['read(private)']");
    project.write("c#/linked", "first\nsecond\n");
    let root = project.root.display();
    let words = |text| json!({"type": "text", "text": text});
    let uri = |name: &str| format!("file://{root}/{name}");
    let held =
        |name, text| json!({"type": "resource", "resource": {"uri": uri(name), "text": text}});
    let link = |name| json!({"type": "resource_link", "name": "n", "uri": uri(name)});
    let blob = json!({"uri": "shot:1", "blob": BASE64_STANDARD.encode(PNG)});
    let mut editor = Editor::start(&project);
    let session = editor.open(&project.root);
    let mut told = |blocks: Value| {
        let next = project.server.requests().len();
        editor.send("session/prompt", json!({"sessionId": session, "prompt": blocks}));
        editor.expect_stop("end_turn");
        project.server.request(next).last().replace(&format!("{root}/"), "")
    };

    let moving =
        told(json!([words("move f from "), held("a", "A"), words(" INTO "), held("b#L2:3", "B")]));
    assert_has(
        moving,
        "move f from a INTO b:2-3\n\n<attachment from=\"a\">\nA\n</attachment>\n\n\
         <attachment from=\"b:2-3\">\nB\n</attachment>",
    );
    let linked = told(json!([link("c%23/linked#L2"), words("is wrong")]));
    assert_has(&linked, "c#/linked:2 is wrong");
    assert!(linked.contains("second") && !linked.contains("first"), "{linked}");
    assert_has(told(json!([link("c#/linked")])), "first");
    let denied = told(json!([words("see"), held("private", "plum")]));
    assert_has(&denied, "see private\n\nprivate is not attached");
    assert!(!denied.contains("plum"), "{denied}");
    told(json!([words("like"), {"type": "resource", "resource": blob}, words("but red")]));
    assert_has(&project.server.request(4).raw, "like [image#1] but red");
}

#[test]
fn typing_while_an_edit_waits_for_approval_is_not_overwritten() {
    let project = about_to_edit();
    let mut editor = Editor::start(&project);
    let session = editor.open(&project.root);
    editor.prompt(&session, "go");
    let question = editor.next();
    editor.buffers.push(("/f".into(), "old, and mine\n".into()));
    editor.choose(&question, "allow");
    editor.expect_stop("end_turn");
    assert_eq!(project.read("f").unwrap(), "old\n");
}

#[test]
fn sessions_run_at_once_each_in_its_folder_and_one_can_be_cancelled() {
    let project = Project::playing([]);
    project.server.when("slowly", [Reply::text("Slow words come here").stalling()]);
    project.server.when("look", [Reply::read("name")]);
    let other = project.outside("other");
    project.write("../other/name", "the other folder");
    let mut editor = Editor::start(&project);
    let slow = editor.open(&project.root);
    let quick = editor.open(&other);
    editor.prompt(&slow, "slowly");
    project.server.request(0);
    editor.prompt(&quick, "look");
    editor.expect_stop("end_turn");
    assert_has(project.server.request(2).last(), "the other folder");
    editor.write(
        json!({"jsonrpc": "2.0", "method": "session/cancel", "params": {"sessionId": slow}}),
    );
    editor.expect_stop("cancelled");
    editor.prompt(&slow, "again");
    editor.expect_stop("end_turn");
}

#[test]
fn an_editor_that_dies_with_a_question_open_loses_nothing() {
    let project = about_to_edit();
    let mut editor = Editor::start(&project);
    let session = editor.open(&project.root);
    editor.prompt(&session, "go");
    editor.next();
    editor.quit();
    assert_eq!(project.outcomes("turn_end"), ["aborted"]);
    assert_eq!(project.query("SELECT count(*) FROM calls"), ["1"]);
    assert_eq!(project.read("f").unwrap(), "old\n");
    project.ok(&["run", "--continue", "more"]);
}

#[test]
fn an_editor_sets_the_model_runs_custom_commands_and_brings_its_servers() {
    let project = Project::playing([Reply::call("mcp__theirs__say", json!({}))]);
    project.write(".crab/commands/greet.md", "Greet $1 warmly.");
    let mut editor = Editor::start(&project);
    let server = json!({
        "name": "theirs",
        "command": "bash",
        "args": [format!("{CHECKOUT}/tests/it/rig/mcp-server.sh"), "say"],
        "env": [{"name": "WORD", "value": "plum"}],
    });
    let opened = editor.call("session/new", json!({"cwd": project.root, "mcpServers": [server]}));
    let session = opened["result"]["sessionId"].as_str().unwrap();
    let settings = editor.call(
        "session/set_config_option",
        json!({"sessionId": session, "configId": "model", "value": "anthropic/m"}),
    );
    assert_eq!(settings["result"]["configOptions"][1]["currentValue"], "anthropic/m");
    editor.prompt(session, "/greet Ann");
    let question = editor.next();
    editor.choose(&question, "allow");
    editor.expect_stop("end_turn");
    assert_eq!(
        editor.updates_of("available_commands_update")[0]["availableCommands"][0]["name"],
        "greet"
    );
    assert_has(project.server.request(0).last(), "Greet Ann warmly.");
    assert_has(project.server.request(1).last(), "word plum");
}

#[test]
fn bad_messages_get_errors_that_name_the_cause_and_the_server_goes_on() {
    let project = Project::playing([Reply::error(401, "", "bad key")]);
    let mut editor = Editor::start(&project);
    for (line, code) in [("{", -32700), ("[]", -32600), (r#"{"id":9,"method":"dance"}"#, -32601)] {
        editor.write(line);
        assert_eq!(editor.next()["error"]["code"], code);
    }
    let session = editor.open(&project.root);
    for (method, params, cause) in [
        ("session/new", json!({"cwd": "here"}), "absolute"),
        ("session/new", json!({"cwd": project.outside("none")}), "no folder"),
        ("session/load", json!({"cwd": project.root, "sessionId": "feed"}), "feed"),
        ("session/prompt", json!({"sessionId": "feed", "prompt": []}), "not open"),
        ("session/prompt", json!({"sessionId": session, "prompt": []}), "empty"),
        ("session/set_mode", json!({"sessionId": session, "modeId": "wild"}), "no mode"),
        (
            "session/prompt",
            json!({"sessionId": session, "prompt": [{"type": "text", "text": "go"}]}),
            "bad key",
        ),
    ] {
        assert_has(&editor.call(method, params)["error"]["message"], cause);
    }
    editor.quit();
}

#[test]
#[ignore = "needs the protocol's Python client"]
fn the_python_client_completes_a_reviewed_edit_and_a_cancel() {
    let project = about_to_edit();
    project.server.then([Reply::text("Done."), Reply::text("Slow words come here").stalling()]);
    let client = format!("{CHECKOUT}/tests/it/rig/acp_client.py");
    let mut python =
        project.command_for(format!("{CHECKOUT}/target/python/bin/python"), &[&client, CRAB]);
    let ran = Ran::of(python.spawn().unwrap()).exits(0);
    assert_eq!(ran.stdout, "asked: 'old\\n' -> 'new\\n'\nend_turn\ncancelled\n");
    assert_eq!(project.read("f").unwrap(), "new\n");
    assert_eq!(project.outcomes("turn_end"), ["ok", "aborted"]);
}

#[test]
#[ignore = "needs acpx"]
fn acpx_completes_a_reviewed_edit_and_a_cancel() {
    let project = about_to_edit();
    project.server.then([Reply::text("Done."), Reply::text("Slow words come here").stalling()]);
    let script = format!("{CHECKOUT}/target/node/node_modules/.bin/acpx");
    let agent = format!("{CRAB} acp");
    let acpx = |arguments: &[&str]| {
        let all = [
            &[&*script, "--agent", &agent, "--approve-all", "--ttl", "1", "--format", "json"],
            arguments,
        ]
        .concat();
        project.command_for(format!("{CHECKOUT}/target/conda/bin/node"), &all).spawn().unwrap()
    };
    assert_has(Ran::of(acpx(&["exec", "edit"])).exits(0).stdout, "session/request_permission");
    assert_eq!(project.read("f").unwrap(), "new\n");
    Ran::of(acpx(&["sessions", "new"])).exits(0);
    let slow = acpx(&["prompt", "go on"]);
    project.server.request(2);
    Ran::of(acpx(&["cancel"])).exits(0);
    assert_has(Ran::of(slow).stdout, r#""stopReason":"cancelled""#);
    Ran::of(acpx(&["sessions", "close"])).exits(0);
    assert_eq!(project.outcomes("turn_end"), ["aborted"]);
}
