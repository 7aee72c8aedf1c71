//! cursive's backend. It only collects a frame, which the loop then writes in one piece.

use std::cell::RefCell;
use std::env;
use std::fmt::Write as _;
use std::io::{self, Write as _};
use std::rc::Rc;

use cursive::Vec2;
use cursive::backend::Backend;
use cursive::event::Event;
use cursive::style::{Color, ColorPair, ConcreteStyle, Effect};
use unicode_width::UnicodeWidthStr;

/// What a terminal is taken to be when it does not know its own size.
const DEFAULT_SIZE: (u16, u16) = (80, 24);
const EFFECT_CODES: [(Effect, u8); 5] = [
    (Effect::Bold, 1),
    (Effect::Dim, 2),
    (Effect::Italic, 3),
    (Effect::Underline, 4),
    (Effect::Reverse, 7),
];

#[derive(Clone, Copy, PartialEq)]
pub enum Colors {
    None,
    Sixteen,
    Indexed,
    True,
}

impl Colors {
    pub fn of_terminal() -> Self {
        let [no_color, colorterm, term] =
            ["NO_COLOR", "COLORTERM", "TERM"].map(|name| env::var(name).unwrap_or_default());
        let is_basic = ["linux", "ansi", "xterm", "screen", "tmux", "rxvt"].contains(&&*term)
            || term.starts_with("vt")
            || term.ends_with("-color")
            || term.ends_with("-16color");
        match &*colorterm {
            _ if !no_color.is_empty() => Self::None,
            "truecolor" | "24bit" => Self::True,
            "" if is_basic => Self::Sixteen,
            _ => Self::Indexed,
        }
    }
}

#[derive(Clone)]
pub struct Screen(Rc<RefCell<Frame>>);

struct Frame {
    size: Vec2,
    colors: Colors,
    text: String,
    style: ConcreteStyle,
    /// What the terminal was last told; moves and styles are sent only once text needs them.
    sent_style: Option<ConcreteStyle>,
    /// Where the next text goes, and whether the terminal's cursor is known to be there.
    position: Vec2,
    is_at_position: bool,
    cursor: Option<Vec2>,
}

impl Screen {
    /// A screen of the terminal's present size, on which nothing has been drawn.
    pub fn new() -> Self {
        let size =
            crossterm::terminal::size().ok().filter(|&(columns, rows)| columns > 0 && rows > 0);
        Self(Rc::new(RefCell::new(Frame {
            size: size.unwrap_or(DEFAULT_SIZE).into(),
            colors: Colors::of_terminal(),
            text: String::new(),
            style: ConcreteStyle::terminal_default(),
            sent_style: None,
            position: Vec2::zero(),
            is_at_position: false,
            cursor: None,
        })))
    }

    /// Writes what has changed as one synchronized update, and places the real cursor.
    pub fn present(&self, cursor: Option<Vec2>) -> io::Result<()> {
        let frame = &mut *self.0.borrow_mut();
        if std::mem::replace(&mut frame.cursor, cursor) == cursor && frame.text.is_empty() {
            return Ok(());
        }
        let cursor =
            cursor.map_or(String::new(), |at| format!("\x1b[{};{}H\x1b[?25h", at.y + 1, at.x + 1));
        let update = format!("\x1b[?2026h\x1b[?25l{}{cursor}\x1b[?2026l", frame.text);
        frame.text.clear();
        let mut stdout = io::stdout().lock();
        stdout.write_all(update.as_bytes())?;
        stdout.flush()
    }
}

impl Frame {
    fn put(&mut self, text: &str) {
        if !self.is_at_position {
            write!(self.text, "\x1b[{};{}H", self.position.y + 1, self.position.x + 1).ok();
        }
        self.text.push_str(text);
    }

    /// The whole style each time, since bold and dim share the code that ends them.
    fn send_style(&mut self) -> std::fmt::Result {
        self.text.push_str("\x1b[0");
        for (_, code) in
            EFFECT_CODES.iter().filter(|(effect, _)| self.style.effects.contains(*effect))
        {
            write!(self.text, ";{code}")?;
        }
        for (color, base) in [(self.style.color.front, 30), (self.style.color.back, 40)] {
            match (color, self.colors) {
                (Color::TerminalDefault | Color::RgbLowRes(..), _) | (_, Colors::None) => {}
                (Color::Dark(color), _) => write!(self.text, ";{}", base + color as u8)?,
                (Color::Light(color), _) => write!(self.text, ";{}", base + 60 + color as u8)?,
                (Color::Rgb(r, g, b), Colors::True) => {
                    write!(self.text, ";{};2;{r};{g};{b}", base + 8)?
                }
                (Color::Rgb(r, g, b), Colors::Indexed | Colors::Sixteen) => {
                    write!(
                        self.text,
                        ";{};5;{}",
                        base + 8,
                        anstyle_lossy::rgb_to_xterm((r, g, b).into()).0
                    )?;
                }
            }
        }
        self.text.write_char('m')
    }
}

impl Backend for Screen {
    /// Input goes to the workbench from crab's own loop.
    fn poll_event(&mut self) -> Option<Event> {
        None
    }

    fn set_title(&mut self, _: String) {}

    fn refresh(&mut self) {}

    fn clear(&self, _: Color) {}

    fn has_colors(&self) -> bool {
        true
    }

    /// This is what lets cursive send only the cells that have changed.
    fn is_persistent(&self) -> bool {
        true
    }

    fn screen_size(&self) -> Vec2 {
        self.0.borrow().size
    }

    fn move_to(&self, position: Vec2) {
        let frame = &mut *self.0.borrow_mut();
        (frame.position, frame.is_at_position) = (position, false);
    }

    fn print(&self, text: &str) {
        let frame = &mut *self.0.borrow_mut();
        if frame.sent_style.replace(frame.style) != Some(frame.style) {
            frame.send_style().ok();
        }
        // Terminals disagree on the width of such as ⚠️, so its cells are cleared, and what follows is placed anew.
        let (width, is_cluster) = (text.width(), text.chars().nth(1).is_some());
        if is_cluster {
            frame.put(&" ".repeat(width));
            frame.is_at_position = false;
        }
        frame.put(text);
        frame.position.x += width;
        frame.is_at_position = !is_cluster;
    }

    fn set_color(&self, colors: ColorPair) -> ColorPair {
        std::mem::replace(&mut self.0.borrow_mut().style.color, colors)
    }

    fn set_effect(&self, effect: Effect) {
        self.0.borrow_mut().style.effects.insert(effect);
    }

    fn unset_effect(&self, effect: Effect) {
        self.0.borrow_mut().style.effects.remove(effect);
    }
}
