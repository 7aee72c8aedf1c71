//! The `apply_patch` tool, which is how GPT models have learned to change files.

mod parser;
mod place;
mod through_shell;
mod update;

use std::path::Path;

use anyhow::{Context as _, Result, ensure};
use serde::Deserialize;
use serde_json::json;

use super::given::Given;
use super::write::WholeFile;
use super::{Context, EditPart, FileEdit, FileFate, Means, Plan, Tool, arguments, edit, write};
use crate::change::Location;
use crate::config::{ToolFacts, ToolKind};
use crate::message::{ToolCall, ToolSpec};
use crate::project::with_home;
use crate::secrets::Secrets;
use parser::Section;
pub use through_shell::take_from_shell;
use update::Update;

pub struct ApplyPatch;

#[derive(Deserialize)]
struct Arguments {
    input: String,
    #[serde(default)]
    workdir: String,
}

struct Removal {
    path: String,
}

impl Tool for ApplyPatch {
    fn facts(&self) -> ToolFacts {
        ToolFacts { name: "apply_patch", kind: ToolKind::Edit, subject: "input" }
    }

    fn spec(&self) -> ToolSpec {
        let description = "Change files, all or none. Between the lines `*** Begin Patch` and \
            `*** End Patch`, start each file with `*** Add File: PATH` (then + lines), \
            `*** Delete File: PATH` or `*** Update File: PATH` (then perhaps `*** Move to: PATH`). \
            In an update, `@@` starts each part, whose lines start with a space, - or +.";
        let spec = arguments::spec(self.facts().name, description, &[("input", "string")]);
        ToolSpec { is_free_text: true, ..spec }
    }

    fn is_offered(&self, means: Means) -> bool {
        means.writes_patches
    }

    fn unlisted(&self) -> &'static [(&'static str, &'static str)] {
        &[("workdir", "string")]
    }

    fn take_up(&self, given: &mut Given, context: &Context) -> Result<()> {
        given.rename(&["patch", "patch_text", "diff", "content"], "input")?;
        given.rename(&["cwd"], "workdir")?;
        if let Some(folder) = &context.moved_to {
            let inside = with_home(given.text("workdir").unwrap_or_default());
            given.set("workdir", folder.join(inside).to_string_lossy());
        }
        Ok(())
    }

    fn plan(&self, call: &ToolCall, context: &Context) -> Result<Plan> {
        let Arguments { input, workdir } = arguments::parse(call)?;
        ensure!(
            workdir.is_empty() || context.project.cwd.join(with_home(&workdir)).is_dir(),
            "there is no folder {workdir}, so nothing was changed; give paths from the working \
             directory"
        );
        let placed = |path: &str| Path::new(&workdir).join(path).to_string_lossy().into_owned();
        let mut parts = Vec::new();
        for section in parser::parse(&input)? {
            match section {
                Section::Add { path, content } => parts.push(addition(placed(path), content, call)),
                Section::Delete { path } => parts.push(removal(placed(path), call, context)?),
                Section::Update { path, move_to, chunks } => {
                    let path = placed(path);
                    let place_of = |path: &str| context.project.locate(path);
                    let Some(to) = move_to.map(placed).filter(|to| place_of(to) != place_of(&path))
                    else {
                        parts.push(update(Update { path, origin: None, chunks }, call));
                        continue;
                    };
                    let origin = place_of(&path);
                    ensure!(
                        context.unreadable.covering(&origin.path).is_none(),
                        "a rule of the user's hides {path}, so it cannot be moved"
                    );
                    parts.push(update(Update { path: to, origin: Some(origin), chunks }, call));
                    parts.push(removal(path, call, context)?);
                }
            }
        }
        Ok(Plan::Parts(parts))
    }
}

fn addition(path: String, content: String, call: &ToolCall) -> EditPart {
    let fields = json!({"path": path, "content": content});
    let seen_as = arguments::call_of(&write::Write, &fields, call);
    EditPart { seen_as, is_exact: true, edit: Box::new(WholeFile { path, content }) }
}

fn update(update: Update, call: &ToolCall) -> EditPart {
    let [old, new] = update.sides();
    let is_exact = update.origin.is_none() && update.chunks.len() == 1 && !old.is_empty();
    let fields = json!({"path": update.path, "old_string": old, "new_string": new});
    let seen_as = arguments::call_of(&edit::Edit, &fields, call);
    EditPart { seen_as, is_exact, edit: Box::new(update) }
}

fn removal(path: String, call: &ToolCall, context: &Context) -> Result<EditPart> {
    // Edits follow links, so this would remove the file that the link leads to.
    ensure!(
        !context.project.cwd.join(with_home(&path)).is_symlink(),
        "{path} is a link; move or delete it with bash"
    );
    let seen_as = arguments::call_of(&write::Write, &json!({"path": path, "content": ""}), call);
    Ok(EditPart { seen_as, is_exact: false, edit: Box::new(Removal { path }) })
}

impl FileEdit for Removal {
    fn path(&self) -> &str {
        &self.path
    }

    fn is_blind(&self) -> bool {
        false
    }

    fn fate(&self) -> FileFate<'_> {
        FileFate::Removed
    }

    fn rewrite(&self, at: &Location, current: Option<&[u8]>, _: &Secrets) -> Result<Vec<u8>> {
        current.map(|_| Vec::new()).with_context(|| format!("there is no file {}", at.shown))
    }
}
