//! A key or a rule holds everywhere, and outside text stays text.

use std::fs;

use crate::rig::*;

const KEY: &str = "sk-Zq81xTv0Lm4Rw7Yb2Nc5";

#[test]
fn an_export_masks_keys_and_leaves_out_denied_files_which_an_undo_still_restores() {
    let mut project = Project::playing([Reply::bash("for f in *.conf; do echo more >> $f; done")]);
    project.provider_settings = "api_key_command = 'cat ../key'".into();
    project.configure("model = 'chat/m'\n[permissions]\ndeny = ['read(private.conf)']");
    fs::write(project.outside("key"), KEY).unwrap();
    project.write("app.conf", format!("key={KEY}\n"));
    project.write("private.conf", "hidden\n");
    project.ok(&["run", "--mode", "auto", "go"]);
    for key_now in [KEY, "sk-another-0123456789"] {
        fs::write(project.outside("key"), key_now).unwrap();
        for format in ["markdown", "html"] {
            let page = project.ok(&["export", "--format", format]).stdout;
            assert!(
                page.contains("key=[redacted key]") && page.contains("private.conf  left out"),
                "{page}"
            );
            assert!(!page.contains(KEY) && !page.contains("hidden"), "{page}");
        }
    }
    crate::undo::accept_all(&project.workbench(&["--continue"]), "/undo", "┏ Undo");
    assert_eq!(project.read("app.conf").unwrap(), format!("key={KEY}\n"));
}

#[test]
fn no_part_of_a_key_survives_a_cut_or_reaches_an_output_file() {
    let sources = [
        ("TEST_KEY", ""),
        ("DEPLOY_TOKEN", ""),
        ("T", "[mcp_servers.a]\ndisabled = true\nheaders = { Authorization = 'Bearer ${T}' }"),
        ("T", "[mcp_servers.a]\ndisabled = true\nargs = ['--api-key', '${T}']"),
        ("T", "[mcp_servers.a]\ndisabled = true\nurl = 'http://h/mcp?token=${T}'"),
    ];
    for (variable, settings) in sources {
        let mut project = Project::playing([
            Reply::bash(
                "head -c 9990 /dev/zero | tr '\\0' x; cat key; seq 9000; \
                 grep --color=always sk-Zq key",
            ),
            Reply::call(
                "bash",
                json!({"command": "cat key; echo ' ended'; sleep 60", "background": true}),
            ),
            Reply::bash(&format!("until grep -qr ended {STORE}/output; do sleep 0.02; done")),
            Reply::read("lines")
                .and_call("grep", json!({"pattern": "x"}))
                .and_edit("lines", "x\ny", "z"),
        ]);
        project.variables.push((variable, KEY.into()));
        project.configure(&format!("model = 'chat/m'\n{settings}"));
        project.write(".gitignore", "key");
        project.write("key", KEY);
        project.write(
            "lines",
            [230, 390, 1_990]
                .map(|at| format!("{}{KEY}{}\n", "x".repeat(at), "x".repeat(99)))
                .concat(),
        );
        project.ok(&["run", "--mode", "auto", "go"]);
        let sent = project.server.requests().pop().unwrap().raw;
        for part in [&KEY[..8], &KEY[KEY.len() - 8..]] {
            let stored = project.stored_files_with(part);
            assert!(!sent.contains(part), "{settings}");
            assert!(
                stored.iter().all(|file| file.to_str().unwrap().contains("checkpoints")),
                "{stored:?}"
            );
        }
    }
}

#[test]
fn deny_rules_bind_brackets_and_options() {
    let project = Project::playing([
        Reply::read("app/[id]/secret.ts"),
        Reply::bash("vcs --git-dir .git push"),
    ]);
    project.configure(
        "model = 'chat/m'\n[permissions]\ndeny = ['read(app/[id]/secret.ts)', 'bash(vcs push)']",
    );
    project.write("app/[id]/secret.ts", "hidden");
    project.ok(&["run", "--mode", "auto", "go"]);
    assert_eq!(project.outcomes("tool_call"), ["denied", "denied"]);
}

#[test]
fn a_reply_is_text_in_json_and_in_markdown() {
    let reply = "a\u{9b}2J\n\n\t<script>alert(1)</script>";
    let project = Project::playing([Reply::text(reply)]);
    let ran = project.ok(&["run", "--json", "go"]);
    assert!(!ran.stdout.contains('\u{9b}'));
    assert!(ran.json_lines().iter().any(|record| record["content"][0]["text"] == reply));
    assert!(!project.ok(&["export"]).stdout.contains("<script>"));
}

const DOT_ENV: &str = "PORT=8080\r\nSTRIPE_SECRET_KEY=zq81xTv0Lm4Rw7Yb\r\n\
     DATABASE_URL=postgres://app:Rw7Yb2Nc5@db/app\r\nPOSTGRES_PASSWORD=postgres\r\n";

