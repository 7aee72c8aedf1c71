//! Where a file is.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Location {
    /// Absolute, with every link followed.
    #[serde(with = "crate::text::encoded_path")]
    pub path: PathBuf,
    /// Relative to the working directory, if it lies inside.
    pub shown: String,
    pub zone: Zone,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Zone {
    Project,
    /// git's, crab's and other agents' own files, through which an edit could grant itself more.
    Control,
    Outside,
}
