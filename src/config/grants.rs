//! What the user has decided about one project. It is kept outside the project, which cannot forge it.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{Home, Rules, UserFile, write_private};
use crate::message::sha256;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Grants {
    /// Only for whoever reads the file.
    project: String,
    pub permissions: Rules,
    /// By the name of a settings file in the project.
    pub trust: BTreeMap<String, Trust>,
}

/// An answer, which holds for as long as the file has this content.
#[derive(Serialize, Deserialize)]
pub struct Trust {
    pub sha256: String,
    pub is_trusted: bool,
}

impl Grants {
    pub fn load(home: &Home, root: &Path) -> Result<Self> {
        UserFile::read(&path(home, root))?.map_or(Ok(Self::default()), |file| file.parse_toml())
    }

    pub fn change(home: &Home, root: &Path, change: impl FnOnce(&mut Self)) -> Result<()> {
        let mut grants = Self { project: root.display().to_string(), ..Self::load(home, root)? };
        change(&mut grants);
        write_private(&path(home, root), toml::to_string_pretty(&grants)?.as_bytes())
    }
}

fn path(home: &Home, root: &Path) -> PathBuf {
    home.folder().join(format!("grants/{}.toml", &sha256(root.as_os_str().as_bytes())[..32]))
}
