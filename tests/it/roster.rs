//! Several sessions in one workbench: the roster, the queue, landing and races.

use crate::rig::*;
use crate::tasks::{folder_of, repository};

const ROSTER: &str = "\x1b1";

#[test]
fn a_session_goes_on_behind_a_new_one_and_keeps_its_draft() {
    let project = Project::playing([]);
    project.server.when(
        "first job",
        [Reply::bash("until [ -e go ]; do sleep 0.05; done"), Reply::text("First is done.")],
    );
    let mut terminal = Terminal::open(&project, &["--mode", "auto", "first job"], (80, 24));
    terminal.wait_for("running");
    terminal.enter("/new");
    terminal.wait_for("Conversation · new session");
    terminal.press("a draft");
    terminal.wait_for("› a draft");
    terminal.press(ROSTER);
    terminal.wait_for("working · bash until");
    terminal.press("\x04");
    terminal.wait_for("Still at work: first job");
    terminal.press(ESC);
    project.write("go", "");
    terminal.wait_for("done · First is done.");
    terminal.wait_for("total $0.006");
    terminal.press("g\r");
    assert!(!terminal.wait_for("Conversation · first job").contains("a draft"));
    terminal.press(&format!("{ROSTER}{DOWN}\r"));
    terminal.wait_for("› a draft");
    terminal.press(ROSTER);
    terminal.quit();
}

#[test]
fn questions_wait_in_one_queue_and_take_no_keys() {
    let project = repository();
    project.server.when("alpha", [Reply::bash("touch a")]);
    project.server.when("beta", [Reply::bash("touch b")]);
    let terminal = Terminal::open(&project, &[], (80, 24));
    terminal.wait_for("Conversation");
    terminal.enter("/task alpha");
    terminal.wait_for("1 waiting");
    terminal.enter("/task beta");
    terminal.wait_for("2 waiting");
    terminal.press("yyy");
    terminal.wait_for("› yyy");
    terminal.press(F3);
    terminal.wait_for("alpha · Review");
    terminal.press(F3);
    terminal.wait_for("beta · Review");
    terminal.answer("n", "Done.");
    terminal.wait_for("ready · 1 waiting");
    terminal.press(F3);
    terminal.wait_for("alpha · Review");
    terminal.answer("y", "ready · 1 waiting");
    terminal.press(F3);
    terminal.wait_for("Land alpha");
    terminal.answer("n", "nothing of alpha is landed");
    terminal.wait_for("› yyy");
    assert!(eventually(|| folder_of(&project, "alpha").join("a").exists()));
    assert!(!folder_of(&project, "beta").join("b").exists() && project.read("a").is_none());
}

#[test]
fn a_task_is_landed_by_hunk_and_gets_the_comments() {
    let project = repository();
    let edits =
        Reply::default().and_edit("f", "1\n2\n3", "one\n2\n3").and_edit("f", "12", "twelve");
    project.server.when(
        "spell",
        [
            edits,
            Reply::text("Spelt."),
            Reply::default().and_edit("f", "twelve", "a dozen").and_edit("f", "one", "One"),
            Reply::text("Again."),
        ],
    );
    let terminal = project.workbench(&["--mode", "edits"]);
    terminal.enter("/task spell");
    terminal.wait_for("done · Spelt.");
    terminal.wait_for("+2 −2");
    terminal.enter("/land");
    terminal.wait_for("Land spell");
    terminal.answer("yc", "Comment ›");
    terminal.enter("Say dozen.");
    terminal.answer("n", "landed 1 file from spell");
    assert!(
        project.read("f").is_some_and(|text| text.starts_with("one\n") && text.ends_with("\n12\n"))
    );
    terminal.wait_for("done · Again.");
    assert_has(project.server.request(2).last(), "Say dozen.");

    terminal.enter("/drop spell");
    terminal.wait_for("unlanded changes in 1 file");
    terminal.press("n");
    terminal.wait_until_gone("unlanded");
    terminal.enter("/land");
    terminal.wait_for("Land spell");
    terminal.answer("A", "Changes");
    assert!(eventually(|| project
        .read("f")
        .is_some_and(|text| text.starts_with("One\n") && text.ends_with("\na dozen\n"))));
    terminal.enter("/undo");
    terminal.wait_for("Undo ·");
    terminal.answer("A", "restored 1 file");
    assert!(
        project.read("f").is_some_and(|text| text.starts_with("one\n") && text.ends_with("\n12\n"))
    );
    terminal.enter("/drop spell");
    terminal.wait_for("unlanded changes");
    terminal.press("y");
    terminal.wait_for("dropped the work tree");
    assert!(!project.home.join("worktrees").read_dir().unwrap().any(|_| true));
}

#[test]
fn a_race_is_compared_and_one_is_landed() {
    let project = repository();
    project.server.when("left", [Reply::write("a", "left\n"), Reply::text("From the left.")]);
    project
        .server
        .when("right", [Reply::write("a", "right\nside\n"), Reply::text("From the right.")]);
    let terminal = Terminal::open(&project, &["--mode", "edits"], (80, 24));
    terminal.wait_for("Conversation");
    terminal.enter("/race chat/left chat/right src/a needs writing");
    terminal.wait_for("2 waiting");
    assert_has(project.server.request(0).last(), "src/a needs writing");
    terminal.enter("/race");
    for text in ["From the left.", "From the right.", "+1 −0", "+2 −0"] {
        terminal.wait_for(text);
    }
    terminal.press(&format!("{DOWN}{DOWN}L"));
    terminal.wait_for("Land right");
    terminal.answer("y", "landed 1 file");
    terminal.wait_for("1 waiting");
    assert_eq!(project.read("a").unwrap(), "right\nside\n");
    assert!(folder_of(&project, "right").exists());
}

