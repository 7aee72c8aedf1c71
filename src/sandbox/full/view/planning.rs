//! Plans one command's view, from its rights and from `paths.toml`.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Component, Path, PathBuf};
use std::sync::LazyLock;

use anyhow::Result;
use serde::Deserialize;
use walkdir::WalkDir;

use super::settings::{named_by_git, without_credentials};
use super::shields::Shield;
use super::toolchains::{install_root, linked_programs};
use super::{Kind, View};
use crate::gate::Rights;
use crate::project::{Project, Repository, steers_git, with_home};
use crate::sandbox::full::Enclosure;
use crate::sandbox::full::layers::ScratchLayer;
use crate::sandbox::temporary_folders;
use crate::sys::{self, lock};

/// As in Linux.
const MOST_LINKS: usize = 40;
/// npm's own file is hidden, since it is where npm keeps its tokens. The rest of it is here.
const NPM_SETTINGS: &str = "/run/crab/npmrc";
const NPM_VARIABLE: &str = "NPM_CONFIG_USERCONFIG";
const GIT_SETTINGS: [&str; 2] = ["~/.gitconfig", "~/.config/git/config"];
/// These parts of git's folder are large, and have no settings in them.
const GIT_CONTENTS: [&str; 5] = ["lfs", "logs", "objects", "refs", "reftable"];

static PATHS: LazyLock<Paths> =
    LazyLock::new(|| toml::from_str(include_str!("paths.toml")).expect("a test reads it"));

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Paths {
    system: Vec<String>,
    toolchains: Vec<String>,
    settings: Vec<String>,
    caches: Vec<String>,
    usual_caches: Vec<String>,
    private: Vec<String>,
    credentials: Vec<String>,
}

pub struct Plan {
    pub view: View,
    pub variables: BTreeMap<OsString, OsString>,
    /// The user has opened these, with any socket in them.
    pub opened: Vec<PathBuf>,
    /// These are caches, though the user has opened them for writing.
    pub open_caches: Vec<PathBuf>,
    pub scratch: Option<ScratchLayer>,
}

pub struct Planner<'a> {
    enclosure: &'a Enclosure,
    project: &'a Project,
    rights: &'a Rights,
    /// This has had its links followed.
    home: Option<PathBuf>,
    plan: Plan,
}

/// Where a path leads, and the links on the way, each with its target.
struct Route {
    real: PathBuf,
    links: Vec<(PathBuf, PathBuf)>,
}

impl<'a> Planner<'a> {
    pub fn plan(
        enclosure: &'a Enclosure,
        rights: &'a Rights,
        variables: BTreeMap<OsString, OsString>,
    ) -> Result<Plan> {
        let project = &enclosure.project;
        let home = project.home().user_folder().map(|home| Route::of(home).real);
        let plan = Plan {
            view: View::bare(),
            variables,
            opened: Vec::new(),
            open_caches: Vec::new(),
            scratch: None,
        };
        let mut planner = Self { enclosure, project, rights, home, plan };
        planner.open_the_basics()?;
        planner.open_the_users_folders();
        planner.lay_caches()?;
        planner.open_toolchains();
        planner.open_settings();
        planner.hide_credentials();
        planner.shield();
        Ok(planner.plan)
    }

    fn open_the_basics(&mut self) -> Result<()> {
        for path in self.expand(&PATHS.system) {
            self.open(&path);
        }
        for folder in temporary_folders() {
            if let Some(real) = self.reach(&folder).filter(|real| real.is_dir())
                && real.parent().is_some()
                && !real.starts_with(&self.project.root)
            {
                self.plan.view.set(&real, Kind::Write);
            }
        }
        // Any of these may lie in a temporary folder, and none is this project.
        let linked = self.project.repository.iter().flat_map(Repository::linked_work_trees);
        for folder in linked.chain(self.home.clone()).chain([self.project.main_root.clone()]) {
            if !folder.starts_with(&self.project.root) {
                self.hide(&folder);
            }
        }
        // Programs expect it to be there, by the name that they are given.
        if let Some(home) = self.project.home().user_folder().and_then(|home| self.reach(home))
            && !self.plan.view.kind_at(&home).shows_host()
            && home.parent().is_some()
        {
            self.plan.view.set(&home, Kind::Blank);
        }
        let mut kind = Kind::Write;
        if self.rights.is_read_only {
            let mut scratch = lock(&self.enclosure.layers).scratch_over(&self.project.root)?;
            scratch.fill(self.rights.laid.as_deref().unwrap_or_default())?;
            kind = Kind::Scratch(scratch.0.clone());
            self.plan.scratch = Some(scratch);
        }
        self.plan.view.set(&self.project.root, kind);
        Ok(())
    }

