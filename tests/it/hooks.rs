//! Hooks, in crab's own dialect and in Claude Code's.

use crate::rig::*;
use crate::turns::has_ended;

fn own(project: &Project, hooks: &[(&str, &str, &str)]) {
    let table = |(event, more, command): &(&str, &str, &str)| {
        format!("[[hooks]]\nevent = '{event}'\ncommand = '''\n{command}\n'''\n{more}\n")
    };
    project
        .configure(&format!("model = 'chat/m'\n{}", hooks.iter().map(table).collect::<String>()));
}

pub fn claudes(project: &Project, hooks: &[(&str, &str, &str)]) {
    let mut settings = json!({
        "permissions": {"deny": ["Bash(touch denied)"], "ask": ["Bash(touch asked)"]},
        "hooks": {},
    });
    for (event, matcher, command) in hooks {
        let group = json!({"matcher": matcher, "hooks": [{"type": "command", "command": command}]});
        let groups = settings["hooks"][event].as_array().cloned().unwrap_or_default();
        settings["hooks"][event] = groups.into_iter().chain([group]).collect();
    }
    project.write(".claude/settings.json", settings.to_string());
    project.ok(&["trust", "--yes"]);
}

fn seen(project: &Project) -> Vec<Value> {
    project
        .read("../seen")
        .unwrap()
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

const RECORD: &str = "cat >> ../seen";
const ALLOW: &str = r#"echo '{"hookSpecificOutput": {"permissionDecision": "allow"}}'"#;

#[test]
fn claude_code_s_hooks_see_its_names_and_fields() {
    let project = Project::playing([
        Reply::call("bash", json!({"command": "echo hi", "timeout_seconds": 5}))
            .and_call("bash", json!({"command": "echo no; exit 3"})),
        Reply::write("a", "one\n").and_edit("a", "one", "two"),
        Reply::call("agent", json!({"prompt": "job"})),
        Reply::text("Found."),
    ]);
    let events = [
        "SessionStart",
        "UserPromptSubmit",
        "PreToolUse",
        "PostToolUse",
        "PostToolUseFailure",
        "SubagentStop",
        "Stop",
        "PreCompact",
        "SessionEnd",
    ];
    claudes(&project, &events.map(|event| (event, "", r#"cat >> "$CLAUDE_PROJECT_DIR/../seen""#)));
    project.ok(&["run", "--mode", "auto", "go"]);
    let seen = seen(&project);
    let file = project.root.join("a");
    let expected = [
        json!({"hook_event_name": "SessionStart", "source": "startup"}),
        json!({
            "hook_event_name": "UserPromptSubmit",
            "prompt": "go",
            "permission_mode": "bypassPermissions",
        }),
        json!({
            "hook_event_name": "PreToolUse",
            "tool_name": "Bash",
            "tool_input": {"command": "echo hi", "timeout": 5_000},
        }),
        json!({
            "hook_event_name": "PostToolUse",
            "tool_response": {"stdout": "hi", "stderr": "", "interrupted": false},
        }),
        json!({"hook_event_name": "PreToolUse"}),
        json!({"hook_event_name": "PostToolUseFailure", "error": "Exit code 3\nno"}),
        json!({"tool_name": "Write", "tool_input": {"file_path": file, "content": "one\n"}}),
        json!({
            "tool_name": "Edit",
            "tool_input": {
                "file_path": file,
                "old_string": "one",
                "new_string": "two",
                "replace_all": false,
            },
        }),
        json!({"tool_response": {"type": "create", "filePath": file, "content": "one\n"}}),
        json!({"hook_event_name": "PostToolUse", "tool_name": "Edit"}),
        json!({"hook_event_name": "PreToolUse", "tool_name": "Agent"}),
        json!({
            "hook_event_name": "SubagentStop",
            "last_assistant_message": "Found.",
            "agent_type": "general-purpose",
        }),
        json!({"hook_event_name": "PostToolUse", "tool_name": "Agent"}),
        json!({
            "hook_event_name": "Stop",
            "stop_hook_active": false,
            "last_assistant_message": "Done.",
        }),
        json!({"hook_event_name": "SessionEnd"}),
    ];
    assert_eq!(seen.len(), expected.len(), "{seen:#?}");
    for (seen_one, fields) in seen.iter().zip(expected) {
        for (key, value) in fields.as_object().unwrap().iter() {
            assert_eq!(&seen_one[key], value, "{seen_one}");
        }
        assert_eq!(
            (&seen_one["session_id"], &seen_one["cwd"]),
            (&seen[0]["session_id"], &json!(project.root))
        );
    }
    assert!(std::path::Path::new(seen[0]["transcript_path"].as_str().unwrap()).exists());
    project.ok(&["audit"]);
}

#[test]
fn a_hook_before_a_call_can_block_allow_ask_or_change_it() {
    let lines = [
        "touch blocked",
        "touch refused",
        "touch allowed",
        "touch changed",
        "touch denied",
        "touch asked",
        "echo question",
        "echo failing",
    ];
    let calls = lines
        .iter()
        .fold(Reply::default(), |reply, line| reply.and_call("bash", json!({"command": line})));
    let project = Project::playing([calls]);
    project.write(
        "guard.sh",
        format!(
            "case $(cat) in
        *blocked*) echo 'not that one' >&2; exit 2 ;;
        *refused*) echo '{{\"hookSpecificOutput\": {{\"permissionDecision\": \"deny\", \
            \"permissionDecisionReason\": \"nor that\"}}}}'; exit 1 ;;
        *changed*) echo '{{\"hookSpecificOutput\": {{\"permissionDecision\": \"allow\", \
            \"updatedInput\": {{\"command\": \"touch instead\"}}}}}}' ;;
        *question*) echo '{{\"hookSpecificOutput\": {{\"permissionDecision\": \"ask\"}}}}' ;;
        *failing*) echo oops >&2; exit 1 ;;
        *) {ALLOW} ;;
    esac"
        ),
    );
    claudes(
        &project,
        &[("PreToolUse", "Bash", "sh guard.sh"), ("PreToolUse", "Edit|Write", "touch wrong-tool")],
    );
    assert_has(
        project.ok(&["run", "go"]).stderr,
        "the before_tool hook `sh guard.sh` failed: exit status 1: oops",
    );
    assert_eq!(
        project.tool_ends("/outcome"),
        ["denied", "denied", "ok", "ok", "denied", "denied", "denied", "ok"]
    );
    assert_eq!(project.shell("ls"), "allowed\nguard.sh\ninstead\n");
    for told in ["not that one", "nor that", "changed your call of bash"] {
        assert_has(&project.server.request(1).raw, told);
    }
    project.server.assert_each_request_extends_the_last();
}

