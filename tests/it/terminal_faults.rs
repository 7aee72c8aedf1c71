//! Terminals that hang up, stop reading, or are beaten on. `CRAB_TRIALS` sets how many inputs are
//! tried.

use portable_pty::{CommandBuilder, PtySize, native_pty_system};
use proptest::prelude::*;
use rustix::process::Signal;

use crate::rig::*;
use crate::turns::has_ended;

/// Enough to fill the pseudo-terminal's buffer, after which crab's writes block.
fn redraw_often(terminal: &Terminal) {
    for _ in 0..60 {
        terminal.press("\x0c");
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
}

#[test]
fn a_terminal_that_hangs_up_leaves_the_turn_running_until_it_is_stopped() {
    let project = Project::playing([Reply::bash("echo $$ > pid; sleep 60")]);
    let pty =
        native_pty_system().openpty(PtySize { rows: 5, cols: 20, ..PtySize::default() }).unwrap();
    let mut command = CommandBuilder::new(env!("CARGO_BIN_EXE_crab"));
    command.args(["--mode", "auto", "go"]);
    command.cwd(&project.root);
    command.env_clear();
    for (name, value) in project.environment() {
        command.env(name, value);
    }
    let mut crab = pty.slave.spawn_command(command).unwrap();
    let pid = project.line_in("pid");
    drop(pty);
    assert!(eventually(|| crab.try_wait().unwrap().is_some()));
    assert!(!has_ended(&pid));
    assert_eq!(project.ok(&["stop", "--all"]).stdout, "stopped 1 session\n");
    assert!(has_ended(&pid));
    assert_eq!(project.outcomes("turn_end"), ["aborted"]);
}

#[test]
fn a_workbench_that_lags_a_flood_ends_with_the_right_text_and_totals() {
    let flood =
        |name: &str| (1..=trials(3_000)).map(|n| format!("{name}{n} ")).collect::<String>() + "end";
    let wait = Reply::bash("until [ -e on ]; do sleep 0.02; done");
    let project = Project::playing([
        wait,
        Reply { text: flood("a"), ..Reply::bash("touch a") },
        Reply::text(&flood("b")),
    ]);
    let terminal = project.workbench(&["--mode", "auto", "go"]);
    terminal.wait_for("  running");
    let stall = terminal.stop_reading();
    redraw_often(&terminal);
    project.write("on", "");
    assert!(eventually(|| project.outcomes("turn_end") == ["ok"]));
    drop(stall);
    assert_has(terminal.wait_for("ready · auto"), "$0.0090");
    terminal.enter("/copy");
    terminal.wait_for_copy(&flood("b"));
}

#[test]
fn a_signal_ends_crab_even_if_its_terminal_has_stopped_reading() {
    let project = Project::playing([Reply::bash("echo $$ > pid; sleep 60")]);
    let terminal = project.workbench(&["--mode", "auto", "go"]);
    let pid = project.line_in("pid");
    let _stall = terminal.stop_reading();
    redraw_often(&terminal);
    terminal.signal(Signal::TERM);
    assert!(eventually(|| !terminal.is_running() && has_ended(&pid)));
}

#[test]
fn random_keys_pastes_clicks_and_resizes_neither_crash_nor_hang_it() {
    // Without what quits or suspends, or would run what is typed in a shell.
    const KEYS: [&str; 44] = [
        "\r",
        "\r",
        "\r",
        "\t",
        "\t",
        "\x1b[Z",
        ESC,
        UP,
        DOWN,
        PAGE_UP,
        "\x1b[6~",
        "\x1b[C",
        "\x1b[D",
        "\x1b[1;5H",
        "\x1b[1;5F",
        "\x1b[1;5A",
        "\x7f",
        "\x15",
        "\x15",
        "\x17",
        "\x19",
        "\x1f",
        "\x14",
        "\x0f",
        "\x12",
        "\x0c",
        "\n",
        "\x1b1",
        "\x1b3",
        "\x1b4",
        "\x1bOQ",
        "\x15/undo\r",
        "\x15/rewind\r",
        "\x15/compact\r",
        "\x15/uncompact\r",
        "\x15/new\r",
        "\x15/context\r",
        "\x15/find e\r",
        "\x15/keymap vim\r",
        "\x15/keymap default\r",
        "@",
        "/e",
        "日本",
        "e\u{301}",
    ];
    const LETTERS: &[u8] = b"yyynnaAdDcsevjkhlgGrfzxiop[]<>^_+- ?";
    let mut random = random();
    let inputs = trials(1_500);
    let text = "## Step\n\nSome *text* لا 👩‍💻\n\n```rust\nlet a = 1;\n```\n\n| a | b |\n\
         |---|---|\n| 1 | 2 |\n"
        .repeat(9);
    let step = |n: usize| match n % 4 {
        0 => Reply::write("a.rs", &format!("fn a() {{}}\n{}// {n}\n", "\t\n".repeat(n % 9))),
        1 => Reply::bash("seq 30 | tee -a numbers"),
        2 => Reply::default(),
        _ => Reply::call("read", json!({"path": "a.rs"})),
    };
    let mut project = Project::playing(
        (0..inputs).map(|n| Reply { text: text.clone(), ..step(n).thinking("Hm.") }),
    );
    project.variables.extend([("VISUAL", "true".into()), ("PAGER", "true".into())]);
    let terminal = project.workbench(&["go"]);
    for _ in 0..inputs {
        let mut below = |limit: usize| random.next_u32() as usize % limit;
        match below(20) {
            0 => terminal.resize((2 + below(170) as u16, 2 + below(50) as u16)),
            1 => terminal.paste(&text[..text.floor_char_boundary(below(text.len()))]),
            2..6 => terminal.press(&format!(
                "\x1b[<{};{};{}{}",
                [0, 0, 32, 64, 65][below(5)],
                1 + below(170),
                1 + below(50),
                ["M", "m"][below(2)]
            )),
            6..13 => terminal.press(&char::from(LETTERS[below(LETTERS.len())]).to_string()),
            _ => terminal.press(KEYS[below(KEYS.len())]),
        }
        std::thread::sleep(std::time::Duration::from_millis(6));
    }
    terminal.resize((160, 40));
    let answers = || {
        terminal.press(&format!("{ESC}\x1b2\x1bOP"));
        let deadline = std::time::Instant::now() + std::time::Duration::from_secs(1);
        // The keys may have gone to an editor or a pager, and are then pressed again.
        eventually(|| terminal.screen().contains("┏ Help") || std::time::Instant::now() > deadline);
        terminal.screen().contains("┏ Help")
    };
    assert!(eventually(answers), "{}", terminal.screen());
    terminal.signal(Signal::TERM);
    assert!(eventually(|| !terminal.is_running()));
    project.ok(&["audit"]);
}

#[test]
fn crab_leaves_when_its_terminal_goes_without_a_signal() {
    let project = Project::playing([]);
    let pty = portable_pty::native_pty_system().openpty(Default::default()).unwrap();
    let mut command = portable_pty::CommandBuilder::new(env!("CARGO_BIN_EXE_crab"));
    command.set_controlling_tty(false);
    command.cwd(&project.root);
    command.env_clear();
    for (name, value) in project.environment() {
        command.env(name, value);
    }
    let mut crab = pty.slave.spawn_command(command).unwrap();
    let mut screen = std::io::BufReader::new(pty.master.try_clone_reader().unwrap());
    let mut shown = Vec::new();
    while !(shown.ends_with(b"\x1b[?2026l") && String::from_utf8_lossy(&shown).contains("ready")) {
        assert_ne!(std::io::BufRead::read_until(&mut screen, b'l', &mut shown).unwrap(), 0);
    }
    drop((screen, pty));
    let has_left = eventually(|| crab.try_wait().unwrap().is_some());
    crab.kill().ok();
    assert!(has_left);
}
