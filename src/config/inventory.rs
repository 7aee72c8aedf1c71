//! The account of a user's set-up: each file that was found, what was taken from it, and what was
//! not.

use std::fmt::Display;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Inventory {
    pub files: IndexMap<String, Findings>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Findings {
    pub taken: Vec<String>,
    /// These are sound as they are written, and crab has no use for them. Each says why.
    pub left_out: Vec<String>,
    /// The user can mend these. Each names its file.
    pub faults: Vec<String>,
}

impl Inventory {
    pub fn take(&mut self, file: &str, what: impl Display) {
        self.of(file).taken.push(what.to_string());
    }

    pub fn leave_out(&mut self, file: &str, what: impl Display, why: impl Display) {
        self.of(file).left_out.push(format!("{what}: {why}"));
    }

    pub fn fault(&mut self, file: &str, message: impl Display) {
        let faults = &mut self.of(file).faults;
        let message = message.to_string();
        if !faults.contains(&message) {
            faults.push(message);
        }
    }

    /// Lists the file even if nothing else is said of it.
    pub fn of(&mut self, file: &str) -> &mut Findings {
        self.files.entry(file.into()).or_default()
    }
}
