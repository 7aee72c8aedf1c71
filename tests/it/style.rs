//! Keeps out the dense idioms that clippy has no lint for, and the long lines that make rustfmt
//! pass over a whole statement in silence.

use std::fs;
use std::path::Path;

use regex::Regex;
use walkdir::WalkDir;

const LONGEST_LINE: usize = 100;

/// Comments, raw strings, strings and characters.
const NOT_CODE: &str = concat!(
    r"(?s)//[^\n]*",
    "|r##\".*?\"##|r#\".*?\"#",
    r#"|(?-u:\b)b?r"[^"]*""#,
    r#"|"(\\.|[^"\\])*""#,
    r"|'(\\.|[^'\\])'",
);

struct Checker {
    not_code: Regex,
    match_on_nothing: Regex,
    tuple_let: Regex,
    extend: Regex,
}

impl Checker {
    fn new() -> Self {
        let regex = |pattern| Regex::new(pattern).unwrap();
        Self {
            not_code: regex(NOT_CODE),
            match_on_nothing: regex(r"(?-u)\bmatch \(\)"),
            tuple_let: regex(r"(?-u:\b)let \([^=;]*\)(:[^=;]*)? =[ \n]+"),
            extend: regex(r"\.extend\("),
        }
    }

    /// Returns each fault's line, from 1, and what to write instead.
    fn faults(&self, source: &str) -> Vec<(usize, &'static str)> {
        let mut faults = Vec::new();
        for (at, line) in source.lines().enumerate() {
            if line.chars().count() > LONGEST_LINE {
                faults.push((at + 1, "break this line, which has over 100 characters"));
            }
        }
        let only_newlines = |found: &regex::Captures| found[0].replace(|c| c != '\n', "");
        let code = self.not_code.replace_all(source, only_newlines);
        let line_at = |offset: usize| code[..offset].matches('\n').count() + 1;
        for found in self.match_on_nothing.find_iter(&code) {
            faults.push((line_at(found.start()), "use `if` and `else`, not a match on nothing"));
        }
        for found in self.tuple_let.find_iter(&code) {
            let value = &code[found.end()..];
            if value.starts_with("Default::default()") || starts_with_a_tuple(value) {
                faults.push((line_at(found.start()), "give each value a `let` of its own"));
            }
        }
        for found in self.extend.find_iter(&code) {
            let argument = outer_level(&code[found.end()..]);
            if argument.contains(".then(") || argument.contains(".then_some(") {
                faults.push((line_at(found.start()), "use an `if`, not `extend` with `then`"));
            }
        }
        faults
    }
}

fn starts_with_a_tuple(code: &str) -> bool {
    code.strip_prefix('(').is_some_and(|inside| outer_level(inside).contains(','))
}

/// The code up to the bracket that closes it, less whatever is inside brackets of its own.
fn outer_level(code: &str) -> String {
    let mut outer = String::new();
    let mut depth = 0;
    for character in code.chars() {
        if depth == 0 {
            outer.push(character);
        }
        match character {
            '(' | '[' | '{' => depth += 1,
            ')' | ']' | '}' if depth == 0 => break,
            ')' | ']' | '}' => depth -= 1,
            _ => {}
        }
    }
    outer
}

#[test]
fn every_rust_file_is_written_plainly() {
    let checkout = Path::new(env!("CARGO_MANIFEST_DIR"));
    let checker = Checker::new();
    let is_source = |entry: &walkdir::DirEntry| {
        let is_hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
        let is_built = entry.file_name() == "target" || entry.path().join("CACHEDIR.TAG").exists();
        entry.depth() == 0 || !(is_hidden || is_built)
    };
    let mut files = 0;
    let mut report = String::new();
    for entry in WalkDir::new(checkout).sort_by_file_name().into_iter().filter_entry(is_source) {
        let path = entry.unwrap().into_path();
        if path.extension().is_some_and(|extension| extension == "rs") {
            files += 1;
            let name = path.strip_prefix(checkout).unwrap().display();
            for (line, advice) in checker.faults(&fs::read_to_string(&path).unwrap()) {
                report += &format!("\n{name}:{line}: {advice}");
            }
        }
    }
    assert!(files > 100, "only {files} files were found");
    assert!(report.is_empty(), "{report}");
}

#[test]
fn each_idiom_is_found_and_its_plain_neighbours_are_not() {
    let checker = Checker::new();
    let lines = |code: &str| -> Vec<usize> {
        let source = format!("// A comment's \"\nlet quote = '\"';\n{code}");
        checker.faults(&source).into_iter().map(|(line, _)| line).collect()
    };
    for dense in [
        &"x".repeat(101),
        "match () {",
        "let (a, mut b) = (1, Vec::new());",
        "let (a, b): (u8, u8) =\n    (f(1), 2);",
        "if let (Some(a), true) = (a, b) {",
        "let (a, b) = Default::default();",
        "list.extend(is_wanted.then(|| 1));",
        "list.extend(\n    (a != b).then_some(1),\n);",
    ] {
        assert_eq!(lines(dense), [3], "{dense}");
    }
    for plain in [
        &"é".repeat(100),
        "let text = \"match () {\"; // match ()",
        "let (a, b) = text.split_at(1);",
        "let (a, b) = (0..).zip(list).find(|(a, b)| a == b)?;",
        "list.extend(all.filter_map(|it| it.is_wanted.then(|| 1)));",
        "list.extend(all); is_wanted.then(|| 1)",
    ] {
        assert_eq!(lines(plain), [0; 0], "{plain}");
    }
}