    fn open_the_users_folders(&mut self) {
        let rights = self.rights;
        let writing = if rights.is_read_only { Kind::Read } else { Kind::Write };
        let lists = [
            (&rights.extra_folders, &writing),
            (&rights.writable, &writing),
            (&rights.readable, &Kind::Read),
        ];
        for (paths, kind) in lists {
            for path in paths {
                let Some(real) = self.reach(path).filter(|real| real.exists()) else { continue };
                if *kind == Kind::Write {
                    self.plan.opened.push(real.clone());
                }
                let is_writable = self.plan.view.kind_at(&real).is_writable();
                if !is_writable && !real.starts_with(&self.project.root) {
                    self.open_as(&real, kind);
                }
            }
        }
    }

    /// The root itself is the view's own, so its entries stand in for it.
    fn open_as(&mut self, real: &Path, kind: &Kind) {
        if real.parent().is_some() {
            return self.plan.view.set(real, kind.clone());
        }
        for entry in real.read_dir().into_iter().flatten().flatten() {
            if let Some(path) = self.reach(&entry.path())
                && *self.plan.view.kind_at(&path) == Kind::Blank
                && !path.starts_with("/run")
            {
                self.plan.view.set(&path, kind.clone());
            }
        }
    }

    fn lay_caches(&mut self) -> Result<()> {
        // Each list says whether the user's own is seen, and whether there is one in any case.
        let lists = [
            (&PATHS.private, false, true),
            (&PATHS.usual_caches, true, true),
            (&PATHS.caches, true, false),
        ];
        for (list, is_seen, is_usual) in lists {
            for path in self.expand(list) {
                let exists = path.is_dir();
                let Some(real) = (exists || is_usual).then(|| self.reach(&path)).flatten() else {
                    continue;
                };
                if self.plan.opened.iter().any(|it| real.starts_with(it) || it.starts_with(&real)) {
                    self.plan.open_caches.push(real.clone());
                }
                let around = self.plan.view.kind_at(&real);
                let is_left_alone = match around {
                    Kind::Blank | Kind::Private(_) => false,
                    Kind::Read => !exists,
                    Kind::Write => {
                        !exists || self.plan.opened.iter().any(|it| real.starts_with(it))
                    }
                    _ => true,
                };
                if is_left_alone || self.is_above_home(&real) || self.touches_project(&real) {
                    continue;
                }
                let is_seen = exists && (is_seen || *around == Kind::Read);
                let kind = lock(&self.enclosure.layers).over(&real, is_seen, self.enclosure)?;
                self.plan.view.set(&real, kind);
            }
        }
        Ok(())
    }

    fn open_toolchains(&mut self) {
        for path in self.expand(&PATHS.toolchains) {
            self.open(&path);
        }
        let path = self.plan.variables.get(OsStr::new("PATH")).cloned().unwrap_or_default();
        let home = self.home.clone();
        for programs in std::env::split_paths(&path).filter(|it| it.is_absolute() && it.is_dir()) {
            let Some(real) = self.reach(&programs) else { continue };
            if self.plan.view.kind_at(&real).shows_host() {
                continue;
            }
            self.open(install_root(&real, home.as_deref()));
            self.open(&real);
            for (link, needed) in linked_programs(&real, home.as_deref()) {
                if self.reach(&link).is_some() {
                    self.open(&needed);
                }
            }
        }
    }

