//! The things that a person could mean by the path in a deny rule. The rule binds all of them.

use std::env;

/// Globs, the one as written first.
pub fn readings(written: &str) -> Vec<String> {
    let mut all = vec![written.to_string()];
    let ways: [fn(&str) -> Vec<String>; 7] = [
        |list| {
            list.split(',').map(|path| path.trim().into()).filter(|_| !list.contains('{')).collect()
        },
        |quoted| vec![quoted.trim_matches(['"', '\'']).trim_end_matches(":*").into()],
        |windows| vec![windows.replace('\\', "/")],
        |path| Vec::from_iter(with_variable(path)),
        // Names such as `app/[id]` and `{{name}}` are common, and mean themselves.
        |path| vec![literal(path, "[]"), literal(path, "{}"), literal(path, "[]{}")],
        // Within a name, `**` would otherwise not go into folders.
        |path| vec![path.split('/').map(into_folders).collect::<Vec<_>>().join("/")],
        |path| vec![path.replace("//", "/")],
    ];
    for way in ways {
        for reading in all.iter().flat_map(|path| way(path)).collect::<Vec<_>>() {
            if !reading.is_empty() && !all.contains(&reading) {
                all.push(reading);
            }
        }
    }
    all
}

fn literal(glob: &str, marks: &str) -> String {
    let escaped = |mark: char| if marks.contains(mark) { format!("\\{mark}") } else { mark.into() };
    glob.chars().map(escaped).collect()
}

fn into_folders(name: &str) -> String {
    name.strip_prefix("**")
        .filter(|rest| !rest.is_empty())
        .map_or(name.into(), |rest| format!("**/*{rest}"))
}

/// As in `$HOME/.ssh` and `${HOME}/.ssh`.
fn with_variable(path: &str) -> Option<String> {
    let (name, rest) = path.strip_prefix('$')?.split_once('/')?;
    Some(format!("{}/{rest}", env::var(name.trim_matches(['{', '}'])).ok()?))
}
