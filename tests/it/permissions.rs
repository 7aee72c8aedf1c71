//! Rules, the answers to a question, and the modes, as a user meets them.

use crate::rig::*;

#[test]
fn every_part_of_a_line_needs_its_own_rule_and_the_log_says_which_decided() {
    let lines =
        ["cd . && touch marker", "cd .; touch marker", "cd .\ntouch marker", "cd . && ls", "rm a"];
    let project = Project::playing(lines.map(Reply::bash));
    project.configure(
        "model = 'chat/m'\n[permissions]\nallow = ['bash(cd *)']\ndeny = ['bash(rm *)']",
    );
    project.ok(&["run", "go"]);
    assert_eq!(project.read("marker"), None);
    assert_eq!(project.outcomes("tool_call"), ["denied", "denied", "denied", "ok", "denied"]);
    assert_eq!(
        project.tool_ends("/decided_by")[2..],
        ["mode ask", "rule allow bash(cd *); the built-in list", "rule deny bash(rm *)"]
    );
}

#[test]
fn a_deny_rule_binds_every_file_tool_in_auto_mode() {
    let reply = Reply::call("read", json!({"path": "link"}))
        .and_call("grep", json!({"pattern": "KEY"}))
        .and_call("glob", json!({"pattern": "*"}))
        .and_call("write", json!({"path": ".env", "content": "x"}))
        .and_edit("src/../.env", "KEY=hunter", "x")
        .and_call("bash", json!({"command": "cat .env"}));
    let project = Project::playing([reply]);
    project.configure("model = 'chat/m'\nmode = 'auto'\n[permissions]\ndeny = ['read(.env)']");
    project.write(".env", "KEY=hunter2");
    project.write("open", "KEY=public");
    std::os::unix::fs::symlink(".env", project.root.join("link")).unwrap();
    assert_has(project.ok(&["run", "see @.env and @."]).stderr, ".env is not attached");
    assert_eq!(project.outcomes("tool_call"), ["denied", "ok", "ok", "denied", "denied", "denied"]);
    assert_eq!(project.tool_ends("/result/text")[1..3], ["open:1:KEY=public\n", "open\n"]);
    assert!(!project.server.request(1).raw.contains("hunter2"));
    assert_eq!(project.read(".env").unwrap(), "KEY=hunter2");
}

#[test]
fn a_question_is_answered_once_for_the_session_for_good_or_with_a_reason() {
    let lines =
        ["touch once", "touch once", "touch session", "touch session", "git init a", "git init b"];
    let project = Project::playing(lines.map(Reply::bash));
    let mut terminal = project.workbench(&["go"]);
    terminal.answer("y", "✓ bash touch once");
    terminal.answer("c", "tell the model why ━");
    terminal.enter("once is enough");
    assert_eq!(
        project.server.request(2).last(),
        "The user refused this call, and says: once is enough"
    );
    terminal.wait_for("for this session allow bash(touch session)");
    terminal.answer("a", "always allow bash(git init *)");
    terminal.answer("A", "Done.");
    terminal.wait_for("ready ·");
    terminal.quit();
    assert_eq!(
        project.tool_ends("/decided_by"),
        [
            "user",
            "user",
            "user, for this session; rule allow bash(touch session)",
            "rule allow bash(touch session)",
            "user, saved for this project; rule allow bash(git init *)",
            "rule allow bash(git init *)",
        ]
    );
    project.server.assert_each_request_extends_the_last();

    project.server.then(["touch session", "git init c"].map(Reply::bash));
    project.ok(&["run", "again"]);
    assert_eq!(project.outcomes("tool_call"), ["denied", "ok"]);
}

#[test]
fn a_line_on_which_the_parser_panics_only_asks() {
    let lines = ["cat 7777777777<a", "ls ~99999999999999999999999", "echo $(cat <<a)\na"];
    let project = Project::playing(lines.map(Reply::bash));
    assert!(!project.ok(&["run", "go"]).stderr.contains("panic"));
    assert_eq!(project.outcomes("tool_call"), ["denied"; 3]);

    project.server.then([Reply::bash(lines[0])]);
    project.workbench(&["go"]).answer("n", "Done.");
}

#[test]
fn rules_are_added_listed_and_removed_in_the_workbench() {
    let project = Project::playing([Reply::bash("ls"), Reply::text("One."), Reply::bash("ls")]);
    let terminal = project.workbench(&[]);
    terminal.enter("/permissions deny bsah(ls)");
    terminal.wait_for("names no tool");
    terminal.enter("/permissions deny bash(ls)");
    terminal.enter("go");
    terminal.wait_for_answer("One.");
    terminal.enter("/permissions");
    terminal.wait_for("There is no sandbox.");
    terminal.press("deny\r");
    terminal.wait_for("Remove this rule?");
    terminal.press("y");
    terminal.wait_for("removed: deny");
    terminal.enter("again");
    terminal.wait_for_answer("Done.");
    assert_eq!(project.outcomes("tool_call"), ["denied", "ok"]);
    project.server.assert_each_request_extends_the_last();
}

#[test]
fn a_key_cycles_the_modes_and_a_finished_plan_offers_to_start() {
    let project = Project::playing([Reply::text("The plan."), Reply::write("a", "x")]);
    let terminal = project.workbench(&[]);
    terminal.press("\x1bm");
    terminal.wait_for("· edits mode ·");
    terminal.enter("\x1bmthink");
    terminal.wait_for("Enter start on the plan");
    terminal.press("\r");
    terminal.wait_for("Start in edits mode");
    terminal.press(&format!("{DOWN}\r"));
    terminal.wait_for_answer("Done.");
    assert_eq!(project.read("a").unwrap(), "x");
    assert_has(project.server.request(1).last(), "Plan mode is over");
    project.server.assert_each_request_extends_the_last();
}
