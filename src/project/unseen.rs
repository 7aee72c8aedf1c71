//! Marks a session that has gone on without a terminal, until a workbench has shown it.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{Project, Store};
use crate::sys::write_private;

const FOLDER: &str = "unseen";

#[derive(Serialize, Deserialize)]
pub struct Unseen {
    /// This is the project's main work tree.
    #[serde(with = "crate::text::encoded_path")]
    pub root: PathBuf,
    /// The user has typed these in the session, and has not sent them.
    pub texts: Vec<String>,
}

impl Unseen {
    /// The texts must have been masked.
    pub fn mark(project: &Project, session: &str, texts: Vec<String>) -> Result<()> {
        let unseen = Self { root: project.main_root.clone(), texts };
        write_private(&file_of(&project.store, session), &serde_json::to_vec(&unseen)?)
    }

    /// Removes a session's mark, and returns its texts.
    pub fn take(store: &Store, session: &str) -> Vec<String> {
        let Some(unseen) = Self::read(store, session) else { return Vec::new() };
        fs::remove_file(file_of(store, session)).ok();
        unseen.texts
    }

    /// Each comes with its session's id.
    pub fn all(store: &Store) -> Vec<(String, Self)> {
        let mut all = Vec::new();
        for file in fs::read_dir(store.folder().join(FOLDER)).into_iter().flatten().flatten() {
            if let Some(session) = file.file_name().to_str().and_then(|it| it.strip_suffix(".json"))
                && let Some(unseen) = Self::read(store, session)
            {
                all.push((session.into(), unseen));
            }
        }
        all
    }

    fn read(store: &Store, session: &str) -> Option<Self> {
        serde_json::from_slice(&fs::read(file_of(store, session)).ok()?).ok()
    }
}

fn file_of(store: &Store, session: &str) -> PathBuf {
    store.folder().join(FOLDER).join(format!("{session}.json"))
}
