//! Skills: folders with a `SKILL.md`, of which a request carries only the name and the description.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::commands::CustomCommand;
use super::{SetupFolder, Survey, front_matter, is_about_its_folder, is_markdown, markdown};
use crate::config::UserFile;
use crate::text::excerpt;

const LONGEST_DESCRIPTION: usize = 1_024;

#[derive(Clone)]
pub struct Skill {
    pub name: String,
    pub description: String,
    pub file: PathBuf,
    /// Otherwise only its command reaches it.
    pub is_for_model: bool,
    pub(super) command: Option<CustomCommand>,
}

pub(super) fn find(survey: &mut Survey) -> Vec<Skill> {
    let mut skills = Vec::<Skill>::new();
    for folder in survey.folders("skills") {
        let entries =
            fs::read_dir(&folder.folder).into_iter().flatten().flatten().map(|entry| entry.path());
        let mut entries: Vec<PathBuf> = entries
            .filter(|path| path.join("SKILL.md").exists() || !is_about_its_folder(path))
            .collect();
        entries.sort();
        for stray in entries.iter().filter(|path| !path.join("SKILL.md").exists()) {
            let why = "a skill is a folder with a SKILL.md directly in it";
            survey.inventory.leave_out(&survey.name_of(stray), "all of it", why);
        }
        let files: Vec<PathBuf> =
            entries.iter().filter(|path| path.is_dir()).map(|path| path.join("SKILL.md")).collect();
        let holder =
            folder.folder.parent().filter(|holder| holder.starts_with(&survey.project.root));
        survey.looked_at.extend(files.iter().cloned().chain(holder.map(PathBuf::from)));
        survey.looked_at.extend([folder.folder.join("*"), folder.folder.clone()]);
        for path in files {
            let file = survey.name_of(&path);
            match load(&path, &folder, survey) {
                Ok(None) => {}
                Ok(Some(skill)) => match skills.iter().find(|earlier| earlier.name == skill.name) {
                    // People link one folder of skills into each agent's.
                    Some(earlier)
                        if earlier.file.canonicalize().ok() == path.canonicalize().ok() => {}
                    Some(earlier) => {
                        let why = format!("{} has that name", survey.name_of(&earlier.file));
                        survey.inventory.leave_out(&file, format!("the skill {}", skill.name), why);
                    }
                    None => {
                        if skill.is_for_model {
                            survey
                                .inventory
                                .of(&file)
                                .taken
                                .push(format!("the skill {}", skill.name));
                        }
                        skills.push(skill);
                    }
                },
                Err(error) => {
                    survey.inventory.fault(&file, format!("{error:#}; that skill is left out"))
                }
            }
        }
    }
    skills
}

fn load(path: &Path, holder: &SetupFolder, survey: &mut Survey) -> Result<Option<Skill>> {
    let Some(file) = UserFile::read(path)? else { return Ok(None) };
    ensure!(
        path.canonicalize().is_ok_and(|real| is_markdown(&real)),
        "{} is a link to something other than Markdown",
        file.name
    );
    let shown = survey.name_of(path);
    let folder = path.parent().unwrap_or(path);
    if let Some(warning) = file.encoding_warning() {
        survey.inventory.fault(&shown, warning);
    }
    let (mut front, body) = front_matter::split(&file)?;
    let description = front.description.clone().filter(|text| !text.trim().is_empty());
    let description = description.unwrap_or_else(|| markdown::first_paragraph(&body).into());
    ensure!(!description.is_empty(), file.locate(0, "it has neither a `description` nor any text"));
    front.description = Some(description.clone());
    let folder_name = folder.file_name().unwrap_or_default().to_string_lossy();
    let name = excerpt(front.name.as_deref().unwrap_or(&folder_name), LONGEST_DESCRIPTION);
    let place = survey.project.place(folder.into()).shown;
    let text = format!("{}\n\nThis skill's files are in {place}.", body.trim());
    let command = CustomCommand::new(&name, &mut front, &text, path, holder, survey);
    let skill = Skill {
        description: excerpt(
            &format!("{description} {}", front.text("when_to_use").unwrap_or_default()),
            LONGEST_DESCRIPTION,
        ),
        file: path.into(),
        is_for_model: front.flag("disable-model-invocation") != Some(true),
        command: (front.flag("user-invocable") != Some(false)).then_some(command),
        name,
    };
    front.account_for_rest(&shown, &mut survey.inventory);
    Ok(Some(skill))
}
