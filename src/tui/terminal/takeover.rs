//! Takes the terminal over, and gives it back on every way out.

use std::env;
use std::io::{self, stdout};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{LazyLock, Mutex, Once};

use anyhow::anyhow;
use base64::prelude::{BASE64_STANDARD, Engine};
use crossterm::cursor::Show;
use crossterm::execute;
use crossterm::style::{Attribute, Print, SetAttribute};
use crossterm::terminal::{
    self, DisableLineWrap, EnableLineWrap, EnterAlternateScreen, LeaveAlternateScreen,
};
use rustix::termios::{QueueSelector, tcflush};
use tokio_util::sync::CancellationToken;

use super::{ColorSupport, abilities};
use crate::sys::{RUNTIME_THREAD, lock};
use crate::text::excerpt;
use crate::text::printable::printable;
use crate::tui::effect::{Effect, EffectSender};

static IS_TAKEN: AtomicBool = AtomicBool::new(false);

/// A panic on one of the runtime's threads is reported through this.
pub static BUG_REPORTS: Mutex<Option<EffectSender>> = Mutex::new(None);
/// A panic on any other thread cancels this, after which nothing more may be drawn.
pub static PANICKED: LazyLock<CancellationToken> = LazyLock::new(CancellationToken::new);

/// Presses, drags and the wheel, but not bare movement, which would wake crab for nothing.
const MOUSE_ON: &str = "\x1b[?1002h\x1b[?1006h";
const MOUSE_OFF: &str = "\x1b[?1006l\x1b[?1002l";
/// Bracketed paste, reports of the focus, and kitty's way of telling Shift+Enter from Enter. That
/// is switched on without asking whether it is supported, since asking a silent terminal takes
/// seconds.
const INPUT_MODES_ON: &str = "\x1b[?2004h\x1b[?1004h\x1b[>4;1m\x1b[>5u";
const INPUT_MODES_OFF: &str = "\x1b[<1u\x1b[>4m\x1b[?2004l\x1b[?1004l";

const SAVE_TITLE: &str = "\x1b[22;2t";
const RESTORE_TITLE: &str = "\x1b[23;2t";
const LONGEST_MESSAGE: usize = 120;

pub struct Terminal {
    has_mouse: bool,
    title: String,
}

impl Terminal {
    pub fn take() -> io::Result<Self> {
        static HOOK: Once = Once::new();
        HOOK.call_once(|| {
            let report = std::panic::take_hook();
            std::panic::set_hook(Box::new(move |panic| {
                if std::thread::current().name() == Some(RUNTIME_THREAD)
                    && let Some(effects_out) = &*lock(&BUG_REPORTS)
                    && effects_out
                        .send((
                            None,
                            Effect::complain(anyhow!("this is a bug in crab: it {panic}")),
                        ))
                        .is_ok()
                {
                    return;
                }
                PANICKED.cancel();
                // The terminal is restored first, or the report would vanish with the alternate
                // screen.
                restore();
                report(panic);
            }));
        });
        let taken = Self { has_mouse: false, title: String::new() };
        enter()?;
        // One that knows no better prints some of this, which the first frame then covers.
        if matches!(ColorSupport::of_terminal(), ColorSupport::Indexed | ColorSupport::True) {
            execute!(stdout(), Print(abilities::QUESTIONS))?;
        }
        Ok(taken)
    }

    pub fn set_mouse(&mut self, is_wanted: bool) -> io::Result<()> {
        if std::mem::replace(&mut self.has_mouse, is_wanted) == is_wanted {
            return Ok(());
        }
        execute!(stdout(), Print(if is_wanted { MOUSE_ON } else { MOUSE_OFF }))
    }

    /// By OSC 52, which also works over ssh.
    pub fn copy(&self, text: &str) -> io::Result<()> {
        execute!(
            stdout(),
            Print(format!("\x1b]52;c;{}\x1b\\", BASE64_STANDARD.encode(printable(text))))
        )
    }

