//! A change to files as data: texts, their differences, a review, and the marks on it. It does no
//! I/O.

mod diff;
mod finding;
mod location;
mod marks;
mod overlay;
mod problems;
mod review;
#[cfg(test)]
mod review_tests;
mod text;

pub use diff::{Block, apply, blocks, carry, merge, touching};
pub use finding::Finding;
pub use location::{Location, Zone};
pub use marks::{FileMarks, Marks};
pub use overlay::LaidFile;
pub use problems::Problem;
pub use review::{Comment, Destination, FileReview, Hunk, Hunks, Review};
pub use text::{Text, Version, is_binary};
