//! A check as it is configured: the project's tests, its linter or its build.

use std::num::NonZeroU32;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CheckSettings {
    /// What to call it. Required.
    pub name: String,
    /// A line for bash, run at the project's root. It passes by exiting with 0. Required.
    pub command: String,
    /// How long it may take. Default: `600`.
    pub timeout_seconds: Option<NonZeroU32>,
}

impl CheckSettings {
    pub fn seconds(&self) -> u64 {
        self.timeout_seconds.map_or(600, |seconds| seconds.get().into())
    }
}
