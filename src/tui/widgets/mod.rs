//! Pieces that several panes share.

mod editor;
mod list_cursor;
mod paragraph;
mod picker;
mod scrollback;
mod table;

pub use editor::Editor;
pub use list_cursor::ListCursor;
pub use paragraph::Paragraph;
pub use picker::{Picker, PickerItem, best_matches};
pub use scrollback::{Scrollback, Spot};
pub use table::Table;
