//! The YAML at the top of a skill, a command, an agent or a rule. Other agents take much there that
//! is not quite YAML, such as `description: Use when: …` and bare globs, so each key is read by
//! itself.

use anyhow::{Context, Result, anyhow};
use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::Value;

use crate::config::{Inventory, UserFile};

/// These keys describe a file, and ask for nothing.
const LABELS: [&str; 12] = [
    "license",
    "version",
    "metadata",
    "author",
    "tags",
    "category",
    "color",
    "compatibility",
    "title",
    "homepage",
    "keywords",
    "name",
];

#[derive(Default, Deserialize)]
pub struct FrontMatter {
    pub name: Option<String>,
    pub description: Option<String>,
    /// These are the other keys as they are written. Each is removed once it has been read.
    #[serde(skip)]
    unread: IndexMap<String, String>,
}

impl FrontMatter {
    pub fn text(&mut self, key: &str) -> Option<String> {
        let value = self.unread.shift_remove(key)?;
        Some(unquoted(value.trim_start_matches(['|', '>']).trim()).to_string())
            .filter(|text| !text.is_empty())
    }

    pub fn flag(&mut self, key: &str) -> Option<bool> {
        let text = self.text(key)?.to_lowercase();
        Some(matches!(text.split_whitespace().next(), Some("true" | "yes" | "on")))
    }

    pub fn model(&mut self) -> Option<String> {
        let text = self.text("model")?;
        text.split_whitespace()
            .next()
            .map(|model| unquoted(model).to_string())
            .filter(|model| model != "inherit")
    }

    /// Items are on lines of their own, or parted by commas or, with `at_spaces`, by spaces.
    /// Brackets keep an item whole.
    pub fn list(&mut self, key: &str, at_spaces: bool) -> Option<Vec<String>> {
        let value = self.unread.shift_remove(key).filter(|value| !value.is_empty())?;
        let lines = value.lines().map(|line| line.split(" #").next().unwrap_or(line).trim());
        let value = lines
            .filter(|line| !line.starts_with('#'))
            .map(|line| line.strip_prefix("- ").unwrap_or(line))
            .collect::<Vec<_>>()
            .join("\n");
        let value = value.trim_start_matches(['|', '>']).trim();
        let inside = value.strip_prefix('[').and_then(|it| it.strip_suffix(']')).unwrap_or(value);
        let mut depth = 0_usize;
        let items = inside.split(|c: char| {
            depth = match c {
                '(' | '{' => depth + 1,
                ')' | '}' => depth.saturating_sub(1),
                _ => depth,
            };
            c == '\n' || (depth == 0 && (c == ',' || (at_spaces && c == ' ')))
        });
        Some(
            items
                .map(|item| item.trim().trim_matches(['"', '\'']).to_string())
                .filter(|item| !item.is_empty())
                .collect(),
        )
    }

    /// Names the keys that nobody has read.
    pub fn account_for_rest(&self, file: &str, inventory: &mut Inventory) {
        for key in self.unread.keys().filter(|key| !LABELS.contains(&&***key)) {
            inventory.leave_out(file, format!("`{key}`"), "crab has no such setting");
        }
    }
}

/// Returns the front matter, which may be empty, and the rest of the text.
pub fn split(file: &UserFile) -> Result<(FrontMatter, String)> {
    let text = file.text.replace("\r\n", "\n").replace('\r', "\n");
    let all: Vec<&str> = text.lines().collect();
    let lines: Vec<&str> = all.iter().map(|line| line.trim_end()).collect();
    let start = lines.iter().take_while(|line| line.is_empty()).count() + 1;
    if lines.get(start - 1) != Some(&"---") {
        return Ok((FrontMatter::default(), all.join("\n")));
    }
    let length = lines[start..].iter().position(|&line| line == "---");
    let end =
        start + length.with_context(|| file.locate(0, "the front matter has no closing `---`"))?;
    // Every line keeps its number, so that the parser's errors point into the file.
    let mut yaml = "\n".repeat(start);
    let mut unread = IndexMap::new();
    for entry in lines[start..end]
        .chunk_by(|_, next| next.is_empty() || next.starts_with([' ', '\t', '-', '#', ']']))
    {
        let text = entry.join("\n");
        let blank_lines = "\n".repeat(entry.len());
        yaml += &match text.split_once(':').filter(|(key, _)| !key.contains(char::is_whitespace)) {
            Some(("description", value)) if is_prose(value.trim()) => {
                let prose: Vec<&str> =
                    value.lines().filter(|line| !line.starts_with('#')).collect();
                format!("description: {}{blank_lines}", Value::from(prose.join("\n").trim()))
            }
            Some(("name" | "description", _)) | None => text + "\n",
            Some((key, value)) => {
                unread.insert(key.into(), value.trim().to_string());
                blank_lines
            }
        };
    }
    let front: Option<FrontMatter> = serde_saphyr::from_str(&yaml).map_err(|error| {
        let line = error.location().map_or(1, |location| location.line());
        anyhow!("{}, line {line}: {}", file.name, error.without_snippet())
    })?;
    Ok((FrontMatter { unread, ..front.unwrap_or_default() }, all[end + 1..].join("\n")))
}

fn unquoted(text: &str) -> &str {
    ['"', '\'']
        .iter()
        .find_map(|&quote| text.strip_prefix(quote)?.strip_suffix(quote))
        .unwrap_or(text)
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

#[cfg(test)]
mod tests {
    use super::*;

    fn front(text: &str) -> FrontMatter {
        split(&UserFile::embedded("f", &format!("---\n{text}\n---\n"))).unwrap().0
    }

    #[test]
    fn a_description_loads_as_other_agents_take_it() {
        for (text, expected) in [
            ("description: Fix issue #12 and C# code", "Fix issue #12 and C# code"),
            ("description: Use when: asked,\n  or: not", "Use when: asked,\n  or: not"),
            ("description: [Beta] `x`", "[Beta] `x`"),
            ("description: \"Foo\" is fun", "\"Foo\" is fun"),
            ("description: 'it''s quoted'", "it's quoted"),
            (
                "globs: **/*.ts\nargument-hint: |\n  [a]\ntools:\n- a: b: c\n# note\n\
                 description: d\n# note",
                "d",
            ),
        ] {
            assert_eq!(front(text).description.unwrap(), expected);
        }
    }

    #[test]
    fn a_list_may_be_written_in_any_of_the_usual_ways() {
        for value in [
            "Read, Bash(git add:*), *.{a,b}",
            "Read Bash(git add:*) *.{a,b}",
            "[\"Read\", 'Bash(git add:*)', *.{a,b}] # all",
            "\"Read, Bash(git add:*), *.{a,b}\"",
            "\n  - Read\n# more\n  - \"Bash(git add:*)\"\n  - *.{a,b}",
            "[\n  Read,\n  Bash(git add:*),\n  *.{a,b},\n]",
        ] {
            assert_eq!(
                front(&format!("k: {value}")).list("k", true).unwrap(),
                ["Read", "Bash(git add:*)", "*.{a,b}"],
                "{value}"
            );
        }
    }
}
