//! The workbench inside cursive, and cursive on crab's backend.

use cursive::view::Nameable;
use cursive::views::stack_view::{Fullscreen, Transparent};
use cursive::{Cursive, CursiveRunner};

use super::terminal::Screen;
use super::workbench::Workbench;

const WORKBENCH: &str = "workbench";

pub struct Display {
    screen: Screen,
    runner: CursiveRunner<Cursive>,
}

impl Display {
    pub fn new(workbench: Workbench) -> Self {
        let mut cursive = Cursive::new();
        cursive.set_theme(cursive::theme::Theme::terminal_default());
        // An opaque layer would clear the screen a cell at a time, which is half of a frame's cost.
        cursive.screen_mut().add_layer(Transparent(Fullscreen(workbench.with_name(WORKBENCH))));
        Self::showing(cursive)
    }

    fn showing(cursive: Cursive) -> Self {
        let screen = Screen::new();
        Self { runner: CursiveRunner::new(cursive, Box::new(screen.clone())), screen }
    }

    /// Only a new runner forgets what it believes the terminal shows.
    pub fn start_afresh(&mut self) {
        *self = Self::showing(std::mem::take(&mut *self.runner));
    }

    pub fn with<T>(&mut self, act: impl FnOnce(&mut Workbench) -> T) -> T {
        self.runner.call_on_name(WORKBENCH, act).expect("the workbench is the only layer")
    }

    pub fn draw(&mut self) -> std::io::Result<()> {
        self.runner.refresh();
        let (cursor, scrolling) =
            self.with(|workbench| (workbench.cursor(), workbench.scrolling_area()));
        self.screen.present(cursor, scrolling)
    }
}
