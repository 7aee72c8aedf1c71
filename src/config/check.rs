//! A check as it is configured: the project's tests, its linter or its build.

use std::num::NonZeroU32;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CheckSettings {
    pub name: String,
    pub command: String,
    pub timeout_seconds: Option<NonZeroU32>,
}

impl CheckSettings {
    pub fn seconds(&self) -> u64 {
        self.timeout_seconds.map_or(600, |seconds| seconds.get().into())
    }
}
