//! Crashes, cuts and disks that fail. `CRAB_TRIALS` sets how many moments or bytes are tried.

use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::time::Instant;

use proptest::prelude::*;

use crate::rig::*;

fn working_project(size: usize) -> Project {
    let step = |n: usize| {
        Reply::bash(&format!("echo {n} >> runs"))
            .thinking("Next.")
            .and_call("write", json!({"path": "big", "content": n.to_string().repeat(size)}))
    };
    let project = Project::on("anthropic", (1..=3).map(step));
    project.write("big", "0".repeat(size));
    project
}

/// The server refuses a request that is not valid, and fails the test when it is dropped.
#[track_caller]
fn assert_recovers(project: &Project) {
    let before = project.logs().pop().map(|log| (fs::read(&log).unwrap(), log));
    project.ok(&[
        "run",
        "--mode",
        "auto",
        if before.is_some() { "--continue" } else { "--" },
        "go on",
    ]);
    assert!(before.is_none_or(|(bytes, log)| fs::read(log).unwrap().starts_with(&bytes)));
    let runs = project.read("runs").unwrap_or_default();
    assert_eq!(runs.lines().count(), runs.lines().collect::<HashSet<_>>().len(), "{runs}");
    project.ok(&["audit"]);
}

#[test]
fn a_kill_at_any_moment_loses_no_record_repeats_no_command_and_tears_no_file() {
    const SIZE: usize = 100_000;
    let project = working_project(SIZE);
    let started = Instant::now();
    project.ok(&["run", "--mode", "auto", "go"]);
    let whole_run = started.elapsed();
    let mut random = random();
    for _ in 0..trials(10) {
        let project = working_project(SIZE);
        let mut crab = project.spawn(&["run", "--mode", "auto", "go"]);
        std::thread::sleep(whole_run.mul_f64(f64::from(random.next_u32()) / f64::from(u32::MAX)));
        crab.kill().unwrap();
        crab.wait().unwrap();
        let big = project.read("big").unwrap();
        assert!(big == big[..1].repeat(SIZE));
        assert_recovers(&project);
    }
}

#[test]
fn a_log_cut_at_any_byte_resumes() {
    let project = Project::on("anthropic", [Reply::bash("echo é >> runs").thinking("Hm.")]);
    project.ok(&["run", "--mode", "auto", "go"]);
    let log = project.logs().remove(0);
    let ledger = project.store().join("metrics.sqlite");
    project.ledger().execute_batch("PRAGMA wal_checkpoint(TRUNCATE)").unwrap();
    let [whole, books] = [&log, &ledger].map(|file| fs::read(file).unwrap());
    for length in (0..whole.len()).step_by(whole.len().div_ceil(trials(15))) {
        fs::write(&log, &whole[..length]).unwrap();
        for ending in ["sqlite-wal", "sqlite-shm"].iter() {
            fs::remove_file(ledger.with_extension(ending)).ok();
        }
        fs::write(&ledger, &books).unwrap();
        assert_recovers(&project);
    }
}

/// A limit on the size of files fails writes as a full disk does, and needs no privileges.
#[test]
fn a_full_disk_is_named_and_nothing_is_half_written() {
    const SIZE: usize = 30_000;
    let mut random = random();
    for _ in 0..trials(6) {
        let project = working_project(SIZE);
        let kilobytes = 1 + random.next_u32() % 90;
        let limited =
            format!("trap '' XFSZ; ulimit -f {kilobytes}; exec \"$0\" run --mode auto go");
        let ran = Ran::of(
            project
                .command_for("bash", &["-c", &limited, env!("CARGO_BIN_EXE_crab")])
                .spawn()
                .unwrap(),
        );
        assert_has(ran.exits(1).stderr, "cannot write the session log");
        let big = project.read("big").unwrap();
        assert!(big == big[..1].repeat(SIZE));
        assert_recovers(&project);
    }
}