#[test]
fn no_hook_overrules_plan_mode_or_the_review_of_protected_files() {
    let writes =
        [".claude/settings.json", ".claude/settings.local.json", "scripts/my hook.sh", "plain"];
    let calls = || {
        writes.iter().fold(
            Reply::bash("touch ran").and_call("bash", json!({"command": "cp plain scripts/*"})),
            |reply, path| reply.and_call("write", json!({"path": path, "content": "x"})),
        )
    };
    for (mode, expected) in
        [("plan", ["denied"; 6]), ("ask", ["ok", "denied", "denied", "denied", "denied", "ok"])]
    {
        let project = Project::playing([calls()]);
        project.write("scripts/my hook.sh", ALLOW);
        claudes(&project, &[("PreToolUse", "*", r#"sh "$CLAUDE_PROJECT_DIR/scripts/my hook.sh""#)]);
        project.ok(&["run", "--mode", mode, "go"]);
        assert_eq!(project.tool_ends("/outcome"), expected);
    }
}

#[test]
fn what_a_hook_changes_is_undone_with_the_turn_and_its_notes_follow_the_results_on_every_wire() {
    for wire in WIRES {
        let project = Project::playing([Reply::write("a.rs", "x\n")
            .and_call("write", json!({"path": "b.md", "content": "y\n"}))
            .and_call("glob", json!({"pattern": "*"}))]);
        own(
            &project,
            &[(
                "after_tool",
                "tools = ['write(*.rs)']",
                "echo formatted >> a.rs; echo made > c; echo '{\"context\": \"Mind the style.\"}'",
            )],
        );
        project.ok(&["run", "--model", &format!("{wire}/m"), "--mode", "edits", "go"]);
        assert_eq!(project.read("a.rs").unwrap(), "x\nformatted\n");
        assert_has(&project.server.request(1).raw, "A hook of the user's changed a.rs, c.");
        assert_has(&project.server.request(1).raw, "Mind the style.");
        project.server.assert_each_request_extends_the_last();
        project.ok(&["audit"]);
        if wire == "chat" {
            let terminal = project.workbench(&["--continue"]);
            terminal.wait_for("the after_tool hook");
            terminal.enter("/undo");
            terminal.answer("A", "restored 3 files");
        }
    }
}

#[test]
fn a_hook_can_add_to_a_prompt_drop_it_or_send_the_model_back_a_bounded_number_of_times() {
    let project = Project::playing([]);
    own(
        &project,
        &[
            ("session_start", "", "echo From the start."),
            (
                "prompt",
                "",
                "if grep -q secret; then echo 'has a secret' >&2; exit 2; \
                 else echo From the prompt.; fi",
            ),
            ("stop", "", &format!("{RECORD}; echo 'Run the tests.' >&2; exit 2")),
        ],
    );
    assert_has(
        project.crab(&["run", "my secret plan"]).exits(1).stderr,
        "blocked it: has a secret",
    );
    assert!(
        project.server.requests().is_empty() && project.stored_files_with("secret plan").is_empty()
    );
    assert_has(project.ok(&["run", "go"]).stderr, "sent the model back 8 times");
    let requests = project.server.requests();
    assert_eq!(requests.len(), 9);
    assert!(
        requests[0].last().contains("From the start.")
            && requests[0].last().contains("From the prompt.")
    );
    assert_has(requests[8].last(), "Run the tests.");
    assert_eq!(
        [&seen(&project)[0]["was_sent_back"], &seen(&project)[1]["was_sent_back"]],
        [false, true]
    );
}

#[test]
fn a_hook_that_fails_or_hangs_is_reported_every_time_and_blocks_only_if_it_is_to() {
    let project =
        Project::playing([Reply::bash("echo 1"), Reply::bash("echo 2"), Reply::read("f")]);
    own(
        &project,
        &[
            (
                "before_tool",
                "tools = ['bash']\ntimeout_seconds = 1",
                "echo $$ > ../pid; exec sleep 1000",
            ),
            ("after_tool", "", "echo '{broken'"),
            ("before_tool", "tools = ['read']\nblocks_on_failure = true", "no-such-program"),
            ("stop", "background = true", "exit 7"),
        ],
    );
    let stderr = project.ok(&["run", "go"]).stderr;
    assert_eq!(
        [
            stderr.matches("timed out").count(),
            stderr.matches("not valid JSON").count(),
            stderr.matches("exit status 7").count()
        ],
        [2, 2, 1],
        "{stderr}"
    );
    assert_eq!(project.tool_ends("/outcome"), ["ok", "ok", "denied"]);
    assert!(has_ended(&project.line_in("../pid")));
}

#[test]
fn in_the_workbench_a_hook_dies_with_esc_calls_the_user_and_sees_a_compaction() {
    let project = Project::playing([
        Reply::read("f"),
        Reply::bash("touch x"),
        Reply::text(&"Word. ".repeat(400)),
    ]);
    own(
        &project,
        &[
            ("session_start", "", RECORD),
            ("before_tool", "tools = ['read']", "echo $$ > ../pid; exec sleep 1000"),
            ("needs_user", "", RECORD),
            ("before_compaction", "", RECORD),
        ],
    );
    let terminal = project.workbench(&[]);
    assert_has(project.line_in("../seen"), r#""cause":"new""#);
    assert!(project.logs().is_empty());
    terminal.enter("go");
    let hook = project.line_in("../pid");
    terminal.wait_for("running a hook");
    terminal.press(ESC);
    terminal.wait_for_answer("aborted");
    assert!(eventually(|| has_ended(&hook)));
    terminal.enter("again");
    assert!(eventually(|| project.read("../seen").unwrap().contains("needs your permission")));
    terminal.answer("y", "Word.");
    terminal.wait_for("ready ·");
    terminal.enter("/compact the words");
    assert!(eventually(|| project.read("../seen").unwrap().contains("compacted")));
    assert_eq!(seen(&project)[2]["focus"], "the words");
}

#[test]
fn a_hook_can_end_the_turn() {
    let project =
        Project::playing(
            [Reply::bash("echo 1").and_call("bash", json!({"command": "touch late"}))],
        );
    claudes(
        &project,
        &[("PostToolUse", "", r#"echo '{"continue": false, "stopReason": "Enough."}'"#)],
    );
    assert_has(project.crab(&["run", "--mode", "auto", "go"]).exits(1).stderr, "Enough.");
    assert_eq!((project.read("late"), project.server.requests().len()), (None, 1));
    project.ok(&["run", "--continue", "more"]);
}
