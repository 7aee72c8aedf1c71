//! `apply_patch`, as a tool and through the shell.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::meaning::results;
use crate::rig::{Project, Reply, WIRES, assert_has};

const OF_EVERY_KIND: &str = "*** Add File: new/c\n+sea\n*** Delete File: gone\n\
    *** Update File: a\n*** Move to: b\n@@\n-one\n+1\n";

fn patch(body: &str) -> String {
    format!("*** Begin Patch\n{body}*** End Patch")
}

fn patching(body: &str) -> Reply {
    Reply::call("apply_patch", json!({"input": patch(body)}))
}

fn with_files(project: &Project) {
    project.shell("printf 'one\\ntwo\\n' > a; chmod 755 a; echo old > gone");
}

fn files(project: &Project) -> [String; 4] {
    ["a", "b", "new/c", "gone"].map(|name| project.read(name).unwrap_or("-".into()))
}

const BEFORE: [&str; 4] = ["one\ntwo\n", "-", "-", "old\n"];
const AFTER: [&str; 4] = ["-", "1\ntwo\n", "sea\n", "-"];

#[test]
fn a_gpt_model_patches_on_every_wire_and_the_session_goes_on_with_any_other() {
    for wire in WIRES {
        let project = Project::playing([patching(OF_EVERY_KIND)]);
        with_files(&project);
        project.ok(&["run", "--model", &format!("{wire}/gpt-5.5"), "--mode", "edits", "go"]);
        assert_eq!(files(&project), AFTER, "{wire}");
        assert_eq!(project.root.join("b").metadata().unwrap().permissions().mode() & 0o777, 0o755);
        let second = project.server.request(1);
        assert_has(second.last(), "Created new/c (+1 −0).\nDeleted gone (+0 −1).\nCreated b");
        let tools = second.body["tools"].to_string();
        assert!(tools.contains("apply_patch") && !tools.contains("old_string"), "{tools}");
        assert_eq!(second.raw.contains("custom_tool_call_output"), wire == "responses");
        project.server.assert_each_request_extends_the_last();

        for other in WIRES {
            project.ok(&["run", "--continue", "--model", &format!("{other}/m"), "more"]);
            let last = project.server.requests().pop().unwrap();
            assert!(!last.body["tools"].to_string().contains("apply_patch"));
            assert!(last.raw.contains("Move to: b") && !last.raw.contains("custom_tool"));
        }
        project.ok(&["audit"]);
    }
}

