//! The screen, driven by keys through a pseudo-terminal.

use rustix::process::Signal;

use crate::rig::*;
use crate::turns::has_ended;

#[test]
fn all_four_panes_follow_a_turn() {
    let project = Project::playing([
        Reply::call("glob", json!({"pattern": "*"}))
            .thinking("Let me look.")
            .usage([20_000, 0, 20_000, 10]),
        Reply::text("Nothing here.").usage([32_000, 20_000, 500, 20]),
    ]);
    let terminal = project.workbench(&[]);
    terminal.enter("what is here?");
    for expected in [
        "› what is here?",
        "Let me look.",
        "✓ glob *  0 files",
        "Nothing here.",
        "2  32.0k  20.0k     500    20   $0.0285",
        "cache hit 38%",
        "● what is here?",
        "Nothing is waiting here.",
        "ready · ask mode · m · context 50% used",
        "Enter send",
    ] {
        terminal.wait_for(expected);
    }
}

#[test]
fn markdown_is_rendered_as_it_streams_and_code_gets_its_colours() {
    let reply = Reply::text("# Plan\n\n```rust\nlet x = 1;\n```\n\n- **one** thing\n- never sent");
    let project = Project::playing([Reply { stall_after: Some(15), ..reply }]);
    let terminal = project.workbench(&["go"]);
    let screen = terminal.wait_for("• one thing");
    assert!(
        !screen.contains("```")
            && !screen.contains("# Plan")
            && screen.matches("let x = 1;").count() == 1,
        "{screen}"
    );
    assert!(eventually(|| terminal.color_of("let x") == vt100::Color::Idx(5)));
}

#[test]
fn an_unpriced_call_shows_a_dash() {
    let project = Project::playing([]);
    let terminal = project.workbench(&["--model", "chat/unknown", "hi"]);
    terminal.wait_for("   100         −");
    terminal.wait_for("− · cache hit 0%");
}

#[test]
fn an_abort_stops_a_stream_and_gives_back_what_was_queued() {
    for wire in WIRES {
        let project = Project::on(wire, [Reply::text("Partial answer").stalling()]);
        let terminal = project.workbench(&["go"]);
        terminal.wait_for("Partial");
        terminal.enter("and then this");
        terminal.wait_for("queued: and then this");
        terminal.press(ESC);
        terminal.wait_for("› and then this");
        terminal.press("\r");
        terminal.wait_for_answer("Done.");
        assert_eq!(project.outcomes("model_call"), ["aborted", "ok"]);
        project.server.assert_each_request_extends_the_last();
    }
}

#[test]
fn a_retry_counts_down_until_it_is_cancelled_and_can_be_taken_up_again() {
    let project = Project::playing([Reply::error(429, "retry-after: 100\r\n", "Slow down")]);
    let terminal = project.workbench(&["go"]);
    terminal.wait_for("retrying in 9");
    terminal.press(ESC);
    terminal.wait_for("ready");
    terminal.enter("/retry");
    terminal.wait_for_answer("Done.");
    assert_eq!(project.server.request(0).raw, project.server.request(1).raw);
    terminal.wait_for("ready");
    terminal.enter("/retry");
    terminal.wait_for("nothing to retry");
}

#[test]
fn scrollback_holds_its_place_through_any_size() {
    let long: String = (1..=3_000).map(|n| format!("line {n}\n")).collect();
    let project = Project::playing([Reply::text(&long)]);
    let terminal = project.workbench(&["go"]);
    terminal.wait_for("line 3000");
    terminal.wait_for("ready");
    terminal.press(PAGE_UP);
    let screen = terminal.wait_for("more below");
    let top = &screen[screen.find("line 2").unwrap()..][..9];
    for size in [(20, 5), (2, 2), (7, 3), (80, 24)] {
        terminal.resize(size);
        terminal.press("\t\t\t\t/help\r?");
    }
    terminal.wait_until_gone("Trace");
    terminal.wait_for(top);
}

#[test]
fn enter_in_the_sessions_pane_resumes_one() {
    let project = Project::playing([Reply::text("Old answer."), Reply::text("New answer.")]);
    project.ok(&["run", "older prompt"]);
    project.ok(&["run", "newer prompt"]);
    let terminal = project.workbench(&[]);
    let screen = terminal.wait_for("older prompt");
    assert!(screen.find("newer prompt") < screen.find("older prompt"));
    terminal.press(&format!("\x1b[Z{DOWN}\r"));
    terminal.wait_for("Old answer.");
    terminal.enter("more");
    let prompt = "<note>The user is there now, and can answer.</note>\n\nmore";
    assert_eq!(project.server.request(2).ending(2), ["Old answer.", prompt]);
    terminal.wait_for_answer("Done.");
    terminal.enter("/new");
    terminal.wait_until_gone("Old answer.");
    assert_eq!(project.logs().len(), 2);
}

#[test]
fn model_and_effort_change_in_mid_session_and_survive_a_restart() {
    let project = Project::playing([]);
    let mut terminal = project.workbench(&["hi"]);
    terminal.wait_for_answer("Done.");
    terminal.enter("/model gpt62sol");
    assert_has(terminal.wait_for("▸ openai/gpt-6.2-sol"), "$2 / $10          922k window");
    terminal.press("\x15respm");
    terminal.wait_for("▸ responses/m");
    terminal.press("\r/effort high\r");
    terminal.wait_for("effort high");
    terminal.quit();
    project.ok(&["run", "--continue", "again"]);
    assert_eq!(project.server.request(1).body["reasoning"]["effort"], "high");
}

#[test]
fn a_signal_restores_the_terminal_ends_the_command_and_keeps_the_draft() {
    for (signal, status) in [(Signal::TERM, 143), (Signal::INT, 130)] {
        let project = Project::playing([Reply::bash("echo $$ > pid; sleep 60")]);
        let mut terminal = project.workbench(&["--mode", "auto", "go"]);
        let command = project.line_in("pid");
        terminal.press("half a thought");
        terminal.wait_for("half a thought");
        terminal.press("\x1b[<32;9;9M");
        terminal.signal(signal);
        assert_eq!(terminal.exit_status(), status);
        terminal.wait_for("kept for next time: half a thought");
        assert!(eventually(|| has_ended(&command)));
        assert_eq!(project.outcomes("turn_end"), ["aborted"]);
    }
}
