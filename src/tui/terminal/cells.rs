//! The screen's cells, and the fewest bytes that turn one screenful into the next.

use std::fmt::Write as _;
use std::ops::Range;

use cursive::Vec2;
use cursive::style::ConcreteStyle;
use indexmap::IndexSet;
use unicode_width::UnicodeWidthStr;

use super::backend::ColorSupport;
use super::pen::Pen;
use crate::tui::look::Area;

/// A glyph from here on is a place among the clusters, and any other is a character.
const FIRST_CLUSTER: u32 = char::MAX as u32 + 1;
const BLANK: Cell = Cell { glyph: b' ' as u32, pen: 0 };
/// A wide glyph to the left covers this cell.
const COVERED: Cell = Cell { glyph: 0, pen: 0 };
const UNKNOWN: Cell = Cell { glyph: 1, pen: 0 };
/// A terminal that takes a cluster to be wider may draw over this many cells after it.
const SPILL: usize = 3;
/// Erasing and then moving on takes about as many bytes as this many spaces.
const SHORTEST_ERASURE: usize = 9;
/// Moving past two cells or more takes this many bytes.
const SHORTEST_MOVE: usize = 4;
/// A change of fewer rows is not worth trying to shorten by scrolling.
const FEWEST_SCROLLED: usize = 4;

#[derive(Clone, Copy, PartialEq)]
struct Cell {
    glyph: u32,
    pen: u32,
}

pub struct Cells {
    size: Vec2,
    colors: ColorSupport,
    /// This is the row that is being drawn.
    drawn: Vec<Cell>,
    wanted: Vec<Cell>,
    shown: Vec<Cell>,
    /// Only these rows of `wanted` may differ from those of `shown`.
    changed: Vec<usize>,
    pens: Vec<Pen>,
    last_style: (ConcreteStyle, u32),
    clusters: IndexSet<String>,
}

/// Every update starts and ends with the plain pen.
#[derive(Default)]
struct Update {
    text: String,
    cursor: Option<Vec2>,
    pen: Pen,
}

impl Cells {
    pub fn new(size: Vec2, colors: ColorSupport) -> Self {
        let wanted = vec![BLANK; size.product()];
        let last_style = (ConcreteStyle::terminal_default(), 0);
        Self {
            size,
            colors,
            drawn: vec![BLANK; size.x],
            wanted,
            changed: Vec::from_iter(0..size.y),
            shown: vec![UNKNOWN; size.product()],
            pens: vec![Pen::default()],
            last_style,
            clusters: IndexSet::new(),
        }
    }

    /// Returns the glyph's width.
    pub fn put(&mut self, x: usize, text: &str, style: ConcreteStyle) -> usize {
        if self.last_style.0 != style {
            let pen = Pen::new(style, self.colors);
            let place = self.pens.iter().position(|known| *known == pen).unwrap_or(self.pens.len());
            if place == self.pens.len() {
                self.pens.push(pen);
            }
            self.last_style = (style, place as u32);
        }
        let pen = self.last_style.1;
        let mut characters = text.chars();
        let cell = match (characters.next(), characters.next()) {
            (Some(' '), None) if !self.pens[pen as usize].shows_on_space() => BLANK,
            (Some(only), None) => Cell { glyph: only.into(), pen },
            _ => {
                Cell { glyph: FIRST_CLUSTER + self.clusters.insert_full(text.into()).0 as u32, pen }
            }
        };
        let width = if text.len() == 1 { 1 } else { text.width() };
        if let Some([first, rest @ ..]) = self.drawn.get_mut(x..self.size.x.min(x + width)) {
            *first = cell;
            rest.fill(COVERED);
        }
        width
    }

    pub fn place_row(&mut self, y: usize) {
        let row = self.row(y);
        self.wanted[row].copy_from_slice(&self.drawn);
        self.drawn.fill(BLANK);
        self.changed.push(y);
    }

    pub fn repeat_row(&mut self, from: usize, y: usize) {
        let row = self.row(y);
        let source = self.row(from);
        self.wanted[row].copy_from_slice(&self.shown[source]);
        self.changed.push(y);
    }

    pub fn repeat_row_above(&mut self, y: usize) {
        let [above, row] = [self.row(y - 1), self.row(y)];
        self.wanted.copy_within(above, row.start);
        self.changed.push(y);
    }

