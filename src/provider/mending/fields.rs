//! Finds the optional field that a refusal names, and takes it out of a body.

use serde_json::Value;

use crate::config::Wire;
use crate::provider::refusals::{Objection, REFUSALS, search};
use crate::provider::request::Shape;

/// The paths of the optional fields that the refusal names most exactly.
pub fn named(objection: &Objection, shape: &Shape, body: &Value) -> Vec<String> {
    let mut paths = REFUSALS.optional.clone();
    for (name, value) in
        shape.dialect.fields.iter().filter(|(name, _)| !REFUSALS.required.contains(name))
    {
        // An object is no use without its type, so it goes as a whole.
        let inner = value
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(key, _)| *key != "type" && *key != "budget_tokens");
        paths.extend(inner.map(|(key, _)| format!("{name}.{key}")).chain([name.clone()]));
    }
    paths.retain(|path| {
        !(shape.wire == Wire::Anthropic && path == "max_tokens") && is_in(body, path)
    });
    paths.sort();
    paths.dedup();
    let best = paths.iter().map(|path| likeness(objection, path)).max().flatten();
    paths.retain(|path| best.is_some() && likeness(objection, path) == best);
    paths
}

/// Also removes an object that this leaves empty.
pub fn remove(value: &mut Value, path: &str) {
    match (value, path.split_once('.')) {
        (Value::Array(items), Some(("*", rest))) => {
            for item in items.iter_mut() {
                remove(item, rest);
            }
        }
        (Value::Object(fields), Some((name, rest))) => {
            if let Some(inner) = fields.get_mut(name) {
                remove(inner, rest);
            }
            fields.retain(|key, inner| {
                key != name || inner.as_object().is_none_or(|inner| !inner.is_empty())
            });
        }
        (Value::Object(fields), None) => _ = fields.shift_remove(path),
        _ => {}
    }
}

fn is_in(value: &Value, path: &str) -> bool {
    match (value, path.split_once('.')) {
        (Value::Array(items), Some(("*", rest))) => items.iter().any(|item| is_in(item, rest)),
        (_, Some((name, rest))) => is_in(&value[name], rest),
        (_, None) => value.get(path).is_some(),
    }
}

/// How surely the refusal means this field, and then how small a part of the request it is.
fn likeness(Objection { text, param, .. }: &Objection, path: &str) -> Option<(u8, usize)> {
    let name = regex::escape(path.rsplit('.').next()?);
    let whole = regex::escape(path).replace(r"\.\*", r"(\.\d+|\[\d+\])");
    let says = |pattern: String| search(&pattern, text).is_some();
    // A name such as `reasoning` is also a plain word, which counts only where it is said to be the
    // trouble.
    let is_named = says(format!(
        r#"["'`.]{name}["'`:.]|^{name}[:.]|(parameter|argument|field|supplied):? {name}\b"#
    )) || (name.contains('_') && says(format!(r"\b{name}\b")))
        || says(format!(r"\b{name} (is )?(not supported|unsupported)|not support {name}\b"));
    let depth = path.split('.').count();
    match param {
        Some(param) if search(&format!("^{whole}$"), param).is_some() => Some((3, 0)),
        _ if depth > 1 && !path.contains('*') && says(format!(r"\b{whole}\b")) => Some((2, 0)),
        _ => is_named.then_some((1, depth.min(2))),
    }
}
