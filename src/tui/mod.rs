//! The workbench. This is the only module that knows cursive.

mod browser;
mod commands;
mod display;
mod effect;
mod event_loop;
mod input;
mod leaving;
mod look;
mod overlay;
mod prompt;
mod session;
mod terminal;
mod widgets;
mod workbench;

use std::sync::Arc;

use futures::future::BoxFuture;

use crate::config::{Config, Home};
use crate::project::Project;
use crate::protocol::SessionId;
pub use event_loop::run;
pub use input::{Key, Keymap};
pub use look::Appearance;
#[cfg(any(test, fuzzing))]
pub use terminal::Decoder;
pub use terminal::{Signals, Tty};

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
    /// Another crab has this session open, and the workbench goes straight to it.
    pub joins: Option<SessionId>,
    pub is_demo: bool,
}

pub enum Ending {
    Quit {
        parting_words: Vec<String>,
        signal: Option<u8>,
    },
    /// The work goes on without the workbench, until `hosts` ends.
    Detached {
        parting_words: Vec<String>,
        signal: Option<u8>,
        hosts: BoxFuture<'static, ()>,
    },
    /// The user chose the tour, and comes back to this draft.
    Tour {
        draft: Option<String>,
    },
}
