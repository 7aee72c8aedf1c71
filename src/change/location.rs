//! Where a file is.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Location {
    /// Absolute, with every link followed.
    #[serde(serialize_with = "path_as_bytes", deserialize_with = "path_from_bytes")]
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

/// serde refuses a path that is not UTF-8, and a file may well have such a name.
fn path_as_bytes<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    path.as_os_str().serialize(serializer)
}

fn path_from_bytes<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PathBuf, D::Error> {
    OsString::deserialize(deserializer).map(PathBuf::from)
}