    /// If the text in `scrolling` has moved, the terminal is told to move it, where that is
    /// shorter. One that has no margins can move only whole rows.
    pub fn update(&mut self, scrolling: Area, has_margins: bool) -> String {
        let mut rows = std::mem::take(&mut self.changed);
        rows.sort_unstable();
        rows.dedup();
        let shift = if rows.len() < FEWEST_SCROLLED { None } else { self.shift(scrolling) };
        let text = if let Some(by) = shift {
            // Whole rows take the other panes' text along, which may cost more than it saves.
            let unscrolled = (!has_margins).then(|| self.changes(&rows, String::new()));
            let whole_rows = Area { x: 0, width: self.size.x, ..scrolling };
            let order = self.scroll(if has_margins { scrolling } else { whole_rows }, by);
            rows = Vec::from_iter(0..self.size.y);
            let scrolled = self.changes(&rows, order);
            unscrolled.filter(|other| other.len() < scrolled.len()).unwrap_or(scrolled)
        } else {
            self.changes(&rows, String::new())
        };
        for y in rows {
            let row = self.row(y);
            self.shown[row.clone()].copy_from_slice(&self.wanted[row]);
        }
        text
    }

    /// Moves the shown cells of an area up, and returns what tells the terminal to do the same.
    fn scroll(&mut self, area: Area, by: isize) -> String {
        let mut rows = Vec::from_iter(area.y..area.y + area.height);
        if by < 0 {
            rows.reverse();
        }
        let count = by.unsigned_abs();
        for (done, &y) in rows.iter().enumerate() {
            let to = self.part(y, area);
            match rows.get(done + count) {
                Some(&from) => {
                    let from = self.part(from, area);
                    self.shown.copy_within(from, to.start);
                }
                None => self.shown[to].fill(BLANK),
            }
        }
        let top = area.y + 1;
        let bottom = area.y + area.height;
        let verb = if by > 0 { 'M' } else { 'L' };
        if area.width == self.size.x {
            return format!("\x1b[{top};{bottom}r\x1b[{top}H\x1b[{count}{verb}\x1b[r");
        }
        let left = area.x + 1;
        let right = area.x + area.width;
        let margins = format!("\x1b[?69h\x1b[{left};{right}s\x1b[{top};{bottom}r");
        format!("{margins}\x1b[{top};{left}H\x1b[{count}{verb}\x1b[r\x1b[s\x1b[?69l")
    }

    fn part(&self, y: usize, area: Area) -> Range<usize> {
        let start = self.row(y).start + area.x;
        start..start + area.width
    }

    fn row(&self, y: usize) -> Range<usize> {
        y * self.size.x..(y + 1) * self.size.x
    }

    /// Returns how many rows the area's text has most likely moved up.
    fn shift(&self, area: Area) -> Option<isize> {
        if area.x + area.width > self.size.x || area.y + area.height > self.size.y {
            return None;
        }
        let hashes = |cells: &[Cell]| -> Vec<u32> {
            let mix = |hash: u32, cell: &Cell| hash.wrapping_mul(31).wrapping_add(cell.glyph);
            let hash = |y| cells[self.part(y, area)].iter().fold(0, mix);
            (area.y..area.y + area.height).map(hash).collect()
        };
        let old = hashes(&self.shown);
        let new = hashes(&self.wanted);
        let height = area.height as isize;
        let matches = |&by: &isize| {
            (0..area.height)
                .filter(|&y| {
                    y.checked_add_signed(by).and_then(|from| old.get(from)) == Some(&new[y])
                })
                .count()
        };
        (1 - height..height).max_by_key(|by| (matches(by), -by.abs())).filter(|&by| by != 0)
    }

    fn changes(&self, rows: &[usize], text: String) -> String {
        let mut update = Update { text, ..Update::default() };
        for &y in rows {
            let old = &self.shown[self.row(y)];
            let new = &self.wanted[self.row(y)];
            let mut spilt_to = 0;
            let mut x = 0;
            while x < self.size.x {
                if old[x] == new[x] && x >= spilt_to {
                    x += 1;
                    continue;
                }
                self.bridge(&mut update, Vec2::new(x, y), new);
                let end = x + self.draw(&mut update, Vec2::new(x, y), &old[x..], &new[x..]);
                if old[x..end].iter().chain([&new[x]]).any(|cell| cell.glyph >= FIRST_CLUSTER) {
                    spilt_to = end + SPILL;
                }
                x = end;
            }
        }
        update.take_pen(Pen::default());
        update.text
    }

