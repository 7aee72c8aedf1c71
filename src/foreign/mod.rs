//! All that crab knows of other agents' files. It translates them into crab's own types, and says
//! in the inventory what it cannot.

mod folders;
pub mod hook_dialect;
mod hooks;
mod rules;
mod sandbox;
mod servers;
mod settings;
#[cfg(test)]
mod tests;
mod tools;
pub mod transcripts;

use anyhow::Result;

use crate::config::Config;
pub use folders::{CONTROL_WORDS, Folders, SESSION_VARIABLE, is_settings_file, with_folders};
pub use rules::{Anchor, rule};
pub use tools::{our_tool_name, respelt_tool_name};

/// Adds other agents' rules, hooks and servers. What crab's own settings say comes first. It fails
/// if a rule that forbids something cannot be made to bind.
pub fn add_settings(config: &mut Config, folders: &Folders) -> Result<()> {
    let disabled_servers = settings::add(config, folders)?;
    servers::add(config, folders, &disabled_servers);
    for (path, owner, why) in folders.unused() {
        config.inventory.leave_out(&folders.name_of(&path, owner), "all of it", why);
    }
    Ok(())
}
