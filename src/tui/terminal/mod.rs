//! The driver: it takes the terminal over, reads it, and writes frames to it.

pub mod abilities;
mod backend;
mod cells;
pub mod external;
mod pace;
mod pen;
mod signals;
mod takeover;
mod tty;

pub use backend::{ColorSupport, Screen};
pub use pace::{Pace, sleep_until};
pub use signals::{HANG_UP, Signals};
pub use takeover::{BUG_REPORTS, PANICKED, Terminal};
#[cfg(any(test, fuzzing))]
pub use tty::Decoder;
pub use tty::Tty;
