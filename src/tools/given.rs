//! A call's arguments, on their way from the names that a model has learned elsewhere to crab's.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use serde_json::{Map, Value};

use crate::text::{excerpt, first_few};

/// These only tell a reader what a call is for.
const REMARKS: [&str; 6] =
    ["description", "explanation", "justification", "reason", "summary", "title"];

pub struct Given {
    fields: Map<String, Value>,
}

impl Given {
    /// Models spell "no value" as null, and some write names in camel case.
    pub fn new(written: Map<String, Value>) -> Result<Self> {
        let mut given = Self { fields: Map::new() };
        for (name, value) in written {
            if !value.is_null() {
                given.add(&in_snake_case(&name), value, &name)?;
            }
        }
        Ok(given)
    }

    pub fn get(&self, name: &str) -> Option<&Value> {
        self.fields.get(name)
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.get(name)?.as_str()
    }

    pub fn take(&mut self, name: &str) -> Option<Value> {
        self.fields.shift_remove(name)
    }

    pub fn set(&mut self, name: &str, value: impl Into<Value>) {
        self.fields.insert(name.into(), value.into());
    }

    /// Fails if the argument already has another value. `written` is what the model called it.
    pub fn add(&mut self, name: &str, value: Value, written: &str) -> Result<()> {
        ensure!(
            self.get(name).is_none_or(|earlier| *earlier == value),
            "`{}` means `{name}`, which has another value; give only one",
            excerpt(written, 40)
        );
        self.set(name, value);
        Ok(())
    }

    pub fn rename(&mut self, others: &[&str], name: &str) -> Result<()> {
        for other in others {
            if let Some(value) = self.take(other) {
                self.add(name, value, other)?;
            }
        }
        Ok(())
    }

    /// For arguments that cannot change what a call does.
    pub fn pass_over(&mut self, names: &[&str]) {
        self.fields.retain(|name, _| !names.contains(&&**name));
    }

    /// Gives `path` its name. `moved_to` is where the working directory has gone, if it has.
    pub fn take_up_path(&mut self, moved_to: Option<&Path>) -> Result<()> {
        self.rename(&["file_path", "filepath", "file", "filename", "target_file"], "path")?;
        if let Some(folder) = moved_to {
            let path = self.text("path").unwrap_or_default();
            if !path.starts_with('~') {
                self.set("path", folder.join(path).to_string_lossy());
            }
        }
        Ok(())
    }

    /// A bare `timeout` is in milliseconds to some models and in seconds to others. No command is
    /// meant to have under a second, or as many milliseconds as some minutes have seconds.
    pub fn take_up_timeout(&mut self) -> Result<()> {
        self.rename(&["timeout_sec", "timeout_secs"], "timeout_seconds")?;
        for name in ["timeout", "timeout_ms"] {
            let Some(value) = self.take(name) else { continue };
            let Some(number) = number_in(&value) else { bail!("`{name}` must be a number") };
            let is_minutes = number <= 7_200.0 && number % 60.0 == 0.0 && number % 1_000.0 != 0.0;
            let is_seconds = name == "timeout" && (number < 1_000.0 || is_minutes);
            let seconds = if is_seconds { number } else { number / 1_000.0 };
            self.add("timeout_seconds", (seconds.ceil() as u64).into(), name)?;
        }
        if let Some(seconds) = self.get("timeout_seconds").and_then(number_in) {
            self.set("timeout_seconds", seconds.ceil() as u64);
        }
        Ok(())
    }

    /// `known` has the name and the JSON type of each argument that `tool` takes, and `listed`
    /// names those that the model is shown.
    pub fn finish(
        mut self,
        tool: &str,
        known: &[(&str, &str)],
        listed: usize,
    ) -> Result<Map<String, Value>> {
        let mut unknown = Vec::new();
        self.fields.retain(|name, value| {
            let kind = known.iter().find(|(known, _)| known == name).map(|(_, kind)| *kind);
            match kind {
                Some(kind) => coerce(value, kind),
                None if REMARKS.contains(&&**name) || value == "" => {}
                None => unknown.push(format!("`{}`", excerpt(name, 40))),
            }
            kind.is_some()
        });
        let names: Vec<&str> = known[..listed].iter().map(|(name, _)| *name).collect();
        ensure!(
            unknown.is_empty(),
            "{tool} does not take {}, so this did not run; it takes {}",
            first_few(&unknown, 5),
            names.join(", ")
        );
        Ok(self.fields)
    }
}

/// Some models put numbers, flags and lists in quotes, or write 30 as 30.0.
fn coerce(value: &mut Value, kind: &str) {
    if kind != "string"
        && let Some(Ok(parsed)) = value.as_str().map(str::parse)
    {
        *value = parsed;
    }
    if kind == "integer"
        && value.is_f64()
        && let Some(whole) = value.as_f64().filter(|number| number.fract() == 0.0)
    {
        *value = (whole as i64).into();
    }
}

fn number_in(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| value.as_str()?.parse().ok()).filter(|number| *number >= 0.0)
}

/// A flag such as `-A` keeps its case.
fn in_snake_case(name: &str) -> String {
    if name.starts_with('-') {
        return name.into();
    }
    let mut snake = String::new();
    let mut follows_small = false;
    for character in name.chars() {
        if character.is_ascii_uppercase() && follows_small {
            snake.push('_');
        }
        follows_small = character.is_ascii_lowercase();
        snake.push(if character == '-' { '_' } else { character.to_ascii_lowercase() });
    }
    snake
}
