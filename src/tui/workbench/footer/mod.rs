//! The last two rows of the screen.

pub mod hints;
pub mod status;
