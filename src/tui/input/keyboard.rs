//! The terminal's input. Text that comes in a burst is gathered, since it may be a paste that the
//! terminal did not bracket.

use std::io::{self, Stdin};
use std::time::Duration;

use terminput::{Event, MouseEvent};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::{JoinHandle, spawn_blocking};

use super::clock;
use super::key::Key;
use crate::protocol::MAX_PROMPT_BYTES;
use crate::tui::terminal::{Tty, sleep_until};

/// Nobody presses a key this soon after another.
const BURST: Duration = Duration::from_millis(5);
/// A burst of several lines is over once it pauses for this long.
const PAUSE: Duration = Duration::from_millis(100);

pub enum Input {
    Key(Key),
    /// A key that came at once with others.
    Bunched(Key),
    /// A test has moved the clock.
    Tick,
    Paste(String),
    Mouse(MouseEvent),
    Resize,
    /// Whether the terminal now has the focus.
    Focus(bool),
}

/// What some text amounts to, as things stand.
#[derive(PartialEq)]
pub enum Intent {
    /// Its first character is simply typed, whatever follows.
    Typing,
    /// Its first character is a key that does something.
    Key,
    Paste,
}

pub struct Keyboard {
    stdin: AsyncFd<Stdin>,
    resizes: Signal,
    tty: Tty,
    /// It has the terminal's reader until the burst is over.
    gathering: Option<JoinHandle<io::Result<(Burst, Tty)>>>,
    burst: Burst,
}

#[derive(Default)]
struct Burst {
    text: String,
    /// How much of it has been handed on.
    taken: usize,
    /// What ended it, unless a pause did.
    next: Option<Event>,
}

impl Keyboard {
    pub fn new() -> io::Result<Self> {
        // SAFETY: crab never closes or replaces its standard input.
        let stdin = unsafe { AsyncFd::register_with_interest(io::stdin(), Interest::READABLE) }?;
        Ok(Self {
            stdin,
            resizes: signal(SignalKind::window_change())?,
            tty: Tty::default(),
            gathering: None,
            burst: Burst::default(),
        })
    }

    /// Whether a key has been read that has yet to be handed on.
    pub fn is_gathering(&self) -> bool {
        self.gathering.is_some()
    }

    /// Fails once the terminal has gone. Cancelling it loses nothing.
    pub async fn next(&mut self, mut intent_of: impl FnMut(&str) -> Intent) -> io::Result<Input> {
        loop {
            if let Some(gathering) = &mut self.gathering {
                let gathered = gathering.await;
                self.gathering = None;
                (self.burst, self.tty) = gathered??;
            }
            if let Some(input) = self.burst.take(&mut intent_of) {
                return Ok(input);
            }
            let event = match self.burst.next.take() {
                Some(event) => Some(event),
                None => self.tty.next(Some(Duration::ZERO))?,
            };
            let Some(event) = event else {
                tokio::select! {
                    ready = self.stdin.readable() => ready?.clear_ready(),
                    () = sleep_until(self.tty.deadline) => {}
                    _ = self.resizes.recv() => return Ok(Input::Resize),
                }
                continue;
            };
            match (text_of(&event), event) {
                (Some(first), _) if intent_of(first.encode_utf8(&mut [0; 4])) != Intent::Typing => {
                    let tty = std::mem::take(&mut self.tty);
                    self.gathering = Some(spawn_blocking(move || Burst::gather(first, tty)));
                }
                (_, event) if let Some(key) = Key::pressed_in(&event) => {
                    return Ok(Input::Key(key));
                }
                (_, Event::Paste(text)) if clock::obey(&text) => return Ok(Input::Tick),
                (_, Event::Paste(text)) => return Ok(Input::Paste(text)),
                (_, Event::Mouse(event)) => return Ok(Input::Mouse(event)),
                (_, Event::FocusGained) => return Ok(Input::Focus(true)),
                (_, Event::FocusLost) => return Ok(Input::Focus(false)),
                _ => {}
            }
        }
    }
}

impl Burst {
    /// The thread that reads also times the gaps, so that a busy machine cannot split a paste.
    fn gather(first: char, mut tty: Tty) -> io::Result<(Self, Tty)> {
        let mut burst = Self { text: first.into(), ..Self::default() };
        let mut gap = BURST;
        while burst.next.is_none()
            && let Some(event) = tty.next(Some(gap))?
        {
            match text_of(&event) {
                // It will be refused, so the rest need only be read.
                Some(_) if burst.text.len() > MAX_PROMPT_BYTES => {}
                Some(character) => {
                    gap = if burst.text.ends_with('\r') { PAUSE } else { gap };
                    burst.text.push(character);
                }
                None => burst.next = Some(event),
            }
        }
        Ok((burst, tty))
    }

    /// The rest as a paste, or else its next key.
    fn take(&mut self, intent_of: impl FnOnce(&str) -> Intent) -> Option<Input> {
        let rest = &self.text[self.taken..];
        let first = rest.chars().next()?;
        if intent_of(rest) == Intent::Paste {
            self.taken = self.text.len();
            return Some(Input::Paste(rest.into()));
        }
        self.taken += first.len_utf8();
        let is_alone = self.text.len() == first.len_utf8();
        Some(if is_alone { Input::Key(first.into()) } else { Input::Bunched(first.into()) })
    }
}

fn text_of(event: &Event) -> Option<char> {
    Key::pressed_in(event)?.as_pasted()
}