fn with_dot_env(script: impl IntoIterator<Item = Reply>) -> Project {
    let project = Project::playing(script);
    project.write(".gitignore", ".env\n*.local\n");
    project.write(".env", DOT_ENV);
    project
}

#[track_caller]
fn assert_nowhere(project: &Project, secret: &str) {
    assert!(
        project.server.requests().iter().all(|it| !it.raw.contains(secret)),
        "{secret} is sent"
    );
    let stored = project.stored_files_with(secret);
    assert!(stored.iter().all(|it| it.to_str().unwrap().contains("checkpoints")), "{stored:?}");
    assert!(!project.ok(&["export"]).stdout.contains(secret));
}

#[test]
fn the_values_in_a_dot_env_are_masked_and_what_git_tracks_is_not() {
    let lines = ["cat .env", "grep -rn _ .env test.py", "printenv QUEUE_URL", "cut -d= -f2 .env"];
    let mut project = with_dot_env([Reply::read(".env"), Reply::read("test.py")]);
    project.server.then(lines.map(Reply::bash));
    project.variables.push(("QUEUE_URL", "amqp://app:opensesame@queue".into()));
    let test = format!("API_KEY = '{KEY}'\nimport postgres\n");
    project.write("test.py", &test);
    project.shell("git add .; git commit -qm first");
    project.ok(&["run", "--mode", "auto", "go"]);
    let results = project.tool_ends("/result/text");
    let masked = "PORT=8080\nSTRIPE_SECRET_KEY=[redacted key]\n\
         DATABASE_URL=postgres://app:[redacted key]@db/app\nPOSTGRES_PASSWORD=[redacted key]";
    assert_eq!(results[2].replace('\r', "").trim(), masked);
    assert_has(&results[0], "PORT=8080");
    assert_has(&results[1], KEY);
    assert_has(&results[1], "import postgres");
    assert_has(&results[3], KEY);
    assert_eq!(results[4], "amqp://app:[redacted key]@queue");
    for secret in ["zq81xTv0Lm4Rw7Yb", "Rw7Yb2Nc5@", "opensesame", "PASSWORD=postgres"] {
        assert_nowhere(&project, secret);
    }
}

#[test]
fn settings_in_an_ignored_folder_are_masked_whatever_their_name() {
    let project = Project::playing([Reply::bash("grep -r '' local")]);
    project.write(".gitignore", "local/");
    project.write("local/database.yml", "host: db\npassword: ZqdatK8vX2mW9\n");
    for number in 0..150 {
        project.write(&format!("local/run-{number}.yml"), "");
    }
    project.ok(&["run", "--mode", "auto", "go"]);
    assert_has(project.server.request(1).last(), "host: db");
    assert_nowhere(&project, "ZqdatK8vX2mW9");
}

#[test]
fn a_secret_that_was_logged_before_it_was_known_is_not_sent_again() {
    let project = Project::playing([Reply::bash("echo zq81xTv0Lm4Rw7Yb")]);
    project.ok(&["run", "--mode", "auto", "go"]);
    project.write(".env", DOT_ENV);
    project.ok(&["run", "--continue", "more"]);
    project.write(".env", "");
    project.ok(&["run", "--continue", "again"]);
    for request in &project.server.requests()[2..] {
        assert!(request.raw.contains("echo [redacted key]") && !request.raw.contains("zq81x"));
    }
    assert!(!project.ok(&["export"]).stdout.contains("zq81x"));
    project.ok(&["audit"]);
}

#[test]
fn a_masked_value_is_never_written_over_or_back_and_a_line_can_be_added() {
    let project = with_dot_env([
        Reply::bash("cat .env"),
        Reply::write(".env", "STRIPE_SECRET_KEY=your-key-here\n"),
        Reply::write("notes.local", "new"),
        Reply::write("copy", "STRIPE_SECRET_KEY=[redacted key]\n"),
        Reply::bash("echo 'STRIPE_SECRET_KEY=[redacted key]' > .env"),
        Reply::read(".env").and_edit(".env", "PORT=8080", "PORT=8080\nDEBUG=true"),
        Reply::bash("echo LEVEL=2 >> .env"),
    ]);
    project.write("notes.local", "mine");
    project.ok(&["run", "--mode", "auto", "go"]);
    let results = project.tool_ends("/result/text");
    assert_has(&results[1], "use edit, or add a line with >>");
    assert_has(&results[2], "read it before replacing it");
    assert_has(&results[3], "nothing was written");
    assert_has(&results[4], "this did not run");
    let added = DOT_ENV.replace("8080", "8080\r\nDEBUG=true") + "LEVEL=2\n";
    assert_eq!(project.read(".env").unwrap(), added);
    assert_eq!((project.read("notes.local").unwrap(), project.read("copy")), ("mine".into(), None));
}

