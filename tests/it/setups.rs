//! Other agents' set-ups: each file does what its author meant, or is named.

use std::fs;

use crate::rig::*;

fn system(project: &Project, request: usize) -> String {
    project.server.request(request).body["messages"][0]["content"].as_str().unwrap().into()
}

#[test]
fn deny_rules_bind_at_once_and_the_rest_waits_for_trust() {
    let calls = || {
        let reads = [".env", "sub/.env", "key.pem", "../extra/notes", "private"].iter();
        let reads = reads
            .fold(Reply::default(), |reply, path| reply.and_call("read", json!({"path": path})));
        let lines = ["touch allowed", "echo home", "echo $GREETING"].iter();
        [
            lines
                .fold(reads, |reply, line| reply.and_call("bash", json!({"command": line})))
                .and_call("grep", json!({"pattern": "hunter2"})),
            Reply::text("Tried."),
        ]
    };
    let project = Project::playing(calls().into_iter().chain(calls()).chain(calls()));
    for path in [".env", "sub/.env", "key.pem", "private"].iter() {
        project.write(path, if *path == "private" { "mine" } else { "hunter2" });
    }
    project.write("../extra/notes", "shared");
    let shared = json!({
        "permissions": {
            "deny": ["Read(./.env)"],
            "ask": ["Read(private)"],
            "additionalDirectories": ["../extra"],
        },
        "env": {"GREETING": "hello"},
    });
    project.write(".claude/settings.json", format!("\u{feff}{shared:#}").replace('\n', "\r\n"));
    project.write(
        ".claude/settings.local.json",
        json!({"permissions": {"allow": ["Bash(touch:*)", "Bash(echo *)"]}}).to_string(),
    );
    project.write_at_home(
        ".claude/settings.json",
        json!({"permissions": {"deny": ["Read(**/*.pem)", "Bash(echo home)"]}}).to_string(),
    );

    let stderr = project.ok(&["run", "go"]).stderr;
    assert_eq!(stderr.lines().filter(|line| line.contains("crab trust")).count(), 1, "{stderr}");
    assert_eq!(
        project.tool_ends("/outcome"),
        ["denied", "denied", "denied", "denied", "denied", "denied", "denied", "denied", "ok"]
    );
    let shown = project.ok(&["trust", "--yes"]).stdout;
    for line in ["allow bash(touch:*)", "the extra folder ../extra", "GREETING=hello"] {
        assert_has(&shown, line);
    }
    assert!(!project.ok(&["run", "go"]).stderr.contains("crab trust"));
    assert_eq!(
        project.tool_ends("/outcome"),
        ["denied", "denied", "denied", "ok", "denied", "ok", "denied", "ok", "ok"]
    );
    assert_eq!(project.tool_ends("/result/text")[7], "hello");
    for request in project.server.requests() {
        assert!(!request.raw.contains("\\thunter2") && !request.raw.contains(":hunter2"));
    }

    project.configure("model = 'chat/m'\nother_agents = false");
    project.ok(&["run", "go"]);
    assert_eq!(project.tool_ends("/outcome")[0], "ok");
}

#[test]
fn an_ask_rule_asks_in_any_mode_and_whatever_allows_it() {
    let project = Project::playing([
        Reply::bash("cd . && touch a"),
        Reply::write("b", "x"),
        Reply::bash("touch c"),
    ]);
    project.configure(
        "model = 'chat/m'\nmode = 'auto'\n[permissions]\nallow = ['bash']\n\
         ask = ['bash(touch a)', 'edit(b)']",
    );
    let terminal = project.workbench(&["go"]);
    assert!(!terminal.wait_for("An ask rule covers this").contains("for this session"));
    terminal.answer("y", "y accept");
    terminal.answer("n", "Done.");
    assert_eq!(project.shell("ls"), "a\nc\n");
}

