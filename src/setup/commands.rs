//! Custom commands: prompts that users keep as Markdown files. A skill is one too.

use std::path::Path;

use anyhow::{Result, anyhow, ensure};

use super::front_matter::{self, FrontMatter};
use super::template::{Piece, Template};
use super::{SetupFolder, Survey, read_markdown};
use crate::config::{Config, Owner, Permission, RuleEffect, RuleSource};
use crate::foreign::{self, Anchor};
use crate::text::excerpt;

/// These are the names of the built-in commands. A custom one of such a name is `/custom:NAME`.
const RESERVED_NAMES: &str = "help model effort mode plan init permissions jobs mcp setup import \
     connect retry cost undo redo rewind commit diff diagnostics compact uncompact context \
     reload new clear task race land drop find copy pager theme keymap mouse quit exit resume \
     check handoff update review";
const HIDDEN_PREFIX: &str = "custom:";
const LONGEST_DESCRIPTION: usize = 100;

#[derive(Clone)]
pub struct CustomCommand {
    pub name: String,
    /// This starts with the hint at its arguments, if it has one.
    pub description: String,
    /// The command's turn is to use this model, or one like it.
    pub model: Option<String>,
    /// These hold for the command's turn, once the user has trusted them.
    rules: Vec<Permission>,
    file: String,
    /// A file in crab's own home folder has no owner to trust.
    owner: Option<Owner>,
    /// The error says why its file cannot be used.
    template: Result<Template, String>,
}

pub fn reserved_names() -> impl Iterator<Item = &'static str> {
    RESERVED_NAMES.split(' ')
}

/// Outside the workbench no built-in command hides a custom one, so its plain name finds it too.
pub fn is_name_of(command: &str, typed: &str) -> bool {
    command == typed || command.strip_prefix(HIDDEN_PREFIX) == Some(typed)
}

pub(super) fn find(survey: &mut Survey) -> Vec<CustomCommand> {
    let mut found = Vec::new();
    for folder in survey.folders("commands") {
        for path in survey.markdown_below(&folder.folder) {
            let inside = path.strip_prefix(&folder.folder).unwrap_or(&path).with_extension("");
            found.push(load(&inside.to_string_lossy(), &path, &folder, survey));
        }
    }
    found.extend(survey.skills().into_iter().filter_map(|skill| skill.command));
    let mut commands = Vec::<CustomCommand>::new();
    for mut command in found {
        if reserved_names().any(|name| name == command.name) {
            let why = format!(
                "it is a built-in command's, so this one is /{HIDDEN_PREFIX}{}",
                command.name
            );
            survey.inventory.leave_out(&command.file, format!("the name /{}", command.name), why);
            command.name.insert_str(0, HIDDEN_PREFIX);
        }
        let what = format!("the command /{}", command.name);
        match commands.iter().find(|earlier| earlier.name == command.name) {
            Some(earlier) => survey.inventory.leave_out(
                &command.file,
                what,
                format!("{} has that name", earlier.file),
            ),
            None => {
                if command.template.is_ok() {
                    survey.inventory.of(&command.file).taken.push(what);
                }
                commands.push(command);
            }
        }
    }
    commands.sort_by(|a, b| a.name.cmp(&b.name));
    commands
}

/// A file that cannot be used is still a command, which then says why.
fn load(name: &str, path: &Path, folder: &SetupFolder, survey: &mut Survey) -> CustomCommand {
    let read = read_markdown(path).and_then(|file| {
        let (front, body) = front_matter::split(&file)?;
        ensure!(!body.trim().is_empty(), "{} holds no prompt", file.name);
        Ok((front, body))
    });
    let (mut front, body, problem) = match read {
        Ok((front, body)) => (front, body, None),
        Err(error) => (FrontMatter::default(), format!("{error:#}"), Some(format!("{error:#}"))),
    };
    // The model never runs a command, so this holds for every one.
    front.flag("disable-model-invocation");
    let mut command = CustomCommand::new(name, &mut front, body.trim(), path, folder, survey);
    front.account_for_rest(&command.file, &mut survey.inventory);
    if let Some(problem) = problem {
        survey.inventory.fault(&command.file, format!("{problem}; that command cannot be used"));
        command.template = Err(problem);
    }
    command
}

impl CustomCommand {
    pub(super) fn new(
        name: &str,
        front: &mut FrontMatter,
        text: &str,
        path: &Path,
        folder: &SetupFolder,
        survey: &mut Survey,
    ) -> Self {
        let file = survey.name_of(path);
        let mut rules = Vec::new();
        let root = survey.project.root.clone();
        let fill = |text: &str| foreign::with_folders(text, path, &root);
        for written in front.list("allowed-tools", true).unwrap_or_default() {
            match foreign::rule(&fill(&written), RuleEffect::Allow, &Anchor::default()) {
                Ok(rule) => rules.push(Permission {
                    effect: RuleEffect::Allow,
                    rule,
                    source: RuleSource::File(file.clone()),
                }),
                Err(why) => survey.inventory.leave_out(&file, format!("allow {written}"), why),
            }
        }
        let hint = front.text("argument-hint").unwrap_or_default();
        Self {
            name: name.replace('/', ":").replace(char::is_whitespace, "-"),
            description: excerpt(
                &format!("{hint} {}", front.description.as_deref().unwrap_or(text)),
                LONGEST_DESCRIPTION,
            ),
            model: front.model(),
            owner: (!folder.folder.starts_with(survey.home.folder())
                || folder.owner == Owner::Project)
                .then_some(folder.owner),
            template: Ok(Template::new(fill(text), folder.is_foreign)),
            rules,
            file,
        }
    }

    pub fn is_called(&self, name: &str) -> bool {
        is_name_of(&self.name, name)
    }

    pub fn fill(&self, arguments: &str) -> Result<Vec<Piece>> {
        Ok(self.template.as_ref().map_err(|problem| anyhow!("{problem}"))?.fill(arguments))
    }

    pub fn ask_trust(&self, config: &mut Config) {
        let Some(owner) = self.owner.filter(|_| !self.rules.is_empty()) else { return };
        let what = format!("during /{}, {}", self.name, self.rules_text());
        if config.ask_trust(&self.file, owner, what.clone(), &self.rules_text()) {
            config.inventory.take(&self.file, what)
        } else {
            config.inventory.leave_out(&self.file, what, "see `crab trust`")
        }
    }

    /// Fails if the command has rules that the user has not trusted as they now are.
    pub fn trusted_rules(&self, config: &Config) -> Result<&[Permission]> {
        let is_trusted =
            |owner| config.answer_about(&self.file, owner, &self.rules_text()) == Some(true);
        ensure!(
            self.rules.is_empty() || self.owner.is_none_or(is_trusted),
            "the allowed-tools of {} are not trusted; see `crab trust`",
            self.file
        );
        Ok(&self.rules)
    }

    fn rules_text(&self) -> String {
        self.rules.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
    }
}
