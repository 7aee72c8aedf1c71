//! Skills: folders with a `SKILL.md`, of which a request carries only the front matter.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::{Project, front_matter};
use crate::config::{Home, UserFile};
use crate::text::excerpt;

const LONGEST_DESCRIPTION: usize = 1_024;

pub struct Skill {
    pub name: String,
    pub description: String,
    pub file: PathBuf,
}

/// The project's first, since a name that is taken hides later skills of that name.
pub fn skill_folders(project: &Project, home: &Home) -> Vec<PathBuf> {
    let in_project = [".crab", ".agents", ".claude"].map(|owner| project.root.join(owner));
    let other_agents = std::env::home_dir()
        .into_iter()
        .flat_map(|home| [".agents", ".claude"].map(|owner| home.join(owner)));
    in_project
        .into_iter()
        .chain([home.folder().into()])
        .chain(other_agents)
        .map(|owner| owner.join("skills"))
        .collect()
}

/// Where each folder in `folder` would have its `SKILL.md`, in order of name.
pub fn skill_files(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut files: Vec<PathBuf> = entries
        .map(|entry| entry.path())
        .filter(|path| path.is_dir())
        .map(|path| path.join("SKILL.md"))
        .collect();
    files.sort();
    files
}

/// Also returns a warning for each that cannot be loaded.
pub fn skills(project: &Project, home: &Home) -> (Vec<Skill>, Vec<String>) {
    let (mut skills, mut warnings) = (Vec::<Skill>::new(), Vec::new());
    for file in skill_folders(project, home).iter().flat_map(|folder| skill_files(folder)) {
        match load(file, &mut warnings) {
            Ok(skill) => skills.extend(
                skill.filter(|skill| skills.iter().all(|earlier| earlier.name != skill.name)),
            ),
            Err(error) => warnings.push(format!("{error:#}; that skill is left out")),
        }
    }
    warnings.dedup();
    (skills, warnings)
}

fn load(path: PathBuf, warnings: &mut Vec<String>) -> Result<Option<Skill>> {
    let Some(file) = UserFile::read(&path)? else { return Ok(None) };
    warnings.extend(file.encoding_warning());
    let front = front_matter::split(&file)?
        .0
        .with_context(|| file.locate(0, "it must start with front matter between `---` lines"))?;
    let description = front
        .description
        .filter(|text| !text.trim().is_empty())
        .with_context(|| file.locate(0, "it has no `description`"))?;
    let folder_name = path.parent().and_then(Path::file_name).unwrap_or_default().to_string_lossy();
    let name = excerpt(front.name.as_deref().unwrap_or(&folder_name), LONGEST_DESCRIPTION);
    let is_hidden = front.is_for_people_only == true || front.is_for_people_only == "true";
    Ok((!is_hidden).then(|| Skill {
        name,
        description: excerpt(&description, LONGEST_DESCRIPTION),
        file: path,
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn front_matter_loads_as_other_agents_take_it() {
        for (front, expected) in [
            ("description: Fix issue #12 and C# code", Some("Fix issue #12 and C# code")),
            ("description: Use when: asked,\n  or: not", Some("Use when: asked, or: not")),
            ("description: [Beta] `x`", Some("[Beta] `x`")),
            ("description: \"Foo\" is fun", Some("\"Foo\" is fun")),
            ("description: 'it''s quoted'", Some("it's quoted")),
            (
                "globs: **/*.ts\nargument-hint: |\n  [a]\ntools:\n- a: b: c\n# note\ndescription: d",
                Some("d"),
            ),
            ("description: d\ndisable-model-invocation: \"true\"", None),
        ] {
            let file = tempfile::NamedTempFile::new().unwrap();
            fs::write(&file, format!("---\n{front}\n---\n")).unwrap();
            assert_eq!(
                load(file.path().into(), &mut Vec::new())
                    .unwrap()
                    .map(|skill| skill.description)
                    .as_deref(),
                expected
            );
        }
    }
}