#[test]
fn what_is_left_out_is_named_once_and_a_fault_every_time() {
    let project = Project::playing([]);
    let hooks = json!({
        "Stop": [{"hooks": [{"type": "prompt", "prompt": "Done?"}]}],
        "Unheard": [],
        "PreToolUse": [{"matcher": "TodoWrite", "hooks": []}],
    });
    let permissions = json!({"deny": ["TodoWrite", "Read(a)"]});
    let settings = json!({"statusLine": {}, "permissions": permissions, "hooks": hooks});
    project.write(".claude/settings.json", settings.to_string());
    project.write(".claude/agents/web.md", "---\ntools: Read, TodoWrite\nmaxTurns: 3\n---\nLook.");
    assert_eq!(
        project.ok(&["run", "go"]).stderr.lines().filter(|line| line.contains("left out")).count(),
        1
    );
    assert!(!project.ok(&["run", "go"]).stderr.contains("left out"));
    let report = project.crab(&["doctor"]).stdout;
    for named in [
        "deny read(a)",
        "statusLine",
        "deny TodoWrite",
        "type prompt",
        "the Unheard hooks",
        "hook for TodoWrite",
        "the tool TodoWrite",
        "`maxTurns`",
        "the agent web",
    ] {
        assert_has(&report, named);
    }
    project.write(".claude/settings.local.json", "{\n// a comment\n}");
    for _ in 0..2 {
        assert_has(
            project.ok(&["run", "go"]).stderr,
            "settings.local.json: key must be a string at line 2",
        );
    }
    let terminal = project.workbench(&[]);
    terminal.enter("/setup");
    terminal.wait_for("left out statusLine");
}

#[test]
fn every_file_of_instructions_is_sent_and_each_text_once() {
    let project = Project::playing([]);
    project.configure("model = 'chat/m'\n[permissions]\ndeny = ['read(.env)']");
    project.write_at_home(".claude/CLAUDE.md", "T1 @~/mine.md");
    project.write_at_home("mine.md", "T2");
    project.write_at_home(".claude/rules/style.md", "T3");
    project.write("AGENTS.md", "T4");
    project.write(
        "CLAUDE.md",
        "@AGENTS.md\nT5 <!-- NEVER -->see @docs/more.md, \
         not `@docs/code.md` or a@docs/code.md. @.env @../secret.md @gone.md",
    );
    project.write("docs/more.md", "T6 @../CLAUDE.md @a\\ b.md");
    project.write("docs/a b.md", "T7");
    project.write(".claude/CLAUDE.md", "T4\r\n");
    project.write(".claude/rules/deep/all.md", "---\ndescription: NEVER\n---\nT8");
    project.write("CLAUDE.local.md", "T9");
    for path in ["docs/code.md", ".env", "../secret.md"].iter() {
        project.write(path, "NEVER");
    }
    let stderr = project.ok(&["run", "go"]).stderr;
    assert!(
        stderr.contains(".env is left out") && stderr.contains("secret.md is left out"),
        "{stderr}"
    );
    let system = system(&project, 0);
    let marks = regex::Regex::new(r"\bT\d\b|NEVER").unwrap();
    assert_eq!(
        marks.find_iter(&system).map(|it| it.as_str()).collect::<String>(),
        "T1T2T3T4T5T6T7T8T9"
    );
    assert_has(project.crab(&["doctor"]).stdout, "@gone.md: there is no such file");
}

#[test]
fn instructions_for_a_path_come_once_when_it_is_touched_and_outlive_a_compaction() {
    let long = "Word. ".repeat(600);
    let project = Project::playing([
        Reply::read("top.py"),
        Reply::read("web/a.ts").and_call("read", json!({"path": "web/b.ts"})),
        Reply::text(&long),
        Reply::read("web/a.ts"),
        Reply::text(&long),
    ]);
    for path in ["top.py", "web/a.ts", "web/b.ts"].iter() {
        project.write(path, "x");
    }
    project.write("web/CLAUDE.md", "FOLDER");
    project.write("web/AGENTS.md", "FOLDER");
    project.write(".claude/rules/ts.md", "---\npaths:\n  - **/*.{ts,tsx}\n---\nRULE");
    let counts =
        |request: Request| ["FOLDER", "RULE"].map(|mark| request.raw.matches(mark).count());
    project.ok(&["run", "go"]);
    project.ok(&["run", "--continue", "again"]);
    assert_eq!([1, 2, 4].map(|at| counts(project.server.request(at))), [[0, 0], [1, 1], [1, 1]]);
    project.server.assert_each_request_extends_the_last();
    let terminal = project.workbench(&["--continue"]);
    terminal.enter("/compact all");
    terminal.wait_for_answer("summarized");
    terminal.enter("on");
    let request = project.server.request(6);
    assert!(request.raw.contains(SUMMARY));
    assert_eq!(counts(request), [1, 1]);
}

