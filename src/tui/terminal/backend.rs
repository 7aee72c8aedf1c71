//! cursive's backend. It collects a frame row by row, which is then written in one piece.

use std::cell::RefCell;
use std::env;
use std::io::{self, Write as _};
use std::rc::Rc;

use cursive::Vec2;
use cursive::backend::Backend;
use cursive::event::Event;
use cursive::style::{Color, ColorPair, ConcreteStyle, Effect};

use super::abilities;
use super::cells::Cells;
use crate::tui::look::Area;

/// What a terminal is taken to be when it does not know its own size.
const DEFAULT_SIZE: (u16, u16) = (80, 24);

#[derive(Clone, Copy, PartialEq)]
pub enum ColorSupport {
    None,
    Sixteen,
    Indexed,
    True,
}

impl ColorSupport {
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
    cells: Cells,
    style: ConcreteStyle,
    /// The next text goes here.
    column: usize,
    cursor: Option<Vec2>,
    has_spare_column: bool,
}

impl Screen {
    /// A screen of the terminal's present size, on which nothing has been drawn.
    pub fn new() -> Self {
        let size =
            crossterm::terminal::size().ok().filter(|&(columns, rows)| columns > 0 && rows > 0);
        let size = size.unwrap_or(DEFAULT_SIZE).into();
        let cells = Cells::new(size, ColorSupport::of_terminal());
        let style = ConcreteStyle::terminal_default();
        let frame = Frame { size, cells, style, column: 0, cursor: None, has_spare_column: false };
        Self(Rc::new(RefCell::new(frame)))
    }

    pub fn size(&self) -> Vec2 {
        self.0.borrow().size
    }

    /// Puts the row that cursive has just drawn in its place.
    pub fn place_row(&self, y: usize) {
        let frame = &mut *self.0.borrow_mut();
        frame.cells.place_row(y);
        frame.has_spare_column = !frame.has_spare_column;
    }

    /// Has a row of the last frame show at `y` in the next.
    pub fn repeat_row(&self, from: usize, y: usize) {
        self.0.borrow_mut().cells.repeat_row(from, y);
    }

    pub fn repeat_row_above(&self, y: usize) {
        self.0.borrow_mut().cells.repeat_row_above(y);
    }

    /// Writes what has changed as one synchronized update, and places the real cursor.
    pub fn present(&self, cursor: Option<Vec2>, scrolling: Area) -> io::Result<()> {
        let frame = &mut *self.0.borrow_mut();
        let changes = frame.cells.update(scrolling, abilities::has_margins());
        if std::mem::replace(&mut frame.cursor, cursor) == cursor && changes.is_empty() {
            return Ok(());
        }
        let cursor =
            cursor.map_or(String::new(), |at| format!("\x1b[{};{}H\x1b[?25h", at.y + 1, at.x + 1));
        let update = format!("\x1b[?2026h\x1b[?25l{changes}{cursor}\x1b[?2026l");
        let mut stdout = io::stdout().lock();
        stdout.write_all(update.as_bytes())?;
        stdout.flush()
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

    /// Each row has another size than the last, so cursive starts it with no cells, and its work
    /// goes by the row's text and not by its width.
    fn screen_size(&self) -> Vec2 {
        let frame = self.0.borrow();
        Vec2::new(frame.size.x + usize::from(frame.has_spare_column), 1)
    }

    fn move_to(&self, position: Vec2) {
        self.0.borrow_mut().column = position.x;
    }

    fn print(&self, text: &str) {
        let frame = &mut *self.0.borrow_mut();
        frame.column += frame.cells.put(frame.column, text, frame.style);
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
