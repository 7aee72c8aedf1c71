//! Claude Code's permission rules, as crab's.

use std::path::PathBuf;

use super::tools::our_tool_name;
use crate::config::{Rule, RuleEffect, ToolKind};

/// The folders that a rule's paths start from. Each is absolute, or relative to the work tree's
/// root.
#[derive(Default)]
pub struct Anchor {
    /// A path with one leading slash starts here.
    pub of_file: PathBuf,
    /// Other paths start from this folder, in which Claude Code would be started.
    pub in_project: PathBuf,
}

/// The error says why crab has no such rule.
pub fn rule(written: &str, effect: RuleEffect, anchor: &Anchor) -> Result<Rule, String> {
    let (name, pattern) = match written.trim().split_once('(') {
        Some((name, rest)) => {
            (name.trim(), rest.strip_suffix(')').ok_or("it has no closing bracket")?.trim())
        }
        None => (written.trim(), ""),
    };
    let tool = our_tool_name(name).ok_or("crab has no such tool")?;
    let pattern = match tool {
        _ if matches!(pattern, "" | "*" | ":*") => return tool.parse(),
        "bash" => command(pattern, effect),
        "fetch" => pattern.trim_start_matches("domain:").trim().into(),
        "write" if effect == RuleEffect::Allow && name == "Write" => {
            return Err("Claude Code ignores it too; write Edit(…)".into());
        }
        _ if ToolKind::of(tool).is_some_and(ToolKind::takes_paths) => {
            path(pattern, effect, anchor)?
        }
        _ => pattern.into(),
    };
    format!("{tool}({pattern})").parse()
}

/// Says whether a deny rule that crab cannot take is about a tool that it lacks, or only makes an
/// exception.
pub(super) fn forbids_nothing(written: &str) -> bool {
    let name = written.trim().split(['(', ' ', ':']).next().unwrap_or_default();
    our_tool_name(name).is_none() || written.contains("(!")
}

/// Returns a rule for the first command of a line such as `Bash(curl * | sh)`, which covers all of
/// that line.
pub(super) fn first_command(written: &str) -> Option<Rule> {
    let (name, line) = written.trim().strip_suffix(')')?.split_once('(')?;
    let first = line.split(['|', '&', ';', '<', '>']).next()?.trim();
    let first = rule(&format!("{name}({first})"), RuleEffect::Deny, &Anchor::default()).ok()?;
    (first.tool == "bash").then_some(first)
}

/// To crab a `*` within a word ends with the word, and to Claude Code it goes on over spaces.
fn command(pattern: &str, effect: RuleEffect) -> String {
    let pattern = pattern.replace('\u{a0}', " ").replace("\\(", "(").replace("\\)", ")");
    let is_within_word =
        pattern.strip_suffix('*').is_some_and(|start| !start.ends_with([' ', ':']));
    let widen = |word: &str| match word.strip_suffix(":*") {
        _ if word == "*" => word.into(),
        Some(start) => start.replace('*', "**") + ":*",
        None => word.replace("**", "*").replace('*', "**"),
    };
    match effect {
        RuleEffect::Allow if is_within_word => pattern + " *",
        RuleEffect::Allow => pattern,
        _ => pattern.split(' ').map(widen).collect::<Vec<String>>().join(" "),
    }
}

fn path(
    pattern: &str,
    effect: RuleEffect,
    Anchor { of_file, in_project }: &Anchor,
) -> Result<String, String> {
    let below = |folder: &PathBuf, rest: &str| match globset::escape(&folder.to_string_lossy()) {
        folder if folder.is_empty() => format!("./{rest}"),
        folder => format!("{}/{rest}", folder.trim_end_matches('/')),
    };
    Ok(match pattern {
        _ if pattern.starts_with('!') => return Err("crab's rules have no exceptions".into()),
        _ if pattern.starts_with("//") => pattern[1..].into(),
        _ if pattern.starts_with('~') => pattern.into(),
        // Its author may have meant the project or the disk, and crab's own deny rules take both
        // readings.
        _ if pattern.starts_with('/')
            && effect != RuleEffect::Allow
            && of_file.is_absolute()
            && !pattern.contains('{') =>
        {
            format!("{pattern}, {}", below(of_file, &pattern[1..]))
        }
        _ if pattern.starts_with('/')
            && effect != RuleEffect::Allow
            && (of_file.is_absolute() || of_file.as_os_str().is_empty()) =>
        {
            pattern.into()
        }
        _ if pattern.starts_with('/') => below(of_file, &pattern[1..]),
        _ if effect != RuleEffect::Allow => pattern.trim_start_matches("./").into(),
        _ if pattern.trim_end_matches('/').contains('/') => {
            below(in_project, pattern.trim_start_matches("./"))
        }
        _ => pattern.into(),
    })
}
