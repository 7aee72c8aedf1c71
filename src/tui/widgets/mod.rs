//! Pieces that several panes share.

mod editor;
mod paragraph;
mod picker;
mod scrollback;
mod selection;

pub use editor::Editor;
pub use paragraph::Paragraph;
pub use picker::{Item, Picker, best_matches};
pub use scrollback::{Scrollback, Spot};
pub use selection::Selection;
