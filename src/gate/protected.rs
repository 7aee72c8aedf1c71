//! The files outside git's and crab's own folders through which an edit could grant itself more.

use std::path::{Path, PathBuf};

use crate::change::Zone;
use crate::config::{Config, Home, Hook};
use crate::project::{Project, with_home, zone_of};

/// Tells the zone of a path whose links have been followed, with no look at the disk.
#[derive(Clone)]
pub struct Zones {
    root: PathBuf,
    stores: PathBuf,
    pub protected: Vec<PathBuf>,
    extra_folders: Vec<PathBuf>,
}

impl Zones {
    pub fn new(project: &Project, protected: Vec<PathBuf>, extra_folders: Vec<PathBuf>) -> Self {
        let stores = project.store.parent().into();
        Self { root: project.root.clone(), stores, protected, extra_folders }
    }

    pub fn of(&self, real: &Path) -> Zone {
        let inside = real.strip_prefix(&self.root).ok();
        // A task's work tree lies inside crab's home folder, of which all the rest stays protected.
        let is_own = |folder: &Path| inside.is_some() && self.root.starts_with(folder);
        if self.protected.iter().any(|folder| real.starts_with(folder) && !is_own(folder)) {
            return Zone::Control;
        }
        let in_extra = || self.extra_folders.iter().find_map(|it| real.strip_prefix(it).ok());
        let inside = inside.filter(|_| !real.starts_with(&self.stores));
        inside.or_else(in_extra).map_or(Zone::Outside, zone_of)
    }
}

/// Returns crab's home folder, other agents' settings there, and the scripts that hooks name or the
/// user's own servers run.
pub fn paths(config: &Config, home: &Home, project: &Project) -> Vec<PathBuf> {
    let settings = project.other_agents(home, config).map(|others| others.users_settings());
    let scripts = config.hooks.iter().flat_map(|hook| scripts_of(hook, project));
    let scripts = scripts.chain(project.unwatched_scripts(config));
    let all =
        [home.folder().into()].into_iter().chain(settings.into_iter().flatten()).chain(scripts);
    all.map(|path| project.locate_from(&project.cwd, &path).path).collect()
}

/// A variable at the start of a path is taken for the project's folder, or for the user's.
pub fn scripts_of(hook: &Hook, project: &Project) -> Vec<PathBuf> {
    let line = hook.line().replace(['"', '\''], "");
    let folder = project.root.join(&hook.subfolder);
    let readings = |word: &str| match word.split_once('/') {
        Some(("$HOME" | "${HOME}" | "~", rest)) => vec![with_home(&format!("~/{rest}"))],
        Some((start, rest)) if start.starts_with('$') || start.ends_with(')') => {
            vec![folder.join(rest)]
        }
        _ => vec![folder.join(word), project.cwd.join(word)],
    };
    // A script that is not there yet is protected too, or the model could write it.
    let is_script =
        |word: &str, path: &Path| path.is_file() || (word.contains('/') && !path.exists());
    let quoted = [&hook.command]
        .into_iter()
        .chain(hook.args.iter().flatten())
        .flat_map(|text| text.split(['"', '\'']));
    let words = line.split(|c: char| c.is_whitespace() || ";&|<>=".contains(c)).chain(quoted);
    words
        .flat_map(|word| readings(word).into_iter().filter(move |path| is_script(word, path)))
        .collect()
}
