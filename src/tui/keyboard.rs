//! The terminal's input, with pastes recognised even where it does not bracket them.

use std::io;
use std::time::{Duration, Instant};

use crossterm::event::{
    self, Event, EventStream, KeyCode, KeyEvent, KeyEventKind, KeyModifiers, MouseEvent,
};
use futures::StreamExt;
use tokio::task::{JoinHandle, spawn_blocking};

use super::key::Key;

/// Nobody presses a key this soon after another.
const BURST: Duration = Duration::from_millis(5);
/// A paste is over once its keys pause for this long.
const PAUSE: Duration = Duration::from_millis(100);

pub enum Input {
    Key(Key),
    /// An Enter or a Tab that came amid text, too fast to have been pressed.
    PastedKey(Key, char),
    Paste(String),
    Mouse(MouseEvent),
    Resize,
    /// Whether the terminal now has the focus.
    Focus(bool),
}

pub struct Keyboard {
    events: EventStream,
    held: Option<Held>,
    /// What came at once after the last key.
    ahead: Option<Event>,
    last_text: Option<Instant>,
    /// While it is, even an Enter that nothing follows is text.
    pub is_pasting: bool,
}

/// A key that may be part of a paste, until it is clear whether more follows at once.
struct Held {
    key: KeyEvent,
    /// The wait is timed by the thread that reads, so that a busy machine cannot split a paste.
    next: JoinHandle<io::Result<Option<Event>>>,
}

impl Keyboard {
    pub fn new() -> Self {
        Self {
            events: EventStream::new(),
            held: None,
            ahead: None,
            last_text: None,
            is_pasting: false,
        }
    }

    /// Cancelling it loses nothing.
    pub async fn next(&mut self) -> io::Result<Input> {
        loop {
            if let Some(Held { key, next }) = &mut self.held {
                let (key, next) = (*key, next.await);
                self.held = None;
                self.ahead = next??;
                return Ok(self.release(key));
            }
            let came_at_once = self.ahead.is_some();
            let event = match self.ahead.take() {
                Some(event) => event,
                None => self.read().await?,
            };
            let follows_text =
                self.last_text.take().is_some_and(|at| came_at_once || at.elapsed() < PAUSE);
            self.is_pasting &= follows_text;
            match event {
                Event::Key(key) if key.kind != KeyEventKind::Release => match typed(key) {
                    Some(text)
                        if self.is_pasting || text == '\n' || (text == '\t' && follows_text) =>
                    {
                        let next =
                            spawn_blocking(|| event::poll(BURST)?.then(event::read).transpose());
                        self.held = Some(Held { key, next });
                    }
                    text => {
                        self.last_text = text.filter(|&text| text != '\t').map(|_| Instant::now());
                        return Ok(Input::Key(key.into()));
                    }
                },
                Event::Paste(text) => return Ok(Input::Paste(text)),
                Event::Mouse(event) => return Ok(Input::Mouse(event)),
                Event::Resize(..) => return Ok(Input::Resize),
                Event::FocusGained => return Ok(Input::Focus(true)),
                Event::FocusLost => return Ok(Input::Focus(false)),
                _ => {}
            }
        }
    }

    fn release(&mut self, key: KeyEvent) -> Input {
        self.is_pasting |=
            self.ahead.as_ref().and_then(Event::as_key_event).and_then(typed).is_some();
        self.last_text = self.is_pasting.then(Instant::now);
        match typed(key) {
            Some(text @ ('\n' | '\t')) if self.is_pasting => Input::PastedKey(key.into(), text),
            _ => Input::Key(key.into()),
        }
    }

    async fn read(&mut self) -> io::Result<Event> {
        self.events.next().await.unwrap_or_else(|| Err(io::Error::other("the terminal has gone")))
    }
}

fn typed(key: KeyEvent) -> Option<char> {
    match (key.code, key.modifiers) {
        (KeyCode::Enter, KeyModifiers::NONE) => Some('\n'),
        (KeyCode::Tab, KeyModifiers::NONE) => Some('\t'),
        _ => Key::from(key).character(),
    }
}