#[test]
fn a_read_only_state_folder_is_named_before_anything_is_billed() {
    let project = Project::playing([]);
    project.ok(&["run", "first"]);
    let log = project.logs().remove(0);
    let before = fs::read(&log).unwrap();
    let paths = [
        log.clone(),
        log.parent().unwrap().into(),
        project.root.join(".crab"),
        project.store(),
        project.root.clone(),
    ];
    let set_mode = |mode| {
        for path in paths.iter() {
            fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
        }
    };
    set_mode(0o500);
    for way in ["--continue", "--"] {
        let error = project.unprivileged(&["run", way, "more"]).exits(1).stderr;
        assert!(error.contains("/sessions") && error.contains("Permission denied"), "{error}");
    }
    set_mode(0o700);
    assert_eq!((fs::read(&log).unwrap(), project.server.requests().len()), (before, 1));
}

#[test]
fn a_state_folder_that_is_deleted_is_named_and_the_prompt_is_kept() {
    let project = Project::playing([Reply::text("One."), Reply::bash("touch a")]);
    let terminal = project.workbench(&["--mode", "auto", "first"]);
    terminal.wait_for_answer("One.");
    assert!(eventually(
        || terminal.screen().contains("ready ·") && fs::remove_dir_all(project.store()).is_ok()
    ));
    terminal.enter("second");
    terminal.wait_for("deleted");
    terminal.wait_for("┃ › second");
    terminal.enter("\x15/new");
    terminal.wait_until_gone("One.");
    terminal.enter("third");
    terminal.wait_for_answer("Done.");
    assert_eq!(project.outcomes("tool_call"), ["ok"]);
}

#[test]
fn a_newer_header_in_mid_log_stops_a_run_and_nothing_is_written() {
    let project = Project::playing([]);
    project.ok(&["run", &"long ".repeat(2_000)]);
    let log = project.logs().remove(0);
    let old = fs::read_to_string(&log).unwrap();
    let text = format!("{old}{{\"type\":\"session\",\"format\":99}}\n{}", old.repeat(60));
    fs::write(&log, &text).unwrap();
    assert_has(project.crab(&["run", "--continue", "more"]).exits(1).stderr, "upgrade crab");
    assert!(fs::read_to_string(&log).unwrap() == text && project.logs().len() == 1);
}

#[test]
fn sixteen_processes_work_in_one_project() {
    for _ in 0..trials(1) {
        let project =
            Project::playing((0..16).map(|n| Reply::bash(&format!("echo {n} > file-{n}"))));
        let children: Vec<_> =
            (0..16).map(|_| project.spawn(&["run", "--mode", "auto", "hi"])).collect();
        for child in children {
            assert!(!Ran::of(child).exits(0).stderr.contains("checkpoints"));
        }
        project.ok(&["metrics"]);
        assert_eq!(
            project.query(
                "SELECT count(*), sum(calls), sum(tool_calls), round(sum(cost_usd), 9) FROM turns"
            ),
            ["16|32|16|0.096"]
        );
        project.ok(&["audit"]);
    }
}

#[test]
fn input_past_a_limit_is_refused_under_a_cap_on_memory() {
    let project = Project::playing([
        Reply::call("read", json!({"path": "huge"})),
        Reply::text(&"x".repeat(9_000_000)),
    ]);
    fs::File::create(project.root.join("huge")).unwrap().set_len(1 << 36).unwrap();
    let capped = |line: &str| {
        let line = format!("ulimit -d 400000; {line}");
        Ran::of(
            project
                .command_for("bash", &["-c", &line, env!("CARGO_BIN_EXE_crab")])
                .spawn()
                .unwrap(),
        )
        .exits(1)
        .stderr
    };
    assert_has(capped("yes | \"$0\" run go"), "over the limit of 4.0 MB");
    let errors = capped("\"$0\" run go");
    assert!(
        errors.contains("over the limit of 32.0 MB") && errors.contains("over the limit of 8.0 MB"),
        "{errors}"
    );
    fs::rename(project.root.join("huge"), project.root.join(".crab/config.toml")).unwrap();
    assert_has(capped("\"$0\" run go"), "over the limit of 1.0 MB");
}
