//! A server's request for input, put to the user one field at a time.

use rmcp::model::{ElicitRequestParams, ElicitResult, ElicitationAction};
use serde_json::{Map, Value, json};
use tokio::sync::oneshot;

use crate::protocol;
use crate::tools::{Context, Inquiry};

const YES: &str = "yes";
const NO: &str = "no";

pub struct Elicitation<'a> {
    pub server: &'a str,
    pub context: &'a Context,
}

/// One property of the form's schema.
struct Field<'a> {
    name: &'a str,
    schema: &'a Value,
    is_required: bool,
}

impl Elicitation<'_> {
    /// With nobody there to answer, the form is declined.
    pub async fn fill(&self, request: ElicitRequestParams) -> ElicitResult {
        match self.answers(&json!(request)).await {
            Some(content) => {
                let mut accepted = ElicitResult::new(ElicitationAction::Accept);
                accepted.content = content;
                accepted
            }
            None if self.context.cancel.is_cancelled() => {
                ElicitResult::new(ElicitationAction::Cancel)
            }
            None => ElicitResult::new(ElicitationAction::Decline),
        }
    }

    async fn answers(&self, request: &Value) -> Option<Option<Value>> {
        let message = request["message"].as_str().unwrap_or_default();
        let schema = &request["requestedSchema"];
        if let Some(url) = request["url"].as_str() {
            return self
                .ask(
                    format!("{message}\n\nIf you trust it, open this in your browser:\n{url}"),
                    vec!["I have opened it".into()],
                )
                .await
                .map(|_| None);
        }
        let mut content = Map::new();
        let fields = schema["properties"].as_object();
        if fields.is_none_or(Map::is_empty) {
            self.ask(message.into(), vec![YES.into()]).await?;
        }
        for (name, property) in fields.into_iter().flatten() {
            let is_required =
                schema["required"].as_array().is_some_and(|names| names.contains(&json!(name)));
            let field = Field { name, schema: property, is_required };
            let mut complaint = String::new();
            let value = loop {
                let typed = self
                    .ask(format!("{message}\n\n{}{complaint}", field.describe()), field.choices())
                    .await?;
                match field.parse(&typed) {
                    Ok(value) => break value,
                    Err(why) => complaint = format!("\n\n`{typed}` will not do: {why}."),
                }
            };
            if let Some(value) = value {
                content.insert(name.clone(), value);
            }
        }
        Some(Some(content.into()))
    }

    async fn ask(&self, text: String, choices: Vec<String>) -> Option<String> {
        let (answer, answered) = oneshot::channel();
        self.context.ask_user.as_ref()?(Inquiry {
            heading: format!("The server {} asks", self.server),
            text,
            form: protocol::Form::Input { choices },
            answer,
        });
        answered.await.ok()
    }
}

impl Field<'_> {
    const LEFT_EMPTY: &'static str = "(leave it out)";

    fn describe(&self) -> String {
        let mut parts = vec![self.schema["title"].as_str().unwrap_or(self.name).to_string()];
        parts.extend(self.schema["description"].as_str().map(String::from));
        let labels: Vec<String> =
            options(&self.schema["items"]).into_iter().map(|(label, _)| label).collect();
        if !labels.is_empty() {
            parts.push(format!("Any of these, with commas between: {}", labels.join(", ")));
        }
        parts.extend(
            self.schema
                .get("default")
                .map(|default| format!("Unless you say otherwise: {default}")),
        );
        if !self.is_required {
            parts.push("It is optional.".into());
        }
        parts.join("\n")
    }

    fn choices(&self) -> Vec<String> {
        let mut labels: Vec<String> =
            options(self.schema).into_iter().map(|(label, _)| label).collect();
        if !self.is_required {
            labels.push(Self::LEFT_EMPTY.into());
        }
        labels
    }

    fn parse(&self, typed: &str) -> Result<Option<Value>, String> {
        let chosen = |schema: &Value, typed: &str| {
            let found =
                options(schema).into_iter().find(|(label, value)| label == typed || value == typed);
            found.map(|(_, value)| value).ok_or(format!("`{typed}` is not one of the choices"))
        };
        let value = match self.schema["type"].as_str() {
            _ if typed.trim().is_empty() || typed == Self::LEFT_EMPTY => {
                let default = self.schema.get("default").cloned();
                return if default.is_none() && self.is_required {
                    Err("a value is required".into())
                } else {
                    Ok(default)
                };
            }
            _ if !options(self.schema).is_empty() => chosen(self.schema, typed)?,
            Some("array") => typed
                .split(',')
                .map(|item| chosen(&self.schema["items"], item.trim()))
                .collect::<Result<_, _>>()?,
            Some("integer") => {
                json!(typed.trim().parse::<i64>().map_err(|_| "it is not a whole number")?)
            }
            Some("number") => {
                typed.trim().parse().ok().filter(Value::is_number).ok_or("it is not a number")?
            }
            _ => json!(typed),
        };
        let (size, [least, most]) = match &value {
            Value::String(text) => (Some(text.chars().count() as f64), ["minLength", "maxLength"]),
            Value::Array(items) => (Some(items.len() as f64), ["minItems", "maxItems"]),
            other => (other.as_f64(), ["minimum", "maximum"]),
        };
        let limit = |key: &str| self.schema[key].as_f64().zip(size);
        match (limit(least), limit(most)) {
            (Some((limit, size)), _) if size < limit => Err(format!("its {least} is {limit}")),
            (_, Some((limit, size))) if size > limit => Err(format!("its {most} is {limit}")),
            _ => Ok(Some(value)),
        }
    }
}

/// Returns each value that a schema lists, with its label.
fn options(schema: &Value) -> Vec<(String, Value)> {
    let label = |title: &Value, value: &Value| {
        title.as_str().or(value.as_str()).map_or(value.to_string(), String::from)
    };
    let plain = schema["enum"]
        .as_array()
        .into_iter()
        .flatten()
        .enumerate()
        .map(|(at, value)| (label(&schema["enumNames"][at], value), value.clone()));
    let titled = ["oneOf", "anyOf"].iter().filter_map(|key| schema[key].as_array()).flatten();
    let titled =
        titled.map(|option| (label(&option["title"], &option["const"]), option["const"].clone()));
    let flags = [(YES, true), (NO, false)].map(|(label, value)| (label.to_string(), json!(value)));
    plain.chain(titled).chain(flags.into_iter().filter(|_| schema["type"] == "boolean")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_is_held_to_its_field() {
        let titled = json!({"type": "string", "oneOf": [{"const": "a", "title": "Apple"}]});
        let several = json!({"type": "array", "items": {"enum": ["a", "b"]}, "maxItems": 2});
        for (schema, typed, expected) in [
            (json!({"type": "integer", "maximum": 5}), " 5", Some(json!(5))),
            (json!({"type": "integer", "maximum": 5}), "6", None),
            (json!({"type": "number"}), "\"1\"", None),
            (json!({"type": "boolean"}), "no", Some(json!(false))),
            (json!({"type": "string"}), "", None),
            (json!({"type": "string", "default": "x"}), "", Some(json!("x"))),
            (titled, "Apple", Some(json!("a"))),
            (several.clone(), "b, a", Some(json!(["b", "a"]))),
            (several, "c", None),
        ] {
            assert_eq!(
                Field { name: "f", schema: &schema, is_required: true }.parse(typed).ok().flatten(),
                expected,
                "{typed}"
            );
        }
    }
}