    fn open_settings(&mut self) {
        let mut paths = self.expand(&PATHS.settings);
        for of_git in self.expand(&GIT_SETTINGS.map(String::from)) {
            let Some((_, text)) = self.read_settings(&of_git) else { continue };
            for named in named_by_git(&text) {
                paths.push(of_git.with_file_name("").join(with_home(named)));
            }
        }
        for path in paths {
            if let Some((real, text)) = self.read_settings(&path) {
                let kept = without_credentials(&text);
                if kept == text {
                    self.open(&real);
                } else if !self.is_opened_by_name(&real) {
                    self.plan.view.set(&real, Kind::Text(kept));
                }
            }
        }
        let named = self.plan.variables.get(OsStr::new(NPM_VARIABLE)).map(PathBuf::from);
        let of_npm = named.or_else(|| Some(self.home.as_ref()?.join(".npmrc")));
        if let Some((real, text)) = of_npm.and_then(|path| self.read_settings(&path))
            && !self.is_opened_by_name(&real)
        {
            self.plan.view.set(NPM_SETTINGS.as_ref(), Kind::Text(without_credentials(&text)));
            self.hide(&real);
            self.plan.variables.insert(NPM_VARIABLE.into(), NPM_SETTINGS.into());
        }
    }

    fn read_settings(&mut self, path: &Path) -> Option<(PathBuf, String)> {
        let bytes = sys::read(path).ok()??;
        let real = self.reach(path).filter(|real| !self.touches_project(real))?;
        let is_denied = self.rights.unreadable.covering(&real).is_some();
        (!is_denied).then(|| (real, String::from_utf8_lossy(&bytes).into()))
    }

    fn hide_credentials(&mut self) {
        for path in self.expand(&PATHS.credentials) {
            if let Ok(real) = path.canonicalize()
                && !self.is_opened_by_name(&real)
                && !self.touches_project(&real)
                && !self.is_above_home(&real)
            {
                self.hide(&real);
            }
        }
        self.hide(&Route::of(self.project.home().folder()).real);
        for path in &self.rights.own_files {
            self.open(path);
        }
        for socket in self.enclosure.loopback.sockets_of_the_machine() {
            if let Ok(real) = socket.canonicalize()
                && !self.plan.opened.iter().any(|opened| real.starts_with(opened))
            {
                self.hide(&real);
            }
        }
    }

    fn shield(&mut self) {
        let rights = self.rights;
        let mut roots = vec![self.project.root.clone()];
        roots.extend_from_slice(&rights.extra_folders);
        if !rights.writes.denied.is_empty() {
            let opened = rights.readable.iter().chain(&rights.writable);
            roots.extend(opened.filter(|folder| !self.is_above_home(folder)).cloned());
        }
        let mut found = lock(&self.enclosure.shields).find(&roots, rights);
        let unwritable = rights.writes.denied.named_paths();
        for path in unwritable.iter().chain(rights.writes.protected_paths()) {
            found.push((path.clone(), Shield::AgainstWriting));
        }
        for path in rights.unreadable.named_paths() {
            found.push((path, Shield::AgainstReading));
        }
        // A shield makes those below it needless.
        found.sort_by(|a, b| a.0.cmp(&b.0));
        for (path, shield) in found {
            let real = Route::of(&path).real;
            if real != path && path.is_symlink() {
                self.keep_as_it_is(&path);
            }
            match shield {
                Shield::AgainstWriting => self.keep_as_it_is(&real),
                Shield::AgainstReading => self.hide(&real),
            }
        }
        if let Some(repository) = &self.project.repository {
            self.open_git(repository);
        }
    }

    fn open_git(&mut self, repository: &Repository) {
        let borrowed = repository.common.join("objects/info/alternates");
        for line in std::fs::read_to_string(borrowed).unwrap_or_default().lines() {
            let objects = repository.common.join("objects").join(line);
            if objects.join("pack").is_dir() {
                self.open(&objects);
            }
        }
        for folder in [&repository.common, &repository.own] {
            if !self.rights.writes_git {
                self.open(folder);
                self.keep_as_it_is(folder);
            } else if *self.plan.view.kind_at(folder) != Kind::Write {
                self.plan.view.0.retain(|path, _| !path.starts_with(folder));
                self.plan.view.set(folder, Kind::Write);
            }
        }
        if self.rights.writes_git {
            let entries = WalkDir::new(&repository.common).into_iter();
            let is_small = |it: &walkdir::DirEntry| {
                it.depth() == 0 || !GIT_CONTENTS.iter().any(|name| it.file_name() == *name)
            };
            for entry in entries.filter_entry(is_small).flatten() {
                let is_crabs = entry.file_name().as_encoded_bytes().starts_with(b"crab-");
                if is_crabs || steers_git(entry.path()) {
                    self.keep_as_it_is(entry.path());
                }
            }
        }
    }

