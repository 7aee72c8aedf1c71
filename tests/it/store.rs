//! Where a project's data lives, what it outlives, and deleting a session.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::rig::*;
use crate::tasks::repository;
use crate::undo::accept_all;

fn titles(ran: Ran) -> Vec<String> {
    let sessions = ran.exits(0).json();
    sessions.as_array().unwrap().iter().map(|it| it["title"].as_str().unwrap().into()).collect()
}

#[test]
fn sessions_the_ledger_and_the_budget_outlive_git() {
    for command in ["git clean -ffdx", "git stash --all", "rm -r .crab"] {
        let project = Project::playing([]);
        project.configure("model = 'chat/m'\n[budget]\nmonth = 0.003");
        project.shell("git commit --allow-empty -m a");
        project.ok(&["run", "first"]);
        project.shell(command);
        assert_eq!(titles(project.crab(&["sessions", "--json"])), ["first"], "{command}");
        project.shell("git stash clear");
        project.ok(&["metrics"]);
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
    assert!(output.starts_with(project.store().to_str().unwrap()), "{output}");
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
fn a_copy_is_one_more_work_tree_and_a_move_is_the_same_one() {
    let project = Project::playing([]);
    project.ok(&["run", "original"]);
    project.shell("cp -R . ../copy");
    let in_copy = project.crab_in("../copy", &["run", "--continue", "more"]);
    assert_has(in_copy.exits(1).stderr, "this work tree has no session yet");
    project.crab_in("../copy", &["run", "copied"]).exits(0);
    assert_eq!(titles(project.crab(&["sessions", "--json"])), ["copied", "original"]);

    project.shell("mv ../project ../renamed; mkdir ../project");
    project.crab_in("../renamed", &["run", "--continue", "more"]).exits(0);
    assert_has(project.server.request(2).raw, "original");
    let report = project.crab_in("../copy", &["metrics", "--all", "--json"]).json();
    assert_eq!(report["total"]["calls"], 3);
    assert_eq!(titles(project.crab(&["sessions", "--json"])), [""; 0]);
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
    assert!(project.stored_files_with("wombat").len() >= 6);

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
    terminal.press("n");
    terminal.wait_until_gone("Delete this session?");
    assert_eq!(project.logs().len(), 1);
    terminal.press("dy");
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
    for part in [
        project.store().to_str().unwrap(),
        "sound: metrics.sqlite",
        "sessions",
        "checkpoints.sqlite",
        "at most 200.0 MB",
    ] {
        assert_has(&report, part);
    }
    fs::remove_dir_all(project.root.join(".git")).unwrap();
    project.ok(&["run", "hi"]);
    assert_eq!(project.logs().len(), 2);
    assert_eq!(project.shell("ls .crab"), "id\nmetrics.sqlite\n");
    project.write_in_store(
        "checkpoints.sqlite",
        "not a database, though long enough to be read as one",
    );
    assert_has(project.crab(&["doctor"]).exits(1).stdout, "checkpoints.sqlite");
}

#[test]
fn an_ignore_file_above_the_repository_hides_nothing() {
    let project = Project::playing([
        Reply::call("grep", json!({"pattern": "needle"})),
        Reply::bash("rm a.py kept.log"),
    ]);
    project.shell(
        "echo '*' > ../.gitignore; echo '*.log' > .gitignore; \
         echo needle | tee a.py kept.log other.log; git add -f kept.log",
    );
    let terminal = project.workbench(&["--mode", "auto", "go"]);
    assert_eq!(project.server.request(1).last(), "a.py:1:needle\nkept.log:1:needle\n");
    terminal.wait_for_answer("Done.");
    accept_all(&terminal, "/undo", "┏ Undo");
    assert_eq!(project.shell("cat a.py kept.log"), "needle\nneedle\n");
}

#[test]
fn a_folder_keeps_its_history_through_git_init_and_a_clean() {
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

#[test]
fn nothing_that_searches_rewrites_or_packs_the_project_reaches_the_store() {
    let rename = "grep -rl oldname . | xargs sed -i s/oldname/newname/g";
    let project = Project::playing([Reply::bash("seq 20000; echo oldname >> a")]);
    project.write(".gitignore", ".env");
    project.write(".env", "API_TOKEN=Zq81xTv0Lm4Rw7Yb\n");
    project.ok(&["run", "--mode", "auto", "about oldname and a wombat"]);
    let earlier = fs::read(&project.logs()[0]).unwrap();

    project.server.then([Reply::bash("grep -Rn womba[t] ."), Reply::bash(rename)]);
    let terminal = project.workbench(&["--mode", "auto", "rename it"]);
    terminal.wait_for_answer("Done.");
    assert!(project.server.requests()[2..].iter().all(|it| !it.raw.contains("wombat")));
    assert_eq!(project.read("a").unwrap(), "newname\n");
    assert_eq!(fs::read(&project.logs()[0]).unwrap(), earlier);
    accept_all(&terminal, "/undo", "┏ Undo");
    assert_eq!(project.read("a").unwrap(), "oldname\n");

    // An archive that follows links takes the ledger, and nothing else.
    let packed = project.shell("tar -chf - --exclude .env . | tr -cd '[:print:]'");
    assert!(["wombat", "Zq81xTv0", "rename it"].iter().all(|text| !packed.contains(text)));
    assert_has(packed, "CREATE TABLE");
    // Python's tools refuse an archive with a link that leads out of it.
    assert_eq!(project.shell("readlink .crab/metrics.sqlite"), "../.git/crab-ledger\n");
}

#[test]
fn the_model_reads_its_own_output_and_nothing_else_in_the_store() {
    let project = Project::playing([Reply::bash("seq 20000")]);
    project.ok(&["run", "--mode", "auto", "first"]);
    let told = project.server.request(1).last();
    let output = told.split_once("is in ").unwrap().1.split_once(']').unwrap().0;
    let log = project.logs().remove(0);
    let reads = || [Reply::read(output), Reply::read(log.to_str().unwrap()), Reply::text("Tried.")];
    for (way, outcomes) in [("--continue", ["ok", "denied"]), ("--json", ["denied", "denied"])] {
        project.server.then(reads());
        project.ok(&["run", way, "--mode", "auto", "more"]);
        assert!(project.outcomes("tool_call").ends_with(&outcomes.map(String::from)), "{way}");
    }
}

#[test]
fn a_stash_of_everything_can_be_popped_after_a_run() {
    let project = repository();
    project.ok(&["run", "first"]);
    project.shell("echo mine > notes; git stash --all");
    project.ok(&["run", "second"]);
    project.shell("git stash pop");
    assert_eq!(project.read("notes").unwrap(), "mine\n");
    assert_eq!(project.query("SELECT count(*) FROM calls"), ["2"]);
}

#[test]
fn a_fresh_clone_in_the_same_place_finds_its_history_and_its_task() {
    let project = repository();
    project.shell("git clone -q --bare . ../origin");
    project.ok(&["run", "first"]);
    project.server.then([Reply::bash("echo work > made")]);
    project.ok(&["run", "--worktree", "one", "--mode", "auto", "in the task"]);
    project.shell("cd ..; rm -rf project; git clone -q origin project");
    assert_eq!(titles(project.crab(&["sessions", "--json"])), ["in the task", "first"]);
    project.ok(&["run", "--continue", "more"]);
    project.ok(&["land", "one"]);
    assert_eq!(project.read("made").unwrap(), "work\n");
}

#[test]
fn a_work_tree_inherits_nothing_from_an_earlier_one_of_its_name() {
    let project = repository();
    project.shell("git worktree add -q ../linked");
    project.crab_in("../linked", &["run", "first"]).exits(0);
    project.shell("git worktree remove --force ../linked; git worktree add -q ../linked");
    let continued = project.crab_in("../linked", &["run", "--continue", "x"]);
    assert_has(continued.exits(1).stderr, "no session yet");
}

#[test]
fn a_subagents_killed_call_is_booked_when_its_parent_resumes() {
    let project = Project::playing([
        Reply::call("agent", json!({"prompt": "job"})),
        Reply::text("A start.").stalling(),
    ]);
    let mut child = project.spawn(&["run", "go"]);
    project.server.request(1);
    child.kill().unwrap();
    child.wait().unwrap();
    project.ok(&["run", "--continue", "again"]);
    let outcomes = project.query("SELECT outcome FROM calls ORDER BY ts");
    assert_eq!(outcomes, ["ok", "interrupted", "ok"]);
}

#[test]
fn the_doctor_lists_and_deletes_only_a_store_whose_project_has_gone() {
    let project = Project::playing([]);
    project.ok(&["run", "stays"]);
    project.shell("mkdir ../other");
    project.crab_in("../other", &["run", "goes"]).exits(0);
    let store = project.store_of("../other").unwrap();
    let delete = ["doctor", "--delete-store", store.file_name().unwrap().to_str().unwrap()];
    assert_has(project.crab(&delete).exits(1).stderr, "is still there");
    project.shell("rm -r ../other");
    assert_has(project.ok(&["doctor"]).stdout, "other has been moved or deleted");
    project.ok(&delete);
    assert!(!store.exists() && project.store().exists());
}
