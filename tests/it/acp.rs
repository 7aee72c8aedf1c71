//! `crab acp`, as editors use it.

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
