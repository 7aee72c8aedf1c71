//! Other programs' formats are read as they mean them.

use serde_json::json;

use crate::meaning::results;
use crate::rig::{Project, Reply, assert_has};

#[test]
fn a_log_of_todays_claude_code_is_counted_and_priced_whole_with_no_warning() {
    let project = Project::playing([]);
    let slug = project.root.to_str().unwrap().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    let step = |kind, tokens| json!({"type": kind, "input_tokens": tokens, "output_tokens": 10});
    let mut advice = step("advisor_message", 500);
    advice["model"] = "claude-opus-4-5".into();
    let steps = [step("compaction", 90_000), advice, step("message", 1_000)];
    let usage = json!({"input_tokens": 1_000, "output_tokens": 10, "iterations": steps});
    let model = "claude-sonnet-4-5-20250929";
    let content = json!([{"type": "text", "text": "Hi."}]);
    let reply = json!({"id": "m1", "model": model, "usage": usage, "content": content});
    let mut log = String::new();
    for mut line in [
        json!({"type": "user", "uuid": "u", "message": {"content": "hello"}}),
        json!({"type": "file-history-delta"}),
        json!({"type": "assistant", "uuid": "a", "parentUuid": "u", "message": reply}),
    ] {
        line["cwd"] = json!(project.root);
        line["timestamp"] = "2026-01-05T10:00:00Z".into();
        log += &format!("{line}\n");
    }
    project.write_at_home(&format!(".claude/projects/{slug}/one.jsonl"), log);
    project.shell(&format!("mkdir ~/.claude/projects/{slug}/memory"));
    let imported = project.ok(&["import"]);
    let said = [imported.stdout, imported.stderr, project.ok(&["run", "go"]).stderr].concat();
    assert!(!said.contains("file-history") && !said.contains("memor"), "{said}");
    let sql = "SELECT prompt_tokens || ' ' || cost_exact \
        FROM calls WHERE model LIKE 'import%' ORDER BY n";
    assert_eq!(project.query(sql), ["91000 0.2733", "500 0.00275"]);
}

#[test]
fn a_skill_that_the_model_reads_has_its_folder_filled_in_and_is_not_written_back() {
    let project = Project::playing([]);
    let path = ".claude/skills/s/SKILL.md";
    let text = "---\ndescription: It.\n---\nRun ${CLAUDE_SKILL_DIR}/go for $5.\n";
    project.write(path, text);
    let calls = [("read", json!({"path": path})), ("write", json!({"path": path, "content": "x"}))];
    let told = results(&project, &calls);
    assert_has(&told[0], &format!("Run {}/.claude/skills/s/go for $5.", project.root.display()));
    assert_eq!(project.read(path).unwrap(), text);
}

#[test]
fn servers_at_the_top_of_mcp_json_are_loaded_and_give_a_wrapped_result_once() {
    let result = json!({
        "content": [{"type": "text", "text": "the text"}],
        "structuredContent": {"content": "the text"},
    });
    let project = Project::playing([Reply::call("mcp__flat__t", json!({"result": result}))]);
    project.server.offer_tools(vec![json!({"name": "t", "inputSchema": {}})]);
    let url = format!("{}/mcp", project.server.url);
    let server = json!({"type": "http", "url": url, "headers": {"x-token": "letmein"}});
    project.write(".mcp.json", json!({"flat": server, "mcp": {"other": {}}}).to_string());
    project.ok(&["trust", "--yes"]);
    assert_has(project.ok(&["run", "--mode", "auto", "go"]).stderr, "`mcp` is no server");
    assert_eq!(project.server.request(1).last(), "the text");
}

#[test]
fn parts_of_a_reasoning_summary_stay_apart() {
    let delta = |part, text| {
        let kind = "response.reasoning_summary_text.delta";
        json!({"type": kind, "output_index": 0, "summary_index": part, "delta": text})
    };
    let whole = json!({"type": "reasoning", "summary": [{"text": "One."}, {"text": "Two."}]});
    let end = json!({"type": "response.completed", "response": {}});
    for events in [
        vec![delta(0, "On"), delta(0, "e."), delta(1, "Two."), end.clone()],
        vec![json!({"type": "response.output_item.done", "item": whole}), end],
    ] {
        let project = Project::on("responses", [Reply::events(&events)]);
        project.crab(&["run", "go"]);
        let call = project.records().into_iter().find(|it| it["type"] == "call_end").unwrap();
        assert_eq!(call["content"][0]["text"], "One.\n\nTwo.");
    }
}

#[test]
fn a_refusal_shows_its_explanation() {
    let delta =
        json!({"stop_reason": "refusal", "stop_details": {"explanation": "It is malware."}});
    let events =
        [json!({"type": "message_delta", "delta": delta}), json!({"type": "message_stop"})];
    let project = Project::on("anthropic", [Reply::events(&events)]);
    assert_has(project.crab(&["run", "go"]).stderr, "with the reply: It is malware.");
}

#[test]
#[ignore = "needs strace"]
fn a_file_system_that_refuses_a_full_sync_is_still_written() {
    let project = Project::playing([Reply::default().and_edit("f", "old", "new")]);
    project.write("f", "old\n");
    let refusing = ["-f", "-o", "/dev/null", "-e", "inject=fdatasync:error=EOPNOTSUPP"];
    let mut command = project.command_for("strace", &refusing);
    let ran =
        command.arg(&project.program).args(["run", "--mode", "edits", "go"]).output().unwrap();
    assert!(ran.status.success(), "{ran:?}");
    assert_eq!(project.read("f").unwrap(), "new\n");
}

#[test]
fn keys_mean_what_was_pressed_and_a_terminals_late_replies_are_not_typed() {
    let project = Project::playing([Reply::text("Slow words come.").stalling()]);
    let terminal = project.workbench(&[]);
    terminal.press("one\x1b[99;9u\x1b]11;rgb:00/00/00\x1b\\\x1bP>|kitty(0.40)\x1b\\\x1b]10;x\x07");
    terminal.press("\x1b[27;2;13~two");
    terminal.wait_for("two");
    terminal.enter("");
    assert!(
        project.server.request(0).last().ends_with("\n\none\ntwo"),
        "{}",
        project.server.request(0).last()
    );
    terminal.press("\x1b[1089::99;5u");
    terminal.wait_for("aborted");
    assert_has(terminal.output(), "\x1b[>5u");
}
