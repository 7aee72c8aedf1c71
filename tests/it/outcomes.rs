//! One bill: what became of the money, and what it went on across projects.

use crate::rig::*;
use crate::tasks::{repository, task};
use crate::undo::accept_all;

/// Returns each group with its calls, once it has checked that they add up to the total.
fn groups(project: &Project, arguments: &[&str]) -> String {
    let report = project.ok(&[&["metrics", "--json"], arguments].concat()).json();
    let groups = report["groups"].as_array().unwrap();
    let millionths = |it: &Value| (it["cost_usd"].as_f64().unwrap() * 1e6).round() as u64;
    assert_eq!(groups.iter().map(millionths).sum::<u64>(), millionths(&report["total"]));
    let by = arguments.iter().skip_while(|it| **it != "--by").nth(1).unwrap();
    let name = |group: &Value| group[if *by == "session" { "title" } else { by }].clone();
    let row = |group: &Value| format!("{} {}", name(group).as_str().unwrap(), group["calls"]);
    let mut rows: Vec<String> = groups.iter().map(row).collect();
    rows.sort();
    rows.join(", ")
}

fn outcomes(project: &Project) -> String {
    groups(project, &["--by", "outcome"])
}

fn turn(project: &Project, prompt: &str, reply: Reply) {
    project.server.then([reply, Reply::text("Finished.")]);
    project.ok(&["run", "--mode", "auto", prompt]);
}

fn authored() -> Project {
    let project = repository();
    project.shell("git config user.name t; git config user.email t@example.com");
    project
}

#[test]
fn a_turn_is_kept_until_it_is_undone_and_again_after_a_redo_until_it_is_committed() {
    let project = authored();
    turn(&project, "look", Reply::read("f"));
    turn(&project, "write", Reply::write("a", "one\n"));
    assert_eq!(outcomes(&project), "kept 2, no_change 2");

    let terminal = project.workbench(&["--continue"]);
    accept_all(&terminal, "/undo", "┏ Undo");
    assert_eq!(outcomes(&project), "no_change 2, undone 2");
    accept_all(&terminal, "/redo", "┏ Redo");
    assert_eq!(outcomes(&project), "kept 2, no_change 2");

    terminal.enter("/commit Add a");
    terminal.answer("A", "committed 1 file");
    assert_eq!(outcomes(&project), "committed 2, no_change 2");
}

#[test]
fn a_turn_is_refused_only_if_nothing_of_it_was_accepted() {
    let project = repository();
    project.server.then([Reply::write("a", "a\n")]);
    let terminal = project.workbench(&["one"]);
    terminal.answer("n", "ready");
    assert_has(outcomes(&project), "refused");
    let refused = outcomes(&project);
    project.server.forget_script();
    let two_files =
        Reply::write("b", "b\n").and_call("write", json!({"path": "c", "content": "c"}));
    project.server.then([two_files, Reply::text("Second over.")]);
    terminal.enter("two");
    terminal.answer("ny", "Second over.");
    terminal.wait_for("ready");
    assert_eq!(outcomes(&project), format!("kept 2, {refused}"));
}

#[test]
fn a_task_s_calls_follow_its_work_to_a_landing_or_a_drop_and_a_command_s_commit_counts() {
    let project = authored();
    task(&project, "one", "echo one > a");
    task(&project, "two", "echo two > b");
    assert_eq!(outcomes(&project), "kept 4");
    project.ok(&["land", "one"]);
    project.ok(&["drop", "one"]);
    project.ok(&["drop", "two", "--force"]);
    assert_eq!(outcomes(&project), "dropped 2, kept 2");

    turn(&project, "commit it", Reply::bash("git add a && git commit -qm a"));
    assert_eq!(outcomes(&project), "committed 2, dropped 2, no_change 2");
}

#[test]
fn the_calls_of_a_deleted_session_are_still_in_the_total() {
    let project = repository();
    turn(&project, "write", Reply::write("a", "one\n"));
    project.ok(&["sessions", "--delete", &project.session_id()]);
    assert_eq!(outcomes(&project), "unknown 2");
}

#[test]
fn today_is_told_by_project_and_by_title_in_the_shell_and_in_the_workbench() {
    let project = repository();
    turn(&project, "mend the parser", Reply::write("a", "one\n"));
    project.shell("mkdir ../billing; git -C ../billing init -q");
    project.crab_in("../billing", &["run", "round the totals"]).exits(0);
    let own = project.root.file_name().unwrap().to_str().unwrap();
    let today = ["--all", "--since", "today", "--by"];
    assert_eq!(
        groups(&project, &[&today[..], &["project"]].concat()),
        format!("billing 1, {own} 2")
    );
    assert_eq!(
        groups(&project, &[&today[..], &["session"]].concat()),
        "mend the parser 2, round the totals 1"
    );

    let terminal = Terminal::open(&project, &[], (120, 50));
    terminal.wait_for("ready");
    terminal.enter("/cost");
    let sheet = terminal.wait_for("Today, by session");
    for wanted in ["billing", "round the totals", "no change", "kept", "█", "$0.0090"] {
        assert_has(&sheet, wanted);
    }
}
