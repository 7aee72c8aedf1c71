//! What a release stored must open whole in every later one. A fixture is never edited: a new
//! format gets a new folder.

use std::fs;
use std::process::Command;

use sha2::{Digest, Sha256};

use crate::rig::*;

pub const FORMAT_1: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/fixtures/format-1");

const FORMAT_2: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/fixtures/format-2");

const FORMAT_3: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/fixtures/format-3");

const LEDGER_3: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/fixtures/ledger-3");

const FORMAT_2_TASK: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/fixtures/format-2-task");

/// A project as format 2 left it, with its links, and with a task in `../dearer` that has yet to
/// land.
pub fn stored_task() -> Project {
    let project = Project::playing([]);
    project.shell(&format!(
        "echo 'tea 2' > prices.txt; git add .; git commit -qm first
        git worktree add -q -b crab/dearer ../dearer; \
            git update-ref refs/crab-base/dearer 'HEAD^{{tree}}'
        echo 'tea 3' > ../dearer/prices.txt
        cp -R '{FORMAT_2_TASK}/.' .git
        sed -i \"s|/tmp/fixture/[^\\\"]*|$(cd ../dearer; pwd)|g; \
            s|0d7c37a2[0-9a-f]*|$(git rev-parse HEAD)|g\" .git/crab-tasks/*
        sed -i \"1s|\\\"task\\\":.*|$(sed 's/^{{//; s/,\"stage\".*//' .git/crab-tasks/*)}}|\" \
            .git/crab/sessions/*
        for folder in .crab ../dearer/.crab; do
          mkdir $folder; echo '*' > $folder/.gitignore
          for part in sessions output metrics.sqlite checkpoints.sqlite prompts.json; do
            ln -s ../../project/.git/crab/$part $folder
          done
        done"
    ));
    project
}

pub fn stored_project(script: impl IntoIterator<Item = Reply>) -> Project {
    let project = Project::playing(script);
    for (from, to) in [
        ("state", project.root.join(".crab")),
        ("files", project.root.clone()),
        ("home", project.home.clone()),
    ] {
        assert!(
            Command::new("cp")
                .arg("-R")
                .arg(format!("{FORMAT_1}/{from}/."))
                .arg(to)
                .status()
                .unwrap()
                .success()
        );
    }
    let config = project.home.join("config.toml");
    fs::write(
        &config,
        fs::read_to_string(&config).unwrap().replace("http://127.0.0.1:18731", &project.server.url),
    )
    .unwrap();
    let name = &hex::encode(Sha256::digest(project.root.to_str().unwrap()))[..32];
    fs::create_dir(project.home.join("grants")).unwrap();
    fs::copy(format!("{FORMAT_1}/grants.toml"), project.home.join(format!("grants/{name}.toml")))
        .unwrap();
    project
}

#[test]
fn the_log_and_the_ledger_of_format_1_add_up_and_go_on() {
    let project = stored_project([
        Reply::bash("touch made.txt"),
        Reply::call("read", json!({"path": ".env"})),
    ]);
    let totals = || {
        project.query(
            "SELECT count(*), sum(prompt_tokens), sum(cache_read), round(sum(cost_usd), \
             4) FROM calls",
        )
    };
    assert!(!project.ok(&["audit"]).stdout.contains("damaged"));
    assert_eq!(totals(), ["7|6822|5053|0.006"]);
    fs::remove_file(project.store().join("metrics.sqlite")).unwrap();
    project.ok(&["audit", "--repair"]);
    assert_eq!(totals(), ["7|6822|5053|0.006"]);

    project.ok(&["run", "--continue", "More?"]);
    let sent = project.server.request(0).raw;
    for part in
        ["<file path=", "image/png", "$ cat prices.txt", "Tea costs **3** now.", "Still 3."].iter()
    {
        assert_has(&sent, part);
    }
    assert!(!sent.contains("Goodbye."));
    assert_eq!(project.outcomes("tool_call")[3..], ["ok", "denied"]);
    assert_eq!(project.trace("model_call")[7]["cost_usd"], 0.003);
    project.ok(&["audit"]);
}

#[test]
fn the_checkpoints_draft_theme_and_keymap_of_format_1_still_work() {
    let project = stored_project([]);
    let terminal = project.workbench(&["--continue"]);
    assert_has(terminal.wait_for("● Tea"), "› Bye");
    assert_eq!(terminal.color_of("› And now?"), vt100::Color::Idx(1));
    terminal.press("\x18c");
    terminal.wait_for("$0.0060 in 7 calls");
    terminal.enter(&format!("{ESC}\x15/undo"));
    terminal.answer("A", "restored 2 files");
    assert_eq!(project.read("prices.txt").unwrap(), "tea 2\ncake 4\n");
}

