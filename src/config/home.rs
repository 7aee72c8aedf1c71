//! The user's own folder: `~/.crab`, or `$CRAB_HOME`.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::editing::set_values;
use super::model_name::ModelName;
use crate::sys::write_private;
use crate::text::sha256;

#[derive(Clone, Debug)]
pub struct Home {
    folder: PathBuf,
    /// This is the user's home folder, where other agents keep their files. The tour and trials
    /// have none.
    user: Option<PathBuf>,
}

impl Home {
    pub fn at(folder: impl Into<PathBuf>) -> Self {
        Self { folder: folder.into(), user: None }
    }

    pub fn locate() -> Result<Self> {
        let chosen = env::var_os("CRAB_HOME").filter(|path| !path.is_empty()).map(PathBuf::from);
        let folder = chosen.or_else(|| Some(env::home_dir()?.join(".crab")));
        let folder = folder.context("there is no home folder; set HOME or CRAB_HOME")?;
        Ok(Self { folder: std::path::absolute(folder)?, user: env::home_dir() })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn user_folder(&self) -> Option<&Path> {
        self.user.as_deref()
    }

    /// Returns the path with `~` for the user's home folder.
    pub fn abbreviate(&self, path: &Path) -> String {
        let inside = self.user_folder().and_then(|user| path.strip_prefix(user).ok());
        inside.map_or(path.into(), |inside| Path::new("~").join(inside)).display().to_string()
    }

    pub fn sign_in_file(&self, url: &str) -> PathBuf {
        self.folder.join(format!("oauth/{}.json", &sha256(url)[..32]))
    }

    pub fn config_file(&self) -> PathBuf {
        self.folder.join("config.toml")
    }

    pub fn layout_file(&self) -> PathBuf {
        self.folder.join("layout.json")
    }

    pub fn pricing_file(&self) -> PathBuf {
        self.folder.join("pricing.toml")
    }

    pub fn stores_folder(&self) -> PathBuf {
        self.folder.join("projects")
    }

    pub fn work_trees_folder(&self) -> PathBuf {
        self.folder().join("worktrees")
    }

    pub fn key_file(&self, provider: &str) -> PathBuf {
        self.folder.join("keys").join(provider)
    }

    pub fn store_key(&self, provider: &str, key: &str) -> Result<()> {
        write_private(&self.key_file(provider), key.trim().as_bytes())
    }

    pub fn store_default_model(&self, model: &ModelName, base_url: Option<&str>) -> Result<()> {
        let name = model.to_string();
        let url_key = ["providers", &model.provider, "base_url"];
        let mut values = vec![(&["model"][..], &*name)];
        values.extend(base_url.map(|url| (&url_key[..], url)));
        set_values(&self.config_file(), &values)
    }

    pub fn store_setting(&self, key: &str, value: &str) -> Result<()> {
        set_values(&self.config_file(), &[(&[key], value)])
    }
}
