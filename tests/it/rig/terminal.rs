use std::io::{Read, Write};
use std::num::NonZeroU16;
use std::sync::{Arc, Mutex};

use base64::prelude::{BASE64_STANDARD, Engine};
use bstr::ByteSlice;
use portable_pty::{Child, CommandBuilder, MasterPty, PtySize, native_pty_system};
use rustix::process::{Pid, Signal, kill_process};

use super::{Project, eventually};
use regex::Regex;

/// In the form that no following key can turn into Alt and that key.
pub const ESC: &str = "\x1b[27u";
pub const F3: &str = "\x1bOR";
pub const UP: &str = "\x1b[A";
pub const DOWN: &str = "\x1b[B";
pub const PAGE_UP: &str = "\x1b[5~";

/// crab in a pseudo-terminal, with its screen emulated.
pub struct Terminal {
    master: Box<dyn MasterPty + Send>,
    child: Box<dyn Child + Send + Sync>,
    keyboard: Mutex<Box<dyn Write + Send>>,
    emulator: Arc<Mutex<vt100::Parser>>,
    modes_at_start: String,
    output: Arc<Mutex<Vec<u8>>>,
}

fn sides((columns, rows): (u16, u16)) -> (PtySize, NonZeroU16, NonZeroU16) {
    (
        PtySize { rows, cols: columns, ..PtySize::default() },
        rows.try_into().unwrap(),
        columns.try_into().unwrap(),
    )
}

impl Terminal {
    pub fn open(project: &Project, arguments: &[&str], size: (u16, u16)) -> Self {
        let (size, rows, columns) = sides(size);
        let pty = native_pty_system().openpty(size).unwrap();
        let mut command = CommandBuilder::new(&project.program);
        command.args(arguments);
        command.cwd(&project.root);
        command.env_clear();
        for (name, value) in project.environment() {
            command.env(name, value);
        }
        command.env("CRAB_TEST_CLOCK", "1");
        let modes_at_start = format!("{:?}", pty.master.get_termios());
        let child = pty.slave.spawn_command(command).unwrap();
        let emulator = Arc::new(Mutex::new(vt100::Parser::new(rows, columns, 0)));
        let mut reader = pty.master.try_clone_reader().unwrap();
        let screen = emulator.clone();
        let output = Arc::new(Mutex::new(Vec::new()));
        let written = output.clone();
        std::thread::spawn(move || {
            let mut buffer = [0; 1 << 16];
            let mut unshown = Vec::new();
            while let Ok(length @ 1..) = reader.read(&mut buffer) {
                written.lock().unwrap().extend(&buffer[..length]);
                unshown.extend(&buffer[..length]);
                // A frame shows whole or not at all, as in a terminal with synchronized output.
                let open_frame = unshown
                    .rfind("\x1b[?2026h")
                    .filter(|&at| !unshown[at..].contains_str("\x1b[?2026l"));
                screen
                    .lock()
                    .unwrap()
                    .process(unshown.drain(..open_frame.unwrap_or(unshown.len())).as_slice());
            }
        });
        let keyboard = Mutex::new(pty.master.take_writer().unwrap());
        Self { master: pty.master, child, keyboard, emulator, modes_at_start, output }
    }

    /// All that has been written to it.
    pub fn output(&self) -> String {
        String::from_utf8_lossy(&self.output.lock().unwrap()).into()
    }

    pub fn bells(&self) -> usize {
        self.output().matches('\x07').count()
    }

    #[track_caller]
    pub fn wait_for_copy(&self, text: &str) {
        let copied = || {
            let output = self.output();
            let encoded = output.rsplit_once("\x1b]52;c;")?.1.split_once('\x1b')?.0;
            String::from_utf8(BASE64_STANDARD.decode(encoded).unwrap()).ok()
        };
        assert!(
            eventually(|| copied().as_deref() == Some(text)),
            "{:?} was copied from:\n{}",
            copied(),
            self.screen()
        );
    }

    /// The row and the column at which `text` starts.
    #[track_caller]
    pub fn place_of(&self, text: &str) -> (u16, u16) {
        let screen = self.wait_for(text);
        let (row, line) = (0..).zip(screen.lines()).find(|(_, line)| line.contains(text)).unwrap();
        (row, line[..line.find(text).unwrap()].chars().count() as u16)
    }

    /// Presses the button at the start of one text, and lets it go at the start of another.
    #[track_caller]
    pub fn drag(&self, from: &str, to: &str) {
        let [from, to] = [from, to]
            .map(|text| self.place_of(text))
            .map(|(row, column)| format!("{};{}", column + 1, row + 1));
        self.press(&format!("\x1b[<0;{from}M\x1b[<32;{to}M\x1b[<0;{to}m"));
    }

