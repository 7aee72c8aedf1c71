//! The user's project on disk: its paths, its files, the changes proposed to them and their past.

mod agents;
mod attachments;
pub mod checkpoints;
mod commands;
pub mod diff;
pub mod files;
mod front_matter;
mod git;
mod instructions;
mod location;
mod marks;
mod project;
mod review;
#[cfg(test)]
mod review_tests;
mod skills;
mod store;
pub mod task;
mod text;
mod walk;

pub use agents::{NamedAgent, named_agents};
pub use attachments::Attachments;
pub use commands::{CustomCommand, as_command, custom_commands};
pub use git::Repository;
pub use instructions::{Instructions, instruction_files, instructions};
pub use location::{Location, Zone, with_home};
pub use marks::{FileMarks, Marks};
pub use project::{Project, WorkTree};
pub use review::{Comment, FileReview, Hunk, Review};
pub use skills::{Skill, skill_files, skill_folders, skills};
pub use store::{Part, Store};
pub use task::Task;
pub use text::{Text, Version};
pub use walk::walk;
