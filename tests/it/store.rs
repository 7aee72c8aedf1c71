//! Where a project's data lives, what it outlives, and deleting a session.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::rig::*;
use crate::undo::accept_all;

fn titles(ran: Ran) -> Vec<String> {
    let sessions = ran.exits(0).json();
    sessions.as_array().unwrap().iter().map(|it| it["title"].as_str().unwrap().into()).collect()
}

#[test]
#[ignore = "needs git"]
fn sessions_the_ledger_and_the_budget_outlive_git() {
    for command in ["git clean -ffdx", "git stash --all", "rm -r .crab"] {
        let project = Project::playing([]);
        project.configure("model = 'chat/m'\n[budget]\nmonth = 0.003");
        project.shell("git commit --allow-empty -m a");
        project.ok(&["run", "first"]);
        project.shell(command);
        assert_eq!(titles(project.crab(&["sessions", "--json"])), ["first"], "{command}");
        assert_eq!(project.query("SELECT count(*) FROM calls"), ["1"]);
        assert_has(project.crab(&["run", "more"]).exits(1).stderr, "is used up");
        assert_eq!(project.shell("git status --short"), "");
        for path in
            [project.store(), project.logs().remove(0), project.store().join("metrics.sqlite")]
        {
            assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0);
        }
    }
}

#[test]
#[ignore = "needs git"]
fn the_models_stash_can_be_popped_and_its_clean_undone() {
    let project =
        Project::playing(["git stash --all", "git stash pop", "git clean -fdx"].map(Reply::bash));
    project.shell("git commit --allow-empty -m a");
    project.write("notes.txt", "mine\n");
    project.write(".crab/commands/go.md", "Go.\n");
    let terminal = project.workbench(&["--mode", "auto", "go"]);
    terminal.wait_for_answer("Done.");
    assert_eq!(
        (project.outcomes("tool_call").concat(), project.read("notes.txt")),
        ("okokok".into(), None)
    );
    accept_all(&terminal, "/undo", "┏ Undo");
    assert_eq!(project.shell("cat notes.txt .crab/commands/go.md"), "mine\nGo.\n");
}

#[test]
#[ignore = "needs git"]
fn work_trees_share_sessions_rules_and_trust_and_each_continues_its_own() {
    let project = Project::playing([]);
    project.write(".crab/config.toml", "[permissions]\nallow = ['bash(seq *)']");
    project.write("secret", "s");
    project.shell("git add .; git commit -m a; git worktree add ../linked");
    project.ok(&["trust", "--yes"]);
    let mut terminal = project.workbench(&["in main"]);
    terminal.wait_for_answer("Done.");
    terminal.enter("/permissions deny read(secret)");
    terminal.wait_for("saved for this project");
    terminal.quit();

    let continued = project.crab_in("../linked", &["run", "--continue", "x"]);
    assert_has(continued.exits(1).stderr, "this work tree has no session yet");
    project.server.then([Reply::read("secret"), Reply::bash("seq 20000")]);
    assert_has(
        project.crab_in("../linked", &["run", "in linked"]).exits(0).stderr,
        "⊘ read secret",
    );
    let told = project.server.request(3).last();
    let output = told.split_once("is in ").unwrap().1.split_once(']').unwrap().0;
    assert_has(output, "linked/.crab/output/");
    project.server.then([Reply::read(output)]);
    assert_has(
        project.crab_in("../linked", &["run", "--continue", "more"]).exits(0).stderr,
        "✓ read",
    );

    project.shell("git worktree remove --force ../linked");
    assert_eq!(titles(project.crab(&["sessions", "--json"])), ["in linked", "in main"]);
    assert_has(project.ok(&["export"]).stdout, "# in main");
    project.ok(&["audit"]);
}

