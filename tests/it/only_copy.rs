//! An undo keeps the only copy, takes only its own work, and is never quietly off.

use std::fs;

use crate::rig::*;
use crate::undo::accept_all;

fn after_command(project: &Project, command: &str) -> Terminal {
    project.server.then([Reply::bash(command), Reply::text("Did it.")]);
    let terminal = project.workbench(&["--mode", "auto", "go"]);
    terminal.wait_for_answer("Did it.");
    terminal
}

#[test]
fn a_file_that_became_a_link_comes_back() {
    let project = Project::playing([]);
    project.write("CLAUDE.md", "rules\n");
    let terminal = after_command(&project, "mv CLAUDE.md AGENTS.md; ln -s AGENTS.md CLAUDE.md");
    accept_all(&terminal, "/undo", "┏ Undo");
    assert_eq!(project.shell("test ! -L CLAUDE.md; ls; cat CLAUDE.md"), "CLAUDE.md\nrules\n");
}

#[test]
#[ignore = "needs gzip"]
fn what_may_be_the_only_copy_stays_until_it_is_picked() {
    for (command, lost, copy) in [
        ("gzip -k big.csv; rm big.csv", "big.csv", "big.csv.gz"),
        ("cp old.log app.conf; rm old.log; sed -i s/a/b/ app.conf", "old.log", "app.conf"),
    ] {
        let project = Project::playing([]);
        project.write("big.csv", vec![b'x'; 2_000_001]);
        project.shell("echo old.log > .gitignore; echo a=1 > old.log");
        let terminal = after_command(&project, command);
        terminal.enter("/undo");
        terminal.wait_for(&format!("{lost} was removed and cannot come back"));
        terminal.answer("A", "kept, in case they are the only copy");
        assert!(project.root.join(copy).exists());
        terminal.wait_for("ready ·");
        terminal.enter("/undo");
        terminal.wait_for("┏ Undo");
        terminal.answer("y", "restored 1 file");
        assert!(!project.root.join(copy).exists());
    }
}

#[test]
fn another_sessions_work_is_not_undone_here() {
    for other in [Reply::write("theirs", "x"), Reply::bash("echo x > theirs")] {
        let waits = "echo > mine; until test -e ../go-on; do sleep 0.02; done";
        let project = Project::playing([
            Reply::bash(waits),
            other,
            Reply::text("Other."),
            Reply::text("Did it."),
        ]);
        let terminal = project.workbench(&["--mode", "auto", "go"]);
        project.line_in("mine");
        assert_has(
            project.ok(&["run", "--mode", "auto", "other"]).stderr,
            "is also working in this folder",
        );
        fs::write(project.outside("go-on"), "").unwrap();
        assert_has(terminal.wait_for_answer("Did it."), "changed theirs meanwhile");
        accept_all(&terminal, "/undo", "┏ Undo");
        assert_eq!(project.shell("ls"), "theirs\n");
    }
}

#[test]
fn a_turn_that_was_stashed_is_undone_once_it_is_back() {
    let project =
        Project::playing([Reply::bash("echo one >> a; git commit -am one"), Reply::text("One.")]);
    project.shell("echo 0 | tee a b; git add .; git commit -m a");
    project.ok(&["run", "--mode", "auto", "one"]);
    project.server.then([Reply::bash("echo two >> b")]);
    let terminal = project.workbench(&["--continue", "--mode", "auto", "two"]);
    terminal.wait_for_answer("Done.");
    project.shell("git stash");
    terminal.enter("/undo");
    terminal.wait_for_answer("nothing of that turn is left");
    project.shell("git stash pop");
    accept_all(&terminal, "/undo", "┏ Undo");
    assert_eq!(project.shell("cat a b"), "0\none\n0\n");
}

#[test]
fn the_pane_first_says_that_head_has_moved() {
    let project = Project::playing([]);
    project.shell(
        "git commit --allow-empty -m a; git switch -c theirs; echo 1 > a; git add a; \
         git commit -m b; git switch main",
    );
    let terminal = after_command(&project, "git merge theirs");
    terminal.enter("/undo");
    assert!(terminal.place_of("git's HEAD moved from").0 < terminal.place_of("a  deleted").0);
}