    pub fn set_title(&mut self, title: String) -> io::Result<()> {
        if self.title == title {
            return Ok(());
        }
        self.title = title;
        execute!(stdout(), Print(format!("\x1b]2;{}\x1b\\", as_message(&self.title))))
    }

    /// Rings the bell, and has the terminal show a notice. One that knows both codes for that would
    /// show two, so each gets the one that it knows.
    pub fn notify(&self, text: &str) -> io::Result<()> {
        let text = as_message(text);
        let kind = env::var("TERM").unwrap_or_default();
        let knows_only_777 = env::var_os("VTE_VERSION").is_some() || kind.starts_with("rxvt");
        let mut notice = if knows_only_777 {
            format!("\x1b]777;notify;crab;{text}\x1b\\")
        } else {
            format!("\x1b]9;crab: {text}\x1b\\")
        };
        if env::var_os("TMUX").is_some() {
            notice = format!("\x1bPtmux;{}\x1b\\", notice.replace('\x1b', "\x1b\x1b"));
        }
        execute!(stdout(), Print(notice), Print('\x07'))
    }

    /// Hands the terminal to something else for a while. It may have gone by the end.
    pub fn lend<T>(&mut self, borrower: impl FnOnce() -> T) -> (T, io::Result<()>) {
        self.has_mouse = false;
        self.title.clear();
        restore();
        let result = borrower();
        (result, enter())
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        restore();
    }
}

/// A session's name may hold anything, and must not end the code that it is in.
fn as_message(text: &str) -> String {
    printable(&excerpt(text, LONGEST_MESSAGE)).replace(|c: char| c.is_control() || c == ';', " ")
}

fn enter() -> io::Result<()> {
    terminal::enable_raw_mode()?;
    IS_TAKEN.store(true, Ordering::SeqCst);
    execute!(
        stdout(),
        EnterAlternateScreen,
        SetAttribute(Attribute::Reset),
        DisableLineWrap,
        Print(INPUT_MODES_ON),
        Print(SAVE_TITLE)
    )
}

/// Errors are ignored, because the terminal may have gone.
fn restore() {
    if IS_TAKEN.swap(false, Ordering::SeqCst) {
        let plain = SetAttribute(Attribute::Reset);
        execute!(
            stdout(),
            Print(MOUSE_OFF),
            Print(INPUT_MODES_OFF),
            Print(RESTORE_TITLE),
            EnableLineWrap,
            plain,
            Show,
            LeaveAlternateScreen
        )
        .ok();
        // Reports of the mouse that are still unread would show up in the shell.
        tcflush(io::stdin(), QueueSelector::IFlush).ok();
        terminal::disable_raw_mode().ok();
    }
}

#[cfg(test)]
mod tests {
    use portable_pty::{CommandBuilder, PtySize, native_pty_system};

    use super::*;

    /// Runs itself again in a pseudo-terminal, to panic there.
    #[test]
    fn a_panic_on_any_thread_is_reported_on_a_restored_terminal() {
        if std::env::var_os("CRAB_TEST_PANICS").is_some() {
            std::mem::forget(Terminal::take().unwrap());
            std::thread::spawn(|| panic!("on purpose")).join().ok();
            return;
        }
        let pty = native_pty_system().openpty(PtySize::default()).unwrap();
        let mut command = CommandBuilder::new(std::env::current_exe().unwrap());
        command.args(["--nocapture", "a_panic_on_any_thread"]);
        command.env("CRAB_TEST_PANICS", "1");
        let before = pty.master.get_termios();
        let mut child = pty.slave.spawn_command(command).unwrap();
        drop(pty.slave);
        let mut output = Vec::new();
        pty.master.try_clone_reader().unwrap().read_to_end(&mut output).ok();
        child.wait().unwrap();
        let output = String::from_utf8_lossy(&output);
        let (taken, restored) = output.split_once("\x1b[?1049l").unwrap();
        assert!(taken.contains("\x1b[?1049h") && restored.contains("on purpose"), "{output:?}");
        assert_eq!(pty.master.get_termios(), before);
    }
}
