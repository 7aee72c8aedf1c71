//! Describes a tool's arguments to the model, and reads those that it sends.

use anyhow::{Context, Result, anyhow, bail};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use crate::message::{ToolCall, ToolSpec};

const MAX_QUOTED_ARGUMENTS: usize = 4_000;

/// `parameters` are names and JSON types; a name that ends in `?` is optional.
pub fn spec(name: &str, description: impl Into<String>, parameters: &[(&str, &str)]) -> ToolSpec {
    let properties =
        parameters.iter().map(|(name, kind)| (name.trim_end_matches('?'), json!({"type": kind})));
    let required = parameters.iter().map(|(name, _)| *name).filter(|name| !name.ends_with('?'));
    let parameters = json!({
        "type": "object",
        "properties": Value::from_iter(properties),
        "required": Value::from_iter(required),
    });
    ToolSpec { name: name.into(), description: description.into(), parameters }
}

pub fn fields(call: &ToolCall) -> Result<Map<String, Value>> {
    let raw = || {
        let end = call.arguments.floor_char_boundary(MAX_QUOTED_ARGUMENTS);
        format!("{}{}", &call.arguments[..end], if end < call.arguments.len() { "…" } else { "" })
    };
    let value = call.parse_arguments().map_err(|error| {
        anyhow!(
            "the arguments are not valid JSON ({error}); send the call again. You sent:\n{}",
            raw()
        )
    })?;
    let Value::Object(fields) = value else {
        bail!("the arguments must be an object. You sent:\n{}", raw())
    };
    Ok(fields)
}

pub fn parse<T: DeserializeOwned>(call: &ToolCall, spec: &ToolSpec) -> Result<T> {
    let mut fields = fields(call)?;
    // Models spell "no value" as null, and some put numbers and flags in quotes.
    fields.retain(|_, value| !value.is_null());
    for (name, value) in &mut fields {
        let kind = spec.parameters["properties"][name]["type"].as_str();
        if matches!(kind, Some("integer" | "boolean"))
            && let Some(text) = value.as_str()
        {
            *value = text.parse().unwrap_or_else(|_| value.clone());
        }
    }
    serde_json::from_value(fields.into())
        .with_context(|| format!("wrong arguments for {}", call.name))
}
