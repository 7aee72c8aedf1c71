//! `/review` and `crab review`.

use crate::rig::*;
use crate::tasks::{repository, task};

fn findings(texts: &[(&str, usize, &str)]) -> Reply {
    let mut all = Vec::new();
    for (path, line, text) in texts {
        all.push(json!({"path": path, "line": line, "severity": "error", "text": text}));
    }
    Reply::text(&Value::from(all).to_string())
}

#[test]
fn findings_on_a_waiting_review_are_dismissed_or_sent_on_and_their_cost_is_the_sessions() {
    let project = repository();
    project.configure("model = 'chat/m'\nreview_model = 'anthropic/m'");
    project.server.then([Reply::write("a", "one\ntwo\n")]);
    project.server.then([findings(&[("a", 1, "Needless."), ("./a", 2, "Off by one.")])]);
    let mut terminal = project.workbench(&["go"]);
    terminal.answer("o", "2 findings for $0.0030");
    assert_has(project.server.request(1).body, r"2 +two");
    assert_eq!(project.read("a"), None);
    terminal.answer("f", "i dismiss");
    terminal.answer("i", "1 finding for");
    terminal.answer("c", "Comment › Off by one.");
    terminal.press("\r");
    terminal.wait_for("0 findings");
    terminal.answer("y", "Done.");
    let result = project.server.request(2).last();
    assert_has(&result, "Comment at a:2, on the hunk there: Off by one.");
    assert!(!result.contains("Needless"));
    terminal.wait_for("$0.0090");
    terminal.quit();
    assert_eq!(
        project.query("SELECT model FROM calls ORDER BY 1"),
        ["anthropic/m", "chat/m", "chat/m"]
    );
    project.ok(&["audit"]);
}

#[test]
fn the_sessions_change_and_a_task_can_be_read() {
    let project = repository();
    task(&project, "t", "echo task > b");
    project.server.then([Reply::write("a", "one\n"), Reply::text("Wrote.")]);
    project
        .server
        .then([findings(&[("a", 1, "In the session.")]), findings(&[("b", 1, "In the task.")])]);
    let terminal = project.workbench(&["--mode", "edits", "go"]);
    terminal.wait_for_answer("Wrote.");
    terminal.enter("/review");
    terminal.wait_for_answer("? In the session.");
    terminal.enter("/review t");
    assert_has(terminal.wait_for("? In the task."), "Land t");
}

#[test]
fn a_script_gets_the_findings_on_a_branch_and_the_reader_changes_nothing() {
    let project = repository();
    project.configure("model = 'chat/m'\nmode = 'auto'\npermissions.deny = ['read(private)']");
    project.shell("git branch base; echo committed > a; git add a; git commit -qm a");
    project.write("private", "for no model\n");
    project.server.then([Reply::write("a", "mended\n"), Reply::text("It is odd.")]);
    project.server.then([findings(&[("a", 1, "Odd.")])]);
    let ran = project.ok(&["review", "--base", "base", "--json"]);
    assert_eq!(ran.json(), json!([{"path": "a", "line": 1, "severity": "error", "text": "Odd."}]));
    assert_has(ran.stderr, "may not read private");
    assert_has(project.server.request(0).last(), "1 +committed");
    assert!(!project.server.request(0).last().contains("for no model"));
    assert_eq!(project.read("a").unwrap(), "committed\n");
    project.ok(&["audit"]);

    // Words that are no verdict are never taken for a clean one.
    let ran = project.crab(&["review", "--base", "base", "--json"]).exits(1);
    assert_has(ran.stderr, "no verdict");
    assert_eq!(ran.stdout, "");
    assert_has(project.crab(&["review", "--base", "absent"]).exits(1).stderr, "no branch");
    project.shell("rm private");
    assert_eq!(project.ok(&["review", "--base", "HEAD", "--json"]).json(), json!([]));
}
