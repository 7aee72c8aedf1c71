//! The `hooks` of Claude Code's settings.

use std::num::NonZeroU32;

use serde::Deserialize;
use serde_json::{Map, Value};

use super::hook_dialect::{EVENTS, Matcher, subjects_of};
use super::rules::{Anchor, rule};
use super::tools::NAMES;
use crate::config::{Hook, HookDialect, HookEvent, Inventory, RuleEffect};

#[derive(Deserialize)]
struct Group {
    matcher: Option<String>,
    hooks: Vec<Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Handler {
    command: String,
    args: Option<Vec<String>>,
    #[serde(default)]
    timeout: Value,
    #[serde(rename = "if")]
    condition: Option<String>,
    #[serde(default, rename = "async")]
    is_async: bool,
    #[serde(default)]
    once: bool,
    on_failure: Option<String>,
    #[serde(flatten)]
    others: Map<String, Value>,
}

pub fn read(
    events: Map<String, Value>,
    file: &str,
    anchor: &Anchor,
    inventory: &mut Inventory,
) -> Vec<Hook> {
    let mut hooks = Vec::new();
    for (name, groups) in events {
        let Some(&(_, event)) = EVENTS.iter().find(|(theirs, _)| *theirs == name) else {
            inventory.leave_out(file, format!("the {name} hooks"), "crab has no such event");
            continue;
        };
        let mut source = Source { file, name, event, anchor, inventory };
        for group in if let Value::Array(groups) = groups { groups } else { vec![groups] } {
            hooks.extend(source.group(group));
        }
    }
    hooks
}

/// The hooks of one event in one file.
struct Source<'a> {
    file: &'a str,
    name: String,
    event: HookEvent,
    anchor: &'a Anchor,
    inventory: &'a mut Inventory,
}

impl Source<'_> {
    fn group(&mut self, group: Value) -> Vec<Hook> {
        let Some(Group { matcher, hooks }) = self.or_fault(serde_json::from_value(group)) else {
            return Vec::new();
        };
        let matcher = matcher.unwrap_or_default();
        let Some(compiled) = self.or_fault(Matcher::new(&matcher)) else { return Vec::new() };
        let names_a_tool = matcher.contains("mcp")
            || matcher.contains("__")
            || NAMES.iter().any(|(name, _)| compiled.matches(name));
        if self.event.is_about_a_tool() && !matcher.contains(['*', '+']) && !names_a_tool {
            self.inventory.leave_out(
                self.file,
                format!("the {} hook for {matcher}", self.name),
                "crab has no such tool",
            );
            return Vec::new();
        }
        if subjects_of(self.event).is_some_and(|all| !all.iter().any(|it| compiled.matches(it))) {
            let what = format!("the {} hook for {matcher}", self.name);
            self.inventory.leave_out(self.file, what, "crab has no such occasion");
            return Vec::new();
        }
        hooks.into_iter().filter_map(|entry| self.hook(entry, &matcher)).collect()
    }

    fn hook(&mut self, entry: Value, matcher: &str) -> Option<Hook> {
        if let Some(kind) = entry["type"].as_str().filter(|&kind| kind != "command") {
            self.inventory.leave_out(
                self.file,
                format!("a {} hook of type {kind}", self.name),
                "crab runs only command hooks",
            );
            return None;
        }
        let Handler { command, args, timeout, condition, is_async, once, on_failure, others } =
            self.or_fault(serde_json::from_value(entry))?;
        for key in
            others.keys().filter(|key| !matches!(&***key, "type" | "statusMessage" | "description"))
        {
            self.inventory.leave_out(
                self.file,
                format!("`{key}` of a {} hook", self.name),
                "crab has no such setting",
            );
        }
        if command.contains("CLAUDE_ENV_FILE") {
            let what = format!("$CLAUDE_ENV_FILE in a {} hook", self.name);
            self.inventory.leave_out(self.file, what, "set variables under `env` instead");
        }
        let condition = condition.map(|it| {
            rule(&it, RuleEffect::Deny, self.anchor).map_err(|why| format!("`if` is {it}: {why}"))
        });
        Some(Hook {
            event: self.event,
            tools: Vec::from_iter(self.or_fault(condition.transpose())?),
            timeout_seconds: timeout
                .as_f64()
                .or_else(|| timeout.as_str()?.trim().parse().ok())
                .and_then(|seconds| NonZeroU32::new(seconds.ceil() as u32)),
            background: is_async,
            blocks_on_failure: on_failure.is_some_and(|it| it == "block"),
            dialect: HookDialect::Foreign { matcher: matcher.into() },
            command,
            args,
            once,
            ..Hook::default()
        })
    }

    fn or_fault<T>(&mut self, result: Result<T, impl std::fmt::Display>) -> Option<T> {
        let file = self.file;
        let name = &self.name;
        result
            .inspect_err(|why| {
                self.inventory.fault(file, format!("{file}: a {name} hook is left out: {why}"))
            })
            .ok()
    }
}
