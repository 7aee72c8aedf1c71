//! Holds the layering of docs/architecture.md.

use std::fs;
use std::path::Path;

const LAYERS: [&[&str]; 14] = [
    &["cli"],
    &["tui", "acp"],
    &["host"],
    &["agent"],
    &["protocol"],
    &["storage"],
    &["ledger", "tools"],
    &["session"],
    &["gate"],
    &["provider", "pricing", "workspace"],
    &["foreign"],
    &["message", "hook", "secrets"],
    &["config"],
    &["text"],
];
/// A front end decides nothing and calls no server, so it has no use for these.
const NOT_FOR_FRONT_ENDS: [&str; 5] = ["host", "agent", "storage", "tools", "gate"];

fn source_of(path: &Path) -> String {
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| source_of(&entry.unwrap().path())).collect(),
        Err(_) => fs::read_to_string(path)
            .or_else(|_| fs::read_to_string(path.with_extension("rs")))
            .unwrap(),
    }
}

#[test]
fn a_module_imports_only_from_below_and_only_the_tui_knows_cursive() {
    for (depth, layer) in LAYERS.iter().enumerate() {
        let mut allowed = LAYERS[depth + 1..].concat();
        allowed.retain(|module| depth != 1 || !NOT_FOR_FRONT_ENDS.contains(module));
        for module in *layer {
            let source = source_of(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(module));
            for path in source.split("crate::").skip(1) {
                let used = path.split(|c: char| !c.is_ascii_alphabetic()).next().unwrap();
                assert!(used == *module || allowed.contains(&used), "{module} imports {used}");
            }
            assert_eq!(source.contains("cursive::"), *module == "tui", "{module}");
        }
    }
}