#[test]
fn the_store_of_format_2_adds_up_goes_on_and_can_be_undone() {
    let project = Project::playing([]);
    project.shell(&format!("cp -R '{FORMAT_2}/store' .git/crab; cp -R '{FORMAT_2}/files/.' ."));
    let totals = || {
        project.query(
            "SELECT model, count(*), sum(prompt_tokens), round(sum(cost_usd), \
             4) FROM calls GROUP BY 1",
        )
    };
    project.ok(&["run", "--continue", "--model", "chat/m", "More?"]);
    let expected = ["chat/m|8|8000|0.024", "import:claude/m|1|1000|0.003"];
    assert_eq!(totals(), expected);
    for part in ["Three plums.", "The hook says hello.", "created made.txt"].iter() {
        assert_has(project.server.request(0).raw, part);
    }
    assert!(!project.ok(&["audit"]).stdout.contains("damaged"));
    fs::remove_file(project.store().join("metrics.sqlite")).unwrap();
    project.ok(&["audit", "--repair"]);
    assert_eq!(totals(), expected);
    assert_has(project.ok(&["sessions", "--json", "An older chat"]).stdout, r#""source":"claude""#);

    let terminal = project.workbench(&["--continue"]);
    terminal.wait_for_answer("More?");
    terminal.enter("/undo");
    terminal.answer("A", "restored 2 files");
    assert_eq!(project.read("prices.txt").unwrap(), "tea 2\n");
}

#[test]
fn the_store_of_format_3_keeps_its_masks_and_limits_and_can_be_undone() {
    let project = Project::playing([Reply::bash("seq 1")]);
    project.shell(&format!(
        "cp -R '{FORMAT_3}/projects' ~/.crab; cp '{FORMAT_3}/crab-id' .git; \
         cp -R '{FORMAT_3}/files/.' ."
    ));
    project.ok(&["run", "--continue", "--mode", "auto", "More?"]);
    let sent = project.server.request(0).raw;
    assert!(sent.contains("Still 3.") && !sent.contains("made0up1for2tests"), "{sent}");
    assert_eq!(project.outcomes("tool_call"), ["ok", "denied"]);
    assert_eq!(project.query("SELECT count(*), round(sum(cost_usd), 4) FROM calls"), ["5|0.015"]);
    assert_has(project.ok(&["audit"]).stdout, "5 requests and 5 costs: 0 mismatches");

    let terminal = project.workbench(&["--continue"]);
    terminal.wait_for_answer("More?");
    terminal.enter("/undo");
    terminal.answer("A", "restored 1 file");
    assert_eq!(project.read("prices.txt").unwrap(), "tea 2\n");
}

#[test]
fn the_ledger_of_format_3_adds_up_its_task_lands_and_its_layout_holds() {
    let project = Project::playing([]);
    project.shell(&format!(
        r#"echo 'tea 2' > prices.txt; git add .; git commit -qm first; echo tea > menu.txt
        cp -R '{LEDGER_3}/home/.' ~/.crab; cp '{LEDGER_3}/crab-id' .git
        tree=~/.crab/worktrees/project-e637a60e/dearer
        git worktree add -q -b crab/dearer $tree; echo 'tea 3' > $tree/prices.txt
        cp '{LEDGER_3}/crab-tree' .git/worktrees/dearer
        sed -i "s|/tmp/fixture/project|$PWD|g" ~/.crab/projects/*/sites/original
        cd ~/.crab/projects/*; moved="s|/tmp/fixture/home|$HOME|"
        moved="$moved; s|ebe894a0[0-9a-f]*|$(git -C $tree rev-parse HEAD)|"
        sed -i "$moved" tasks/*/dearer.json; sed -i "1{{$moved}}" sessions/*"#
    ));
    assert_has(project.ok(&["audit"]).stdout, "4 requests and 4 costs: 0 mismatches");
    assert_eq!(project.ok(&["agents", "--json"]).json()[0]["checks"], "passed");
    project.ok(&["land", "dearer"]);
    assert_eq!(project.read("prices.txt").unwrap(), "tea 3\n");
    let report = project.ok(&["metrics", "--by", "outcome", "--json"]).json();
    let kept = &report["groups"][0];
    assert_eq!((&kept["outcome"], &kept["cost_usd"]), (&json!("kept"), &json!(0.012)));

    let terminal = project.workbench(&["--resume", "ae8d5134"]);
    assert!(!terminal.wait_for("last call").contains("Trace"));
}
