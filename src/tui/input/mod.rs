//! From keys to actions.

mod actions;
pub mod clock;
#[cfg(test)]
mod encodings;
mod key;
mod keyboard;
mod keymap;
#[cfg(test)]
mod reference;

pub use actions::Action;
pub use key::{Key, spell};
pub use keyboard::{Input, Intent, Keyboard};
pub use keymap::{KEYMAPS, Keymap, Meaning, Scope};
