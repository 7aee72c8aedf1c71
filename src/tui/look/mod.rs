//! How things look and where they go.

mod appearance;
mod canvas;
mod highlight;
mod layout;
mod sketch;
mod theme;

pub use appearance::{Appearance, AppearanceKind, EXTENDS};
pub use canvas::{Canvas, Span};
pub use highlight::{Highlighter, Highlights, TIME_LIMIT, code_marks, streaming_marks};
pub use layout::{Area, Layout, Needs, Pane};
pub use sketch::{Sketch, SketchRow};
pub use theme::{Role, THEMES};
