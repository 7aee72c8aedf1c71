//! What `grep` and `glob` share: the files worth looking at, and a bounded list of results.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use globset::GlobBuilder;

use super::Context;
use crate::change::Location;
use crate::output::{MAX_OUTPUT_BYTES, Output};
use crate::project::walk;
use crate::text::{figures, first_few};

/// Regular files under `at` that match `glob` and are neither ignored nor denied, in order of name.
pub fn files(
    at: &Location,
    glob: Option<&str>,
    context: &Context,
) -> Result<impl Iterator<Item = PathBuf> + use<>> {
    ensure!(at.path.exists(), "there is no file or folder {}", at.shown);
    let glob = glob.filter(|glob| !glob.is_empty()).unwrap_or("*").trim_start_matches("./");
    let anchored = match Path::new(glob).strip_prefix(&at.path) {
        Ok(relative) => relative.to_string_lossy().into(),
        Err(_) if glob.contains('/') => glob.into(),
        Err(_) => format!("**/{glob}"),
    };
    ensure!(
        !anchored.starts_with(['/', '~']) && !anchored.starts_with("../"),
        "put the folder to search in `path`, and the rest in the pattern"
    );
    let matcher = GlobBuilder::new(&anchored).literal_separator(true).build()?.compile_matcher();
    let base = at.path.clone();
    let cancel = context.cancel.clone();
    let unreadable = context.unreadable.clone();
    let below = walk(&context.project, &base).take_while(move |_| !cancel.is_cancelled());
    Ok(below
        .filter(|entry| entry.kind.is_file())
        .map(|entry| entry.path)
        .chain(base.is_file().then(|| base.clone()))
        .filter(move |path| unreadable.covering(path).is_none())
        .filter(move |path| {
            *path == base || path.strip_prefix(&base).is_ok_and(|p| matcher.is_match(p))
        }))
}

pub struct Results {
    text: String,
    count: usize,
    limit: usize,
    overflowed: bool,
}

impl Results {
    pub fn up_to(limit: usize) -> Self {
        Self { text: String::new(), count: 0, limit, overflowed: false }
    }

    /// Returns whether there was room.
    pub fn push(&mut self, line: &str) -> bool {
        self.overflowed |= self.count == self.limit;
        self.count += usize::from(self.push_uncounted(line));
        !self.overflowed
    }

    pub fn push_uncounted(&mut self, line: &str) -> bool {
        self.overflowed |= self.text.len() + line.len() > MAX_OUTPUT_BYTES;
        if !self.overflowed {
            self.text.extend([line, "\n"]);
        }
        !self.overflowed
    }

    pub fn is_full(&self) -> bool {
        self.overflowed
    }

    pub fn into_output(self, noun: &str, at: &Location, context: &Context) -> Output {
        let found = figures::plural(self.count as u64, noun);
        if self.overflowed {
            let advice =
                format!("[Stopped after {found}. For the rest, narrow `pattern` or `path`.]");
            return Output::ok(self.text + &advice, format!("over {found}"));
        }
        if self.count > 0 {
            return Output::ok(self.text, found);
        }
        let text = format!(
            "Found {found}. Ignored files are searched only if `path` names them or their folder."
        );
        Output { footnotes: Vec::from_iter(note_on_links(at, context)), ..Output::ok(text, found) }
    }
}

fn note_on_links(at: &Location, context: &Context) -> Option<String> {
    let entries = walk(&context.project, &at.path).take_while(|_| !context.cancel.is_cancelled());
    let links = entries
        .filter(|it| it.kind.is_symlink() && context.unreadable.covering(&it.path).is_none());
    let name =
        |path: &Path| path.strip_prefix(&context.project.cwd).unwrap_or(path).display().to_string();
    let mut links: Vec<_> = links.map(|it| (it.path.is_file(), name(&it.path))).collect();
    links.sort();
    let names: Vec<_> = links.into_iter().map(|(_, name)| name).collect();
    (!names.is_empty()).then(|| {
        format!(
            "These links were not followed; give one as `path` to search it: {}",
            first_few(&names, 10)
        )
    })
}
