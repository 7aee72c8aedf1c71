//! Which files a search is about, by their names.

use std::path::{Component, Path, PathBuf};

use anyhow::{Result, ensure};
use globset::{GlobBuilder, GlobSet, GlobSetBuilder};
use serde_json::Value;

use super::Context;
use super::given::Given;

/// These are ripgrep's names for kinds of file, where the name is not the only extension.
const FILE_TYPES: [(&str, &str); 24] = [
    ("c", "c,h"),
    ("cpp", "cpp,cc,cxx,hpp,hh,hxx,h,inl"),
    ("csharp", "cs"),
    ("css", "css,scss"),
    ("elixir", "ex,exs,eex,heex"),
    ("haskell", "hs,lhs"),
    ("html", "html,htm,ejs"),
    ("javascript", "js,jsx,mjs,cjs,vue"),
    ("js", "js,jsx,mjs,cjs,vue"),
    ("kotlin", "kt,kts"),
    ("markdown", "md,markdown,mdx"),
    ("md", "md,markdown,mdx"),
    ("objc", "m,h"),
    ("perl", "pl,pm,t"),
    ("protobuf", "proto"),
    ("py", "py,pyi"),
    ("python", "py,pyi"),
    ("ruby", "rb,rake,gemspec"),
    ("rust", "rs"),
    ("sh", "sh,bash,zsh"),
    ("terraform", "tf,tfvars"),
    ("ts", "ts,tsx,mts,cts"),
    ("typescript", "ts,tsx,mts,cts"),
    ("yaml", "yaml,yml"),
];

pub struct NameFilter {
    /// A file must match one pattern of each set.
    wanted: Vec<GlobSet>,
    unwanted: GlobSet,
    /// This is the filter as the model is told of it.
    pub written: String,
}

impl NameFilter {
    /// `globs` is one pattern or several. One that starts with `!` leaves files out.
    pub fn new(globs: &str, file_type: Option<&str>, base: &Path) -> Result<Self> {
        let glob = |pattern: &str| GlobBuilder::new(pattern).literal_separator(true).build();
        let mut named = GlobSetBuilder::new();
        let mut unwanted = GlobSetBuilder::new();
        for pattern in patterns_in(globs) {
            if let Some(pattern) = pattern.strip_prefix('!') {
                let pattern = anchored(pattern.trim_end_matches('/'), base)?;
                unwanted.add(glob(&pattern)?).add(glob(&format!("{pattern}/**"))?);
            } else {
                named.add(glob(&anchored(pattern, base)?)?);
            }
        }
        let mut wanted = vec![named.build()?];
        let mut written = globs.to_string();
        if let Some(name) = file_type.filter(|name| !name.is_empty()) {
            let known = FILE_TYPES.iter().find(|(known, _)| *known == name);
            let pattern = format!("*.{{{}}}", known.map_or(name, |(_, extensions)| extensions));
            wanted.push(GlobSetBuilder::new().add(glob(&format!("**/{pattern}"))?).build()?);
            written = format!("{written} {pattern}").trim().into();
        }
        wanted.retain(|set| !set.is_empty());
        Ok(Self { wanted, unwanted: unwanted.build()?, written })
    }

    /// The path is from the folder that is searched.
    pub fn takes(&self, path: &Path) -> bool {
        self.wanted.iter().all(|set| set.is_match(path)) && !self.unwanted.is_match(path)
    }
}

/// Moves the folders that start the pattern in `name` into `path`. So the gate judges them, and
/// they are searched even if they are ignored.
pub fn take_up(given: &mut Given, name: &str, context: &Context) -> Result<()> {
    given.rename(&["dir", "directory", "folder", "dir_path"], "path")?;
    given.take_up_path(context.moved_to.as_deref())?;
    let mut patterns = texts_in(given.take(name))?;
    patterns.extend(texts_in(given.take("exclude"))?.iter().map(|it| format!("!{it}")));
    if patterns.is_empty() {
        return Ok(());
    }
    let globs = patterns.join(",");
    given.set(name, &*globs);
    let [pattern] = patterns_in(&globs)[..] else { return Ok(()) };
    let (folders, rest) = split_at_wildcard(pattern);
    if pattern.starts_with('!') || folders.components().all(|it| it == Component::CurDir) {
        return Ok(());
    }
    let path = PathBuf::from(given.text("path").unwrap_or_default());
    let locate = |path: &Path| context.project.locate(&path.to_string_lossy()).path;
    let mut start = path.join(&folders);
    // Some models write the pattern from the working directory, whatever `path` is.
    if !locate(&start).is_dir() && locate(&folders).starts_with(locate(&path)) {
        start = folders;
    }
    if locate(&start).is_dir() {
        given.set("path", start.to_string_lossy());
        given.set(name, format!("./{rest}"));
    }
    Ok(())
}

fn texts_in(value: Option<Value>) -> Result<Vec<String>> {
    Ok(match value {
        None => Vec::new(),
        Some(Value::String(text)) => vec![text],
        Some(list) => serde_json::from_value(list)?,
    })
}

/// A folder such as Next.js's `[id]` is taken for a pattern, and so stays in the rest.
fn split_at_wildcard(pattern: &str) -> (PathBuf, &str) {
    let plain = pattern.find(['*', '?', '[', '{', '\\']).unwrap_or(pattern.len());
    let Some(slash) = pattern[..plain].rfind('/') else { return (PathBuf::new(), pattern) };
    let rest = &pattern[slash + 1..];
    (pattern[..slash.max(1)].into(), if rest.is_empty() { "**" } else { rest })
}

/// Commas outside braces part patterns, and so do spaces between ones that all have a wildcard.
fn patterns_in(globs: &str) -> Vec<&str> {
    let is_spaced = globs.split_whitespace().all(|piece| piece.contains('*'));
    let mut depth = 0;
    let is_break = |character: char| {
        depth += i32::from(character == '{') - i32::from(character == '}');
        depth == 0 && (character == ',' || (character == ' ' && is_spaced))
    };
    globs.split(is_break).map(str::trim).filter(|pattern| !pattern.is_empty()).collect()
}

/// A pattern with no slash matches at any depth.
fn anchored(pattern: &str, base: &Path) -> Result<String> {
    let anchored = match Path::new(pattern).strip_prefix(base) {
        Ok(relative) => relative.to_string_lossy().into(),
        Err(_) if pattern.contains('/') => pattern.trim_start_matches("./").into(),
        Err(_) => format!("**/{pattern}"),
    };
    ensure!(
        !anchored.starts_with(['/', '~']) && !anchored.starts_with("../"),
        "put the folder to search in `path`, and the rest in the pattern"
    );
    Ok(anchored)
}
