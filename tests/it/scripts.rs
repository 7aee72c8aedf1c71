//! `crab run` in scripts, and the manual's recipes.

use crate::rig::*;
use crate::tasks::repository;

const SCHEMA: &str =
    r#"{"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}"#;

/// Runs the shell block under a heading of the manual.
fn run_recipe(project: &Project, heading: &str) -> Ran {
    let section = include_str!("../../docs/guide/scripts.md").split_once(heading).unwrap().1;
    let script = section.split("```").nth(1).unwrap().strip_prefix("sh").unwrap();
    let folder = std::path::Path::new(env!("CARGO_BIN_EXE_crab")).parent().unwrap();
    let path = format!("{}:{}", folder.display(), std::env::var("PATH").unwrap());
    Ran::of(project.command_for("sh", &["-ec", script]).env("PATH", path).spawn().unwrap())
}

#[test]
fn final_prints_only_the_last_reply_and_nothing_of_a_failure() {
    let cut = Reply { cut_after: Some(3), ..Reply::text("Half of a reply that is lost") };
    let project = Project::playing([
        Reply::text("Looking.").and_call("glob", json!({"pattern": "*"})),
        cut,
        Reply::text("42"),
    ]);
    assert_eq!(project.ok(&["run", "--final", "go"]).stdout, "42\n");
    project.server.then([
        Reply::text("Looking.").and_call("glob", json!({"pattern": "*"})),
        Reply::error(401, "", "no"),
    ]);
    project.server.then([Reply { cut_off: true, ..Reply::text("Half") }]);
    for _ in 0..2 {
        assert_eq!(project.crab(&["run", "--final", "go"]).exits(1).stdout, "");
    }
}

#[test]
fn a_run_whose_last_reply_is_cut_off_fails_in_every_form() {
    let half = || Reply { cut_off: true, ..Reply::text("Half") };
    let project = Project::playing([half(), half(), Reply::text("Whole")]);
    let ran = project.crab(&["run", "go"]).exits(1);
    assert_eq!(ran.stdout, "Half\n");
    assert_has(&ran.stderr, "cut off by the output limit");
    let last = project.crab(&["run", "--json", "go"]).exits(1).json_lines().pop().unwrap();
    assert_eq!(last["stop"], "length");
    assert_eq!(project.ok(&["run", "--continue", "go on"]).stdout, "Whole\n");
}

#[test]
fn rules_hold_for_one_run_and_the_last_line_is_the_result() {
    let calls = || ["touch a", "touch b", "mkdir c"].map(Reply::bash);
    let project = Project::playing(calls());
    let ran =
        project.ok(&["run", "--json", "--allow", "bash(touch *)", "--deny", "bash(touch b)", "go"]);
    assert_eq!(project.tool_ends("/outcome"), ["ok", "denied", "denied"]);
    assert_has(&ran.stderr, "2 tool calls denied");
    let last = ran.json_lines().pop().unwrap();
    assert_eq!(
        [&last["type"], &last["text"], &last["denied_calls"]],
        [&json!("turn_end"), &json!("Done."), &json!(2)]
    );
    assert_eq!(last["cost_usd"].as_str().unwrap().parse(), Ok(0.012));
    project.server.then([Reply::bash("touch d")]);
    project.ok(&["run", "--continue", "more"]);
    assert_eq!(project.read("d"), None);
    assert_has(project.crab(&["run", "--allow", "bash(", "go"]).exits(2).stderr, "bash(");
}

#[test]
fn max_steps_ends_the_turn_so_that_it_can_go_on() {
    let project = Project::playing([Reply::read("f"), Reply::read("f")]);
    project.write("f", "text");
    assert_has(project.crab(&["run", "--max-steps", "2", "go"]).exits(1).stderr, "steps");
    assert_eq!(project.tool_ends("/outcome"), ["ok", "ok"]);
    assert_eq!(project.server.requests().len(), 2);
    project.ok(&["run", "--continue", "--max-steps", "1", "more"]);
    assert_eq!(project.outcomes("turn_end"), ["out_of_steps", "ok"]);
    project.server.assert_each_request_extends_the_last();
}

