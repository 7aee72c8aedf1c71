//! Makes a tool's schema one that every provider takes. The server still checks the real arguments.

use serde_json::{Map, Value, json};

const COMBINERS: [&str; 3] = ["allOf", "anyOf", "oneOf"];
/// Keywords whose values are schemas by name, and those whose values are one schema or a list.
const TABLES: [&str; 4] = ["properties", "patternProperties", "$defs", "definitions"];
const NESTED: [&str; 7] =
    ["items", "prefixItems", "additionalProperties", "not", "allOf", "anyOf", "oneOf"];
/// References can go round in a circle, or double at each step.
const MOST_BRANCHES: usize = 500;

pub fn acceptable(schema: &Value) -> Value {
    let mut tidy = schema.clone();
    let Some(root) = tidy.as_object_mut() else {
        return json!({"type": "object", "properties": {}});
    };
    if COMBINERS.iter().chain(&["$ref"]).any(|keyword| root.contains_key(*keyword)) {
        let (properties, required) = flattened(schema, schema, &mut { MOST_BRANCHES });
        root.extend([
            ("properties".into(), properties.into()),
            ("required".into(), required.into()),
        ]);
        root.shift_remove("additionalProperties");
    }
    root.retain(|keyword, _| {
        !COMBINERS.contains(&&**keyword) && !["$ref", "not", "enum", "const"].contains(&&**keyword)
    });
    if !root.get("properties").is_some_and(Value::is_object) {
        root.insert("properties".into(), json!({}));
    }
    tidy_up(&mut tidy);
    tidy
}

/// The properties of every branch, and those that are required whichever branch holds.
fn flattened(schema: &Value, root: &Value, budget: &mut usize) -> (Map<String, Value>, Vec<Value>) {
    let list = |keyword: &str| schema[keyword].as_array().into_iter().flatten();
    let mut properties = schema["properties"].as_object().cloned().unwrap_or_default();
    let mut required: Vec<Value> = list("required").cloned().collect();
    let referred = schema["$ref"].as_str().and_then(|to| root.pointer(to.strip_prefix('#')?));
    for keyword in COMBINERS {
        let mut common: Option<Vec<Value>> = None;
        for branch in list(keyword).chain(referred.filter(|_| keyword == "allOf")) {
            let Some(left) = budget.checked_sub(1) else { break };
            *budget = left;
            let (more, needed) = flattened(branch, root, budget);
            for (name, property) in more {
                add_alternative(&mut properties, name, property);
            }
            match &mut common {
                Some(common) if keyword == "allOf" => common.extend(needed),
                Some(common) => common.retain(|name| needed.contains(name)),
                None => common = Some(needed),
            }
        }
        for name in common.into_iter().flatten() {
            if !required.contains(&name) {
                required.push(name);
            }
        }
    }
    (properties, required)
}

fn add_alternative(properties: &mut Map<String, Value>, name: String, property: Value) {
    let known = properties.entry(name).or_insert(property.clone());
    if *known == property {
        return;
    }
    match known.get_mut("anyOf").and_then(Value::as_array_mut) {
        Some(alternatives)
            if !alternatives.contains(&property) && property.get("anyOf").is_none() =>
        {
            alternatives.push(property)
        }
        Some(_) => {}
        None => *known = json!({"anyOf": [known.take(), property]}),
    }
}

fn tidy_up(schema: &mut Value) {
    let is_array = schema["type"] == "array"
        || schema["type"].as_array().is_some_and(|types| types.contains(&"array".into()));
    let Some(keywords) = schema.as_object_mut() else { return };
    keywords.retain(|keyword, value| {
        keyword != "nullable" && (keyword != "required" || value.is_array())
    });
    if is_array {
        keywords.entry("items").or_insert(json!({}));
    }
    for (keyword, value) in keywords {
        match value {
            Value::Object(table) if TABLES.contains(&&**keyword) => {
                for schema in table.values_mut() {
                    tidy_up(schema);
                }
            }
            Value::Array(list) if NESTED.contains(&&**keyword) => {
                for schema in list {
                    tidy_up(schema);
                }
            }
            _ if NESTED.contains(&&**keyword) => tidy_up(value),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_branches_at_the_root_become_one_object() {
        let schema = json!({
            "type": "object",
            "$defs": {
                "page": {
                    "properties": {
                        "id": {"type": "string"},
                        "tags": {"type": "array", "nullable": true},
                    },
                    "required": ["id", "tags"],
                },
            },
            "oneOf": [
                {"$ref": "#/$defs/page"},
                {"properties": {"id": {"type": "integer"}, "nullable": {}}, "required": ["id"]},
            ],
            "allOf": [{"$ref": "#/$defs/absent"}, {"required": ["tags"]}],
        });
        let tidy = acceptable(&schema);
        assert_eq!(tidy["required"], json!(["tags", "id"]));
        assert_eq!(
            tidy["properties"],
            json!({
                "id": {"anyOf": [{"type": "string"}, {"type": "integer"}]},
                "tags": {"type": "array", "items": {}},
                "nullable": {},
            })
        );
        assert!(COMBINERS.iter().all(|keyword| tidy[keyword].is_null()));
        assert_eq!(
            acceptable(&json!({"anyOf": [{"$ref": "#"}, {"$ref": "#"}]}))["properties"],
            json!({})
        );
    }
}