    /// Writes a few cells that are right already, where that is shorter than moving past them.
    fn bridge(&self, update: &mut Update, to: Vec2, row: &[Cell]) {
        let from = update.cursor.filter(|from| from.y == to.y);
        let Some(gap) = from.and_then(|from| row.get(from.x..to.x)) else { return };
        let is_one_byte = |cell: &Cell| match *cell {
            BLANK => !update.pen.shows_on_space(),
            Cell { glyph, pen } => {
                (0x20..0x7f).contains(&glyph) && self.pens[pen as usize] == update.pen
            }
        };
        if gap.len() < SHORTEST_MOVE && gap.iter().all(is_one_byte) {
            update.text.extend(gap.iter().map(|cell| char::from(cell.glyph as u8)));
            update.cursor = Some(to);
        }
    }

    /// Draws the first of the new cells, or all the blanks that they start with, and returns how
    /// many that is.
    fn draw(&self, update: &mut Update, at: Vec2, old: &[Cell], new: &[Cell]) -> usize {
        let Cell { glyph, pen } = new[0];
        if new[0] == COVERED {
            return 1;
        }
        update.move_to(at);
        let mut width = 1 + new[1..].iter().take_while(|&&cell| cell == COVERED).count();
        if new[0] == BLANK {
            let blanks = new.iter().take_while(|&&cell| cell == BLANK).count();
            width = old[..blanks].iter().rposition(|&cell| cell != BLANK).unwrap_or(0) + 1;
            if update.pen.shows_on_space() {
                update.take_pen(Pen::default());
            }
            if width >= SHORTEST_ERASURE {
                write!(update.text, "\x1b[{width}X").ok();
                return width;
            }
            update.text.extend(std::iter::repeat_n(' ', width));
        } else {
            update.take_pen(self.pens[pen as usize]);
            let Some(character) = char::from_u32(glyph) else {
                // Terminals disagree on the width of such as ⚠️, so its cells are cleared, and what
                // follows is placed anew.
                update.text.extend(std::iter::repeat_n(' ', width));
                update.cursor = None;
                update.move_to(at);
                update.text += &self.clusters[(glyph - FIRST_CLUSTER) as usize];
                update.cursor = None;
                return width;
            };
            update.text.push(character);
        }
        update.cursor = Some(at + (width, 0)).filter(|next| next.x < self.size.x);
        width
    }
}

impl Update {
    fn move_to(&mut self, to: Vec2) {
        match self
            .cursor
            .replace(to)
            .filter(|from| from.y == to.y)
            .and_then(|from| to.x.checked_sub(from.x))
        {
            Some(0) => Ok(()),
            Some(1) => write!(self.text, "\x1b[C"),
            Some(right) => write!(self.text, "\x1b[{right}C"),
            None => write!(self.text, "\x1b[{};{}H", to.y + 1, to.x + 1),
        }
        .ok();
    }

    fn take_pen(&mut self, pen: Pen) {
        if self.pen != pen {
            pen.write_after(std::mem::replace(&mut self.pen, pen), &mut self.text);
        }
    }
}

#[cfg(test)]
mod tests {
    use cursive::style::{BaseColor, Effect};
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    const AREA: Area = Area { x: 1, y: 1, width: 70, height: 14 };
    const SIZE: Vec2 = Vec2 { x: 72, y: 16 };

    fn style(kind: usize) -> ConcreteStyle {
        let mut style = ConcreteStyle::terminal_default();
        style.effects.extend([Effect::Bold, Effect::Dim, Effect::Reverse].get(kind).copied());
        style.color.front =
            if kind.is_multiple_of(2) { BaseColor::Red.dark() } else { style.color.front };
        style.color.back = if kind == 4 { BaseColor::Blue.dark() } else { style.color.back };
        style
    }

