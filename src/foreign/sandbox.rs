//! The `sandbox` object of Claude Code's settings.

use serde_json::{Map, Value};

use super::rules::{Anchor, rule};
use crate::config::{Rule, RuleEffect, SandboxSettings};

/// One thing that it asks for.
#[derive(Clone, Debug, PartialEq)]
pub enum SandboxSetting {
    Enabled(bool),
    MustBeThere,
    StillAsks,
    RefusesUnconfined,
    Excluded(Rule),
    Readable(String),
    Writable(String),
    Hidden(Rule),
    Shielded(Rule),
    Host(RuleEffect, Rule),
}

/// What was taken, and each key that was not, with the reason.
#[derive(Default)]
pub struct SandboxReader {
    pub settings: Vec<SandboxSetting>,
    pub left_out: Vec<(String, String)>,
}

impl SandboxReader {
    pub fn read(object: Map<String, Value>, anchor: &Anchor) -> Self {
        let mut reader = Self::default();
        for (key, value) in object {
            match value {
                Value::Object(inner) if matches!(&*key, "network" | "filesystem") => {
                    for (inner_key, value) in inner {
                        reader.take(&format!("{key}.{inner_key}"), value, anchor);
                    }
                }
                value => reader.take(&key, value, anchor),
            }
        }
        // Whether it must be there can be said only of one that is enabled.
        reader.settings.sort_by_key(|it| *it == SandboxSetting::MustBeThere);
        reader
    }

    fn take(&mut self, key: &str, value: Value, anchor: &Anchor) {
        let setting = match (key, value) {
            ("enabled", Value::Bool(is_on)) => SandboxSetting::Enabled(is_on),
            ("failIfUnavailable", Value::Bool(true)) => SandboxSetting::MustBeThere,
            ("autoAllowBashIfSandboxed", Value::Bool(false)) => SandboxSetting::StillAsks,
            ("allowUnsandboxedCommands", Value::Bool(false)) => SandboxSetting::RefusesUnconfined,
            // crab does what these ask in any case.
            ("failIfUnavailable" | "autoAllowBashIfSandboxed", Value::Bool(_))
            | ("allowUnsandboxedCommands" | "network.allowLocalBinding", Value::Bool(_))
            | (_, Value::Null) => return,
            (_, Value::Array(items)) => {
                for item in items {
                    self.take(key, item, anchor);
                }
                return;
            }
            (_, value) => match value.as_str().map(|text| listed(key, text, anchor)) {
                Some(Ok(setting)) => setting,
                Some(Err(why)) => {
                    return self.left_out.push((format!("sandbox.{key} {value}"), why));
                }
                None => return self.left_out.push((format!("sandbox.{key}"), NO_SUCH.into())),
            },
        };
        self.settings.push(setting);
    }
}

const NO_SUCH: &str = "crab's sandbox has no such setting";

fn listed(key: &str, text: &str, anchor: &Anchor) -> Result<SandboxSetting, String> {
    // Unlike in its rules, one slash starts from the disk's root.
    let path = match text.strip_prefix("//") {
        Some(rest) => format!("/{rest}"),
        None if text.starts_with(['/', '~']) => text.into(),
        None => anchor.of_file.join(text).display().to_string(),
    };
    let folder = || match path.trim_end_matches("/**") {
        plain if plain.contains(['*', '?']) => Err("only a whole file or folder can be opened"),
        plain => Ok(plain.to_string()),
    };
    let host = |effect| Ok(SandboxSetting::Host(effect, format!("fetch({text})").parse()?));
    match key {
        "excludedCommands" => {
            let rest = if text.ends_with('*') { "" } else { " *" };
            rule(&format!("Bash({text}{rest})"), RuleEffect::Allow, anchor)
                .map(SandboxSetting::Excluded)
        }
        "network.allowedDomains" => host(RuleEffect::Allow),
        "network.deniedDomains" => host(RuleEffect::Deny),
        "network.allowUnixSockets" | "filesystem.allowWrite" => {
            Ok(SandboxSetting::Writable(folder()?))
        }
        "filesystem.allowRead" => Ok(SandboxSetting::Readable(folder()?)),
        // All of the home folder but the project and its toolchains is closed in any case.
        "filesystem.denyRead" if matches!(path.trim_end_matches(['/', '*']), "~") => {
            Err("crab's sandbox always closes the home folder".into())
        }
        "filesystem.denyRead" => format!("read({path})").parse().map(SandboxSetting::Hidden),
        "filesystem.denyWrite" => format!("edit({path})").parse().map(SandboxSetting::Shielded),
        _ => Err(NO_SUCH.into()),
    }
}

impl SandboxSetting {
    /// Only what limits commands further can do without trust. Enabling it does not: in `edits`
    /// mode that lets a script's commands run unasked.
    pub fn needs_trust(&self) -> bool {
        !matches!(
            self,
            Self::StillAsks
                | Self::RefusesUnconfined
                | Self::Hidden(_)
                | Self::Shielded(_)
                | Self::Host(RuleEffect::Deny, _)
        )
    }

    pub fn describe(&self) -> String {
        match self {
            Self::Enabled(true) => "the sandbox, in every mode".into(),
            Self::Enabled(false) => "turning off the sandbox".into(),
            Self::MustBeThere => "not starting without the sandbox".into(),
            Self::StillAsks => "asking about confined commands too".into(),
            Self::RefusesUnconfined => "letting no command out of the sandbox".into(),
            Self::Excluded(rule) => format!("running {rule} outside the sandbox"),
            Self::Readable(path) => format!("letting commands read {path}"),
            Self::Writable(path) => format!("letting commands change {path}"),
            Self::Hidden(rule) | Self::Shielded(rule) => format!("keeping commands from {rule}"),
            Self::Host(effect, rule) => format!("{effect} {rule}"),
        }
    }

    /// A host's rule is no part of these settings, and is left to the caller.
    pub fn apply(self, settings: &mut SandboxSettings) {
        match self {
            Self::Enabled(is_on) => {
                settings.may_be_missing |= settings.enabled.is_none();
                settings.enabled = Some(is_on);
            }
            Self::MustBeThere => settings.may_be_missing = false,
            Self::StillAsks => settings.still_asks = true,
            Self::RefusesUnconfined => settings.refuses_unconfined = true,
            Self::Excluded(rule) => settings.excluded.push(rule),
            Self::Readable(path) => settings.readable.push(path),
            Self::Writable(path) => settings.writable.push(path),
            Self::Hidden(rule) => settings.hidden.push(rule),
            Self::Shielded(rule) => settings.shielded.push(rule),
            Self::Host(..) => {}
        }
    }
}