#[test]
fn a_deny_rule_in_a_broken_file_never_fails_open() {
    for settings in [
        r#"{"permissions": {"deny": ["Read(private)",]}}"#,
        r#"{"permissions": {"deny": ["Read(private)"]"#,
        r#"{"permissions": {"deny": "Read(private)"}}"#,
        r#"{"permissions": [{"deny": ["Read(private)"]}]}"#,
        r#"{"permissions": {"deny": ["Read(private"]}}"#,
    ] {
        let project = Project::playing([Reply::read("private")]);
        project.write("private", "wombat");
        project.write(".claude/settings.json", settings);
        let ran = project.crab(&["run", "go"]);
        match ran.code {
            Some(0) => assert_eq!(project.outcomes("tool_call"), ["denied"], "{settings}"),
            _ => assert_has(ran.stderr, ".claude/settings.json"),
        }
        assert!(project.server.requests().iter().all(|it| !it.raw.contains("wombat")));
    }
}

#[test]
fn a_denied_file_that_an_editor_attaches_is_left_out() {
    let project = Project::playing([]);
    project.configure("model = 'chat/m'\n[permissions]\ndeny = ['read(private)']");
    let attached = |name: &str, text: &str| {
        project.write(name, text);
        let uri = format!("file://{}#L1:1", project.root.join(name).display());
        json!({"type": "resource", "resource": {"uri": uri, "text": text}})
    };
    let prompt = [
        json!({"type": "text", "text": "go"}),
        attached("private", "wombat"),
        attached("open", "quince"),
    ];
    let mut editor = Editor::start(&project);
    let session = editor.open(&project.root);
    editor.send("session/prompt", json!({"sessionId": session, "prompt": prompt}));
    editor.expect_stop("end_turn");
    editor.quit();
    assert_has(project.server.request(0).raw, "quince");
    assert_nowhere(&project, "wombat");
}

#[test]
fn what_a_hook_takes_out_of_a_result_is_not_sent() {
    for output in [r#""a [gone]""#, r#"{"stdout": "a [gone]", "stderr": ""}"#] {
        let project = Project::playing([Reply::bash("cat notes")]);
        project.write("notes", "a wombat");
        let answer =
            format!(r#"echo '{{"hookSpecificOutput": {{"updatedToolOutput": {output}}}}}'"#);
        crate::hooks::claudes(&project, &[("PostToolUse", "Bash", &answer)]);
        project.ok(&["run", "go"]);
        assert_eq!(project.server.request(1).last(), "a [gone]");
        assert_nowhere(&project, "wombat");
    }
}

#[test]
fn a_gateway_in_the_environment_gets_what_the_vendor_would() {
    for (provider, address, key, path, sent) in [
        (
            "anthropic",
            "ANTHROPIC_BASE_URL",
            "ANTHROPIC_API_KEY",
            "",
            ["/v1/messages", "x-api-key: k1"],
        ),
        (
            "anthropic",
            "ANTHROPIC_BASE_URL",
            "ANTHROPIC_AUTH_TOKEN",
            "/",
            ["/v1/messages", "authorization: bearer k1"],
        ),
        (
            "openai",
            "OPENAI_BASE_URL",
            "OPENAI_API_KEY",
            "/v1",
            ["/v1/responses", "authorization: bearer k1"],
        ),
    ] {
        let mut project = Project::playing([]);
        project.write_at_home(".crab/config.toml", "");
        let url = project.server.url.clone();
        // Should the gateway be passed over, the proxy keeps the request on this machine.
        project.variables =
            vec![(address, format!("{url}{path}")), (key, "k1".into()), ("HTTPS_PROXY", url)];
        project.ok(&["run", "--model", &format!("{provider}/m"), "go"]);
        for part in sent.iter() {
            assert_has(project.server.request(0).head, part);
        }
    }
}

#[test]
fn no_copy_of_a_private_file_is_open_to_others_during_a_commit() {
    let mut project = crate::tasks::repository();
    project.variables.push(("TMPDIR", project.outside("tmp").display().to_string()));
    project.shell("mkdir ../tmp; chmod 600 f");
    project.server.then([Reply::bash("echo wombat >> f")]);
    let terminal = project.workbench(&["--mode", "auto", "go"]);
    terminal.wait_for_answer("Done.");
    terminal.enter("/commit A change");
    terminal.wait_for("Commit · hunk 1/1");
    assert_eq!(project.shell("find ../tmp -mindepth 1 -maxdepth 1 -perm /077"), "");
    // The copies of the user's edits are there while the hooks run.
    project.write_at_home("hook", "#!/bin/sh\nstat -c %a \"$TMPDIR\"/crab-* > ~/modes; true");
    project.shell("install -D ~/hook .git/hooks/pre-commit");
    terminal.answer("A", "committed 1 file");
    assert_eq!(project.shell("sort -u ~/modes"), "700\n");
}