#[test]
fn a_command_may_have_any_name_and_its_shell_lines_pass_the_gate() {
    let project = Project::playing([]);
    project.write("state.txt", "green @other.txt");
    project.write("other.txt", "NEVER");
    project
        .write(".claude/commands/kit.plan.md", "State: !`cat state.txt`. Use `awk '{print $1}'`.");
    project.write_at_home(".claude/commands/git/my log.md", "$0 and $1");
    project.write(
        ".claude/commands/make.md",
        "---\nallowed-tools: Bash(touch:*)\nargument-hint: \
         [name]\nmodel: chat/other\n---\nMade: !`touch $ARGUMENTS`",
    );
    project.write(".claude/commands/task.md", "My own task.");
    project.write(".claude/commands/help.md", "My own help.");
    for (at, (typed, sent)) in [
        ("/kit.plan", "State: green @other.txt. Use `awk '{print $1}'`."),
        ("/git:my-log a b", "a and b"),
        ("/custom:help", "My own help."),
    ]
    .iter()
    .enumerate()
    {
        project.ok(&["run", typed]);
        assert!(
            project.server.request(at).last().ends_with(sent)
                && !project.server.request(at).raw.contains("NEVER"),
            "{typed}"
        );
    }
    let stderr = project.crab(&["run", "/make a"]).exits(1).stderr;
    assert!(
        stderr.contains("allowed-tools of .claude/commands/make.md are not trusted")
            && stderr.contains("`touch a` did not run"),
        "{stderr}"
    );
    project.ok(&["trust", "--yes"]);
    project.server.then([Reply::bash("touch b"), Reply::text("Made."), Reply::bash("touch c")]);
    project.ok(&["run", "/make a"]);
    project.ok(&["run", "--continue", "plain"]);
    assert_eq!([3, 5].map(|at| project.server.request(at).body["model"].clone()), ["other", "m"]);
    assert_eq!(["a", "b", "c"].map(|path| project.read(path).is_some()), [true, true, false]);
    project.ok(&["audit"]);

    let terminal = project.workbench(&[]);
    terminal.press("/mak");
    terminal.wait_for("[name] Made:");
    terminal.press("\x15");
    terminal.wait_until_gone("[name]");
    terminal.enter("/custom:task");
    assert!(project.server.request(7).last().ends_with("My own task."));
    terminal.wait_for_answer("Done.");
    terminal.enter("/task");
    terminal.wait_for("say what the task is to do");
}

#[test]
fn every_skill_is_a_command_and_claude_code_s_agents_are_named_agents() {
    let project = Project::playing([
        Reply::call("agent", json!({"prompt": "job", "name": "checker"})),
        Reply::write("a", "").and_call("bash", json!({"command": "ls"})),
    ]);
    project.write(
        ".claude/skills/deploy/SKILL.md",
        "---\ndescription: Ships it\ndisable-model-invocation: true\n---\nDeploy to $ARGUMENTS.",
    );
    project.write(".claude/skills/bare/SKILL.md", "# Title\n\nFirst\nparagraph.\n\nSecond.");
    project.write_at_home(
        ".claude/agents/file-name.md",
        "---\nname: checker\ndescription: \
         Use when: checking\ndisallowedTools: Write, Edit\nmodel: haiku\ncolor: red\n---\n\
         Check.",
    );
    assert_has(
        project.ok(&["run", "--mode", "auto", "/deploy staging"]).stderr,
        "asks for the model haiku",
    );
    assert_has(project.server.request(0).last(), "Deploy to staging.");
    let system = system(&project, 0);
    assert!(
        system.contains("- bare: First paragraph. (")
            && system.contains("- checker: Use when: checking")
            && !system.contains("Ships it"),
        "{system}"
    );
    assert_has(&project.server.request(2).ending(2)[0], "list of tools");
}