#[test]
fn checkpoints_come_back_and_a_turn_without_them_says_so() {
    let grow = "for n in $(seq 251); do truncate -s 2000000 big$n; done";
    for (command, why) in [
        (grow, "500.0 MB"),
        (&format!("rm {STORE}/checkpoints.sqlite*"), "were deleted"),
        ("touch b", "locked"),
    ] {
        let project = Project::playing([]);
        let terminal = after_command(&project, "echo 1 > first");
        let lock = rusqlite::Connection::open(project.store().join("checkpoints.sqlite")).unwrap();
        let lock = (why == "locked")
            .then(|| lock.execute_batch("BEGIN IMMEDIATE").map(|()| lock).unwrap());
        project.server.then([Reply::bash(command), Reply::text("Second.")]);
        terminal.enter("second");
        assert_has(terminal.wait_for_answer("Second."), ", cannot be undone");
        assert_has(project.records().iter().find_map(|it| it["gap"].as_str()).unwrap(), why);
        terminal.enter("/undo");
        terminal.wait_for_answer("nothing of that turn is left");
        terminal.wait_for("! part of this is not covered");
        assert!(project.read("first").is_some());

        drop(lock);
        project.shell("rm -f big*");
        project.server.then([Reply::bash("echo 3 > third"), Reply::text("Third.")]);
        terminal.enter("third");
        terminal.wait_for_answer("Third.");
        accept_all(&terminal, "/undo", "┏ Undo");
        assert_eq!(project.read("third"), None);
    }
}

#[test]
fn a_command_that_outlives_a_kill_is_in_the_log() {
    for line in ["!echo > started; sleep 60", "go"] {
        let project = Project::playing([Reply::bash("echo > started; sleep 60")]);
        let terminal = project.workbench(&["--mode", "auto"]);
        terminal.enter(line);
        project.line_in("started");
        terminal.signal(rustix::process::Signal::KILL);
        assert!(eventually(|| !terminal.is_running()));
        let screen = project.workbench(&["--continue"]).wait_for("sleep 60  interrupted");
        assert_eq!(screen.contains("cannot be undone"), line == "go");
    }
}

#[test]
fn an_edit_that_its_command_spells_out_is_no_copy_of_what_was_lost() {
    let project = Project::playing([]);
    project
        .shell("echo '*.log' > .gitignore; echo secret > a.log; echo 'a  bee' | tee edited filled");
    let command = "sed -i 's/ *bee/ wasp/' edited; cat a.log >> filled; echo t > new; : > a.log";
    accept_all(&after_command(&project, command), "/undo", "┏ Undo");
    assert_eq!(project.shell("test ! -e new && cat edited filled"), "a  bee\na  bee\nsecret\n");
}

#[test]
fn a_warning_is_in_view_above_a_long_diff() {
    let project = Project::playing([]);
    project.shell("echo old.log > .gitignore; echo a > old.log; seq 900 > long");
    let terminal = after_command(&project, "rm old.log; sed -i s/0$/x/ long");
    terminal.enter("/undo");
    terminal.wait_for("old.log was removed and cannot come back");
}

#[test]
fn a_small_ignored_file_and_an_odd_name_come_back() {
    let project = Project::playing([]);
    project.shell(
        r#"echo .env > .gitignore; echo mine > .env; echo example > .env.example
        echo odd > "$(printf 'a\377')""#,
    );
    let terminal = after_command(&project, "cp .env.example .env; rm a*");
    accept_all(&terminal, "/undo", "┏ Undo");
    assert_eq!(project.shell(r#"cat .env "$(printf 'a\377')""#), "mine\nodd\n");
}

#[test]
fn work_that_came_off_the_stash_is_held() {
    let project = crate::tasks::repository();
    project.shell("echo mine >> f; echo new > g; git stash -qu");
    let terminal = after_command(&project, "git stash pop");
    terminal.enter("/undo");
    terminal.answer("A", "came off git's stash");
    terminal.wait_for("ready ·");
    assert_eq!(project.shell("tail -1 f; cat g"), "mine\nnew\n");
}

#[test]
fn a_file_that_the_user_saves_during_a_slow_command_is_held_by_undo_and_commit() {
    let project = crate::tasks::repository();
    // The command must really take that long.
    project
        .server
        .then([Reply::bash("echo > made; sleep 2.1; until grep -q mine f; do sleep 0.02; done")]);
    let terminal = project.workbench(&["--mode", "auto", "go"]);
    project.line_in("made");
    project.shell("echo mine >> f");
    terminal.wait_for_answer("Done.");
    terminal.enter("/commit Words");
    terminal.wait_for("while a slow command ran");
    terminal.answer("A", "committed 1 file");
    terminal.wait_for("ready ·");
    accept_all(&terminal, "/undo", "┏ Undo");
    assert_eq!(project.shell("git show --format= --name-only; tail -1 f"), "made\nmine\n");
}

#[test]
fn a_move_is_undone_by_renaming_and_so_is_the_commands_change_of_mode() {
    let project = Project::playing([Reply::bash("mv old new; chmod 600 new/c")]);
    project.shell("mkdir old; echo same > old/a; echo same > old/b; echo other > old/c");
    let before = project.shell("ls -i old/a old/b; ls -l old/c | cut -c-10; cat old/*");
    let terminal = project.workbench(&["--mode", "auto", "go"]);
    terminal.wait_for_answer("Done.");
    accept_all(&terminal, "/undo", "┏ Undo");
    assert_eq!(project.shell("ls -i old/a old/b; ls -l old/c | cut -c-10; cat old/*"), before);
    assert!(!project.root.join("new").exists());
}
