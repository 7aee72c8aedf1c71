//! Money is not spent unseen.

use crate::rig::*;

/// The provider has counted a dollar of input when the stream ends.
fn cut_short() -> Reply {
    Reply { cut_after: Some(3), ..Reply::text("Half").usage([500_000, 0, 0, 9]) }
}

#[test]
fn what_a_cut_stream_is_known_to_cost_counts_against_every_budget() {
    for period in ["session", "day", "month"] {
        let project = Project::on("anthropic", vec![cut_short(); 6]);
        project.configure(&format!("model = 'anthropic/m'\n[budget]\n{period} = 2"));
        assert_has(
            project.crab(&["run", "go"]).exits(1).stderr,
            "is used up: at least $2.0000 spent",
        );
        assert_eq!(project.server.requests().len(), 2);
        assert_has(project.ok(&["metrics"]).stdout, "≥$2.0000");
        let total = &project.ok(&["metrics", "--json"]).json()["total"];
        assert_eq!((&total["cost_usd"], &total["at_least_usd"]), (&Value::Null, &json!(2.0)));
        project.ok(&["audit"]);
    }
}

#[test]
fn an_aborted_call_shows_the_least_that_it_cost() {
    let project = Project::on(
        "anthropic",
        [Reply {
            cut_after: None,
            text: "Half an answer".into(),
            stall_after: Some(3),
            ..cut_short()
        }],
    );
    let terminal = project.workbench(&["go"]);
    terminal.wait_for("› go");
    terminal.wait_for("Ha");
    terminal.press(ESC);
    assert_has(terminal.wait_for("at least $1.0000"), "≥$1.0000");
}

#[test]
fn the_same_failing_call_is_pointed_out_and_then_stopped() {
    let by_turns = [Reply::bash("echo $$; false"), Reply::read("a")];
    let project = Project::playing(by_turns.into_iter().cycle().take(150));
    project.write("a", "1");
    assert_has(
        project.crab(&["run", "--mode", "auto", "go"]).exits(1).stderr,
        "same failing `bash` call 8 times",
    );
    assert_has(project.server.request(5).last(), "has now failed 3 times");
    assert_eq!(project.server.requests().len(), 15);

    let project = Project::playing((0..150).map(|n| Reply::read(&format!("absent{n}"))));
    assert_has(project.crab(&["run", "go"]).exits(1).stderr, "last 25 replies");
}

#[test]
fn the_workbench_asks_and_a_test_that_fails_between_changes_is_no_repeat() {
    let attempts = (0..10).flat_map(|n| [Reply::write("a", &n.to_string()), Reply::bash("false")]);
    Project::playing(attempts).ok(&["run", "--mode", "auto", "go"]);

    let project = Project::playing(vec![Reply::read("absent"); 9]);
    let terminal = project.workbench(&["go"]);
    terminal.wait_for("Going round in circles");
    assert_eq!(project.server.requests().len(), 8);
    terminal.answer("y", "Done.");
}
