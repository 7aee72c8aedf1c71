//! Holds the layering of docs/architecture.md.

use std::fs;
use std::path::Path;

const LAYERS: [&[&str]; 18] = [
    &["cli"],
    &["tui", "acp"],
    &["host"],
    &["agent", "remote"],
    &["bus"],
    &["mcp", "import"],
    &["tools", "lsp", "history"],
    &["shell", "ledger"],
    &["protocol", "sandbox", "output"],
    &["log", "commit"],
    &["gate", "checkpoints", "setup"],
    &["project", "provider", "pricing"],
    &["foreign"],
    &["change"],
    &["message", "hook", "secrets"],
    &["config"],
    &["sys"],
    &["text"],
];
/// A front end decides nothing and calls no server, so it has no use for these.
const NOT_FOR_FRONT_ENDS: [&str; 10] =
    ["host", "agent", "mcp", "import", "tools", "lsp", "shell", "sandbox", "gate", "provider"];
/// The protocol is data. Beside its own, it carries only what a log or a review holds.
const FOR_THE_PROTOCOL: [&str; 7] =
    ["log", "project", "pricing", "change", "message", "config", "text"];

fn source_of(path: &Path) -> String {
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| source_of(&entry.unwrap().path())).collect(),
        Err(_) => fs::read_to_string(path)
            .or_else(|_| fs::read_to_string(path.with_extension("rs")))
            .unwrap(),
    }
}

/// Finds `a` in `crate::a::b`, and both in `crate::{a, b}`.
fn modules_named_in(source: &str) -> Vec<&str> {
    let mut names = Vec::new();
    for path in source.split("crate::").skip(1) {
        let paths = match path.strip_prefix('{') {
            Some(list) => list.split_once('}').unwrap().0.split(',').collect(),
            None => vec![path],
        };
        for path in paths {
            names.extend(path.trim().split(|c: char| !c.is_ascii_alphabetic() && c != '_').next());
        }
    }
    names
}

#[test]
fn a_module_imports_only_from_below_and_only_the_tui_knows_cursive() {
    for (depth, layer) in LAYERS.iter().enumerate() {
        for module in *layer {
            let mut allowed = LAYERS[depth + 1..].concat();
            match *module {
                "tui" | "acp" => allowed.retain(|it| !NOT_FOR_FRONT_ENDS.contains(it)),
                "protocol" => allowed.retain(|it| FOR_THE_PROTOCOL.contains(it)),
                _ => {}
            }
            let source = source_of(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(module));
            for used in modules_named_in(&source) {
                let is_allowed = used == *module || allowed.contains(&used);
                assert!(is_allowed || used == "built_in_tools", "{module} imports {used}");
            }
            assert_eq!(source.contains("cursive::"), *module == "tui", "{module}");
        }
    }
}
