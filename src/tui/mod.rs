//! The workbench. This is the only module that knows cursive.

mod actions;
mod appearance;
mod backend;
mod browser;
mod canvas;
mod cells;
mod clock;
mod display;
mod effect;
mod event_loop;
mod external;
mod footer;
mod highlight;
mod key;
mod keyboard;
mod keymap;
mod layout;
mod link;
mod menus;
mod overlay;
mod pace;
mod panes;
mod pen;
mod race_board;
#[cfg(test)]
mod reference;
mod session_view;
mod signals;
mod terminal;
mod theme;
mod tty;
mod widgets;
mod workbench;

use std::sync::Arc;

pub use appearance::Appearance;
pub use event_loop::run;
pub use key::Key;
pub use signals::Signals;
#[cfg(any(test, fuzzing))]
pub use tty::Decoder;
pub use tty::Tty;

use crate::config::{Config, Home};
use crate::workspace::Project;

/// Where the workbench reads stored sessions, themes and commands.
#[derive(Clone)]
pub struct Place {
    pub home: Home,
    pub project: Project,
    /// These are the settings as they were at the start.
    pub config: Arc<Config>,
}

/// What the workbench starts with.
#[derive(Default)]
pub struct Opening {
    pub prompt: Option<String>,
    /// The model that was asked for cannot be used, for this reason.
    pub problem: Option<String>,
    pub shows_sessions: bool,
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
