//! The user's project on disk: its paths, its files, the changes proposed to them and their past.

mod attachments;
pub mod checkpoints;
mod crab_folder;
pub mod diff;
pub mod files;
mod generated;
pub mod git;
#[cfg(test)]
mod invariants;
mod location;
mod marks;
mod problems;
mod project;
mod review;
#[cfg(test)]
mod review_tests;
pub mod secret_files;
pub mod setup;
mod site;
mod stamp;
mod store;
pub mod task;
mod text;
mod walk;
pub mod work_tree;

pub use attachments::Attachments;
pub use crab_folder::WAY_THROUGH_GIT;
pub use git::Repository;
pub use location::{Location, Zone, with_home};
pub use marks::{FileMarks, Marks};
pub use problems::Problem;
pub use project::Project;
pub use review::{Comment, FileReview, Hunk, Hunks, Review};
pub use secret_files::SecretFiles;
pub use setup::{CustomCommand, NamedAgent, Survey, as_command};
pub use site::Site;
pub use store::{Part, Store};
pub use task::Task;
pub use text::{Text, Version};
pub use walk::{is_ignored, is_tracked, walk};
pub use work_tree::WorkTree;
