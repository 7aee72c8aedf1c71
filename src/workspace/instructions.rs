//! AGENTS.md files: the house rules that go into every request.

use std::path::{Path, PathBuf};

use super::{Project, Zone};
use crate::config::{Home, UserFile};

pub struct Instructions {
    /// Relative, so that moving a project does not spoil the cached prefix.
    pub source: String,
    pub text: String,
}

const NAMES: [&str; 2] = ["AGENTS.md", "CLAUDE.md"];

fn folders(project: &Project) -> impl Iterator<Item = &Path> {
    project
        .cwd
        .ancestors()
        .take_while(|folder| folder.starts_with(&project.root))
        .collect::<Vec<_>>()
        .into_iter()
        .rev()
}

/// Every place where such a file is or could be.
pub fn instruction_files(project: &Project, home: &Home) -> Vec<PathBuf> {
    folders(project)
        .flat_map(|folder| NAMES.map(|name| folder.join(name)))
        .chain([home.folder().join(NAMES[0])])
        .collect()
}

/// From the root down to the working directory, after the user's own. Also returns warnings.
pub fn instructions(
    project: &Project,
    home: &Home,
    is_denied: impl Fn(&Path) -> bool,
) -> (Vec<Instructions>, Vec<String>) {
    let in_folder = |folder: &Path| {
        NAMES
            .map(|name| folder.join(name))
            .into_iter()
            .find(|path| path.metadata().is_ok_and(|file| file.len() > 0))
    };
    let own = (home.folder().join("AGENTS.md"), "the user's own AGENTS.md".to_string());
    let in_project = folders(project).filter_map(in_folder).map(|path| {
        let source = path.strip_prefix(&project.root).unwrap_or(&path).display().to_string();
        (path, source)
    });
    let (mut found, mut warnings) = (Vec::new(), Vec::new());
    for (path, source) in [own].into_iter().chain(in_project) {
        // A clone can carry a link to any file, and this text is sent without a question.
        let real = project.locate_from(&project.root, &path);
        let is_foreign =
            real.zone != Zone::Project && !NAMES.iter().any(|name| real.path.ends_with(name));
        if path.starts_with(&project.root)
            && !path.starts_with(home.folder())
            && (is_foreign || is_denied(&real.path))
        {
            warnings.push(format!(
                "{source} is left out: it is {}, which is denied, or not in the project",
                real.shown
            ));
            continue;
        }
        match UserFile::read(&path) {
            Ok(Some(file)) if !file.text.trim().is_empty() => {
                warnings.extend(file.encoding_warning());
                found.push(Instructions { source, text: file.text.trim().replace("\r\n", "\n") });
            }
            Ok(_) => {}
            Err(error) => warnings.push(format!("{error:#}; it is left out")),
        }
    }
    (found, warnings)
}