    /// Nothing is read from crab until the guard is dropped.
    pub fn stop_reading(&self) -> impl Sized + use<'_> {
        self.output.lock().unwrap()
    }

    pub fn is_running(&self) -> bool {
        !crate::turns::has_ended(&self.child.process_id().unwrap().to_string())
    }

    pub fn has_mouse(&self) -> bool {
        self.emulator.lock().unwrap().screen().mouse_protocol_mode()
            != vt100::MouseProtocolMode::None
    }

    pub fn press(&self, keys: &str) {
        self.keyboard.lock().unwrap().write_all(keys.as_bytes()).unwrap();
    }

    pub fn enter(&self, line: &str) {
        self.press(&format!("{line}\r"));
    }

    /// Moves on the clock by which the workbench judges keys.
    pub fn skip(&self, milliseconds: u32) {
        self.paste(&format!("clock:{milliseconds}"));
    }

    /// From here on, that clock moves only when it is told to.
    pub fn stop_clock(&self) {
        self.paste("clock:stop");
    }

    /// Presses keys at the review pane, and lets the moment pass for which the last one is held.
    #[track_caller]
    pub fn answer(&self, keys: &str, outcome: &str) {
        self.wait_for_review();
        self.press(keys);
        self.skip(1_000);
        self.wait_for(outcome);
    }

    /// The tour asks about it only on a machine that cannot confine commands.
    #[track_caller]
    pub fn let_the_tour_run_its_test(&self) {
        if self.wait_for("bash test.sh").contains("Commands ask") {
            self.answer("y", "The test passes.");
        }
        self.wait_for("waits for you");
        self.wait_for("rm notes.txt");
    }

    /// The review pane ignores keys for a moment after it has changed, and dims their hints
    /// meanwhile.
    #[track_caller]
    pub fn wait_for_review(&self) {
        let in_focus =
            Regex::new("┏[^┓\n]*(Review|Changes|Undo|Redo|Rewind|Revert|Land |Commit)").unwrap();
        let is_lit = || {
            let emulator = self.emulator.lock().unwrap();
            let screen = emulator.screen();
            let last_row = emulator.screen().size().0.get() - 1;
            let rows: Vec<String> = screen.rows(0, u16::MAX).collect();
            let first_label = rows[usize::from(last_row)].trim_start().find(' ').unwrap_or(0) + 2;
            let look = |column| {
                screen.cell(last_row, column).map(|it| (it.fgcolor(), it.bold(), it.dim()))
            };
            rows.iter().any(|row| in_focus.is_match(row)) && look(1) != look(first_label as u16)
        };
        let is_ready = eventually(|| {
            // An editor may have the terminal.
            if self.emulator.lock().unwrap().screen().bracketed_paste() {
                self.skip(500);
            }
            is_lit()
        });
        assert!(is_ready, "the keys stay dim on:\n{}", self.screen());
    }

    pub fn paste(&self, text: &str) {
        self.press(&format!("\x1b[200~{text}\x1b[201~"));
    }

    pub fn resize(&self, size: (u16, u16)) {
        let (size, rows, columns) = sides(size);
        self.emulator.lock().unwrap().screen_mut().set_size(rows, columns);
        self.master.resize(size).unwrap();
    }

    pub fn screen(&self) -> String {
        let emulator = self.emulator.lock().unwrap();
        emulator.screen().rows(0, u16::MAX).collect::<Vec<_>>().join("\n")
    }

    /// Returns the screen that showed it.
    #[track_caller]
    pub fn wait_for(&self, text: &str) -> String {
        let mut screen = String::new();
        let appeared = eventually(|| {
            screen = self.screen();
            screen.contains(text)
        });
        assert!(appeared, "no {text:?} on:\n{screen}");
        screen
    }

    /// A reply shows before its turn has ended, and until then some keys mean something else.
    #[track_caller]
    pub fn wait_for_answer(&self, text: &str) -> String {
        self.wait_for(text);
        self.wait_for("ready ·")
    }

    #[track_caller]
    pub fn wait_until_gone(&self, text: &str) {
        assert!(
            eventually(|| !self.screen().contains(text)),
            "{text:?} stays on:\n{}",
            self.screen()
        );
    }

    /// The colour in which the first cell of `text` is drawn.
    pub fn color_of(&self, text: &str) -> vt100::Color {
        let (row, column) = self.place_of(text);
        self.emulator.lock().unwrap().screen().cell(row, column).unwrap().fgcolor()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_raw(self.child.process_id().unwrap() as i32).unwrap(), signal)
            .unwrap();
    }

    /// Waits for the exit, checks that the terminal is as it was found, and returns the status.
    #[track_caller]
    pub fn exit_status(&mut self) -> u32 {
        assert!(
            eventually(|| self.child.try_wait().unwrap().is_some()),
            "still running:\n{}",
            self.screen()
        );
        assert!(eventually(|| {
            let emulator = self.emulator.lock().unwrap();
            let screen = emulator.screen();
            !(screen.alternate_screen() || screen.bracketed_paste() || screen.hide_cursor())
        }));
        assert!(!self.has_mouse());
        assert_eq!(format!("{:?}", self.master.get_termios()), self.modes_at_start);
        self.child.wait().unwrap().exit_code()
    }

    #[track_caller]
    pub fn quit(&mut self) {
        self.press("\x04");
        assert_eq!(self.exit_status(), 0);
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if self.child.try_wait().is_ok_and(|status| status.is_none()) {
            // A hang-up would leave its work running.
            self.signal(Signal::KILL);
            self.child.wait().ok();
        }
    }
}
