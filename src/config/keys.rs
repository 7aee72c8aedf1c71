//! Finds API keys.

use std::env;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};

use super::home::Home;
use super::provider::Provider;
use super::user_file::UserFile;
use crate::text::excerpt;

/// A provider's key, with no `Debug` or `Display` to leak through.
#[derive(Clone)]
pub struct ApiKey {
    pub secret: String,
    pub source: String,
}

impl ApiKey {
    /// Runs the provider's key command if it has one, and fails if a needed key is missing.
    pub fn find(name: &str, provider: &Provider, home: &Home) -> Result<Option<Self>> {
        if let Some(command) = &provider.api_key_command {
            let key = Self::from_command(command);
            return key.with_context(|| format!("api_key_command of {name} failed")).map(Some);
        }
        let key = Self::at_hand(name, provider, home).next();
        if key.is_none() && provider.needs_key() {
            let variables = provider.api_key_env.join(" or ");
            bail!(
                "no API key for {name}; set {variables}, or enter one on the connect screen \
                 (/connect)"
            );
        }
        Ok(key)
    }

    /// The keys that can be had without running anything, the preferred one first.
    pub fn at_hand(name: &str, provider: &Provider, home: &Home) -> impl Iterator<Item = Self> {
        let variables =
            provider.api_key_env.iter().filter_map(|v| Some((env::var(v).ok()?, v.clone())));
        let stored = UserFile::read(&home.key_file(name)).ok().flatten();
        variables
            .chain(stored.map(|file| (file.text, file.name)))
            .map(|(secret, source)| Self { secret: secret.trim().into(), source })
            .filter(|key| !key.secret.is_empty())
    }

    fn from_command(command: &str) -> Result<Self> {
        let output = Command::new("sh").args(["-c", command]).stdin(Stdio::null()).output()?;
        let complaint = excerpt(&String::from_utf8_lossy(&output.stderr), 200);
        ensure!(output.status.success(), "{} {complaint}", output.status);
        // Password managers print notes after the first line.
        let printed = String::from_utf8_lossy(&output.stdout);
        let secret = printed.trim().lines().next().context("it printed nothing")?.trim().into();
        Ok(Self { secret, source: "api_key_command".into() })
    }
}
