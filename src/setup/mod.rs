//! The Markdown files of a user's set-up: instructions, commands, skills and named agents.

mod agents;
mod commands;
mod front_matter;
mod instructions;
mod markdown;
mod settings;
mod skills;
mod template;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use walkdir::WalkDir;

use crate::config::{Config, Home, Inventory, Owner, RuleEffect, UserFile};
use crate::foreign;
use crate::project::{CRAB_FOLDER, Project};
pub use agents::NamedAgent;
#[cfg(test)]
pub use commands::reserved_names;
pub use commands::{CustomCommand, is_name_of};
pub use instructions::{InstructionReader, Instructions};
pub use skills::Skill;
pub use template::Piece;

const DEEPEST_FILE: usize = 8;

/// One look through the set-up's folders, which keeps account of what it finds.
pub struct Survey {
    pub inventory: Inventory,
    /// What was found would change if any of these did.
    pub looked_at: Vec<PathBuf>,
    project: Project,
    home: Home,
    others: Option<foreign::Folders>,
    /// Skills are commands too, and are read only once.
    skills: Option<Vec<Skill>>,
}

/// A folder that may hold `commands`, `skills` and `agents`.
#[derive(Clone)]
struct SetupFolder {
    folder: PathBuf,
    owner: Owner,
    is_foreign: bool,
}

impl Survey {
    pub fn new(project: &Project, home: &Home, config: &Config) -> Self {
        let others = project.other_agents(home, config);
        let inventory = config.inventory.clone();
        Self {
            inventory,
            looked_at: Vec::new(),
            project: project.clone(),
            home: home.clone(),
            others,
            skills: None,
        }
    }

    /// Returns the commands in order of name, skills among them.
    pub fn commands(&mut self) -> Vec<CustomCommand> {
        commands::find(self)
    }

    pub fn skills(&mut self) -> Vec<Skill> {
        let skills = self.skills.take().unwrap_or_else(|| skills::find(self));
        self.skills.insert(skills).clone()
    }

    /// Returns the account of the whole set-up. `ruling` says which rule settles whether a file may
    /// be sent.
    pub fn finish(
        self,
        ruling: impl Fn(&Path) -> Option<RuleEffect> + Send + Sync + 'static,
    ) -> Inventory {
        let mut survey = InstructionReader::new(self, ruling).survey;
        survey.agents();
        survey.commands();
        survey.inventory
    }

    /// Returns the agents in order of name.
    pub fn agents(&mut self) -> Vec<NamedAgent> {
        agents::find(self)
    }

    /// Returns the folders that hold one kind of file. A name that is taken hides later ones, so
    /// the project's come first.
    fn folders(&self, kind: &str) -> Vec<SetupFolder> {
        let root = &self.project.root;
        let others = self.others.as_ref();
        let shared = |folder: Option<&Path>| {
            Vec::from_iter(folder.filter(|_| kind == "skills").map(|it| it.join(".agents")))
        };
        let groups = [
            (
                vec![root.join(CRAB_FOLDER), self.project.main_root.join(CRAB_FOLDER)],
                Owner::Project,
                false,
            ),
            (shared(Some(root)), Owner::Project, false),
            (others.map(foreign::Folders::of_project).unwrap_or_default(), Owner::Project, true),
            (vec![self.home.folder().into()], Owner::Home, false),
            (shared(self.home.user_folder()), Owner::Home, false),
            (others.map(foreign::Folders::of_user).unwrap_or_default(), Owner::Home, true),
        ];
        let mut all = Vec::<SetupFolder>::new();
        for (folders, owner, is_foreign) in groups {
            for folder in folders.into_iter().map(|folder| folder.join(kind)) {
                // A main work tree stands in for a linked one only with the folders that git left
                // out of that.
                let inside = folder
                    .strip_prefix(&self.project.main_root)
                    .ok()
                    .filter(|_| !folder.starts_with(root));
                let is_copied = owner == Owner::Project
                    && inside.is_some_and(|inside| root.join(inside).exists());
                if !is_copied && all.iter().all(|earlier| earlier.folder != folder) {
                    all.push(SetupFolder { folder, owner, is_foreign });
                }
            }
        }
        all
    }

    fn markdown_below(&mut self, folder: &Path) -> Vec<PathBuf> {
        let entries =
            WalkDir::new(folder).follow_links(true).max_depth(DEEPEST_FILE).sort_by_file_name();
        let mut files = Vec::new();
        for entry in entries.min_depth(1).into_iter().take_while(|_| folder.is_dir()) {
            match entry {
                Ok(entry) if is_markdown(entry.path()) && !entry.file_type().is_dir() => {
                    files.push(entry.into_path())
                }
                Ok(_) => {}
                Err(error) => {
                    let name = self.name_of(error.path().unwrap_or(folder));
                    self.inventory.fault(
                        &name,
                        format!(
                            "{name} is left out: it cannot be read, or is a link that leads nowhere"
                        ),
                    );
                }
            }
        }
        files
    }

    /// Returns a path as the inventory names it. It is the same in every work tree.
    fn name_of(&self, path: &Path) -> String {
        let inside = [&self.project.root, &self.project.main_root]
            .into_iter()
            .find_map(|root| path.strip_prefix(root).ok());
        inside.map_or_else(|| self.home.abbreviate(path), |inside| inside.display().to_string())
    }
}

/// A README or a hidden file is no skill or agent.
fn is_about_its_folder(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    name.starts_with('.') || name == "readme.md"
}

fn is_markdown(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("md"))
}

/// A clone can carry a link to any file, and these are sent without a question.
fn read_markdown(path: &Path) -> Result<UserFile> {
    ensure!(
        path.canonicalize().is_ok_and(|real| is_markdown(&real)),
        "{} is a link to something other than Markdown",
        path.display()
    );
    let file = UserFile::read(path)?.with_context(|| format!("{} has gone", path.display()))?;
    file.encoding_warning().map_or(Ok(file), |warning| Err(anyhow!(warning)))
}