#[test]
fn eight_spenders_overshoot_a_day_s_budget_only_by_the_calls_in_flight() {
    let project = repository();
    project.configure("model = 'chat/m'\nbudget.day = 0.06");
    project.server.then((0..99).map(|n| Reply::call("glob", json!({"pattern": n.to_string()}))));
    let mut terminal = project.workbench(&[]);
    terminal.enter(&format!("/race {} spend", ["chat/m"; 8].join(" ")));
    terminal.wait_for("8 waiting");
    let calls = project.server.requests().len();
    assert!((20..28).contains(&calls), "{calls}");
    terminal.wait_for(format!("total ${:.3}", calls as f64 * 0.003).trim_end_matches('0'));
    terminal.press("\x04");
    terminal.wait_for("Quit now?");
    terminal.quit();
    assert_eq!(project.query("SELECT count(*) FROM calls"), [calls.to_string()]);
    project.ok(&["audit"]);
}

#[test]
fn a_session_that_cannot_write_its_log_leaves_the_others_running() {
    let project = repository();
    project
        .server
        .when("doomed", [Reply::bash(&format!("cd {STORE}/sessions && rm $(grep -l doome[d] *)"))]);
    let terminal = project.workbench(&["--mode", "auto"]);
    terminal.enter("/task doomed");
    terminal.wait_for("failed · cannot");
    project.server.then([Reply::text("Still here.")]);
    terminal.enter("hello");
    terminal.wait_for_answer("Still here.");
}

#[test]
fn the_tour_turns_a_check_from_red_to_green_as_a_hunk_is_refused() {
    let Some(project) = crate::sandbox::confining("") else { return };
    let terminal = project.workbench(&["demo"]);
    terminal.wait_for("First press r");
    terminal.answer("r", "Review · checks failed");
    terminal.answer("n", "Review · checks stale");
    terminal.answer("r", "Review · checks passed");
}

#[test]
fn the_tour_has_a_task_started_reviewed_and_landed() {
    let project = Project::playing([]);
    let terminal = project.workbench(&["demo"]);
    terminal.wait_for("y accept");
    terminal.answer("A", "I am told");
    terminal.let_the_tour_run_its_test();
    terminal.answer("n", "To see a miss");
    terminal.wait_for("ready ·");
    terminal.enter("/task Write a README");
    terminal.wait_for("1 waiting");
    terminal.press(F3);
    terminal.wait_for("Land write-readme");
    terminal.answer("y", "landed 1 file from write-readme");
    terminal.wait_for("ready ·");
    terminal.enter("/commit");
    terminal.answer("A", "Commit with this message?");
    assert_has(terminal.screen(), "Fix the checkout");
    assert!(!terminal.screen().contains("only a script"));
}

#[test]
fn a_conflict_that_a_landing_passes_over_is_named_and_the_way_out_has_the_whole_cost() {
    let project = repository();
    project.server.when(
        "both",
        [Reply::write("other", "x").and_edit("f", "12", "theirs"), Reply::text("Changed.")],
    );
    let mut terminal = project.workbench(&["--mode", "edits"]);
    terminal.enter("/task both");
    terminal.wait_for("done · Changed.");
    project.shell("sed -i s/12/mine/ f");
    terminal.enter("/land");
    terminal.answer("A", "not landed, because of a conflict: hunks of f");
    terminal.quit();
    terminal.wait_for("With the other agents, it has cost $0.006");
}

#[test]
fn a_task_has_its_starters_rules_and_a_landing_says_that_it_waits_for_the_turn() {
    let project = repository();
    project.server.then([Reply::bash("echo x >> made"), Reply::text("First.")]);
    project.server.when("alpha", [Reply::bash("echo x >> made"), Reply::text("Second.")]);
    project.server.when("slowly", [Reply::text("on and on and on").stalling()]);
    let terminal = project.workbench(&["go"]);
    terminal.answer("a", "First.");
    terminal.wait_for("ready ·");
    terminal.enter("/task alpha");
    terminal.wait_for("done · Second.");
    terminal.enter("slowly");
    project.server.request(4);
    terminal.enter("/land alpha");
    terminal.wait_for("the review of alpha comes when this turn ends");
    terminal.press(ESC);
    terminal.wait_for("Land alpha");
}

#[test]
fn a_finished_task_waits_behind_an_open_landing_and_the_key_says_so() {
    let project = repository();
    project.server.when("alpha", [Reply::write("a", "a\n")]);
    project.server.when("beta", [Reply::write("b", "b\n")]);
    let terminal = project.workbench(&[]);
    terminal.enter("/task alpha");
    terminal.wait_for("1 waiting");
    terminal.enter("/task beta");
    terminal.wait_for("2 waiting");
    terminal.press(F3);
    terminal.wait_for("Land alpha");
    terminal.wait_for_review();
    terminal.press(F3);
    terminal.wait_for("finished tasks come after this");
    terminal.press("y");
    terminal.skip(1_000);
    terminal.wait_for("landed 1 file from alpha");
    terminal.wait_for("ready ·");
    terminal.press(F3);
    terminal.wait_for("Land beta");
}