#[test]
fn a_patch_has_one_review_and_one_undo_and_the_tools_follow_the_model() {
    let project = Project::playing([Reply::text("Hello."), patching(OF_EVERY_KIND)]);
    with_files(&project);
    let terminal = project.workbench(&["hi"]);
    terminal.wait_for_answer("Hello.");
    terminal.enter("/model responses/gpt-6-sol");
    terminal.wait_for("is now responses");
    terminal.enter("go");
    terminal.wait_for("apply_patch new/c, gone, a");
    assert_has(&project.server.request(1).body["tools"], r#""type":"custom""#);
    terminal.wait_for_review();
    terminal.answer("A", "Done.");
    terminal.wait_for_answer("Done.");
    assert_eq!(files(&project), AFTER);
    terminal.enter("/undo");
    terminal.wait_for("Undo");
    terminal.wait_for_review();
    terminal.press("A\r");
    assert!(crate::rig::eventually(|| files(&project) == BEFORE));
}

#[test]
fn a_file_whose_new_place_is_refused_stays_in_its_old_one() {
    let project = Project::playing([patching("*** Update File: a\n*** Move to: b\n")]);
    with_files(&project);
    let terminal = project.workbench(&["go"]);
    terminal.wait_for_review();
    terminal.answer("ny", "Done.");
    assert_eq!(files(&project), BEFORE);
}

#[test]
fn a_patch_applies_whole_or_not_at_all() {
    let cases = [
        ("*** Update File: kept\n@@\n-absent\n+x\n", "are not in kept"),
        ("*** Update File: missing\n@@\n-x\n", "there is no file missing"),
        ("*** Update File: kept\n*** Move to: b\n", "b is there already"),
        ("*** Delete File: link\n", "is a link"),
        ("*** Add File: denied\n+x\n", "Denied"),
        ("*** Add File: hooked\n+x\n", "A hook of the user's blocked"),
        ("*** Add File: kept/below\n+x\n", "cannot write kept/below"),
        ("*** Add File: z\nno sign\n", "starts with +"),
    ];
    let project = Project::playing([]);
    with_files(&project);
    project.shell("echo kept > kept; ln -s kept link");
    project.configure("model = 'chat/m'\n[permissions]\ndeny = ['edit(denied)']");
    let command = r#"if grep -q '"file_path":"[^"]*hooked'; then exit 2; fi"#;
    let hook = json!({"matcher": "Edit|Write", "hooks": [{"type": "command", "command": command}]});
    project.write_at_home(
        ".claude/settings.json",
        json!({"hooks": {"PreToolUse": [hook]}}).to_string(),
    );
    project.ok(&["trust", "--yes"]);
    let call =
        |(more, _)| ("apply_patch", json!({"input": patch(&format!("{OF_EVERY_KIND}{more}"))}));
    let told = results(&project, &cases.map(call));
    for (at, (_, expected)) in cases.iter().enumerate() {
        assert_has(&told[at], expected);
    }
    assert_eq!(files(&project), BEFORE);
    assert!(!project.root.join("new").exists());
}

#[test]
fn any_model_can_send_a_patch_through_the_shell() {
    let text = |name: &str| patch(&format!("*** Add File: {name}\n+it's \"$x\"\n"));
    let project = Project::playing([]);
    project.write("sub/kept", "");
    let escaped = text("c").replace('"', "\\\"").replace('$', "\\$");
    let commands = [
        json!(format!("apply_patch <<'EOF'\n{}\nEOF\n", text("a"))),
        json!(format!("cd sub && apply_patch <<PATCH\n{}\nPATCH", text("b"))),
        json!(format!("apply_patch \"{escaped}\"")),
        json!(["apply_patch", text("d")]),
        json!(format!("cat <<'EOF' | apply_patch\n{}\nEOF", text("e"))),
        json!(format!("apply_patch <<'EOF'\n{}\nEOF\ntouch ran", text("f"))),
    ];
    project.server.then(commands.map(|command| Reply::call("bash", json!({"command": command}))));
    project.ok(&["run", "--mode", "edits", "go"]);
    for name in ["a", "sub/b", "c", "d", "e"] {
        assert_eq!(project.read(name).as_deref(), Some("it's \"$x\"\n"), "{name}");
    }
    assert_has(&project.tool_ends("/result/text")[5], "in a call of its own");
    assert_eq!([project.read("f"), project.read("ran")], [None, None]);
}

#[test]
fn a_line_that_is_more_than_a_patch_or_is_none_is_not_taken_for_one() {
    let text = format!("apply_patch <<'EOF'\n{}\nEOF", patch("*** Add File: a\n+a\n"));
    let cases = [
        (format!("cd typo && {text}"), "there is no folder typo"),
        (format!("cd \"$PWD\" && {text}"), "there is no folder $PWD"),
        (format!("touch ran\n{text}"), "in a call of its own"),
        ("echo apply_patch; echo '*** Begin Patch'".into(), "apply_patch\n*** Begin"),
        (format!("cat <<'END'\n{text}\nEND"), "*** Add File: a"),
    ];
    let project = Project::playing([]);
    let told = results(&project, &cases.clone().map(|it| ("bash", json!({"command": it.0}))));
    for (told, (_, expected)) in told.iter().zip(cases) {
        assert_has(told, expected);
    }
    assert_eq!(project.shell("ls"), "");
}

#[test]
fn a_hook_for_the_tool_by_its_own_name_runs() {
    let project = Project::playing([patching("*** Add File: a\n+a\n"), Reply::write("b", "b")]);
    let hook = "event = 'before_tool'\ntools = ['apply_patch']\ncommand = 'exit 2'";
    project.configure(&format!("model = 'chat/m'\n[[hooks]]\n{hook}"));
    project.ok(&["run", "--mode", "edits", "go"]);
    assert_eq!(project.outcomes("tool_call"), ["denied", "ok"]);
}
