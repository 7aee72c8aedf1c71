//! `PROVIDER/MODEL`.

use std::fmt;
use std::str::FromStr;

use chrono::NaiveDate;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct ModelName {
    pub provider: String,
    /// The provider's own name for the model, which may hold slashes.
    pub id: String,
}

/// Another agent, whose sessions can be imported.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Serialize,
    Deserialize,
    clap::ValueEnum,
    strum::Display,
    strum::EnumString,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Peer {
    Claude,
    Codex,
}

impl Peer {
    pub const ALL: [Self; 2] = [Self::Claude, Self::Codex];

    pub fn title(self) -> &'static str {
        match self {
            Self::Claude => "Claude Code",
            Self::Codex => "Codex",
        }
    }

    /// An imported call has the other agent in place of a provider, so each row of the ledger says
    /// whose it is.
    pub fn model(self, id: &str) -> ModelName {
        ModelName { provider: format!("import:{self}"), id: id.into() }
    }

    /// Takes a model's whole name, or just its provider.
    pub fn of_model(name: &str) -> Option<Self> {
        name.strip_prefix("import:")?.split('/').next()?.parse().ok()
    }
}

impl ModelName {
    pub fn imported_from(&self) -> Option<Peer> {
        Peer::of_model(&self.provider)
    }
}

impl FromStr for ModelName {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        match name.trim().split_once('/') {
            Some((provider, id)) if !provider.is_empty() && !id.is_empty() => {
                Ok(Self { provider: provider.into(), id: id.into() })
            }
            _ => Err(format!("write the model `{name}` as PROVIDER/MODEL, such as openai/gpt-5.5")),
        }
    }
}

impl TryFrom<String> for ModelName {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        name.parse()
    }
}

impl From<ModelName> for String {
    fn from(name: ModelName) -> Self {
        name.to_string()
    }
}

impl fmt::Display for ModelName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}/{}", self.provider, self.id)
    }
}

/// The id that a dated snapshot such as `gpt-5.5-2026-04-23` is a snapshot of.
pub fn undated(id: &str) -> &str {
    let without = |(length, format)| {
        let (name, date) = id.split_at_checked(id.len().checked_sub(length)?)?;
        NaiveDate::parse_from_str(date, format).ok().map(|_| name)
    };
    [(11, "-%Y-%m-%d"), (9, "-%Y%m%d")].into_iter().find_map(without).unwrap_or(id)
}