#[test]
fn a_copy_goes_by_its_records_and_its_calls_count_once() {
    let project = Project::playing([]);
    project.ok(&["run", "older"]);
    project.ok(&["run", "newer"]);
    let older = project.logs().remove(0);
    project.shell(&format!(
        "cp -R . ../copy; touch ../copy/.crab/sessions/{}",
        older.file_name().unwrap().display()
    ));
    assert_eq!(titles(project.crab_in("../copy", &["sessions", "--json"])), ["newer", "older"]);
    project.crab_in("../copy", &["run", "--continue", "more"]).exits(0);
    assert_has(project.server.request(2).raw, "newer");
    assert_eq!(project.query("SELECT count(*) FROM calls"), ["2"]);
    let report = project.ok(&["metrics", "--all", "--json"]).json();
    assert_eq!(
        (&report["total"]["calls"], &report["total"]["cost_usd"]),
        (&json!(3), &json!(0.009))
    );
    assert_eq!(report["turns"].as_array().unwrap().len(), 3);
}

#[test]
fn the_text_of_a_log_that_has_gone_leaves_the_index() {
    let project = Project::playing([]);
    project.ok(&["run", "xq7zj"]);
    project.ok(&["run", "another"]);
    assert_eq!(titles(project.crab(&["sessions", "--json", "xq7"])), ["xq7zj"]);
    fs::remove_file(project.logs().remove(0)).unwrap();
    assert_eq!(project.stored_files_with("q7z").len(), 1);
    assert_eq!(titles(project.crab(&["sessions", "--json", "another"])), ["another"]);
    assert_eq!(project.stored_files_with("q7z").len(), 0);
}

#[test]
fn fields_that_a_later_version_adds_are_passed_over() {
    let project = Project::playing([Reply::read("a")]);
    project.ok(&["run", "hi"]);
    let log = project.logs().remove(0);
    let mut text = fs::read_to_string(&log).unwrap();
    for object in ["dialect", "shape", "bill", "usage", "rates"] {
        text = text
            .replace(&format!("\"{object}\":{{"), &format!("\"{object}\":{{\"later\":1,"))
            .replace(",}", "}");
    }
    fs::write(&log, text).unwrap();
    let audit = project.ok(&["audit"]).stdout;
    assert!(audit.contains("2 requests") && !audit.contains("damaged"), "{audit}");
}

#[test]
fn a_deleted_session_leaves_its_cost_and_none_of_its_text() {
    let project = Project::playing([
        Reply::write("a.txt", "wombat one"),
        Reply::bash("yes wombat | head -n 9000; rm a.txt"),
        Reply::read("wombat.txt").and_call("read", json!({"path": "shot.png"})),
    ]);
    project.write("shot.png", [PNG, b"wombat"].concat());
    project.write(".gitignore", "*.png");
    let mut terminal = project.workbench(&["--mode", "auto", "about a wombat"]);
    terminal.wait_for_answer("Done.");
    let id = project.logs()[0].file_stem().unwrap().to_str().unwrap().to_string();
    assert_has(
        project.crab(&["sessions", "--delete", &id]).exits(1).stderr,
        "is open in another crab",
    );
    terminal.quit();
    project.ok(&["run", "stays"]);
    project.ok(&["sessions", "wombat"]);
    assert!(project.stored_files_with("wombat").len() >= 7);

    project.ok(&["sessions", "--delete", &id]);
    assert_eq!(project.stored_files_with("wombat"), [""; 0].map(std::path::PathBuf::from));
    assert_eq!(titles(project.crab(&["sessions", "--json"])), ["stays"]);
    assert_eq!(project.ok(&["metrics", "--json"]).json()["total"]["cost_usd"], 0.015);
    project.ok(&["audit"]);
}

#[test]
fn the_browser_deletes_a_session_after_asking() {
    let project = Project::playing([]);
    let mut terminal = project.workbench(&["about a wombat"]);
    terminal.wait_for_answer("Done.");
    terminal.enter("/new");
    terminal.wait_until_gone("Done.");
    terminal.press("\x1b[Z");
    terminal.wait_for("▸ about a wombat");
    terminal.press("d");
    terminal.wait_for("Delete this session?");
    terminal.press("\r");
    terminal.wait_until_gone("Delete this session?");
    assert_eq!(project.logs().len(), 1);
    terminal.press(&format!("d{DOWN}\r"));
    terminal.wait_for("Deleted the session");
    terminal.press(ESC);
    terminal.wait_for("┏ Conversation");
    terminal.quit();
    assert_eq!(project.stored_files_with("wombat").len(), 0);
}