#[test]
fn only_json_that_fits_the_schema_is_printed() {
    let project = Project::playing(
        ["Sure!", r#"{"n": "one"}"#, "Here:\n```json\n{\"n\": 1}\n```"].map(Reply::text),
    );
    project.write("s.json", format!("\u{feff}{SCHEMA}\r\n"));
    let arguments = ["run", "--output-schema", "s.json", "count"];
    assert_eq!(project.ok(&arguments).stdout, "{\"n\": 1}\n");
    assert_has(project.server.request(2).last(), "integer");
    let ran = project.crab(&arguments).exits(1);
    assert_eq!((&*ran.stdout, project.server.requests().len()), ("", 3 + 5));
    for schema in ["{", r#"{"type": 3}"#, r#"{"$ref": "other.json"}"#] {
        project.write("s.json", schema);
        assert_has(project.crab(&arguments).exits(1).stderr, "s.json");
    }
    assert_eq!(project.server.requests().len(), 8);
}

#[test]
fn a_run_can_start_elsewhere_and_reach_another_folder() {
    let project =
        Project::playing([Reply::write("../shelf/a", "1"), Reply::write("../else/b", "2")]);
    project.write("../shelf/keep", "");
    project
        .crab_in("..", &["run", "-C", "project", "--add-dir", "../shelf", "--mode", "edits", "go"])
        .exits(0);
    assert_eq!((project.read("../shelf/a"), project.read("../else/b")), (Some("1".into()), None));
    assert_has(project.crab_in("..", &["-C", "project", "sessions"]).exits(0).stdout, "go");
    for flag in ["-C", "--add-dir"] {
        let ran = project.crab(&["run", flag, "absent", "go"]);
        assert_ne!(ran.code, Some(0));
        assert_has(ran.stderr, "absent");
    }
}

#[test]
fn the_man_pages_cover_the_subcommands() {
    let project = Project::playing([]);
    assert_has(project.ok(&["man"]).stdout, ".TH crab 1");
    project.ok(&["man", "pages"]);
    assert_has(project.read("pages/crab-run.1").unwrap(), r"\-\-output\-schema");
}

#[test]
fn the_recipe_for_a_commit_message_works() {
    let project = repository();
    project.shell("echo more >> f; git add f");
    project.server.then([Reply::error(401, "", "no"), Reply::text("Add a line")]);
    run_recipe(&project, "### A commit message").exits(1);
    run_recipe(&project, "### A commit message").exits(0);
    assert_has(project.server.request(1).last(), "+more");
    assert_eq!(project.shell("git log --format=%s"), "Add a line\nfirst\n");
}

#[test]
fn the_recipe_for_a_review_works_and_keeps_to_its_budget() {
    let project = repository();
    project.shell(
        "git update-ref refs/remotes/origin/main HEAD; echo more >> f; git commit -qam second",
    );
    let review = || run_recipe(&project, "### A review in CI");
    project.server.then([
        Reply::bash("git log -1"),
        Reply::text("[]"),
        Reply::text(r#"["f: a bug"]"#),
    ]);
    review().exits(0);
    assert_eq!(project.tool_ends("/outcome"), ["ok"]);
    assert_has(review().exits(1).stdout, "f: a bug");
    project.server.then([Reply::read("f").usage([300_000, 0, 0, 10])]);
    assert_has(review().exits(1).stderr, "budget");
}

#[test]
fn the_recipe_for_a_review_fails_with_nothing_to_compare_against() {
    let project = repository();
    assert_has(run_recipe(&project, "### A review in CI").exits(128).stderr, "origin/main");
    assert!(project.logs().is_empty());
}

#[test]
fn a_task_that_fails_is_left_out_of_a_batch_and_lands_only_with_a_warning() {
    let project = repository();
    project.server.when("the printer module", [Reply::write("printer", "tested\n")]);
    let failing = [Reply::write("parser", "half\n"), Reply::error(401, "", "no")];
    project.server.when("the parser module", failing);
    run_recipe(&project, "### A batch of tasks").exits(0);
    assert!(project.read("printer").is_some() && project.read("parser").is_none());
    assert_has(project.ok(&["land", "parser"]).stderr, "the work of parser may be half done");
}

#[test]
fn the_recipe_for_a_batch_of_tasks_works() {
    let project = repository();
    for module in ["parser", "printer"] {
        project.server.when(&format!("the {module} module"), [Reply::write(module, "tested\n")]);
    }
    run_recipe(&project, "### A batch of tasks").exits(0);
    assert_eq!(
        [project.read("parser").unwrap(), project.read("printer").unwrap()],
        ["tested\n"; 2]
    );
}
