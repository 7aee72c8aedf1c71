//! Puts the workbench on the terminal. cursive compares and copies all of its screen for each
//! frame, so its screen is one row, and it is given only the rows that are new.

use std::cell::RefCell;

use cursive::view::Nameable;
use cursive::views::stack_view::{Fullscreen, Transparent};
use cursive::{Cursive, CursiveRunner, Printer, Vec2, View};

use super::look::{Sketch, SketchRow};
use super::terminal::Screen;
use super::workbench::Workbench;

const ROW: &str = "row";

pub struct Display {
    screen: Screen,
    runner: CursiveRunner<Cursive>,
    shown: Sketch,
    next: RefCell<Sketch>,
}

struct RowView {
    row: SketchRow,
    width: usize,
}

impl View for RowView {
    fn required_size(&mut self, _: Vec2) -> Vec2 {
        Vec2::new(self.width, 1)
    }

    fn draw(&self, printer: &Printer) {
        self.row.print(printer);
    }
}

impl Display {
    /// It has the terminal's present size, and takes nothing to be on it yet.
    pub fn new() -> Self {
        let mut cursive = Cursive::new();
        cursive.set_theme(cursive::theme::Theme::terminal_default());
        let screen = Screen::new();
        let row = RowView { row: SketchRow::default(), width: screen.size().x }.with_name(ROW);
        // An opaque layer would fill the row with blanks, a cell at a time.
        cursive.screen_mut().add_layer(Transparent(Fullscreen(row)));
        let runner = CursiveRunner::new(cursive, Box::new(screen.clone()));
        Self { screen, runner, shown: Sketch::default(), next: RefCell::default() }
    }

    pub fn draw(&mut self, workbench: &mut Workbench) -> std::io::Result<()> {
        workbench.layout(self.screen.size());
        self.next.get_mut().start(self.screen.size());
        workbench.draw(&self.next);
        let rows = &mut self.next.get_mut().rows;
        for y in 0..rows.len() {
            let (above, [row, ..]) = rows.split_at_mut(y) else { break };
            if self.shown.rows.get(y) == Some(row) {
                continue;
            }
            if let Some(from) = self.shown.rows.iter().position(|shown| shown == row) {
                self.screen.repeat_row(from, y);
                continue;
            }
            if above.last() == Some(row) {
                self.screen.repeat_row_above(y);
                continue;
            }
            let mut swap = |view: &mut RowView| std::mem::swap(&mut view.row, row);
            self.runner.call_on_name(ROW, &mut swap);
            self.runner.refresh();
            self.runner.call_on_name(ROW, &mut swap);
            self.screen.place_row(y);
        }
        std::mem::swap(&mut self.shown, self.next.get_mut());
        self.screen.present(workbench.cursor(), workbench.scrolling_area())
    }
}