    /// Shows the lines between two bars, and holds the terminal to every cell. Returns the bytes
    /// that it took.
    fn show(
        lines: &[Vec<(&str, usize)>],
        cells: &mut Cells,
        terminal: &mut vt100::Parser,
    ) -> usize {
        let mut wanted = Vec::new();
        for (y, line) in lines.iter().enumerate().take(SIZE.y) {
            let mut x = 0;
            let mut glyphs = [("│", 1)].into_iter().chain(line.iter().copied());
            while x < SIZE.x {
                let (text, kind) = glyphs
                    .next()
                    .filter(|_| x < SIZE.x - 2)
                    .unwrap_or((if x + 1 < SIZE.x { " " } else { "│" }, 3));
                wanted.push((x, y, text, kind));
                x += cells.put(x, text, style(kind));
            }
            cells.place_row(y);
        }
        let update = cells.update(AREA, false);
        terminal.process(update.as_bytes());
        for (x, y, text, kind) in wanted {
            let cell = terminal.screen().cell(y as u16, x as u16).unwrap();
            let look = (cell.inverse(), cell.bgcolor() != vt100::Color::Default);
            assert_eq!(
                (cell.contents().trim(), look),
                (text.trim(), (kind == 2, kind == 4)),
                "at {x}, {y}"
            );
            let look = (cell.bold(), cell.dim(), cell.fgcolor() != vt100::Color::Default);
            assert!(
                text == " " || look == (kind == 0, kind == 1, kind.is_multiple_of(2)),
                "at {x}, {y}"
            );
        }
        update.len()
    }

    fn start() -> (Cells, vt100::Parser) {
        (
            Cells::new(SIZE, ColorSupport::True),
            vt100::Parser::new(16.try_into().unwrap(), 72.try_into().unwrap(), 0),
        )
    }

    #[test]
    fn the_terminal_shows_every_frame_exactly() {
        let glyph = (prop::sample::select(&["a", "b", " ", " ", "日", "e\u{301}"][..]), 0..5_usize);
        let lines = prop::collection::vec(prop::collection::vec(glyph, 0..60), 40);
        let runs = Config {
            cases: 30,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Config::default()
        };
        proptest!(runs, |(lines in lines, tops in prop::collection::vec(0..24_usize, 8))| {
            let (mut cells, mut terminal) = start();
            for top in tops {
                show(&lines[top..], &mut cells, &mut terminal);
            }
        });
    }

    #[test]
    fn the_spaces_between_words_are_written_and_not_stepped_over() {
        let (mut cells, _) = start();
        cells.update(AREA, false);
        for (x, text) in ["a", " ", "b", " ", " ", " ", " ", "c"].into_iter().enumerate() {
            cells.put(x, text, style(3));
        }
        cells.place_row(0);
        assert_eq!(cells.update(AREA, false), "\x1b[1;1Ha b\x1b[4Cc");
    }

    #[test]
    fn with_margins_only_the_pane_moves_and_its_borders_are_not_drawn_again() {
        let (mut cells, _) = start();
        let mut frame = |first: usize| {
            for y in 0..SIZE.y {
                let is_inside = (AREA.y..AREA.y + AREA.height).contains(&y);
                let letter = char::from(b'a' + (first + y) as u8).to_string();
                cells.put(0, &(y % 10).to_string(), style(3));
                cells.put(1, if is_inside { &letter } else { " " }, style(3));
                cells.put(SIZE.x - 1, "│", style(3));
                cells.place_row(y);
            }
            cells.update(AREA, true)
        };
        frame(1);
        let margins = "\x1b[?69h\x1b[2;71s\x1b[2;15r\x1b[2;2H";
        let reset = "\x1b[r\x1b[s\x1b[?69l";
        assert_eq!(frame(2), format!("{margins}\x1b[1M{reset}\x1b[15;2Hq"));
        assert_eq!(frame(0), format!("{margins}\x1b[2L{reset}\x1b[2;2Hb\x1b[3;2Hc"));
    }

    #[test]
    fn text_that_moves_by_a_row_is_not_sent_again() {
        let lines: Vec<Vec<_>> = (0..17)
            .map(|n| {
                (0..60).map(|x| (["a", "b", "c", "d", "e"][(x * n + n + x / 7) % 5], 3)).collect()
            })
            .collect();
        let (mut cells, mut terminal) = start();
        let sent = [0, 1, 0, 0].map(|top| show(&lines[top..], &mut cells, &mut terminal));
        assert!(sent[1] * 3 < sent[0] && sent[2] * 3 < sent[0] && sent[3] == 0, "{sent:?}");
    }
}
