//! Claude Code's names for tools.

use crate::config::{SERVER_TOOL_PREFIX, ToolFacts};

/// The first name for a tool is the one that hooks are told.
pub(super) const NAMES: [(&str, &str); 12] = [
    ("Read", "read"),
    ("Write", "write"),
    ("Edit", "edit"),
    ("Bash", "bash"),
    ("Grep", "grep"),
    ("Glob", "glob"),
    ("Agent", "agent"),
    ("WebFetch", "fetch"),
    ("WebSearch", "web_search"),
    ("AskUserQuestion", "ask"),
    ("Task", "agent"),
    ("MultiEdit", "edit"),
];

/// Returns crab's name for a tool, if it has the tool. It takes crab's own names too.
pub fn our_tool_name(name: &str) -> Option<&str> {
    let translated = NAMES.iter().find(|(theirs, _)| *theirs == name).map(|(_, ours)| *ours);
    let own = || ToolFacts::names().into_iter().find(|own| own.eq_ignore_ascii_case(name));
    translated.or_else(own).or(Some(name).filter(|name| name.starts_with(SERVER_TOOL_PREFIX)))
}

pub(super) fn their_tool_names(tool: &str) -> Vec<String> {
    let names =
        NAMES.iter().filter(|(_, ours)| *ours == tool).map(|(theirs, _)| theirs.to_string());
    let names: Vec<String> = names.collect();
    if names.is_empty() { vec![respelt_tool_name(tool).unwrap_or(tool.into())] } else { names }
}

/// Where a server's name for a tool has a character that providers refuse, crab puts a dash and
/// adds a hash, and other agents put an underscore. This returns their spelling, if the two differ.
pub fn respelt_tool_name(tool: &str) -> Option<String> {
    let respell = |part: &str| match part.rsplit_once('-') {
        Some((name, hash)) if hash.len() == 6 && hash.bytes().all(|it| it.is_ascii_hexdigit()) => {
            name.replace('-', "_")
        }
        _ => part.into(),
    };
    Some(tool.split("__").map(respell).collect::<Vec<_>>().join("__")).filter(|other| other != tool)
}
