//! The hashes of the keys that sessions have known, so that an export can mask a key which has
//! since been replaced, or whose variable is not set.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use serde_json::Value;

use super::Secrets;
use crate::config::Home;
use crate::sys::write_private;
use crate::text::{sha256, visit_strings};

/// Each key's length and hash.
pub struct KeyHashes(BTreeSet<(usize, String)>);

impl KeyHashes {
    pub fn load(home: &Home) -> Self {
        let text = fs::read_to_string(path(home)).unwrap_or_default();
        let entries = text.lines().filter_map(|line| line.split_once(' '));
        Self(
            entries
                .filter_map(|(length, hash)| Some((length.parse().ok()?, hash.into())))
                .collect(),
        )
    }

    pub fn remember(home: &Home, secrets: &Secrets) -> Result<()> {
        let Self(mut hashes) = Self::load(home);
        let known = hashes.len();
        hashes.extend(secrets.lasting().iter().map(|key| (key.len(), sha256(key))));
        if hashes.len() == known {
            return Ok(());
        }
        let lines: String =
            hashes.iter().map(|(length, hash)| format!("{length} {hash}\n")).collect();
        write_private(&path(home), lines.as_bytes())
    }

    /// Does as [`Self::recognise`], for every text in a record.
    pub fn recognise_in(&self, value: &Value, secrets: &Secrets) {
        visit_strings(value, &mut |text| self.recognise(text, secrets));
    }

    /// Adds to `secrets` the remembered keys that `text` holds.
    pub fn recognise(&self, text: &str, secrets: &Secrets) {
        let lengths: BTreeSet<usize> = self.0.iter().map(|(length, _)| *length).collect();
        for word in text.split_whitespace() {
            let after_marks = word.match_indices(|c: char| !c.is_alphanumeric());
            let starts = [0].into_iter().chain(after_marks.map(|(at, mark)| at + mark.len()));
            let candidates = starts
                .flat_map(|at| lengths.iter().filter_map(move |length| word.get(at..at + length)));
            for key in candidates.filter(|key| self.0.contains(&(key.len(), sha256(key)))) {
                secrets.add(key);
            }
        }
    }
}

fn path(home: &Home) -> PathBuf {
    home.folder().join("key-hashes")
}
