//! The user's own folder: `~/.crab`, or `$CRAB_HOME`.

use std::env;
use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use toml_edit::DocumentMut;

use super::{ModelName, UserFile, write_private};
use crate::message::sha256;

#[derive(Clone, Debug)]
pub struct Home(PathBuf);

impl Home {
    pub fn at(folder: impl Into<PathBuf>) -> Self {
        Self(folder.into())
    }

    pub fn locate() -> Result<Self> {
        let chosen = env::var_os("CRAB_HOME").filter(|path| !path.is_empty()).map(PathBuf::from);
        let folder = chosen.or_else(|| Some(env::home_dir()?.join(".crab")));
        let folder = folder.context("there is no home folder; set HOME or CRAB_HOME")?;
        Ok(Self(std::path::absolute(folder)?))
    }

    pub fn folder(&self) -> &Path {
        &self.0
    }

    pub fn config_file(&self) -> PathBuf {
        self.0.join("config.toml")
    }

    pub fn pricing_file(&self) -> PathBuf {
        self.0.join("pricing.toml")
    }

    pub fn key_file(&self, provider: &str) -> PathBuf {
        self.0.join("keys").join(provider)
    }

    pub fn store_key(&self, provider: &str, key: &str) -> Result<()> {
        write_private(&self.key_file(provider), key.trim().as_bytes())
    }

    pub fn store_default_model(&self, model: &ModelName, base_url: Option<&str>) -> Result<()> {
        edit_toml(&self.config_file(), |document| {
            document["model"] = toml_edit::value(model.to_string());
            if let Some(base_url) = base_url {
                let providers = document.entry("providers").or_insert(toml_edit::table());
                ensure!(providers.is_table_like(), "`providers` is not a table");
                providers[&model.provider]["base_url"] = toml_edit::value(base_url);
            }
            Ok(())
        })
    }

    pub fn store_setting(&self, key: &str, value: &str) -> Result<()> {
        edit_toml(&self.config_file(), |document| {
            document[key] = toml_edit::value(value);
            Ok(())
        })
    }

    /// Notes a project for `crab metrics --all`. A file each, so that writers need no lock.
    pub fn register_project(&self, root: &Path) -> Result<()> {
        let root = root.as_os_str().as_bytes();
        let entry = self.0.join("projects").join(&sha256(root)[..16]);
        if entry.exists() { Ok(()) } else { write_private(&entry, root) }
    }

    pub fn registered_projects(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.0.join("projects")).into_iter().flatten().flatten();
        let roots = entries.filter_map(|entry| fs::read(entry.path()).ok());
        let mut roots: Vec<PathBuf> = roots.map(|root| OsString::from_vec(root).into()).collect();
        roots.sort();
        roots
    }
}

/// Keeps the rest of the file as the user wrote it.
fn edit_toml(path: &Path, edit: impl FnOnce(&mut DocumentMut) -> Result<()>) -> Result<()> {
    let text = UserFile::read(path)?.map(|file| file.text).unwrap_or_default();
    let failure = || format!("cannot update {}", path.display());
    let mut document: DocumentMut = text.parse().with_context(failure)?;
    edit(&mut document).with_context(failure)?;
    write_private(&path.canonicalize().unwrap_or(path.into()), document.to_string().as_bytes())
}
