//! The YAML at the top of a skill, a custom command or a named agent.

use anyhow::{Context, Result, anyhow};
use serde::Deserialize;
use serde_json::Value;

use crate::config::UserFile;

#[derive(Default, Deserialize)]
pub struct FrontMatter {
    pub name: Option<String>,
    pub description: Option<String>,
    #[serde(default, rename = "disable-model-invocation")]
    pub is_for_people_only: Value,
    #[serde(default)]
    pub tools: Value,
    pub model: Option<String>,
}

/// Returns the front matter, if there is any, and the rest of the text.
pub fn split(file: &UserFile) -> Result<(Option<FrontMatter>, String)> {
    split_reading(file, &[])
}

/// This also reads `more_keys`, which are passed over in other kinds of file.
pub fn split_reading(file: &UserFile, more_keys: &[&str]) -> Result<(Option<FrontMatter>, String)> {
    let all: Vec<&str> = file.text.lines().collect();
    let lines: Vec<&str> = all.iter().map(|line| line.trim_end()).collect();
    let start = lines.iter().take_while(|line| line.is_empty()).count() + 1;
    if lines.get(start - 1) != Some(&"---") {
        return Ok((None, all.join("\n")));
    }
    let length = lines[start..].iter().position(|&line| line == "---");
    let end =
        start + length.with_context(|| file.locate(0, "the front matter has no closing `---`"))?;
    // Padded, so that the parser's line numbers are the file's.
    let yaml = "\n".repeat(start) + &strict_yaml(&lines[start..end], more_keys);
    let front: Option<FrontMatter> = serde_saphyr::from_str(&yaml).map_err(|error| {
        let line = error.location().map_or(1, |location| location.line());
        anyhow!("{}, line {line}: {}", file.name, error.without_snippet())
    })?;
    Ok((Some(front.unwrap_or_default()), all[end + 1..].join("\n")))
}

/// Other agents take front matter that is not quite YAML, such as `description: Use when: …`. This
/// quotes such prose and blanks the keys that crab does not read, keeping every line's number.
fn strict_yaml(lines: &[&str], more_keys: &[&str]) -> String {
    let entries = lines.chunk_by(|_, next| next.is_empty() || next.starts_with([' ', '\t', '-']));
    let entry = |lines: &[&str]| {
        let (text, blank_lines) = (lines.join("\n"), "\n".repeat(lines.len()));
        match text.split_once(':').filter(|(key, _)| !key.contains(char::is_whitespace)) {
            Some(("description", value)) if is_prose(value.trim()) => {
                format!("description: {}{blank_lines}", Value::from(value.trim()))
            }
            Some(("name" | "description" | "disable-model-invocation", _)) | None => text + "\n",
            Some((key, _)) if more_keys.contains(&key) => text + "\n",
            Some(_) => blank_lines,
        }
    };
    entries.map(entry).collect()
}

/// As opposed to a block of text, or something wholly in quotes or brackets, closed or not.
fn is_prose(value: &str) -> bool {
    let closer = match value.chars().next() {
        None | Some('|' | '>') => return false,
        Some('[') => ']',
        Some('{') => '}',
        Some(quote @ ('"' | '\'')) => quote,
        Some(_) => return true,
    };
    value[1..].contains(closer) && !value.ends_with(closer)
}
