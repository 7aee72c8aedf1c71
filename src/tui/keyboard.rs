//! The terminal's input, with pastes recognised even where it does not bracket them.

use std::io;
use std::time::Duration;

use crossterm::event::{
    Event, EventStream, KeyCode, KeyEvent, KeyEventKind, KeyModifiers, MouseEvent,
};
use futures::StreamExt;
use tokio::time::{Instant, timeout_at};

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
    /// An Enter or a Tab, until it is clear whether text follows at once.
    held: Option<(KeyEvent, Instant)>,
    ahead: Option<Event>,
    last_text: Option<Instant>,
    /// While it is, even an Enter that nothing follows is text.
    pub is_pasting: bool,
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
            if let Some((key, since)) = self.held {
                self.ahead = timeout_at(since + BURST, self.read()).await.ok().transpose()?;
                self.held = None;
                self.is_pasting |=
                    self.ahead.as_ref().and_then(Event::as_key_event).and_then(typed).is_some();
                self.last_text = self.is_pasting.then(Instant::now);
                return Ok(typed(key)
                    .filter(|_| self.is_pasting)
                    .map_or(Input::Key(key.into()), |text| Input::PastedKey(key.into(), text)));
            }
            let event = match self.ahead.take() {
                Some(event) => event,
                None => self.read().await?,
            };
            let follows_text = self.last_text.take().is_some_and(|at| at.elapsed() < PAUSE);
            self.is_pasting &= follows_text;
            match event {
                Event::Key(key) if key.kind != KeyEventKind::Release => match typed(key) {
                    Some('\n') => self.held = Some((key, Instant::now())),
                    Some('\t') if follows_text => self.held = Some((key, Instant::now())),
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
