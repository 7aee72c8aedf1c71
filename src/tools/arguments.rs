//! Describes a tool's arguments to the model, and reads those that it sends.

use anyhow::{Context, Result, anyhow, bail};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::Tool;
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
    ToolSpec { name: name.into(), description: description.into(), parameters, is_free_text: false }
}

/// Returns a call of another tool, as a part of `whole`.
pub fn call_of(tool: &dyn Tool, arguments: &Value, whole: &ToolCall) -> ToolCall {
    let name = tool.facts().name.into();
    ToolCall { id: whole.id.clone(), name, arguments: arguments.to_string(), opaque: Value::Null }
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

pub fn parse<T: DeserializeOwned>(call: &ToolCall) -> Result<T> {
    let mut fields = fields(call)?;
    fields.retain(|_, value| !value.is_null());
    serde_json::from_value(fields.into())
        .with_context(|| format!("wrong arguments for {}", call.name))
}
