//! A small text file that a user writes, with errors that point at its lines.

use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use serde::de::DeserializeOwned;
use toml::de::{DeTable, Deserializer};

use crate::text::figures;

pub struct UserFile {
    pub name: String,
    pub text: String,
    /// Some of its bytes are not UTF-8, and have become U+FFFD in `text`.
    is_garbled: bool,
}

impl UserFile {
    pub const MAX_BYTES: u64 = 1_000_000;

    pub fn embedded(name: &str, text: &str) -> Self {
        Self { name: name.into(), text: text.into(), is_garbled: false }
    }

    /// `None` if there is no such file.
    pub fn read(path: &Path) -> Result<Option<Self>> {
        Self::read_up_to(path, Self::MAX_BYTES)
    }

    pub fn read_up_to(path: &Path, most_bytes: u64) -> Result<Option<Self>> {
        let name = path.display().to_string();
        if !path.exists() {
            return Ok(None);
        }
        ensure!(path.is_file(), "{name} is not a regular file");
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(most_bytes + 1).read_to_end(&mut bytes))
            .with_context(|| format!("cannot read {name}"))?;
        ensure!(
            bytes.len() as u64 <= most_bytes,
            "{name} is over the limit of {}",
            figures::size(most_bytes)
        );
        let (text, _, is_garbled) = encoding_rs::UTF_8.decode(&bytes);
        Ok(Some(Self { name, text: text.into_owned(), is_garbled }))
    }

    pub fn encoding_warning(&self) -> Option<String> {
        let first = self.text.find(char::REPLACEMENT_CHARACTER).filter(|_| self.is_garbled)?;
        Some(
            self.locate(
                first,
                "this is not UTF-8, so its letters are garbled; save the file as UTF-8",
            ),
        )
    }

    /// An empty file, as `touch` leaves it, has no settings.
    pub fn parse_json<T: DeserializeOwned>(&self) -> Result<T> {
        let text = if self.text.trim().is_empty() { "{}" } else { &self.text };
        serde_json::from_str(text).map_err(|error| anyhow!("{}: {error}", self.name))
    }

    pub fn parse_toml<T: DeserializeOwned>(&self) -> Result<T> {
        self.parse_toml_without(&[])
    }

    /// As if these top-level keys were not there.
    pub fn parse_toml_without<T: DeserializeOwned>(&self, keys: &[&str]) -> Result<T> {
        let parsed = DeTable::parse(&self.text).and_then(|mut table| {
            for &key in keys.iter() {
                table.get_mut().remove(key);
            }
            T::deserialize(Deserializer::from(table))
        });
        parsed.map_err(|error| self.toml_error(&error))
    }

    pub fn toml_error(&self, error: &toml::de::Error) -> anyhow::Error {
        anyhow!(self.locate(error.span().map_or(0, |span| span.start), error.message()))
    }

    /// `message`, led by the file and line of the byte at `offset`.
    pub fn locate(&self, offset: usize, message: impl Display) -> String {
        let line = self.text.bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1;
        format!("{}, line {line}: {message}", self.name)
    }
}
