//! Sessions that are longer than what the panes and the agent keep in memory.

use crate::rig::*;

/// Three turns of forty calls each, with compactions in every one.
fn long_session() -> Project {
    let project = Project::playing([]);
    project.write("notes", "a line of notes\n".repeat(200));
    project.server.limit_window(12_000);
    for turn in ["first", "second", "third"] {
        let step = |n| Reply {
            text: format!("{turn} step {n}. {}", "Words. ".repeat(60)),
            ..Reply::call("read", json!({"path": "notes"}))
        };
        project.server.then((1..40).map(step));
        project.ok(&[
            "run",
            if turn == "first" { "--" } else { "--continue" },
            &format!("{turn} prompt"),
        ]);
    }
    project
}

#[test]
fn a_session_keeps_its_name_though_only_its_end_is_shown() {
    let project = crate::tasks::repository();
    project.ok(&["run", "--worktree", "other", "so that sessions are named"]);
    project.server.then((0..40).map(|n| Reply::call("glob", json!({"pattern": format!("{n}*")}))));
    project.ok(&["run", "the first prompt"]);
    let terminal = project.workbench(&["--continue"]);
    terminal.wait_for("Conversation · the first prompt");
}

#[test]
fn the_totals_are_whole_and_the_start_is_reached_by_paging_searching_and_the_trace() {
    let project = long_session();
    let cost = project.ok(&["sessions", "--json"]).json()[0]["cost_usd"].as_f64().unwrap();
    let open = || {
        let terminal = project.workbench(&["--continue"]);
        assert_has(terminal.wait_for(&format!("${cost:.4} · cache hit")), "third step 39.");
        terminal
    };
    let mut terminal = open();
    assert!(eventually(|| {
        terminal.press(PAGE_UP);
        terminal.screen().contains("› first prompt")
    }));
    terminal.quit();

    let mut terminal = open();
    terminal.enter("/find first step 7.");
    terminal.wait_for("▌first step 7.");
    terminal.quit();

    let terminal = open();
    terminal.press("\x1b3g");
    terminal.wait_for("▸  1 ");
}

#[test]
fn what_was_forgotten_comes_back_for_an_undone_compaction_and_a_rewind() {
    let project = long_session();
    project.server.limit_window(1_000_000);
    project.configure("model = 'chat/m'\nauto_compact_threshold = 0");
    let mut terminal = project.workbench(&["--continue", "/uncompact"]);
    terminal.wait_for("the last compaction is undone");
    terminal.enter("/rewind");
    terminal.wait_for("2. second prompt");
    terminal.press(&format!("{DOWN}\r"));
    terminal.wait_for("the files stay");
    terminal.press("\r");
    assert!(!terminal.wait_for_answer("first step 39.").contains("third step"));
    terminal.press("\r");
    assert!(eventually(|| project
        .server
        .requests()
        .last()
        .unwrap()
        .last()
        .ends_with("second prompt")));
    assert!(eventually(|| project.outcomes("turn_end").len() == 4));
    terminal.quit();
    project.ok(&["run", "--continue", "more"]);
    let sent = project.server.requests().pop().unwrap().raw;
    assert!(sent.contains("first step 39.") && !sent.contains("second step"));
    // The audit replays without forgetting, and must come to the same bytes.
    project.ok(&["audit"]);
}

#[test]
fn the_panes_let_go_of_a_running_sessions_start_and_get_it_back() {
    let batch = |n| {
        (0..50).fold(Reply::text(&format!("Batch {n}.")), |reply, _| {
            reply.and_call("glob", json!({"pattern": "none"}))
        })
    };
    let project = Project::playing((1..=22).map(batch));
    let terminal = project.workbench(&["the start"]);
    terminal.wait_for_answer("Done.");
    assert_has(terminal.wait_for("ready ·"), "$0.0690");
    terminal.press("\x1b[1;5H");
    assert_has(terminal.wait_for("› the start"), "Batch 1.");
}

#[test]
fn notices_a_running_line_and_the_place_in_a_reply_outlast_paging() {
    let project = long_session();
    let terminal = project.workbench(&["--continue", "/reload"]);
    terminal.wait_for("reloaded the tool ask");
    terminal.enter("!echo $((6 * 7)); sleep 60");
    terminal.wait_for("│ 42");
    terminal.press("\x1b[1;5H");
    terminal.wait_for("› first prompt");
    terminal.press("\x1b[1;5F");
    assert_has(terminal.wait_for("│ 42"), "reloaded the tool ask");

    let project = long_session();
    let long: String = (1..=200).map(|n| format!("line {n}.\n")).collect();
    project.server.limit_window(1_000_000);
    project.server.then([Reply { stall_after: Some(400), ..Reply::text(&long) }]);
    let terminal = project.workbench(&["--continue", "more"]);
    terminal.wait_for("line 199.");
    terminal.press(PAGE_UP);
    terminal.wait_for("line 150.");
    terminal.press("\x1b3g");
    assert_has(terminal.wait_for("▸  1 "), "line 150.");
}

/// The audit rebuilds each request by a full replay.
#[test]
fn a_long_session_goes_on_from_a_stored_state_as_it_would_from_its_whole_log() {
    let project = Project::playing((0..30).map(|_| Reply::read("f")));
    project.write("f", format!("{}\n", "quince ".repeat(200)).repeat(30));
    project.ok(&["run", "go"]);
    let index = project.store().join("search-1.sqlite");
    let mut terminal = project.workbench(&["--continue"]);
    terminal.enter("/compact all of it");
    terminal.wait_for_answer("compaction: summarized");
    terminal.quit();
    assert!(!project.stored_files_with("has_forgotten").is_empty());

    // Only a replay from the start would meet this line, and name it.
    let log = project.logs().pop().unwrap();
    let whole = std::fs::read_to_string(&log).unwrap();
    std::fs::write(&log, whole.replacen("\"tool_start\"", "\"tool_smart\"", 1)).unwrap();
    assert!(!project.ok(&["run", "--continue", "more"]).stderr.contains("damaged"));
    std::fs::write(
        &log,
        std::fs::read_to_string(&log).unwrap().replace("tool_smart", "tool_start"),
    )
    .unwrap();
    let calls = project.server.requests().len();
    assert_has(
        project.crab(&["run", "--continue", "--budget", "0.05", "more"]).exits(1).stderr,
        &format!("${:.4} spent", calls as f64 * 0.003),
    );

    let mut terminal = project.workbench(&["--continue"]);
    terminal.enter("/uncompact");
    terminal.wait_for("is undone");
    terminal.quit();
    project.ok(&["run", "--continue", "--drop-limits", "again"]);
    project.ok(&["audit"]);
    project.ok(&["sessions", "--delete", log.file_stem().unwrap().to_str().unwrap()]);
    assert!(index.exists() && project.stored_files_with("quince").is_empty());
}
