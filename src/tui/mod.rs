//! The workbench. This is the only module that knows cursive.

mod actions;
mod appearance;
mod backend;
mod canvas;
mod display;
mod event_loop;
mod external;
mod highlight;
mod key;
mod keyboard;
mod keymap;
mod layout;
mod pace;
mod panes;
#[cfg(test)]
mod reference;
mod signals;
mod terminal;
mod theme;
mod widgets;
mod workbench;

pub use appearance::Appearance;
pub use event_loop::run;
pub use signals::Signals;

/// What the workbench starts with.
#[derive(Default)]
pub struct Opening {
    pub prompt: Option<String>,
    /// Why the model that was asked for cannot be used.
    pub problem: Option<String>,
    pub is_demo: bool,
}

pub enum Ending {
    Quit {
        parting_words: Vec<String>,
        signal: Option<u8>,
    },
    /// The user chose the tour, and comes back to this draft.
    Tour {
        draft: Option<String>,
    },
}