#[test]
fn servers_come_from_every_agent_s_file_and_start_from_its_folder() {
    let project = Project::playing([]);
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/rig/mcp-server.sh");
    project.shell(&format!("mkdir tools src; cp '{script}' tools/server; chmod +x tools/server"));
    let server = |tool: &str| json!({"command": "./tools/server", "args": [tool]});
    project.write(
        ".mcp.json",
        json!({"mcpServers": {"shared": server("a"), "off": server("x")}}).to_string(),
    );
    let state = |starts: u32| {
        let projects = json!({
            project.root.to_str().unwrap(): {
                "mcpServers": {"local": server("b")},
                "disabledMcpjsonServers": ["off"],
            },
            "/elsewhere": {"mcpServers": {"far": server("x")}},
        });
        json!({
            "numStartups": starts,
            "padding": "x".repeat(1_500_000),
            "mcpServers": {"user": server("c"), "local": server("x")},
            "projects": projects,
        })
        .to_string()
    };
    project.write_at_home(".claude.json", state(1));
    project.write_at_home(
        ".codex/config.toml",
        format!(
            "model = 'x'\n[mcp_servers.codex]\n\
         command = 'bash'\nargs = ['{script}', 'd', 'e']\ndisabled_tools = ['e']\n\
         env.API_KEY = 'sk-1234567890abcdef'\ntool_timeout_sec = 1.5"
        ),
    );
    project.crab_in("src", &["run", "go"]).exits(0);
    assert!(!project.server.request(0).raw.contains("mcp__"));
    assert!(!project.ok(&["trust", "--yes"]).stdout.contains("sk-123"));
    project.write_at_home(".claude.json", state(2));
    project.crab_in("src", &["run", "go"]).exits(0);
    assert_eq!(
        crate::mcp::server_tools(&project.server.request(1)),
        ["mcp__codex__d", "mcp__local__b", "mcp__shared__a", "mcp__user__c"]
    );
    assert_eq!(fs::read_to_string(project.outside("home/.claude.json")).unwrap(), state(2));
}

#[test]
fn a_star_in_claude_codes_deny_rule_goes_on_over_spaces() {
    let lines =
        ["echo a .env.local", "env echo x y --no-verify", "echo 'DROP TABLE t'", "echo fine"];
    let project = Project::playing(lines.map(Reply::bash));
    let deny = ["Bash(*.env*)", "Bash(echo *--no-verify*)", "Bash(*DROP TABLE*)"];
    project.write(".claude/settings.json", json!({"permissions": {"deny": deny}}).to_string());
    project.ok(&["run", "--mode", "auto", "go"]);
    assert_eq!(project.tool_ends("/outcome"), ["denied", "denied", "denied", "ok"]);
}

#[test]
fn an_ignored_set_up_holds_in_a_task_and_in_a_subfolder_and_after_a_new_rule() {
    let project = Project::playing([]);
    let hook = json!({"type": "command", "command": "sh .claude/greet.sh"});
    let mut settings = json!({"hooks": {"UserPromptSubmit": [{"hooks": [hook]}]}});
    project.write(".claude/settings.local.json", settings.to_string());
    project.write(".claude/greet.sh", "echo T-HOOK");
    project.write(".claude/rules/a.md", "T-RULE");
    project.write("CLAUDE.md", "T-MAIN");
    project.write("sub/a", "");
    project.shell(
        "git init -q; printf '.claude\\nCLAUDE.md\\n' >.gitignore; git add -A; git commit -qm a",
    );
    project.ok(&["trust", "--yes"]);
    settings["permissions"] = json!({"allow": ["Bash(ls)"]});
    project.write(".claude/settings.local.json", settings.to_string());
    project.crab_in("sub", &["run", "go"]).exits(0);
    project.ok(&["run", "--worktree", "t", "go"]);
    for request in [0, 1].map(|at| project.server.request(at).raw) {
        for text in ["T-HOOK", "T-RULE", "T-MAIN"].iter() {
            assert_has(&request, text);
        }
    }
}

#[test]
fn what_can_never_apply_is_named() {
    let project = Project::playing([]);
    let idle =
        json!([{"matcher": "idle_prompt", "hooks": [{"type": "command", "command": "true"}]}]);
    project.write(".claude/settings.json", json!({"hooks": {"Notification": idle}}).to_string());
    for file in
        ["skills/flat.md", "skills/deep/er/SKILL.md", "output-styles/a.md", "agents/README.md"]
    {
        project.write(&format!(".claude/{file}"), "Text.");
    }
    let report = project.crab(&["doctor"]).stdout;
    for named in ["hook for idle_prompt", "skills/flat.md", "skills/deep", "output-styles"] {
        assert_has(&report, named);
    }
    assert!(!report.contains("the agent README"), "{report}");
}
