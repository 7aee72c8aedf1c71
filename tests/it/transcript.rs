//! Reading the conversation: folding, live output, searching, copying and scrolling.

use std::fs;

use crate::rig::*;

const TRANSCRIPT: &str = "\x14";
const DETAILS: &str = "\x0f";

fn after_a_turn() -> (Project, Terminal) {
    let reasoning = format!("First thought. {}Last thought.", "And more. ".repeat(20));
    let mut project = Project::playing([
        Reply::call("read", json!({"path": "notes"})).thinking(&reasoning),
        Reply::text("Run **this**:\n\n```sh\nmake\n  all\n```"),
    ]);
    project.write("notes", "a hidden Needle\n");
    project.variables.push(("PAGER", "cat >paged <".into()));
    let terminal = project.workbench(&["go"]);
    terminal.wait_for("│ make");
    terminal.wait_for("ready ·");
    (project, terminal)
}

#[test]
fn calls_and_reasoning_unfold_by_key_and_by_click() {
    let (_project, terminal) = after_a_turn();
    let screen = terminal.wait_for("▸ First thought.");
    assert!(!screen.contains("Needle") && !screen.contains("Last thought"), "{screen}");
    terminal.press(DETAILS);
    assert_has(terminal.wait_for("a hidden Needle"), "Last thought.");
    terminal.drag("read notes", "read notes");
    terminal.wait_until_gone("Needle");
    terminal.press(&format!("{TRANSCRIPT}kkk "));
    terminal.wait_until_gone("Last thought.");
}

#[test]
fn a_search_looks_inside_what_is_folded_and_the_pager_gets_it_all() {
    let (project, terminal) = after_a_turn();
    terminal.press(&format!("{TRANSCRIPT}/needle"));
    terminal.wait_for("a hidden Needle");
    terminal.press("s");
    assert!(!terminal.wait_for("nothing in the transcript matches").contains("hidden"));
    terminal.press(&format!("{ESC}v"));
    assert!(eventually(|| project.read("paged").is_some_and(|text| {
        ["› go", "Last thought.", "a hidden Needle", "  make\n    all"]
            .iter()
            .all(|part| text.contains(part))
    })));
}

#[test]
fn messages_code_and_selections_are_copied_as_they_were_written() {
    let (_project, terminal) = after_a_turn();
    terminal.enter("/copy");
    terminal.wait_for_copy("Run **this**:\n\n```sh\nmake\n  all\n```");
    terminal.press(&format!("{TRANSCRIPT}y"));
    terminal.wait_for_copy("make\n  all");
    terminal.drag("this:", "ll  ");
    terminal.wait_for_copy("this:\n\nmake\n  al");
    terminal.drag("is waiting", "approval");
    terminal.wait_for_copy("is waiting here. Edits and commands\nthat need your a");
}

#[test]
fn a_running_command_shows_its_output() {
    let project = Project::playing([Reply::bash("seq 101 120; sleep 60")]);
    let terminal = project.workbench(&["--mode", "auto", "go"]);
    assert!(!terminal.wait_for("│ 120").contains("│ 115"));
    terminal.press(DETAILS);
    terminal.wait_for("│ 101");
    terminal.press(ESC);
    terminal.wait_for("the turn was aborted");
}

#[test]
fn the_view_jumps_between_prompts_and_follows_the_wheel() {
    let long = |name| Reply::text(&(1..=99).map(|n| format!("{name} {n}.\n")).collect::<String>());
    let project = Project::playing([long("one"), long("two")]);
    project.ok(&["run", "first"]);
    let terminal = project.workbench(&["--continue", "second"]);
    terminal.wait_for("two 99.");
    terminal.press("\x1b[1;5A");
    terminal.wait_for("› second");
    terminal.press("\x1b[<64;60;9M");
    terminal.wait_for("one 99.");
    terminal.press("\x1b[1;5A");
    terminal.wait_for("› first");
}

#[test]
fn a_scrolled_view_stays_put_through_a_stream_and_a_resize_and_is_never_cleared() {
    let lines =
        |range: std::ops::Range<u32>| range.map(|n| format!("line {n}.\n")).collect::<String>();
    let wait = Reply::bash("until [ -e on ]; do sleep 0.02; done");
    let project =
        Project::playing([Reply { text: lines(0..200), ..wait }, Reply::text(&lines(200..700))]);
    let terminal = Terminal::open(&project, &["--mode", "auto", "go"], (160, 50));
    terminal.wait_for("  running");
    terminal.press(&PAGE_UP.repeat(9));
    terminal.wait_for("┃ line 0.");
    terminal.resize((20, 5));
    terminal.wait_until_gone("Trace");
    project.write("on", "");
    project.server.request(1);
    terminal.resize((160, 50));
    terminal.wait_for("ready ·");
    assert_eq!(terminal.wait_for("┃ line 30.").matches("line 0.").count(), 1);
    assert!(!terminal.output().contains("\x1b[2J"));
}

#[test]
fn control_codes_and_any_script_draw_safely_in_every_pane() {
    let nasty = "\x1b[2J\x1b[Hhi\x07\r\x1b]0;x\x07 لا क्ष्म्य्स्त्र 👩‍💻 ᄀᄀᄀ\u{202e}";
    let project = Project::playing([
        Reply { text: nasty.into(), ..Reply::bash(r"printf '\033[2J\033[Hhi\r'; false") },
        Reply::write("a", nasty),
    ]);
    let terminal = project.workbench(&[nasty]);
    terminal.answer("y", "+ ␛[2J␛[Hhi␇␍");
    assert_has(terminal.screen(), "│ hi");
    for columns in 38..48 {
        terminal.resize((columns, 10));
        terminal.press("\t");
    }
    terminal.resize((160, 40));
    terminal.wait_for("Sessions");
    assert!(
        !["\x1b[2J", "\x1b]0", "\x07", "\u{202e}"]
            .iter()
            .any(|code| terminal.output().contains(code))
    );
}

#[test]
fn a_session_of_ten_thousand_messages_opens_at_its_end_and_scrolls_to_its_start() {
    let project = Project::playing([]);
    project.ok(&["run", "PROMPT"]);
    let records = project.records();
    let turn =
        records.iter().filter(|record| record["type"] == "user" || record["type"] == "call_end");
    let turn: String = turn.map(|record| format!("{record}\n")).collect();
    let more: String =
        (1..=5_000).map(|n| turn.replace("PROMPT", &format!("prompt {n}."))).collect();
    let log = project.logs().remove(0);
    fs::write(&log, fs::read_to_string(&log).unwrap() + &more).unwrap();
    let terminal = project.workbench(&["--continue"]);
    terminal.wait_for("prompt 5000.");
    terminal.press("typed\x1b[1;5H");
    assert_has(terminal.wait_for("› PROMPT"), "› typed");
}

/// tmux gives ⚠️ one cell, and most terminals two.
#[test]
fn text_after_an_emoji_of_doubtful_width_stays_in_its_place() {
    let project = Project::playing([]);
    let terminal = project.workbench(&[]);
    terminal.paste("⚠️ab");
    let (row, _) = terminal.place_of("› ⚠️ab");
    let at = |column: u16| format!("\x1b[{};{column}H", row + 1);
    assert_has(terminal.output(), &format!("{0}  {0}⚠️{1}ab", at(31), at(33)));
}