    /// Lets a path be read, unless it can be already.
    fn open(&mut self, path: &Path) {
        if path.exists()
            && let Some(real) = self.reach(path)
            && !self.plan.view.kind_at(&real).shows_host()
            && !self.is_above_home(&real)
        {
            self.plan.view.set(&real, Kind::Read);
        }
    }

    fn keep_as_it_is(&mut self, path: &Path) {
        let (top, kind) = self.plan.view.mount_of(path);
        if !kind.is_writable() || !kind.shows_host() || path.symlink_metadata().is_err() {
            return;
        }
        // A mount of its own has nothing below it to shield.
        let kind = if top == path { Kind::Read } else { Kind::Shielded };
        self.plan.view.set(path, kind);
    }

    fn hide(&mut self, real: &Path) {
        let is_seen = self.plan.view.kind_at(real).shows_host();
        if !is_seen || real.parent().is_none() || real == self.project.root {
            return;
        }
        let is_own_mount = self.plan.view.0.remove(real).is_some();
        let is_still_seen = !is_own_mount || self.plan.view.kind_at(real).shows_host();
        match real.metadata() {
            Ok(found) if found.is_dir() => self.plan.view.set(real, Kind::Blank),
            Ok(_) if is_still_seen => self.plan.view.set(real, Kind::Masked),
            _ => {}
        }
    }

    /// Adds the links on the way to a path, and returns where it leads. It returns `None` if a
    /// command could have made one of them.
    fn reach(&mut self, path: &Path) -> Option<PathBuf> {
        let Route { real, links } = Route::of(path);
        if links.iter().any(|(link, _)| self.may_be_a_commands(link)) {
            return None;
        }
        for (link, target) in links {
            if matches!(self.plan.view.kind_at(&link), Kind::Blank | Kind::Private(_)) {
                self.plan.view.set(&link, Kind::Link(target.into()));
            }
        }
        Some(real)
    }

    /// An earlier command may have had more rights than this one.
    fn may_be_a_commands(&self, path: &Path) -> bool {
        let mut ever_writable = self.rights.extra_folders.iter().chain(&self.rights.writable);
        matches!(self.plan.view.kind_at(path), Kind::Write | Kind::Scratch(_))
            || ever_writable.any(|folder| path != folder && path.starts_with(folder))
    }

    fn is_above_home(&self, real: &Path) -> bool {
        real.parent().is_none() || self.home.as_ref().is_some_and(|home| home.starts_with(real))
    }

    fn touches_project(&self, real: &Path) -> bool {
        real.starts_with(&self.project.root) || self.project.root.starts_with(real)
    }

    /// Opening a folder does not open the credentials in it.
    fn is_opened_by_name(&self, real: &Path) -> bool {
        let rights = self.rights;
        [&rights.readable, &rights.writable].into_iter().flatten().any(|opened| opened == real)
    }

    fn expand(&self, entries: &[String]) -> Vec<PathBuf> {
        let expand = |entry: &String| {
            let (first, rest) = entry.split_once('/').unwrap_or((entry, ""));
            let start = match first.strip_prefix('$') {
                Some(name) => Path::new(self.plan.variables.get(OsStr::new(name))?),
                None if first == "~" => self.project.home().user_folder()?,
                None => Path::new("/"),
            };
            let path: PathBuf = start.join(rest).components().collect();
            path.is_absolute().then_some(path)
        };
        entries.iter().filter_map(expand).collect()
    }
}

impl Route {
    fn of(path: &Path) -> Self {
        let mut route = Self { real: PathBuf::new(), links: Vec::new() };
        route.follow(path);
        route
    }

    fn follow(&mut self, path: &Path) {
        for part in path.components() {
            match part {
                Component::CurDir => {}
                Component::ParentDir => drop(self.real.pop()),
                _ => {
                    self.real.push(part);
                    if self.links.len() < MOST_LINKS
                        && let Ok(target) = self.real.read_link()
                    {
                        self.links.push((self.real.clone(), target.clone()));
                        self.real.pop();
                        self.follow(&target);
                    }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_listed_path_starts_from_a_known_place() {
        let Paths { system, toolchains, settings, caches, usual_caches, private, credentials } =
            &*PATHS;
        let lists = [system, toolchains, settings, caches, usual_caches, private, credentials];
        for entry in lists.into_iter().flatten() {
            assert!(["/", "~/", "$"].iter().any(|start| entry.starts_with(start)), "{entry}");
        }
    }
}
