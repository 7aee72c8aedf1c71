//! Generates the manual's page of settings from the structs that `config.toml` is read into.

use std::collections::BTreeMap;
use std::path::Path;
use std::{env, fs};

const PAGE: &str = "docs/reference/settings.md";
const HEAD: &str = "# Settings

Generated from the code: `INSTA_UPDATE=always cargo test` rewrites this page.

Your settings go in `~/.crab/config.toml`, which is optional. A project's `.crab/config.toml` is
laid over it, as far as you [trust it](permissions.md#trust). A mistake, an unknown key included,
stops crab with its line.

```toml
model = \"anthropic/claude-sonnet-5-6\"
mode = \"edits\"

[budget]
day = 20
```
";

/// A field that can be set.
struct Field {
    name: String,
    rust_type: String,
    comment: String,
}

/// Each is a struct's name and its fields.
type Structs = BTreeMap<String, Vec<Field>>;

/// Adds the structs that refuse unknown keys, as every table of settings does.
fn read_structs(source: &str, structs: &mut Structs) {
    for item in source.split("\n}\n") {
        let Some((before, rest)) = item.rsplit_once("\npub struct ") else { continue };
        let attributes = before.rsplit("\n\n").next().unwrap();
        if let Some((name, body)) = rest.split_once(" {\n")
            && attributes.contains("deny_unknown_fields")
        {
            structs.insert(name.into(), read_fields(body));
        }
    }
}

fn read_fields(body: &str) -> Vec<Field> {
    let mut fields = Vec::new();
    let mut comment = Vec::new();
    let mut is_skipped = false;
    for line in body.lines().map(str::trim) {
        if let Some(text) = line.strip_prefix("///") {
            comment.push(text.trim());
        } else if line.starts_with("#[") {
            for word in ["rename", "alias", "flatten"] {
                assert!(!line.contains(word), "the page of settings cannot show {line}");
            }
            is_skipped |= line == "#[serde(skip)]";
        } else if !line.is_empty() && !line.starts_with("//") {
            let (start, rust_type) = line.split_once(": ").expect(line);
            if !is_skipped {
                fields.push(Field {
                    name: start.rsplit(' ').next().unwrap().into(),
                    rust_type: rust_type.trim_end_matches(',').into(),
                    comment: comment.join(" "),
                });
            }
            comment.clear();
            is_skipped = false;
        }
    }
    fields
}

impl Field {
    /// Returns its type with no `Option` around it.
    fn given_type(&self) -> &str {
        self.rust_type.strip_prefix("Option<").unwrap_or(&self.rust_type)
    }

    /// Returns the type of its value, or of each value in its list or map.
    fn inner_type(&self) -> &str {
        self.rust_type.trim_end_matches('>').rsplit(['<', ' ']).next().unwrap()
    }

    fn is_list(&self) -> bool {
        self.given_type().starts_with("Vec<")
    }

    fn is_map(&self) -> bool {
        self.given_type().contains("Map<")
    }

    fn kind(&self) -> &str {
        if self.is_list() {
            return "list";
        }
        if self.is_map() {
            return "table";
        }
        match self.inner_type() {
            "Fields" => "table",
            "bool" => "boolean",
            "Decimal" | "f64" => "number",
            "u8" | "u16" | "u32" | "u64" | "usize" => "integer",
            name if name.starts_with("NonZero") => "integer",
            _ => "string",
        }
    }

    /// Returns what it means and its default, if its comment has both.
    fn meaning_and_default(&self) -> Option<(&str, &str)> {
        if let Some(meaning) = self.comment.strip_suffix(" Required.") {
            return Some((meaning, "required"));
        }
        self.comment.strip_suffix('.')?.split_once(" Default: ")
    }
}

struct Page<'a> {
    structs: &'a Structs,
    text: String,
    faults: Vec<String>,
    /// Each is a struct that has been described, and the heading of that place.
    headings: BTreeMap<&'a str, String>,
}

impl<'a> Page<'a> {
    fn of(structs: &'a Structs) -> Self {
        let text = format!("{HEAD}\n## At the top of the file\n");
        let mut page = Self { structs, text, faults: Vec::new(), headings: BTreeMap::new() };
        page.add_struct("Config", "");
        page
    }

    /// `prefix` is what comes before the name of each of its keys.
    fn add_struct(&mut self, name: &str, prefix: &str) {
        self.text += "\n| Key | Type | Default | Means |\n|---|---|---|---|\n";
        let mut tables = Vec::new();
        for field in &self.structs[name] {
            let key = &field.name;
            if field.comment.is_empty() {
                self.faults.push(format!("{name}::{key} needs a doc comment"));
            } else if self.structs.contains_key(field.inner_type()) {
                tables.push(field);
            } else if let Some((meaning, default)) = field.meaning_and_default() {
                self.text += &format!("| `{key}` | {} | {default} | {meaning} |\n", field.kind());
            } else {
                self.faults.push(format!("{name}::{key} must end in `Default: ….` or `Required.`"));
            }
        }
        for field in tables {
            self.add_table(field, prefix);
        }
    }

    fn add_table(&mut self, field: &'a Field, prefix: &str) {
        let mut path = format!("{prefix}{}", field.name);
        if field.is_map() {
            path += ".NAME";
        }
        let heading = if field.is_list() { format!("`[[{path}]]`") } else { format!("`[{path}]`") };
        let level = if prefix.is_empty() { "##" } else { "###" };
        self.text += &format!("\n{level} {heading}\n\n{}\n", field.comment);
        if let Some(earlier) = self.headings.get(field.inner_type()) {
            self.text += &format!("It has the keys of {earlier}.\n");
        } else {
            self.headings.insert(field.inner_type(), heading);
            self.add_struct(field.inner_type(), &format!("{path}."));
        }
    }
}

#[test]
fn the_page_of_settings_is_up_to_date() {
    let checkout = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut structs = Structs::new();
    for entry in fs::read_dir(checkout.join("src/config")).unwrap() {
        let path = entry.unwrap().path();
        if path.extension().is_some_and(|extension| extension == "rs") {
            read_structs(&fs::read_to_string(path).unwrap(), &mut structs);
        }
    }
    let page = Page::of(&structs);
    assert!(page.faults.is_empty(), "{}", page.faults.join("\n"));
    let file = checkout.join(PAGE);
    if env::var("INSTA_UPDATE").is_ok_and(|update| update == "always") {
        fs::write(&file, &page.text).unwrap();
    }
    assert!(
        fs::read_to_string(file).unwrap() == page.text,
        "{PAGE} is out of date; run `INSTA_UPDATE=always cargo test`"
    );
}

#[test]
fn a_setting_needs_a_comment_and_a_default_and_a_skipped_field_does_not() {
    let source = "
#[serde(deny_unknown_fields)]
pub struct Config {
    /// Its size.
    /// Default: `3`.
    pub size: Option<u8>,
    #[serde(skip)]
    pub hidden: bool,
    pub bare: bool,
    /// Its name.
    name: String,
}
";
    let mut structs = Structs::new();
    read_structs(source, &mut structs);
    let page = Page::of(&structs);
    assert!(page.text.ends_with("|\n| `size` | integer | `3` | Its size. |\n"), "{}", page.text);
    let [bare, name] = &page.faults[..] else { panic!("{:?}", page.faults) };
    assert_eq!(bare, "Config::bare needs a doc comment");
    assert!(name.starts_with("Config::name must end in"), "{name}");
}
