//! Custom commands: prompts that users keep as Markdown files.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use walkdir::WalkDir;

use super::{Project, front_matter};
use crate::config::{Home, UserFile};
use crate::text::{excerpt, words};

pub struct CustomCommand {
    pub name: String,
    pub description: String,
    /// Or why its file cannot be used.
    template: Result<String, String>,
}

/// The name and the argument of `/name argument`. A path such as `/etc/hosts` is no command.
pub fn as_command(text: &str) -> Option<(&str, &str)> {
    let text = text.strip_prefix('/')?;
    let (name, argument) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    name.chars()
        .all(|c| c.is_alphanumeric() || "-_:".contains(c))
        .then_some((name, argument.trim()))
}

/// In order of name. The project's hide the user's own of the same name.
pub fn custom_commands(project: &Project, home: &Home) -> Vec<CustomCommand> {
    let owners =
        [project.store.crab_folder.clone(), project.root.join(".claude"), home.folder().into()];
    let in_folder = |folder: PathBuf| {
        let files = WalkDir::new(&folder).follow_links(true).max_depth(3).into_iter();
        files.flatten().filter_map(move |file| load(file.path(), &folder))
    };
    let mut commands: Vec<_> =
        owners.iter().map(|owner| owner.join("commands")).flat_map(in_folder).collect();
    commands.sort_by(|a, b| a.name.cmp(&b.name));
    commands.dedup_by(|a, b| a.name == b.name);
    commands
}

fn load(path: &Path, folder: &Path) -> Option<CustomCommand> {
    let name = path.strip_prefix(folder).ok()?.to_str()?.strip_suffix(".md")?.replace('/', ":");
    as_command(&format!("/{name}")).filter(|&(whole, _)| whole == name && !name.is_empty())?;
    let (description, template) = match read(path) {
        Ok((description, template)) => (description, Ok(template)),
        Err(error) => (format!("{error:#}"), Err(format!("{error:#}"))),
    };
    Some(CustomCommand { name, description: excerpt(&description, 100), template })
}

fn read(path: &Path) -> Result<(String, String)> {
    let is_markdown = |real: PathBuf| real.extension().is_some_and(|extension| extension == "md");
    ensure!(
        path.canonicalize().is_ok_and(is_markdown),
        "{} is a link to something other than Markdown",
        path.display()
    );
    let file =
        UserFile::read(path)?.with_context(|| format!("{} leads nowhere", path.display()))?;
    file.encoding_warning().map_or(Ok(()), |warning| Err(anyhow!(warning)))?;
    let (front, body) = front_matter::split(&file)?;
    let template = body.trim().to_string();
    ensure!(!template.is_empty(), "{} holds no prompt", file.name);
    Ok((front.and_then(|front| front.description).unwrap_or_else(|| template.clone()), template))
}

impl CustomCommand {
    /// Fills in `$ARGUMENTS` and `$1` to `$9`. A template with neither is followed by the arguments.
    pub fn expand(&self, arguments: &str) -> Result<String> {
        let template = self.template.as_ref().map_err(|problem| anyhow!("{problem}"))?;
        let words = words(arguments);
        let mut pieces = template.split('$');
        let (mut prompt, mut is_filled) = (pieces.next().unwrap_or_default().to_string(), false);
        for piece in pieces {
            let filling = match piece.as_bytes() {
                _ if prompt.ends_with('\\') => prompt.pop().and(None),
                _ if piece.starts_with("ARGUMENTS") => Some((arguments, "ARGUMENTS".len())),
                // A price.
                [_, b'0'..=b'9', ..] | [_, b'.' | b',', b'0'..=b'9', ..] => None,
                [digit @ b'1'..=b'9', ..] => {
                    Some((words.get(usize::from(digit - b'1')).map_or("", |word| word.text), 1))
                }
                _ => None,
            };
            is_filled |= filling.is_some();
            let (value, length) = filling.unwrap_or(("$", 0));
            prompt.extend([value, &piece[length..]]);
        }
        Ok(if is_filled || arguments.is_empty() {
            prompt
        } else {
            format!("{prompt}\n\n{arguments}")
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arguments_are_filled_in_once() {
        for (template, arguments, expected) in [
            ("Fix $1 in $2$3.", "#12 'my file'", "Fix #12 in my file."),
            ("Say: $ARGUMENTS", "don't use $1", "Say: don't use $1"),
            ("$2, $1", r"C:\dir 'a #1'", r"a #1, C:\dir"),
            (
                r"Under $1.50 or $20, awk \$1 $HOME",
                "now",
                "Under $1.50 or $20, awk $1 $HOME\n\nnow",
            ),
        ] {
            let command = CustomCommand {
                name: "c".into(),
                description: String::new(),
                template: Ok(template.into()),
            };
            assert_eq!(command.expand(arguments).unwrap(), expected);
        }
    }
}
