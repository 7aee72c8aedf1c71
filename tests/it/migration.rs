//! Data that formats 1 and 2 kept in the project moves into the store whole, whatever happens on
//! the way.

use std::fs;

use crate::formats::{FORMAT_1, stored_project, stored_task};
use crate::rig::*;

const ID: &str = "20261225-161539-ae7e1ade";

fn stored_log() -> Vec<u8> {
    fs::read(format!("{FORMAT_1}/state/sessions/{ID}.jsonl")).unwrap()
}

#[track_caller]
fn assert_whole(project: &Project) {
    assert_has(
        project.ok(&["audit"]).stdout,
        "Checked 1 log, 7 requests and 7 costs: 0 mismatches",
    );
    assert!(
        fs::read(project.store().join(format!("sessions/{ID}.jsonl")))
            .unwrap()
            .starts_with(&stored_log())
    );
    assert_has(project.ok(&["export", ID]).stdout, "-tea 2\n+tea 3");
    assert_has(fs::read_to_string(project.store().join("prompts.json")).unwrap(), "Bye");
    assert_nothing_is_left(project);
}

#[track_caller]
fn assert_task_is_whole(project: &Project) {
    assert_has(
        project.ok(&["audit"]).stdout,
        "Checked 1 log, 2 requests and 2 costs: 0 mismatches",
    );
    assert_nothing_is_left(project);
    project.ok(&["land", "dearer"]);
    assert_eq!(project.read("prices.txt").unwrap(), "tea 3\n");
}

#[track_caller]
fn assert_nothing_is_left(project: &Project) {
    assert_eq!(
        project.shell("ls .crab; ls -d .git/crab*"),
        "metrics.sqlite\n.git/crab-id\n.git/crab-ledger\n"
    );
}

/// The same data, in a linked work tree of a project whose store is in use already.
fn stored_in_linked_tree() -> Project {
    let project = stored_project([]);
    project.shell(&format!(
        "git commit --allow-empty -m a; git worktree add ../linked; mv .crab ../linked
         mkdir -p .git/crab; cd .git/crab; cp {FORMAT_1}/state/*.sqlite ."
    ));
    project.write(".git/crab/prompts.json", "{}");
    let empty = |file: &str, sql| {
        rusqlite::Connection::open(project.root.join(".git/crab").join(file))
            .unwrap()
            .execute_batch(sql)
            .unwrap()
    };
    empty(
        "metrics.sqlite",
        "DELETE FROM calls; DELETE FROM tools; DELETE FROM turns; DELETE FROM daily",
    );
    empty("checkpoints.sqlite", "DELETE FROM contents; DELETE FROM bytes; DELETE FROM files");
    project
}

#[test]
fn the_first_use_moves_everything_and_rewrites_no_log() {
    let project = stored_project([]);
    assert_eq!(project.ok(&["sessions"]).stderr, "");
    assert_whole(&project);
    assert_eq!(fs::read(project.logs().remove(0)).unwrap(), stored_log());
}

#[test]
fn a_linked_work_trees_sessions_stay_its_own() {
    let project = stored_in_linked_tree();
    assert_has(project.crab(&["run", "--continue", "x"]).exits(1).stderr, "no session yet");
    assert_whole(&project);
    project.crab_in("../linked", &["run", "--continue", "x"]).exits(0);
    assert_has(project.server.request(0).raw, "Still 3.");
}

#[test]
fn an_open_task_of_format_2_goes_on_and_lands() {
    let project = stored_task();
    project.server.then([Reply::bash("echo 'cake 4' >> prices.txt")]);
    project.crab_in("../dearer", &["run", "--continue", "--mode", "auto", "And cake"]).exits(0);
    assert_has(project.server.request(0).raw, "Tea is dearer.");
    assert_eq!(project.shell("ls ../dearer/.crab"), "metrics.sqlite\n");
    project.ok(&["land", "dearer"]);
    assert_eq!(project.read("prices.txt").unwrap(), "tea 3\ncake 4\n");
    project.ok(&["drop", "dearer"]);
    assert!(!project.outside("dearer").exists());
    assert_nothing_is_left(&project);
}

/// strace kills crab as it enters its Nth call of one kind, for each N and each kind that writes.
#[test]
#[ignore = "needs strace"]
fn a_kill_at_any_step_of_the_move_loses_nothing() {
    let calls = [
        "rename",
        "renameat",
        "renameat2",
        "unlink",
        "unlinkat",
        "rmdir",
        "mkdir",
        "symlink",
        "fsync",
        "write",
        "copy_file_range",
        "pwrite64",
    ];
    type Place = (fn() -> Project, fn(&Project));
    let places: [Place; _] = [
        (|| stored_project([]), assert_whole),
        (stored_in_linked_tree, assert_whole),
        (stored_task, assert_task_is_whole),
    ];
    for (make, assert_whole) in places {
        let mut kills = 0;
        for call in calls {
            // SQLite makes hundreds of these within each of its transactions.
            let stride = if call == "pwrite64" { 30_usize.div_ceil(trials(1)) } else { 1 };
            for n in (1..).step_by(stride) {
                let project = make();
                let kill = format!("inject=?{call}:signal=KILL:when={n}");
                let arguments =
                    ["-o", "/dev/null", "-e", &kill, env!("CARGO_BIN_EXE_crab"), "trust"];
                let ran = Ran::of(project.command_for("strace", &arguments).spawn().unwrap());
                assert_whole(&project);
                if ran.code.is_some() {
                    ran.exits(0);
                    break;
                }
                kills += 1;
            }
        }
        assert!(kills > 20, "{kills}");
    }
}

#[test]
fn nothing_moves_while_an_older_crab_has_it_open() {
    let project = stored_project([]);
    let held = fs::File::open(project.root.join(format!(".crab/sessions/{ID}.jsonl"))).unwrap();
    held.lock().unwrap();
    assert_has(project.crab(&["metrics"]).exits(1).stderr, "quit the older crab first");
    assert!(project.read(".crab/prompts.json").is_some());
    // Closing it would leave the lock with any child that another test is just starting.
    held.unlock().unwrap();
    assert_whole(&project);
}

#[test]
fn real_files_that_turn_up_again_are_merged_by_id() {
    let project = stored_project([]);
    project.ok(&["run", "--continue", "in the store"]);
    let restore = format!("rm -r .crab; cp -R {FORMAT_1}/state .crab");
    project.shell(&restore);
    assert_has(
        project.ok(&["audit"]).stdout,
        "Checked 1 log, 8 requests and 8 costs: 0 mismatches",
    );

    let title = concat!(
        r#"{"id":"01a2adfd-0ce1-711f-90e7-2f34d8c87306","ts":"2026-12-25T17:00:00Z","#,
        r#""type":"title","text":"Elsewhere"}"#,
    );
    project.shell(&format!("{restore}; echo '{title}' >> .crab/sessions/{ID}.jsonl"));
    let listed = project.ok(&["sessions"]).stdout;
    assert!(listed.contains("  Tea\n") && listed.contains("↳ Elsewhere"), "{listed}");
    assert_eq!(project.query("SELECT count(*) FROM calls"), ["8"]);
}

#[test]
fn nothing_is_written_or_removed_through_a_link_that_crab_did_not_make() {
    let project = Project::playing([Reply::bash("seq 20000")]);
    project.shell(
        "mkdir ../theirs .crab; echo mine > ../theirs/notes; ln -s ../../theirs .crab/output",
    );
    project.ok(&["run", "--mode", "auto", "go"]);
    assert_eq!(project.shell("ls ../theirs"), "notes\n");
}
