//! The screen at the width where most people work.

use crate::rig::*;
use crate::tasks::{repository, task};

const USUAL: (u16, u16) = (120, 36);

#[test]
fn the_project_and_its_branch_show_once_and_are_in_the_title() {
    let project = repository();
    project.shell("git checkout -qb topic");
    let terminal = Terminal::open(&project, &["go"], USUAL);
    terminal.wait_for_answer("Done.");
    let screen = terminal.wait_for("topic");
    assert_eq!(screen.matches("topic").count(), 1, "{screen}");
    assert_eq!(screen.matches("cache hit").count(), 1, "{screen}");
    let has_title = |code: &str| code.split(['\x07', '\x1b']).next().unwrap().contains("topic");
    assert!(eventually(|| terminal.output().split("\x1b]").skip(1).any(has_title)));
}

#[test]
fn a_short_question_leaves_the_conversation_most_of_the_screen() {
    let project = Project::playing([Reply::bash("touch a")]);
    let terminal = Terminal::open(&project, &["go"], USUAL);
    let screen = terminal.wait_for("┏ Review");
    let top = screen.lines().position(|row| row.contains("┏ Review")).unwrap();
    assert!(top >= 21, "{screen}");
}

#[test]
fn a_hidden_pane_stays_hidden_and_the_last_call_stays_in_view() {
    let project = Project::playing([]);
    let mut terminal = Terminal::open(&project, &["go"], USUAL);
    terminal.wait_for_answer("Done.");
    terminal.press("\x1b3");
    terminal.wait_for("┏ Trace");
    terminal.press("x");
    terminal.wait_for("last call");
    assert!(eventually(|| project.home.join("layout.json").exists()));
    terminal.quit();

    let terminal = Terminal::open(&project, &["--continue"], USUAL);
    assert!(!terminal.wait_for("last call").contains("Trace"));
    terminal.press("\x1b3");
    terminal.wait_for("┏ Trace");
}

#[test]
fn a_landed_task_is_marked_and_a_dropped_one_is_folded_away() {
    let project = repository();
    task(&project, "winner", "echo one > a");
    task(&project, "loser", "echo two > a");
    project.ok(&["land", "winner"]);
    project.ok(&["drop", "winner"]);
    project.ok(&["drop", "loser", "--force"]);
    let terminal = Terminal::open(&project, &[], USUAL);
    terminal.wait_for("ready");
    terminal.press("\x1b1");
    assert!(!terminal.wait_for("winner (landed)").contains("loser"));
    terminal.press("A");
    terminal.wait_for("loser (dropped)");
}

#[test]
fn a_small_terminal_has_the_last_call_and_the_mode_beside_other_agents() {
    let project = repository();
    task(&project, "other", "echo one > a");
    let terminal = Terminal::open(&project, &["go"], (80, 24));
    terminal.wait_for("ready · 1 waiting · ask mode");
    assert_has(terminal.wait_for("last 1000 in, 0% cached, $0.0030"), "1 waiting · ask mode");
}

#[test]
fn a_task_waits_on_after_a_drop_is_called_off_and_is_not_announced_once_it_is_dropped() {
    let project = repository();
    project.server.then([Reply::write("a", "a\n"), Reply::text("Wrote.")]);
    project.ok(&["task", "--name", "spare", "write it"]);
    let mut terminal = Terminal::open(&project, &[], USUAL);
    terminal.wait_for("1 waiting");
    terminal.enter("/drop spare");
    terminal.wait_for("Drop this task?");
    terminal.press("n");
    terminal.wait_until_gone("Drop this task?");
    terminal.wait_for("1 waiting");
    terminal.enter("/drop spare");
    terminal.wait_for("Drop this task?");
    terminal.press("y");
    terminal.wait_for("dropped the work tree");
    terminal.wait_until_gone("write it");
    terminal.quit();
    assert!(eventually(|| project.ok(&["agents", "--json"]).json() == json!([])));
}

#[test]
fn changed_lines_get_a_tint_that_suits_the_terminal_s_background() {
    for (background, tint) in [("0000/0000/0000", "48;5;22"), ("ffff/ffff/ffff", "48;5;194")] {
        let project = Project::playing([Reply::write("a.rs", "fn added() {}\n")]);
        let terminal = Terminal::open(&project, &[], USUAL);
        terminal.wait_for("ready");
        assert_has(terminal.output(), "\x1b]11;?");
        terminal.press(&format!("\x1b]11;rgb:{background}\x1b\\"));
        terminal.enter("go");
        terminal.wait_for("fn added");
        assert_has(terminal.output(), tint);
    }
}

#[test]
fn the_trust_question_fits_a_small_terminal_and_shows_all_on_request() {
    let project = Project::playing([]);
    let rules: Vec<String> =
        (1..=40).map(|n| format!("\n'bash(tool-number-{n} --with-an-option)'")).collect();
    project.write(".crab/config.toml", format!("[permissions]\nallow = [{}]", rules.join(",")));
    let servers = r#"{"mcpServers": {"j": {"command": "true", "args": ["served"]}}}"#;
    project.write(".mcp.json", servers);
    let mut terminal = Terminal::open(&project, &["trust"], (80, 24));
    let screen = terminal.wait_for("v to see it all");
    for wanted in [".crab/config.toml asks", "more lines", ".mcp.json asks", "true served"] {
        assert_has(&screen, wanted);
    }
    terminal.press(&format!("{DOWN}v"));
    terminal.wait_for("tool-number-40");
    assert!(eventually(|| terminal.output().matches("Trust").count() == 2));
    terminal.press("n\r");
    assert_eq!(terminal.exit_status(), 0);
}

#[test]
fn streaming_code_is_drawn_with_its_colours_once_its_language_is_known() {
    let block = |name: &str| format!("```rust\nfn {name}() {{}}\n```\n\nAfter {name}.");
    let project = Project::playing([
        Reply::text(&block("first")),
        Reply { stall_after: Some(12), ..Reply::text(&(block("second") + &" Words.".repeat(200))) },
    ]);
    let terminal = Terminal::open(&project, &["go"], USUAL);
    terminal.wait_for_answer("After first.");
    assert!(eventually(|| terminal.color_of("fn first") != terminal.color_of("() {}")));
    terminal.enter("again");
    terminal.wait_for("fn second");
    assert!(eventually(|| terminal.color_of("fn second") == terminal.color_of("fn first")));
    assert!(!terminal.output().contains("fn second() {}"));
}