#[test]
fn the_doctor_shows_what_is_stored_with_git_and_without() {
    let project = Project::playing([]);
    project.ok(&["run", "hi"]);
    let report = project.ok(&["doctor"]).stdout;
    for part in [".git/crab", "sessions", "checkpoints.sqlite", "at most 200.0 MB"] {
        assert_has(&report, part);
    }
    fs::remove_dir_all(project.root.join(".git")).unwrap();
    project.ok(&["run", "hi"]);
    assert!(project.root.join(".crab/sessions").symlink_metadata().unwrap().is_dir());
    assert_has(project.ok(&["doctor"]).stdout, "project/.crab\n");
}

#[test]
#[ignore = "needs git"]
fn an_ignore_file_above_the_repository_hides_nothing() {
    let project = Project::playing([
        Reply::call("grep", json!({"pattern": "needle"})),
        Reply::bash("rm a.py kept.log"),
    ]);
    project.shell("echo '*' > ../.gitignore; echo '*.log' > .gitignore; echo needle | tee a.py kept.log other.log; git add -f kept.log");
    let terminal = project.workbench(&["--mode", "auto", "go"]);
    assert_eq!(project.server.request(1).last(), "a.py:1:needle\nkept.log:1:needle\n");
    terminal.wait_for_answer("Done.");
    accept_all(&terminal, "/undo", "┏ Undo");
    assert_eq!(project.shell("cat a.py kept.log"), "needle\nneedle\n");
}

#[test]
#[ignore = "needs git"]
fn the_store_follows_a_git_init_before_a_clean_can_take_it() {
    let project = Project::playing([]);
    project.shell("rm -r .git");
    project.ok(&["run", "first"]);
    project.server.then(
        ["echo a > a", "git init; git add a", "git clean -fdx", "echo b > a"].map(Reply::bash),
    );
    let mut terminal = project.workbench(&["--mode", "auto", "second"]);
    terminal.wait_for_answer("Done.");
    accept_all(&terminal, "/undo", "┏ Undo");
    assert_eq!(project.read("a"), None);
    terminal.quit();
    project.shell("git clean -fdx");
    assert_eq!(titles(project.crab(&["sessions", "--json"])), ["second", "first"]);
    assert_eq!(project.query("SELECT count(*) FROM calls"), ["6"]);
    project.ok(&["audit"]);
}

#[test]
fn no_false_git_folder_is_made_while_the_real_one_is_away() {
    let commands = ["mv .git ../away", "seq 100000", "test ! -e .git && mv ../away .git"];
    let project = Project::playing(commands.map(Reply::bash));
    project.ok(&["run", "--mode", "auto", "go"]);
    assert_eq!(project.outcomes("tool_call").concat(), "okokok");
    project.ok(&["audit"]);
}

#[test]
fn a_session_that_an_open_workbench_has_left_is_deleted_with_its_prompts() {
    let project = Project::playing([]);
    let mut terminal = project.workbench(&[]);
    terminal.wait_for("ready ·");
    terminal.enter("about a wombat");
    terminal.wait_for_answer("Done.");
    terminal.enter("/new");
    terminal.wait_until_gone("Done.");
    let log = project.logs().remove(0);
    let delete =
        || project.command(&["sessions", "--delete"]).arg(log.file_stem().unwrap()).output();
    assert!(eventually(|| delete().unwrap().status.success()));
    terminal.quit();
    assert_eq!(project.stored_files_with("wombat").len(), 0);
}

#[test]
fn output_that_a_copy_of_the_session_names_outlives_the_original() {
    let project = Project::playing([Reply::bash("seq 100000")]);
    project.ok(&["run", "--mode", "auto", "go"]);
    let log = project.logs().remove(0);
    fs::copy(&log, log.with_file_name("20260101-000000-00000000.jsonl")).unwrap();
    for (id, left) in [(log.file_stem().unwrap().to_str().unwrap(), 1), ("20260101", 0)] {
        project.ok(&["sessions", "--delete", id]);
        assert_eq!(project.stored_files_with("\n50000\n").len(), left);
    }
}
