//! The `[sandbox]` table, and what other agents' settings add to it.

use std::num::NonZeroU16;

use serde::Deserialize;

use super::rule::Rule;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(
    default,
    deny_unknown_fields,
    expecting = "a table: write [sandbox], and enabled = true or false below it"
)]
pub struct SandboxSettings {
    /// `true` forces the sandbox, as `--sandbox` does. `false` turns it off, so that commands ask.
    /// Default: on in the workbench and in editors, except in `auto` mode.
    pub enabled: Option<bool>,
    /// Give commands this machine's own network. Default: `false`.
    pub network: bool,
    /// Folders, files and sockets that commands may write to, besides the project and the temporary
    /// folders. Default: none.
    pub writable: Vec<String>,
    /// More folders and files that commands may read. Default: none.
    pub readable: Vec<String>,
    /// Ports of this machine that commands may reach. Default: none.
    pub ports: Vec<NonZeroU16>,
    /// It is enabled by a setting that does not insist on it, so crab starts even without one.
    #[serde(skip)]
    pub may_be_missing: bool,
    /// A confined command is asked about as any other.
    #[serde(skip)]
    pub still_asks: bool,
    /// The model cannot ask to have a command run unconfined.
    #[serde(skip)]
    pub refuses_unconfined: bool,
    /// A line with one of these commands runs unconfined, and is judged like that.
    #[serde(skip)]
    pub excluded: Vec<Rule>,
    /// These are closed to commands, wherever they lie.
    #[serde(skip)]
    pub hidden: Vec<Rule>,
    /// Commands cannot change these.
    #[serde(skip)]
    pub shielded: Vec<Rule>,
}

impl SandboxSettings {
    pub fn force(&mut self) {
        self.enabled = Some(true);
        self.may_be_missing = false;
    }

    /// Says whether commands are confined in every mode, and with nobody there too.
    pub fn is_forced(&self) -> bool {
        self.enabled == Some(true)
    }
}
