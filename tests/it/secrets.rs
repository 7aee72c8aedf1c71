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
                "head -c 9990 /dev/zero | tr '\\0' x; cat key; seq 9000; grep --color=always sk-Zq key",
            ),
            Reply::call("bash", json!({"command": "cat key; echo ended", "background": true})),
            Reply::bash("until grep -q ended .crab/output/*; do sleep 0.02; done"),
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
